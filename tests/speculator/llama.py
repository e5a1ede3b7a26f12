"""A real llama-server on loopback, with the model that `tests/install/model` brings."""

import socket
import subprocess
import time
from contextlib import contextmanager

import httpx2

from tests.support.programs import ROOT, missing, program

MODEL = ROOT / ".tools" / "models" / "SmolLM2-360M-Instruct.gguf"
LONGEST_START_S = 90
POLL_S = 0.1


@contextmanager
def llama_server(log):
    """Yield the base URL."""
    if not MODEL.exists():
        missing(MODEL.name)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--port {port} --threads 1 --parallel 1 --ctx-size 4096 --no-warmup"
    command = [program("llama-server"), "--model", MODEL, *options.split()]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + LONGEST_START_S
            while not _healthy(port):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(POLL_S)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _healthy(port):
    try:
        return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False, verify=False).is_success
    except httpx2.TransportError:
        return False
