"""The demo's slow MCP server: an issue tracker. Run as `python server.py SECONDS LOG`.

It needs only the standard library, and writes each call that it answers to the log, so that the demo can
count from the server's side.
"""

import json
import sys
import threading
import time
import zlib
from typing import Any

ID = {"type": "string"}
TOOLS = {
    "search_issues": ("Find issues.", {"query": {"type": "string"}}, True),
    "get_issue": ("Read one issue.", {"issue_id": ID}, True),
    "get_commit": ("Read one commit.", {"sha": ID}, True),
    "get_build": ("Read a build's result.", {"build_id": ID}, True),
    "add_comment": ("Comment on an issue.", {"issue_id": ID, "text": {"type": "string"}}, False),
}


def _number(text: str) -> int:
    return zlib.crc32(text.encode())


class Tracker:
    """The tools. Every query leads to its own issues, commits and builds, so a cache would not help."""

    def __init__(self) -> None:
        self._comments: dict[str, list[str]] = {}

    def search_issues(self, query: str) -> object:
        numbers = (_number(f"{query} {rank}") % 9000 + 1000 for rank in range(3))
        return {"issues": [{"issue_id": f"BUG-{n}", "state": "open"} for n in numbers]}

    def get_issue(self, issue_id: str) -> object:
        comments = list(self._comments.get(issue_id, []))
        return {"issue_id": issue_id, "caused_by": f"{_number(issue_id):08x}", "comments": comments}

    def get_commit(self, sha: str) -> object:
        return {
            "sha": sha,
            "files_changed": _number(sha) % 7 + 1,
            "build_id": f"build-{_number(sha) % 99991}",
        }

    def get_build(self, build_id: str) -> object:
        return {"build_id": build_id, "failed_tests": _number(build_id) % 5}

    def add_comment(self, issue_id: str, text: str) -> object:
        self._comments.setdefault(issue_id, []).append(text)
        return {"added": True}


class TrackerServer:
    """Serves the tracker over stdio. Each call takes `seconds`, in a thread of its own."""

    def __init__(self, seconds: float, log: str) -> None:
        self._seconds = seconds
        self._log = log
        self._tracker = Tracker()
        self._lock = threading.Lock()

    def run(self) -> None:
        for line in sys.stdin.buffer:
            request = json.loads(line)
            if "id" in request and "method" in request:
                threading.Thread(target=self._reply, args=(request,), daemon=True).start()

    def _reply(self, request: dict[str, Any]) -> None:
        try:
            answer = {"result": self._result(request["method"], request.get("params", {}))}
        except (KeyError, TypeError) as error:
            answer = {"error": {"code": -32602, "message": f"not understood: {error}"}}
        with self._lock:
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)

    def _result(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        if method == "initialize":
            info = {"name": "demo-tracker", "version": "1"}
            return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
        if method == "tools/list":
            return {"tools": [_definition(name) for name in TOOLS]}
        if method != "tools/call":
            return {}
        name = _definition(params["name"])["name"]
        with self._lock, open(self._log, "a", encoding="utf-8") as log:
            print(name, file=log)
        value = getattr(self._tracker, name)(**params["arguments"])
        time.sleep(self._seconds)
        return {"content": [{"type": "text", "text": json.dumps(value)}], "isError": False}


def _definition(name: str) -> dict[str, Any]:
    description, properties, reads = TOOLS[name]
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "name": name,
        "description": description,
        "inputSchema": schema,
        "annotations": {"readOnlyHint": reads},
    }


if __name__ == "__main__":
    TrackerServer(float(sys.argv[1]), sys.argv[2]).run()
