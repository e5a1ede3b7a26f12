"""A framework's run is the same with the library: its streams, its events, its models and its agents."""

import asyncio
import copy
from dataclasses import dataclass

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.callbacks import adispatch_custom_event, get_usage_metadata_callback
from langchain_core.documents import Document
from langchain_core.language_models.fake_chat_models import FakeListChatModel, FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.retrievers import BaseRetriever
from langgraph.config import get_stream_writer
from pydantic_ai import ModelResponse, TextPart
from pydantic_ai.messages import CustomEvent
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from mcp_specproxy.library import langchain as with_langchain
from mcp_specproxy.library import pydantic_ai as with_pydantic_ai
from mcp_specproxy.library.openai_agents import speculate
from tests.library import scripted
from tests.library.running import explained, settle, who

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::DeprecationWarning")]


@pytest.fixture
def proxy(tmp_path, monkeypatch):
    """Its agents also start a call that their model never makes."""
    think = scripted.think

    async def think_twice(proxy):
        await think(proxy, order_id="ORD-2")
        await think(proxy)

    monkeypatch.setattr(scripted, "think", think_twice)
    return scripted.new_proxy(tmp_path)


class Index(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document(query)]


def talking_tool(runs, is_async):
    async def get_order(order_id: str, runtime: ToolRuntime) -> str:
        """Look up an order."""
        runs.append((who(), order_id))
        get_stream_writer()(f"reading {order_id}")
        await adispatch_custom_event("progress", order_id)
        await Index().ainvoke(order_id)
        said = await (FakeListChatModel(responses=[order_id]) | StrOutputParser()).ainvoke("Sum it up")
        runtime.stream_writer("done")
        return said

    def plain(order_id: str) -> str:
        """Look up an order."""
        runs.append((who(), order_id))
        get_stream_writer()(f"reading {order_id}")
        return FakeListChatModel(responses=[order_id]).invoke("Sum it up").text

    plain.__name__ = "get_order"
    return get_order if is_async else plain


async def custom(agent):
    return [event async for event in agent.astream({"messages": "Hi"}, stream_mode="custom")]


async def messages(agent):
    stream = agent.astream(
        {"messages": "Hi"}, {"metadata": {"user": "ann"}}, stream_mode=["messages", "custom"]
    )
    return [
        (event[0].text, event[1]["langgraph_node"], event[1]["user"]) if mode == "messages" else event
        async for mode, event in stream
    ]


async def events(agent):
    names, found = {}, []
    async for event in agent.astream_events({"messages": "Hi"}):
        names.setdefault(event["run_id"], event["name"])
        parents = [names[parent] for parent in event["parent_ids"]]
        found.append(
            (
                event["event"],
                event["name"],
                parents,
                event["metadata"].get("langgraph_node"),
                sorted(event["tags"]),
            )
        )
    return found


@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize("read", [custom, messages, events])
async def test_langgraphs_streams_have_the_events_of_the_call_that_is_made_once(proxy, read, is_async):
    runs = []
    expected = await read(create_agent(scripted.for_langchain(None), [talking_tool([], is_async)]))
    ours = with_langchain.Speculation(proxy, read_only="*")
    agent = create_agent(scripted.for_langchain(proxy), [talking_tool(runs, is_async)], middleware=[ours])
    async with proxy:
        assert await read(agent) == expected
    assert runs == [("guess", "ORD-2"), ("guess", "ORD-1")], explained(proxy)


async def test_a_chain_whose_output_is_read_as_it_is_made_is_left_to_the_real_call(proxy):
    async def get_order(order_id: str) -> str:
        """Look up an order."""
        chain = FakeListChatModel(responses=[order_id]) | StrOutputParser()
        return "".join([piece async for piece in chain.astream("Sum it up")])

    expected = await events(create_agent(scripted.for_langchain(None), [get_order]))
    ours = with_langchain.Speculation(proxy, read_only="*")
    async with proxy:
        assert (
            await events(create_agent(scripted.for_langchain(proxy), [get_order], middleware=[ours]))
            == expected
        )
    assert "`astream_events`" in explained(proxy)


