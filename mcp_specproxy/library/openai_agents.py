"""Speculation for the OpenAI Agents SDK: `speculate(agent, proxy)`."""

import copy
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from agents import Agent, FunctionTool, RunContextWrapper, function_tool, get_current_trace
from agents import Tool as AgentTool

from mcp_specproxy.calls import JsonObject, as_object, texts_in
from mcp_specproxy.library.admission import OfferedTool
from mcp_specproxy.library.calls import FunctionCall
from mcp_specproxy.library.obstacles import Obstacle
from mcp_specproxy.library.openai_agents_guards import (
    INPUT_UNCHECKED,
    checks_input_meanwhile,
    guards_around,
    lists_own_tools,
    server_of,
)
from mcp_specproxy.library.openai_agents_runs import SeenRun, follow_agent, is_followed
from mcp_specproxy.library.openai_agents_servers import mcp_tool
from mcp_specproxy.library.proxy import SpecProxy, followed
from mcp_specproxy.library.runs import (
    UNSEEN,
    AdapterOptions,
    FollowedRun,
    decorated,
    joined,
    outer_decorators,
    text_blocks,
    unreachable,
)
from mcp_specproxy.library.tools import Tool

AnyAgent = TypeVar("AnyAgent", bound=Agent[Any])
_NO_FUNCTION = Obstacle(
    "its function is hidden behind an `on_invoke_tool` of its own", "make the tool with `function_tool`"
)
_TYPED_OUTPUT = Obstacle("the SDK checks its output's type", "decorate it with `@proxy.tool(read_only=True)`")


def speculate(
    agent: AnyAgent,
    proxy: SpecProxy,
    *,
    read_only: Iterable[str] | str = (),
    trusted: Iterable[str] | str = (),
    stream: bool = True,
    conversation: Callable[[Any], str | None] | None = None,
) -> AnyAgent:
    """Have this agent's likely next reads run ahead: its function tools, and those of its MCP servers.

    The same goes for the agents among its `handoffs`, but not for a copy or a clone. The agent is returned,
    unchanged.

    Args:
        read_only: Globs on the tools that may run ahead, besides those decorated or annotated as read-only.
        trusted: Globs on the tools that need no approval and may overlap other calls, where the adapter
            cannot tell, as beside hooks of your own.
        stream: Whether to start each read as soon as it has been written, in a run that streams.
        conversation: Given the run's context, names its conversation. Default: the trace's `group_id`.
    """
    settings = _Settings(AdapterOptions(proxy, read_only, trusted, stream=stream), conversation)
    follow = functools.partial(_Follower, settings)
    waiting: list[Agent[Any]] = [agent]
    while waiting:
        next_agent = waiting.pop()
        follow_agent(next_agent, follow)
        waiting += [
            other for other in next_agent.handoffs if isinstance(other, Agent) and not is_followed(other)
        ]
    return agent


@dataclass(frozen=True, slots=True)
class _Settings:
    """What one call of `speculate` has said."""

    options: AdapterOptions
    name_of: Callable[[Any], str | None] | None
    functions: dict[str, tuple[Tool, Any]] = field(default_factory=dict)
    """By name, for an undecorated function: its tool, and the SDK's way to call it followed. Slow to make."""


