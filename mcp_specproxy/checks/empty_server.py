"""An MCP server with no tools, run as a script: what `specproxy exec --serve` wraps."""

import json
import sys

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.version import __version__
from mcp_specproxy.wire.message import METHOD_NOT_FOUND, Message
from mcp_specproxy.wire.protocol import HANDSHAKE_VERSIONS

_META = "io.modelcontextprotocol/"
_US = {"name": "specproxy", "version": __version__}


def _result(request: Message) -> JsonObject | None:
    asked = request.params.get("protocolVersion")
    version = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
    results: dict[str | None, JsonObject] = {
        "initialize": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": _US},
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
        "tools/list": {"tools": []},
        "ping": {},
    }
    result = results.get(request.method)
    if result is not None and f"{_META}protocolVersion" in request.meta:
        result |= {"resultType": "complete", "cacheScope": "public", "ttlMs": 0}
        result["_meta"] = {f"{_META}serverInfo": _US}
    return result


def main() -> None:
    for request in map(Message.parse, sys.stdin.buffer):
        if request.is_request:
            result = _result(request)
            unknown = Message.failure(request.id, "this server only hosts `specproxy exec`", METHOD_NOT_FOUND)
            reply = unknown if result is None else Message.of(id=request.id, result=result)
            print(json.dumps(reply.body), flush=True)


if __name__ == "__main__":
    main()
