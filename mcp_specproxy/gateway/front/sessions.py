"""Clients' sessions: what both protocol eras have in common, and the table of open ones."""

import secrets
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import anyio

from mcp_specproxy.config.gateway import GatewaySettings, TenantSettings
from mcp_specproxy.gateway.front.access import Access, Principal
from mcp_specproxy.gateway.front.http import HttpError
from mcp_specproxy.gateway.front.limits import Shares
from mcp_specproxy.gateway.front.outlet import Outlet
from mcp_specproxy.gateway.request_table import RequestTable
from mcp_specproxy.gateway.targets import SessionBackend, Sink
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.protocol import LISTEN

# A client that has read nothing for this long is cut off, since others may be waiting behind it.
STALLED_S = 30.0


@dataclass(frozen=True, slots=True)
class Address:
    """Who sends a request, and the server that it is for."""

    principal: Principal
    server: str | None
    """None for all of the tenant's servers, merged."""


class HttpSession:
    """A client's session. Its backend sends to it, and a subclass chooses the outlet for each message."""

    def __init__(self, address: Address, connect: Callable[[Sink], SessionBackend]) -> None:
        self.address = address
        self.id = secrets.token_hex(8)
        self.backend = connect(self)
        self.pending = RequestTable[Outlet]()
        self._users = 0
        self._left_at = time.monotonic()
        self._last_written: Outlet | None = None

    @property
    def idle_s(self) -> float:
        return 0.0 if self._users else time.monotonic() - self._left_at

    @property
    def has_calls(self) -> bool:
        return any(pending.request.method != LISTEN for pending in self.pending.values())

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the session from counting as idle during the block."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            self._left_at = time.monotonic()

    def send(self, message: Message) -> None:
        raise NotImplementedError

    async def drain(self) -> None:
        outlet = self._last_written
        if outlet and outlet.is_full:
            with anyio.move_on_after(STALLED_S):
                await outlet.drain()
                return
            outlet.close("the client has stopped reading")

    def close(self, reason: str) -> None:
        for request_id in list(self.pending):
            self.send(Message.failure(request_id, reason))
        self.backend.close()

    def _write(self, outlet: Outlet, message: Message) -> None:
        self._last_written = outlet
        outlet.send(message)


@dataclass(frozen=True, slots=True)
class Rules:
    """The part of the config that says who may reach which server, and how often."""

    settings: GatewaySettings
    tenants: Mapping[str, TenantSettings]
    servers: Mapping[str, Collection[str]]
    """The names of each tenant's servers, the local tenant's included."""
    access: Access
    forwarded: Mapping[str, Sequence[str]]
    """By tenant, the client's headers that any of its servers is given."""

    def allows(self, address: Address) -> bool:
        names = self.servers.get(address.principal.tenant)
        return names is not None and (address.server is None or address.server in names)

    def rate(self, tenant: str) -> float:
        own = self.tenants.get(tenant)
        return own.rate if own and own.rate else self.settings.limits.rate


# How late past `idle_timeout` a session may be freed.
SWEEP_S = 1.0

SessionType = TypeVar("SessionType", bound=HttpSession)


class Sessions:
    """The table of open sessions. It limits their number, and closes idle ones."""

    def __init__(self, rules: Rules, connect: Callable[[Address, Sink], SessionBackend]) -> None:
        self.rules = rules
        self.places = Shares("sessions")
        self._connect = connect
        self._open: dict[tuple[Address, Hashable], HttpSession] = {}

    def find(self, kind: type[SessionType], address: Address, name: Hashable) -> SessionType | None:
        """The open session of this name and address. To anyone else, a session does not exist."""
        session = self._open.get((address, name))
        return session if isinstance(session, kind) else None

    def open(self, kind: type[SessionType], address: Address, name: Hashable) -> SessionType:
        """Open a session. Raises `HttpError` past the limit."""
        tenant = address.principal.tenant
        rules = self.rules
        own = rules.tenants.get(tenant)
        if own and own.max_sessions and self.places.held[tenant] >= own.max_sessions:
            raise HttpError(429, f"over this tenant's limit of {own.max_sessions} sessions", retry_after=1)
        self.places.take(tenant, rules.servers, rules.settings.limits.sessions)
        session = kind(address, lambda client: self._connect(address, client))
        self._open[address, name] = session
        return session

    def close(self, address: Address, name: Hashable, reason: str) -> None:
        if session := self._open.pop((address, name), None):
            self.places.release(address.principal.tenant)
            session.close(reason)

    def close_all(self, reason: str) -> None:
        for address, name in list(self._open):
            self.close(address, name, reason)

    def reconfigure(self, rules: Rules) -> None:
        self.rules = rules
        for session in self._open.values():
            session.backend.reconfigured()

    async def sweep(self) -> None:
        """Free the sessions that were abandoned, or that a reload has shut out."""
        while True:
            await anyio.sleep(min(SWEEP_S, self.rules.settings.idle_timeout))
            for (address, name), session in list(self._open.items()):
                is_shut_out = not (self.rules.allows(address) or session.has_calls)
                if is_shut_out or session.idle_s > self.rules.settings.idle_timeout:
                    self.close(address, name, "the session was abandoned")
