"""What the frameworks' adapters share: one run of an agent, its tools, and its model's stream."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from mcp_specproxy.attach.wording import imitates_framing, shown_text
from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.syntax import matches_any
from mcp_specproxy.library.admission import OfferedTool
from mcp_specproxy.library.background import Background
from mcp_specproxy.library.conversation import CallScope, Conversation, current, inside
from mcp_specproxy.library.inspection import MAX_FIELDS
from mcp_specproxy.library.obstacles import Obstacle, may_refuse
from mcp_specproxy.library.proxy import TOOL_ATTRIBUTE, SpecProxy, as_names
from mcp_specproxy.library.results import UNREAD, fields_of, reply_of
from mcp_specproxy.library.sharing import is_named_like_an_id
from mcp_specproxy.library.tools import Tool


class AdapterOptions:
    """What the application has told a framework's adapter, and the tools that follow from it."""

    def __init__(
        self, proxy: SpecProxy, read_only: Iterable[str] | str, trusted: Iterable[str] | str, *, stream: bool
    ) -> None:
        self.proxy = proxy
        self.streams = stream
        self._read_only = as_names(read_only)
        self._trusted = as_names(trusted)
        proxy.background.has_adapter = True

    @property
    def background(self) -> Background:
        """Not an attribute: a deep copy of an agent copies this object, and stops only at the proxy."""
        return self.proxy.background

    def tool(
        self,
        function: Callable[..., Any],
        name: str,
        *,
        is_hinted_read_only: bool = False,
        schema: JsonObject | None = None,
        validate: Callable[[JsonObject], Mapping[str, Any]] = dict,
    ) -> Tool:
        """A tool for one of the framework's functions."""
        read_only = True if matches_any(name, self._read_only) else None
        tool = Tool(function, name, read_only=read_only, schema=schema, validate=validate)
        tool.is_hinted_read_only |= is_hinted_read_only
        return tool

    def unreachable_tool(self, name: str) -> Tool:
        """A tool whose function cannot be followed. It never runs ahead, and is a write unless declared."""
        return self.tool(unreachable, name, schema={})

    def mentions(self, name: str) -> bool:
        """Whether the application or the config says anything of this tool."""
        return matches_any(name, [*self._read_only, *self.background.settings.tools])

    def first_obstacle(self, name: str, found: Iterable[Obstacle]) -> Obstacle | None:
        """The obstacle that keeps the tool of this name from running ahead, if any.

        One that has a fix is certain, and comes first. `trusted` lifts the others.
        """
        obstacles = list(found)
        if certain := next((obstacle for obstacle in obstacles if obstacle.fix), None):
            return certain
        if not obstacles or matches_any(name, self._trusted):
            return None
        fix = f"if that does not concern this tool, give the adapter `trusted=[{name!r}]`"
        return replace(obstacles[0], fix=fix)


def decorated(function: object) -> Tool | None:
    """The tool, if `SpecProxy.tool` has been applied to this function, or to one that it wraps."""
    tool = getattr(function, TOOL_ATTRIBUTE, None)
    return tool if isinstance(tool, Tool) else None


def outer_decorators(function: object) -> list[Obstacle]:
    """An obstacle if something wraps `SpecProxy.tool`, since a guess calls only what lies inside that."""
    tool = decorated(function)
    is_wrapped = tool is not None and getattr(function, "__func__", function) is not tool.wrapper
    return [may_refuse("a decorator around `proxy.tool`")] if is_wrapped else []


def unreachable(**arguments: Any) -> None:
    """Stands for a tool whose function an adapter cannot follow."""


UNSEEN = Tool(unreachable, "(unseen)", read_only=False, schema={})
"""Stands for whatever may have written where an adapter does not look."""


@dataclass(slots=True)
class _StreamedCall:
    """A call that the model is still writing."""

    name: str = ""
    arguments: str = ""


