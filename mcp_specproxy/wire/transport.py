"""The interface of a connection to a peer, and a connection in memory."""

from collections import deque
from typing import Protocol

import anyio

from mcp_specproxy.wire.lines import HIGH_WATER_BYTES
from mcp_specproxy.wire.message import Message


class Closed(Exception):
    """The peer has gone for good. The text says how, for the errors that pending calls get."""


class Transport(Protocol):
    """A duplex channel of messages. It must not know which requests are the proxy's own.

    Every request that it accepts ends in exactly one reply from `receive`, unless it is cancelled or the
    transport closes: a request that cannot be delivered gets an error reply, and is never sent twice.
    """

    def send(self, message: Message) -> None:
        """Queue a message, in order. Never blocks or raises."""
        ...

    async def drain(self) -> None:
        """Wait while too much is queued, so that a slow reader slows the writer instead of filling memory."""
        ...

    async def receive(self) -> Message:
        """The next message.

        Raises:
            Closed: nothing more will come.
        """
        ...


class Mailbox:
    """A `Transport` whose `receive` returns what was given to its own `send`."""

    def __init__(self) -> None:
        self._messages: deque[Message] = deque()
        self._bytes = 0
        self._closed: str | None = None
        self._changed: anyio.Event | None = None

    @property
    def is_open(self) -> bool:
        return self._closed is None

    @property
    def is_full(self) -> bool:
        return self._bytes > HIGH_WATER_BYTES and self.is_open

    def send(self, message: Message) -> None:
        if self._closed is None:
            self._messages.append(message)
            self._bytes += message.size
            self._wake()

    def close(self, reason: str) -> None:
        """What is queued can still be received."""
        self._closed = self._closed or reason
        self._wake()

    async def drain(self) -> None:
        while self.is_full:
            await self._change()

    async def receive(self) -> Message:
        while not self._messages:
            if self._closed is not None:
                raise Closed(self._closed)
            await self._change()
        message = self._messages.popleft()
        self._bytes -= message.size
        self._wake()
        return message

    async def _change(self) -> None:
        self._changed = self._changed or anyio.Event()
        await self._changed.wait()

    def _wake(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None
