"""A small shell MCP server. `run` reports progress, and can tell how many calls the process has seen."""

import json
import os
import subprocess
import sys

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("run", "cd")]


def emit(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def run(params, calls):
    token, lines = params.get("_meta", {}).get("progressToken"), []
    with subprocess.Popen(
        ["sh", "-c", params["arguments"]["command"]],
        env={**os.environ, "CALLS": str(calls)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as shell:
        for line in shell.stdout:
            lines.append(line)
            if token is not None:
                emit(method="notifications/progress", params={"progressToken": token, "progress": len(lines)})
    content = [{"type": "text", "text": "".join(lines)}]
    return {"content": content, "structuredContent": {"exit_code": shell.returncode}}


def main():
    os.chdir(sys.argv[1])
    calls = 0
    for request in map(json.loads, sys.stdin):
        params, result = request.get("params", {}), {"tools": TOOLS}
        if request.get("method") == "initialize":
            result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
        elif params.get("name") == "run":
            result = run(params, calls := calls + 1)
        elif params.get("name") == "cd":
            os.chdir(params["arguments"]["path"])
            result = {"content": []}
        if "id" in request:
            emit(id=request["id"], result=result)


if __name__ == "__main__":
    main()