class FollowedRun:
    """One run of an agent. It belongs to the application's open conversation, or else opens its own."""

    def __init__(self, options: AdapterOptions, name: str | None, user: object) -> None:
        """`user` is what the application has given the run, such as its dependencies."""
        self._background = options.background
        self._streams = options.streams
        existing = _conversation_to_join(options.proxy)
        self._owns_conversation = existing is None
        self.conversation = existing or options.proxy.conversation(name, user=_identifying(user) or None)
        if self._owns_conversation:
            self.conversation.open()
        self.conversation.offers = {}
        self.turns = 0
        """How many of the model's turns have been seen to begin."""
        self._names: dict[str, str] = {}
        self._streamed: dict[Hashable, _StreamedCall] = {}
        self._has_written = False

    def begin_turn(self, *, has_hidden_tools: bool) -> None:
        """Note that the model is about to be asked.

        It `has_hidden_tools` if it can act in ways that are not followed, as with its provider's own tools.
        """
        self.turns += 1
        self.conversation.sees_agent = not has_hidden_tools
        self._streamed.clear()
        self._has_written = False

    def offer(self, offers: Mapping[str, OfferedTool], run_context: object = None) -> None:
        """Set the tools of this turn, under the names that the model knows."""
        for offer in offers.values():
            self._background.declare(offer.tool)
        self.conversation.offers = {offer.tool.name: offer for offer in offers.values()}
        self._names = {shown: offer.tool.name for shown, offer in offers.items()}
        if run_context is not None:
            self.conversation.injected.offer(run_context)

    def streamed(self, index: Hashable, name: str | None, text: str | None) -> None:
        """Take a piece of a call. A read starts once its arguments are whole, unless a write came first."""
        if not self._streams:
            return
        call = self._streamed.setdefault(index, _StreamedCall())
        call.name = call.name or name or ""
        call.arguments += text or ""
        policy = self._background.policy
        tool = self._names.get(call.name)
        if name and not (policy and tool in policy.eligible):
            self._has_written = True
        if tool and text and text.rstrip().endswith("}") and not self._has_written:
            with suppress(ValueError, RecursionError):
                self.conversation.expect(tool, dict(json.loads(call.arguments)))

    @property
    def instructions(self) -> str:
        """What to add to the model's system prompt. Empty unless there may be attachments."""
        policy = self._background.policy
        return self.conversation.instructions if policy and policy.settings.attaches else ""

    async def attachments(self, beside: object) -> list[str]:
        """The texts to add to a tool's result, where the application has asked for attachments."""
        policy = self._background.policy
        if not policy or not policy.settings.attaches:
            return []
        result = reply_of(beside).result or {}
        text = shown_text(result)
        is_partial = UNREAD in (result["content"] or ())
        room = 0 if is_partial or imitates_framing(text) else policy.settings.attachments.size - len(text)
        return await self.conversation.attachments(room)

    def end(self) -> None:
        if self._owns_conversation:
            self.conversation.close()
        else:
            self.conversation.offers = None
            self.conversation.sees_agent = False


def joined(*texts: str | None) -> str:
    """Texts as paragraphs of one. Some providers refuse a list of blocks where a string was."""
    return "\n\n".join(filter(None, texts))


def text_blocks(*texts: str) -> list[JsonObject]:
    return [{"type": "text", "text": text} for text in texts]


def _conversation_to_join(proxy: SpecProxy) -> Conversation | None:
    """The application's open conversation, unless another run is using it or this is a guess."""
    outer = current.get()
    if outer is None or not outer.is_open or outer.listener is not proxy.background:
        return None
    return outer if outer.offers is None and inside.get() is not CallScope.GUESS else None


def _identifying(value: Any, depth: int = 3) -> Any:
    """The public texts, flags and ids inside an object, which tell one user's from another's."""
    if value is None or isinstance(value, str | bytes | int | float | UUID):
        return value
    fields = list((fields_of(value) or {}).items())[:MAX_FIELDS] if depth else []
    return {
        str(name): _identifying(part, depth - 1)
        for name, part in fields
        if type(part) not in (int, float) or is_named_like_an_id(str(name))
    }
