"""Targets. A target is one server as one tenant reaches it; starting it runs the same session as `wrap`."""

from collections.abc import AsyncIterator, Callable, Hashable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Protocol, TypeAlias

import anyio
from anyio.abc import TaskGroup

from mcp_specproxy.barriers.requests import CANCELLED_WRITE_S
from mcp_specproxy.config.root import ConversationSettings
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.core.services import Services
from mcp_specproxy.gateway.plan import Route
from mcp_specproxy.proxy.adapter import run_session
from mcp_specproxy.sandboxed.containers import placed_in_thread
from mcp_specproxy.wire.http.transport import open_remote
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.process import Program, program_for
from mcp_specproxy.wire.stdio import Stdio, open_stdio
from mcp_specproxy.wire.transport import Closed, Transport

# One crash costs a caller little; a server that never starts is tried twice a minute.
FIRST_S = 0.1
LONGEST_S = 30.0


class Backoff:
    """How long to wait before a server that has failed is started again."""

    def __init__(self) -> None:
        self._delay = 0.0
        self._failed_at = float("-inf")

    @property
    def is_failing(self) -> bool:
        return self._delay > 0

    def remaining(self) -> float:
        return max(0.0, self._failed_at + self._delay - monotonic())

    def failed(self, started_at: float) -> None:
        """Note a failure. Instances that were running side by side count as one."""
        if started_at >= self._failed_at or not self._delay:
            self._delay = min(max(self._delay * 2, FIRST_S), LONGEST_S)
            self._failed_at = monotonic()

    def succeeded(self) -> None:
        self._delay = 0.0


class Sink(Protocol):
    """The sending half of a `Transport`."""

    def send(self, message: Message) -> None: ...

    async def drain(self) -> None: ...


class SessionBackend(Sink, Protocol):
    """What stands behind a session. It answers each request once, unless that is cancelled."""

    def close(self) -> None:
        """End its upstreams."""
        ...

    def reconfigured(self) -> None:
        """The config was reloaded."""
        ...


Connect: TypeAlias = Callable[[str, Sink], SessionBackend]
"""Gives a client a backend for the server of this name."""
Targets: TypeAlias = Callable[[], Mapping[str, "ServerTarget"]]
"""The servers that a tenant may use at this moment, by name."""


@dataclass(slots=True)
class ServerTarget:
    """One server as one tenant reaches it. A change in its settings makes a new object."""

    route: Route
    services: Services
    background: TaskGroup
    backoff: Backoff = field(default_factory=Backoff)

    @property
    def settings(self) -> ServerSettings:
        return self.route.settings

    @property
    def limits(self) -> ConversationSettings:
        return self.services.config.conversations

    @property
    def is_serial(self) -> bool:
        """Whether the server is known to take one call at a time."""
        return self.settings.serial or self.services.directory.serial.get(self.route.name, False)

    async def relay(self, client: Transport, on_gone: Callable[[str], None]) -> None:
        """Start the upstream, and run a live session until either side closes.

        `on_gone` hears of the upstream's end before the client does, whose next call must not go to it.
        """
        settings = self.route.settings
        unfinished: list[Hashable] = []
        try:
            async with self._open() as (opened, program):
                await run_session(
                    self.route.name,
                    settings,
                    client,
                    _Watched(opened, on_gone),
                    self.services,
                    program=program,
                    pid=opened.pid if isinstance(opened, Stdio) else None,
                    unfinished=unfinished,
                )
        finally:
            # A process has ended by now. A remote server may go on with a write after its session.
            self.background.start_soon(self._end_writes, unfinished, CANCELLED_WRITE_S if settings.url else 0)

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[tuple[Transport, Program | None]]:
        """Connect to the server, or start it. Only a stdio server has a program."""
        name = self.route.name
        settings = self.route.settings
        state = self.services.state
        if settings.url:
            async with open_remote(
                settings.url,
                settings.headers,
                transport=settings.transport,
                state=state,
                name=name,
                forwarded=settings.forward_headers,
            ) as remote:
                yield remote, None
            return
        given = program_for(settings.argv, settings.env, settings.cwd, self.route.inherited)
        async with placed_in_thread(given, name, settings, state) as program, open_stdio(program) as stdio:
            yield stdio, program

    async def _end_writes(self, tokens: list[Hashable], after_s: float) -> None:
        if tokens and after_s:
            await anyio.sleep(after_s)
        for token in tokens:
            await self.services.domains.end_write(token)


class _Watched:
    def __init__(self, upstream: Transport, on_gone: Callable[[str], None]) -> None:
        self._upstream = upstream
        self._on_gone = on_gone

    def send(self, message: Message) -> None:
        self._upstream.send(message)

    async def drain(self) -> None:
        await self._upstream.drain()

    async def receive(self) -> Message:
        try:
            return await self._upstream.receive()
        except Closed as closed:
            self._on_gone(str(closed))
            raise
