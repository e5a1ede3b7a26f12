"""Writes in flight. From its beginning to its end, a write is a barrier for every proxy in its domains."""

import time
from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

import anyio

from mcp_specproxy.barriers.domains import Domains
from mcp_specproxy.barriers.reach import Reach
from mcp_specproxy.context import ClientAction, UserPrompt
from mcp_specproxy.errors import survive


class Write:
    """One write that has been published."""

    def __init__(self, writes: "Writes", token: Hashable, on_end: Callable[[], None]) -> None:
        self.is_open = True
        self.began = time.monotonic()
        self._writes = writes
        self._token = token
        self._on_end = on_end
        self._timer: anyio.CancelScope | None = None

    def end(self) -> None:
        """The server has finished with it. A second call does nothing."""
        if self.is_open:
            self.is_open = False
            if self._timer:
                self._timer.cancel()
            self._writes.end(self._token, self._on_end)

    def end_after(self, seconds: float) -> None:
        """Nothing may show when the server has finished, so set a time. It replaces any earlier one."""
        if self._timer:
            self._timer.cancel()
        self._timer = anyio.CancelScope()
        self._writes.start_task("barriers", self._wait, seconds, self._timer)

    async def _wait(self, seconds: float, timer: anyio.CancelScope) -> None:
        with timer:
            await anyio.sleep(seconds)
            self.end()


class Watch(Protocol):
    """A view of what the client does by itself, which needs no hooks."""

    def stamp(self) -> int | None:
        """A number that changes whenever the client may have written, or None while it may be writing."""

    def reported(self, context: UserPrompt | ClientAction) -> None:
        """A hook has reported this, so it must not count again."""


class Writes:
    """The writes on one connection. One may outlast the conversation that made it."""

    def __init__(self, domains: Domains, start_task: Callable[..., None]) -> None:
        self.start_task = start_task
        self.domains = domains
        self.watch: Watch | None = None
        self._open: set[Hashable] = set()
        self._ending: set[Hashable] = set()

    async def begin(self, domains: Sequence[str], reach: Reach, on_end: Callable[[], None]) -> Write:
        """Publish a write. Should that fail, the write is still sent: relaying comes first.

        `on_end` is called when its end has been published.
        """
        token = None
        with survive("barriers"):
            token = await self.domains.begin_write(domains, reach)
            self._open.add(token)
        return Write(self, token, on_end)

    def end(self, token: Hashable, on_end: Callable[[], None]) -> None:
        if token in self._open:
            self._open.remove(token)
            self._ending.add(token)
            self.start_task("barriers", self._publish_end, token, on_end)

    def announce(self, domains: Sequence[str]) -> anyio.Event:
        """Publish a write that is over already. The event is set when that is done."""
        published = anyio.Event()

        async def publish() -> None:
            try:
                await self.domains.end_write(await self.domains.begin_write(domains))
            finally:
                published.set()

        self.start_task("barriers", publish)
        return published

    def give_up(self) -> list[Hashable]:
        """Hand over the tokens of the open writes. Whoever takes them must end them."""
        tokens = list(self._open)
        self._open = set()
        return tokens

    async def aclose(self) -> None:
        for token in [*self._ending, *self.give_up()]:
            await self.domains.end_write(token)

    async def _publish_end(self, token: Hashable, on_end: Callable[[], None]) -> None:
        await self.domains.end_write(token)
        self._ending.discard(token)
        on_end()
