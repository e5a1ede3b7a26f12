"""The engine, which makes every decision about speculations. It does no I/O and reads no clock.

It holds these invariants:
- It launches only guesses that policy has allowed.
- It serves a speculation at most once, for a call that matches it, within its TTL, and only if no barrier
  fell after its launch. A witnessed one needs only its witness, which the core looks at between the match
  and `real_call`; one in a sandbox needs both that and the TTL.
- It launches and serves nothing unwitnessed that `freshness.py` rules out.
- While a write is in flight it launches and matches nothing that the write bears on.
- It does not serve a failure; the real call runs. The one exception is a joined call that a write has
  overtaken: to run it again would reorder the two, so the speculation's reply is its reply.
- Every real call gets a `Forward` or a `Serve`, and every `Launch` a `Release`.

After each event its driver carries out `commands()`, and calls `tick` when `deadline()` has come.
"""

from collections.abc import Iterator, Mapping, Sequence

from mcp_specproxy.calls import Branch, Call, JsonObject, Reply
from mcp_specproxy.engine.freshness import Elsewhere
from mcp_specproxy.engine.launching import GuessLauncher
from mcp_specproxy.engine.matching import CallMatcher
from mcp_specproxy.engine.pauses import Pause
from mcp_specproxy.engine.pool import SpeculationPool
from mcp_specproxy.engine.rate_limits import QUOTA_WINDOW_S, retry_delay, wait_asked
from mcp_specproxy.engine.records import DelayRecord, Loss, PredictionRecord
from mcp_specproxy.engine.states import Command, Join, Match, RealCall, Serve, SpeculativeCall
from mcp_specproxy.engine.track_record import TrackRecord
from mcp_specproxy.engine.trust import NEEDS_INPUT, Trust
from mcp_specproxy.policy.decision import AllowedGuess, Decision
from mcp_specproxy.policy.policy import Policy


class EngineFollower:
    """Hears an engine's events, for a feature that makes decisions of its own. Override what you need."""

    def on_prompt(self, now: float) -> None:
        """The user has spoken."""

    def on_call_start(self, now: float, real: RealCall) -> None:
        """A real call has come. It is not among the pool's real calls yet."""

    def on_call_end(self, now: float, real: RealCall) -> None:
        """A real call has been answered or cancelled."""

    def on_result(self, speculation: SpeculativeCall) -> None:
        """A speculation has ended."""

    def on_reset(self) -> None:
        """The agent has written or stopped, so its next calls do not follow from what it has read."""


