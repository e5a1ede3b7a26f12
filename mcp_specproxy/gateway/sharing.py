"""One upstream behind several client sessions: of one conversation, or of any if it is stateless."""

import itertools
import secrets
from dataclasses import dataclass

from anyio.abc import TaskGroup

from mcp_specproxy.gateway.supervisor import Supervisor
from mcp_specproxy.gateway.targets import Sink, Targets
from mcp_specproxy.identity import Origin
from mcp_specproxy.wire.handshake import SetupMessages
from mcp_specproxy.wire.message import METHOD_NOT_FOUND, Message, RequestId, as_id
from mcp_specproxy.wire.protocol import CANCELLED, CLIENT_LEFT, cancellation

INITIALIZED = Message.of(method="notifications/initialized")
_PROGRESS = "notifications/progress"


@dataclass(frozen=True, slots=True)
class _Pending:
    client: Sink
    request: Message

    def may_be_cancelled_by(self, client: Sink) -> bool:
        """Others may be waiting for the handshake, so that is never cancelled."""
        return self.client is client and self.request.method != "initialize"


class SharedUpstream:
    """Keeps its clients' requests apart, and gives each message of the server to the client that it is for.

    The first client's messages pass as they are. Later ones get aliases for their ids and progress tokens.
    """

    def __init__(self, name: str, targets: Targets, tasks: TaskGroup, *, is_pooled: bool) -> None:
        self.is_pooled = is_pooled
        self.clients: dict[Sink, None] = {}
        self.has_called = self.is_closed = False
        self._setup = SetupMessages()
        self.backend = Supervisor(name, targets, self, tasks, self._setup)
        self._first: Sink | None = None
        self._has_had_client = self._is_initialized = False
        self._pending: dict[RequestId | None, _Pending] = {}
        self._prefix = f"shared-{secrets.token_hex(4)}-"
        self._numbers = itertools.count(1)
        self._greeting: Message | None = None
        self._greeted_next: list[_Pending] | None = None
        """While its `initialize` is on the way: the clients that wait for the same answer."""

    def resume(self, opening: Message, greeting: Message | None) -> None:
        """Begin with a handshake that its client has already had answered by another upstream."""
        self._setup.note(opening)
        self._setup.note(INITIALIZED.sent_by(opening.origin))
        self._greeting = greeting
        self._is_initialized = True

    @property
    def greeting(self) -> Message | None:
        """The server's answer to `initialize`."""
        return self._greeting

    def attach(self, client: Sink) -> None:
        if not self._has_had_client:
            self._first = client
            self._has_had_client = True
        self.clients[client] = None

    def detach(self, client: Sink, origin: Origin | None, *, stays: bool) -> None:
        """A client has gone. Its requests are cancelled; or the upstream closed, if nothing else needs it."""
        self.clients.pop(client, None)
        self._first = None if self._first is client else self._first
        if not stays and not self.clients:
            self.close()
            return
        for alias, pending in list(self._pending.items()):
            if pending.may_be_cancelled_by(client):
                del self._pending[alias]
                self.backend.send(cancellation(alias, origin))
        if origin:
            self.backend.send(Message.of(method=CLIENT_LEFT).sent_by(origin))

    def close(self) -> None:
        self.is_closed = True
        self.backend.close()

    def has_requests_of(self, client: Sink) -> bool:
        return any(pending.client is client for pending in self._pending.values())

    def greet(self, client: Sink, request: Message) -> None:
        """Answer an `initialize`. Only the first goes to the server."""
        if self._greeting and request.id is not None:
            client.send(self._greeting.with_value(request.id, "id"))
        elif self._greeted_next is not None:
            self._greeted_next.append(_Pending(client, request))
        else:
            self._greeted_next = []
            self.submit(client, request)

    def submit(self, client: Sink, message: Message) -> None:
        """A message of a client."""
        if message.is_request:
            self.has_called |= message.method == "tools/call"
            self._request(client, message)
        elif message.method == CANCELLED:
            self._cancel(client, message)
        elif message.method != INITIALIZED.method or not self._is_initialized:
            self._is_initialized |= message.method == INITIALIZED.method
            self.backend.send(message)

    def _request(self, client: Sink, request: Message) -> None:
        sent = request
        if client is not self._first:
            sent = request.with_value(alias := f"{self._prefix}{next(self._numbers)}", "id")
            if "progressToken" in request.meta:
                sent = sent.with_value(alias, "params", "_meta", "progressToken")
        self._pending[sent.id] = _Pending(client, request)
        self.backend.send(sent)

    def _cancel(self, client: Sink, notice: Message) -> None:
        wanted = as_id(notice.params.get("requestId"))
        for alias, pending in self._pending.items():
            if pending.may_be_cancelled_by(client) and pending.request.id == wanted:
                del self._pending[alias]
                self.backend.send(
                    notice if alias == wanted else notice.with_value(alias, "params", "requestId")
                )
                return

    def send(self, message: Message) -> None:
        """A message of the server."""
        if message.is_reply:
            self._reply(message)
        elif message.method == _PROGRESS:
            self._progress(message)
        elif (message.method or "").endswith("/list_changed"):
            for client in list(self.clients):
                client.send(message)
        elif self.is_pooled or not self.clients:
            # Nothing says whom it concerns, and it may show one user's data.
            if message.method == "ping":
                self.backend.send(Message.of(id=message.id, result={}))
            elif message.is_request:
                self.backend.send(Message.failure(message.id, "no client can be asked", METHOD_NOT_FOUND))
        elif message.is_request:
            newest = next(reversed(self._pending.values()), None)
            (newest.client if newest else next(reversed(self.clients))).send(message)
        else:
            for client in list(self.clients):
                client.send(message)

    async def drain(self) -> None:
        """A client that has stopped reading must not hold up the others."""
        if len(self.clients) == 1 and not self.is_pooled:
            await next(iter(self.clients)).drain()

    def _reply(self, reply: Message) -> None:
        pending = self._pending.pop(reply.id, None)
        if pending is None:
            return
        waiting = [pending]
        if pending.request.method == "initialize":
            waiting += self._greeted_next or ()
            self._greeting = reply if reply.result is not None else None
            self._greeted_next = None
        for one in waiting:
            if one.client in self.clients and one.request.id is not None:
                one.client.send(reply if reply.id == one.request.id else reply.with_id(one.request.id))

    def _progress(self, report: Message) -> None:
        token = as_id(report.params.get("progressToken"))
        if not (isinstance(token, str) and token.startswith(self._prefix)):
            if self._first:
                self._first.send(report)
        elif pending := self._pending.get(token):
            own = pending.request.meta.get("progressToken")
            pending.client.send(report.with_value(own, "params", "progressToken"))
