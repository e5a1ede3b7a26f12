"""What a model's answers are worth: probabilities from their votes, and from how earlier ones turned out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from mcp_specproxy.engine.guesses import LONG_SHOT

Kind: TypeAlias = Literal["new", "repeat", "invented", "ahead"]
"""A guess is new, repeats a call, has a made-up id, or looks past what is still to come."""
Outcomes: TypeAlias = dict[str, tuple[float, float]]
"""By `Kind`: the hits beyond those that the quick predictors expected, and a perfect model's.

Under `PASSED_OVER`: the hits among their long shots that the model did not name, and how many they expected.
"""
PASSED_OVER = "passed over"

# Hits per unit of agreement before anything is known. Small models often echo the call that was just made,
# or fill an id with a placeholder.
PRIOR_RELIABILITY = {"new": 0.8, "repeat": 0.1, "invented": 0.1, "ahead": 0.45, PASSED_OVER: 0.25}
PRIOR_WEIGHT = 2.0
# Per outcome, so that about the last hundred count, and another model is soon judged on its own.
MEMORY = 0.99
# Each call of an answer has this share of the vote of the one before it.
RANK_DECAY = 0.65
# Counted as extra samples that disagree, so that one sample does not look as sure as five that agree.
DISSENTING_SAMPLES = 0.5
MAX_PROBABILITY = 0.95
# A guess that none of this many calls has matched is a miss.
CALLS_UNTIL_MISS = 4
MAX_CALLS_REMEMBERED = 256


@dataclass(slots=True)
class _PendingGuess:
    account: str
    """Its key in `Outcomes`."""
    expected: float
    """The part of a hit that is not to the account's credit."""
    possible: float
    calls_left: int = CALLS_UNTIL_MISS


class Agreement:
    """Turns the votes of several answers into probabilities, and learns how reliable each `Kind` is.

    Calls are identified by their keys. `outcomes` is added to, and may be shared with other conversations.
    """

    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes = outcomes
        self._pending: dict[str, _PendingGuess] = {}
        self._recent_calls: list[str] = []

    def reliability(self, account: str) -> float:
        """Hits per possible hit. For a `Kind`, the share of the doubt that full agreement removes."""
        gained, possible = self._outcomes.get(account, (0.0, 0.0))
        return max(0.0, PRIOR_RELIABILITY[account] * PRIOR_WEIGHT + gained) / (PRIOR_WEIGHT + possible)

    def asked(self, bases: Mapping[str, float]) -> None:
        """Record a question. Long shots count as passed over until an answer names them, if one comes."""
        for key, base in bases.items():
            if base < LONG_SHOT:
                self._pending.setdefault(key, _PendingGuess(PASSED_OVER, 0.0, base))

    def rate(
        self, answers: Sequence[Sequence[str]], kinds: Mapping[str, Kind], bases: Mapping[str, float]
    ) -> dict[str, float]:
        """Give a probability to each call in the answers, likeliest first.

        Each answer lists its calls in rank order. `bases` has the quick predictors' probabilities.
        """
        votes: dict[str, float] = {}
        for answer in answers:
            for rank, key in enumerate(answer):
                votes[key] = votes.get(key, 0) + RANK_DECAY**rank
        rated = {}
        for key, vote in votes.items():
            kind = "repeat" if key in self._recent_calls else kinds[key]
            base = bases.get(key, 0.0)
            possible = (1 - base) * vote / (len(answers) + DISSENTING_SAMPLES)
            self._pending[key] = _PendingGuess(kind, base, possible)
            rated[key] = min(base + possible * self.reliability(kind), MAX_PROBABILITY)
        return dict(sorted(rated.items(), key=lambda item: -item[1]))

    def called(self, key: str) -> None:
        """Record a real call: a hit for its own guess, and one call closer to a miss for the others."""
        self._recent_calls = [*self._recent_calls[-MAX_CALLS_REMEMBERED:], key]
        for guessed, pending in list(self._pending.items()):
            pending.calls_left -= 1
            if guessed == key or not pending.calls_left:
                self._settle(guessed, hit=guessed == key)

    def barrier(self) -> None:
        """Record a write or the session's end, which makes every pending guess a miss."""
        self._recent_calls = []
        for key in list(self._pending):
            self._settle(key, hit=False)

    def _settle(self, key: str, *, hit: bool) -> None:
        pending = self._pending.pop(key)
        gained, possible = self._outcomes.get(pending.account, (0.0, 0.0))
        self._outcomes[pending.account] = (
            gained * MEMORY + (1 if hit else 0) - pending.expected,
            possible * MEMORY + pending.possible,
        )
