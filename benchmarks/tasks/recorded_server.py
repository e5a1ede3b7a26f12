"""An MCP server that gives recorded answers after a set time. Run as `python recorded_server.py FOLDER`.

An answer holds between two writes. Each call adds a byte to FOLDER/calls.
"""

import json
import sys
import threading
from pathlib import Path

UNRECORDED = {"content": [{"type": "text", "text": "{}"}], "isError": False}


def key(writes, tool, arguments):
    return json.dumps([writes, tool, arguments], sort_keys=True)


def prepare(folder, tools, answers, seconds):
    """Returns the command that serves them."""
    (folder / "calls").write_bytes(b"")
    (folder / "job.json").write_text(json.dumps({"tools": tools, "answers": answers, "seconds": seconds}))
    return [sys.executable, "-S", __file__, str(folder)]


def calls_received(folder):
    return (folder / "calls").stat().st_size


def serve(folder):
    job = json.loads((folder / "job.json").read_text())
    lock = threading.Lock()
    writes = 0
    reads = {tool["name"] for tool in job["tools"] if tool["annotations"]["readOnlyHint"]}

    def reply(request, **fields):
        with lock:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **fields}), flush=True)

    for request in map(json.loads, sys.stdin.buffer):
        method = request.get("method")
        params = request.get("params") or {}
        if method == "tools/call":
            with open(folder / "calls", "ab") as log:
                log.write(b".")
            result = job["answers"].get(
                key(writes, params["name"], params.get("arguments") or {}), UNRECORDED
            )
            writes += params["name"] not in reads
            threading.Timer(job["seconds"], reply, [request], {"result": result}).start()
        elif method == "initialize":
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "recorded", "version": "1"}}
            reply(request, result={"protocolVersion": "2025-11-25", **about})
        elif method == "tools/list":
            reply(request, result={"tools": job["tools"]})
        elif method and "id" in request:
            reply(request, error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
