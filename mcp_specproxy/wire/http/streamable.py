"""Streamable HTTP: a POST for each message, and in the older era a session with a stream of its own."""

from collections.abc import Callable
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.wire.http.endpoint import EVENT_STREAM, Endpoint, Response
from mcp_specproxy.wire.http.exchange import Exchange, Failure, Refusal, SessionLost, TooLarge
from mcp_specproxy.wire.http.headers import VERSION_HEADER, Mirror, encode
from mcp_specproxy.wire.http.sse import EventReader
from mcp_specproxy.wire.incoming import Dropped
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.protocol import HEADER_MISMATCH, INITIALIZED, META, is_modern, read_pages
from mcp_specproxy.wire.transport import Mailbox

SESSION_HEADER = "mcp-session-id"
POST_HEADERS = {"accept": f"application/json, {EVENT_STREAM}", "content-type": "application/json"}
# Unless the server names its own delay. Five tries outlast a blip, and report a dead server in seconds.
RESUME_DELAYS_S = (0.05, 0.2, 0.5, 1.0, 2.0)
# The stream of notifications is tried for as long as the session lasts, ever more slowly.
LISTEN_DELAY_S = 0.25
MAX_LISTEN_DELAY_S = 30.0
# A connection can be used again only if its response was read to the end, which follows the reply at once.
LINGER_S = 1.0


