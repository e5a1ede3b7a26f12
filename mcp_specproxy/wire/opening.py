"""Relaying the handshake while the rest of the proxy is still being imported.

Claude Code falls back to an older protocol after three seconds of silence, so a slow start would change what
the user gets. Only messages that cannot write pass here; the first that can waits for the session.
"""

import threading
from typing import TypeAlias

from mcp_specproxy.wire.lines import Lines
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.protocol import is_stray_output, may_write

MAX_MESSAGES = 256

Passed: TypeAlias = list[tuple[bool, Message]]
"""Messages in the order of their passing, each with whether the client sent it."""


class Opening:
    """Passes messages both ways from the reading threads, until the relay takes over."""

    def __init__(self, client: Lines, upstream: Lines) -> None:
        self._passed: Passed = []
        self._open_from_client = {True: True, False: True}
        self._lock = threading.Lock()
        client.start(lambda message: self._pass(True, message, upstream, may_write(message)))
        upstream.start(lambda message: self._pass(False, message, client, False))

    def hand_over(self) -> Passed:
        with self._lock:
            self._open_from_client = {True: False, False: False}
            passed = self._passed
            self._passed = []
            return passed

    def _pass(self, from_client: bool, message: Message, to: Lines, must_wait: bool) -> bool:
        with self._lock:
            if must_wait or len(self._passed) >= MAX_MESSAGES:
                self._open_from_client[from_client] = False
            # Stray output waits for the relay without holding up what follows it.
            if not self._open_from_client[from_client] or is_stray_output(message):
                return False
            self._passed.append((from_client, message))
            to.send(message)
            return True
