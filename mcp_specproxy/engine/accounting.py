"""What each call saved and each speculation wasted, as records and as feedback to the scheduler."""

import math
from dataclasses import replace

from mcp_specproxy.engine.records import CallRecord, Loss, SpeculationRecord, Status
from mcp_specproxy.engine.scheduler import Scheduler
from mcp_specproxy.engine.states import RealCall, Speculation
from mcp_specproxy.policy.decision import AllowedGuess

# Clients send parallel calls within milliseconds, and a hit can be answered before the next one arrives.
TOGETHER_S = 0.005

QUICK_S = 0.1


class Savings:
    """The time that hits save on the clock, where calls that overlap are not counted twice."""

    def __init__(self) -> None:
        self._in_flight = 0
        self._last_start = self._actual_end = self._direct_end = -math.inf
        self._credited = 0.0

    def started(self, now: float) -> None:
        if not self._in_flight and now - self._last_start > TOGETHER_S:
            self._actual_end = self._direct_end = now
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
    """Makes records of finished calls and speculations, and tells the scheduler their gain or cost."""

    def __init__(self, scheduler: Scheduler, *, shadow: bool) -> None:
        self._scheduler = scheduler
        self._shadow = shadow
        self._savings = Savings()
        self._suspect: str | None = None

    def call_started(self, now: float, allowed: AllowedGuess | None) -> None:
        """`allowed` is the current guess at this call. A predictor out of favour earns its way back by it."""
        if allowed and not self._scheduler.pays(allowed.guess.predictor):
            saved = self._scheduler.timings.duration(allowed.decision.subject) * allowed.guess.probability
            self._scheduler.bandit.note(allowed.guess.predictor, saved=saved)
        self._savings.started(now)
        self._scheduler.close_window(now)

    def speculation_sent(self, speculation: Speculation) -> None:
        """Time that a real call loses is charged, in full, to the predictor that launched last."""
        self._suspect = speculation.allowed.guess.predictor
        if not speculation.sandboxed:
            self._scheduler.record.breadth.unsettled.add(speculation.id)

    def speculation_ended(self, now: float, speculation: Speculation, running: int) -> None:
        """`running` counts the conversation's speculations in flight, with this one."""
        scheduler = self._scheduler
        usual = scheduler.timings.measured(speculation.subject)
        if usual is not None and speculation.sent is not None and not speculation.sandboxed:
            at_the_limit = running >= scheduler.width(now)
            scheduler.record.breadth.ran(now - speculation.sent, usual, at_the_limit=at_the_limit)
        scheduler.contention.ended(now, speculation)

    def call_ended(self, now: float, real: RealCall, *, cancelled: bool) -> CallRecord:
        scheduler = self._scheduler
        speculation = real.speculation
        hidden = 0.0
        slowed = 0.0 if real.forwarded is None else real.forwarded - real.started
        if cancelled:
            scheduler.contention.abandoned(now, real)
        elif slowdown := scheduler.contention.ended(now, real):
            if real.is_compared and speculation and speculation.ended is not None:
                # The same call has just been timed. If that was slow too, its arguments are the cause.
                own_time = min(slowdown.actual, speculation.ended - speculation.started)
                slowdown = replace(slowdown, usual=max(slowdown.usual, own_time))
            scheduler.load.saw(now, slowdown)
            slowed += max(0.0, slowdown.seconds)
            # Against the savings of a very quick tool, one hiccup of the machine would outweigh all.
            if self._suspect and slowdown.seconds > 0 and slowdown.usual > QUICK_S:
                scheduler.bandit.note(self._suspect, cost=slowdown.seconds)
        if speculation and (real.miss in (None, "shadow") or real.is_compared):
            gain = self._gain(now, real, speculation)
            scheduler.bandit.note(speculation.allowed.guess.predictor, saved=max(0.0, gain))
            scheduler.load.saved(now, gain)
            if not real.is_compared:
                hidden = max(0.0, gain)
                slowed = slowed + max(0.0, -gain)
        if real.decision.eligible and real.decision.mode == "full":
            scheduler.record.breadth.read(was_guessed=speculation is not None)
        return CallRecord(
            real.id,
            real.call,
            real.decision,
            real.started,
            now,
            real.miss,
            speculation.id if speculation else None,
            hidden,
            self._savings.ended(now, hidden),
            slowed,
            _status(real, cancelled),
            lossy=bool(
                speculation
                and real.miss is None
                and speculation.decision.key != real.decision.key
                and not speculation.has_more_than(real.decision)
            ),
            detail=real.detail,
        )

    def speculation_settled(
        self, now: float, speculation: Speculation, loss: Loss | None
    ) -> SpeculationRecord:
        allowed = speculation.allowed
        claim = speculation.claim
        self._scheduler.record.breadth.unsettled.discard(speculation.id)
        ended = now if speculation.ended is None else min(now, speculation.ended)
        if loss and speculation.is_attached and claim is None:
            loss = "attached"
            saved = allowed.guess.probability * (ended - speculation.started)
            self._scheduler.bandit.note(allowed.guess.predictor, saved=saved)
            self._scheduler.record.breadth.read(was_guessed=True)
        elif loss and claim is None and allowed.decision.eligible:
            cost = self._scheduler.cost(ended - speculation.started, allowed.decision.price)
            self._scheduler.bandit.note(allowed.guess.predictor, cost=cost)
            if not speculation.sandboxed:
                self._scheduler.record.breadth.unused()
        return SpeculationRecord(
            speculation.id,
            allowed.guess,
            allowed.decision,
            allowed.sends,
            speculation.started,
            ended,
            now,
            loss,
            claim.id if claim else None,
            self._shadow,
            speculation.detail,
        )

    def _gain(self, now: float, real: RealCall, speculation: Speculation) -> float:
        """What the hit hid, or would have. Negative if the real call alone would have been quicker."""
        waited = now - real.started
        duration = waited if real.miss else (speculation.ended or now) - speculation.started
        hidden = min(duration, real.started - speculation.started)
        # A sandbox gives way to other work, so its own duration overstates the real call's.
        usual = self._scheduler.timings.measured(real.decision.subject)
        if not speculation.sandboxed:
            return hidden - speculation.overhead
        if real.miss:
            return hidden
        checking = now - max(real.started, speculation.ended or now)
        net = hidden - speculation.overhead - checking
        if not usual:
            return net
        # A command may just have grown slower. Joining it can have lost only what the sandbox added.
        return min(net, max(usual - waited, 0.0))


def _status(real: RealCall, cancelled: bool) -> Status:
    if real.result is None:
        return "cancelled" if cancelled else "protocol_error"
    return "tool_error" if real.result.get("isError") else "ok"
