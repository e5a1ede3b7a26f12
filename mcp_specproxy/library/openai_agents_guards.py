"""What in a run of the OpenAI Agents SDK stands between the model's call and a tool's function."""

from collections.abc import Iterator
from typing import Any

from agents import Agent, AgentBase, FunctionTool
from agents.mcp import MCPServer

from mcp_specproxy.library.inspection import package_of
from mcp_specproxy.library.obstacles import Obstacle, limits_overlap, may_refuse, needs_approval
from mcp_specproxy.library.openai_agents_runs import SeenRun

# The hooks that come after the model has written a call, and before it runs.
_HOOKS = ("on_llm_end", "on_tool_start")
INPUT_UNCHECKED = Obstacle("an input guardrail may yet stop the run, which has made no call so far")


def guards_around(tool: FunctionTool, agent: Agent[Any], seen: SeenRun) -> Iterator[Obstacle]:
    """The obstacles to running this tool ahead."""
    if tool.needs_approval is True:
        yield needs_approval("`needs_approval` or its server's `require_approval`")
    elif tool.needs_approval is not False:
        yield may_refuse("the function that says whether it needs approval")
    if tool.tool_input_guardrails or tool.tool_output_guardrails:
        yield Obstacle("it has guardrails, which a guess would pass by", "if it needs none, take them away")
    for hooks in agent.hooks, seen.hooks:
        for name in _HOOKS:
            if hooks and package_of(getattr(hooks, name)) != "agents":
                yield may_refuse(f"`{type(hooks).__name__}.{name}`")
    if lists_own_tools(agent):
        yield may_refuse(f"`{type(agent).__name__}.get_all_tools`")
    server = server_of(tool)
    if server and package_of(type(server).call_tool) != "agents":
        yield may_refuse(f"`{type(server).__name__}.call_tool`")
    execution = seen.config.tool_execution
    if execution and execution.max_function_tool_concurrency is not None:
        yield limits_overlap("`max_function_tool_concurrency`")


def checks_input_meanwhile(agent: Agent[Any], seen: SeenRun) -> bool:
    """Whether a guardrail judges the user's input while the model already works on it."""
    guardrails = [*agent.input_guardrails, *(seen.config.input_guardrails or ())]
    return any(guardrail.run_in_parallel for guardrail in guardrails)


def lists_own_tools(agent: Agent[Any]) -> bool:
    """Whether it may change its tools, or add some, after the adapter has seen them."""
    return getattr(agent.get_all_tools, "__func__", None) is not AgentBase.get_all_tools


def server_of(tool: FunctionTool) -> MCPServer | None:
    reference = getattr(tool, "_mcp_server_ref", None)
    server = reference() if reference else None
    return server if isinstance(server, MCPServer) else None
