"""The two kinds of session: with a handshake and a session id, and stateless."""

from collections import deque
from collections.abc import Callable

from mcp_specproxy.calls import as_object
from mcp_specproxy.gateway.front.http import HttpError
from mcp_specproxy.gateway.front.outlet import Outlet
from mcp_specproxy.gateway.front.sessions import Address, HttpSession
from mcp_specproxy.gateway.targets import SessionBackend, Sink
from mcp_specproxy.wire.http.headers import Mirror
from mcp_specproxy.wire.message import METHOD_NOT_FOUND, Message, RequestId, as_id
from mcp_specproxy.wire.meta_keys import LOG_LEVEL, MetaKeys
from mcp_specproxy.wire.naming import identify
from mcp_specproxy.wire.protocol import (
    CANCELLED,
    LOG_LINE,
    PROGRESS,
    SUBSCRIPTION_KEY,
    cancellation,
    cancelled_id,
)

# What a server says between the handshake and the client's first stream, or during a reconnection.
BACKLOG = 64
_ABOUT_THE_SESSION = ("/list_changed", "/resources/updated")


class HandshakeSession(HttpSession):
    """A session that began with `initialize` and has a session id (2025-11-25 and before)."""

    def __init__(self, address: Address, connect: Callable[[Sink], SessionBackend]) -> None:
        super().__init__(address, connect)
        self._stream: Outlet | None = None
        self._backlog: deque[Message] = deque(maxlen=BACKLOG)

    def submit(self, messages: list[Message], outlet: Outlet) -> None:
        """Pass on one POST's messages. Raises `HttpError`, and passes on none, if an id is in flight."""
        ids = [message.id for message in messages if message.is_request]
        if len(set(ids)) < len(ids) or any(request_id in self.pending for request_id in ids):
            raise HttpError(400, "a request with this id is already in flight")
        for message in messages:
            if message.is_request:
                self.pending.add(outlet, message, keep_id=True)
            elif message.method == CANCELLED:
                self._cancelled(message)
            self.backend.send(message)

    def listen(self, stream: Outlet) -> None:
        """Make this the session's stream. The client has lost any earlier one, even if that looks alive."""
        if self._stream:
            self._stream.close("replaced")
        self._stream = stream
        while self._backlog:
            stream.send(self._backlog.popleft())

    def send(self, message: Message) -> None:
        if message.is_reply:
            if pending := self.pending.pop(message.id, None):
                self._write(pending.sender, message)
        elif outlet := self._outlet_for(message):
            self._write(outlet, message)
        elif message.method != PROGRESS:
            self._backlog.append(message)

    def close(self, reason: str) -> None:
        super().close(reason)
        if self._stream:
            self._stream.close(reason)

    def _cancelled(self, notice: Message) -> None:
        request_id = cancelled_id(notice)
        if request_id is None:
            return
        if pending := self.pending.pop(request_id, None):
            pending.sender.settle(request_id)

    def _outlet_for(self, message: Message) -> Outlet | None:
        """Choose the response that carries a server's request or notification.

        Only progress says which request it concerns. Logs and questions most likely concern the newest.
        """
        calls = [call for call in self.pending.values() if call.sender.can_stream and call.sender.is_open]
        stream = self._stream if self._stream and self._stream.is_open else None
        if message.method == PROGRESS:
            token = message.params.get("progressToken")
            calls = [call for call in calls if call.request.meta.get("progressToken") == token]
        elif stream and (message.method or "").endswith(_ABOUT_THE_SESSION):
            return stream
        # The answer to `initialize` must come first, as it decides whether there is a session.
        return calls[-1].sender if calls and calls[-1].request.method != "initialize" else stream


class StatelessSession(HttpSession):
    """One principal's requests in the protocol that has no sessions (2026-07-28).

    Several of its clients can meet here, so each request travels under an alias.
    """

    def __init__(self, address: Address, connect: Callable[[Sink], SessionBackend]) -> None:
        super().__init__(address, connect)
        self.mirror = Mirror()

    def submit(self, request: Message, outlet: Outlet) -> RequestId | None:
        """Pass on a request, and return its alias."""
        aliased = self.pending.add(outlet, request)
        self.backend.send(aliased)
        return aliased.id

    def abandon(self, alias: RequestId | None) -> None:
        """Cancel a request if it is still pending. In this era a client cancels by closing the response."""
        if pending := self.pending.pop(alias, None):
            self.backend.send(cancellation(alias, pending.request.origin))

    def send(self, message: Message) -> None:
        if message.is_reply:
            self._reply(message)
        elif message.is_request:
            text = "a stateless client takes no requests"
            self.backend.send(Message.failure(message.id, text, METHOD_NOT_FOUND))
        elif message.method == CANCELLED:
            if ended := self.pending.pop(cancelled_id(message), None):
                ended.sender.close("the server ended the subscription")
        elif pending := self.pending.get(as_id(message.meta.get(SUBSCRIPTION_KEY))):
            self._write(
                pending.sender, message.with_value(pending.request.id, "params", "_meta", SUBSCRIPTION_KEY)
            )
        elif pending := self.pending.get(as_id(message.params.get("progressToken"))):
            self._write(pending.sender, pending.own_progress(message))
        elif message.method == LOG_LINE:
            self._log(message)

    def _log(self, line: Message) -> None:
        """Pass on a log line if only one user can have asked for it. It does not name its request."""
        asking = [pending for pending in self.pending.values() if LOG_LEVEL in pending.request.meta]
        users = {identify(pending.request, MetaKeys()).user for pending in asking}
        if len(users) == 1:
            self._write(asking[-1].sender, line)

    def _reply(self, reply: Message) -> None:
        pending = self.pending.pop(reply.id, None)
        if not pending:
            return
        request = pending.request
        if request.method == "tools/list":
            self.mirror.learn(reply)
        if SUBSCRIPTION_KEY in as_object((reply.abridged_result or {}).get("_meta")):
            reply = reply.with_value(request.id, "result", "_meta", SUBSCRIPTION_KEY)
        self._write(pending.sender, pending.own_reply(reply))
