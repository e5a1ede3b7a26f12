"""Choosing among the current guesses, and launching those that are worth their cost."""

from collections.abc import Callable

from mcp_specproxy.engine.freshness import Doubt, is_covered
from mcp_specproxy.engine.pool import SpeculationPool
from mcp_specproxy.engine.records import Miss
from mcp_specproxy.engine.scheduler import Awaited, Bid
from mcp_specproxy.engine.states import Launch, SpeculativeCall
from mcp_specproxy.policy.decision import AllowedGuess


class GuessLauncher:
    """Launches one conversation's guesses, the one with the most to gain first."""

    def __init__(self, pool: SpeculationPool) -> None:
        self._pool = pool
        self.awaited: dict[str, Awaited] = {}
        """By key, the guesses whose results somebody is already waiting for."""
        self.saves_more: Callable[[], bool] = lambda: False
        """Whether a result can save more than its call's own time, so that even a quick tool's may pay."""
        self.look_again: float | None = None
        """When the guesses that were refused are to be weighed again."""

    def launch(self, now: float) -> None:
        pool = self._pool
        self.look_again = None
        pool.freshness.timer.start(now)
        if pool.suspended:
            return
        guesses = self._open_guesses(now)
        if guesses:
            self.look_again = pool.scheduler.look_again(now)
        while best := self._best(now, guesses):
            if best.guess.gain_s and not self._free_a_fork(now):
                pool.guesses.refused(best.decision.key, "busy")
                break
            del guesses[best.decision.key]
            self._start(now, best)

    def doubt(self, now: float, allowed: AllowedGuess) -> Doubt | None:
        """Why a guess that was launched now could not be served."""
        pool = self._pool
        if is_covered(allowed):
            return None
        if doubt := pool.freshness.doubt_about_call(now, allowed.guess.call, allowed.decision):
            return doubt
        return None if pool.real_calls else pool.freshness.doubt_about_moment(now)

    def could_pay(self) -> bool:
        """Whether any tool that may run ahead is slow enough to be worth guessing."""
        policy = self._pool.policy
        # A sandboxed command is timed under its own name. Its tool's time is that of the other commands.
        if policy.settings.uses_sandbox or self.saves_more():
            return True
        duration = self._pool.record.timings.duration
        return any(duration(tool) > policy.settings.min_duration for tool in policy.eligible)

    def effort(self, now: float, predictor: str) -> float:
        """How hard to ask a predictor that costs something, from 0 (not at all) to 1."""
        pool = self._pool
        if pool.suspended == "paused" or pool.freshness.doubt_about_moment(now) == "typing":
            return 0.0
        if not self.could_pay():
            return 0.0
        return pool.scheduler.effort(now, predictor)

    def _open_guesses(self, now: float) -> dict[str, AllowedGuess]:
        """By key, the current guesses that are not under way, and that could be served."""
        pool = self._pool
        under_way = {real.decision.key for real in pool.real_calls.values()} | pool.unclaimed.keys()
        guesses = {}
        for key, allowed in pool.guesses.current().items():
            if key in under_way or pool.is_being_written(allowed.decision):
                continue
            if doubt := self.doubt(now, allowed):
                pool.guesses.refused(key, doubt)
            else:
                guesses[key] = allowed
        return guesses

    def _best(self, now: float, guesses: dict[str, AllowedGuess]) -> AllowedGuess | None:
        """The guess with the most to gain. Those that are refused are removed from `guesses`."""
        pool = self._pool
        running = [
            speculation
            for speculation in pool.speculations.values()
            if not speculation.joined and (speculation.ended is None or speculation.ended > now)
        ]
        unsent = [
            speculation.subject
            for speculation in running
            if speculation.sent is None and not speculation.sandboxed
        ]
        gains = {}
        for key, allowed in list(guesses.items()):
            gain: float | Miss
            if pool.probation.failure(now, allowed.decision):
                gain = "distrusted"
            else:
                bid = Bid(allowed, pool.guesses.chance(allowed), self.awaited.get(key))
                gain = pool.scheduler.weigh(now, bid, len(running), unsent)
            if isinstance(gain, str):
                pool.guesses.refused(key, gain)
                del guesses[key]
            else:
                gains[key] = gain
        return guesses[max(gains, key=gains.__getitem__)] if gains else None

    def _start(self, now: float, allowed: AllowedGuess) -> None:
        pool = self._pool
        decision = allowed.decision
        number = next(pool.record.speculation_ids)
        speculation = SpeculativeCall(number, allowed, now, pool.step, witnessed=decision.mode == "sandbox")
        pool.speculations[number] = speculation
        pool.unclaimed[decision.key] = speculation
        pool.guesses.take_fate(decision.key)
        pool.record.allowance.spend(now, decision, number, asked_for=False)
        if pool.shadow:
            speculation.sent = now
            speculation.ended = now + pool.record.timings.duration(decision.subject)
            speculation.witnessed = False
            pool.evict(now)
        else:
            pool.commands.append(Launch(speculation))

    def _free_a_fork(self, now: float) -> bool:
        """Whether there is a fork for another run, if need be that of a result that nobody expects now."""
        pool = self._pool
        forked = [speculation for speculation in pool.speculations.values() if speculation.sandboxed]
        if len(forked) < pool.policy.settings.sandbox.max_forks:
            return True
        current = pool.guesses.current()
        spare = [
            speculation
            for speculation in forked
            if speculation.claim is None and speculation.decision.key not in current
        ]
        if not spare:
            return False
        pool.settle(now, min(spare, key=lambda speculation: speculation.allowed.guess.probability), "evicted")
        return True
