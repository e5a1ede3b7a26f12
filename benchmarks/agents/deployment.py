"""Starting the parts of an agent service: the shop's servers, a gateway before them, and the customers."""

import json
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

ROOT = Path(__file__).resolve().parents[2]
# langchain-mcp-adapters needs version 1 of the MCP SDK, and so an environment of its own.
ADAPTERS_PYTHON = ROOT / ".tools/adapters/venv/bin/python"
FOLLOW_UPS = ("list_orders", "get_order", "track_shipment")


@contextmanager
def started(*command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [str(word) for word in command], cwd=ROOT, text=True, **pipes, **options
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def shop(tool_s):
    """Yield the origin of the shop's servers."""
    with started(sys.executable, "-m", "benchmarks.agents.shop_server", tool_s) as process:
        yield process.stdout.readline().strip()


@contextmanager
def gateway(folder, config):
    """Yield the origin of a gateway, and its process."""
    (folder / "config.yaml").write_text(json.dumps(config))
    flags = ["--config", folder / "config.yaml", "--state-dir", folder / "state", "--port", 0]
    with (
        open(folder / "log", "w") as log,
        started(sys.executable, "-m", "mcp_specproxy", "serve", *flags, stderr=log) as process,
    ):
        while not (found := re.search(r"listening on (\S+)\n", (folder / "log").read_text())):
            assert process.poll() is None, (folder / "log").read_text()
            time.sleep(0.05)
        yield found[1], process


@contextmanager
def customers(framework, model, urls, *flags):
    """Yield a function that runs the tasks of some numbers, and gives each one's answer and seconds."""
    python = ADAPTERS_PYTHON if framework == "langchain" else sys.executable
    with started(python, "-m", "benchmarks.agents.customers", framework, model, *urls, *flags) as process:

        def run(numbers):
            print(json.dumps(list(numbers)), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run


def total(origin, metric, **labels):
    """The sum of a gateway's series whose labels match these regular expressions."""
    lines = re.findall(rf"^specproxy_{metric}{{(.*)}} (\S+)$", httpx2.get(f"{origin}/metrics").text, re.M)
    wanted = [f'{label}="({value})"' for label, value in labels.items()]
    return sum(float(value) for given, value in lines if all(re.search(pattern, given) for pattern in wanted))


def follow_up_hits(origin):
    return total(origin, "tool_calls_total", tool="|".join(FOLLOW_UPS), outcome="hit")
