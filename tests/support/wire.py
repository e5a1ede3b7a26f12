"""A bare MCP client, to watch a real `specproxy wrap` process byte by byte."""

import itertools
import json
import os
import queue
import subprocess
import tempfile
import threading
import time

from tests.support.programs import SPECPROXY
from tests.support.starting import start

PATIENCE_S = 60
OLDER, STATELESS = "2025-11-25", "2026-07-28"


def eventually(condition, what="the condition"):
    """Polls, for things that happen in another process. The longer it has waited, the less often."""
    began = time.monotonic()
    while not (found := condition()):
        waited = time.monotonic() - began
        assert waited < PATIENCE_S, f"{what} never held"
        time.sleep(min(0.005 + waited / 20, 0.1))
    return found


def text_of(result):
    return "\n".join(block["text"] for block in result["content"])


def wrap_command(folder, command, config=None, *, name="s", flags=()):
    """`config` is a dict. Proxies given one folder share their state."""
    words = [*SPECPROXY, "wrap", "--name", name, "--state-dir", folder / "state", *flags]
    if config is not None:
        (path := folder / f"{name}.yaml").write_text(json.dumps(config, default=str))
        words += ["--config", path]
    return [*words, "--", *command]


class Client:
    def __init__(self, command, *, era=OLDER, capabilities=None, env=None, cwd=None, greet=True):
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = start(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            env={**os.environ, **(env or {})},
            cwd=cwd,
        )
        self.others, self.meta = [], {}
        self._lines, self._ids = queue.SimpleQueue(), itertools.count(1)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        if greet:
            self._greet(era, capabilities or {})

    def _greet(self, era, capabilities):
        us = {"name": "tests", "version": "1"}
        if era == STATELESS:
            facts = {"protocolVersion": era, "clientCapabilities": capabilities, "clientInfo": us}
            self.meta = {f"io.modelcontextprotocol/{key}": value for key, value in facts.items()}
            self.request("server/discover")
        else:
            self.request("initialize", protocolVersion=era, capabilities=capabilities, clientInfo=us)
            self.send(method="notifications/initialized")
        self.tools = self.request("tools/list")["result"]["tools"]

    def _read(self):
        for line in self.process.stdout:
            self._lines.put(line)
        self._lines.put(b"")

    @property
    def stderr(self):
        return os.pread(self._stderr.fileno(), 2**26, 0).decode()

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def read(self):
        line = self._lines.get(timeout=PATIENCE_S)
        assert line, f"the output ended; stderr has: {self.stderr[-3000:]}"
        return line.removesuffix(b"\n")

    def send(self, **fields):
        self.write(json.dumps({"jsonrpc": "2.0", **fields}, ensure_ascii=False).encode())

    def begin(self, method, **params):
        if meta := {**self.meta, **params.get("_meta", {})}:
            params["_meta"] = meta
        self.send(id=(request_id := next(self._ids)), method=method, params=params)
        return request_id

    def await_message(self, wanted):
        """The first such message. The others that come meanwhile stay in `others`."""
        while not (found := [message for message in self.others if wanted(message)]):
            self.others.append(json.loads(self.read()))
        self.others.remove(found[0])
        return found[0]

    def reply_to(self, request_id):
        return self.await_message(lambda message: "method" not in message and message["id"] == request_id)

    def request(self, method, **params):
        return self.reply_to(self.begin(method, **params))

    def begin_call(self, tool, /, **arguments):
        return self.begin("tools/call", name=tool, arguments=arguments)

    def call(self, tool, /, **arguments):
        reply = self.reply_to(self.begin_call(tool, **arguments))
        assert "result" in reply, reply
        return reply["result"]

    def text(self, tool, /, **arguments):
        return text_of(self.call(tool, **arguments))

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if error:
            error.add_note(f"The proxy's log ends with:\n{self.stderr[-3000:]}")
        try:
            self.process.stdin.close()
            self.process.wait(PATIENCE_S)
        except BrokenPipeError:
            pass
        finally:
            self.process.kill()
            self.process.wait()
            self._reader.join(PATIENCE_S)
            self.process.stdout.close()
            self._stderr.close()
