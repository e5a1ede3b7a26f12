"""Server-sent events, and the HTTP+SSE transport of protocol version 2024-11-05."""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass, field

import anyio
import httpx2
from anyio.abc import TaskGroup

from mcp_specproxy.wire.http.endpoint import EVENT_STREAM, Endpoint
from mcp_specproxy.wire.http.exchange import Exchange, Failure, Refusal, SessionLost, TooLarge
from mcp_specproxy.wire.http.headers import header_text
from mcp_specproxy.wire.incoming import Dropped, Incoming
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.transport import Mailbox

# A server names its address as the stream's first event.
GREETING_S = 10.0
# What is kept of a line that is not data, such as an id or a comment.
MAX_FIELD_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class Event:
    """One server-sent event."""

    name: bytes
    data: Message | Dropped
    """Its lines are joined by spaces, which JSON reads as it would the line ends."""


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
        self._line = b""
        self._is_in_data = False
        self._data = Incoming()
        self._name = b""
        self._id = self.last_id
        self._after_cr = False

    def feed(self, chunk: bytes) -> Iterator[Event]:
        """The events that these bytes complete, or that they make too large."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        for piece in chunk.splitlines(keepends=True):
            text = piece.rstrip(b"\r\n")
            if dropped := self._continue_line(text):
                yield Event(self._name or b"message", dropped)
            event = self._end_line() if len(text) < len(piece) else None
            if event:
                yield event

    def _continue_line(self, text: bytes) -> Dropped | None:
        """Take a part of a line. Data goes straight into its message, so that it is held only once."""
        if self._is_in_data:
            return self._data.add(text)
        line = (self._line + text).removeprefix(codecs.BOM_UTF8)
        if line.startswith(b"data:") and line != b"data:":
            self._is_in_data = True
            gap = b" " if self._data.has_begun else b""
            return self._data.add(gap + line.removeprefix(b"data:").removeprefix(b" "))
        self._line = line[:MAX_FIELD_BYTES]
        return None

    def _end_line(self) -> Event | None:
        line = self._line
        self._line = b""
        if self._is_in_data:
            self._is_in_data = False
        elif line:
            self._field(line)
        else:
            return self._end_event()
        return None

    def _field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"event":
            self._name = value
        elif name == b"id" and b"\0" not in value:
            self._id = header_text(value) or None
        elif name == b"retry" and value.isdigit():
            self.retry_s = float(value) / 1000

    def _end_event(self) -> Event | None:
        data = self._data.finish()
        event = Event(self._name or b"message", data) if data else None
        self._data = Incoming()
        self._name = b""
        self.last_id = self._id
        return event


@dataclass
class _Stream:
    """The one event stream. The session lasts exactly as long as it does."""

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
        """Open the stream unless it is open. Raises `Failure` unless the server speaks this transport."""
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
        answered = anyio.Event()
        stream.waiting[exchange] = answered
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
            if opens:
                self._has_session = True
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
        """Do nothing: closing the stream ends the session."""

    async def _read(self, stream: _Stream) -> None:
        origin = self._endpoint.origin
        events = EventReader()
        try:
            with stream.scope:
                async with self._endpoint.request("GET", {"accept": EVENT_STREAM}) as response:
                    async for chunk in response.chunks:
                        for event in events.feed(chunk):
                            self._take(event, stream)
                        await self._inbox.drain()
            stream.failure = Failure(
                f"{origin} {'ended its' if stream.address else 'opened no'} event stream"
            )
        except Failure as failure:
            stream.failure = failure
        stream.settled.set()
        for answered in stream.waiting.values():
            answered.set()

    def _take(self, event: Event, stream: _Stream) -> None:
        if isinstance(event.data, Dropped):
            self._refuse(event.data, stream)
        elif event.name == b"endpoint":
            stream.address = self._endpoint.resolve(event.data.raw.decode(errors="replace").strip())
            stream.scope.deadline = float("inf")
            stream.settled.set()
        elif event.name == b"message":
            self._accept(event.data, stream)

    def _refuse(self, dropped: Dropped, stream: _Stream) -> None:
        """Fail the call that a dropped message answers. If others may wait for it, end the session."""
        known = dropped.envelope
        if known.is_reply:
            self._accept(Message.failure(known.id, dropped.problem), stream)
        elif known.is_request or dropped.is_untraceable:
            raise TooLarge(dropped.problem)

    def _accept(self, message: Message, stream: _Stream) -> None:
        if message.method:
            self._inbox.send(message)
            return
        for exchange, answered in stream.waiting.items():
            if exchange.take(message) and not exchange.unanswered:
                answered.set()
