"""The protocol through which MCP, shell commands and Python functions each get speculation from the core."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from mcp_specproxy.calls import Call
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Executor, Observer
from mcp_specproxy.engine.records import Miss
from mcp_specproxy.identity import Identity


class Adapter(ABC):
    """Supplies the parts of one connection. Give it to `open_conversations`."""

    is_single = False
    """Whether there is one conversation, which lasts, whatever names other servers' calls bear."""

    @abstractmethod
    def open(self, connection: Connection) -> Sequence[Executor]:
        """Set up what all conversations share, and return the places where speculations run."""

    @abstractmethod
    def observers(self, core: Core) -> Sequence[Observer]:
        """What follows a new conversation: its predictors, its statistics, and at most one `ReplyHook`."""

    def adapt(self, identity: Identity) -> Identity:
        """Make the identity of a conversation that has not called this server fit for calls to it."""
        return identity

    def why_not_guessed(self, call: Call) -> tuple[Miss, str] | None:
        """What the adapter knows of why nobody guessed a call."""
        return None
