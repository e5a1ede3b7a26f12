"""What in a LangChain agent, or a LangGraph graph, stands between the model's call and a tool's function.

A middleware is not told of the others, so they are found through the running graph. That uses private parts
of LangGraph. Where these are not as expected, nothing can be told, and so nothing runs ahead.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from langchain.agents import middleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolNode

from mcp_specproxy.library.inspection import package_of
from mcp_specproxy.library.langchain_events import handlers_in
from mcp_specproxy.library.obstacles import Obstacle, limits_overlap, may_refuse, needs_approval

# LangChain's own that never hold a call back for its arguments or its user. Not every release has them all.
_HARMLESS = {
    "AnthropicPromptCachingMiddleware",
    "ContextEditingMiddleware",
    "LLMToolSelectorMiddleware",
    "ModelCallLimitMiddleware",
    "ModelFallbackMiddleware",
    "ModelRetryMiddleware",
    "TodoListMiddleware",
    "ToolErrorMiddleware",
    "ToolRetryMiddleware",
}
_TOOL_METHODS = ("invoke", "ainvoke", "run", "arun", "_run", "_arun", "_parse_input", "_to_args_and_kwargs")


class Guards:
    """The guards of the graph that is running."""

    def __init__(self, config: RunnableConfig, inner_handler: object) -> None:
        """In a model's turn, `inner_handler` is what the middleware calls to get the model's answer."""
        self.is_agent = config.get("metadata", {}).get("ls_integration") == "langchain_create_agent"
        self._config = config
        self._for_all: list[Obstacle] = []
        self._around_calls: list[object] = []
        try:
            self._read_graph(config["configurable"]["__pregel_call"].keywords["schedule_task"].__self__)
        except (AttributeError, KeyError):
            self._for_all.append(may_refuse("the graph, which cannot be looked into,"))
        for inner in _parts_of(inner_handler):
            if not _is_harmless(inner):
                reason = f"`{_name_of(inner)}` comes later in `middleware`, and may hide tools from the model"
                self._for_all.append(Obstacle(reason))
        if config.get("max_concurrency") == 1:
            self._for_all.append(limits_overlap("`max_concurrency`"))

    def _read_graph(self, loop: Any) -> None:
        nodes = {name: node.bound for name, node in loop.nodes.items() if name != "__start__"}
        tool_nodes = [node for node in nodes.values() if isinstance(node, ToolNode)]
        if loop.interrupt_before or loop.interrupt_after:
            self._for_all.append(may_refuse("the graph's `interrupt_before` or `interrupt_after`"))
        for node in tool_nodes:
            self._around_calls += [*_parts_of(node._wrap_tool_call), *_parts_of(node._awrap_tool_call)]
        for name, node in nodes.items():
            if name.endswith(".after_model"):
                self._around_calls += _parts_of(node.func or node.afunc)
        # With a model's node alone, and no checkpointer to resume from, nothing is there to ask a person.
        is_plain_loop = len(nodes) == len(tool_nodes) + 1 and not loop.checkpointer
        is_agent = self.is_agent and {"model", "tools"} <= nodes.keys()
        if not tool_nodes or not (is_agent or is_plain_loop):
            self._for_all.append(may_refuse("a node of your graph"))
        self.is_agent = is_agent

    def around(self, tool: BaseTool) -> Iterator[Obstacle]:
        """The obstacles to running this tool ahead."""
        for guard in self._around_calls:
            if isinstance(guard, middleware.HumanInTheLoopMiddleware) and tool.name in guard.interrupt_on:
                yield needs_approval("`interrupt_on`")
            elif not _is_harmless(guard) and _may_concern(guard, tool.name):
                yield may_refuse(f"`{_name_of(guard)}`")
        for handler in (*handlers_in(self._config.get("callbacks")), *handlers_in(tool.callbacks)):
            # Only such a handler can stop a call, as `HumanApprovalCallbackHandler` does.
            if handler.raise_error and type(handler).on_tool_start is not BaseCallbackHandler.on_tool_start:
                yield may_refuse(f"the callback `{_name_of(handler)}`")
        if any(getattr(type(tool), name) is not getattr(StructuredTool, name) for name in _TOOL_METHODS):
            yield may_refuse(f"its class `{_name_of(tool)}`")
        validators = getattr(tool.args_schema, "__pydantic_decorators__", None)
        if validators and (validators.field_validators or validators.model_validators):
            yield may_refuse("a validator in its `args_schema`")
        yield from self._for_all


def _parts_of(handler: Any) -> Iterator[object]:
    """The middleware, or the bare functions, out of which `create_agent` has composed a handler."""
    if not callable(handler):
        return
    handler = inspect.unwrap(handler, stop=_is_untraced)
    if inspect.ismethod(handler):
        yield handler.__self__
    elif getattr(handler, "__module__", "") != "langchain.agents.factory":
        yield handler
    else:
        variables = inspect.getclosurevars(handler).nonlocals
        for name in "outer", "inner", "handler":
            yield from _parts_of(variables.get(name))


def _is_untraced(function: Any) -> bool:
    """False for the wrapper with which LangChain traces each middleware."""
    module = getattr(function, "__globals__", {}).get("__name__", "")
    return inspect.ismethod(function) or not module.startswith("langsmith")


def _is_harmless(guard: object) -> bool:
    kind = type(guard)
    if package_of(kind) == "mcp_specproxy":
        return True
    if package_of(kind).startswith("langchain") and kind.__name__ in _HARMLESS:
        return True
    return getattr(getattr(kind, "wrap_model_call", None), "__qualname__", "").startswith("dynamic_prompt.")


def _may_concern(guard: Any, tool: str) -> bool:
    """False where one of LangChain's own names other tools."""
    if type(guard) is middleware.HumanInTheLoopMiddleware:
        return False
    if type(guard) is middleware.ToolCallLimitMiddleware:
        return guard.tool_name in (None, tool)
    if type(guard) is middleware.LLMToolEmulator:
        return guard.emulate_all or tool in guard.tools_to_emulate
    return True


def _name_of(guard: object) -> str:
    return str(getattr(guard, "__name__", type(guard).__name__))
