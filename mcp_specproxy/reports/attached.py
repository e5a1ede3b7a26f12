"""What attachments have saved, and a second estimate of that from the withheld ones alone."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.store.entries import WITHHELD

# With fewer controls there is no estimate.
MIN_CONTROLS = 3
Z_95 = 1.96


@dataclass(slots=True)
class _Group:
    """Replies, and the later turns that asked only for what was attached to them, or withheld from them."""

    replies: int = 0
    turns: int = 0
    squares: int = 0
    seconds: float = 0.0

    @property
    def mean(self) -> float:
        return self.turns / self.replies

    @property
    def variance_of_mean(self) -> float:
        """It adds a reply with no turn and one with a turn, so that a few alike do not look certain."""
        count = self.replies + 2
        mean = (self.turns + 1) / count
        return ((self.squares + 1) / count - mean**2) / count


class Skipped(NamedTuple):
    """An estimate of the turns that attachments have made needless."""

    turns: float
    margin: float
    """At 95%."""
    seconds: float


@dataclass(slots=True)
class Attached:
    """Totals over the ledger's entries for attachments."""

    tokens: int = 0
    waited_s: float = 0.0
    saved_s: float = 0.0
    given: _Group = field(default_factory=_Group)
    withheld: _Group = field(default_factory=_Group)

    def add(self, row: Any, count: int) -> None:
        self.tokens += row.tokens
        self.waited_s += row.slowed_s
        self.saved_s += row.saved_s
        if row.tool:
            group = self.withheld if row.outcome == WITHHELD else self.given
            turns = int(row.reason)
            group.replies += count
            group.turns += count * turns
            group.squares += count * turns**2
            group.seconds += row.missed_s

    @property
    def skipped(self) -> Skipped | None:
        given = self.given
        withheld = self.withheld
        if withheld.replies < MIN_CONTROLS or not given.replies:
            return None
        margin = Z_95 * math.sqrt(withheld.variance_of_mean + given.variance_of_mean)
        seconds = given.replies * withheld.seconds / withheld.replies - given.seconds
        return Skipped(given.replies * (withheld.mean - given.mean), given.replies * margin, seconds)

    def as_json(self) -> JsonObject:
        skipped = self.skipped
        return {
            "replies": self.given.replies,
            "withheld": self.withheld.replies,
            "asked_again": self.given.turns,
            "tokens_added": self.tokens,
            "waited_s": round(self.waited_s, 3),
            "saved_s": round(self.saved_s, 3),
            "turns_skipped": skipped and round(skipped.turns, 3),
            "turns_margin": skipped and round(skipped.margin, 3),
            "turns_s": skipped and round(skipped.seconds, 3),
        }
