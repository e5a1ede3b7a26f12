"""Wherever a framework lets a call be approved, refused or kept from others, no guess passes that by."""

import functools
from concurrent.futures import ThreadPoolExecutor

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent, middleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel, field_validator
from pydantic_ai import FunctionToolset, Tool
from pydantic_ai.capabilities import AbstractCapability, Hooks, PrepareTools
from pydantic_ai.toolsets import WrapperToolset

from mcp_specproxy.library import langchain as with_langchain
from mcp_specproxy.library import pydantic_ai as with_pydantic_ai
from mcp_specproxy.library.openai_agents import speculate
from tests.library import scripted
from tests.library.running import explained, guesses, try_ahead, who

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
THREAD = {"configurable": {"thread_id": "1"}}


@pytest.fixture
def proxy(tmp_path):
    return scripted.new_proxy(tmp_path)


@pytest.fixture
def runs():
    return []


@pytest.fixture
def get_order(runs):
    async def get_order(order_id: str) -> str:
        """Look up an order."""
        runs.append(who())
        return "shipped"

    return get_order


async def note(text: str) -> str:
    """Save a note."""
    return "saved"


def wrapped(function):
    @functools.wraps(function)
    async def check_first(*args, **kwargs):
        return await function(*args, **kwargs)

    return check_first


async def check(proxy, runs, run, named, is_trusted):
    """The tool runs ahead only if nothing is `named`, or if that is uncertain and the tool is trusted."""
    async with proxy:
        await run()
    said = explained(proxy)
    if named is None or (is_trusted and not named.startswith("!")):
        assert runs == ["guess"], said
    else:
        assert "guess" not in runs
        # A call that waits for approval has not come, so `stats` has nothing to explain yet.
        assert not runs or named.lstrip("!") in said
        assert not runs or ("trusted=['get_order']" in said) is not named.startswith("!")


class Auditing(WrapperToolset):
    async def call_tool(self, *call):
        return await super().call_tool(*call)


class Checking(AbstractCapability):
    async def before_tool_execute(self, ctx, *, args, **_):
        return args


def hook_on(tool):
    hooks = Hooks()
    hooks.on.before_tool_execute(tools=[tool])(lambda ctx, *, args, **_: args)
    return hooks


def unapproved(ctx, definitions):
    return [pydantic_ai.ToolDefinition(name=one.name, kind="unapproved") for one in definitions]


# What `stats` names. With a `!`, `trusted` does not lift it.
PYDANTIC_AI = [
    (None, lambda f: {"tools": [f]}),
    (None, lambda f: {"tools": [f], "toolsets": [FunctionToolset([note]).approval_required()]}),
    (None, lambda f: {"tools": [f], "capabilities": [hook_on("note")]}),
    (None, lambda f: {"toolsets": [lambda ctx: FunctionToolset([f]).filtered(lambda *_: True)]}),
    ("!approval", lambda f: {"tools": [Tool(f, requires_approval=True)]}),
    ("!approval", lambda f: {"toolsets": [FunctionToolset([f], requires_approval=True)]}),
    ("!approval", lambda f: {"toolsets": [FunctionToolset([f]).approval_required().with_metadata(a=1)]}),
    ("!approval", lambda f: {"toolsets": [lambda ctx: FunctionToolset([f]).approval_required()]}),
    ("!approval", lambda f: {"tools": [f], "capabilities": [PrepareTools(unapproved)]}),
    ("approval_required", lambda f: {"toolsets": [FunctionToolset([f]).approval_required(lambda *_: False)]}),
    ("Auditing", lambda f: {"toolsets": [Auditing(FunctionToolset([f]))]}),
    ("Checking.before_tool_execute", lambda f: {"tools": [f], "capabilities": [Checking()]}),
    (
        "Checking.before_tool_execute",
        lambda f: {"tools": [f], "capabilities": [Checking().prefix_tools("a")]},
    ),
    ("Checking.before_tool_execute", lambda f: {"tools": [f], "capabilities": [lambda ctx: Checking()]}),
    ("before_tool_execute", lambda f: {"tools": [f], "capabilities": [hook_on("get_order")]}),
    ("args_validator", lambda f: {"tools": [Tool(f, args_validator=lambda ctx, **_: None)]}),
    ("!sequential=True", lambda f: {"tools": [Tool(f, sequential=True)]}),
    ("`sequential=True` on `note`", lambda f: {"tools": [f, Tool(note, sequential=True)]}),
    ("max_tool_concurrency", lambda f: {"tools": [f], "max_tool_concurrency": 1}),
]


