"""Keeping the requests of several senders apart where they travel on one connection.

Senders choose their ids and progress tokens without knowing of each other. So a request goes on under an
alias, and what comes back is given the sender's own values again. The gateway needs this wherever senders
meet: the HTTP requests of a session, the sessions of a shared upstream, and the servers that ask one client.
"""

import itertools
import secrets
from dataclasses import dataclass
from typing import Generic, TypeVar

from mcp_specproxy.wire.message import Message, RequestId
from mcp_specproxy.wire.protocol import CANCELLED, cancelled_id

Sender = TypeVar("Sender")


@dataclass(frozen=True, slots=True)
class Pending(Generic[Sender]):
    """A request that has had no reply, as its sender wrote it."""

    sender: Sender
    request: Message

    def own_reply(self, reply: Message) -> Message:
        """The reply, under the id that the sender chose."""
        assert self.request.id is not None
        return reply if reply.id == self.request.id else reply.with_id(self.request.id)

    def own_progress(self, report: Message) -> Message:
        """A progress report, under the token that the sender chose."""
        return report.with_value(self.request.meta.get("progressToken"), "params", "progressToken")


class RequestTable(dict[RequestId | None, Pending[Sender]], Generic[Sender]):
    """Unanswered requests, oldest first, by the id under which each was passed on."""

    def __init__(self, *, aliases_progress: bool = True) -> None:
        """With `aliases_progress`, a request's alias replaces its progress token as well as its id."""
        self._aliases_progress = aliases_progress
        # A request can pass through several tables, so no two may give out the same alias.
        self._prefix = f"gateway-{secrets.token_hex(8)}-"
        self._numbers = itertools.count(1)

    def add(self, sender: Sender, request: Message, *, keep_id: bool = False) -> Message:
        """Note a request, and return it as it is to be passed on. At most one sender may keep its ids."""
        passed_on = request
        if not keep_id:
            alias = f"{self._prefix}{next(self._numbers)}"
            passed_on = request.with_value(alias, "id")
            if self._aliases_progress and "progressToken" in request.meta:
                passed_on = passed_on.with_value(alias, "params", "_meta", "progressToken")
        self[passed_on.id] = Pending(sender, request)
        return passed_on

    def is_alias(self, value: object) -> bool:
        """Whether this table gave out an id or token, even for a request that has since ended."""
        return isinstance(value, str) and value.startswith(self._prefix)

    def cancel(self, sender: Sender, notice: Message) -> Message | None:
        """Forget the request that a sender cancels. Returns the notice to pass on, if there was one."""
        own_id = cancelled_id(notice)
        for alias in self._cancellable(sender):
            if self[alias].request.id == own_id:
                del self[alias]
                return notice if alias == own_id else notice.with_value(alias, "params", "requestId")
        return None

    def cancel_all(self, sender: Sender) -> list[RequestId | None]:
        """Forget the requests of a sender that has gone. Returns the ids under which they were passed on."""
        aliases = self._cancellable(sender)
        for alias in aliases:
            del self[alias]
        return aliases

    def translate(self, sender: Sender, message: Message, *, keep_id: bool = False) -> Message:
        """Any request or notification of a sender, as it is to be passed on."""
        if message.is_request:
            return self.add(sender, message, keep_id=keep_id)
        if message.method == CANCELLED:
            return self.cancel(sender, message) or message
        return message

    def _cancellable(self, sender: Sender) -> list[RequestId | None]:
        """The ids of a sender's requests, but not of its `initialize`, for which others may be waiting."""
        return [
            alias
            for alias, pending in self.items()
            if pending.sender is sender and pending.request.method != "initialize"
        ]
