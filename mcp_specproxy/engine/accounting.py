"""What each call saved and each speculation wasted, as records and as feedback to the scheduler."""

import math
from dataclasses import replace

from mcp_specproxy.engine.records import CallRecord, Loss, SpeculationRecord, Status
from mcp_specproxy.engine.scheduler import Scheduler
from mcp_specproxy.engine.states import RealCall, SpeculativeCall
from mcp_specproxy.policy.decision import AllowedGuess

# Clients send parallel calls within milliseconds, and a hit can be answered before the next one arrives.
TOGETHER_S = 0.005
# Against the savings of a tool that is quicker than this, one hiccup of the machine would outweigh all.
QUICK_S = 0.1


class Savings:
    """The time that hits save on the clock, where calls that overlap are not counted twice."""

    def __init__(self) -> None:
        self._in_flight = 0
        self._last_start = -math.inf
        self._actual_end = -math.inf
        self._direct_end = -math.inf
        self._credited = 0.0

    def started(self, now: float) -> None:
        if not self._in_flight and now - self._last_start > TOGETHER_S:
            self._actual_end = now
            self._direct_end = now
            self._credited = 0.0
        self._in_flight += 1
        self._last_start = now

    def ended(self, now: float, hidden: float) -> float:
        """What this call adds to the saving of its batch."""
        self._in_flight -= 1
        self._actual_end = now
        self._direct_end = max(self._direct_end, now + hidden)
        share = self._direct_end - self._actual_end - self._credited
        self._credited += share
        return share


class Accounting:
    """Makes records of finished calls and speculations, and notes their gain or cost in the track record."""

    def __init__(self, scheduler: Scheduler, *, shadow: bool) -> None:
        self._scheduler = scheduler
        self._record = scheduler.record
        self._shadow = shadow
        self._savings = Savings()
        self._suspect: str | None = None
        """The predictor that launched last. Time that a real call loses is charged to it in full."""

    def call_started(self, now: float, allowed: AllowedGuess | None) -> None:
        """`allowed` is the current guess at this call. A predictor out of favour earns its way back by it."""
        if allowed and not self._scheduler.pays(allowed.guess.predictor):
            saved = self._record.timings.duration(allowed.decision.subject) * allowed.guess.probability
            self._record.bandit.note(allowed.guess.predictor, saved=saved)
        self._savings.started(now)
        self._scheduler.close_window(now)

    def speculation_sent(self, speculation: SpeculativeCall) -> None:
        self._suspect = speculation.allowed.guess.predictor

    def speculation_ended(self, now: float, speculation: SpeculativeCall, running: int) -> None:
        """`running` counts the conversation's speculations in flight, with this one."""
        record = self._record
        usual = record.timings.measured(speculation.subject)
        if usual is not None and speculation.sent is not None and not speculation.sandboxed:
            at_the_limit = running >= self._scheduler.width(now)
            record.width.ran(now - speculation.sent, usual, at_the_limit=at_the_limit)
        record.contention.ended(now, speculation)
        if record.second_instance and not speculation.sandboxed:
            record.timings.took(speculation.subject, now - speculation.started)

    def call_ended(self, now: float, real: RealCall, *, cancelled: bool) -> CallRecord:
        record = self._record
        speculation = real.speculation
        hidden = 0.0
        slowed = 0.0 if real.forwarded is None else real.forwarded - real.started
        if cancelled:
            record.contention.abandoned(now, real)
        else:
            slowed += self._slowdown(now, real)
        if speculation and (real.miss in (None, "shadow") or real.is_compared):
            gain = self._gain(now, real, speculation)
            record.bandit.note(speculation.allowed.guess.predictor, saved=max(0.0, gain))
            record.load.saved(now, gain)
            if not real.is_compared:
                hidden = max(0.0, gain)
                slowed += max(0.0, -gain)
        near = real.match.near if real.match else None
        return CallRecord(
            call_id=real.id,
            call=real.call,
            decision=real.decision,
            started=real.started,
            ended=now,
            miss=real.miss,
            speculation_id=speculation.id if speculation else None,
            hidden_s=hidden,
            saved_s=self._savings.ended(now, hidden),
            slowed_s=slowed,
            status=_status(real, cancelled),
            lossy=real.miss is None and near is not None and near.is_lossy,
            detail=real.detail,
        )

    def speculation_settled(
        self, now: float, speculation: SpeculativeCall, loss: Loss | None
    ) -> SpeculationRecord:
        record = self._record
        allowed = speculation.allowed
        claim = speculation.claim
        ended = now if speculation.ended is None else min(now, speculation.ended)
        duration = ended - speculation.started
        was_never_asked_for = loss is not None and claim is None
        if was_never_asked_for and speculation.was_shown:
            loss = "shown"
            record.bandit.note(allowed.guess.predictor, saved=allowed.guess.probability * duration)
        elif was_never_asked_for and allowed.decision.eligible:
            cost = self._scheduler.cost(duration, allowed.decision.price)
            record.bandit.note(allowed.guess.predictor, cost=cost)
        return SpeculationRecord(
            speculation_id=speculation.id,
            guess=allowed.guess,
            decision=allowed.decision,
            sends=allowed.sends,
            started=speculation.started,
            ended=ended,
            settled=now,
            loss=loss,
            call_id=claim.id if claim else None,
            shadow=self._shadow,
            detail=speculation.detail,
        )

    def _slowdown(self, now: float, real: RealCall) -> float:
        """Note how much longer than usual a real call has taken beside speculations, and return that."""
        slowdown = self._record.contention.ended(now, real)
        if slowdown is None:
            return 0.0
        speculation = real.speculation
        if real.is_compared and speculation and speculation.ended is not None:
            # The same call has just been timed. If that was slow too, its arguments are the cause.
            own_time = min(slowdown.actual, speculation.ended - speculation.started)
            slowdown = replace(slowdown, usual=max(slowdown.usual, own_time))
        self._record.load.saw(now, slowdown)
        if self._suspect and slowdown.seconds > 0 and slowdown.usual > QUICK_S:
            self._record.bandit.note(self._suspect, cost=slowdown.seconds)
        return max(0.0, slowdown.seconds)

    def _gain(self, now: float, real: RealCall, speculation: SpeculativeCall) -> float:
        """What the hit hid, or would have. Negative if the real call alone would have been quicker."""
        waited = now - real.started
        ended = speculation.ended or now
        duration = waited if real.miss else ended - speculation.started
        hidden = min(duration, real.started - speculation.started)
        if not speculation.sandboxed:
            return hidden - speculation.overhead
        if real.miss:
            return hidden
        promoting = now - max(real.started, ended)
        net = hidden - speculation.overhead - promoting
        # A sandbox gives way to other work, so its own duration overstates the real call's.
        usual = self._record.timings.measured(real.decision.subject)
        if not usual:
            return net
        # A command may just have grown slower. Joining it can have lost only what the sandbox added.
        return min(net, max(usual - waited, 0.0))


def _status(real: RealCall, cancelled: bool) -> Status:
    if real.result is None:
        return "cancelled" if cancelled else "protocol_error"
    return "tool_error" if real.result.get("isError") else "ok"
