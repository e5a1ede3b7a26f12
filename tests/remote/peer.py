"""A client that speaks raw messages over a `Transport`."""

import itertools
from contextlib import asynccontextmanager

import anyio

from mcp_specproxy.wire.http.transport import open_remote
from mcp_specproxy.wire.message import Message

PATIENCE_S = 60
MODERN = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
    "io.modelcontextprotocol/clientCapabilities": {},
}


def opening(**capabilities):
    info = {"name": "test", "version": "1"}
    return {"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": info}


def text(reply):
    assert reply.result is not None, reply.raw
    return reply.result["content"][0]["text"]


class Peer:
    def __init__(self, transport, modern=False):
        self.transport = transport
        self.meta = MODERN if modern else {}
        self.unread = []
        self._ids = itertools.count(1)

    async def open(self, **capabilities):
        if self.meta:
            return await self.ask("server/discover")
        reply = await self.ask("initialize", **opening(**capabilities))
        self.notify("notifications/initialized")
        return reply

    def notify(self, method, **params):
        self.transport.send(Message.of(method=method, params=params))

    def answer(self, question, result):
        self.transport.send(Message.of(id=question.id, result=result))

    def start(self, method, /, _meta=(), **params):
        request_id, meta = next(self._ids), self.meta | dict(_meta)
        params |= {"_meta": meta} if meta else {}
        self.transport.send(Message.of(id=request_id, method=method, params=params))
        return request_id

    async def next(self, wanted):
        with anyio.fail_after(PATIENCE_S):
            while not (found := next(filter(wanted, self.unread), None)):
                self.unread.append(await self.transport.receive())
        self.unread.remove(found)
        return found

    async def reply(self, request_id):
        return await self.next(lambda message: message.is_reply and message.id == request_id)

    async def hear(self, method):
        return await self.next(lambda message: message.method == method)

    async def ask(self, method, /, **params):
        return await self.reply(self.start(method, **params))

    async def call(self, tool, /, **arguments):
        return await self.ask("tools/call", name=tool, arguments=arguments)


@asynccontextmanager
async def connected(url, headers=None, *, modern=False, **options):
    async with open_remote(url, headers or {}, **options) as transport:
        yield Peer(transport, modern)
