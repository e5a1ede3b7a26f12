"""The transport to a remote server: message order, cancellation, and renewal of a lost session."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Literal, TypeAlias

import anyio
from anyio.abc import TaskGroup

from mcp_specproxy.errors import warn_once
from mcp_specproxy.state import state_dir
from mcp_specproxy.wire.handshake import OPENING, TOOLS_CHANGED, SetupMessages
from mcp_specproxy.wire.http.endpoint import Endpoint
from mcp_specproxy.wire.http.exchange import Exchange, Failure, Refusal, SessionLost, Unsent, Wire
from mcp_specproxy.wire.http.login import stored_login
from mcp_specproxy.wire.http.sse import SseWire
from mcp_specproxy.wire.http.streamable import StreamableWire
from mcp_specproxy.wire.incoming import over_the_limit
from mcp_specproxy.wire.message import MAX_MESSAGE_BYTES, METHOD_NOT_FOUND, Message, RequestId
from mcp_specproxy.wire.protocol import (
    CANCELLED,
    HEADER_MISMATCH,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
    cancelled_id,
    is_modern,
)
from mcp_specproxy.wire.transport import Mailbox, Transport

WireName: TypeAlias = Literal["auto", "http", "sse"]

# What a server of the older transport answers to a POST at its stream's address.
FALLBACK_STATUSES = (400, 404, 405)
MODERN_ERRORS = (HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_VERSION, METHOD_NOT_FOUND)
# Calls wait for a new session; a server that accepts the connection and says nothing must not hold them.
RENEWAL_S = 30.0
# The client is waiting for the proxy to exit.
FAREWELL_S = 1.0


class Remote:
    """A `Transport` to a server that is reached over HTTP."""

    def __init__(self, endpoint: Endpoint, wire: WireName, tasks: TaskGroup) -> None:
        self._endpoint = endpoint
        self._tasks = tasks
        self._outbox = Mailbox()
        self._inbox = Mailbox()
        self._sse = SseWire(endpoint, self._inbox, tasks)
        self._wire: Wire = (
            self._sse if wire == "sse" else StreamableWire(endpoint, self._inbox, tasks, self._renew_soon)
        )
        self._may_fall_back = wire == "auto"
        self._handshake = SetupMessages()
        self._pending: dict[RequestId, Exchange] = {}
        self._session_number = 0
        self._is_lost = False
        self._renewal = anyio.Lock()
        tasks.start_soon(self._dispatch)

    def send(self, message: Message) -> None:
        if message.is_reply:
            # The server may need this before it answers the `initialize` that holds up the queue.
            self._tasks.start_soon(self._carry, Exchange(message))
        else:
            self._outbox.send(message)

    async def drain(self) -> None:
        await self._outbox.drain()

    async def receive(self) -> Message:
        return await self._inbox.receive()

    async def leave(self) -> None:
        self._inbox.close("the connection was closed")
        with anyio.move_on_after(FAREWELL_S, shield=True), suppress(Failure):
            await self._wire.leave()

    async def _dispatch(self) -> None:
        while True:
            message = await self._outbox.receive()
            if message.method == CANCELLED:
                self._tasks.start_soon(self._cancel, message)
                continue
            exchange = Exchange(message, self._inbox.send)
            if message.method == "initialize":
                self._endpoint.opened_by = message.origin
            if message.id is not None:
                self._pending[message.id] = exchange
            if message.method in OPENING:
                # Later messages need the session that these set up.
                await self._carry(exchange)
            else:
                self._tasks.start_soon(self._carry, exchange)

    async def _cancel(self, notice: Message) -> None:
        request_id = cancelled_id(notice)
        exchange = None if request_id is None else self._pending.get(request_id)
        if exchange is None:
            return
        # The newer era cancels by closing the request's response, and has no notice for it.
        if self._wire is self._sse or not is_modern(exchange.message):
            # The notice must not overtake its request.
            await exchange.sent.wait()
            exchange.unanswered.clear()
            await self._carry(Exchange(notice))
        exchange.scope.cancel()

    async def _carry(self, exchange: Exchange) -> None:
        message = exchange.message
        try:
            with exchange.scope:
                if message.size > MAX_MESSAGE_BYTES:
                    raise Unsent(over_the_limit())
                if message.method == "initialize":
                    await self._initialize(exchange)
                else:
                    await self._carry_in_session(exchange)
                self._handshake.note(message)
        except Failure as failure:
            if not message.is_request:
                warn_once("remote server", failure)
            for request_id in list(exchange.unanswered):
                exchange.take(failure.reply(request_id))
        finally:
            exchange.sent.set()
            if message.id is not None and self._pending.get(message.id) is exchange:
                del self._pending[message.id]

    async def _initialize(self, exchange: Exchange) -> None:
        try:
            await self._wire.carry(exchange)
        except Refusal as refusal:
            is_older = refusal.status in FALLBACK_STATUSES and refusal.error.get("code") not in MODERN_ERRORS
            if not (self._may_fall_back and is_older):
                raise
            try:
                await self._sse.connect()
            except Failure as failure:
                asks_for_login = isinstance(failure, Refusal) and failure.status == 401
                raise (failure if asks_for_login else refusal) from None
            self._wire = self._sse
            await self._wire.carry(exchange)
        self._may_fall_back = False
        self._is_lost = False

    async def _carry_in_session(self, exchange: Exchange) -> None:
        session = self._session_number
        try:
            if self._is_lost:
                raise SessionLost
            await self._wire.carry(exchange)
        except SessionLost:
            await self._renew(session)
            # Replies and notifications concern the old session. A request was turned away unread.
            if exchange.unanswered:
                await self._wire.carry(exchange)

    def _renew_soon(self) -> None:
        """Open a new session now, so that subscriptions resume before the client's next request."""

        async def renew(session: int) -> None:
            with suppress(Failure):
                await self._renew(session)

        self._tasks.start_soon(renew, self._session_number)

    async def _renew(self, lost: int) -> None:
        """Replace session number `lost` by repeating the handshake, unless another task already has."""
        async with self._renewal:
            if self._session_number != lost:
                return
            self._is_lost = True
            with anyio.move_on_after(RENEWAL_S):
                for step in self._handshake.replay():
                    exchange = Exchange(step)
                    await self._wire.carry(exchange)
                    if step.method == "initialize" and not (exchange.reply and exchange.reply.result):
                        break
                else:
                    self._session_number = lost + 1
                    self._is_lost = False
                    self._inbox.send(TOOLS_CHANGED)
                    return
            raise Unsent("the server has forgotten its session, and did not open a new one")


@asynccontextmanager
async def open_remote(
    url: str,
    headers: Mapping[str, str],
    *,
    transport: WireName = "auto",
    state: Path | None = None,
    name: str | None = None,
    forwarded: Mapping[str, str] | None = None,
) -> AsyncIterator[Transport]:
    """A transport that connects on its first message, and outlives the server's restarts.

    `state` and `name` locate a stored login, which is used unless `headers` has an `Authorization`.
    `forwarded` is the server's `forward_headers`.

    Raises:
        UserError: the URL, a header or the proxy setting is malformed.
    """
    login = stored_login(state_dir(state), name, url)
    endpoint = Endpoint(url, headers, login, forwarded)
    try:
        async with anyio.create_task_group() as tasks:
            remote = Remote(endpoint, transport, tasks)
            tasks.start_soon(login.keep_fresh)
            try:
                yield remote
            finally:
                await remote.leave()
                tasks.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await endpoint.aclose()
