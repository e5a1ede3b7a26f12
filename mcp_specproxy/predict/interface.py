"""What a predictor implements.

A predictor knows nothing of transports or the engine. It reads no clock: times arrive with the
events. One instance serves one conversation with one server, and guesses that server's calls only; it also
sees the calls that the same conversation makes to other wrapped servers.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from mcp_specproxy.calls import Guess
from mcp_specproxy.context import Context
from mcp_specproxy.engine.records import Timing


class Predictor(Protocol):
    """A predictor that answers in milliseconds. The live proxy calls it from one worker thread."""

    name: str

    def observe(self, context: Context) -> None: ...

    def predict(self) -> Sequence[Guess]:
        """Every call worth considering now. Under load, several `observe` calls precede one `predict`."""
        ...

    def save(self) -> None:
        """Store what was learned since the last time. Called once guesses are out; never by `replay`."""
        ...

    def finish(self) -> None:
        """End the session: pending guesses that have not come true were wrong. A last `save` follows."""
        ...


@dataclass(frozen=True, slots=True)
class Prediction:
    """A slow predictor's guesses, and what they cost."""

    guesses: Sequence[Guess] = ()
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    timing: Timing = ""
