"""What the conversations on one connection share: the policy, the executors and the track record."""

import itertools
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from anyio.abc import TaskGroup

from mcp_specproxy.barriers.writes import Writes
from mcp_specproxy.context import ClientAction, UserPrompt
from mcp_specproxy.core.executors import Executor, Host
from mcp_specproxy.core.services import Services, now
from mcp_specproxy.engine.rate_limits import Allowance
from mcp_specproxy.engine.track_record import TrackRecord
from mcp_specproxy.errors import survive, surviving
from mcp_specproxy.policy.decision import Decision
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.probation import Probation, Verdict
from mcp_specproxy.predict.loop import Learning, OpenPredictors


class Sibling(Protocol):
    """A core, as the other conversations on its connection see it."""

    def make_way(self) -> None:
        """Another conversation's real call goes to a server that takes one call at a time."""

    def will_write(self, write: Decision | None) -> None:
        """A write that is not this conversation's is about to be sent on the connection."""

    def distrust(self, decision: Decision, why: str) -> None:
        """Stop guessing a tool or command for a long while."""


class Watch(Protocol):
    """A view of what the client does by itself, which needs no hooks."""

    def stamp(self) -> int | None:
        """A number that changes whenever the client may have written, or None while it may be writing."""

    def reported(self, context: UserPrompt | ClientAction) -> None:
        """A hook has reported this, so it must not count again."""


class Session:
    """One connection to a server, with all that does not belong to a single conversation."""

    def __init__(
        self,
        policy: Policy,
        services: Services,
        tasks: TaskGroup,
        executors: Callable[[Host], Sequence[Executor]],
        predictors: OpenPredictors,
        lasting_meta: set[str],
    ) -> None:
        self.policy = policy
        self.services = services
        self.record = TrackRecord()
        if not policy.settings.forward_headers:
            # All connections have the same credentials, and so one quota.
            self.record.allowance = Allowance(services.directory.calls_sent.setdefault(policy.server, {}))
        self.cores: set[Sibling] = set()
        self.call_ids = itertools.count(1)
        self.last_guess_sent = -math.inf
        self.is_stopped = False
        self.watch: Watch | None = None
        self.writes = Writes(services.domains, self.start_task)
        self.learning = Learning(predictors, self._exchange_experience)
        self._tasks = tasks
        self._lasting_meta = lasting_meta
        self._unsaved: dict[str, Verdict] = {}
        self._recalled = False
        self.executors = executors(
            Host(
                policy.server,
                services,
                settings=lambda: self.policy.settings,
                start_task=self.start_task,
                is_stopping=lambda: self.is_stopped,
                is_serial=lambda: self.is_serial,
                usual_duration=self.record.timings.measured,
                use_second_instance=self._use_second_instance,
                distrust=self._distrust,
            )
        )

    @property
    def is_serial(self) -> bool:
        """Whether the server is known to take one call at a time."""
        return self.policy.settings.serial or bool(self.record.contention.serial(now()))

    def start_task(self, part: str, work: Callable[..., Awaitable[object]], *arguments: Any) -> None:
        """Run a task that ends with the session at the latest. A failure in it is a fault of `part`."""
        self._tasks.start_soon(surviving, part, work, *arguments)

    def keep_verdict(self, verdict: Verdict) -> None:
        """Have a verdict stored: a failure at once, since other proxies must hear of it."""
        self._unsaved[verdict.subject] = verdict
        if verdict.failure and not self.is_stopped:
            self.start_task("the store", self._exchange_experience)

    def _use_second_instance(self, in_use: bool) -> None:
        self.record.second_instance = in_use

    def _distrust(self, decision: Decision, why: str) -> None:
        for core in list(self.cores):
            core.distrust(decision, why)

    async def _exchange_experience(self) -> None:
        """Share verdicts, timings and a rate limit's wait with other sessions, through the store."""
        record = self.record
        verdicts = list(self._unsaved.values())
        learned = record.experience() if self._recalled else None
        with survive("the store"):
            ours = learned, record.held_until, sorted(self._lasting_meta)
            theirs = await self.services.exchange(self.policy.server, verdicts, *ours)
            self._lasting_meta.update(theirs.lasting_meta)
            self._unsaved = {subject: one for subject, one in self._unsaved.items() if one not in verdicts}
            Probation(record.random, record.verdicts).recall(theirs.verdicts)
            record.held_until = max(record.held_until, theirs.held_until)
            if not self._recalled:
                record.recall(theirs.learned or {})
                self._recalled = True
