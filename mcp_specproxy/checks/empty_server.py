"""The MCP server behind `specproxy exec --serve`. It has no tools, and lives in the proxy's own process.

It is reached over pipes, as a child would be, so that it can answer the handshake before the event loop has
been imported.
"""

import os

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.version import __version__
from mcp_specproxy.wire.lines import Lines
from mcp_specproxy.wire.message import METHOD_NOT_FOUND, Message
from mcp_specproxy.wire.protocol import HANDSHAKE_VERSIONS, META

_SERVER_INFO = {"name": "specproxy", "version": __version__}


def start_empty_server() -> Lines:
    """Start the server in a thread, and return the connection to it, which is not started yet."""
    their_input, our_output = os.pipe()
    our_input, their_output = os.pipe()
    server = Lines(their_input, their_output)

    def answer(message: Message) -> bool:
        if message.is_request:
            server.send(_reply(message))
        return True

    server.start(answer)
    return Lines(our_input, our_output)


def _reply(request: Message) -> Message:
    result: JsonObject
    match request.method:
        case "initialize":
            asked = request.params.get("protocolVersion")
            version = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
            result = {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": _SERVER_INFO}
        case "server/discover":
            result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        case "tools/list":
            result = {"tools": []}
        case "ping":
            result = {}
        case _:
            return Message.failure(request.id, "this server only hosts `specproxy exec`", METHOD_NOT_FOUND)
    if f"{META}protocolVersion" in request.meta:
        result |= {"resultType": "complete", "cacheScope": "public", "ttlMs": 0}
        result["_meta"] = {f"{META}serverInfo": _SERVER_INFO}
    return Message.of(id=request.id, result=result)
