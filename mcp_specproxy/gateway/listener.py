"""Serving HTTP, from the first request to a graceful shutdown."""

import gc
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType

import anyio
import uvicorn

from mcp_specproxy.errors import UserError, logger
from mcp_specproxy.gateway.front.access import Access
from mcp_specproxy.gateway.front.app import App
from mcp_specproxy.gateway.front.http import HttpConnection
from mcp_specproxy.gateway.front.sessions import Rules, Sessions
from mcp_specproxy.gateway.hub import open_hub
from mcp_specproxy.gateway.plan import Plan, follow

# A stdio session holds three pipes and two sockets. The usual soft limit is 1,024, and 256 on macOS.
OPEN_FILES = 10240
# Stopping a server or waiting for the store takes a thread, and must not queue behind 40 others that do.
THREADS = 256
# A request allocates some hundred objects that live until it is answered.
YOUNG_OBJECTS = 20_000

# Longer than load balancers keep an idle connection, so that no request meets our close.
KEEPALIVE_S = 75
# For the last responses to be written, once every session has been closed.
FLUSH_S = 2
BACKLOG = 2048


def _tune_process() -> None:
    """Raise the limits on threads and files, and collect garbage less often. Call after the imports."""
    anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS)
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
        if 0 < soft < wanted:
            with suppress(OSError, ValueError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


async def serve_http(plan: Plan, read: Callable[[], Plan], state: Path, host: str, port: int) -> None:
    """Serve a plan until a signal comes. `read` reads it again when its files change.

    Raises:
        UserError: the plan may not, or cannot, be served at this address.
    """
    rules = _rules(plan, host)
    with _bind(host, port) as listener:
        address = listener.getsockname()[:2]
        async with open_hub(plan, state, address) as hub, anyio.create_task_group() as tasks:
            sessions = Sessions(rules, lambda to, client: hub.connect(to.principal.tenant, to.server, client))
            hub.metrics.watch(
                upstream_failing=hub.failing,
                store=lambda: {hub.store: 1},
                load=lambda: {hub.load: 1},
                conversations=hub.conversations,
            )
            app = App(sessions, hub.metrics, lambda: {"replica": hub.replica, "store": hub.store})

            def apply(new: Plan) -> None:
                rules = _rules(new, host)
                hub.reconfigure(new)
                sessions.reconfigure(rules)

            _tune_process()
            tasks.start_soon(sessions.sweep)
            tasks.start_soon(follow, plan, read, apply)
            logger.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, address[1])
            await _DrainingServer(app, sessions).serve([listener])
            tasks.cancel_scope.cancel()


def _rules(plan: Plan, host: str) -> Rules:
    settings = plan.config.gateway
    tenants = plan.config.tenants
    forwarded = {
        tenant: sorted({name for route in routes.values() for name in route.settings.forward_headers})
        for tenant, routes in plan.routes.items()
    }
    return Rules(settings, tenants, plan.routes, Access(settings, tenants, host), forwarded)


def _bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot listen on {host}, port {port}: {error}") from None
    # Accepted sockets inherit this. Without it, a body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _DrainingServer(uvicorn.Server):
    """Keeps listening while it drains: a call in flight may need the client's answer to a question."""

    def __init__(self, app: App, sessions: Sessions) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http=HttpConnection,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                backlog=BACKLOG,
                timeout_keep_alive=KEEPALIVE_S,
                timeout_graceful_shutdown=FLUSH_S,
            )
        )
        self._endpoint = app.endpoint
        self._sessions = sessions
        self._deadline = float("inf")

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Begin to drain. A second signal ends the drain."""
        patience = 0 if self._endpoint.is_draining else self._sessions.rules.settings.drain_timeout
        self._endpoint.is_draining = True
        self._deadline = time.monotonic() + patience

    async def on_tick(self, counter: int) -> bool:
        await super().on_tick(counter)
        is_busy = self._endpoint.in_flight.held.total()
        if not self._endpoint.is_draining or (is_busy and time.monotonic() < self._deadline):
            return False
        self._sessions.close_all("the gateway has shut down")
        return True
