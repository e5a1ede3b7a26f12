"""The tests' side of `canned_server.py`."""

import json
import subprocess
import sys
from contextlib import ExitStack, contextmanager

from tests.gateway.running import serving
from tests.support import canned_server, scripted
from tests.support.wire import OLDER, Client, eventually, wrap_command

SETTINGS = {**scripted.SETTINGS, "limits": {"memory": "256MB"}}


class Canned:
    def __init__(self, folder):
        self.folder = folder
        self.command = [sys.executable, "-S", canned_server.__file__, str(folder)]
        (folder / "log").touch()

    def put(self, item, reply, megabytes=0):
        (self.folder / item).write_bytes(reply)
        (self.folder / "megabytes").write_text(str(megabytes))

    def calls(self):
        """Whether each `get` so far was a `guess` or `real`."""
        ids = (self.folder / "log").read_text().splitlines()
        return ["guess" if request_id.startswith("specproxy-") else "real" for request_id in ids]

    def guess(self, client, item):
        """Make the proxy send `get(item)` ahead."""
        before = len(self.calls())
        client.call("list", ids=[item])
        eventually(lambda: self.calls()[before:], "a guess")

    @contextmanager
    def proxied(self, upstream="stdio", *, gateway=False, era=OLDER, settings=None):
        """Yield a client, whose `pid` is that of the proxy next to the server.

        `upstream` is `stdio`, or a path of the server over HTTP.
        """
        with ExitStack() as stack:
            entry = {**SETTINGS, **(settings or {}), **stack.enter_context(self.reached(upstream))}
            config = {"servers": {"s": entry}, "conversations": {"memory": "1GB"}}
            served = stack.enter_context(serving(self.folder, config)) if gateway else None
            if served:
                config = {"servers": {"s": {"url": served.url("s")}}}
            client = stack.enter_context(Client(wrap_command(self.folder, [], config), era=era))
            client.pid = (served or client).process.pid
            yield client

    @contextmanager
    def reached(self, upstream):
        """Yield the settings that lead to the server."""
        if upstream == "stdio":
            yield {"command": self.command[0], "args": self.command[1:]}
            return
        with subprocess.Popen([*self.command, "http"], stdout=subprocess.PIPE) as server:
            try:
                yield {"url": f"http://127.0.0.1:{int(server.stdout.readline())}/{upstream}"}
            finally:
                server.kill()


def get(client, item):
    """Call `get(item)`. Returns the reply's bytes, with `@ID` in the place of its id."""
    params = {"name": "get", "arguments": {"id": item}, "_meta": client.meta}
    client.send(id="the call", method="tools/call", params=params)
    return client.read().replace(json.dumps("the call").encode(), b"@ID")
