"""Whether a read-only function may run ahead in this process. Policy has only said that it does not write."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mcp_specproxy.library.inspection import bound_to
from mcp_specproxy.library.obstacles import THREAD, Obstacle
from mcp_specproxy.library.run_contexts import is_config, user_part
from mcp_specproxy.library.sharing import Sharing
from mcp_specproxy.library.tools import Tool


@dataclass(frozen=True, slots=True)
class OfferedTool:
    """A tool as a framework offers it to the model in one turn."""

    tool: Tool
    obstacle: Obstacle | None = None
    """What the framework knows against running it ahead, its thread included."""
    timeout_s: float | None = None
    """The framework's limit on a call. A guess that took longer has a result that the call would not have."""


def depends_on_thread(tool: Tool, offer: OfferedTool | None) -> bool:
    """Whether a function may rely on its caller's thread.

    One that a framework offers cannot, since frameworks run plain functions in a pool.
    """
    return not (offer or tool.is_async or tool.any_thread)


class Admission:
    """Finds the obstacle, if any, to a guess at a function."""

    def __init__(self) -> None:
        self.sharing = Sharing()
        self.met: dict[str, Obstacle] = {}
        """By tool, what has stopped one of its guesses. It is not stored, since a fix changes the code."""

    def obstacle(self, tool: Tool, offer: OfferedTool | None, injected: Mapping[str, Any]) -> Obstacle | None:
        if depends_on_thread(tool, offer):
            return THREAD
        if offer and offer.obstacle:
            return offer.obstacle
        if known := self.met.get(tool.name):
            return known
        for name, value in (*bound_to(tool.source).items(), *injected.items()):
            part = user_part(value)
            # A config, and a run context that the tool can do without, are judged by the parts that it uses.
            if is_config(value) or (part and tool.is_optional(name)):
                continue
            if obstacle := self.sharing.obstacle(*(part or (name, value))):
                return obstacle
        return self.sharing.obstacle_in_code(tool.source)
