"""A guess gets only what is safe to share, and answers only a call that has the same."""

import asyncio
import functools
import sqlite3
import threading
from contextlib import closing
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import MappingProxyType, SimpleNamespace
from typing import NamedTuple

import agents
import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.runtime import get_runtime
from pydantic import BaseModel, SecretStr

from mcp_specproxy.library import langchain as with_langchain
from mcp_specproxy.library import pydantic_ai as with_pydantic_ai
from mcp_specproxy.library.openai_agents import speculate
from tests.library import scripted
from tests.library.running import explained, run_ahead, try_ahead, who

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore::DeprecationWarning")]
variable = ContextVar("variable", default=None)


@pytest.fixture
def proxy(tmp_path):
    return scripted.new_proxy(tmp_path)


@dataclass(frozen=True)
class Frozen:
    part: object


class FrozenModel(BaseModel, frozen=True):
    key: SecretStr


class Pair(NamedTuple):
    name: str
    part: object


@dataclass
class Deps:
    sources: list = field(default_factory=list)


class Client:
    __slots__ = ("_headers", "_level", "_roles", "_user", "calls")

    def __init__(self):
        self._user, self._level, self._roles, self.calls = "admin", 1, ["admin"], 0
        self._headers = SimpleNamespace(_list=[(b"authorization", b"admin")])


async def twice(proxy, tool, *given, between=lambda: None):
    """Who answers a second call, for which a guess has had its chance."""
    async with proxy, proxy.conversation() as conversation:
        await tool(*given, key="a")
        await try_ahead(proxy, conversation, "read", key="b")
        between()
        return await tool(*given, key="b")


@pytest.mark.parametrize(
    ("given", "unsafe"),
    [
        (Frozen(("ann", 3, frozenset("a"), None)), None),
        (FrozenModel(key="secret"), None),
        (Pair("ann", MappingProxyType({"a": Frozen(1)})), None),
        (Deps(), "`deps` (Deps)"),
        ({"user": "ann"}, "`deps` (dict)"),
        (Frozen([]), "`deps.part` (list)"),
        (Pair("ann", Frozen(Client())), "`deps.part.part` (Client)"),
        (print, "`deps` (builtin_function_or_method)"),
    ],
)
async def test_only_immutable_data_is_injected_by_default(proxy, given, unsafe):
    users = []

    @proxy.tool(read_only=True, injected="deps")
    async def read(deps, key: str):
        users.append(who())
        return who()

    assert await twice(proxy, read, given) == ("real" if unsafe else "guess")
    if unsafe:
        kind = unsafe.partition("(")[2].rstrip(")")
        assert (
            "guess" not in users
            and unsafe in explained(proxy)
            and f"`proxy.share({kind})`" in explained(proxy)
        )


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda client: None, None),
        (lambda client: setattr(client, "_user", "guest"), "_user"),
        (lambda client: setattr(client, "_level", 0), "_level"),
        (lambda client: client._roles.clear(), "_roles"),
        (lambda client: client._headers._list.clear(), "_headers._list"),
    ],
)
async def test_a_declared_object_is_shared_while_it_is_unchanged(proxy, change, named):
    @proxy.tool(read_only=True, injected="deps")
    async def read(deps, key: str):
        return who()

    proxy.share(Client)
    client = Client()
    answer = await twice(proxy, read, Frozen(client), between=lambda: change(client))
    assert answer == ("real" if named else "guess")
    assert not named or f"`deps.part.{named}` was not the same" in explained(proxy)


@pytest.mark.parametrize("form", ["method", "partial", "object"])
@pytest.mark.parametrize("is_declared", [False, True])
async def test_an_object_that_is_bound_to_the_function_counts_as_injected(proxy, form, is_declared):
    class Shop:
        async def __call__(self, key: str):
            return who()

    shop = Shop()
    function = {"method": shop.__call__, "partial": functools.partial(Shop.__call__, shop), "object": shop}[
        form
    ]
    proxy.share(*[Shop] * is_declared)
    answer = await twice(proxy, proxy.tool(read_only=True, name="read")(function))
    assert answer == ("guess" if is_declared else "real")