class StreamableWire:
    """A `Wire` that speaks Streamable HTTP."""

    def __init__(
        self, endpoint: Endpoint, inbox: Mailbox, tasks: TaskGroup, on_session_lost: Callable[[], None]
    ) -> None:
        self._endpoint = endpoint
        self._inbox = inbox
        self._tasks = tasks
        self._on_session_lost = on_session_lost
        self._mirror = Mirror()
        self._session: dict[str, str] = {}
        self._listening = anyio.CancelScope()

    async def carry(self, exchange: Exchange) -> None:
        if is_modern(exchange.message):
            await self._carry_modern(exchange)
        elif exchange.message.method == "initialize":
            self._listening.cancel()
            await self._post(exchange, {})
        else:
            session = self._session
            try:
                await self._post(exchange, session)
            except Refusal as refusal:
                if await self._means_forgotten(refusal, session):
                    raise SessionLost from refusal
                raise
            if exchange.message.method == INITIALIZED:
                self._listening.cancel()
                self._listening = anyio.CancelScope()
                self._tasks.start_soon(self._listen, session, self._listening)

    async def leave(self) -> None:
        if SESSION_HEADER in self._session:
            async with self._endpoint.request("DELETE", self._session):
                pass

    async def _carry_modern(self, exchange: Exchange) -> None:
        def headers() -> dict[str, str]:
            return {name: encode(value) for name, value in self._mirror.values(exchange.message).items()}

        first = headers()
        try:
            await self._post(exchange, first)
        except Refusal as refusal:
            if refusal.error.get("code") != HEADER_MISMATCH or exchange.message.method != "tools/call":
                raise
            # The call was refused unread, and the tool's marks may have changed or never been listed.
            await self._list_tools(exchange.message)
            if headers() == first:
                raise
            await self._post(exchange, headers())

    async def _list_tools(self, call: Message) -> None:
        """List the tools, so that the mirror learns their marks from the replies."""
        meta = {key: value for key, value in call.meta.items() if key.startswith(META)}

        async def ask(params: JsonObject) -> JsonObject | None:
            listing = Message.of(id="specproxy-marks", method="tools/list", params={"_meta": meta, **params})
            page = Exchange(listing.sent_by(call.origin))
            with suppress(Failure):
                await self._carry_modern(page)
            return page.reply.result if page.reply else None

        await read_pages(ask)

    async def _post(self, exchange: Exchange, headers: dict[str, str]) -> None:
        message = exchange.message
        events = EventReader()
        try:
            async with self._endpoint.request(
                "POST", POST_HEADERS | headers, message.raw, on_sent=exchange.sent.set, origin=message.origin
            ) as response:
                if message.method == "initialize":
                    named = response.headers.get(SESSION_HEADER)
                    headers = {SESSION_HEADER: named} if named else {}
                if response.media_type == EVENT_STREAM and exchange.unanswered:
                    await self._read(response, events, exchange, headers)
                elif response.media_type != EVENT_STREAM:
                    self._accept(await response.message(), exchange, headers)
        except Failure as failure:
            if isinstance(failure, Refusal | TooLarge) or (events.last_id is None and not exchange.reply):
                raise
        if exchange.unanswered and events.last_id is not None and not is_modern(message):
            await self._resume(events, exchange, headers)
        if exchange.unanswered:
            raise Failure(f"{self._endpoint.origin} ended its response without a reply")

    async def _resume(self, events: EventReader, exchange: Exchange, session: dict[str, str]) -> None:
        """Ask for the rest of a broken stream. The request itself may be running, and is not sent again."""
        failures = 0
        while exchange.unanswered and failures < len(RESUME_DELAYS_S):
            await anyio.sleep(RESUME_DELAYS_S[failures] if events.retry_s is None else events.retry_s)
            try:
                await self._get(events, exchange, session)
                failures = 0
            except TooLarge:
                raise
            except Failure as failure:
                if isinstance(failure, Refusal) and failure.status < 500:
                    return
                failures += 1

    async def _listen(self, session: dict[str, str], scope: anyio.CancelScope) -> None:
        """Keep the session's stream of notifications open, until the server refuses it."""
        events = EventReader()
        delay = LISTEN_DELAY_S
        was_open = False
        with scope:
            while True:
                started = anyio.current_time()
                try:
                    await self._get(events, None, session)
                    was_open = True
                except Refusal as refusal:
                    if refusal.status < 500 and refusal.status not in (401, 409, 429):
                        # Servers without this stream refuse its first request with the same statuses.
                        if was_open and await self._means_forgotten(refusal, session):
                            self._on_session_lost()
                        return
                except TooLarge:
                    events = EventReader()
                except Failure:
                    was_open = True
                lasted = anyio.current_time() - started > MAX_LISTEN_DELAY_S
                delay = LISTEN_DELAY_S if lasted else min(delay * 2, MAX_LISTEN_DELAY_S)
                await anyio.sleep(max(events.retry_s or delay, LISTEN_DELAY_S))

    async def _get(self, events: EventReader, exchange: Exchange | None, session: dict[str, str]) -> None:
        position = {"last-event-id": events.last_id} if events.last_id else {}
        headers = {"accept": EVENT_STREAM} | session | position
        origin = exchange.message.origin if exchange else None
        async with self._endpoint.request("GET", headers, origin=origin) as response:
            if response.media_type != EVENT_STREAM:
                raise Refusal("the server offers no stream", response.status, Message(b"", None))
            events.reconnected()
            await self._read(response, events, exchange, session)

    async def _read(
        self, response: Response, events: EventReader, exchange: Exchange | None, session: dict[str, str]
    ) -> None:
        with anyio.CancelScope() as reading:
            async for chunk in response.chunks:
                for event in events.feed(chunk):
                    if isinstance(event.data, Dropped):
                        raise TooLarge(event.data.problem)
                    if event.name == b"message":
                        self._accept(event.data, exchange, session)
                if exchange and not exchange.unanswered:
                    if exchange.message.method == "initialize":
                        # Other messages wait for this exchange, so it must not linger.
                        return
                    reading.deadline = min(reading.deadline, anyio.current_time() + LINGER_S)
                await self._inbox.drain()

    def _accept(self, message: Message, exchange: Exchange | None, session: dict[str, str]) -> None:
        if exchange and message.is_reply and message.abridged_result is not None:
            if exchange.message.method == "initialize":
                version = encode(str(message.abridged_result.get("protocolVersion")))
                self._session = session | {VERSION_HEADER: version}
            elif exchange.message.method == "tools/list" and is_modern(exchange.message):
                message = self._mirror.learn(message)
        if not (exchange and exchange.take(message)) and message.method:
            self._inbox.send(message)

    async def _means_forgotten(self, refusal: Refusal, session: dict[str, str]) -> bool:
        """Whether a refusal means that the server has forgotten the session.

        The protocol says 404. Many servers say 400, which has other causes: a ping tells them apart.
        """
        if SESSION_HEADER not in session or refusal.status not in (400, 404):
            return False
        if refusal.status == 404:
            return True
        try:
            await self._post(Exchange(Message.of(id="specproxy-ping", method="ping")), session)
        except Failure as failure:
            return isinstance(failure, Refusal) and failure.status in (400, 404)
        return False
