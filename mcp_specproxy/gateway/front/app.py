"""The gateway's routes as an ASGI app."""

import json
import re
import time
from collections.abc import Callable

from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.gateway.front.access import METADATA_PATH
from mcp_specproxy.gateway.front.endpoint import McpEndpoint
from mcp_specproxy.gateway.front.http import HttpError, HttpRequest
from mcp_specproxy.gateway.front.sessions import Address, Sessions
from mcp_specproxy.gateway.metrics import CONTENT_TYPE, MetricsPage

_ENDPOINT = re.compile(r"(?:/servers/(.+))?/mcp/?")


class App:
    """The gateway's ASGI application."""

    def __init__(self, sessions: Sessions, metrics: MetricsPage, health: Callable[[], JsonObject]) -> None:
        self.endpoint = McpEndpoint(sessions)
        self._sessions = sessions
        self._metrics = metrics
        self._health = health
        self._for_browsers = _Cors(self._handle, lambda origin: sessions.rules.access.lists_origin(origin))
        metrics.watch(
            sessions=lambda: sessions.places.held, requests_in_flight=lambda: self.endpoint.in_flight.held
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from_browser = any(name == b"origin" for name, _ in scope["headers"])
        await (self._for_browsers if from_browser else self._handle)(scope, receive, send)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HttpRequest(scope, receive, send)
        try:
            if request.path.startswith(METADATA_PATH):
                await self._metadata(request)
            elif found := _ENDPOINT.fullmatch(request.path):
                await self._mcp(request, found[1])
            else:
                await self._operations(request)
        except HttpError as refused:
            await request.respond(refused.status, refused.reply.raw, refused.headers)

    async def _mcp(self, request: HttpRequest, server: str | None) -> None:
        access = self._sessions.rules.access
        address = None
        started = time.monotonic()
        try:
            access.check_address(request)
            wanted = Address(await access.authenticate(request), server)
            if not self._sessions.rules.allows(wanted):
                raise HttpError(404, "there is no such server")
            address = wanted
            await self.endpoint.handle(request, address)
        except HttpError as refused:
            self._count(address, refused.status, None)
            raise
        seconds = time.monotonic() - started if request.method == "POST" else None
        self._count(address, request.status, seconds)

    def _count(self, address: Address | None, status: int, post_s: float | None) -> None:
        if address:
            self._metrics.count_request(address.principal.tenant, address.server or "*", status, post_s)
        else:
            self._metrics.count_request("", "", status, post_s)

    async def _operations(self, request: HttpRequest) -> None:
        """Answer a probe, or a request for the metrics.

        Probes name a replica by its address, so their `Host` is not checked. They learn nothing private.
        """
        if request.path in ("/healthz", "/readyz"):
            is_ready = not self.endpoint.is_draining
            report = {"ready": is_ready, **self._health()}
            await request.respond(
                200 if is_ready or request.path == "/healthz" else 503, json.dumps(report).encode()
            )
        elif request.path == "/metrics":
            self._sessions.rules.access.check_metrics(request)
            await request.respond(200, self._metrics.render(), {"content-type": CONTENT_TYPE})
        else:
            raise HttpError(404, "the MCP endpoints are /mcp and /servers/NAME/mcp")

    async def _metadata(self, request: HttpRequest) -> None:
        """Tell a client where to sign in (RFC 9728)."""
        rules = self._sessions.rules
        rules.access.check_address(request)
        if not rules.settings.oidc:
            raise HttpError(404, "this gateway has no OAuth issuer")
        resource = rules.access.public_origin(request) + request.path.removeprefix(METADATA_PATH)
        metadata = {"resource": resource, "authorization_servers": [rules.settings.oidc.issuer]}
        await request.respond(200, json.dumps(metadata).encode())


class _Cors(CORSMiddleware):
    def __init__(self, app: ASGIApp, is_listed: Callable[[str], bool]) -> None:
        exposed = ["mcp-session-id", "www-authenticate", "retry-after"]
        super().__init__(
            app, allow_methods=["GET", "POST", "DELETE"], allow_headers=["*"], expose_headers=exposed
        )
        self._is_listed = is_listed

    def is_allowed_origin(self, origin: str) -> bool:
        return self._is_listed(origin)
