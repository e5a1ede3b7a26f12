"""An online logistic model, and the prior weights that it starts from.

A feature has a weight in several tables at once, from the most general (any tool) to the most specific (this
parameter after that tool). So a general rule is learned once, and an exception only where it occurs.
"""

import json
import math
from collections.abc import Mapping, Sequence
from itertools import repeat
from operator import mul
from pathlib import Path
from typing import TypeAlias

Weight: TypeAlias = tuple[float, float]
"""A weight's mean, and the precision (inverse variance) that examples have added."""
Tables: TypeAlias = Sequence[tuple[str, float]]
"""Names of tables, each with the precision of a weight that has seen no example."""

# Precision stops growing here, so a weight can always follow a change of habit.
MAX_PRECISION = 100.0
# Smaller steps are not worth a row in the store.
MIN_STEP = 0.002
MAX_FEATURES = 1500
MAX_KEPT_SCORERS = 64

FITTED_FILE = Path(__file__).with_name("fitted.json")
FITTED: dict[str, float] = json.loads(FITTED_FILE.read_bytes())

_UNSEEN: Weight = (0.0, 0.0)


def _by_bucket(name: str, *weights: float) -> dict[str, float]:
    """The weights of a feature with numbered buckets: `name 0`, `name 1` and so on."""
    return {f"{name} {index}": weight for index, weight in enumerate(weights)}


PRIORS: dict[str, dict[str, float]] = {
    "tool": {
        "always": -2.5,
        **_by_bucket("supply", 0, 0.5, 0, 2),
        **_by_bucket("follows", -1, -0.6, 0, 0.5, 1, 1.5, 2),
        **_by_bucket("never called in", 0, -0.3, -0.6, -1, -1.5, -2, -2.5),
        **_by_bucket("supplied with others", 0.8, 0.1, 0, -0.2, -0.5, -0.8, -1),
        "named 1 True": 0.4,
        "named 2 True": 0.8,
        "called ago 0": 0.8,
        "followed in this session": 0.3,
        **_by_bucket("described", 0, 0.4, 1, 1.5),
        "described as next": 1.5,
        "opens the session": 1.5,
        "called in this task": 0.5,
        "not called in this task": -0.7,
        "called at this point": 1.2,
    },
    "value": {
        "unknown": 1.5,
        "absent": 3,
        **_by_bucket("given", 1, 1, 0.5, 0, -0.5, -1.5, -3),
        "absent again": 1,
        "absent for once": -1.5,
        "as before": 0.5,
        "result kinship same": 2,
        "result kinship qualified": 2,
        "result kinship loose": 0.7,
        "argument kinship same": 2,
        "prompt kinship same": 2,
        "prompt kinship loose": 0.7,
        "prompt kinship qualified": 1.5,
        "prompt of the sort": 1.5,
        "result of the sort": 0.7,
        "has what the tool gets True": 1.5,
        "has what the tool gets False": -2,
        "top of a search": 1,
        "a word for an id": -2,
        "a position in something else": -12,
        **_by_bucket("source share", -0.6, 0, 0.3, 0.6, 1, 1.2, 1.5),
        **_by_bucket("origin share", -1.2, -1, -0.7, 0, 0, 0.3, 0.3),
        **_by_bucket("form share", -1.5, -0.7, -0.3, 0, 0.3, 0.5, 0.7),
        **_by_bucket("result age", 0.7, 0.2, 0, 0, -0.2, -0.4, -0.6),
        **_by_bucket("result unused", 0.8, 0.2, 0, -0.2, -0.4, -0.6, -0.8),
        **_by_bucket("named in words", 0, 0.2, 1, 1.2, 1.2, 1.2, 1.2),
        "result ahead 0": 1.2,
        "in last prompt": 1,
        "in earlier prompt": 0.5,
        **_by_bucket("overlap", -0.3, 0, 0.3, 0.6),
        "result like the last used True": 0.4,
        **_by_bucket("name overlap", -0.2, 0, 0.3, 0.6),
        "linked": 0.7,
        "asked for": 1,
        "taken": -1,
        "equals another": -2,
        "result sibling True": 2,
        "argument sibling True": 0.5,
        "result of a call with it False": 1.5,
        "found with the same True": 1,
        "cues True True": 3,
        "cues True False": 1.6,
        "cues False True": 1,
        "in one record": 1.5,
        "in one record with all": 1.5,
        "swapped": 2.5,
        "written beside it": 2,
        "in a write": 0.5,
        "in the last write": 0.5,
        "absent though given lately": -3,
        "from the tool that it names": 1.5,
        "template of the session": 0.5,
    },
    "call": {
        "base": 0.6,
        "fitted": 1,
        "tool odds": 1.4,
        "argument odds": 2,
        "made": -1.5,
        "made before a write": -0.4,
        **_by_bucket("next", 0, 0, 0, 0, 0.2, 0.3, 0.3),
        **_by_bucket("result size", 0, 0, 0, 0.3, 0.4, 0.4, 0.4),
        **_by_bucket("origin share", -1, -1, -0.7, 0, 0, 0.2, 0.2),
        "never used": 0.4,
        "has what the tool gets False": -2,
        "top of a search": 1,
        # Being first says more about the very next call than about the next few.
        "result ahead 0": -0.5,
        "result unused 0": -0.4,
        "source share 0": -0.6,
        "argument kinship same": -0.6,
        "cues True False": 0.5,
        "overlap 3": 0.4,
        "likeliest, of a new tool": 0.3,
        "rules expect others": -0.6,
    },
    "timing": {"always": 1.2, "next call's share": 0.9},
}

