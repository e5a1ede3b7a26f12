"""Making a function's write known to every process, on the caller's own thread."""

import asyncio
import inspect
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any

from mcp_specproxy.barriers.domains import FileDomains
from mcp_specproxy.barriers.reach import Reach
from mcp_specproxy.barriers.requests import CANCELLED_WRITE_S
from mcp_specproxy.library.background import Background
from mcp_specproxy.library.conversation import Conversation
from mcp_specproxy.policy.decision import Decision


class PublishedWrite:
    """A barrier from its making to its `end`. Neither needs the proxy's loop, which may be busy or gone."""

    def __init__(
        self, background: Background, conversation: Conversation | None, decision: Decision | None
    ) -> None:
        settings = background.settings
        domains = background.services.domains
        assert isinstance(domains, FileDomains)
        is_private = settings.barrier_scope == "conversation"
        own_name = conversation.identity.name if conversation and is_private else None
        self._domains = domains
        self._names = settings.domain
        self._reach = Reach(own_name, decision.topics if decision else None)
        self._token = domains.begin(self._names, self._reach)

    def end(self) -> None:
        self._domains.end(self._token)

    def end_later(self) -> None:
        """End a cancelled call's barrier after a while. A request or a thread that it started may go on."""
        timer = threading.Timer(CANCELLED_WRITE_S, self.end)
        timer.daemon = True
        timer.start()

    def covering(self, value: Any) -> Any:
        """Pass on what a plain function has returned. The work of a coroutine or a future is a write too."""
        if inspect.iscoroutine(value):
            return self._await_as_write(value)
        if isinstance(value, Future | asyncio.Future):
            token = self._domains.begin(self._names, self._reach)
            value.add_done_callback(lambda _: self._domains.end(token))
        return value

    async def _await_as_write(self, work: Coroutine[Any, Any, Any]) -> Any:
        self._token = self._domains.begin(self._names, self._reach)
        end = self.end
        try:
            return await work
        except asyncio.CancelledError:
            end = self.end_later
            raise
        finally:
            end()