async def test_an_inner_models_tokens_are_counted_for_the_call_that_is_made(proxy):
    async def get_order(order_id: str) -> str:
        """Look up an order."""
        usage = {"input_tokens": 3, "output_tokens": 4, "total_tokens": 7}
        answer = AIMessage(who(), usage_metadata=usage, response_metadata={"model_name": "inner"})
        return (await FakeMessagesListChatModel(responses=[answer]).ainvoke("Sum it up")).text

    ours = with_langchain.Speculation(proxy, read_only="*")
    agent = create_agent(scripted.for_langchain(proxy), [get_order], middleware=[ours])
    async with proxy:
        with get_usage_metadata_callback() as counted:
            assert (await agent.ainvoke({"messages": "Hi"}))["messages"][-1].text == "guess"
    assert counted.usage_metadata["inner"]["total_tokens"] == 7


@dataclass(kw_only=True)
class Reading(CustomEvent):
    order_id: str


async def test_a_pydantic_ai_tools_events_are_emitted_by_the_call_that_is_made(proxy):
    async def get_order(ctx: pydantic_ai.RunContext, order_id: str) -> str:
        await ctx.emit(Reading(order_id=order_id))
        return who()

    async def stream(messages, info):
        if len(messages) > 1:
            yield messages[-1].parts[0].content
        else:
            await scripted.think(proxy)
            yield {0: DeltaToolCall("get_order", '{"order_id": "ORD-1"}', tool_call_id="call-1")}

    async def listen(context, stream):
        heard.extend([event async for event in stream if isinstance(event, Reading)])

    heard, ours = [], with_pydantic_ai.Speculation(proxy, read_only="*")
    agent = pydantic_ai.Agent(FunctionModel(stream_function=stream), tools=[get_order], capabilities=[ours])
    async with proxy:
        assert (await agent.run("Hi", event_stream_handler=listen)).output == "guess"
    assert [(event.order_id, event.tool_call_id) for event in heard] == [("ORD-1", "call-1")]


async def test_an_inner_pydantic_ai_agent_adds_to_the_runs_usage_once(proxy):
    inner = pydantic_ai.Agent(FunctionModel(lambda *_: ModelResponse([TextPart("shipped")])))

    async def get_order(ctx: pydantic_ai.RunContext, order_id: str) -> str:
        return (await inner.run(order_id, usage=ctx.usage)).output

    ours = with_pydantic_ai.Speculation(proxy, read_only="*")
    agent = pydantic_ai.Agent(scripted.for_pydantic_ai(proxy), tools=[get_order], capabilities=[ours])
    async with proxy:
        result = await agent.run("Hi")
    assert (result.output, result.usage.requests) == ("shipped", 3)


async def test_a_pydantic_ai_run_is_not_made_to_stream(proxy):
    def saying(text):
        return FunctionModel(lambda *_: ModelResponse([TextPart(text)]))

    def is_refusal(response: ModelResponse) -> bool:
        return response.text == "refused"

    model = FallbackModel(saying("refused"), saying("good"), fallback_on=is_refusal)
    async with proxy:
        agent = pydantic_ai.Agent(model, capabilities=[with_pydantic_ai.Speculation(proxy)])
        assert (await agent.run("Hi")).output == "good"


async def test_a_guess_that_outlasts_the_tools_time_limit_is_not_served(proxy):
    async def get_order(order_id: str) -> str:
        await asyncio.sleep(0.1)
        return "shipped"

    agent = scripted.sdk_agent(proxy, agents.function_tool(get_order, timeout=0.01))
    async with proxy:
        result = await scripted.run_sdk(speculate(agent, proxy, read_only="*"))
    assert "timed out" in result.final_output


def order_tool(answer):
    async def get_order(order_id: str) -> str:
        return f"{answer} by {who()}"

    return agents.function_tool(get_order)


class Counting(agents.AgentHooks):
    ends = 0

    async def on_end(self, *_):
        self.ends += 1