def pydantic_agent(proxy, options, **declared):
    capabilities = [with_pydantic_ai.Speculation(proxy, **declared), *options.pop("capabilities", ())]
    return pydantic_ai.Agent(
        scripted.for_pydantic_ai(proxy),
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=capabilities,
        **options,
    )


@pytest.mark.parametrize("is_trusted", [False, True])
@pytest.mark.parametrize(("named", "options"), PYDANTIC_AI)
async def test_pydantic_ai(proxy, runs, get_order, named, options, is_trusted):
    function = get_order if is_trusted else proxy.tool(read_only=True)(get_order)
    agent = pydantic_agent(proxy, options(function), read_only="get_*", trusted=["get_*"] * is_trusted)
    await check(proxy, runs, lambda: agent.run("Hi"), named, is_trusted)


async def test_an_approved_call_is_explained_when_it_comes(proxy, runs, get_order):
    agent = pydantic_agent(proxy, {"tools": [Tool(get_order, requires_approval=True)]}, read_only="*")
    async with proxy:
        first = await agent.run("Hi")
        approved = pydantic_ai.DeferredToolResults(approvals={"call-1": True})
        last = await agent.run(message_history=first.all_messages(), deferred_tool_results=approved)
    assert (last.output, runs) == ("shipped", ["real"])
    assert "get_order: it needs approval | " in explained(proxy)


async def test_a_trusted_wrapper_sees_each_call_once_and_can_change_its_result(proxy, runs, get_order):
    class Shouting(WrapperToolset):
        async def call_tool(self, *call):
            runs.append("wrapper")
            return (await super().call_tool(*call)).upper()

    options = {"toolsets": [Shouting(FunctionToolset([get_order]))]}
    async with proxy:
        result = await pydantic_agent(proxy, options, read_only="*", trusted="*").run("Hi")
    assert (result.output, runs) == ("SHIPPED", ["guess", "wrapper"])


async def test_a_plain_function_runs_ahead_in_the_frameworks_pool_but_not_on_the_applications(proxy, runs):
    @proxy.tool(read_only=True)
    def get_order(order_id: str) -> str:
        runs.append(who())
        return "shipped"

    agent = pydantic_agent(proxy, {"tools": [get_order]})
    async with proxy:
        await agent.run("Hi")
        with ThreadPoolExecutor(1) as own, pydantic_ai.Agent.using_thread_executor(own):
            await agent.run("Hi")
    assert runs == ["guess", "real"] and "threads of your own" in explained(proxy)


async def test_a_tool_is_not_guessed_before_or_after_the_run_that_would_ask_about_it(proxy, runs, get_order):
    tool = Tool(proxy.tool(read_only=True)(get_order), requires_approval=True)
    agent = pydantic_agent(proxy, {"tools": [tool]})
    async with proxy, proxy.conversation() as conversation:
        await try_ahead(proxy, conversation, "get_order", order_id="ORD-1")
        assert (await agent.run("Hi")).output.approvals
        conversation.prompt("No")
        await try_ahead(proxy, conversation, "get_order", order_id="ORD-1")
        assert runs == guesses(proxy) == []


@middleware.wrap_tool_call
async def permitting(request, handler):
    return await handler(request)


@middleware.after_model
def reviewing(state, runtime):
    return None


@middleware.wrap_model_call
async def filtering(request, handler):
    return await handler(request)


@middleware.dynamic_prompt
def prompting(request):
    return "Help."


class Asking(BaseCallbackHandler):
    raise_error = True

    def on_tool_start(self, *_, **__):
        pass


class CheckedTool(StructuredTool):
    async def ainvoke(self, *args, **kwargs):
        return await super().ainvoke(*args, **kwargs)


class OwnOrder(BaseModel):
    order_id: str
    _check = field_validator("order_id")(lambda value: value)


