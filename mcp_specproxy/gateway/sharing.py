"""One upstream behind several client sessions: of one conversation, or of any if it is stateless."""

from anyio.abc import TaskGroup

from mcp_specproxy.gateway.request_table import Pending, RequestTable
from mcp_specproxy.gateway.supervisor import Supervisor
from mcp_specproxy.gateway.targets import Sink, Targets
from mcp_specproxy.identity import Origin
from mcp_specproxy.wire.message import METHOD_NOT_FOUND, Message, as_id
from mcp_specproxy.wire.protocol import CANCELLED, CLIENT_LEFT, INITIALIZED, PROGRESS, cancellation


class SharedUpstream:
    """Keeps its clients' requests apart, and gives each message of the server to the client that it is for.

    The first client's messages pass as they are. Later ones get aliases for their ids and progress tokens.
    """

    def __init__(self, name: str, targets: Targets, tasks: TaskGroup, *, is_pooled: bool) -> None:
        self.is_pooled = is_pooled
        self.clients: dict[Sink, None] = {}
        self.has_called = False
        self.is_closed = False
        self.greeting: Message | None = None
        """The server's answer to `initialize`."""
        self.backend = Supervisor(name, targets, self, tasks)
        self._first: Sink | None = None
        self._has_had_client = False
        self._is_initialized = False
        self._pending = RequestTable[Sink]()
        self._greeted_next: list[Pending[Sink]] | None = None
        """While its `initialize` is on the way: the clients that wait for the same answer."""

    def resume(self, opening: Message, greeting: Message | None) -> None:
        """Begin with a handshake that its client has already had answered by another upstream."""
        self.backend.setup.note(opening)
        self.backend.setup.note(Message.of(method=INITIALIZED).sent_by(opening.origin))
        self.greeting = greeting
        self._is_initialized = True

    def attach(self, client: Sink) -> None:
        if not self._has_had_client:
            self._first = client
            self._has_had_client = True
        self.clients[client] = None

    def detach(self, client: Sink, origin: Origin | None, *, stays: bool) -> None:
        """Cancel the requests of a client that has gone. After the last one, close unless it `stays`."""
        self.clients.pop(client, None)
        if self._first is client:
            self._first = None
        if not stays and not self.clients:
            self.close()
            return
        for alias in self._pending.cancel_all(client):
            self.backend.send(cancellation(alias, origin))
        if origin:
            self.backend.send(Message.of(method=CLIENT_LEFT).sent_by(origin))

    def close(self) -> None:
        self.is_closed = True
        self.backend.close()

    def has_requests_of(self, client: Sink) -> bool:
        return any(pending.sender is client for pending in self._pending.values())

    def greet(self, client: Sink, request: Message) -> None:
        """Answer an `initialize`. Only the first goes to the server."""
        if self.greeting and request.id is not None:
            client.send(self.greeting.with_value(request.id, "id"))
        elif self._greeted_next is not None:
            self._greeted_next.append(Pending(client, request))
        else:
            self._greeted_next = []
            self.submit(client, request)

    def submit(self, client: Sink, message: Message) -> None:
        """Pass a client's message to the server. Only the first `initialized` goes there."""
        if message.is_request:
            if message.method == "tools/call":
                self.has_called = True
            self.backend.send(self._pending.add(client, message, keep_id=client is self._first))
        elif message.method == CANCELLED:
            if notice := self._pending.cancel(client, message):
                self.backend.send(notice)
        elif message.method != INITIALIZED:
            self.backend.send(message)
        elif not self._is_initialized:
            self._is_initialized = True
            self.backend.send(message)

    def send(self, message: Message) -> None:
        """Pass a message of the server to the clients that it is for."""
        if message.is_reply:
            self._reply(message)
        elif message.method == PROGRESS:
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
            client = newest.sender if newest else next(reversed(self.clients))
            client.send(message)
        else:
            for client in list(self.clients):
                client.send(message)

    async def drain(self) -> None:
        """Wait for a sole client. One of several that has stopped reading must not hold up the others."""
        if len(self.clients) == 1 and not self.is_pooled:
            await next(iter(self.clients)).drain()

    def _reply(self, reply: Message) -> None:
        pending = self._pending.pop(reply.id, None)
        if pending is None:
            return
        waiting = [pending]
        if pending.request.method == "initialize":
            waiting += self._greeted_next or ()
            self.greeting = reply if reply.result is not None else None
            self._greeted_next = None
        for waiter in waiting:
            if waiter.sender in self.clients:
                waiter.sender.send(waiter.own_reply(reply))

    def _progress(self, report: Message) -> None:
        token = as_id(report.params.get("progressToken"))
        if self._pending.is_alias(token):
            if pending := self._pending.get(token):
                pending.sender.send(pending.own_progress(report))
        elif self._first:
            self._first.send(report)
