"""The relay, which passes messages between a client and its server. It knows nothing of speculation."""

import sys
from typing import Protocol

import anyio

from mcp_specproxy.errors import logger, survive
from mcp_specproxy.wire.message import Message, RequestId
from mcp_specproxy.wire.opening import Passed
from mcp_specproxy.wire.protocol import CANCELLED, LISTEN, LOG_LINE, cancelled_id, is_stray_output
from mcp_specproxy.wire.transport import Closed, Transport
from mcp_specproxy.wire.upstream import Upstream

# A script may close its end and then read the replies.
LAST_REPLIES_S = 3.0
LAST_REPLIES_POLL_S = 0.01


class Watcher(Protocol):
    """Sees each message before the relay passes it on. If it answers True, the relay leaves that to it."""

    async def from_client(self, message: Message) -> bool:
        """A message from the client. The next one is not read until this returns."""
        ...

    def from_upstream(self, message: Message, request: Message | None) -> bool:
        """A message from the server. `request` is the client's request that it answers, if any."""
        ...

    async def client_left(self) -> None:
        """The client has closed its end. Replies to what it sent can still follow."""
        ...


class Relay:
    """Reads both peers, and keeps track of the client's requests that have had no reply."""

    def __init__(self, client: Transport, upstream: Transport) -> None:
        self.upstream = Upstream(upstream)
        self.pending: dict[RequestId, Message] = {}
        """The client's requests that have had no reply."""
        self._client = client

    def to_client(self, message: Message) -> None:
        for part in message.parts():
            if part.is_reply and part.id is not None:
                self.pending.pop(part.id, None)
        self._client.send(message)

    def to_upstream(self, message: Message) -> None:
        self.upstream.transport.send(message)

    async def run(self, watcher: Watcher, passed: Passed) -> str | None:
        """Relay until either side closes. Returns how the upstream went, or None if the client did.

        `passed` has been relayed already, and is only shown to the watcher.
        """
        for from_client, message in passed:
            if from_client:
                await self._client_sent(watcher, message)
            else:
                self._catch_up(watcher, message)
        how_it_ended = None
        async with anyio.create_task_group() as pumps:
            pumps.start_soon(self._pump_client, watcher, pumps.cancel_scope)
            try:
                while True:
                    self._upstream_sent(watcher, await self.upstream.transport.receive())
                    await self._client.drain()
            except Closed as closed:
                how_it_ended = str(closed)
            pumps.cancel_scope.cancel()
        for request_id in list(self.pending):
            self.to_client(Message.failure(request_id, how_it_ended or "the client closed its end"))
        return how_it_ended

    async def _pump_client(self, watcher: Watcher, pumps: anyio.CancelScope) -> None:
        try:
            while True:
                message = await self._client.receive()
                if not await self._client_sent(watcher, message):
                    self.to_upstream(message)
                await self.upstream.transport.drain()
        except Closed:
            with survive("speculation"):
                await watcher.client_left()
        with anyio.move_on_after(LAST_REPLIES_S):
            while self._client_is_waiting():
                await anyio.sleep(LAST_REPLIES_POLL_S)
        pumps.cancel()

    async def _client_sent(self, watcher: Watcher, message: Message) -> bool:
        for part in message.parts():
            if part.is_request and part.id is not None:
                self.pending[part.id] = part
            elif part.method == CANCELLED:
                request_id = cancelled_id(part)
                if request_id is not None:
                    self.pending.pop(request_id, None)
        with survive("speculation"):
            return await watcher.from_client(message)
        return False

    def _upstream_sent(self, watcher: Watcher, message: Message) -> None:
        if is_stray_output(message):
            print(message.raw[:2000].decode(errors="replace"), file=sys.stderr)
            return
        if self.upstream.takes(message):
            return
        if message.method == LOG_LINE and self.upstream.is_calling and not self._client_is_waiting():
            # It does not say which call it is about, but no call of the client's can be the cause.
            logger.debug("the server logged during a call of the proxy's own: %s", message.params)
            return
        taken = False
        for part in message.parts():
            with survive("speculation"):
                taken = watcher.from_upstream(part, self._request_of(part))
        if not taken or isinstance(message.body, list):
            self.to_client(message)

    def _client_is_waiting(self) -> bool:
        return any(request.method != LISTEN for request in self.pending.values())

    def _catch_up(self, watcher: Watcher, message: Message) -> None:
        with survive("speculation"):
            watcher.from_upstream(message, self._request_of(message))
        if message.is_reply and message.id is not None:
            self.pending.pop(message.id, None)

    def _request_of(self, message: Message) -> Message | None:
        return self.pending.get(message.id) if message.is_reply and message.id is not None else None
