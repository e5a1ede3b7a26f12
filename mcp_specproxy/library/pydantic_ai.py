"""Speculation for pydantic-ai: `Agent(..., capabilities=[Speculation(proxy)])`."""

import copy
import json
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import AgentRunResult, RunContext, ToolReturn
from pydantic_ai.capabilities import AbstractCapability, WrapRunHandler
from pydantic_ai.messages import (
    AgentStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    ToolCallPart,
    ToolCallPartDelta,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from mcp_specproxy.errors import survive
from mcp_specproxy.library.admission import OfferedTool
from mcp_specproxy.library.calls import FunctionCall, call_async
from mcp_specproxy.library.conversation import CallScope, inside
from mcp_specproxy.library.obstacles import Obstacle
from mcp_specproxy.library.proxy import SpecProxy
from mcp_specproxy.library.pydantic_ai_guards import guards_around, has_own_threads, innermost
from mcp_specproxy.library.runs import AdapterOptions, FollowedRun, decorated, joined, outer_decorators
from mcp_specproxy.library.tools import Tool

_NO_CONTEXT: Any = None
_OWN_THREADS = Obstacle("it is a plain function on threads of your own, which may hold its connection")


class Speculation(AbstractCapability[Any]):
    """Runs an agent's likely next reads ahead: its function tools, and those of its MCP servers and toolsets.

    The conversation is named by the run's `conversation_id`, and its user by `deps`.

    Args:
        read_only: Globs on the tools that may run ahead, besides those decorated or annotated as read-only.
        trusted: Globs on the tools that need no approval and may overlap other calls, where the adapter
            cannot tell, as beside hooks of your own.
        stream: Whether to start each read as soon as it has been written, in a run that streams.
    """

    def __init__(
        self,
        proxy: SpecProxy,
        *,
        read_only: Iterable[str] | str = (),
        trusted: Iterable[str] | str = (),
        stream: bool = True,
    ) -> None:
        super().__init__()
        self._options = AdapterOptions(proxy, read_only, trusted, stream=stream)
        self._follower: _Follower | None = None
        """Set in the copy that is made for each run."""

    @classmethod
    def get_serialization_name(cls) -> str | None:
        return None

    async def for_run(self, ctx: RunContext[Any]) -> AbstractCapability[Any]:
        own = copy.copy(self)
        run = FollowedRun(self._options, ctx.conversation_id, ctx.user_id or ctx.deps)
        own._follower = _Follower(self._options, run)
        return own

    def get_instructions(self) -> Callable[[], str] | None:
        follower = self._follower
        return (lambda: follower.run.instructions) if follower else None

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return _Toolset(toolset, self._follower) if self._follower else None

    async def wrap_run(self, ctx: RunContext[Any], *, handler: WrapRunHandler) -> AgentRunResult[Any]:
        try:
            return await handler()
        finally:
            if self._follower:
                self._follower.run.end()

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._follower:
            native_tools = request_context.model_request_parameters.native_tools
            self._follower.run.begin_turn(has_hidden_tools=bool(native_tools))
            with survive("listing tools"):
                self._follower.offer_tools(ctx)
        return request_context

    @property
    def has_wrap_run_event_stream(self) -> bool:
        """True would make every run stream, which changes answers. A run that streams is seen anyway."""
        return False

    async def wrap_run_event_stream(
        self, ctx: RunContext[Any], *, stream: AsyncIterable[AgentStreamEvent]
    ) -> AsyncIterable[AgentStreamEvent]:
        async for event in super().wrap_run_event_stream(ctx, stream=stream):
            if self._follower:
                with survive("the model's stream"):
                    _pass_on(self._follower.run, event)
            yield event


def _pass_on(run: FollowedRun, event: AgentStreamEvent) -> None:
    match event:
        case PartStartEvent(index=index, part=ToolCallPart(tool_name=name, args=args)):
            run.streamed(index, name, json.dumps(args) if isinstance(args, dict) else args)
        case PartDeltaEvent(index=index, delta=ToolCallPartDelta(args_delta=str(text))):
            run.streamed(index, None, text)


@dataclass
class _Toolset(WrapperToolset[Any]):
    follower: "_Follower"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        found = await self.wrapped.get_tools(ctx)
        self.follower.listed = {name: _Listed(self.wrapped, tool, ctx) for name, tool in found.items()}
        return found

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        run = self.follower.run
        with run.conversation.as_current():
            result = await self.follower.call(name, tool_args, _Listed(self.wrapped, tool, ctx))
        is_plain = not isinstance(result, ToolReturn) and not tool.tool_def.include_return_schema
        texts = await run.attachments(result) if is_plain else []
        if not texts:
            return result
        return joined(result, *texts) if isinstance(result, str) else [result, *texts]


@dataclass(frozen=True, slots=True)
class _Listed:
    """A tool, with what is needed to call it."""

    toolset: AbstractToolset[Any]
    tool: ToolsetTool[Any]
    ctx: RunContext[Any]

    @property
    def schema(self) -> Any:
        """pydantic-ai's `FunctionSchema`, if the tool is a function."""
        return getattr(getattr(innermost(self.tool), "call_func", None), "__self__", None)

    @property
    def function(self) -> object:
        return getattr(self.schema, "function", None)

    def positional(self, ctx: RunContext[Any]) -> tuple[object, ...]:
        """The arguments that its function takes before those of the model."""
        return (ctx,) if self.schema.takes_ctx else ()


class _Follower:
    """Follows the tools of one run."""

    def __init__(self, options: AdapterOptions, run: FollowedRun) -> None:
        self.run = run
        self.listed: dict[str, _Listed] = {}
        self._background = options.background
        self._options = options
        self._tools: dict[str, Tool] = {}
        self._has_prompt = False

    def offer_tools(self, ctx: RunContext[Any]) -> None:
        """Offer the step's tools. Only now is it settled which of them need approval."""
        available = ctx.available_tool_names
        offers = {
            name: self._offer(name, listed, ctx) for name, listed in self.listed.items() if name in available
        }
        self.run.offer(offers, ctx)
        if not self._has_prompt:
            self._has_prompt = True
            parts = [ctx.prompt] if isinstance(ctx.prompt, str) else ctx.prompt or ()
            self.run.conversation.prompt("\n".join(part for part in parts if isinstance(part, str)))

    def _offer(self, name: str, listed: _Listed, ctx: RunContext[Any]) -> OfferedTool:
        tool = decorated(listed.function) or self._tool(name, listed)
        found = [*guards_around(name, ctx), *outer_decorators(listed.function)]
        if listed.function and not listed.schema.is_async and not tool.any_thread and has_own_threads():
            found.append(_OWN_THREADS)
        timeout_s = listed.tool.tool_def.timeout or getattr(innermost(listed.tool), "timeout", None)
        return OfferedTool(tool, self._options.first_obstacle(name, found), timeout_s)

    async def call(self, name: str, arguments: dict[str, Any], listed: _Listed) -> Any:
        """Make a real call."""
        if decorated(listed.function):
            return await listed.toolset.call_tool(name, arguments, listed.ctx, listed.tool)
        self.listed[name] = listed
        tool = self._tool(name, listed)
        if not listed.function:
            return await call_async(self._background, tool, (listed.ctx,), arguments)

        async def call_function(arguments: dict[str, Any], ctx: RunContext[Any]) -> Any:
            return await call_async(self._background, tool, listed.positional(ctx), arguments)

        policy = self._background.policy
        offer = (self.run.conversation.offers or {}).get(name)
        if offer and offer.obstacle is None and policy and name in policy.eligible:
            # A hit replaces the function alone, so that each toolset on the way sees the call once.
            followed = _with_function(listed.tool, call_function)
            return await listed.toolset.call_tool(name, arguments, listed.ctx, followed)
        # A toolset on the way may carry out the call by itself, or write as well.
        with FunctionCall(self._background, tool, listed.positional(listed.ctx), arguments) as call:
            call.value = await listed.toolset.call_tool(name, arguments, listed.ctx, listed.tool)
        return call.value

    def _tool(self, name: str, listed: _Listed) -> Tool:
        about = listed.tool.tool_def
        known = self._tools.get(name)
        is_same = known and known.source is listed.function
        if known and is_same and known.definition["inputSchema"] == about.parameters_json_schema:
            return known
        call = _calling_function(listed.schema) if listed.function else self._calling_toolset(name)
        call.__doc__ = about.description
        tool = self._options.tool(
            call,
            name,
            is_hinted_read_only=bool(about.annotations and about.annotations.read_only),
            schema=about.parameters_json_schema,
            validate=listed.tool.args_validator.validate_python,
        )
        tool.source = listed.function
        self._tools[name] = tool
        self._background.declare(tool)
        return tool

    def _calling_toolset(self, name: str) -> Callable[..., Awaitable[Any]]:
        """A function that calls a toolset's tool, such as an MCP server's. Most have no use for `deps`."""

        async def call(run_context: RunContext[Any] = _NO_CONTEXT, /, **arguments: Any) -> Any:
            listed = self.listed[name]
            # A guess has only a view of the context, and toolsets need one that they can copy.
            ctx = (
                replace(listed.ctx, deps=run_context.deps) if inside.get() is CallScope.GUESS else run_context
            )
            return await listed.toolset.call_tool(name, arguments, ctx, listed.tool)

        return call


def _calling_function(schema: Any) -> Callable[..., Awaitable[Any]]:
    async def with_context(run_context: RunContext[Any], /, **arguments: Any) -> Any:
        return await schema.call(arguments, run_context)

    async def without_context(**arguments: Any) -> Any:
        return await schema.call(arguments, None)

    return with_context if schema.takes_ctx else without_context


def _with_function(tool: Any, call_function: object) -> Any:
    if inner := getattr(tool, "source_tool", None):
        return replace(tool, source_tool=_with_function(inner, call_function))
    return replace(tool, call_func=call_function)
