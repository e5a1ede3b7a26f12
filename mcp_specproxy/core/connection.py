"""A connection to one server, with all that its conversations share."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import anyio
from anyio.abc import TaskGroup

from mcp_specproxy.barriers.reach import EVERYTHING
from mcp_specproxy.barriers.writes import Write, Writes
from mcp_specproxy.clock import now
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.core.driver import Driver
from mcp_specproxy.core.interfaces import Executor
from mcp_specproxy.core.services import Services
from mcp_specproxy.engine.rate_limits import Allowance
from mcp_specproxy.engine.track_record import TrackRecord
from mcp_specproxy.errors import survive, surviving
from mcp_specproxy.policy.decision import Decision
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.probation import Probation, Verdict


class Connection:
    """Holds the policy, the executors and the track record, and takes events that concern every core."""

    def __init__(self, policy: Policy, services: Services, tasks: TaskGroup) -> None:
        self.server = policy.server
        self.policy = policy
        self.services = services
        self.record = TrackRecord()
        if not policy.settings.forward_headers:
            # All connections have the same credentials, and so one quota.
            self.record.allowance = Allowance(services.directory.calls_sent.setdefault(policy.server, {}))
        self.writes = Writes(services.domains, self.start_task)
        self.executors: Sequence[Executor] = ()
        self.drivers: list[Driver] = []
        """One for each open conversation."""
        self.call_ids = itertools.count(1)
        self.is_stopped = False
        self.lasting_meta: set[str] = set()
        """The `_meta` keys whose values have repeated. They are shared with later connections."""
        self.at_close: list[Callable[[], Awaitable[None]]] = []
        """What is to be saved or flushed once the last conversation has ended."""
        self._tasks = tasks
        self._unsaved: dict[str, Verdict] = {}
        self._has_recalled = False

    @property
    def settings(self) -> ServerSettings:
        """The server's settings now. Its profile adds to them once its tools are known."""
        return self.policy.settings

    @property
    def is_serial(self) -> bool:
        """Whether the server is known to take one call at a time."""
        return self.settings.serial or bool(self.record.contention.serial(now()))

    def start_task(self, part: str, work: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Run a task that ends with the connection at the latest. A failure in it is a fault of `part`."""
        self._tasks.start_soon(surviving, part, work, *arguments)

    # Events for every conversation

    async def begin_write(self) -> Write:
        """Publish a write that is no call. When this returns it may be sent, and must later be ended."""
        write = await self.writes.begin(self.settings.domain, EVERYTHING, self.look_again)
        for driver in list(self.drivers):
            driver.on_other_write(None)
        return write

    def barrier(self, *, everywhere: bool = False) -> anyio.Event:
        """A write has happened already. The event is set once the other proxies can see that."""
        for driver in list(self.drivers):
            driver.report(driver.engine.barrier)
        return self.writes.announce(() if everywhere else self.settings.domain)

    def look_again(self) -> None:
        """A write has begun or ended, so have every engine find out what may be held and launched now."""
        for driver in self.drivers:
            driver.look_again()

    def discard_speculations(self) -> None:
        """Something has changed that no witness covers, such as the client's roots."""
        for driver in list(self.drivers):
            driver.report(driver.engine.discard_all, "barrier")

    def make_way(self) -> None:
        """Cancel the speculations of every conversation that a real call would have to wait behind."""
        if len(self.drivers) > 1 and self.is_serial:
            for driver in list(self.drivers):
                if driver.engine.pool.speculations:
                    driver.report(driver.engine.pool.make_way)

    def distrust(self, decision: Decision, why: str) -> None:
        """Stop guessing a tool or command for a long while."""
        for driver in list(self.drivers):
            driver.report(driver.engine.trust.distrust, decision, why)

    def input_requested(self) -> bool:
        """The server asks the client for input. Returns whether a speculation may be the cause."""
        is_explained = any(driver.engine.trust.explains_questions for driver in self.drivers)
        is_suspected = any(driver.engine.pool.at_the_server() for driver in self.drivers)
        for driver in list(self.drivers):
            driver.report(driver.engine.trust.input_requested, is_explained=is_explained)
        return is_suspected

    # The store

    def keep_verdict(self, verdict: Verdict) -> None:
        """Have a verdict stored: a failure at once, since other proxies must hear of it."""
        self._unsaved[verdict.subject] = verdict
        if verdict.failure and not self.is_stopped:
            self.start_task("the store", self.exchange_experience)

    async def exchange_experience(self) -> None:
        """Share verdicts, timings and a rate limit's wait with other connections, through the store."""
        record = self.record
        verdicts = list(self._unsaved.values())
        learned = record.experience() if self._has_recalled else None
        with survive("the store"):
            theirs = await self.services.exchange(
                self.server, verdicts, learned, record.held_until, sorted(self.lasting_meta)
            )
            self.lasting_meta.update(theirs.lasting_meta)
            self._unsaved = {
                subject: verdict for subject, verdict in self._unsaved.items() if verdict not in verdicts
            }
            Probation(record.random, record.verdicts).recall(theirs.verdicts)
            record.held_until = max(record.held_until, theirs.held_until)
            if not self._has_recalled:
                record.recall(theirs.learned or {})
                self._has_recalled = True
