"""The HTML report: one page with timelines, which has no script and loads nothing."""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import jinja2

from mcp_specproxy.reports import text
from mcp_specproxy.reports.figures import Figures
from mcp_specproxy.reports.summary import Summary
from mcp_specproxy.store.entries import ATTACHED, HIT, Entry

# A lunch break must not squeeze the work into a corner.
LONGEST_GAP_S = 10.0
MAX_ENTRIES = 400
MAX_LANES = 12
MAX_DAYS = 60
DAY_S = 86400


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
class Timeline:
    """One session laid out for drawing, in lanes of real calls and lanes of work done ahead."""

    entries: Sequence[Entry]
    """All of the session's, of which the last `MAX_ENTRIES` are drawn."""
    figures: Figures
    bars: Sequence[Bar]
    real: Sequence[Sequence[Bar]]
    ahead: Sequence[Sequence[Bar]]
    breaks: Sequence[float]
    """Where a long pause was cut short."""

    @property
    def seconds(self) -> float:
        return max(entry.ended for entry in self.entries) - self.entries[0].started


def timelines(entries: Sequence[Entry]) -> list[Timeline]:
    """One timeline for each session in `entries`, the newest first."""
    sessions: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: entry.started):
        sessions[entry.session].append(entry)
    return [_timeline(session) for session in reversed(sessions.values())]


def _timeline(entries: Sequence[Entry]) -> Timeline:
    drawn = entries[-MAX_ENTRIES:]
    # For each stretch between long pauses: when it began, and what to take off its times to draw it.
    resumes = [drawn[0].started]
    cuts = [drawn[0].started]
    busy_until = drawn[0].ended
    for entry in drawn:
        gap = entry.started - busy_until
        if gap > LONGEST_GAP_S:
            resumes.append(entry.started)
            cuts.append(cuts[-1] + gap - LONGEST_GAP_S)
        busy_until = max(busy_until, entry.ended)
    length = (busy_until - cuts[-1]) or 1.0

    def percent(at: float) -> float:
        return 100 * (at - cuts[bisect_right(resumes, at) - 1]) / length

    bars = [
        Bar(entry, percent(entry.started), 100 * (entry.ended - entry.started) / length) for entry in drawn
    ]
    figures = Figures()
    for entry in entries:
        figures.add(entry)
    return Timeline(
        entries,
        figures,
        bars,
        real=_lanes([bar for bar in bars if bar.entry.kind == "call"]),
        ahead=_lanes([bar for bar in bars if bar.entry.kind not in ("call", "attachment")]),
        breaks=[percent(at) - 50 * LONGEST_GAP_S / length for at in resumes[1:]],
    )


def _lanes(bars: Sequence[Bar]) -> list[list[Bar]]:
    lanes: list[list[Bar]] = []
    for bar in bars:
        free = next((lane for lane in lanes if lane[-1].entry.ended <= bar.entry.started), None)
        if free is None and len(lanes) < MAX_LANES:
            lanes.append([bar])
        else:
            (free or lanes[-1]).append(bar)
    return lanes


def render(summary: Summary, entries: Sequence[Entry]) -> str:
    """The report's HTML, with a timeline for each session in `entries`."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "duration": text.duration,
        "printable": text.printable,
        "explain_reason": text.explain_reason,
        "when": lambda at, form="%Y-%m-%d %H:%M:%S": datetime.fromtimestamp(at, UTC).strftime(form),
    }
    return pages.get_template("page.html").render(
        summary=summary, timelines=timelines(entries), text=text, daily=_daily, now=time.time()
    )


def _daily(days: dict[int, Figures]) -> list[tuple[float, Figures]]:
    """Each day's start and figures, with the days on which nothing happened."""
    first = max(min(days), max(days) - MAX_DAYS + 1)
    return [(day * DAY_S, days.get(day, Figures())) for day in range(first, max(days) + 1)]
