"""The adapters with the real frameworks: undecorated tools, run contexts, approvals and MCP servers.

Nothing is predicted here, so whatever runs ahead was started from the model's stream.
"""

import asyncio
import re
import subprocess
import warnings
from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest

from benchmarks.agents import deployment
from examples import shop
from examples.scripted_model import prompt, scripted_model
from mcp_specproxy import SpecProxy
from mcp_specproxy.core.core import Core
from tests.conversations.test_frameworks import answer
from tests.library.running import until, who
from tests.support.programs import ROOT, missing

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.integration,
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
]
READS = ["find_*", "list_*", "get_*", "track_*"]


@dataclass(frozen=True)
class User:
    name: str


@pytest.fixture(scope="module")
def model():
    with scripted_model(0.02, 0.15) as url:
        yield url


@pytest.fixture(scope="module")
def shop_server():
    with deployment.shop(0.05) as origin:
        yield f"{origin}/shop/mcp"


@pytest.fixture
async def proxy(tmp_path):
    config = {"defaults": {"min_duration": 0, "probation": 0}}
    async with SpecProxy(config=config, state_dir=tmp_path, predict=False) as running:
        yield running


def plain_tools(seen, context_type, user_of):
    async def find_customer(email: str) -> str:
        """Find a customer."""
        return shop.customer(email).customer_id

    def list_orders(customer_id: str) -> list[str]:
        """List orders."""
        return shop.order_ids(customer_id)

    async def get_order(runtime: context_type, order_id: str) -> str:
        """Get an order."""
        seen.append(("get_order", who(), user_of(runtime).name))
        await asyncio.sleep(0.05)
        return shop.order(order_id).tracking_number

    async def track_shipment(tracking_number: str) -> str:
        """Track a parcel."""
        seen.append(("track_shipment", who(), None))
        if who() == "guess":
            raise RuntimeError("only a guess fails")
        return shop.whereabouts(tracking_number)

    async def create_ticket(order_id: str) -> str:
        """File a ticket."""
        seen.append(("create_ticket", who(), None))
        return "Ticket filed."

    return [find_customer, list_orders, get_order, track_shipment, create_ticket]


async def on_agents_sdk(stack, proxy, model, seen, server=None):
    from agents import Agent, OpenAIChatCompletionsModel, RunConfig, RunContextWrapper, Runner, function_tool
    from agents.mcp import MCPServerStreamableHttp
    from openai import AsyncOpenAI

    from mcp_specproxy.library.openai_agents import speculate

    client = await stack.enter_async_context(AsyncOpenAI(base_url=model, api_key="none"))
    agent = Agent("support", model=OpenAIChatCompletionsModel("scripted", client))
    if server:
        agent.mcp_servers = [await stack.enter_async_context(MCPServerStreamableHttp({"url": server}))]
    else:
        agent.tools = list(
            map(function_tool, plain_tools(seen, RunContextWrapper[User], lambda run: run.context))
        )
    speculate(agent, proxy, read_only=() if server else READS)

    async def ask(text, user):
        result = Runner.run_streamed(agent, text, context=user, run_config=RunConfig(tracing_disabled=True))
        [_ async for _ in result.stream_events()]
        return result.final_output

    return ask


async def on_langchain(stack, proxy, model, seen, server=None):
    from langchain.agents import create_agent
    from langchain.tools import ToolRuntime
    from langchain_openai import ChatOpenAI

    from mcp_specproxy.library.langchain import Speculation

    chat = ChatOpenAI(model="scripted", base_url=model, api_key="none", streaming=True)
    if server:
        with warnings.catch_warnings(record=True):
            from langchain.mcp import MCPAdapter
        tools = await (await stack.enter_async_context(MCPAdapter(server))).list_tools()
    else:
        tools = plain_tools(seen, ToolRuntime[User], lambda runtime: runtime.context)
    ours = Speculation(proxy, read_only=() if server else READS)
    agent = create_agent(chat, tools, middleware=[ours], context_schema=User)

    async def ask(text, user):
        return (await agent.ainvoke({"messages": text}, context=user))["messages"][-1].text

    return ask


async def drain(context, events):
    async for _ in events:
        pass


async def on_pydantic_ai(stack, proxy, model, seen, server=None):
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from mcp_specproxy.library.pydantic_ai import Speculation

    agent = Agent(
        OpenAIChatModel("scripted", provider=OpenAIProvider(model, "none")),
        deps_type=User,
        tools=[] if server else plain_tools(seen, RunContext[User], lambda run: run.deps),
        toolsets=[MCPToolset(server)] if server else [],
        capabilities=[Speculation(proxy, read_only=() if server else READS)],
    )
    await stack.enter_async_context(agent)

    async def ask(text, user):
        return (await agent.run(text, deps=user, event_stream_handler=drain)).output

    return ask


FRAMEWORKS = [on_agents_sdk, on_langchain, on_pydantic_ai]