class Engine:
    """Decides what to launch, serve and drop for one conversation. Events go in, and `commands` come out.

    Its parts answer questions: `pool` what is under way, `matcher` what answers a call, and so on.
    """

    def __init__(
        self,
        policy: Policy,
        *,
        shadow: bool = False,
        seed: int | None = None,
        record: TrackRecord | None = None,
    ) -> None:
        """The engines on one connection share a `record`."""
        self.record = record or TrackRecord(seed)
        self.pool = SpeculationPool(policy, self.record, shadow=shadow)
        self.trust = Trust(self.pool)
        self.matcher = CallMatcher(self.pool, self.trust)
        self.launcher = GuessLauncher(self.pool)
        self.followers: list[EngineFollower] = []

    def commands(self) -> Iterator[Command]:
        """Events may be reported while iterating; their commands follow."""
        while self.pool.commands:
            yield self.pool.commands.popleft()

    # Time

    def deadline(self) -> float | None:
        pool = self.pool
        deadlines = [
            pool.deadline_of(speculation)
            for speculation in pool.speculations.values()
            if not speculation.joined
        ]
        if self.launcher.look_again is not None:
            deadlines.append(self.launcher.look_again)
        return min(deadlines, default=None)

    def tick(self, now: float) -> None:
        self.pool.expire(now)
        self.launcher.launch(now)

    def woke(self, now: float, asleep: float) -> None:
        """The proxy has been suspended for this long. That counts against the TTL of what was in flight."""
        for speculation in list(self.pool.unclaimed.values()):
            if speculation.sent is not None and speculation.ended is None:
                speculation.asleep += asleep
                if speculation.asleep >= speculation.decision.ttl and not speculation.is_timeless:
                    self.pool.settle(now, speculation, "expired")

    # Guesses and context

    def propose(self, now: float, guesses: Mapping[str, Sequence[AllowedGuess]]) -> None:
        """Replace these predictors' current guesses. They must have seen every real call so far."""
        pool = self.pool
        for predictor, theirs in guesses.items():
            pool.guesses.replace(predictor, theirs)
        current = pool.guesses.current()
        for key, speculation in list(pool.unclaimed.items()):
            guess = speculation.allowed.guess
            # A predictor that weighs its guesses repeats each one for as long as its run should go on.
            is_withdrawn = guess.gain_s and guess.predictor in guesses and key not in current
            if is_withdrawn and speculation.ended is None:
                pool.settle(now, speculation, "pruned")
        self.tick(now)

    def predicted(self, now: float, record: PredictionRecord) -> None:
        """A predictor has finished a round. What that cost goes on its account."""
        self.pool.commands.append(record)
        if record.input_tokens or record.cost:
            # Its time counts as one wasted call at most, so that a free model can pay at quick tools too.
            seconds = min(record.ended - record.started, self.record.timings.slowest())
            cost = self.pool.scheduler.cost(seconds, record.cost)
            self.record.bandit.note(record.predictor, cost=cost)

    def delayed(self, now: float, seconds: float) -> None:
        """The proxy has cost the client time that no call's record has."""
        self.pool.commands.append(DelayRecord(now, seconds))

    def prompted(self, now: float) -> None:
        """The user's pause is over, and the model's begins. The user may have acted before they spoke."""
        pool = self.pool
        if not pool.policy.settings.while_typing:
            pool.discard_unwitnessed(now, "typing")
            pool.probation.forget_answers()
        pool.freshness.prompted(now)
        pool.guesses.clear()
        for follower in self.followers:
            follower.on_prompt(now)
        if not pool.real_calls:
            pool.scheduler.open_window(now)

    def saw(self, now: float, event: Elsewhere) -> None:
        """The agent has used another connection, or one of its client's own tools."""
        if pause := self.pool.freshness.saw(event):
            self._end_pause(now, pause)
        for speculation in list(self.pool.unclaimed.values()):
            self.pool.discard_if_doubted(now, speculation)

    # Speculations. Reports on one that has been released are ignored.

    def sent(self, now: float, speculation: SpeculativeCall, *, witnessed: bool = False) -> None:
        pool = self.pool
        self.record.last_guess_sent = now
        if speculation.id not in pool.speculations:
            return
        speculation.sent = now
        speculation.witnessed |= witnessed
        speculation.elsewhere = self.record.second_instance and not speculation.sandboxed
        pool.accounting.speculation_sent(now, speculation)
        if not speculation.sandboxed and not speculation.elsewhere:
            self.record.contention.started(
                now, speculation, speculation.subject, real=False, owner=pool.scheduler
            )
        if speculation.decision.witness:
            # It may have been launched on the promise of a witness that has not proved whole.
            pool.discard_if_doubted(now, speculation)

    def replied(self, now: float, speculation: SpeculativeCall, reply: Reply) -> None:
        """A speculation has its reply, which may also be a rate limit's refusal or a request for input."""
        wait = None
        if not speculation.sandboxed:
            wait = wait_asked(reply, speculation.allowed.sends, speculation.decision)
        if wait:
            self.record.rate_limited(now, wait.seconds)
        if speculation.is_last_chance:
            self._ended(now, speculation, reply)
        elif wait:
            self.drop(now, speculation, "failed")
        elif not reply.is_final:
            self.drop(now, speculation, "needs_input")
            self.trust.distrust(now, speculation.decision, NEEDS_INPUT)
        else:
            self._ended(now, speculation, reply)

    def drop(self, now: float, speculation: SpeculativeCall, loss: Loss, detail: str = "") -> None:
        """It cannot be used, for the reason in `detail`. A real call that had joined it is forwarded."""
        speculation.detail = detail or speculation.detail
        self.pool.settle(now, speculation, loss)

    def _ended(self, now: float, speculation: SpeculativeCall, reply: Reply) -> None:
        pool = self.pool
        if speculation.id not in pool.speculations:
            return
        running = sum(other.ended is None for other in pool.speculations.values())
        speculation.ended = now
        speculation.result = reply.result
        speculation.size = reply.size
        for follower in self.followers:
            follower.on_result(speculation)
        pool.accounting.speculation_ended(now, speculation, running)
        claim = speculation.claim
        is_good = reply.result is not None and not speculation.decision.failed(reply.result)
        if claim and claim.match and speculation.joined and (is_good or speculation.is_last_chance):
            pool.commands.append(Serve(claim.id, claim.match))
        elif not is_good:
            pool.settle(now, speculation, "failed")
        elif claim and claim.result is not None:
            self.trust.compare(now, claim, claim.result)
        pool.evict(now)
        self.launcher.launch(now)

    # Real calls

    def real_call(
        self,
        now: float,
        call_id: int,
        call: Call,
        decision: Decision,
        match: Match | None,
        overhead_s: float = 0.0,
    ) -> None:
        """A real call has come. `match` is from `matcher`, and its witness has been found intact.

        `overhead_s` is what relaying it and looking at that witness have cost the client.
        """
        pool = self.pool
        real = RealCall(call_id, call, decision, now, overhead_s)
        pause = pool.freshness.timer.so_far(now)
        if match and match.speculation in self.matcher.servable(now, decision):
            self.matcher.claim(now, real, match, pause)
        else:
            self.matcher.miss(now, real)
        pool.freshness.call_started(now, call, decision)
        if real.long_pause:
            pool.discard_unwitnessed(now, "unseen")
        else:
            self._end_pause(now, pause)
        pool.step += 1
        for follower in self.followers:
            follower.on_call_start(now, real)
        pool.accounting.call_started(now, pool.guesses.current().get(decision.key))
        pool.guesses.clear()
        if decision.writes:
            self.will_write(now, decision)
        pool.real_calls[call_id] = real
        if real.miss is not None or match is None:
            pool.forward(now, real)
            return
        pool.commands.append(Join(call_id, match.speculation))
        if match.speculation.ended is not None:
            pool.commands.append(Serve(call_id, match))

    def real_replied(self, now: float, call_id: int, reply: Reply, *, can_repeat: bool) -> float | None:
        """A forwarded call has a reply. Returns the pause before it is sent again, or None to pass it on.

        A read that a rate limit has refused is sent again if recent guesses may have used up its turn.
        """
        real = self.pool.real_calls[call_id]
        wait = wait_asked(reply, real.call, real.decision)
        if wait is None:
            return None
        if real.first_refused is None:
            real.first_refused = now
            self.record.rate_limited(now, wait.seconds)
            if not can_repeat or real.decision.writes or now - self.record.last_guess_sent >= QUOTA_WINDOW_S:
                return None
        delay = retry_delay(wait, real.retries, now - real.first_refused)
        if delay:
            real.retries += 1
            self.record.load.saved(now, -delay)
        return delay

    def real_ended(
        self, now: float, call_id: int, result: JsonObject | None, *, cancelled: bool = False
    ) -> None:
        pool = self.pool
        real = pool.real_calls.pop(call_id)
        real.result = result
        pool.freshness.call_ended(now, real)
        for follower in self.followers:
            follower.on_call_end(now, real)
        if cancelled:
            real.miss = real.miss or "cancelled"
        pool.commands.append(pool.accounting.call_ended(now, real, cancelled=cancelled))
        if real.match:
            self._finish_match(now, real, real.match.speculation)
        if real.decision.writes:
            self.barrier(now, real.decision)
        elif result:
            self.trust.note_answer(now, real, result)
        has_failed = result is None or bool(result.get("isError"))
        pool.prune(now, wrong=Branch(call_id, succeeds=has_failed))
        if not pool.real_calls:
            pool.scheduler.open_window(now)

    def _finish_match(self, now: float, real: RealCall, speculation: SpeculativeCall) -> None:
        pool = self.pool
        if real.miss in (None, "shadow"):
            pool.settle(now, speculation, None)
        elif not real.is_compared:
            pool.settle(now, speculation, "unseen" if real.miss == "unseen" else "cancelled")
        elif real.result is None:
            pool.settle(now, speculation, "probation")
        elif real.result and speculation.id in pool.speculations and speculation.ended is not None:
            self.trust.compare(now, real, real.result)

    def _end_pause(self, now: float, pause: Pause) -> None:
        self.record.pauses.note(pause)
        if pause.may_hide_action:
            self.pool.discard_unwitnessed(now, "unseen")

    # Barriers

    def will_write(self, now: float, write: Decision | None = None) -> None:
        """The client's write is about to be sent. Reads that came before it must reach the server first."""
        for speculation in list(self.pool.speculations.values()):
            if speculation.joined and speculation.elsewhere and speculation.ended is None:
                self.pool.settle(now, speculation, "barrier")
        self.barrier(now, write)

    def barrier(self, now: float, write: Decision | None = None) -> None:
        """Something may have changed: what this `write` bears on, or anything."""
        pool = self.pool
        for real in pool.real_calls.values():
            real.overtaken |= write is None or write.bears_on(real.decision)
        for speculation in list(pool.speculations.values()):
            # Across a write, a comparison with the real call would prove nothing.
            survives = speculation.sandboxed or (speculation.witnessed and speculation.claim is None)
            is_reached = write is None or write.bears_on(speculation.decision)
            if is_reached and not survives and not speculation.joined:
                pool.settle(now, speculation, "barrier")
        pool.guesses.forgive_failures()
        pool.probation.forget_answers()
        if write:
            for follower in self.followers:
                follower.on_reset()

    def suspend(self, now: float, why: Loss | None) -> None:
        """Launch and serve nothing, as during another proxy's write; or with None, go on again."""
        self.pool.suspended = why
        if why == "barrier":
            self.barrier(now)
        elif why:
            self.discard_all(now, why)

    def set_policy(self, now: float, policy: Policy) -> None:
        pool = self.pool
        pool.policy = policy
        pool.scheduler.settings = policy.settings
        pool.freshness.policy = policy
        pool.guesses.clear()
        pool.discard_all(now, "tools_changed")

    def discard_all(self, now: float, loss: Loss) -> None:
        """Discard every speculation, witnessed or not, but those that a real call has joined."""
        if loss == "closed":
            for follower in self.followers:
                follower.on_reset()
        self.pool.discard_all(now, loss)
