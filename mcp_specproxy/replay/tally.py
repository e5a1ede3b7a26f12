"""What a replay adds up."""

from collections import Counter, defaultdict
from dataclasses import asdict, astuple, dataclass, field
from statistics import median, quantiles

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.reports.figures import Figures
from mcp_specproxy.store.entries import HIT, Entry

ATTACH_ASSUMES = (
    "That assumes an agent that uses what it is given, and counts a wrong guess at its tool's median size."
)
_REPORTED = ("calls", "eligible", "hits", "launched", "unused", "hidden_s", "wasted_s", "saved_s", "hit_rate")


@dataclass(slots=True)
class Hindsight:
    """What only a recording can show: how good the ranking was, and what a perfect guesser would save."""

    top1: int = 0
    """Reads that were the likeliest guess when their turn began."""
    top3: int = 0
    perfect_s: float = 0.0
    """What would be saved if every read were started right after the barrier before it."""


@dataclass(slots=True)
class ModelUse:
    """What a replay asked of the model predictor, and what that cost."""

    requests: int = 0
    late: int = 0
    """Answers that came after the real call."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    latency_s: float = 0.0
    """The sum over all requests."""


@dataclass(slots=True)
class Attaching:
    """What attachments would have done for an agent that uses them."""

    turns: int = 0
    turns_skipped: int = 0
    attached: int = 0
    used: int = 0
    saved_s: float = 0.0
    """The time of skipped turns and calls, less that for which replies were held."""
    result_chars: int = 0
    added_chars: int = 0
    """The results that were not needed, and the lines that name all of them."""


@dataclass(slots=True)
class Tally:
    """The totals of a replay."""

    sessions: int = 0
    task_s: float = 0.0
    """Thinking and tools without the proxy; the user's own pauses are left out."""
    assumed_timings: int = 0
    """Calls that had no recorded `tool_s`."""
    total: Figures = field(default_factory=Figures)
    tools: dict[str, Figures] = field(default_factory=lambda: defaultdict(Figures))
    hindsight: dict[str, Hindsight] = field(default_factory=lambda: defaultdict(Hindsight))
    """By tool."""
    misses: Counter[str] = field(default_factory=Counter)
    """Why reads missed."""
    guess_times_s: list[float] = field(default_factory=list)
    """Processor time from each prompt or result to the guesses."""
    model: ModelUse = field(default_factory=ModelUse)
    attaching: Attaching = field(default_factory=Attaching)

    @property
    def total_hindsight(self) -> Hindsight:
        return Hindsight(*map(sum, zip(*map(astuple, self.hindsight.values()), strict=True)))

    def add(self, tool: str, entry: Entry) -> None:
        self.total.add(entry)
        self.tools[tool].add(entry)
        if entry.kind == "call" and entry.eligible and entry.outcome != HIT:
            self.misses[entry.outcome] += 1

    def report(self) -> JsonObject:
        """What `replay --json` prints."""
        times = [1000 * seconds for seconds in self.guess_times_s] or [0.0]
        slowest = quantiles(times, n=100, method="inclusive")[-1] if len(times) > 1 else times[0]
        attaching = self.attaching
        saved = self.total.saved_s + self.attaching.saved_s
        names = sorted(self.tools.keys() | self.hindsight.keys())
        return self._row(self.total, self.total_hindsight) | {
            "saved_s": round(saved, 4),
            "saved_share": round(_ratio(saved, self.task_s), 4),
            "attach": asdict(attaching)
            | {
                "saved_s": round(attaching.saved_s, 4),
                "turns_share": round(_ratio(attaching.turns_skipped, attaching.turns), 4),
                "text_share": round(_ratio(attaching.added_chars, attaching.result_chars), 4),
            },
            "sessions": self.sessions,
            "task_s": round(self.task_s, 4),
            "assumed_timings": self.assumed_timings,
            "misses": dict(self.misses.most_common()),
            "guess_ms": {"median": round(median(times), 2), "p99": round(slowest, 2)},
            "model": asdict(self.model),
            "tools": {name: self._row(self.tools[name], self.hindsight[name]) for name in names},
        }

    def _row(self, figures: Figures, hindsight: Hindsight) -> JsonObject:
        row = (
            {name: getattr(figures, name) for name in _REPORTED}
            | asdict(hindsight)
            | {
                "hits_per_call": _ratio(figures.hits, figures.calls),
                "unused_per_read": _ratio(figures.unused, figures.eligible),
                "top1_accuracy": _ratio(hindsight.top1, figures.eligible),
                "top3_accuracy": _ratio(hindsight.top3, figures.eligible),
                "saved_share": _ratio(figures.saved_s, self.task_s),
                "perfect_share": _ratio(hindsight.perfect_s, self.task_s),
            }
        )
        return {name: round(value, 4) for name, value in row.items()}


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