def human(*tools, **options):
    return middleware.HumanInTheLoopMiddleware(dict.fromkeys(tools, True), **options)


LANGCHAIN = [
    (None, lambda f, ours: {"middleware": [ours]}),
    (
        None,
        lambda f, ours: {"middleware": [human("note"), ours, middleware.ToolRetryMiddleware(), prompting]},
    ),
    (None, lambda f, ours: {"middleware": [filtering, ours]}),
    ("!approval", lambda f, ours: {"middleware": [ours, human("get_order")]}),
    ("!approval", lambda f, ours: {"middleware": [human("get_order", interrupt_mode="per_call"), ours]}),
    ("interrupt_before", lambda f, ours: {"middleware": [ours], "interrupt_before": ["tools"]}),
    ("permitting", lambda f, ours: {"middleware": [ours, permitting]}),
    ("permitting", lambda f, ours: {"middleware": [permitting, middleware.ToolRetryMiddleware(), ours]}),
    ("reviewing", lambda f, ours: {"middleware": [ours, reviewing]}),
    ("filtering", lambda f, ours: {"middleware": [ours, prompting, filtering]}),
    (
        "ToolCallLimit",
        lambda f, ours: {"middleware": [ours, middleware.ToolCallLimitMiddleware(run_limit=5)]},
    ),
    ("Asking", lambda f, ours: {"tools": [StructuredTool.from_function(coroutine=f, callbacks=[Asking()])]}),
    ("Asking", lambda f, ours: {"config": {"callbacks": [Asking()]}}),
    ("CheckedTool", lambda f, ours: {"tools": [CheckedTool.from_function(coroutine=f)]}),
    (
        "validator",
        lambda f, ours: {"tools": [StructuredTool.from_function(coroutine=f, args_schema=OwnOrder)]},
    ),
    ("max_concurrency", lambda f, ours: {"config": {"max_concurrency": 1}}),
]


@pytest.mark.parametrize("is_trusted", [False, True])
@pytest.mark.parametrize(("named", "make"), LANGCHAIN)
async def test_langchain(proxy, runs, get_order, named, make, is_trusted):
    function = get_order if is_trusted else proxy.tool(read_only=True)(get_order)
    ours = with_langchain.Speculation(proxy, read_only="get_*", trusted=["get_*"] * is_trusted)
    options = {"tools": [function, note], "middleware": [ours], "config": {}} | make(function, ours)
    config = THREAD | options.pop("config")
    agent = create_agent(scripted.for_langchain(proxy), checkpointer=InMemorySaver(), **options)
    await check(proxy, runs, lambda: agent.ainvoke({"messages": "Hi"}, config), named, is_trusted)


async def test_a_guess_ends_where_its_function_interrupts_and_takes_no_answer(proxy, runs):
    async def get_order(order_id: str) -> str:
        """Look up an order."""
        answer = interrupt("May I?")
        runs.append((who(), answer))
        return "shipped"

    ours = with_langchain.Speculation(proxy, read_only="*")
    agent = create_agent(
        scripted.for_langchain(proxy), [get_order], middleware=[ours], checkpointer=InMemorySaver()
    )
    async with proxy:
        assert (await agent.ainvoke({"messages": "Hi"}, THREAD))["__interrupt__"][0].value == "May I?"
        assert (await agent.ainvoke(Command(resume="yes"), THREAD))["messages"][-1].text == "shipped"
    assert runs == [("real", "yes")] and "`interrupt`" in explained(proxy)


@pytest.mark.parametrize(("has_review", "expected"), [(False, ["guess"]), (True, ["real"])])
async def test_a_graph_of_ones_own_with_another_node_may_ask_there(
    proxy, runs, get_order, has_review, expected
):
    model, ours = scripted.for_langchain(proxy), with_langchain.Speculation(proxy, read_only="*")

    async def answer(state):
        if len(state["messages"]) == 1:
            return {"messages": {"role": "ai", "content": "", "tool_calls": [first_call]}}
        is_new = state["messages"][-1].name == "note"
        return {"messages": await model.ainvoke("Hi" if is_new else state["messages"])}

    first_call = {"id": "call-0", "name": "note", "args": {"text": "a"}}
    graph = StateGraph(MessagesState).add_node(answer).set_entry_point("answer").add_edge("tools", "answer")
    graph.add_node(ToolNode([get_order, note], awrap_tool_call=ours.awrap_tool_call))
    if has_review:
        graph.add_node("review", lambda state: {}).add_edge("review", "tools")
    graph.add_conditional_edges(
        "answer", tools_condition, {"tools": "review" if has_review else "tools", "__end__": "__end__"}
    )
    async with proxy:
        await graph.compile().ainvoke({"messages": "Hi"})
    assert runs == expected and ("a node of your graph" in explained(proxy)) is has_review