def has_all_depots(said, number):
    return len(re.findall("depot-", said)) == 3 and answer(number).split()[-1] in said


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_reads_start_from_the_stream_with_their_own_runs_user(framework, proxy, model):
    seen = []
    async with AsyncExitStack() as stack:
        ask = await framework(stack, proxy, model, seen)
        asked = [ask(prompt(n, all_orders=True, complains=n == 2), User(f"u{n}")) for n in range(3)]
        answers = [*await asyncio.gather(*asked[:2]), await asked[2]]
    assert all(map(has_all_depots, answers, range(3)))
    # Three calls, and no more runs: those that ran ahead were served.
    assert sorted(name for tool, _, name in seen if tool == "get_order") == sorted(["u0", "u1", "u2"] * 3)
    assert {("get_order", "guess", f"u{n}") for n in range(3)} <= set(seen)
    assert ("track_shipment", "guess", None) in seen and seen.count(("track_shipment", "real", None)) == 9
    assert [one for one in seen if one[0] == "create_ticket"] == [("create_ticket", "real", None)]
    await asyncio.sleep(0.05)
    assert not proxy.background.open


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_an_mcp_servers_annotated_reads_are_served(framework, proxy, model, shop_server, caplog):
    caplog.set_level("DEBUG", "specproxy")
    async with AsyncExitStack() as stack:
        ask = await framework(stack, proxy, model, [], shop_server)
        # An MCP tool has no use for the run's own object, so that need not be immutable.
        assert has_all_depots(await ask(prompt(1, all_orders=True, complains=True), ["ann"]), 1)
    assert caplog.text.count("get_order: hit") >= 2 and "create_ticket: miss (policy)" in caplog.text


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_an_adapter_sees_every_tool_so_that_no_pause_is_distrusted(
    framework, proxy, model, monkeypatch
):
    sights = []
    monkeypatch.setattr(Core, "set_sight", lambda _, sees_agent: sights.append(sees_agent))
    async with AsyncExitStack() as stack:
        ask = await framework(stack, proxy, model, [])
        await ask(prompt(1), User("ann"))
    assert sights[-1] is True
    with proxy.conversation() as own_loop:
        own_loop.prompt("Hello")
        await until(lambda: sights[-1] is False)


async def test_a_tool_that_needs_approval_is_not_run_ahead(proxy, model):
    from pydantic_ai import Agent, DeferredToolRequests, Tool
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from mcp_specproxy.library.pydantic_ai import Speculation

    seen = []
    find, orders, *_ = plain_tools(seen, None, None)

    @proxy.tool(read_only=True)
    async def get_order(order_id: str) -> str:
        seen.append(order_id)

    agent = Agent(
        OpenAIChatModel("scripted", provider=OpenAIProvider(model, "none")),
        tools=[find, orders, Tool(get_order, requires_approval=True)],
        output_type=[str, DeferredToolRequests],
        capabilities=[Speculation(proxy, read_only=READS)],
    )
    async with agent:
        assert len((await agent.run(prompt(1, all_orders=True))).output.approvals) == 3
    assert seen == []


@pytest.mark.parametrize("guard", ["require_approval", "a subclass", "process_tool_call"])
async def test_an_mcp_servers_read_is_not_run_ahead_past_a_guard(proxy, model, shop_server, guard, caplog):
    import agents
    import pydantic_ai
    from agents.mcp import MCPServerStreamableHttp
    from openai import AsyncOpenAI
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from mcp_specproxy.library.openai_agents import speculate
    from mcp_specproxy.library.pydantic_ai import Speculation

    class Checked(MCPServerStreamableHttp):
        async def call_tool(self, *args, **kwargs):
            return await super().call_tool(*args, **kwargs)

    caplog.set_level("DEBUG", "specproxy")
    text = prompt(1, all_orders=True)
    if guard == "process_tool_call":
        toolset = MCPToolset(shop_server, process_tool_call=lambda ctx, call, name, args: call(name, args))
        chat = OpenAIChatModel("scripted", provider=OpenAIProvider(model, "none"))
        async with pydantic_ai.Agent(chat, toolsets=[toolset], capabilities=[Speculation(proxy)]) as agent:
            await agent.run(text, event_stream_handler=drain)
    else:
        kind = Checked if guard == "a subclass" else MCPServerStreamableHttp
        approval = {"get_order": "always"} if guard == "require_approval" else None
        async with (
            AsyncOpenAI(base_url=model, api_key="none") as client,
            kind({"url": shop_server}, require_approval=approval) as server,
        ):
            chat = agents.OpenAIChatCompletionsModel("scripted", client)
            agent = speculate(agents.Agent("support", model=chat, mcp_servers=[server]), proxy)
            result = agents.Runner.run_streamed(
                agent, text, run_config=agents.RunConfig(tracing_disabled=True)
            )
            [_ async for _ in result.stream_events()]
            assert len(result.interruptions) == (3 if approval else 0)
    await until(lambda: not proxy.background.open)
    assert "list_orders: " in caplog.text and "get_order: guess by" not in caplog.text


ADAPTERS = """
import asyncio, logging, sys
from langchain.agents import create_agent
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_openai import ChatOpenAI
from mcp_specproxy import SpecProxy
from mcp_specproxy.library.langchain import Speculation

async def main(model, url, text):
    logging.getLogger("specproxy").addHandler(logging.StreamHandler())
    logging.getLogger("specproxy").setLevel("DEBUG")
    tools = await MultiServerMCPClient({"shop": {"transport": "http", "url": url}}).get_tools()
    async with SpecProxy(config={"defaults": {"probation": 0}}) as proxy:
        chat = ChatOpenAI(model="scripted", base_url=model, api_key="none", streaming=True)
        agent = create_agent(chat, tools, middleware=[Speculation(proxy)])
        print((await agent.ainvoke({"messages": text}))["messages"][-1].text)

asyncio.run(main(*sys.argv[1:]))
"""


def test_the_library_works_beside_version_1_of_the_mcp_sdk(model, shop_server):
    python = deployment.ADAPTERS_PYTHON if deployment.ADAPTERS_PYTHON.exists() else missing("the adapters")
    command = [python, "-c", ADAPTERS, model, shop_server, prompt(1, all_orders=True)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert has_all_depots(done.stdout, 1) and "get_order: hit" in done.stderr, done.stderr
