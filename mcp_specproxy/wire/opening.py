"""Relaying the handshake while the rest of the proxy is still being imported.

Claude Code falls back to an older protocol after three seconds of silence, so a slow start would change what
the user gets. Only messages that cannot write pass here; the first that can waits for the session.
"""

import threading
from collections.abc import Callable
from typing import TypeAlias

from mcp_specproxy.wire.lines import Lines
from mcp_specproxy.wire.message import Message, RequestId
from mcp_specproxy.wire.protocol import is_stray_output, may_write

MAX_MESSAGES = 256

Passed: TypeAlias = list[tuple[bool, Message]]
"""Messages in the order of their passing, each with whether the client sent it."""
Amend: TypeAlias = Callable[[str | None, Message], Message]
"""Given a request's method and the server's reply to it, returns the reply that the client is to get."""


class Opening:
    """Passes messages both ways from the reading threads, until the relay takes over."""

    def __init__(self, client: Lines, upstream: Lines, amend: Amend | None = None) -> None:
        self._amend = amend
        self._methods: dict[RequestId | None, str | None] = {}
        self._passed: Passed = []
        self._is_open = {client: True, upstream: True}
        """By sender, whether its messages still pass here."""
        self._client = client
        self._lock = threading.Lock()
        client.start(lambda message: self._pass(message, sender=client, receiver=upstream))
        upstream.start(lambda message: self._pass(message, sender=upstream, receiver=client))

    def hand_over(self) -> Passed:
        """Stop passing messages, and return those that have passed."""
        with self._lock:
            self._is_open = dict.fromkeys(self._is_open, False)
            passed = self._passed
            self._passed = []
            return passed

    def _pass(self, message: Message, *, sender: Lines, receiver: Lines) -> bool:
        """Pass a message on, unless it has to wait for the relay. Returns whether it has passed."""
        from_client = sender is self._client
        must_wait = from_client and may_write(message)
        with self._lock:
            if must_wait or len(self._passed) >= MAX_MESSAGES:
                self._is_open[sender] = False
            # Stray output waits for the relay without holding up what follows it.
            if not self._is_open[sender] or is_stray_output(message):
                return False
            if from_client and message.is_request:
                self._methods[message.id] = message.method
            elif self._amend and not from_client and message.is_reply:
                message = self._amend(self._methods.get(message.id), message)
            self._passed.append((from_client, message))
            receiver.send(message)
            return True