# These weights get a higher prior precision, so they learn slowly. The guesses of a session share them and
# tend to be right or wrong together, which these weights would otherwise follow as if it were a trend.
PRECISION_FACTORS = dict.fromkeys(
    ("base", "fitted", "tool odds", "argument odds", "lead", "new", "made", "made before a write"), 6
)


def sigmoid(score: float) -> float:
    return 1 / (1 + math.exp(-max(score, -30)))


class Scorer(dict[str, float]):
    """Maps a feature to its prior plus its weights in several tables. Each sum is computed on first use."""

    def __init__(self, tables: list[dict[str, Weight]], priors: Mapping[str, float]) -> None:
        self._tables = tables
        self._priors = priors

    def __missing__(self, feature: str) -> float:
        total = self._priors.get(feature, 0.0)
        for table in self._tables:
            if feature in table:
                total += table[feature][0]
        self[feature] = total
        return total

    def score(self, features: Sequence[str]) -> float:
        """The score of features that are simply present."""
        return sum(map(self.__getitem__, features))

    def dot(self, features: Mapping[str, float]) -> float:
        """The score of features that each have an amount."""
        return float(sum(map(mul, map(self.__getitem__, features), features.values())))


class Weights:
    """The learned weights, in named tables."""

    def __init__(self) -> None:
        self.tables: dict[str, dict[str, Weight]] = {}
        """In the order in which they last learned, oldest first."""
        self.last_saved: dict[str, dict[str, Weight]] = {}
        """What each changed weight was when it was last stored."""
        self.fitted: Mapping[str, float] = FITTED
        """The weights of a guess's `traits`. They come with the package, and are not learned."""
        self._scorers: dict[str, dict[Tables, Scorer]] = {}
        """By general table, the scorers made since it last changed. They remember their sums."""

    def put(self, name: str, table: dict[str, Weight] | None) -> None:
        """Replace a table with one that counts as stored, or drop it."""
        if table is None:
            del self.tables[name]
        else:
            self.tables[name] = table
        self.last_saved.pop(name, None)
        self._scorers.clear()

    def fitted_score(self, traits: Mapping[str, float]) -> float:
        """The score of a guess's traits under the fitted weights."""
        return float(sum(map(mul, map(self.fitted.get, traits, repeat(0)), traits.values())))

    def scorer(self, tables: Tables) -> Scorer:
        """A scorer over these tables. The first is the general one, and its name selects the priors."""
        general = tables[0][0]
        key = tuple(tables)
        kept = self._scorers.setdefault(general, {})
        if key not in kept or len(kept[key]) > MAX_FEATURES:
            if len(kept) >= MAX_KEPT_SCORERS:
                kept.clear()
            kept[key] = Scorer([self.tables[name] for name, _ in key if name in self.tables], PRIORS[general])
        return kept[key]

    def learn_outcome(self, tables: Tables, features: Mapping[str, float], happened: bool) -> None:
        """Learn from one yes-or-no example."""
        score = self.scorer(tables).dot(features)
        sign = 1 if happened else -1
        self.update(tables, {name: sign * amount for name, amount in features.items()}, sign * score)

    def update(self, tables: Tables, gradient: Mapping[str, float], log_odds: float) -> None:
        """Raise the odds of an event that happened. It had `log_odds`, whose gradient is `gradient`."""
        if sigmoid(-log_odds) < 2 * MIN_STEP:
            return
        self._scorers.pop(tables[0][0], None)
        for name, _ in reversed(tables):
            self.tables[name] = self.tables.pop(name, {})
        moves = []
        for name, prior in tables:
            table = self.tables[name]
            for feature, amount in gradient.items():
                weight = table.get(feature, _UNSEEN)
                # How far the weight moves for each unit of error: less, the more precise it is.
                gain = amount / (prior * PRECISION_FACTORS.get(feature, 1) + weight[1])
                moves.append((name, feature, amount, weight, gain))
        error = _remaining_error(log_odds, sum(amount * gain for _, _, amount, _, gain in moves))
        curvature = error * (1 - error)
        before = {name: self.last_saved.setdefault(name, {}) for name, _ in tables}
        for name, feature, amount, weight, gain in moves:
            if weight is not _UNSEEN or abs(error * gain) >= MIN_STEP:
                before[name].setdefault(feature, weight)
                precision = weight[1] + curvature * amount * amount
                if precision > MAX_PRECISION:
                    precision = MAX_PRECISION
                self.tables[name][feature] = (weight[0] + error * gain, precision)
        for name, _ in tables:
            if len(self.tables[name]) > MAX_FEATURES:
                self.tables[name] = trim_weights(self.tables[name])
                self.last_saved[name] = {f: w for f, w in before[name].items() if f in self.tables[name]}


