"""The proxy's own requests to a server: on the client's connection, or on one that the proxy opens."""

import itertools
import math
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import anyio

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.errors import UserError
from mcp_specproxy.identity import Origin
from mcp_specproxy.version import __version__
from mcp_specproxy.wire.handshake import Handshake
from mcp_specproxy.wire.message import METHOD_NOT_FOUND, Message, as_id
from mcp_specproxy.wire.process import Program
from mcp_specproxy.wire.protocol import (
    CAPABILITIES_KEY,
    CLIENT_KEY,
    INITIALIZED,
    MAX_PAGES,
    PROGRESS,
    VERSION_KEY,
    cancellation,
    entries_in,
    has_next_page,
    read_pages,
)
from mcp_specproxy.wire.stdio import open_stdio
from mcp_specproxy.wire.transport import Closed, Transport

# `npx` may have to download the server first.
HANDSHAKE_TIMEOUT_S = 60.0
NEEDS_INPUT = "a speculation cannot ask the user or the model"

_US = {"name": "specproxy", "version": __version__}


class Request:
    """A request of the proxy's own that is in flight. Its id is its progress token too."""

    def __init__(self, request_id: str, method: str, origin: Origin | None) -> None:
        self.id = request_id
        self.method = method
        self.origin = origin
        self.on_progress: Callable[[JsonObject], None] | None = None
        self.answer: Message | None = None
        self._answered = anyio.Event()

    def resolve(self, reply: Message) -> None:
        self.answer = reply
        self._answered.set()

    async def reply(self) -> Message:
        while self.answer is None:
            await self._answered.wait()
        return self.answer


class Upstream:
    """Sends the proxy's own requests. Whoever reads the transport offers each message to `takes`."""

    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self.requests: dict[str, Request] = {}
        # The random part keeps these ids apart from the client's, even where the client is another proxy.
        self._prefix = f"specproxy-{secrets.token_hex(6)}-"
        self._numbers = itertools.count(1)
        self.last_abandoned = -math.inf
        self.closed = anyio.Event()
        self._gone: str | None = None

    @property
    def is_calling(self) -> bool:
        """Whether a tool call of ours is in flight."""
        return any(request.method == "tools/call" for request in self.requests.values())

    def ask(
        self,
        method: str,
        params: JsonObject,
        meta: JsonObject,
        origin: Origin | None = None,
        *,
        progress: bool = False,
    ) -> Request:
        """Send a request, with the headers of `origin`. With `progress`, the server is asked for reports."""
        request = Request(f"{self._prefix}{next(self._numbers)}", method, origin)
        if self._gone:
            request.resolve(Message.failure(request.id, self._gone))
            return request
        self.requests[request.id] = request
        meta = {**meta, "progressToken": request.id} if progress else meta
        params = {**params, "_meta": meta} if meta else params
        self.transport.send(Message.of(id=request.id, method=method, params=params).sent_by(origin))
        return request

    def abandon(self, request: Request, *, tell: bool = True) -> None:
        """Stop waiting for a request. With `tell`, the server is sent a cancellation."""
        if self.requests.pop(request.id, None) is None:
            return
        self.last_abandoned = time.monotonic()
        if tell:
            self.transport.send(cancellation(request.id, request.origin))

    def takes(self, message: Message) -> bool:
        """Take a reply or progress report if it is for a request of ours, also an abandoned one.

        Returns whether it is. If so, the client must not see it.
        """
        if message.is_reply:
            request_id = message.id
        elif message.method == PROGRESS:
            request_id = as_id(message.params.get("progressToken"))
        else:
            return False
        if not isinstance(request_id, str) or not request_id.startswith(self._prefix):
            return False
        if request := self.requests.get(request_id):
            if message.is_reply:
                del self.requests[request_id]
                request.resolve(message)
            elif request.on_progress:
                request.on_progress(message.params)
        return True

    def close(self, why: str) -> None:
        """The server has gone: fail every request, now and later, with this reason."""
        self._gone = why
        self.closed.set()
        while self.requests:
            request = self.requests.popitem()[1]
            request.resolve(Message.failure(request.id, why))


