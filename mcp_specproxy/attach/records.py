"""The record of one reply's attachments, for statistics and spans."""

from collections.abc import Sequence
from dataclasses import dataclass

from mcp_specproxy.engine.records import FeatureRecord, SpeculationRecord

CHARS_PER_TOKEN = 4


@dataclass(frozen=True, slots=True)
class AttachmentRecord(FeatureRecord):
    """The results that were attached to one reply, or withheld from it as a control, and what followed."""

    started: float
    waited_s: float
    tools: Sequence[str]
    """One for each result. Empty where the reply was held in vain."""
    chars: int
    is_withheld: bool
    turns: int
    """The agent's later turns that asked for nothing but such results."""
    turns_s: float
    saved_s: float
    """An estimate of the time of the turns and calls that it made needless."""
    unsure_s: float
    """What it may have saved besides, while few results have been withheld or no turn has been timed."""

    @property
    def tokens(self) -> int:
        return round(self.chars / CHARS_PER_TOKEN)

    def __str__(self) -> str:
        verb = "withheld" if self.is_withheld else "attached"
        return f"{verb} {', '.join(self.tools) or 'nothing'}; {self.turns} later turns asked for that alone"


def loss_name(record: SpeculationRecord) -> str | None:
    """Why a speculation was not served, as statistics and spans say it."""
    return "attached" if record.loss == "shown" else record.loss
