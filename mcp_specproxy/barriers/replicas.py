"""How gateway replicas learn of each other's writes: through PostgreSQL.

One task talks to the database, in rounds. A caller waits for the first round that starts after its call, so
any number of sessions cost one query at a time.

Each replica publishes its count of writes under a short lease, and keeps one rule: a write goes upstream only
after it is published, or after the lease has run out. So a replica that reads the table knows of every write
that has been sent, unless it finds a lease that has run out, or cannot read at all. Then it has no stamp.
"""

import dataclasses
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from time import monotonic

import anyio
import sqlalchemy as sa

from mcp_specproxy.barriers.domains import Domains
from mcp_specproxy.barriers.reach import EVERYTHING, Reach, read_by, written_by
from mcp_specproxy.barriers.roster import DeathWatch, Replica, Roster
from mcp_specproxy.errors import UserError, logger, report_fault

# The longest that a write waits, once, when the database goes away.
LEASE_S = 3.0
HEARTBEAT_S = 0.5
# A round takes milliseconds. Connecting may include a migration.
ROUND_S = 2.0
CONNECT_S = 20.0
# A real call that would wait longer than this for a stamp is better sent upstream.
VIEW_S = 0.25

# A write that a replica had sent when it died may still be running at a remote server.
ORPHAN_S = 30.0


@dataclass(frozen=True, slots=True)
class RosterView:
    """The other replicas' rows, as they were last read from the database."""

    others: list[Replica]
    now: float
    """On the database's clock."""
    read_at: float
    """On this machine's monotonic clock, and no earlier than `now`."""

    @property
    def silent(self) -> list[Replica]:
        return [other for other in self.others if other.gone_at is None and other.lease_ends <= self.now]


@dataclass(slots=True)
class _Round:
    wanted: anyio.Event = field(default_factory=anyio.Event)
    done: anyio.Event = field(default_factory=anyio.Event)
    view: RosterView | None = None
    """None if the round failed."""


