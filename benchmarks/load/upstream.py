"""A server that does almost nothing, so that the proxy in front of it is what gets measured.

With a port it speaks Streamable HTTP on loopback, and without one stdio.
"""

import json
import sys

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOL = {"name": "echo", "inputSchema": SCHEMA, "annotations": {"readOnlyHint": True}}
OFFER = {"capabilities": {"tools": {}}}
STATELESS = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def answer(raw):
    request = json.loads(raw)
    params = request.get("params") or {}
    match request.get("method") if "id" in request else None:
        case None:
            return b""
        case "tools/call":
            result = {"content": [{"type": "text", "text": params["arguments"]["text"]}]}
        case "tools/list":
            result = {"tools": [TOOL]}
        case "initialize":
            result = OFFER | {"protocolVersion": "2025-11-25", "serverInfo": {"name": "echo", "version": "1"}}
        case "server/discover":
            result = OFFER | {"supportedVersions": ["2026-07-28"]}
        case _:
            result = {}
    if "io.modelcontextprotocol/protocolVersion" in params.get("_meta", {}):
        result |= STATELESS
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}).encode()


async def app(scope, receive, send):
    body = b""
    more = True
    while more:
        event = await receive()
        body = body + event.get("body", b"")
        more = event.get("more_body")
    reply = answer(body) if body else b""
    status = 200 if reply else 202 if body else 405
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": reply})


if sys.argv[1:]:
    import uvicorn

    uvicorn.run(
        app, host="127.0.0.1", port=int(sys.argv[1]), lifespan="off", log_level="error", timeout_keep_alive=75
    )
else:
    for line in sys.stdin.buffer:
        if reply := answer(line):
            print(reply.decode(), flush=True)
