"""The HTML report: one page with timelines, which has no script and loads nothing."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

import jinja2

from mcp_specproxy.reports import text
from mcp_specproxy.reports.figures import Figures
from mcp_specproxy.reports.summary import Summary
from mcp_specproxy.reports.timelines import timelines
from mcp_specproxy.store.entries import HIT, Entry

MAX_DAYS = 60
DAY_S = 86400


def render(summary: Summary, entries: Sequence[Entry]) -> str:
    """The report's HTML, with a timeline for each conversation in `entries`."""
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
        "exact": text.exact,
        "clock": _clock,
        "outcome": _outcome,
        "when": lambda at, form="%Y-%m-%d %H:%M:%S": datetime.fromtimestamp(at, UTC).strftime(form),
    }
    return pages.get_template("page.html").render(
        summary=summary, timelines=timelines(entries), text=text, daily=_daily, now=time.time()
    )


def _clock(seconds: float) -> str:
    """A tick's label."""
    if seconds < 60:
        return f"{round(seconds, 2):g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if rest else f"{minutes} min"


def _outcome(entry: Entry) -> str:
    if entry.outcome == HIT:
        words = f"hit, {text.duration(entry.hidden_s)} hidden" if entry.kind == "call" else "used"
    else:
        words = text.explain_miss(entry.outcome) if entry.kind == "call" else text.explain_loss(entry.outcome)
    return ": ".join(filter(None, (words, entry.detail)))


def _daily(days: dict[int, Figures]) -> list[tuple[float, Figures]]:
    """Each day's start and figures, with the days on which nothing happened."""
    first = max(min(days), max(days) - MAX_DAYS + 1)
    return [(day * DAY_S, days.get(day, Figures())) for day in range(first, max(days) + 1)]
