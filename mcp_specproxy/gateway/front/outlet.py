"""The response to one HTTP request: one JSON reply where that is all, otherwise a stream of events."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

import anyio

from mcp_specproxy.gateway.front.http import JSON, HttpRequest
from mcp_specproxy.wire.http.endpoint import EVENT_STREAM, one_line
from mcp_specproxy.wire.message import Message, RequestId
from mcp_specproxy.wire.transport import Closed, Mailbox

# Load balancers drop a connection that is silent for 30 or 60 s, and only writing finds a vanished client.
KEEPALIVE_S = 15.0
_KEEPALIVE = b":\n\n"
STREAM_HEADERS = {"content-type": EVENT_STREAM, "cache-control": "no-store", "x-accel-buffering": "no"}

Head: TypeAlias = Callable[[Message | None], tuple[int, Mapping[str, str]]]
"""Gives a response its status and headers. It gets the reply, or None if a stream begins before that."""


class Outlet(Mailbox):
    """Collects the messages that belong to one HTTP request, and writes them as its response."""

    def __init__(
        self, request: HttpRequest, awaited: Iterable[RequestId] = (), *, is_batch: bool = False
    ) -> None:
        """It ends with the last of the `awaited` replies. With none, it streams until it is closed."""
        super().__init__()
        self.awaited = set(awaited)
        self.settled = anyio.Event()
        """Set once every awaited request is answered or cancelled, also if the client has gone."""
        self.can_stream = request.accepts(EVENT_STREAM)
        self._request = request
        self._may_be_json = bool(self.awaited) and not is_batch and request.accepts(JSON)

    def send(self, message: Message) -> None:
        if message.is_reply or self.can_stream:
            super().send(message)
        if message.is_reply and message.id is not None:
            self.settle(message.id)

    def settle(self, request_id: RequestId) -> None:
        """Stop waiting for this request's reply."""
        self.awaited.discard(request_id)
        if not self.awaited:
            self.settled.set()
            self.close("answered")

    async def deliver(self, head: Head = lambda _: (200, {})) -> None:
        """Write the response, until it is complete or the client has gone."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch)
            try:
                await self._write(head)
            finally:
                self.close("delivered")
                tasks.cancel_scope.cancel()

    async def _watch(self) -> None:
        await self._request.wait_for_disconnect()
        self.close("the client has gone")

    async def _write(self, head: Head) -> None:
        request = self._request
        message = None
        try:
            if self._may_be_json:
                message = await self._next() if self.can_stream else await self.receive()
                if message and message.is_reply:
                    status, headers = head(message)
                    return await request.respond_in_pieces(status, message.pieces(), headers)
            await request.start(200, {**STREAM_HEADERS, **head(None)[1]})
            while True:
                if message:
                    await self._write_event(message)
                else:
                    await request.write(_KEEPALIVE)
                message = await self._next()
        except Closed:
            if not request.status:
                await request.start(200, STREAM_HEADERS)
            await request.write(b"", last=True)

    async def _write_event(self, message: Message) -> None:
        # A message from a stdio server may hold a CR, which would end the line of an event.
        if b"\r" in message.source:
            message = replace(message, source=one_line(message.source))
        for piece in message.pieces(b"event: message\ndata: ", b"\n\n"):
            await self._request.write(bytes(piece))

    async def _next(self) -> Message | None:
        """The next message, or None if it is time to show that the connection is alive."""
        with anyio.move_on_after(KEEPALIVE_S):
            return await self.receive()
        return None
