"""Calls that the model has written but not yet made, as an application reads them from the model's stream."""

from collections.abc import Sequence

from mcp_specproxy.calls import Call, Guess, JsonObject
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Caller, Observer
from mcp_specproxy.policy.decision import AllowedGuess
from mcp_specproxy.predict.proposal import Proposal, propose

NAME = "stream"


class StreamedCalls(Observer):
    """Proposes the calls of the model's current turn as certain guesses, until the first of them is made."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._expected: Sequence[AllowedGuess] = ()

    def expect(self, call: Call) -> None:
        """The model has written this call, and will make it when it has written the rest of its turn."""
        core = self._core
        allowed = core.policy.candidates([Guess(call, 1.0, NAME, is_certain=True)])
        if not allowed:
            return
        expected = [*self._expected, *allowed]
        self._expected = expected
        proposal = Proposal(core.policy, {NAME: expected})
        core.driver.start_task("speculation", propose, core, proposal, lambda: self._expected is expected)

    def call_started(self, call_id: int, at: float, caller: Caller) -> JsonObject:
        self._expected = ()
        return {}
