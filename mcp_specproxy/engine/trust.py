"""How a tool earns and loses trust: comparing speculations with real calls, and acting on the outcome."""

from dataclasses import replace

from mcp_specproxy.calls import JsonObject, Reply
from mcp_specproxy.engine.pool import SpeculationPool
from mcp_specproxy.engine.states import Compare, Match, RealCall, SpeculativeCall
from mcp_specproxy.policy.decision import Decision
from mcp_specproxy.policy.probation import same_answer

NEEDS_INPUT = "it asks the client for input, or answers with a task"


class Trust:
    """Puts one conversation's speculations through probation, and stops guessing tools that fail it."""

    def __init__(self, pool: SpeculationPool) -> None:
        self._pool = pool

    def on_trial(self, match: Match, call: Decision) -> Decision:
        """What probation judges if this match answers this call: the tool, or its near rule."""
        trial = match.trial
        if trial is None:
            return match.speculation.decision
        comparisons = max(call.comparisons, self._pool.policy.settings.probation)
        return replace(call, subject=f"{call.subject} ({trial})", comparisons=comparisons)

    def must_compare(self, now: float, match: Match, call: Decision) -> bool:
        """Whether the real call must run although it has this match."""
        speculation = match.speculation
        return speculation.needs_comparison or self._pool.probation.must_compare(
            now, self.on_trial(match, call), speculation.age(now), self._pool.policy.settings.recheck
        )

    def compare(self, now: float, real: RealCall, result: JsonObject) -> None:
        """Compare a real call's result with its speculation's, now that both have ended."""
        match = real.match
        assert match
        if match.trial is None:
            self._pool.commands.append(Compare(match.speculation, result))
            return
        answer = match.answer(Reply(match.speculation.result)).result or {}
        self.compared(now, match.speculation, same_answer(answer, result, real.decision.volatile))

    def compared(self, now: float, speculation: SpeculativeCall, agrees: bool | None) -> None:
        """Take the outcome of a comparison. None gives no verdict."""
        pool = self._pool
        real = speculation.claim
        if speculation.id not in pool.speculations or real is None or real.match is None:
            return
        pool.settle(now, speculation, "unseen" if real.long_pause else "probation")
        if agrees is None:
            return
        on_trial = self.on_trial(real.match, real.decision)
        if real.long_pause:
            # Pauses that hide an action must not become the usual ones, however often they come.
            if agrees:
                pool.record.pauses.note(real.long_pause)
        elif agrees:
            pool.commands.append(pool.probation.passed(now, on_trial, speculation.age(real.started)))
        else:
            self.distrust(now, on_trial, "a speculation's answer differed from the real call's")

    def note_answer(self, now: float, real: RealCall, result: JsonObject) -> None:
        """Distrust a read that has given the same call two answers, with no write between them."""
        pool = self._pool
        if real.overtaken or pool.is_being_written(real.decision) or pool.suspended:
            return
        if pool.probation.contradicts(real.decision, result):
            self.distrust(now, real.decision, "it gave two answers to one call, with no write between")

    def distrust(self, now: float, decision: Decision, why: str) -> None:
        """Stop guessing this tool for a long while."""
        pool = self._pool
        if not pool.probation.failure(now, decision):
            pool.commands.append(pool.probation.failed(now, decision, why))
        for speculation in list(pool.unclaimed.values()):
            if speculation.decision.subject == decision.subject:
                pool.settle(now, speculation, "probation")

    @property
    def explains_questions(self) -> bool:
        """Whether a real call is in flight that never runs ahead, and so may ask the client for input."""
        return not all(real.decision.eligible for real in self._pool.real_calls.values())

    def input_requested(self, now: float, *, is_explained: bool = False) -> None:
        """Drop and distrust whatever may have made the server ask the client for input.

        The server does not say which call asks. `is_explained` if another conversation's real call may.
        """
        pool = self._pool
        suspects = pool.at_the_server()
        decisions = [real.decision for real in pool.real_calls.values()]
        decisions += [speculation.decision for speculation in suspects]
        for speculation in suspects:
            if speculation.claim is None:
                pool.settle(now, speculation, "needs_input")
        if not is_explained and not self.explains_questions:
            for decision in decisions:
                self.distrust(now, decision, NEEDS_INPUT)
