"""One conversation's view of the writes that other conversations, other proxies and its client make."""

import secrets
from collections.abc import Callable, Hashable
from enum import Enum, auto

from mcp_specproxy.barriers.reach import Reach
from mcp_specproxy.barriers.writes import Write, Writes
from mcp_specproxy.errors import survive
from mcp_specproxy.identity import Identity
from mcp_specproxy.policy.policy import Policy

_UNREAD = object()


class Sighting(Enum):
    """What a look at the writes has found."""

    NOTHING = auto()
    WROTE = auto()
    """A write has begun and ended since the last look."""
    WRITING = auto()
    """A write is going on, or the truth is not known."""


class Lookout:
    """Publishes a conversation's writes, and says whether anybody else has written."""

    def __init__(
        self, writes: Writes, policy: Callable[[], Policy], identity: Callable[[], Identity]
    ) -> None:
        self._writes = writes
        self._policy = policy
        self._identity = identity
        self._own_name = secrets.token_hex(8)
        self._last_look: Hashable | None = _UNREAD
        self._last_stamp_of_all: Hashable | None = None

    @property
    def is_on_its_own(self) -> bool:
        """Whether barriers hold by conversation, and this one has no name that other servers know."""
        return self.reach().conversation == self._own_name

    def reach(self, topics: frozenset[str] | None = None) -> Reach:
        """How far this conversation's writes on these topics reach, and which writes reach its reads."""
        if self._policy().settings.barrier_scope == "domain":
            return Reach(None, topics)
        identity = self._identity()
        return Reach(identity.name if identity.is_named else self._own_name, topics)

    async def begin_write(self, topics: frozenset[str] | None, on_end: Callable[[], None]) -> Write:
        return await self._writes.begin(self._policy().settings.domain, self.reach(topics), on_end)

    async def stamp(self, reach: Reach) -> Hashable | None:
        """A value that changes with each write in this reach; None during one, or if that is not known."""
        with survive("barriers"):
            return await self._writes.domains.stamp(self._policy().settings.domain, reach)
        return None

    async def look(self) -> Sighting:
        """Look for writes that bear on every read. Those that name their topics are left to `stamp`."""
        by_topic = self._policy().sources.invalidations is not None
        stamp = self._with_client_stamp(await self.stamp(self.reach(frozenset() if by_topic else None)))
        before = self._last_look
        self._last_look = stamp
        if stamp is None:
            return Sighting.WRITING
        return Sighting.NOTHING if before in (stamp, _UNREAD) else Sighting.WROTE

    async def any_topic_was_written(self) -> bool:
        """Whether there may have been a write on any topic since this was last asked."""
        before = self._last_stamp_of_all
        self._last_stamp_of_all = await self.stamp(self.reach())
        return before is None or before != self._last_stamp_of_all

    def _with_client_stamp(self, stamp: Hashable | None) -> Hashable | None:
        if self._writes.watch is None:
            return stamp
        of_client = None
        with survive("watching the client"):
            of_client = self._writes.watch.stamp()
        return None if stamp is None or of_client is None else (stamp, of_client)
