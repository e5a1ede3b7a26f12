"""The pool: one conversation's speculations and real calls, and every way in which a speculation leaves."""

from collections import deque

from mcp_specproxy.calls import Branch, Call
from mcp_specproxy.engine.accounting import Accounting
from mcp_specproxy.engine.freshness import Doubt, Freshness, can_go_stale, is_covered
from mcp_specproxy.engine.guesses import CurrentGuesses, least_worth_keeping, too_much
from mcp_specproxy.engine.records import Loss
from mcp_specproxy.engine.scheduler import Scheduler
from mcp_specproxy.engine.states import Command, Forward, RealCall, Release, SpeculativeCall, Verify
from mcp_specproxy.engine.track_record import TrackRecord
from mcp_specproxy.policy.decision import Decision
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.probation import Probation

# A run that its predictor has weighed, and that takes this much longer than usual, has probably hung.
OVERRUN_S = 120.0
OVERRUN_TIMES = 5


class SpeculationPool:
    """The state that the engine's parts share."""

    def __init__(self, policy: Policy, record: TrackRecord, *, shadow: bool) -> None:
        self.policy = policy
        self.record = record
        self.shadow = shadow
        self.scheduler = Scheduler(policy.settings, record)
        self.accounting = Accounting(self.scheduler, shadow=shadow)
        self.probation = Probation(record.random, record.verdicts)
        self.freshness = Freshness(policy, record.pauses)
        self.guesses = CurrentGuesses()
        self.speculations: dict[int, SpeculativeCall] = {}
        self.unclaimed: dict[str, SpeculativeCall] = {}
        """By key, the speculations that no real call has matched."""
        self.real_calls: dict[int, RealCall] = {}
        self.suspended: Loss | None = None
        """Why nothing is launched or served now."""
        self.step = 0
        """How many real calls have come."""
        self.commands: deque[Command] = deque()

    def is_being_written(self, read: Decision) -> bool:
        """Whether a real call in flight may change this call's answer."""
        return any(real.decision.bears_on(read) for real in self.real_calls.values())

    def at_the_server(self) -> list[SpeculativeCall]:
        """The speculations that the real server is working on."""
        return [
            speculation
            for speculation in self.speculations.values()
            if speculation.sent is not None and speculation.ended is None and not speculation.sandboxed
        ]

    def guessed_calls(self, tool: str) -> list[Call]:
        """The calls of this tool that are under way, held or guessed."""
        under_way = [speculation.allowed for speculation in self.unclaimed.values()]
        calls = [allowed.guess.call for allowed in (*under_way, *self.guesses.current().values())]
        return [call for call in calls if call.tool == tool]

    def deadline_of(self, speculation: SpeculativeCall) -> float:
        """When a speculation times out; or, once it has ended, when its result expires."""
        settings = self.policy.settings
        timeout = settings.sandbox.timeout if speculation.sandboxed else settings.limits.timeout
        if speculation.allowed.guess.gain_s:
            usual = self.record.timings.measured(speculation.subject)
            if usual:
                timeout = min(timeout, OVERRUN_S + OVERRUN_TIMES * usual)
        return speculation.deadline(speculation.decision.timeout or timeout)

    def forward(self, now: float, real: RealCall) -> None:
        """Send a real call to the server."""
        real.forwarded = now
        if real.miss != "shadow":
            self.record.allowance.spend(now, real.decision, -real.id, asked_for=True)
        self.make_way(now)
        self.record.contention.started(now, real, real.decision.subject, real=True, owner=self.scheduler)
        self.accounting.call_forwarded(now, real)
        self.commands.append(Forward(real.id))

    def settle(self, now: float, speculation: SpeculativeCall, loss: Loss | None) -> None:
        """Remove a speculation, as served if `loss` is None. A real call that counted on it is forwarded."""
        if self.speculations.pop(speculation.id, None) is None:
            return
        self.record.contention.abandoned(now, speculation)
        if not self.shadow:
            self.commands.append(Release(speculation))
        claim = speculation.claim
        if claim is None:
            del self.unclaimed[speculation.decision.key]
            self.guesses.lost(speculation.allowed, loss or "closed", speculation.detail)
        elif loss and claim.miss is None:
            claim.miss = loss
            claim.detail = speculation.detail
            self.forward(now, claim)
        if loss is None:
            self.record.allowance.was_asked_for(speculation.id)
        if speculation.sent is None:
            self.record.allowance.refund(speculation.id)
        else:
            self.commands.append(self.accounting.speculation_settled(now, speculation, loss))

    def expire(self, now: float) -> None:
        for speculation in list(self.speculations.values()):
            if not speculation.joined and now >= self.deadline_of(speculation):
                self.settle(now, speculation, "timeout" if speculation.ended is None else "expired")

    def evict(self, now: float) -> None:
        """Discard the results that are least likely to be used, until the rest are within the limits."""
        limits = self.policy.settings.limits
        held = [speculation for speculation in self.unclaimed.values() if speculation.ended is not None]
        while too_much(held, limits):
            victim = least_worth_keeping(held, self.guesses.current(), self.step, limits)
            held.remove(victim)
            self.settle(now, victim, "evicted")

    def prune(self, now: float, wrong: Branch) -> None:
        """Discard the guesses that rest on an outcome which a real call did not have."""
        self.guesses.prune(wrong)
        for speculation in list(self.unclaimed.values()):
            if speculation.allowed.guess.branch == wrong and speculation.ended is None:
                self.settle(now, speculation, "pruned")

    def make_way(self, now: float) -> None:
        """Cancel the speculations that a real call would have to wait behind on a serial server."""
        if self.scheduler.serial(now) and not self.record.second_instance:
            for speculation in list(self.unclaimed.values()):
                if speculation.ended is None and not speculation.sandboxed:
                    self.settle(now, speculation, "cancelled")

    def discard_all(self, now: float, loss: Loss) -> None:
        """Discard every speculation, witnessed or not, but those that a real call has joined."""
        for speculation in list(self.speculations.values()):
            if not speculation.joined:
                self.settle(now, speculation, loss)

    def discard_unwitnessed(self, now: float, loss: Doubt) -> None:
        for speculation in list(self.unclaimed.values()):
            if can_go_stale(speculation):
                self.settle(now, speculation, loss)

    def discard_if_doubted(self, now: float, speculation: SpeculativeCall) -> None:
        """Discard a speculation if the rules on freshness forbid any guess at its call."""
        if speculation.sent is None and is_covered(speculation.allowed):
            return
        if not can_go_stale(speculation):
            return
        if doubt := self.freshness.doubt_about_call(
            now, speculation.allowed.guess.call, speculation.decision
        ):
            self.settle(now, speculation, doubt)

    def verify_witnessed(self, now: float) -> None:
        """Have the witnesses of the speculations that have outlived a barrier looked at."""
        for speculation in self.unclaimed.values():
            if speculation.witnessed and speculation.sent is not None:
                self.commands.append(Verify(speculation))
