"""HTTP plumbing: one request over ASGI, its refusal, and limits on how it may arrive."""

import asyncio
import math
from collections.abc import Mapping, Sequence

import anyio
from starlette.types import Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mcp_specproxy.wire.http.headers import header_bytes, header_text
from mcp_specproxy.wire.message import INVALID_REQUEST, Message, RequestId

# Room for a JWT with hundreds of groups.
MAX_HEAD_BYTES = 64 * 1024
HEAD_S = 10.0
# Room for the largest body on a slow link. A client that stalls must not hold its buffer for ever.
BODY_S = 60.0
JSON = "application/json"


class HttpConnection(HttpToolsProtocol):
    """Uvicorn's HTTP connection, with limits on the size of a request's headers, and on its time to arrive.

    Uvicorn times only the silence after a response, and any byte ends that.
    """

    _head_bytes = 0
    _is_in_head = True
    _time_limit: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_time_limit(HEAD_S)

    def connection_lost(self, exc: Exception | None) -> None:
        self._set_time_limit(None)
        super().connection_lost(exc)

    def _set_time_limit(self, seconds: float | None) -> None:
        """Drop the connection after this long; or with None, do not."""
        if self._time_limit:
            self._time_limit.cancel()
        self._time_limit = None if seconds is None else self.loop.call_later(seconds, self.transport.abort)

    def data_received(self, data: bytes) -> None:
        if self._is_in_head and not self._time_limit:
            self._set_time_limit(HEAD_S)
        self._head_bytes += len(data)
        super().data_received(data)
        if not self._is_in_head:
            self._head_bytes = 0
        elif self._head_bytes > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the headers are over the limit of {MAX_HEAD_BYTES} bytes")

    def on_headers_complete(self) -> None:
        self._is_in_head = False
        # A handler that reads the body answers 408 first. This is for one that has not waited for it.
        self._set_time_limit(BODY_S + 1)
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_in_head = True
        self._head_bytes = 0
        self._set_time_limit(None)
        super().on_message_complete()
        if self.cycle and self.cycle.response_complete:
            self._set_time_limit(HEAD_S)

    def on_message_begin(self) -> None:
        self._set_time_limit(HEAD_S)
        super().on_message_begin()


class HttpError(Exception):
    """A request is refused with this HTTP status and reason."""

    def __init__(
        self,
        status: int,
        text: str,
        *,
        code: int = INVALID_REQUEST,
        request_id: RequestId | None = None,
        headers: Mapping[str, str] | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(text)
        self.status = status
        self.reply = Message.failure(request_id, text, code)
        self.headers = dict(headers or {})
        if retry_after is not None:
            self.headers["retry-after"] = str(math.ceil(retry_after))


class HttpRequest:
    """One HTTP request and its response, over ASGI."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.header_lines = [
            (header_text(name), header_text(value).strip(" \t")) for name, value in scope["headers"]
        ]
        """Each header as it came, also one that is repeated."""
        self.headers: dict[str, str] = {}
        for name, value in self.header_lines:
            # Joined, a repeated header cannot mean one thing here and another to a load balancer.
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value
        self.status = 0
        self._receive = receive
        self._send = send

    def accepts(self, media_type: str) -> bool:
        accepted = self.headers.get("accept", "*/*").lower()
        return media_type in accepted or "/*" in accepted

    async def body(self, limit: int) -> bytes:
        """Read the body. Raises `HttpError`, without reading on, once it is known to pass `limit`."""
        chunks = []
        size = int(self.headers.get("content-length", 0))
        received = 0
        with anyio.move_on_after(BODY_S):
            while max(size, received) <= limit:
                event = await self._receive()
                if event["type"] == "http.disconnect":
                    raise HttpError(400, "the body was cut off")
                chunks.append(event.get("body", b""))
                received += len(chunks[-1])
                if received <= limit and not event.get("more_body"):
                    return b"".join(chunks)
            raise HttpError(413, f"the body is over the limit of {limit} bytes")
        raise HttpError(408, f"the body took over {BODY_S:.0f} s", headers={"connection": "close"})

    async def wait_for_disconnect(self) -> None:
        """Return when the client has gone."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def respond(self, status: int, body: bytes = b"", headers: Mapping[str, str] | None = None) -> None:
        await self.respond_in_pieces(status, [body], headers or {})

    async def respond_in_pieces(
        self, status: int, pieces: Sequence[bytes | memoryview], headers: Mapping[str, str]
    ) -> None:
        """Write each piece once the client has read enough, so that a large body is not buffered again."""
        size = sum(map(len, pieces))
        fields = {"content-type": JSON} if size else {}
        await self.start(status, {**fields, "content-length": str(size), **headers})
        for number, piece in enumerate(pieces, 1):
            await self.write(bytes(piece), last=number == len(pieces))

    async def start(self, status: int, headers: Mapping[str, str]) -> None:
        self.status = status
        fields = [(name.encode(), header_bytes(value)) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": fields})

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not last})
