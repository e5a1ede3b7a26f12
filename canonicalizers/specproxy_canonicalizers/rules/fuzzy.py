"""The `fuzzy` rule. It leaves the key alone: similar texts are compared only after the key has missed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from specproxy_canonicalizers.fuzzy.guard import FILLERS, may_match, words
from specproxy_canonicalizers.fuzzy.meaning import DEFAULT_MODEL, meaning_of
from specproxy_canonicalizers.rules.interface import Context, choice

# A real call waits for the comparison; and the model would not read the end of a longer text.
MAX_TEXT_CHARS = 300
DEFAULT_THRESHOLDS = {"spelling": 0.9, "meaning": 0.95}


@dataclass(frozen=True, slots=True)
class Matcher:
    """The `fuzzy` rule for one argument. As a rewrite it changes nothing; `score` compares two texts."""

    measure: Callable[[str, str], float]
    threshold: float

    def __call__(self, value: Any) -> Any:
        return value

    def score(self, text: str, other: str) -> float | None:
        """How alike two texts are, up to 1; None if they must not stand for each other."""
        if text == other:
            return 1.0
        if max(len(text), len(other)) > MAX_TEXT_CHARS or not may_match(text, other):
            return None
        score = min(self.measure(text, other), 1.0)
        return score if score >= self.threshold else None


def fuzzy(
    context: Context, by: str = "spelling", threshold: Any = None, model: str = DEFAULT_MODEL
) -> Matcher:
    """The `fuzzy` rule: texts match if they are similar enough, by `spelling` or by `meaning`."""
    by = choice("by", by, *DEFAULT_THRESHOLDS)
    if threshold is None:
        threshold = DEFAULT_THRESHOLDS[by]
    if isinstance(threshold, bool) or not isinstance(threshold, int | float) or not 0 < threshold <= 1:
        raise ValueError(f"`threshold` is a number above 0 and at most 1, not {threshold!r}")
    return Matcher(by_spelling if by == "spelling" else meaning_of(str(model)).similarity, threshold)


def by_spelling(text: str, other: str) -> float:
    """The edit similarity of the worst-matched word, as one word can change a long query's subject."""
    from rapidfuzz.distance import OSA

    ours, theirs = ({word.lower() for word in words(each)} - FILLERS for each in (text, other))
    if not ours or not theirs:
        return 0.0
    return min(
        max(OSA.normalized_similarity(word, partner) for partner in partners)
        for own, partners in ((ours, theirs), (theirs, ours))
        for word in own
    )
