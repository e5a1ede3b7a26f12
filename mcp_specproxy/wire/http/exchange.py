"""One message sent over HTTP, and the ways in which that can fail."""

import math
import time
from collections.abc import Callable
from typing import Protocol

import anyio

from mcp_specproxy.calls import as_object
from mcp_specproxy.wire.message import INTERNAL_ERROR, Message, RequestId

# The newer era sends its ordinary protocol errors with these statuses.
PROTOCOL_STATUSES = (400, 404)
# Something in front of the server has given up on it.
RELAYED_STATUSES = (502, 504, 524)


def retry_after_seconds(header: str) -> float | None:
    """The wait that a `Retry-After` header asks for, as a number of seconds or as a date."""
    from email.utils import parsedate_to_datetime

    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except ValueError:
            return None
    return max(0.0, seconds) if math.isfinite(seconds) else None


class Failure(Exception):
    """An exchange ended without its reply. The server may have run the request, or still be running it."""

    def reply(self, request_id: RequestId) -> Message:
        error = {"code": INTERNAL_ERROR, "message": f"specproxy: {self}", "data": {"mayStillRun": True}}
        return Message.of(id=request_id, error=error)


class Unsent(Failure):
    """The server has not run the request, and will not."""

    def reply(self, request_id: RequestId) -> Message:
        return Message.failure(request_id, str(self))


class SessionLost(Unsent):
    """The server no longer knows the session, and so did not run the request."""

    def __init__(self) -> None:
        super().__init__("the server has forgotten its session")


class TooLarge(Failure):
    """A message in a response was over the limit on size, or too large for memory."""


class Refusal(Failure):
    """The server answered with an error status."""

    def __init__(self, text: str, status: int, body: Message, retry_after: str | None = None) -> None:
        super().__init__(text)
        self.status = status
        self.error = as_object(as_object(body.body).get("error"))
        self._body = body
        self._retry_after = retry_after_seconds(retry_after) if retry_after else None

    def reply(self, request_id: RequestId) -> Message:
        error = self.error
        if not (isinstance(error.get("code"), int) and isinstance(error.get("message"), str)):
            error = {"code": INTERNAL_ERROR, "message": f"specproxy: {self}"}
        elif self.status in PROTOCOL_STATUSES and self._body.id == request_id:
            return self._body
        given = error.get("data", {})
        data = {**(given if isinstance(given, dict) else {"detail": given}), "httpStatus": self.status}
        if self.status in RELAYED_STATUSES:
            data["mayStillRun"] = True
        if self._retry_after is not None:
            data["retryAfter"] = self._retry_after
        return Message.of(id=request_id, error={**error, "data": data})


class Exchange:
    """One outgoing message, and the requests in it that have had no reply."""

    def __init__(self, message: Message, deliver: Callable[[Message], None] | None = None) -> None:
        """Without `deliver` the reply is only kept, for a request that no client sent."""
        self.message = message
        self.unanswered: set[RequestId] = {
            part.id for part in message.parts() if part.method and part.id is not None
        }
        self.reply: Message | None = None
        self.sent = anyio.Event()
        self.scope = anyio.CancelScope()
        self._deliver = deliver

    def take(self, message: Message) -> bool:
        """Deliver a message if it answers this exchange."""
        answered = self.unanswered.intersection(part.id for part in message.parts() if part.is_reply)
        if answered:
            self.unanswered -= answered
            self.reply = message
            if self._deliver:
                self._deliver(message)
        return bool(answered)


class Wire(Protocol):
    """One of the two ways to carry MCP over HTTP."""

    async def carry(self, exchange: Exchange) -> None:
        """Send the message once, and return when its requests are answered.

        Raises:
            Failure: they will not be.
        """
        ...

    async def leave(self) -> None:
        """Tell the server that the session is over."""
        ...
