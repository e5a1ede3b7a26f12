"""What all sessions of one replica share, whether they come over HTTP or stdio."""

import socket
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from mcp_specproxy.barriers.domains import FileDomains
from mcp_specproxy.barriers.replicas import RosterLink, SharedDomains, open_link
from mcp_specproxy.barriers.roster import Replica
from mcp_specproxy.clock import now
from mcp_specproxy.config.root import Config
from mcp_specproxy.core.directory import Directory
from mcp_specproxy.core.services import Services
from mcp_specproxy.gateway.merged.routing import Merged
from mcp_specproxy.gateway.metrics import MetricsObserver, MetricsPage
from mcp_specproxy.gateway.pacing import Pacer, Turns
from mcp_specproxy.gateway.plan import Plan, Route
from mcp_specproxy.gateway.targets import ServerTarget, SessionBackend, Sink
from mcp_specproxy.gateway.upstreams import Switch, Upstreams
from mcp_specproxy.store.lazy import Store

_EVERY_INTERFACE = ("0.0.0.0", "::")
# How late an upstream may be ended that no conversation needs any more.
SWEEP_S = 0.5


class Hub:
    """Connects a replica's sessions to their tenants' servers."""

    def __init__(
        self,
        services: Services,
        tasks: TaskGroup,
        background: TaskGroup,
        replica: str,
        link: RosterLink | None,
    ) -> None:
        """At exit `tasks` are waited for, and those in `background` are cancelled."""
        self.replica = replica
        self.metrics = MetricsPage()
        self.pacer = Pacer()
        self._services = services
        self._tasks = tasks
        self._background = background
        self._link = link
        self._targets: dict[str, dict[str, ServerTarget]] = {}
        self._upstreams: dict[tuple[str, str], Upstreams] = {}
        self._directories: dict[str, Directory] = {}

    @property
    def store(self) -> str:
        return self._link.status if self._link else "local"

    @property
    def load(self) -> str:
        return "overloaded" if self.pacer.is_overloaded else "normal"

    def failing(self) -> dict[str, int]:
        """By server, the number of tenants for whom it keeps failing."""
        counts = {name: 0 for targets in self._targets.values() for name in targets}
        for targets in self._targets.values():
            for name, target in targets.items():
                if target.backoff.is_failing:
                    counts[name] += 1
        return counts

    def connect(self, tenant: str, server: str | None, client: Sink) -> SessionBackend:
        """Give a client a backend for one of its tenant's servers; or, with None, for all of them merged."""
        if server is None:
            return self.merged(tenant, client)
        return Switch(server, lambda name: self._upstreams.get((tenant, name)), client)

    def merged(self, tenant: str, client: Sink) -> Merged:
        return Merged(partial(self._targets_of, tenant), partial(self.connect, tenant), client, self._tasks)

    def conversations(self) -> dict[str, int]:
        """By tenant, the number of open conversations, counted once for each server."""
        return {tenant: len(directory) for tenant, directory in self._directories.items()}

    async def sweep(self) -> None:
        while True:
            await anyio.sleep(SWEEP_S)
            for upstreams in self._upstreams.values():
                upstreams.sweep()

    def close(self) -> None:
        """End the upstreams that are kept for conversations."""
        while self._upstreams:
            self._upstreams.popitem()[1].close()

    def _targets_of(self, tenant: str) -> dict[str, ServerTarget]:
        return self._targets.get(tenant, {})

    def reconfigure(self, plan: Plan) -> None:
        """Apply a plan. A server whose settings have not changed keeps its upstreams."""
        self._directories = {name: self._directories.get(name, Directory(now)) for name in plan.routes}
        self._targets = {
            tenant: {name: self._target(route, plan.config) for name, route in routes.items()}
            for tenant, routes in plan.routes.items()
        }
        old = self._upstreams
        self._upstreams = {}
        for tenant, targets in self._targets.items():
            for name, target in targets.items():
                key = (tenant, name)
                if key in old and old[key].target is target:
                    self._upstreams[key] = old.pop(key)
                else:
                    self._upstreams[key] = Upstreams(target, partial(self._targets_of, tenant), self._tasks)
        for upstreams in old.values():
            upstreams.close()

    def _target(self, route: Route, config: Config) -> ServerTarget:
        """The old target where none of its settings has changed, so that its processes stay; or a new one."""
        common = config.model_copy(update={"servers": {}, "tenants": {}, "gateway": None, "defaults": None})
        turns = Turns(self.pacer, route.tenant)
        directory = self._directories[route.tenant]
        services = replace(self._services, config=common, wait_turn=turns, directory=directory)
        if tenant := config.tenants.get(route.tenant):
            services = replace(
                services, scope=route.tenant, scope_budget=tenant.budget, share_patterns=tenant.share_patterns
            )
        old = self._targets.get(route.tenant, {}).get(route.name)
        if old and old.route == route and old.services == services:
            return old
        services = replace(
            services, more_observers=lambda name: [MetricsObserver(self.metrics, route.tenant, name)]
        )
        return ServerTarget(route, services, self._background)


@asynccontextmanager
async def open_hub(plan: Plan, state: Path, address: tuple[str, int] | None) -> AsyncIterator[Hub]:
    """A hub for this plan. Close its backends before leaving. Other replicas probe this one at `address`."""
    url = plan.config.store
    replica = uuid.uuid4().hex
    link = None
    services = Services(plan.config, state, Store(state, url), FileDomains(state))
    async with AsyncExitStack() as stack:
        stack.callback(services.store.close)
        if url and not url.startswith("sqlite"):
            host, port = address or (None, None)
            own = Replica(replica, socket.gethostname(), None if host in _EVERY_INTERFACE else host, port)
            link = await stack.enter_async_context(open_link(own, services.store.open))
            services = replace(services, domains=SharedDomains(services.domains, link))
        background = await stack.enter_async_context(anyio.create_task_group())
        stack.callback(background.cancel_scope.cancel)
        tasks = await stack.enter_async_context(anyio.create_task_group())
        hub = Hub(services, tasks, background, replica, link)
        background.start_soon(hub.pacer.watch)
        background.start_soon(hub.sweep)
        stack.callback(hub.close)
        hub.reconfigure(plan)
        yield hub
