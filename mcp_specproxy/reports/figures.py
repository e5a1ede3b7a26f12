"""Totals over calls and speculations, for live statistics and for replays alike."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.reports.attached import Attached
from mcp_specproxy.store.entries import ATTACHED, HIT, PENDING

Key = TypeVar("Key")


@dataclass(slots=True)
class Figures:
    """Totals for one tool, one server or a whole run."""

    calls: int = 0
    eligible: int = 0
    """Calls that policy lets a speculation answer: the reads."""
    hits: int = 0
    lossy_hits: int = 0
    launched: int = 0
    unused: int = 0
    """Every extra call that reached an upstream: pending and cancelled speculations, and retries too."""
    hidden_s: float = 0.0
    saved_s: float = 0.0
    """Task time saved: calls that overlap count once. It includes the estimate for attachments."""
    slowed_s: float = 0.0
    """All that the proxy added to the client's waits."""
    unsure_s: float = 0.0
    """What may have been saved besides, where the time without the proxy is not known."""
    wasted_s: float = 0.0
    wasted_cost: float = 0.0
    model_cost: float = 0.0
    model_requests: int = 0
    tokens: int = 0
    misses: Counter[str] = field(default_factory=Counter)
    losses: Counter[str] = field(default_factory=Counter)
    attached: int = 0
    """Speculations that the model was shown and did not ask for. They count as neither hits nor unused."""
    attachments: Attached = field(default_factory=Attached)

    @property
    def pending(self) -> int:
        return self.losses[PENDING]

    @property
    def net_saved_s(self) -> float:
        return self.saved_s - self.slowed_s

    @property
    def hit_rate(self) -> float:
        return self.hits / self.eligible if self.eligible else 0.0

    @property
    def money(self) -> float:
        return self.wasted_cost + self.model_cost

    def add(self, row: Any, count: int = 1) -> None:
        """Count an `Entry`, or a row in which the ledger has summed `count` entries."""
        self.saved_s += row.saved_s
        self.slowed_s += row.slowed_s
        self.unsure_s += row.unsure_s
        if row.kind == "call":
            self._add_calls(row, count)
        elif row.kind == "attachment":
            self.attachments.add(row, count)
        elif row.kind == "prediction":
            self.model_requests += count
            self.model_cost += row.money
            self.tokens += row.tokens
        elif row.kind != "delay":
            self._add_speculations(row, count)

    def as_json(self) -> JsonObject:
        values: JsonObject = {}
        for name in *self.__dataclass_fields__, "pending", "net_saved_s", "hit_rate", "money":
            value = getattr(self, name)
            if isinstance(value, Counter):
                values[name] = dict(value.most_common())
            elif isinstance(value, Attached):
                values[name] = value.as_json()
            else:
                values[name] = round(value, 6)
        return values

    def _add_calls(self, row: Any, count: int) -> None:
        self.calls += count
        if row.eligible:
            self.eligible += count
        self.hidden_s += row.hidden_s
        if row.outcome == HIT:
            self.hits += count
            if row.lossy:
                self.lossy_hits += count
        else:
            self.misses[row.outcome] += count

    def _add_speculations(self, row: Any, count: int) -> None:
        self.launched += count
        if row.outcome == ATTACHED:
            self.attached += count
        elif row.outcome != HIT:
            self.unused += count
            self.losses[row.outcome] += count
            self.wasted_s += row.wasted_s
            self.wasted_cost += row.money


def figures_by(rows: Iterable[Any], by: Callable[[Any], Key]) -> dict[Key, Figures]:
    """Add up rows of `grouped_totals`, separately for each key that `by` gives."""
    parts: dict[Key, Figures] = defaultdict(Figures)
    for row in rows:
        parts[by(row)].add(row, row.entries)
    return dict(parts)
