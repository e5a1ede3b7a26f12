"""An MCP client that costs little, since it shares the machine with what it measures."""

import asyncio
import itertools
import json

import httptools

INFO = {"name": "load", "version": "1"}


class Session:
    """One keep-alive connection, with one request at a time."""

    def __init__(self, port, path, name, stateless):
        self._port = port
        self._path = path
        self._name = name
        self._ids = itertools.count()
        self._headers = {}
        self._meta = {}
        if stateless:
            fields = {"protocolVersion": "2026-07-28", "clientCapabilities": {}, "clientInfo": INFO}
            self._meta = {"_meta": {f"io.modelcontextprotocol/{key}": value for key, value in fields.items()}}
            self._headers = {"mcp-protocol-version": "2026-07-28", "specproxy-client": name}

    async def open(self):
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
        if not self._meta:
            await self._ask(
                "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": INFO}
            )
            self._headers["mcp-protocol-version"] = "2025-11-25"
            await self._post({"method": "notifications/initialized"}, {})
        await self._ask("tools/list", {})

    def close(self):
        self._writer.close()

    async def echo(self, number):
        """Whether this call got its own answer. Every session uses the same ids."""
        text = f"{self._name} call {number}"
        result = await self._ask("tools/call", {"name": "echo", "arguments": {"text": text}})
        return bool(result) and result["content"][0]["text"] == text

    async def _ask(self, method, params):
        request = {"id": next(self._ids), "method": method, "params": params | self._meta}
        mirrored = {"mcp-method": method} | ({"mcp-name": params["name"]} if "name" in params else {})
        lines = (await self._post(request, mirrored if self._meta else {})).splitlines()
        replies = [
            json.loads(line.removeprefix(b"data:")) for line in lines if line.startswith((b"{", b"data: {"))
        ]
        return next((reply.get("result") for reply in replies if reply.get("id") == request["id"]), None)

    async def _post(self, message, headers):
        body = json.dumps({"jsonrpc": "2.0", **message})
        fields = (
            self._headers
            | headers
            | {
                "host": f"127.0.0.1:{self._port}",
                "accept": "application/json, text/event-stream",
                "content-type": "application/json",
                "content-length": len(body),
            }
        )
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self._writer.write(f"POST {self._path} HTTP/1.1\r\n{head}\r\n{body}".encode())
        self._body = b""
        self._is_complete = False
        parser = httptools.HttpResponseParser(self)
        while not self._is_complete:
            data = await self._reader.read(2**16)
            if not data:
                raise ConnectionError("the proxy closed the connection")
            parser.feed_data(data)
        return self._body

    def on_header(self, name, value):
        if name.lower() == b"mcp-session-id":
            self._headers["mcp-session-id"] = value.decode()

    def on_body(self, chunk):
        self._body += chunk

    def on_message_complete(self):
        self._is_complete = True
