"""A real `specproxy serve`, and the notes servers behind it."""

import json
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import anyio
import httpx2

from tests.remote.peer import PATIENCE_S, connected, text
from tests.support import wire
from tests.support.programs import SPECPROXY
from tests.support.starting import start


def notes(folder, who="notes", **settings):
    """A server's entry in the config."""
    script = str(Path(__file__).with_name("notes_server.py"))
    reaching = {"command": sys.executable, "args": ["-S", script], "env": {"NOTES": str(folder), "WHO": who}}
    return reaching | settings


def guessing_notes(folder, **settings):
    """After each `list`, the `read` of its note is run ahead."""
    rule = {"after": "list", "call": "read", "take": {"name": "result.first"}, "probability": 0.99}
    tools = {"read": {"mode": "full"}}
    return notes(
        folder, rules=[rule], tools=tools, min_duration=0, eagerness="eager", sees_agent=True, **settings
    )


def logged(folder, prefix=""):
    path = folder / "log"
    return (
        [line for line in path.read_text().splitlines() if line.startswith(prefix)] if path.exists() else []
    )


def value(reply):
    return json.loads(text(reply))


async def eventually(condition):
    return await anyio.to_thread.run_sync(wire.eventually, condition)


class Gateway:
    def __init__(self, process, config):
        self.process, self.config, self.lines = process, config, []
        self.reader = threading.Thread(target=lambda: [self.lines.append(line) for line in process.stderr])
        self.reader.start()

    @property
    def origin(self):
        wire.eventually(lambda: self.said("listening on") or not self.reader.is_alive())
        assert self.said("listening on"), "".join(self.lines)
        return self.said("listening on")[0].split()[-1]

    def said(self, words):
        return [line for line in self.lines if words in line]

    def url(self, server="notes"):
        return f"{self.origin}/servers/{server}/mcp" if server else f"{self.origin}/mcp"

    def get(self, path, **options):
        return httpx2.get(self.origin + path, timeout=PATIENCE_S, verify=False, **options)

    async def reload(self, config):
        before = len(self.said("reloaded"))
        self.config.write_text(config if isinstance(config, str) else json.dumps(config))
        await eventually(lambda: len(self.said("reloaded")) > before)

    @asynccontextmanager
    async def client(self, server="notes", token=None, modern=False, **capabilities):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with connected(self.url(server), headers, modern=modern) as peer:
            peer.greeting = await peer.open(**capabilities)
            yield peer


@contextmanager
def serving(folder, config, *arguments, env=None, name="gateway"):
    path = folder / f"{name}.yaml"
    path.write_text(json.dumps(config))
    flags = ["--config", path, "--port", "0", "--state-dir", folder / f"{name}-state", *arguments]
    with start([*SPECPROXY, "serve", *flags], stderr=subprocess.PIPE, text=True, env=env) as process:
        gateway = Gateway(process, path)
        try:
            yield gateway
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE_S)
            finally:
                process.kill()
                gateway.reader.join()
                print("".join(gateway.lines))
    assert not gateway.said("Traceback")