async def test_speculate_leaves_the_agent_as_it_is(proxy):
    agent = scripted.sdk_agent(proxy, order_tool("old"), hooks=Counting())
    before = dict(vars(agent))
    speculate(agent, proxy, read_only="*")
    async with proxy:
        assert (await scripted.run_sdk(agent)).final_output == "old by guess"
    assert all(vars(agent)[name] is value for name, value in before.items())
    assert (agent.model.requests, agent.hooks.ends) == (2, 1)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, agents.Agent.clone, lambda agent: agent])
async def test_a_copied_or_changed_agent_uses_its_own_tools_hooks_and_model(proxy, duplicate):
    agent = speculate(scripted.sdk_agent(proxy, order_tool("old")), proxy, read_only="*")
    async with proxy:
        await scripted.run_sdk(agent)
        other = duplicate(agent)
        other.tools, other.hooks, other.model = [order_tool("new")], Counting(), scripted.SdkModel(proxy)
        assert (await scripted.run_sdk(other)).final_output.startswith("new")
        speculate(other, proxy, read_only="*")
        assert (await scripted.run_sdk(other)).final_output == "new by guess"
        await settle()
        assert not proxy.background.open
    assert (other.model.requests, other.hooks.ends) == (4, 2)


async def test_a_tool_with_its_own_invoker_and_an_inner_agent_work_as_they_would(proxy):
    async def invoke(context: agents.RunContextWrapper, arguments: str) -> str:
        return type(context).__name__

    async def get_order(order_id: str) -> str:
        inner = speculate(scripted.sdk_agent(None, order_tool("inner")), proxy, read_only="*")
        return (await scripted.run_sdk(inner)).final_output

    own = agents.FunctionTool("get_order", "", {}, invoke, strict_json_schema=False)
    async with proxy:
        for tool, expected in (own, "RunContextWrapper"), (agents.function_tool(get_order), "inner by guess"):
            agent = speculate(scripted.sdk_agent(proxy, tool), proxy, read_only="*")
            result = await scripted.run_sdk(agent)
            assert (result.final_output, result.context_wrapper.usage.requests) == (expected, 2)
    assert "`on_invoke_tool`" in explained(proxy)


@pytest.mark.parametrize("link", [lambda agent: agent, agents.handoff])
async def test_a_handoff_leads_to_an_agent_that_is_followed_only_if_speculate_could_see_it(proxy, link):
    class Handing(scripted.SdkModel):
        async def get_response(self, *args, **kwargs):
            response = await super().get_response(*args, **kwargs)
            response.output[0].name, response.output[0].call_id = "transfer_to_support", "call-0"
            return response

    def forget_handoff(data):
        return data.clone(pre_handoff_items=(), new_items=())

    second = scripted.sdk_agent(proxy, order_tool("second"))
    first = agents.Agent("first", model=Handing(None), handoffs=[link(second)])
    async with proxy:
        config = {"handoff_input_filter": forget_handoff}
        result = await scripted.run_sdk(speculate(first, proxy, read_only="*"), config)
    assert result.final_output == ("second by real" if link is agents.handoff else "second by guess")


async def test_a_failed_run_of_the_agents_sdk_ends_its_conversation(proxy):
    agent = speculate(scripted.sdk_agent(proxy, order_tool("old")), proxy, read_only="*")
    async with proxy:
        with pytest.raises(agents.MaxTurnsExceeded):
            await scripted.run_sdk(agent, max_turns=1)
        await settle()
        assert not proxy.background.open


async def test_the_other_frameworks_adapters_can_be_copied(proxy):
    async def get_order(order_id: str) -> str:
        """Look up an order."""
        return who()

    capability = copy.deepcopy(with_pydantic_ai.Speculation(proxy, read_only="*"))
    ours = copy.deepcopy(with_langchain.Speculation(proxy, read_only="*"))
    first = pydantic_ai.Agent(scripted.for_pydantic_ai(proxy), tools=[get_order], capabilities=[capability])
    second = create_agent(scripted.for_langchain(proxy), [get_order], middleware=[ours])
    async with proxy:
        assert (await copy.copy(first).run("Hi")).output == "guess"
        assert (await second.with_config(tags=["a"]).ainvoke({"messages": "Hi"}))["messages"][
            -1
        ].text == "guess"
