"""The events of a conversation that predictors and observers see. Times are in seconds from any origin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from mcp_specproxy.calls import Call, Guess, JsonObject

PERMISSION_EVENT = "PermissionRequest"
"""The `ClientAction.event` of a question to the user. Only the check predictor hears of it."""
STOP_EVENT = "Stop"
"""The `ClientAction.event` of the end of the agent's turn. The user then reads and types."""


@dataclass(frozen=True, slots=True)
class ToolsListed:
    """The whole tool list of the predictor's own server; it replaces any earlier one."""

    tools: Sequence[JsonObject]
    eligible: frozenset[str]
    """The tools that policy lets run ahead, at least for some arguments."""


@dataclass(frozen=True, slots=True)
class UserPrompt:
    """A message that the user sent to the agent."""

    at: float
    text: str
    sees_agent: bool = False
    """Whoever reports it also reports every tool that the agent uses."""


@dataclass(frozen=True, slots=True)
class ClientAction:
    """A hook's report of something outside MCP, such as the client's own edit or shell command."""

    at: float
    event: str
    tool: str
    input: Any
    output: Any
    writes: bool
    seconds: float = 0.0
    """How long the tool took, if the hook says."""
    sees_agent: bool = False
    """Whoever reports it also reports every other tool that the agent uses."""


@dataclass(frozen=True, slots=True)
class CallStarted:
    """The client has sent a real call, to this server or another."""

    at: float
    call_id: int
    call: Call
    writes: bool
    """Whether the call is a barrier, which discards every speculation."""
    is_attached: bool = False
    """The client has not sent it, but is given its result. Guesses build on it, but it teaches nothing."""


@dataclass(frozen=True, slots=True)
class CallEnded:
    """A real call has been answered, or has failed."""

    at: float
    call_id: int
    call: Call
    result: JsonObject | None
    """None after a protocol error or a cancellation."""

    @property
    def succeeded(self) -> bool:
        return self.result is not None and not self.result.get("isError")

    def with_text(self, text: str) -> "CallEnded":
        """A copy whose result is only this text, and whether it failed."""
        content = [{"type": "text", "text": text}]
        return replace(self, result={"content": content, "isError": not self.succeeded})


@dataclass(frozen=True, slots=True)
class SpeculationEnded:
    """A speculation has a result. The client has not seen it, so it may only lead to deeper guesses."""

    at: float
    guess: Guess
    result: JsonObject


Context: TypeAlias = ToolsListed | UserPrompt | ClientAction | CallStarted | CallEnded | SpeculationEnded
"""Any event that a predictor observes."""