@pytest.mark.parametrize("where", ["closure", "helper", "attribute", "dictionary", "declared object"])
async def test_a_connection_is_not_shared_however_the_function_comes_by_it(proxy, where):
    class Orders:
        def find(self):
            return self._database.execute("select 1")

    with closing(sqlite3.connect(":memory:")) as database:
        orders, state = Orders(), {"database": database}
        orders._database = database
        proxy.share(Orders)
        use = {
            "closure": lambda: database,
            "helper": lambda: (lambda: database)(),
            "attribute": lambda: orders.find(),
            "dictionary": lambda: state["database"],
            "declared object": lambda: None,
        }[where]

        @proxy.tool(read_only=True, injected="deps")
        async def read(deps, key: str):
            use()
            return who()

        assert await twice(proxy, read, orders if where == "declared object" else None) == "real"
    assert "(Connection) takes one query at a time" in explained(proxy)


@pytest.mark.parametrize("holder", [Client, threading.local])
@pytest.mark.parametrize("changes", [False, True])
async def test_a_change_of_user_in_an_object_that_the_function_closes_over_is_noticed(proxy, holder, changes):
    client = holder()
    client._user, client.calls = "admin", 0

    @proxy.tool(read_only=True)
    async def read(key: str):
        client.calls += 1
        return who(), client._user

    answer = await twice(
        proxy, read, between=lambda: setattr(client, "_user", "guest" if changes else "admin")
    )
    assert answer == (("real", "guest") if changes else ("guess", "admin"))


@pytest.mark.parametrize("use", [lambda log: log.append(1), list, len, str, lambda log: [log]])
async def test_a_guess_is_stopped_where_it_uses_a_mutable_context_variable(proxy, use):
    @proxy.tool(read_only=True)
    async def read(key: str):
        try:
            return who(), use(variable.get())
        except BaseException:
            return "swallowed", None

    variable.set(log := [])
    assert (await twice(proxy, read))[0] == "real"
    assert log in ([], [1, 1]) and "`variable` (list)" in explained(proxy)


async def test_a_mutable_context_variable_that_it_does_not_use_costs_no_hit(proxy):
    variable.set(log := [])

    @proxy.tool(read_only=True)
    async def read(key: str):
        return who()

    assert await twice(proxy, read, between=lambda: log.append(1)) == "guess"


async def test_what_a_guess_sets_in_a_context_variable_is_set_by_the_call_that_it_answers(proxy):
    @proxy.tool(read_only=True)
    async def read(key: str):
        variable.set(key)
        return who()

    async with proxy, proxy.conversation() as conversation:
        await run_ahead(proxy, conversation, "read", key="a")
        assert variable.get() is None
        assert (await read("a"), variable.get()) == ("guess", "a")


async def test_a_variable_that_is_set_to_none_differs_from_its_default(proxy):
    role = ContextVar("role", default="admin")

    @proxy.tool(read_only=True)
    async def read(key: str):
        return role.get()

    assert await twice(proxy, read, between=lambda: role.set(None)) is None


async def test_a_function_that_fills_its_argument_does_so_for_its_caller(proxy):
    go = asyncio.Event()

    @proxy.tool(read_only=True)
    async def read(found: list[str]):
        await go.wait()
        found.append(who())

    async with proxy, proxy.conversation() as conversation:
        await run_ahead(proxy, conversation, "read", finish=False, found=[])
        asyncio.get_running_loop().call_later(0.01, go.set)
        await read(found := [])
    assert found == ["real"]


async def test_looking_into_an_object_runs_none_of_its_code(proxy):
    class Lazy:
        __slots__ = ("loaded",)

        def __getattr__(self, name):
            asked.append(name)
            raise AttributeError(name)

        __class__ = __dict__ = property(lambda self: asked.append("a property"))

    @proxy.tool(read_only=True, injected="deps")
    async def read(deps, key: str):
        return who() if key else lazy.loaded

    asked, lazy = [], Lazy()
    proxy.share(Lazy)
    assert await twice(proxy, read, Frozen(lazy)) == "guess" and asked == []


