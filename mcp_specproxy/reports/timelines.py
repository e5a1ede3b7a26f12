"""Laying out a conversation for drawing: its servers' calls and guesses, on one time axis."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mcp_specproxy.reports.figures import Figures
from mcp_specproxy.store.entries import ATTACHED, HIT, Entry

# A lunch break must not squeeze the work into a corner.
LONGEST_GAP_S = 10.0
MAX_ENTRIES = 400
MAX_LANES = 12
MAX_TICKS = 12
_TICK_STEPS_S = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600)


@dataclass(frozen=True, slots=True)
class Bar:
    """One entry as drawn on a timeline. `left` and `width` are percentages."""

    entry: Entry
    left: float
    width: float

    @property
    def css_class(self) -> str:
        if self.entry.kind == "call":
            return "hit" if self.entry.outcome == HIT else "miss"
        if self.entry.kind == "prediction":
            return "model"
        return "used" if self.entry.outcome in (HIT, ATTACHED) else "unused"


@dataclass(frozen=True, slots=True)
class Track:
    """One server's part of a timeline, in lanes of bars that do not overlap."""

    server: str
    figures: Figures
    real: Sequence[Sequence[Bar]]
    ahead: Sequence[Sequence[Bar]]


@dataclass(frozen=True, slots=True)
class Timeline:
    """One conversation. Its figures are of all its entries, and its bars of the last `MAX_ENTRIES`."""

    first: Entry
    seconds: float
    figures: Figures
    bars: Sequence[Bar]
    is_whole: bool
    tracks: Sequence[Track]
    ticks: Sequence[tuple[float, float]]
    """The percentage at which each stands, and the seconds since the start that it stands for."""
    breaks: Sequence[float]
    """Where a long pause was cut short."""


class _Axis:
    """Gives each time its place, with long pauses cut short."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._starts = [entries[0].started]
        """Of each stretch between long pauses."""
        self._ends = [entries[0].ended]
        self._cuts = [entries[0].started]
        """What to take off a stretch's times to draw it."""
        for entry in entries:
            gap = entry.started - self._ends[-1]
            if gap > LONGEST_GAP_S:
                self._starts.append(entry.started)
                self._ends.append(entry.ended)
                self._cuts.append(self._cuts[-1] + gap - LONGEST_GAP_S)
            self._ends[-1] = max(self._ends[-1], entry.ended)
        self._length = (self._ends[-1] - self._cuts[-1]) or 1.0

    def bar(self, entry: Entry) -> Bar:
        return Bar(entry, self._percent(entry.started), 100 * (entry.ended - entry.started) / self._length)

    def breaks(self) -> list[float]:
        return [self._percent(at) - 50 * LONGEST_GAP_S / self._length for at in self._starts[1:]]

    def ticks(self, origin: float) -> Iterator[tuple[float, float]]:
        """The start of each stretch and the round times in it, where there is room for a label."""
        step = next(
            (step for step in _TICK_STEPS_S if self._length / step <= MAX_TICKS), self._length / MAX_TICKS
        )
        free_from = 0.0
        for start, end in zip(self._starts, self._ends, strict=True):
            numbers = range(math.ceil((start - origin) / step), math.floor((end - origin) / step) + 1)
            for at in start, *(origin + number * step for number in numbers):
                if self._percent(at) >= free_from:
                    yield self._percent(at), at - origin
                    free_from = self._percent(at) + 80 / MAX_TICKS

    def _percent(self, at: float) -> float:
        return 100 * (at - self._cuts[max(0, bisect_right(self._starts, at) - 1)]) / self._length


def timelines(entries: Sequence[Entry]) -> list[Timeline]:
    """One timeline for each conversation in `entries` that has anything to draw, the newest first."""
    conversations: dict[tuple[str, bool], list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.started):
        conversations[entry.conversation, entry.shadow].append(entry)
    return [_timeline(own) for own in reversed(conversations.values()) if any(map(_is_drawn, own))]


def _is_drawn(entry: Entry) -> bool:
    return entry.kind not in ("attachment", "delay")


def _timeline(entries: Sequence[Entry]) -> Timeline:
    drawable = list(filter(_is_drawn, entries))
    drawn = drawable[-MAX_ENTRIES:]
    axis = _Axis(drawn)
    bars = list(map(axis.bar, drawn))
    first = drawable[0]
    servers = dict.fromkeys(entry.server for entry in (*drawable, *entries))
    return Timeline(
        first=first,
        seconds=max(entry.ended for entry in drawable) - first.started,
        figures=_figures(entries),
        bars=bars,
        is_whole=len(drawn) == len(drawable),
        tracks=[_track(server, entries, bars) for server in servers],
        ticks=list(axis.ticks(first.started)),
        breaks=axis.breaks(),
    )


def _track(server: str, entries: Sequence[Entry], bars: Sequence[Bar]) -> Track:
    own = [bar for bar in bars if bar.entry.server == server]
    # Used guesses come first, so that they lie next to the calls that they answered.
    used = [bar for bar in own if bar.css_class == "used"]
    others = [bar for bar in own if bar.css_class in ("unused", "model")]
    return Track(
        server,
        _figures([entry for entry in entries if entry.server == server]),
        real=_lanes([bar for bar in own if bar.entry.kind == "call"]),
        ahead=[*_lanes(used), *_lanes(others)],
    )


def _figures(entries: Sequence[Entry]) -> Figures:
    figures = Figures()
    for entry in entries:
        figures.add(entry)
    return figures


def _lanes(bars: Sequence[Bar]) -> list[list[Bar]]:
    lanes: list[list[Bar]] = []
    for bar in bars:
        free = next((lane for lane in lanes if lane[-1].entry.ended <= bar.entry.started), None)
        if free is None and len(lanes) < MAX_LANES:
            lanes.append([bar])
        else:
            (free or lanes[-1]).append(bar)
    return lanes