@asynccontextmanager
async def own_connection(transport: Transport, handshake: Handshake) -> AsyncIterator[Upstream]:
    """Repeat the client's handshake on another transport, and read that transport from then on.

    A request for the client's roots gets its last answer. Any other request is refused, and our own requests
    that were in flight then get `resultType: input_required`.

    Raises:
        UserError: the server did not complete the handshake.
    """
    upstream = Upstream(transport)
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_read, upstream, handshake)
            if handshake.initialize is not None and not handshake.stateless_era:
                await _initialize(upstream, handshake)
            yield upstream
            tasks.cancel_scope.cancel()
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def list_tools(upstream: Upstream, handshake: Handshake) -> list[JsonObject]:
    """Ask a server for its whole tool list.

    Raises:
        UserError: the server did not list its tools.
    """
    pages = await read_pages(lambda params: _result(upstream, handshake, "tools/list", params))
    if has_next_page(pages[-1]):
        raise UserError(f"the server's tool list has more than {MAX_PAGES} pages")
    return entries_in(pages, "tools")


async def survey(transport: Transport) -> tuple[str | None, list[JsonObject]]:
    """A server's own name and its tools, asked for in whichever era it speaks.

    Raises:
        UserError: the server did not answer, with the reason.
    """
    handshake = Handshake()
    async with own_connection(transport, handshake) as upstream:
        handshake.initialize = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": _US}
        try:
            await _initialize(upstream, handshake)
        except _Refused:
            handshake.meta = {VERSION_KEY: "2026-07-28", CAPABILITIES_KEY: {}, CLIENT_KEY: _US}
        tools = await list_tools(upstream, handshake)
        return handshake.identity, tools


class _Refused(UserError):
    pass


async def _initialize(upstream: Upstream, handshake: Handshake) -> None:
    await _result(upstream, handshake, "initialize", handshake.initialize or {})
    upstream.transport.send(Message.of(method=INITIALIZED))


async def _result(upstream: Upstream, handshake: Handshake, method: str, params: JsonObject) -> JsonObject:
    request = upstream.ask(method, params, handshake.meta, handshake.origin)
    try:
        with anyio.fail_after(HANDSHAKE_TIMEOUT_S):
            reply = await request.reply()
    except TimeoutError:
        raise UserError(f"the server did not answer {method} in {HANDSHAKE_TIMEOUT_S:.0f} s") from None
    finally:
        upstream.abandon(request, tell=False)
    if reply.result is None:
        problem = str(as_object(reply.body.get("error")).get("message")).removeprefix("specproxy: ")
        raise _Refused(f"{method} failed: {problem}")
    handshake.saw_upstream(reply, Message.of(method=method))
    return reply.result


async def _read(upstream: Upstream, handshake: Handshake) -> None:
    try:
        while True:
            message = await upstream.transport.receive()
            if not upstream.takes(message) and message.is_request:
                upstream.transport.send(_answer(message, upstream, handshake))
    except Closed as closed:
        upstream.close(str(closed))


def _answer(request: Message, upstream: Upstream, handshake: Handshake) -> Message:
    if request.method == "ping":
        return Message.of(id=request.id, result={})
    if request.method == "roots/list" and handshake.roots is not None:
        return Message.of(id=request.id, result=handshake.roots)
    for ours in list(upstream.requests.values()):
        upstream.abandon(ours)
        ours.resolve(Message.of(id=ours.id, result={"resultType": "input_required"}))
    return Message.failure(request.id, NEEDS_INPUT, METHOD_NOT_FOUND)


async def tools_of(program: Program) -> tuple[str | None, list[JsonObject]]:
    """Start a stdio server, ask for its name and tools, and stop it.

    Raises:
        UserError: the server does not start, or does not list its tools.
    """
    async with open_stdio(program) as transport:
        return await survey(transport)