async def on_pydantic_ai(proxy, use, own):
    async def get_order(ctx: pydantic_ai.RunContext, order_id: str) -> str:
        return use(ctx, lambda: ctx.deps)

    ours = with_pydantic_ai.Speculation(proxy, read_only="*")
    agent = pydantic_ai.Agent(scripted.for_pydantic_ai(proxy), tools=[get_order], capabilities=[ours])
    return (await agent.run("Hi", deps=own)).output


async def on_agents_sdk(proxy, use, own):
    async def get_order(ctx: agents.RunContextWrapper, order_id: str) -> str:
        return use(ctx, lambda: ctx.context)

    agent = speculate(scripted.sdk_agent(proxy, agents.function_tool(get_order)), proxy, read_only="*")
    return (await scripted.run_sdk(agent, context=own)).final_output


async def run_langchain(proxy, get_order, own):
    ours = with_langchain.Speculation(proxy, read_only="*")
    agent = create_agent(scripted.for_langchain(proxy), [get_order], middleware=[ours])
    state = await agent.ainvoke({"messages": "Hi"}, {"configurable": {"own": own}}, context=own)
    return state["messages"][-1].text


async def on_langchain(proxy, use, own):
    async def get_order(order_id: str, runtime: ToolRuntime[object]) -> str:
        """Look up an order."""
        return use(runtime, lambda: runtime.context)

    return await run_langchain(proxy, get_order, own)


async def through_config(proxy, use, own):
    async def get_order(order_id: str, config: RunnableConfig) -> str:
        """Look up an order."""
        return use(None, lambda: config["configurable"]["own"])

    return await run_langchain(proxy, get_order, own)


async def through_get_config(proxy, use, own):
    def get_order(order_id: str) -> str:
        """Look up an order."""
        return use(None, lambda: get_config()["configurable"]["own"])

    return await run_langchain(proxy, get_order, own)


async def through_get_runtime(proxy, use, own):
    async def get_order(order_id: str) -> str:
        """Look up an order."""
        return use(None, lambda: get_runtime().context)

    return await run_langchain(proxy, get_order, own)


WITH_CONTEXT = [on_pydantic_ai, on_agents_sdk, on_langchain]
WAYS = [*WITH_CONTEXT, through_config, through_get_config, through_get_runtime]


@pytest.mark.parametrize("way", WAYS)
async def test_a_guess_reads_a_runs_immutable_data_and_never_touches_its_mutable_data(proxy, way):
    def cite(_, own):
        own().sources.append(who())
        return who()

    async with proxy:
        assert await way(proxy, lambda _, own: f"{who()} {own().part}", Frozen("ann")) == "guess ann"
        assert await way(proxy, cite, deps := Deps()) == "real"
    assert deps.sources == ["real"] and "`proxy.share(Deps)`" in explained(proxy)


@pytest.mark.parametrize("way", WITH_CONTEXT)
async def test_the_rest_of_a_run_context_belongs_to_the_real_call(proxy, way):
    async with proxy:
        assert await way(proxy, lambda context, _: context.tool_call_id, None) == "call-1"
    assert "tool_call_id`, which belongs to the real call" in explained(proxy)


async def test_a_tool_that_takes_no_context_runs_ahead_whatever_the_deps_are(proxy):
    async def get_order(order_id: str) -> str:
        return who()

    ours = with_pydantic_ai.Speculation(proxy, read_only="*")
    agent = pydantic_ai.Agent(scripted.for_pydantic_ai(proxy), tools=[get_order], capabilities=[ours])
    async with proxy:
        assert (await agent.run("Hi", deps=Deps())).output == "guess"


def test_share_takes_classes(proxy):
    with pytest.raises(TypeError, match="takes classes, not a Client object"):
        proxy.share(Client())
