"""What a call would have taken without the proxy, which is what its saving or slowdown is counted from.

A run that had the server to itself shows that time. A run beside a guess, in a sandbox or on a second
instance is *disturbed*, and may have taken longer. Its own time counts only while the tool's disturbed runs
are no slower than its undisturbed ones. Otherwise the tool's usual time does. If it has hardly run
undisturbed, runs beside more and fewer others are compared.
"""

import math
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import starmap
from statistics import fmean, linear_regression
from typing import NamedTuple

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import JsonObject

MAX_SUBJECTS = 200
SAMPLES_KEPT = 32
SAMPLES_STORED = 12
# Fewer undisturbed runs show no spread, so any difference is put down to the disturbance.
ENOUGH_SAMPLES = 3
# The standard errors by which disturbed runs must be slower.
SIGNIFICANT = 2.0
# Sharing a smaller part of a run with others changes next to nothing.
NEGLIGIBLE_SHARE = 0.05
# Where no run was alone, the crowds must differ by this much to show what a crowd does.
LEAST_CONTRAST = 0.5
# Taking turns gives 1. A limit there would cut off only the errors that claim less.
MOST_GROWTH = 2.0


@dataclass(slots=True, eq=False)
class Run:
    """One execution of a real call or a speculation."""

    subject: str
    started: float
    is_real: bool
    is_apart: bool
    """It runs in a sandbox or on a second instance, where caches may be cold and its priority low."""
    seconds: float = 0.0
    shared_s: float = 0.0
    """Its overlaps with other runs, added up. Two real calls would have overlapped without the proxy too."""
    lingers_until: float = math.inf
    """If it was cancelled, when the server is expected to be done with it."""

    @property
    def crowd(self) -> float:
        """How many other runs were beside it, on average."""
        return self.shared_s / self.seconds if self.seconds > 0 else 0.0

    @property
    def is_disturbed(self) -> bool:
        return self.is_apart or self.crowd > NEGLIGIBLE_SHARE

    @property
    def fair_share_s(self) -> float:
        """What it would have taken alone, if it and the runs beside it had to take turns."""
        return self.seconds / (1 + self.crowd)


class Overlaps:
    """Follows one conversation's runs, and adds up for how long each has overlapped others."""

    def __init__(self) -> None:
        self._runs: dict[Hashable, Run] = {}

    def started(self, token: Hashable, run: Run) -> None:
        self._expire(run.started)
        self._runs[token] = run

    def cancelled(self, token: Hashable, lingers_until: float) -> None:
        if run := self._runs.get(token):
            run.lingers_until = lingers_until

    def ended(self, now: float, token: Hashable) -> Run | None:
        self._expire(now)
        return self._end(now, token) if token in self._runs else None

    def _expire(self, now: float) -> None:
        for token, run in list(self._runs.items()):
            if run.lingers_until <= now:
                self._end(run.lingers_until, token)

    def _end(self, at: float, token: Hashable) -> Run:
        run = self._runs.pop(token)
        run.seconds = at - run.started
        for other in self._runs.values():
            if not (run.is_real and other.is_real):
                shared = max(0.0, min(at, other.lingers_until) - max(run.started, other.started))
                run.shared_s += shared
                other.shared_s += shared
        return run


class _Sample(NamedTuple):
    seconds: float
    crowd: float
    """How many other runs were beside it, on average."""


class Baseline:
    """Each tool's recent durations, with the disturbed ones kept apart."""

    def __init__(self) -> None:
        self.is_exact = False
        """No run can slow another, as in a replay."""
        self._undisturbed: dict[str, deque[_Sample]] = {}
        self._disturbed: dict[str, deque[_Sample]] = {}

    def note(self, run: Run) -> None:
        table = self._disturbed if run.is_disturbed else self._undisturbed
        samples = table.get(run.subject) or deque(maxlen=SAMPLES_KEPT)
        if not run.is_disturbed and len(samples) == 1 and samples[0].seconds > 2 * run.seconds:
            # The first run found its caches cold.
            samples.clear()
        samples.append(_Sample(run.seconds, run.crowd))
        remember(table, run.subject, samples, MAX_SUBJECTS)

    def alone_s(self, run: Run) -> float | None:
        """How long this run's call would have taken without the proxy. None if nothing shows that."""
        if self.is_exact or not run.is_disturbed:
            return run.seconds
        undisturbed = self._undisturbed.get(run.subject, ())
        disturbed = self._disturbed.get(run.subject) or [_Sample(run.seconds, run.crowd)]
        growth = None
        if not undisturbed or (len(undisturbed) < ENOUGH_SAMPLES and not run.is_apart):
            growth = _growth_with_crowd([*undisturbed, *disturbed])
        if growth is not None:
            usual = run.seconds / (1 + growth * run.crowd)
        elif undisturbed:
            usual = _as_if_undisturbed(run.seconds, _seconds(disturbed), _seconds(undisturbed))
        else:
            return None
        # Others can have delayed it only while they ran.
        least = 0.0 if run.is_apart else run.seconds - run.shared_s
        return min(run.seconds, max(0.0, least, usual))

    def experience(self) -> JsonObject:
        return {"undisturbed": _latest(self._undisturbed), "disturbed": _latest(self._disturbed)}

    def recall(self, experience: JsonObject) -> None:
        for name, table in (("undisturbed", self._undisturbed), ("disturbed", self._disturbed)):
            for subject, samples in experience.get(name, {}).items():
                both = deque([*starmap(_Sample, samples), *table.get(subject, ())], SAMPLES_KEPT)
                remember(table, subject, both, MAX_SUBJECTS)


def _as_if_undisturbed(seconds: float, disturbed: Sequence[float], undisturbed: Sequence[float]) -> float:
    """The time that stands among the undisturbed ones where `seconds` stands among the disturbed."""
    usual = fmean(undisturbed)
    if len(undisturbed) < ENOUGH_SAMPLES:
        return usual
    spread = _spread(undisturbed)
    slowed = fmean(disturbed)
    if slowed - usual <= SIGNIFICANT * spread * math.sqrt(1 / len(undisturbed) + 1 / len(disturbed)):
        return seconds
    return usual + (seconds - slowed) * spread / (max(spread, _spread(disturbed)) or 1.0)


def _growth_with_crowd(samples: Sequence[_Sample]) -> float | None:
    """The share by which each run beside it lengthens a run. None until crowds of different sizes show it."""
    seconds, crowds = zip(*samples, strict=True)
    if len(samples) < 2 * ENOUGH_SAMPLES or max(crowds) - min(crowds) < LEAST_CONTRAST:
        return None
    slope, alone = linear_regression(crowds, seconds)
    return MOST_GROWTH if slope >= MOST_GROWTH * alone else max(0.0, slope / alone)


def _seconds(samples: Iterable[_Sample]) -> list[float]:
    return [sample.seconds for sample in samples]


def _spread(values: Sequence[float]) -> float:
    """The standard deviation. `statistics.stdev` works in fractions, which is too slow for every call."""
    mean = fmean(values)
    return math.sqrt(sum((value - mean) ** 2 for value in values) / max(1, len(values) - 1))


def _latest(table: dict[str, deque[_Sample]]) -> JsonObject:
    return {
        subject: [[round(seconds, 4), round(crowd, 2)] for seconds, crowd in list(samples)[-SAMPLES_STORED:]]
        for subject, samples in table.items()
    }
