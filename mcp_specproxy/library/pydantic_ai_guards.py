"""What in a pydantic-ai run stands between the model's call and a tool's function."""

from collections.abc import Iterator
from typing import Any

from pydantic_ai import RunContext, _utils
from pydantic_ai.capabilities import AbstractCapability, Hooks, WrapperCapability
from pydantic_ai.toolsets import (
    AbstractToolset,
    ApprovalRequiredToolset,
    CombinedToolset,
    ToolsetTool,
    WrapperToolset,
)

from mcp_specproxy.library.obstacles import Obstacle, limits_overlap, may_refuse, needs_approval

# The hooks that come after the model has written a call, and before it runs.
_HOOKS = (
    "after_model_request",
    "before_node_run",
    "wrap_node_run",
    "before_tool_validate",
    "wrap_tool_validate",
    "after_tool_validate",
    "before_tool_execute",
    "wrap_tool_execute",
)
_PASSES_CALLS_ON = ("pydantic_ai.toolsets.", "pydantic_ai.capabilities.", "pydantic_ai.mcp", "mcp_specproxy.")


def guards_around(name: str, ctx: RunContext[Any]) -> Iterator[Obstacle]:
    """The obstacles to running this tool ahead, in the step that `ctx` is of."""
    manager = ctx.tool_manager
    assert manager and manager.tools and ctx.root_capability
    tool = manager.tools[name]
    if tool.tool_def.kind == "unapproved":
        yield needs_approval("`requires_approval=True`")
    elif tool.tool_def.kind != "function":
        yield Obstacle("the application runs it outside the agent", "make it a function of the agent's")
    if tool.tool_def.sequential:
        yield Obstacle("it must not overlap another call", "if it may, take away `sequential=True`")
    if tool.args_validator_func:
        yield may_refuse("its `args_validator`")
    for toolset in _way_to(tool, manager.toolset):
        yield from _in_toolset(toolset)
    for capability in _capabilities_in(ctx.root_capability):
        yield from _in_capability(capability, name)
    for other in manager.tool_defs:
        if other.sequential:
            yield limits_overlap(f"`sequential=True` on `{other.name}`")
    if manager.get_parallel_execution_mode() == "sequential":
        yield limits_overlap("the run's sequential mode")
    if manager._tool_concurrency_limiter is not None:
        yield limits_overlap("`max_tool_concurrency`")


def has_own_threads() -> bool:
    """Whether plain functions run on threads of the application's choice, which may hold its connections."""
    return _utils._disable_threads.get() or _utils._thread_executor.get() is not None


def _way_to(tool: Any, toolset: AbstractToolset[Any] | None) -> Iterator[AbstractToolset[Any]]:
    """The toolsets that a call passes through, outermost first."""
    while toolset is not None:
        yield toolset
        if isinstance(toolset, CombinedToolset):
            members = {id(member) for member in toolset.toolsets}
            while tool and id(getattr(tool, "source_toolset", None)) not in members:
                tool = getattr(tool, "source_tool", None)
            if not tool:
                return
            toolset = tool.source_toolset
            tool = tool.source_tool
        elif isinstance(toolset, WrapperToolset):
            toolset = getattr(toolset, "live", toolset.wrapped)
        else:
            # One that a function makes for each run.
            toolset = getattr(toolset, "_toolset", None)


def _in_toolset(toolset: Any) -> Iterator[Obstacle]:
    kind = type(toolset)
    if isinstance(toolset, ApprovalRequiredToolset):
        if toolset.approval_required_func.__module__.startswith("pydantic_ai."):
            yield needs_approval("the toolset with `approval_required`")
        else:
            yield may_refuse("the function given to `approval_required`")
    elif not kind.call_tool.__module__.startswith(_PASSES_CALLS_ON):
        yield may_refuse(f"the toolset `{kind.__name__}`")
    elif getattr(toolset, "process_tool_call", None):
        yield may_refuse("`process_tool_call`")
    options = getattr(toolset, "_client_options", None) or {}
    if any(options.get(name) for name in ("elicitation_handler", "progress_handler")):
        yield Obstacle(
            "its server may ask the user for input or report progress, and a guess must do neither"
        )


def _capabilities_in(root: AbstractCapability[Any]) -> Iterator[AbstractCapability[Any]]:
    found: list[AbstractCapability[Any]] = []
    root.apply(found.append)
    for capability in found:
        yield capability
        # `apply` lets a wrapper stand for what it wraps.
        if isinstance(capability, WrapperCapability):
            yield from _capabilities_in(capability.wrapped)


def _in_capability(capability: AbstractCapability[Any], tool: str) -> Iterator[Obstacle]:
    for hook in _HOOKS:
        if not getattr(type(capability), hook).__module__.startswith(_PASSES_CALLS_ON):
            yield may_refuse(f"`{type(capability).__name__}.{hook}`")
        if not isinstance(capability, Hooks):
            continue
        for entry in capability._get(hook):
            tools = getattr(entry, "tools", None)
            if tools is None or tool in tools:
                yield may_refuse(f"a `{hook}` hook")


def innermost(tool: ToolsetTool[Any]) -> ToolsetTool[Any]:
    """The tool as the toolset that runs it has made it."""
    while inner := getattr(tool, "source_tool", None):
        tool = inner
    return tool