class AgentChecks(agents.AgentHooks):
    async def on_tool_start(self, *_):
        pass


class RunChecks(agents.RunHooks):
    async def on_tool_start(self, *_):
        pass


class Logging(agents.RunHooks):
    async def on_tool_end(self, *_):
        pass


class OwnTools(agents.Agent):
    async def get_all_tools(self, run_context):
        return await super().get_all_tools(run_context)


async def never(*_):
    return False


@agents.tool_input_guardrail
def allowing(data):
    return agents.ToolGuardrailFunctionOutput.allow()


def passing(run_in_parallel):
    verdict = agents.GuardrailFunctionOutput(None, tripwire_triggered=False)
    return agents.InputGuardrail(lambda *_: verdict, run_in_parallel=run_in_parallel)


# The options of the tool, of the agent and of the run.
AGENTS_SDK = [
    (None, {}, {}, {}),
    (None, {}, {"input_guardrails": [passing(False)]}, {"hooks": Logging()}),
    ("!approval", {"needs_approval": True}, {}, {}),
    ("needs approval", {"needs_approval": never}, {}, {}),
    ("!guardrails", {"tool_input_guardrails": [allowing]}, {}, {}),
    ("AgentChecks.on_tool_start", {}, {"hooks": AgentChecks()}, {}),
    ("RunChecks.on_tool_start", {}, {}, {"hooks": RunChecks()}),
    ("OwnTools.get_all_tools", {}, {"kind": OwnTools}, {}),
    ("input guardrail", {}, {"input_guardrails": [passing(True)]}, {}),
    ("concurrency", {}, {}, {"config": {"tool_execution": agents.ToolExecutionConfig(1)}}),
]


@pytest.mark.parametrize("is_trusted", [False, True])
@pytest.mark.parametrize(("named", "of_tool", "of_agent", "of_run"), AGENTS_SDK)
async def test_the_agents_sdk(proxy, runs, get_order, named, of_tool, of_agent, of_run, is_trusted):
    function = get_order if is_trusted else proxy.tool(read_only=True)(get_order)
    agent = scripted.sdk_agent(proxy, agents.function_tool(function, **of_tool), **of_agent)
    speculate(agent, proxy, read_only="get_*", trusted=["get_*"] * is_trusted)
    await check(proxy, runs, lambda: scripted.run_sdk(agent, **of_run), named, is_trusted)


async def test_approval_that_is_asked_for_after_the_first_run_is_honoured(proxy, runs, get_order):
    tool = agents.function_tool(get_order)
    agent = speculate(scripted.sdk_agent(proxy, tool), proxy, read_only="*")
    async with proxy:
        await scripted.run_sdk(agent)
        tool.needs_approval = True
        assert (await scripted.run_sdk(agent)).interruptions
    assert runs == ["guess"]


@pytest.mark.parametrize("framework", ["pydantic-ai", "LangChain", "Agents SDK"])
async def test_a_decorator_around_the_proxys_is_not_passed_by(proxy, runs, get_order, framework):
    function = wrapped(proxy.tool(read_only=True)(get_order))
    async with proxy:
        if framework == "pydantic-ai":
            await pydantic_agent(proxy, {"tools": [function]}).run("Hi")
        elif framework == "LangChain":
            ours = with_langchain.Speculation(proxy)
            await create_agent(scripted.for_langchain(proxy), [function], middleware=[ours]).ainvoke(
                {"messages": "Hi"}
            )
        else:
            await scripted.run_sdk(
                speculate(scripted.sdk_agent(proxy, agents.function_tool(function)), proxy)
            )
    assert runs == ["real"] and "a decorator around `proxy.tool`" in explained(proxy)
