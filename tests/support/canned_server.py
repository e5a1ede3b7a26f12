"""An MCP server whose replies are files, sent byte for byte. Run as `canned_server.py FOLDER [http]`.

`get(id)` sends the file of that name, with the request's id in the place of `@ID`, and megabytes of `x` in
the place of `@X`, as many as the file `megabytes` says. The id of each `get` is added to the file `log`.
Over HTTP it prints its port. It speaks JSON at `/json`, events at `/events`, and HTTP+SSE at `/sse`.
"""

import json
import queue
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from pathlib import Path

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}}
TOOLS = [{"name": name, "inputSchema": SCHEMA} for name in ("list", "get")]


def reply(folder, request):
    """The pieces of the reply."""
    params = request.get("params", {})
    if params.get("name") == "get" and (folder / params["arguments"]["id"]).is_file():
        with open(folder / "log", "a") as log:
            print(request["id"], file=log)
        canned = (folder / params["arguments"]["id"]).read_bytes()
        first, *others = canned.replace(b"@ID", json.dumps(request["id"]).encode()).split(b"@X")
        yield first
        for piece in others:
            yield from [b"x" * 2**20] * int((folder / "megabytes").read_text())
            yield piece
        return
    result = {}
    if request["method"] == "initialize":
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    elif request["method"] == "tools/list":
        result = {"tools": TOOLS}
    elif request["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": json.dumps(params["arguments"])}]}
    yield json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()


def event(pieces):
    return chain([b"data: "], pieces, [b"\n\n"])


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/sse":
            self.respond(405)
            return
        self.server.events = events = queue.SimpleQueue()
        greeting = [b"event: endpoint\ndata: /messages\n\n"]
        self.respond(200, "text/event-stream", chain(greeting, chain.from_iterable(iter(events.get, None))))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        pieces = reply(self.server.folder, request)
        if self.path == "/sse":
            self.respond(405)
        elif "id" not in request:
            self.respond(202)
        elif self.path == "/messages":
            self.server.events.put(event(pieces))
            self.respond(202)
        elif self.path == "/events":
            self.respond(200, "text/event-stream", event(pieces))
        else:
            self.respond(200, "application/json", chain(pieces, [b"\n"]))

    def respond(self, status, media_type="text/plain", pieces=()):
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("content-type", media_type)
            self.end_headers()
            self.wfile.writelines(pieces)

    def log_message(self, *arguments):
        pass


def main(folder, over_http):
    if over_http:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.folder = folder
        print(server.server_port, flush=True)
        server.serve_forever()
    for request in map(json.loads, sys.stdin.buffer):
        if "id" in request:
            sys.stdout.buffer.writelines(chain(reply(folder, request), [b"\n"]))
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] == ["http"])
