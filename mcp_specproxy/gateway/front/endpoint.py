"""The MCP endpoint: Streamable HTTP in both eras."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mcp_specproxy.calls import as_object
from mcp_specproxy.gateway.front import validation
from mcp_specproxy.gateway.front.eras import HandshakeSession, StatelessSession
from mcp_specproxy.gateway.front.http import HttpError, HttpRequest
from mcp_specproxy.gateway.front.limits import Rates, Shares
from mcp_specproxy.gateway.front.outlet import Outlet
from mcp_specproxy.gateway.front.sessions import Address, HttpSession, Sessions
from mcp_specproxy.identity import Origin, short_name
from mcp_specproxy.wire.http.endpoint import EVENT_STREAM
from mcp_specproxy.wire.http.headers import Mirror
from mcp_specproxy.wire.http.streamable import SESSION_HEADER
from mcp_specproxy.wire.message import INVALID_REQUEST, METHOD_NOT_FOUND, Message, as_id
from mcp_specproxy.wire.naming import CONVERSATION_HEADER
from mcp_specproxy.wire.protocol import (
    CLIENT_KEY,
    HEADER_MISMATCH,
    INVALID_PARAMS,
    LISTEN,
    MISSING_CAPABILITY,
    PARSE_ERROR,
    UNSUPPORTED_VERSION,
)

CLIENT_HEADER = "specproxy-client"
"""Lets stateless clients of one name keep their sessions apart."""
MAX_CLIENT_NAME_CHARS = 256
_BAD_REQUESTS = (
    PARSE_ERROR,
    INVALID_REQUEST,
    INVALID_PARAMS,
    HEADER_MISMATCH,
    MISSING_CAPABILITY,
    UNSUPPORTED_VERSION,
)


class McpEndpoint:
    """Handles HTTP requests to `/mcp`, and gives their messages to the right session."""

    def __init__(self, sessions: Sessions) -> None:
        self.is_draining = False
        self.in_flight = Shares("requests in flight")
        self._subscriptions = Shares("subscriptions")
        self._rates = Rates()
        self._sessions = sessions

    async def handle(self, request: HttpRequest, address: Address) -> None:
        """Answer one request. Raises `HttpError` only before any of the response is written."""
        if request.method == "POST":
            body = await validation.read_body(request, self._sessions.rules.settings.limits)
            if validation.is_stateless(request, body):
                await self._post_stateless(request, address, body)
            else:
                await self._post_in_session(request, address, body)
        elif request.method == "GET" and SESSION_HEADER in request.headers:
            await self._listen(request, address)
        elif request.method == "DELETE" and SESSION_HEADER in request.headers:
            self._session(request, address)
            self._sessions.close(address, request.headers[SESSION_HEADER], "the session was ended")
            await request.respond(200)
        else:
            raise HttpError(405, "without a session, only POST is allowed", headers={"allow": "POST"})

    async def _post_stateless(self, request: HttpRequest, address: Address, body: Message) -> None:
        if body.id is None or not body.is_request:
            if isinstance(body.body, list):
                raise HttpError(400, "this protocol version has no batches")
            # The era has no notifications over HTTP, and an id here could be any client's.
            await request.respond(202)
            return
        client_name = str(as_object(body.meta.get(CLIENT_KEY)).get("name"))
        name = (client_name[:MAX_CLIENT_NAME_CHARS], request.headers.get(CLIENT_HEADER))
        session = self._sessions.find(StatelessSession, address, name)
        validation.check_stateless(body)
        validation.check_mirrored(request, body, session.mirror if session else Mirror())
        with self._admitted(address, [body]):
            session = session or self._sessions.open(StatelessSession, address, name)
            outlet = Outlet(request, [body.id])
            alias = session.submit(body.sent_by(self._origin(request, session)), outlet)
            try:
                with session.in_use():
                    await outlet.deliver(lambda reply: (_status(body, reply), {}))
            finally:
                session.abandon(alias)

    async def _post_in_session(self, request: HttpRequest, address: Address, body: Message) -> None:
        if body.method == "initialize" and body.id is not None:
            with self._admitted(address, [body]):
                await self._initialize(request, address, body, Outlet(request, [body.id]))
            return
        session = self._session(request, address)
        messages = body.sent_by(self._origin(request, session)).split()
        ids = [message.id for message in messages if message.method and message.id is not None]
        outlet = Outlet(request, ids, is_batch=isinstance(body.body, list))
        with self._admitted(address, messages):
            with session.in_use():
                session.submit(messages, outlet)
                if ids:
                    await outlet.deliver()
                else:
                    await session.backend.drain()
                    await request.respond(202)
            if outlet.awaited:
                # In this era a dropped connection cancels nothing, so the call keeps its place.
                await outlet.settled.wait()

    async def _initialize(
        self, request: HttpRequest, address: Address, body: Message, outlet: Outlet
    ) -> None:
        name = secrets.token_urlsafe(24)
        is_known = False

        def head(reply: Message | None) -> tuple[int, Mapping[str, str]]:
            nonlocal is_known
            is_known = reply is None or reply.result is not None
            return 200, {SESSION_HEADER: name} if is_known else {}

        session = self._sessions.open(HandshakeSession, address, name)
        try:
            with session.in_use():
                session.submit([body.sent_by(self._origin(request, session))], outlet)
                await outlet.deliver(head)
        finally:
            if not is_known or outlet.awaited:
                self._sessions.close(address, name, "the handshake failed")

    async def _listen(self, request: HttpRequest, address: Address) -> None:
        session = self._session(request, address)
        if not request.accepts(EVENT_STREAM):
            raise HttpError(406, f"Accept must name {EVENT_STREAM}")
        with session.in_use():
            stream = Outlet(request)
            session.listen(stream)
            await stream.deliver()

    def _origin(self, request: HttpRequest, session: HttpSession) -> Origin:
        principal = session.address.principal
        given = request.headers
        forwarded = self._sessions.rules.forwarded.get(principal.tenant, ())
        headers = tuple(line for name in forwarded for line in request.header_lines if line[0] == name)
        return Origin(
            connection=session.id,
            subject=principal.subject,
            headers=headers,
            conversation=short_name(given.get(CONVERSATION_HEADER, "")),
            traceparent=given.get("traceparent", ""),
        )

    def _session(self, request: HttpRequest, address: Address) -> HandshakeSession:
        if SESSION_HEADER not in request.headers:
            raise HttpError(400, "Mcp-Session-Id is missing: begin with initialize")
        session = self._sessions.find(HandshakeSession, address, request.headers[SESSION_HEADER])
        if not session:
            raise HttpError(404, "the session has ended, or belongs to another replica: initialize again")
        validation.check_version(request)
        return session

    @contextmanager
    def _admitted(self, address: Address, messages: list[Message]) -> Iterator[None]:
        """Count the requests among these messages against the tenant's limits, for the time of the block.

        Replies and cancellations always pass: calls that are in flight need them in order to end.
        """
        tenant = address.principal.tenant
        rules = self._sessions.rules
        count = sum(message.is_request for message in messages)
        if count and self.is_draining:
            raise HttpError(
                503, "this replica is shutting down", retry_after=1, headers={"connection": "close"}
            )
        self._rates.take(tenant, rules.rate(tenant), count)
        pool = self.in_flight
        limit = rules.settings.limits.in_flight
        if messages[0].method == LISTEN and len(messages) == 1:
            pool = self._subscriptions
            limit = rules.settings.limits.sessions
        if count:
            pool.take(tenant, rules.servers, limit, count)
        try:
            yield
        finally:
            pool.release(tenant, count)


def _status(request: Message, reply: Message | None) -> int:
    """The HTTP status that the stateless era gives a reply."""
    code = as_id(as_object(reply.body.get("error")).get("code")) if reply else None
    if code == METHOD_NOT_FOUND:
        # A client falls back to the handshake after a 400, and takes a 404 for a stateless server's.
        return 400 if request.method == "server/discover" else 404
    return 400 if code in _BAD_REQUESTS else 200
