"""The event loop of `specproxy wrap` and `exec --serve`."""

import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import anyio

from mcp_specproxy.barriers.domains import FileDomains
from mcp_specproxy.cli.wrapped import Wrapped
from mcp_specproxy.clock import now
from mcp_specproxy.config.root import Config
from mcp_specproxy.core.directory import Directory
from mcp_specproxy.core.interfaces import Observer
from mcp_specproxy.core.services import Services
from mcp_specproxy.errors import report_thread_faults, surviving
from mcp_specproxy.faults import count_faults_in
from mcp_specproxy.proxy.adapter import run_session
from mcp_specproxy.proxy.peers import Peers
from mcp_specproxy.store.lazy import Store
from mcp_specproxy.wire.lines import Lines
from mcp_specproxy.wire.opening import Opening
from mcp_specproxy.wire.stdio import Stdio, transport_of
from mcp_specproxy.wire.transport import Transport


async def run_proxy(wrapped: Wrapped, client_lines: Lines, opening: Opening | None) -> int | None:
    """Relay and speculate until either side closes. Returns the signal that ended it, if one did."""
    count_faults_in(wrapped.state)
    report_thread_faults()
    config = wrapped.upstream.config or Config()
    store = Store(wrapped.state, config.store)
    directory = Directory(now)
    peers = Peers(wrapped.state, wrapped.upstream.name, directory)
    services = Services(
        config,
        wrapped.state,
        store,
        FileDomains(wrapped.state),
        peers=peers,
        directory=directory,
        shadow=wrapped.shadow,
        more_observers=partial(_recorder, wrapped.record),
    )
    settings = config.server(wrapped.upstream.name)
    if wrapped.lines and not wrapped.process:
        # The server is our own, without tools. `defaults` must not give it a sandbox or attachments.
        settings = settings.model_copy(update={"tools": {}, "attach": False})
    received: list[int] = []
    async with (
        _client(client_lines) as client,
        _upstream(wrapped) as upstream,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(_stop_on_signal, tasks.cancel_scope, received)
        tasks.start_soon(surviving, "sharing context", peers.run)
        if config.exec.commands or wrapped.learns_checks:
            tasks.start_soon(surviving, "specproxy exec", _serve_exec, services, wrapped)
        await run_session(
            wrapped.upstream.name,
            settings,
            client,
            upstream,
            services,
            program=wrapped.upstream.program,
            pid=wrapped.process.child.pid if wrapped.process else None,
            passed=opening.hand_over() if opening else None,
            # The server may still be working on these. Their markers lapse when this process has gone.
            unfinished=[],
        )
        tasks.cancel_scope.cancel()
    return received[0] if received else None


def _recorder(path: Path | None, server: str) -> list[Observer]:
    if path is None:
        return []
    from mcp_specproxy.replay.recorder import Recorder

    return [Recorder(path, server)]


@asynccontextmanager
async def _client(lines: Lines) -> AsyncIterator[Transport]:
    with Stdio(lines).reading_on_the_loop() as client:
        yield client


@asynccontextmanager
async def _upstream(wrapped: Wrapped) -> AsyncIterator[Transport]:
    if wrapped.lines:
        local = transport_of(wrapped.process) if wrapped.process else Stdio(wrapped.lines)
        with local.reading_on_the_loop() as upstream:
            yield upstream
        return
    from mcp_specproxy.wire.http.transport import open_remote

    async with open_remote(
        wrapped.upstream.url or "",
        wrapped.upstream.headers,
        transport=wrapped.upstream.transport,
        state=wrapped.state,
        name=wrapped.upstream.name,
    ) as remote:
        yield remote


async def _serve_exec(services: Services, wrapped: Wrapped) -> None:
    if sys.platform != "win32":
        from mcp_specproxy.checks.adapter import serve_exec
        from mcp_specproxy.clients.entries import RECEIVER

        server = wrapped.upstream.name
        settings = services.config.server(server)
        await serve_exec(services, settings, routes=server == RECEIVER, learns=wrapped.learns_checks)


async def _stop_on_signal(scope: anyio.CancelScope, received: list[int]) -> None:
    if sys.platform != "win32":
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            received.append(await anext(signals))
        # Clients follow one signal with another, which must not cut the saving short.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        scope.cancel()
