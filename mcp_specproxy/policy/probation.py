"""Probation: a tool's guesses are compared with real answers before any is served."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.syntax import matches_any
from mcp_specproxy.policy.decision import Decision

# A failed check may only mean that someone else wrote at that moment, so the tool gets another chance.
RETRY_AFTER_S = 24 * 3600
# Even a clock passes a check within one tick, so a pass covers only results up to this many times as old.
AGE_MARGIN = 4
AGE_ALWAYS_COVERED_S = 1.0
MAX_ANSWERS = 256


def _comparable(result: JsonObject, volatile: Sequence[str]) -> str:
    """A result as text to compare, without `_meta` and volatile fields."""
    answer = {key: value for key, value in result.items() if key != "_meta"}
    return json.dumps(_without(answer, volatile) if volatile else answer, sort_keys=True)


def same_answer(speculated: JsonObject, real: JsonObject, volatile: Sequence[str]) -> bool:
    """Whether two results are equal apart from `_meta` and volatile fields."""
    return _comparable(speculated, volatile) == _comparable(real, volatile)


def _without(value: Any, volatile: Sequence[str]) -> Any:
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            value = json.loads(value)
        except ValueError:
            return value
    if isinstance(value, dict):
        return {k: _without(v, volatile) for k, v in value.items() if not matches_any(k, volatile)}
    return [_without(item, volatile) for item in value] if isinstance(value, list) else value


@dataclass(frozen=True, slots=True)
class Verdict:
    """How one definition of a tool has done in its checks: its passes so far, or why it failed."""

    subject: str
    definition: str
    at: float
    passes: int = 0
    age: float = 0.0
    """The age of the oldest speculation that passed."""
    failure: str | None = None


class Probation:
    """Keeps the verdicts, and says when a would-be hit must be checked against the real call."""

    def __init__(self, random: Random, verdicts: dict[tuple[str, str], Verdict] | None = None) -> None:
        """Conversations may share their `verdicts`. Answers depend on the user, and are never shared."""
        self._random = random
        self._verdicts = {} if verdicts is None else verdicts
        self._answers: dict[str, int] = {}
        """By key, a hash of the first real answer since the last write."""

    def recall(self, verdicts: Iterable[Verdict]) -> None:
        """Take in stored verdicts. The newer one wins, but a failure outlasts passes until it expires."""
        for verdict in verdicts:
            known = self._verdicts.get((verdict.subject, verdict.definition))
            if known is None or known.at < verdict.at or (verdict.failure and _unexpired(verdict, known.at)):
                self._verdicts[verdict.subject, verdict.definition] = verdict

    def failure(self, now: float, decision: Decision) -> str | None:
        """Why the tool failed a check within the last day, or None."""
        return self._verdict(now, decision).failure

    def must_compare(self, now: float, decision: Decision, age: float, recheck: float) -> bool:
        """Whether a result of this age needs a check. `recheck` is the share that is checked at random."""
        verdict = self._verdict(now, decision, decision.family)
        too_old = decision.comparisons and age > max(AGE_ALWAYS_COVERED_S, AGE_MARGIN * verdict.age)
        return bool(verdict.passes < decision.comparisons or too_old or self._random.random() < recheck)

    def passed(self, now: float, decision: Decision, age: float) -> Verdict:
        """Record a passed check of a result of this age, and return the verdict to store."""
        old = self._verdict(now, decision, decision.family)
        if old.failure:
            return old
        return self._keep(Verdict(old.subject, old.definition, now, old.passes + 1, max(old.age, age)))

    def failed(self, now: float, decision: Decision, why: str) -> Verdict:
        """Record a failed check, and return the verdict to store."""
        return self._keep(Verdict(decision.subject, decision.definition, now, failure=why))

    def contradicts(self, decision: Decision, result: JsonObject) -> bool:
        """Record a real answer, and say whether the same call got another since the last write.

        That marks a read that consumes what it returns, such as a queue's.
        """
        if decision.mode != "full" or not decision.comparisons or result.get("isError"):
            return False
        answer = hash(_comparable(result, decision.volatile))
        if len(self._answers) >= MAX_ANSWERS:
            del self._answers[next(iter(self._answers))]
        return self._answers.setdefault(decision.key, answer) != answer

    def has_answer(self, decision: Decision) -> bool:
        """Whether `contradicts` has an earlier answer to this call to compare with."""
        return decision.key in self._answers

    def forget_answers(self) -> None:
        """Forget the real answers so far, as a write may have changed any."""
        self._answers.clear()

    def _verdict(self, now: float, decision: Decision, family: str = "") -> Verdict:
        subject = family or decision.subject
        verdict = self._verdicts.get((subject, decision.definition))
        if verdict is None or (verdict.failure and not _unexpired(verdict, now)):
            return Verdict(subject, decision.definition, now)
        return verdict

    def _keep(self, verdict: Verdict) -> Verdict:
        self._verdicts[verdict.subject, verdict.definition] = verdict
        return verdict


def _unexpired(failure: Verdict, now: float) -> bool:
    return now - failure.at < RETRY_AFTER_S