def _remaining_error(log_odds: float, gain: float) -> float:
    """The error after the update: solves e = sigmoid(-log_odds - e * gain), so it cannot overshoot."""
    low = 0.0
    high = sigmoid(-log_odds)
    for _ in range(10):
        middle = (low + high) / 2
        if middle < sigmoid(-log_odds - middle * gain):
            low = middle
        else:
            high = middle
    return (low + high) / 2


def trim_weights(table: dict[str, Weight]) -> dict[str, Weight]:
    """A table without its least important weights, if it has too many."""
    if len(table) <= MAX_FEATURES:
        return table
    ranked = sorted(table.items(), key=lambda item: -abs(item[1][0]) * (1 + item[1][1]))
    return dict(ranked[: MAX_FEATURES * 3 // 4])


def merge_weight(stored: Weight | None, before: Weight, now: Weight) -> Weight:
    """Add what was learned between `before` and `now` to a weight that others may have moved meanwhile.

    Evidence is added, not steps: twenty proxies that learn the same thing must not move it twenty times.
    """
    if stored is None:
        return now
    theirs = max(stored[1] - before[1], abs(stored[0] - before[0]))
    ours = max(now[1] - before[1], abs(now[0] - before[0]))
    if theirs + ours == 0:
        return now
    mean = (stored[0] * theirs + now[0] * ours) / (theirs + ours)
    return mean, min(max(stored[1] + now[1] - before[1], 0), MAX_PRECISION)