class RosterLink:
    """This replica's connection to the database: it publishes writes and reads those of the others."""

    def __init__(self, own: Replica, open_database: Callable[[], sa.Engine]) -> None:
        self._own = own
        self._open_database = open_database
        self._writes: dict[str, tuple[int, int]] = {}
        self._roster: Roster | None = None
        self._thread = anyio.CapacityLimiter(1)
        self._next = _Round()
        self._view: RosterView | None = None
        self._dead: list[Replica] = []
        self._is_away = False
        self._renew_at = 0.0
        self._lease_ends = 0.0
        self._trusted_from = 0.0

    @property
    def status(self) -> str:
        if self._view is None:
            return "away"
        return "connected" if self._if_certain(self._view) else "uncertain"

    def count(self, counters: Iterable[str], *, begun: int = 0, ended: int = 0) -> None:
        for counter in counters:
            before = self._writes.get(counter, (0, 0))
            self._writes[counter] = before[0] + begun, before[1] + ended
        self._next.wanted.set()

    async def published(self) -> None:
        """Return once the writes that are counted may be sent."""
        with anyio.move_on_after(self._lease_ends - monotonic()):
            while not await self._next_view():
                pass

    async def view(self) -> RosterView | None:
        """The other replicas as of now, or None if one of them may have sent a write unseen."""
        if self._view:
            with anyio.move_on_after(VIEW_S):
                return self._if_certain(await self._next_view())
        return None

    async def join(self) -> None:
        """Raises `UserError` for a store that will never work. One that is away is joined later."""
        with anyio.move_on_after(CONNECT_S), suppress(sa.exc.SQLAlchemyError):
            await anyio.to_thread.run_sync(self._open_database, abandon_on_cancel=True)
        # The first round reads the time that the second one's lease counts from.
        if await self._round():
            await self._round()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch_silent)
            while True:
                with anyio.move_on_after(self._renew_at - monotonic()):
                    await self._next.wanted.wait()
                # A thread that is left behind keeps the connection, which `leave` needs.
                with anyio.CancelScope(shield=self._roster is not None):
                    succeeded = await self._round()
                if not succeeded:
                    await anyio.sleep(HEARTBEAT_S)

    async def leave(self) -> None:
        """After `run`, when no more writes will be sent."""
        if self._roster and await self._round():
            self._dead = [self._own]
            self._renew_at = float("inf")
            await self._round()
        if self._roster:
            self._roster.close()

    async def _next_view(self) -> RosterView | None:
        coming = self._next
        coming.wanted.set()
        await coming.done.wait()
        return coming.view

    def _if_certain(self, view: RosterView | None) -> RosterView | None:
        return view if view and not view.silent and monotonic() >= self._trusted_from else None

    async def _round(self) -> bool:
        current = self._next
        self._next = _Round()
        roster = self._roster
        dead = self._dead
        self._roster = None
        self._dead = []
        own = self._renewed() if self._writes != self._own.writes or monotonic() >= self._renew_at else None
        try:
            with anyio.fail_after(ROUND_S if roster else CONNECT_S):
                self._roster, current.view = await anyio.to_thread.run_sync(
                    self._exchange, roster, own, dead, abandon_on_cancel=True, limiter=self._thread
                )
            self._succeeded()
        except Exception as error:
            if not isinstance(error, OSError | UserError | sa.exc.SQLAlchemyError):
                report_fault("barriers", error)
            self._failed(error)
        self._view = current.view
        current.done.set()
        return current.view is not None

    def _renewed(self) -> Replica:
        """A lease counts from the last time read, so its end is known here even if no answer comes."""
        lease_ends = self._own.lease_ends
        if view := self._view:
            lease_ends = view.now + LEASE_S
            self._lease_ends = view.read_at + LEASE_S
            self._renew_at = monotonic() + HEARTBEAT_S
        self._own = dataclasses.replace(
            self._own, version=self._own.version + 1, writes=dict(self._writes), lease_ends=lease_ends
        )
        return self._own

    def _exchange(
        self, roster: Roster | None, own: Replica | None, dead: list[Replica]
    ) -> tuple[Roster, RosterView]:
        """Runs in a thread."""
        roster = roster or Roster(self._open_database())
        try:
            if own:
                roster.publish(own)
            for replica in dead:
                roster.bury(replica)
            everyone, now = roster.read()
        except BaseException:
            roster.close()
            raise
        return roster, RosterView([other for other in everyone if other.id != self._own.id], now, monotonic())

    def _succeeded(self) -> None:
        if self._is_away:
            logger.warning("the database is back")
            # A replica that started during the outage has no row yet, and needs a moment to make one.
            self._is_away = False
            self._trusted_from = monotonic() + LEASE_S

    def _failed(self, error: Exception) -> None:
        if not self._is_away:
            cause = (str(getattr(error, "orig", error)) or type(error).__name__).splitlines()[0]
            logger.warning("the database is away, so calls are only relayed (%s)", cause)
        self._is_away = True
        self._renew_at = 0.0

    async def _watch_silent(self) -> None:
        death_watch = DeathWatch(self._own)
        while True:
            await anyio.sleep(HEARTBEAT_S)
            self._dead = await death_watch.dead_among(self._view.silent if self._view else [])


@asynccontextmanager
async def open_link(own: Replica, open_database: Callable[[], sa.Engine]) -> AsyncIterator[RosterLink]:
    link = RosterLink(own, open_database)
    await link.join()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(link.run)
        yield link
        tasks.cancel_scope.cancel()
    await link.leave()


class SharedDomains:
    """`Domains` for gateway replicas that share a PostgreSQL database."""

    may_wait = True

    def __init__(self, local: Domains, link: RosterLink) -> None:
        self._local = local
        self._link = link
        self._running: dict[Hashable, list[str]] = {}

    async def begin_write(self, names: Sequence[str], reach: Reach = EVERYTHING) -> Hashable:
        token = await self._local.begin_write(names, reach)
        self._running[token] = written_by(names, reach)
        self._link.count(self._running[token], begun=1)
        try:
            await self._link.published()
        except BaseException:
            with anyio.CancelScope(shield=True):
                await self.end_write(token)
            raise
        return token

    async def end_write(self, token: Hashable) -> None:
        self._link.count(self._running.pop(token, []), ended=1)
        await self._local.end_write(token)

    async def stamp(self, names: Sequence[str], reach: Reach = EVERYTHING) -> Hashable | None:
        if await self._local.stamp(names, reach) is None:
            return None
        view = await self._link.view()
        if view is None:
            return None
        marks = set()
        for other in view.others:
            counts = [other.writes.get(counter, (0, 0)) for counter in read_by(names, reach)]
            begun, ended = map(sum, zip(*counts, strict=True))
            if begun > ended and (other.gone_at is None or view.now < other.gone_at + ORPHAN_S):
                return None
            # Before it was found gone, a replica may have sent writes that it could not publish.
            if begun or other.gone_at:
                marks.add((other.id, begun, other.gone_at))
        # A write on this replica may have begun while the database was read.
        local = await self._local.stamp(names, reach)
        return None if local is None else (local, frozenset(marks))
