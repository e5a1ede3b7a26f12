"""What each call saved and each speculation wasted, as records and as feedback to the scheduler."""

import math
from dataclasses import replace

from mcp_specproxy.engine.baseline import Overlaps, Run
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
        self._overlaps = Overlaps()
        self._suspect: str | None = None
        """The predictor that launched last. Time that a real call loses is charged to it in full."""

    def call_started(self, now: float, allowed: AllowedGuess | None) -> None:
        """`allowed` is the current guess at this call. A predictor out of favour earns its way back by it."""
        if allowed and not self._scheduler.pays(allowed.guess.predictor):
            saved = self._record.timings.duration(allowed.decision.subject) * allowed.guess.probability
            self._record.bandit.note(allowed.guess.predictor, saved=saved)
        self._savings.started(now)
        self._scheduler.close_window(now)

    def call_forwarded(self, now: float, real: RealCall) -> None:
        self._overlaps.started(real, Run(real.decision.subject, now, is_real=True, is_apart=False))

    def speculation_sent(self, now: float, speculation: SpeculativeCall) -> None:
        self._suspect = speculation.allowed.guess.predictor
        is_apart = speculation.sandboxed or speculation.elsewhere
        self._overlaps.started(speculation, Run(speculation.subject, now, is_real=False, is_apart=is_apart))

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
        speculation.run = self._run_ended(now, speculation, speculation.overhead)

    def call_ended(self, now: float, real: RealCall, *, cancelled: bool) -> CallRecord:
        record = self._record
        speculation = real.speculation
        hidden = 0.0
        unsure = 0.0
        slowed = real.overhead_s
        if real.forwarded is not None:
            slowed += real.forwarded - real.started
        if cancelled:
            record.contention.abandoned(now, real)
            self._overlaps.cancelled(real, now)
        else:
            slowed += self._slowdown(now, real)
        if speculation and (real.miss in (None, "shadow") or real.is_compared):
            gain, most = self._gain(now, real, speculation)
            record.bandit.note(speculation.allowed.guess.predictor, saved=max(0.0, most))
            record.load.saved(now, most)
            if not real.is_compared:
                hidden = max(0.0, gain)
                unsure = most - gain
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
            unsure_s=unsure,
            upstream_s=None if real.forwarded is None else now - real.forwarded,
            other_guesses=real.other_guesses,
        )

    def speculation_settled(
        self, now: float, speculation: SpeculativeCall, loss: Loss | None
    ) -> SpeculationRecord:
        record = self._record
        allowed = speculation.allowed
        claim = speculation.claim
        ended = now if speculation.ended is None else min(now, speculation.ended)
        duration = ended - speculation.started
        # Many servers go on working on a cancelled call. A sandbox is killed.
        expected_end = speculation.started + record.timings.duration(speculation.subject)
        self._overlaps.cancelled(speculation, now if speculation.sandboxed else max(now, expected_end))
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

    def _run_ended(self, now: float, token: RealCall | SpeculativeCall, overhead: float = 0.0) -> Run | None:
        run = self._overlaps.ended(now, token)
        if run:
            run.seconds = max(0.0, run.seconds - overhead)
            self._record.baseline.note(run)
        return run

    def _slowdown(self, now: float, real: RealCall) -> float:
        """How much longer a forwarded call has taken than it would have without the proxy."""
        run = self._run_ended(now, real)
        alone = self._record.baseline.alone_s(run) if run else None
        if alone is not None and real.is_compared and real.speculation and real.speculation.run:
            # The same call has just been timed. If that was slow too, its arguments are the cause.
            alone = max(alone, 0.0 if real.speculation.sandboxed else real.speculation.run.seconds)
        by_own_guesses = 0.0 if run is None or alone is None else run.seconds - alone
        return max(by_own_guesses, self._note_load(now, real))

    def _note_load(self, now: float, real: RealCall) -> float:
        """Tell the scheduler of a call that was slow beside speculations.

        Returns the part of the delay that other conversations' speculations are to blame for.
        """
        slowdown = self._record.contention.ended(now, real)
        if slowdown is None:
            return 0.0
        speculation = real.speculation
        if real.is_compared and speculation and speculation.ended is not None:
            own_time = min(slowdown.actual, speculation.ended - speculation.started)
            slowdown = replace(slowdown, usual=max(slowdown.usual, own_time))
        self._record.load.saw(now, slowdown)
        if self._suspect and slowdown.seconds > 0 and slowdown.usual > QUICK_S:
            self._record.bandit.note(self._suspect, cost=slowdown.seconds)
        return max(0.0, slowdown.seconds) if slowdown.shared_by > 1 else 0.0

    def _gain(self, now: float, real: RealCall, speculation: SpeculativeCall) -> tuple[float, float]:
        """The least and the most that the hit hid, or would have. Negative if the call alone was quicker."""
        waited = now - real.started
        head_start = real.started - speculation.started
        run = speculation.run
        if real.miss or run is None:
            would_hide = min(waited, head_start)
            return would_hide, would_hide
        by_own_time = run.seconds - waited
        alone = self._record.baseline.alone_s(run)
        if alone is None:
            least = max(run.fair_share_s - waited, min(0.0, by_own_time))
            return least, by_own_time
        gain = alone - waited
        if speculation.sandboxed and gain < -alone:
            # So long a wait may as well mean that the command has grown slower, which only a real run shows.
            return min(-alone, by_own_time), by_own_time
        return gain, gain


def _status(real: RealCall, cancelled: bool) -> Status:
    if real.result is None:
        return "cancelled" if cancelled else "protocol_error"
    return "tool_error" if real.result.get("isError") else "ok"