class _Follower:
    """Follows one run, for as long as it stays with the agents of one `speculate`."""

    def __init__(self, settings: _Settings, seen: SeenRun, context: RunContextWrapper[Any]) -> None:
        self._settings = settings
        self._seen = seen
        self._options = settings.options
        group = getattr(get_current_trace(), "group_id", None)
        name = settings.name_of(context.context) if settings.name_of else group
        self._run = FollowedRun(settings.options, name, context.context)
        self._offers: dict[str, OfferedTool] = {}
        self._agent: Agent[Any] | None = None
        self._has_called = False

    def offer(
        self, agent: Agent[Any], tools: list[AgentTool], context: RunContextWrapper[Any]
    ) -> list[AgentTool]:
        ours = list(tools)
        self._offers = {}
        for index, given in enumerate(tools):
            if isinstance(given, FunctionTool):
                ours[index], self._offers[given.name] = self._followed(agent, given)
        must_wait = not self._has_called and checks_input_meanwhile(agent, self._seen)
        self._run.offer(self._held_back() if must_wait else self._offers, context)
        has_other_tools = lists_own_tools(agent) or not all(isinstance(tool, FunctionTool) for tool in tools)
        self._run.begin_turn(has_hidden_tools=has_other_tools)
        if context.usage.requests and (has_other_tools or agent is not self._agent):
            # A shell, a handoff's callback or an agent that is not followed may have written meanwhile.
            with FunctionCall(self._options.background, UNSEEN, (), {}):
                pass
        self._agent = agent
        if self._run.turns == 1:
            self._pass_on_prompt(context)
        return ours

    def _held_back(self) -> dict[str, OfferedTool]:
        """The offers while an input guardrail may still stop the run."""
        first_obstacle = self._options.first_obstacle
        return {
            name: replace(offer, obstacle=offer.obstacle or first_obstacle(name, [INPUT_UNCHECKED]))
            for name, offer in self._offers.items()
        }

    def _pass_on_prompt(self, context: RunContextWrapper[Any]) -> None:
        last = as_object(context.turn_input[-1] if context.turn_input else None)
        if last.get("role") == "user":
            content = last.get("content")
            parts = (
                [as_object(part).get("text") for part in content] if isinstance(content, list) else content
            )
            self._run.conversation.prompt("\n".join(texts_in(parts)))

    def instructions(self, own: str | None) -> str | None:
        return joined(own, self._run.instructions) if self._run.instructions else own

    def streamed(self, event: Any) -> None:
        if event.type == "response.output_item.added" and event.item.type == "function_call":
            self._run.streamed(event.output_index, event.item.name, event.item.arguments)
        elif event.type == "response.function_call_arguments.delta":
            self._run.streamed(event.output_index, None, event.delta)

    def end(self) -> None:
        self._run.end()

    def _followed(self, agent: Agent[Any], given: FunctionTool) -> tuple[FunctionTool, OfferedTool]:
        """A copy of the tool whose calls are followed, for this turn alone."""
        ours = copy.copy(given)
        function = getattr(given, "__wrapped__", None)
        found = [*guards_around(given, agent, self._seen), *outer_decorators(function)]
        tool = decorated(function)
        if server := server_of(given):
            tool = mcp_tool(server, given, self._options)
        elif function is None:
            found.append(_NO_FUNCTION)
        elif tool is None and given.output_json_schema:
            found.append(_TYPED_OUTPUT)
        obstacle = self._options.first_obstacle(given.name, found)
        if tool is None and function and obstacle is None and self._options.mentions(given.name):
            tool, ours.on_invoke_tool = self._function_tool(given.name, function)
            # The SDK binds the way to call a tool to that tool, and its handling of errors, as it copies it.
            ours = copy.copy(ours)
        offer = OfferedTool(
            tool or self._options.unreachable_tool(given.name), obstacle, given.timeout_seconds
        )
        # Otherwise the result goes to the application, or must fit a schema.
        is_for_the_model = agent.tool_use_behavior == "run_llm_again" and not given.output_json_schema
        may_attach = tool is not None and is_for_the_model and not given.tool_output_guardrails
        # The SDK's own invoker stays outermost, since it also prepares the arguments for an approval.
        invoker: Any = ours.on_invoke_tool
        if hasattr(invoker, "_invoke_tool_impl"):
            invoker._invoke_tool_impl = self._in_conversation(
                invoker._invoke_tool_impl, offer.tool, may_attach
            )
        else:
            ours.on_invoke_tool = self._in_conversation(invoker, offer.tool, may_attach)
        return ours, offer

    def _in_conversation(self, invoke: Any, tool: Tool, may_attach: bool) -> Any:
        """Wrap the SDK's way to call a tool, so that the call belongs to this run's conversation."""
        run = self._run

        @functools.wraps(invoke)
        async def invoke_followed(context: Any, arguments: str) -> Any:
            if not self._has_called:
                self._has_called = True
                run.offer(self._offers)
            with run.conversation.as_current():
                if tool.function is unreachable:
                    with FunctionCall(self._options.background, tool, (), {"arguments": arguments}) as call:
                        call.value = await invoke(context, arguments)
                    return call.value
                result = await invoke(context, arguments)
            own = _as_blocks(result) if may_attach else None
            texts = await run.attachments(own) if own else []
            if not own or not texts:
                return result
            is_blocks = isinstance(result, list | dict) and own in (result, [result])
            return own + text_blocks(*texts) if is_blocks else joined(str(result), *texts)

        return invoke_followed

    def _function_tool(self, name: str, function: Callable[..., Any]) -> tuple[Tool, Any]:
        known = self._settings.functions.get(name)
        if known is None or known[0].function is not function:
            tool = self._options.tool(function, name)
            again = function_tool(
                followed(self._options.background, tool), name_override=name, strict_mode=False
            )
            known = tool, again.on_invoke_tool
            self._settings.functions[name] = known
        return known


def _as_blocks(result: object) -> list[JsonObject] | None:
    """A result as the blocks of text that the SDK would show the model; None for an image or a file."""
    parts: list[Any] = result if isinstance(result, list) and result else [result]
    if all(isinstance(part, dict) and part.get("type") == "text" for part in parts):
        return parts
    is_special = any(
        type(part).__name__.startswith("ToolOutput") or "type" in as_object(part) for part in parts
    )
    return None if is_special else text_blocks(str(result))
