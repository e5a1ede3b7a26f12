"""A small MCP server that misbehaves on request. Run as `python scripted_server.py FOLDER`.

Its values, gates and log are files in the folder, so tests steer and watch it without the proxy,
and several instances share one state. An item's id says how `get` and `set` behave: see `Server.act`.
"""

import json
import os
import queue
import random
import subprocess
import sys
import threading
import time
from pathlib import Path

LOOK_FOR_GATE_S = 0.005
READS = ("list", "get", "clock", "echo")


def tool(name):
    schema = {"type": "object", "properties": {"id": {"type": "string"}, "dry": {"type": "boolean"}}}
    return {"name": name, "inputSchema": schema, "annotations": {"readOnlyHint": name in READS}}


def text(value, is_error=False):
    return {"content": [{"type": "text", "text": value}], "isError": is_error}


class Server:
    def __init__(self, folder):
        self.folder = folder
        self.options = json.loads((folder / "options").read_text())
        self.output = threading.Lock()
        self.replies = queue.SimpleQueue()
        self.limited_at = []

    def write(self, line):
        with self.output:
            sys.stdout.buffer.write(line + b"\n")
            sys.stdout.buffer.flush()

    def emit(self, **fields):
        self.write(json.dumps({"jsonrpc": "2.0", **fields}, ensure_ascii=False).encode())

    def log(self, **entry):
        with open(self.folder / "log", "ab", buffering=0) as log:
            log.write(json.dumps({"at": time.time(), "pid": os.getpid(), **entry}).encode() + b"\n")

    def run(self):
        for line in sys.stdin.buffer:
            message = json.loads(line) if len(line) < 10**5 else {**json.loads(line), "large": True}
            self.log(message={} if "large" in message else message, raw=line[:2000].decode(errors="replace"))
            for part in message if isinstance(message, list) else [message]:
                if "method" not in part:
                    self.replies.put(part)
                elif "id" in part and self.options.get("serial"):
                    self.answer(part)
                elif "id" in part:
                    threading.Thread(target=self.answer, args=(part,), daemon=True).start()

    def answer(self, request):
        method, params = request["method"], request.get("params", {})
        if method == "initialize":
            result = {"protocolVersion": params["protocolVersion"]}
            result["serverInfo"] = {"name": "scripted", "version": "1"}
            result["capabilities"] = {"tools": {}}
        elif method == "tools/list":
            tools, start = json.loads((self.folder / "tools").read_text()), int(params.get("cursor", 0))
            end = start + self.options.get("page", len(tools))
            result = {"tools": tools[start:end], **({"nextCursor": str(end)} if end < len(tools) else {})}
        elif method == "tools/call":
            result = self.refusal() or self.call(params["name"], params.get("arguments", {}), params)
        elif method == "server/discover" and self.options.get("older_era_only"):
            self.emit(id=request["id"], error={"code": -32601, "message": "Method not found"})
            return
        elif method == "custom/set":
            result = self.call("set", params, params)
        else:
            result = params.get("answer", {})
        self.emit(id=request["id"], result=result)
        self.log(answered=request["id"])

    def refusal(self):
        calls, seconds = self.options.get("rate_limit", (None, 0))
        self.limited_at = [at for at in self.limited_at if at > time.time() - seconds]
        if calls is not None and len(self.limited_at) >= calls:
            return text(f"429 Too Many Requests: retry after {seconds} seconds", True)
        self.limited_at.append(time.time())
        return None

    def call(self, name, arguments, params):
        item = arguments.get("id", "")
        path = self.folder / f"value-{item}"
        value = path.read_text() if path.exists() else "first"
        spread = random.Random(item).lognormvariate(0, self.options.get("spread", 0))
        time.sleep(self.options.get("seconds", 0) * spread)
        busy_until = time.thread_time() + self.options.get("cpu_seconds", 0)
        while time.thread_time() < busy_until:
            pass
        if name in ("get", "set") and (special := self.act(item, params.get("_meta", {}))):
            return special
        if name == "set" and not arguments.get("dry"):
            path.write_text(arguments["value"])
        if name == "exit":
            os._exit(arguments["status"])
        if name == "spawn":
            stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(120)"
            return text(str(subprocess.Popen([sys.executable, "-c", stubborn]).pid))
        for line in arguments.get("print", ()):
            self.write(line.encode())
        sys.stderr.write("x" * arguments.get("stderr", 0))
        if name == "list":
            return text(json.dumps({"ids": arguments.get("ids", [])}))
        if name == "echo" and "items" in arguments:
            size, page = arguments.get("size", 3), arguments.get("page", 1)
            return text(json.dumps(arguments["items"][(page - 1) * size : page * size], indent=1))
        if name == "echo":
            return text(
                os.environ.get(arguments.get("env", ""), arguments.get("text", ""))
                * arguments.get("times", 1)
            )
        return text(
            str(time.time_ns())
            if name == "clock"
            else value + params.get("_meta", {}).get(self.options.get("echo_meta", "user"), "")
        )

    def act(self, item, meta):
        if "gated" in item:
            while not (self.folder / f"gate-{item}").exists():
                time.sleep(LOOK_FOR_GATE_S)
        if "progress" in item and "progressToken" in meta:
            self.emit(
                method="notifications/progress",
                params={"progressToken": meta["progressToken"], "progress": 1},
            )
        if "flaky" in item and not (tried := self.folder / f"tried-{item}").exists():
            tried.touch()
            return text("try later", True)
        if "asks" in item:
            self.emit(id=f"q{time.time_ns()}", method="elicitation/create", params={"message": "sure?"})
            return text(json.dumps(self.replies.get().get("result")))
        if "input" in item:
            return {"resultType": "input_required", "requestState": "s"}
        if "task" in item:
            return {"resultType": "task", "taskId": item, "status": "working"}
        return None


if __name__ == "__main__":
    Server(Path(sys.argv[1])).run()
