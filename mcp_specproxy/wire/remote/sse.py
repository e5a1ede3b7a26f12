"""Server-sent events, and the HTTP+SSE transport of protocol version 2024-11-05."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field

import anyio
import httpx2
from anyio.abc import TaskGroup

from mcp_specproxy.wire.message import MAX_MESSAGE_BYTES, Message
from mcp_specproxy.wire.remote.endpoint import EVENT_STREAM, Endpoint
from mcp_specproxy.wire.remote.exchange import Exchange, Failure, Refusal, SessionLost, TooLarge
from mcp_specproxy.wire.transport import Mailbox

# A server names its address as the stream's first event.
GREETING_S = 10.0


@dataclass(frozen=True, slots=True)
class Event:
    """One server-sent event."""

    name: bytes
    data: bytes
    """Its lines joined by spaces, which JSON reads as it would the line ends."""


class EventReader:
    """Parses one stream of events. Its position outlasts a connection, so that the stream can be resumed.

    httpx's `EventSource` decodes to text, which would change the bytes of a message that is not valid UTF-8.
    It also loses the last id with the connection, and holds an event that ends in a bare CR until more comes.
    """

    def __init__(self) -> None:
        self.last_id: str | None = None
        self.retry_s: float | None = None
        self.reconnected()

    def reconnected(self) -> None:
        """Forget the event that the last connection cut off."""
        self._line = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._name = b""
        self._id = self.last_id
        self._after_cr = False

    def feed(self, chunk: bytes) -> Iterator[Event]:
        """Raises `TooLarge` when an event passes the limit on messages."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        for piece in chunk.splitlines(keepends=True):
            self._line += piece
            if self._size + len(self._line) > MAX_MESSAGE_BYTES + len(b"data: \r\n"):
                raise TooLarge(MAX_MESSAGE_BYTES)
            if piece.endswith((b"\r", b"\n")):
                line, self._line = bytes(self._line).rstrip(b"\r\n"), bytearray()
                if line:
                    self._field(line.removeprefix(codecs.BOM_UTF8))
                elif (event := self._finish()).data:
                    yield event

    def _field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._data.append(value)
            self._size += len(value) + 1
        elif name == b"event":
            self._name = value
        elif name == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace") or None
        elif name == b"retry" and value.isdigit():
            self.retry_s = float(value) / 1000

    def _finish(self) -> Event:
        event = Event(self._name or b"message", b" ".join(self._data).strip())
        self._data, self._size, self._name, self.last_id = [], 0, b"", self._id
        return event


@dataclass
class _Stream:
    """The session lasts exactly as long as this."""

    address: httpx2.URL | None = None
    failure: Failure | None = None
    settled: anyio.Event = field(default_factory=anyio.Event)
    waiting: dict[Exchange, anyio.Event] = field(default_factory=dict)
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class SseWire:
    """A `Wire` that sends each message by POST, and receives all on one event stream."""

    def __init__(self, endpoint: Endpoint, inbox: Mailbox, tasks: TaskGroup) -> None:
        self._endpoint = endpoint
        self._inbox = inbox
        self._tasks = tasks
        self._stream: _Stream | None = None
        self._has_session = False

    async def connect(self) -> _Stream:
        """Raises `Failure` unless the server speaks this transport."""
        if self._stream is None or self._stream.failure:
            self._stream = _Stream()
            self._stream.scope.deadline = anyio.current_time() + GREETING_S
            self._tasks.start_soon(self._read, self._stream)
        stream = self._stream
        await stream.settled.wait()
        if stream.failure:
            raise stream.failure
        return stream

    async def carry(self, exchange: Exchange) -> None:
        opens = exchange.message.method == "initialize"
        if self._has_session and not opens and self._stream and self._stream.failure:
            raise SessionLost
        stream = await self.connect()
        answered = stream.waiting[exchange] = anyio.Event()
        try:
            async with self._endpoint.request(
                "POST",
                {"content-type": "application/json"},
                exchange.message.raw,
                url=stream.address,
                on_sent=exchange.sent.set,
                origin=exchange.message.origin,
            ) as response:
                await response.message()
            self._has_session |= opens
            if exchange.unanswered:
                await answered.wait()
            if exchange.unanswered and stream.failure:
                raise stream.failure
        except Refusal as refusal:
            if refusal.status == 404 and self._has_session and not opens:
                stream.failure = SessionLost()
                stream.scope.cancel()
                raise SessionLost from refusal
            raise
        finally:
            del stream.waiting[exchange]

    async def leave(self) -> None:
        """Closing the stream is all that it takes."""

    async def _read(self, stream: _Stream) -> None:
        origin, events = self._endpoint.origin, EventReader()
        try:
            with stream.scope:
                async with self._endpoint.request("GET", {"accept": EVENT_STREAM}) as response:
                    async for chunk in response.chunks:
                        for event in events.feed(chunk):
                            if event.name == b"endpoint":
                                stream.address = self._endpoint.resolve(event.data.decode(errors="replace"))
                                stream.scope.deadline = float("inf")
                                stream.settled.set()
                            elif event.name == b"message":
                                self._accept(Message.parse(event.data), stream)
                        await self._inbox.drain()
            stream.failure = Failure(
                f"{origin} {'ended its' if stream.address else 'opened no'} event stream"
            )
        except Failure as failure:
            stream.failure = failure
        stream.settled.set()
        for answered in stream.waiting.values():
            answered.set()

    def _accept(self, message: Message, stream: _Stream) -> None:
        if message.method:
            self._inbox.send(message)
            return
        for exchange, answered in stream.waiting.items():
            if exchange.take(message) and not exchange.unanswered:
                answered.set()
