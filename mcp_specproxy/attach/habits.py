"""What is known of how an agent calls tools and takes attachments. It holds no argument and no result."""

from random import Random
from typing import NamedTuple

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import JsonObject

MAX_TOOLS = 256
# How far one observation moves a share or a size.
STEP = 0.15
PRIOR_TOGETHER = 0.3
PRIOR_CHARS = 1500.0
SHORT_CHARS = 700.0
# Per result, so that about the last hundred count.
TEXT_MEMORY = 0.99
# An agent that asks again after this share of attachments gets none. The share fades, so it is tried again.
IGNORING = 0.45
FADE = 0.997
# Per withheld result, so that about the last twenty count.
RECORD_MEMORY = 0.95
RECORD_RESULTS = 6
# A guess's own probability weighs as much as this many turns on record.
PRIOR_TURNS = 3


class Withheld(NamedTuple):
    """A tool's results that were withheld, the turns expected to ask for them, and the turns that did."""

    results: float = 0.0
    expected: float = 0.0
    asked: float = 0.0


class Habits:
    """Running averages, which the conversations on one connection share."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._together: dict[str, float] = {}
        self._chars: dict[str, float] = {}
        self._pauses: dict[str, float] = {}
        self._withheld: dict[str, Withheld] = {}
        self._asks_again = 0.0
        self._read = 0.0
        self._added = 0.0
        self._results = 0.0
        self._control_due = random.random()

    def together(self, tool: str) -> float:
        """The share of this tool's calls that come in a turn with others."""
        return self._together.get(tool, PRIOR_TOGETHER)

    def called(self, tool: str, *, with_others: bool) -> None:
        _move(self._together, tool, self.together(tool), with_others)

    def pause_s(self, tool: str) -> float | None:
        """How long the model usually takes over a turn that calls this tool."""
        return self._pauses.get(tool)

    def paused(self, tool: str, seconds: float) -> None:
        _move(self._pauses, tool, self._pauses.get(tool, seconds), seconds)

    def came_true(self, tool: str, prior: float) -> float:
        """The turns that asked for this tool's withheld results, for each turn that was expected to.

        With little on record, it is near the figure of the server's other tools, and that near `prior`.
        """
        others = [record for other, record in self._withheld.items() if other != tool]
        of_others = (sum(one.asked for one in others) + prior) / (sum(one.expected for one in others) + 1)
        own = self._withheld.get(tool, Withheld())
        return (own.asked + min(1.0, of_others)) / (own.expected + 1)

    def corrected(self, tool: str, turns: float) -> float:
        """How many turns a result makes needless, by its tool's record, if so many `turns` are expected."""
        own = self._withheld.get(tool, Withheld())
        return min(1.0, turns * (own.asked + PRIOR_TURNS) / (own.expected + PRIOR_TURNS))

    @property
    def has_record(self) -> bool:
        """Whether enough results have been withheld for the record to mean much."""
        return sum(record.results for record in self._withheld.values()) >= RECORD_RESULTS

    def withheld(self, tool: str, more: Withheld) -> None:
        old = self._withheld.get(tool, Withheld())
        record = Withheld(*(RECORD_MEMORY * before + added for before, added in zip(old, more, strict=True)))
        remember(self._withheld, tool, record, MAX_TOOLS)

    def chars(self, tool: str) -> float:
        """The usual length of this tool's results."""
        return self._chars.get(tool, PRIOR_CHARS)

    def returned(self, tool: str, chars: int) -> None:
        _move(self._chars, tool, self._chars.get(tool, chars), chars)

    def shown(self, *, needed: float, added: float = 0.0) -> None:
        """The model has been given this many characters that it needed, and this many more."""
        self._read = TEXT_MEMORY * self._read + needed
        self._added = TEXT_MEMORY * self._added + added
        self._results = TEXT_MEMORY * self._results + (needed > SHORT_CHARS / 2)

    @property
    def usual_chars(self) -> float:
        """The length of a result of any tool. Very short ones cost next to nothing, whatever their share."""
        return max(SHORT_CHARS, self._read / max(1.0, self._results))

    @property
    def added_share(self) -> float:
        """By how much attachments have lately lengthened the results, as far as their probabilities tell."""
        return self._added / (self._read + PRIOR_CHARS)

    def attached(self, *, was_asked_again: bool) -> None:
        self._asks_again += STEP * (was_asked_again - self._asks_again)

    def ignores_attachments(self) -> bool:
        self._asks_again *= FADE
        return self._asks_again > IGNORING

    def is_control(self, share: float) -> bool:
        """Random steps of this mean spread the controls evenly, in no rhythm that a workload shares."""
        self._control_due += self._random.uniform(0, 2 * share)
        is_due = self._control_due >= 1
        self._control_due -= is_due
        return is_due

    def was_withheld_anyway(self) -> None:
        """Count a reply that was not worth holding as the next control."""
        self._control_due = max(-1.0, self._control_due - 1)

    def experience(self) -> JsonObject:
        return {
            "together": dict(self._together),
            "chars": dict(self._chars),
            "pauses": dict(self._pauses),
            "withheld": dict(self._withheld),
            "asks_again": self._asks_again,
            "text": [self._read, self._added, self._results],
        }

    def recall(self, experience: JsonObject) -> None:
        self._together = experience.get("together", {}) | self._together
        self._chars = experience.get("chars", {}) | self._chars
        self._pauses = experience.get("pauses", {}) | self._pauses
        self._withheld = {
            tool: Withheld(*sums) for tool, sums in experience.get("withheld", {}).items()
        } | self._withheld
        self._asks_again = max(self._asks_again, experience.get("asks_again", 0.0))
        read, added, results = experience.get("text", (0.0, 0.0, 0.0))
        self._results += results
        self._read = self._read + read
        self._added = self._added + added


def _move(averages: dict[str, float], tool: str, old: float, observed: float) -> None:
    if tool in averages or len(averages) < MAX_TOOLS:
        averages[tool] = old + STEP * (observed - old)
