"""Decorated functions: what they keep, and when a guess answers them."""

import asyncio
import functools
import inspect
import threading
import typing
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date

import pytest
from opentelemetry import baggage
from opentelemetry import context as otel
from pydantic import BaseModel, SecretStr

from mcp_specproxy import SpecProxy
from mcp_specproxy.errors import UserError
from tests.library.running import CONFIG, guesses, is_guess, run_ahead, settle, until, who
from tests.support.wire import eventually

pytestmark = pytest.mark.anyio
user = ContextVar("user", default=None)


class Filter(BaseModel):
    since: date
    key: SecretStr | None = None


@dataclass
class Order:
    order_id: str


class Pair(typing.NamedTuple):
    order_id: str
    rest: object


class Receipt(BaseModel):
    order_id: str


class Client:
    def __init__(self, user):
        self.user = user


async def test_a_function_keeps_its_looks_and_its_spellings_share_a_key(proxy):
    async def search(text: str, /, where: Filter, limit: int = 10, *, exact: bool = False) -> tuple:
        """Find things."""
        return who(), text, where, limit

    tool, where = proxy.tool(read_only=True)(search), Filter(since=date(2026, 1, 2))
    assert (tool.__name__, tool.__doc__, inspect.signature(tool)) == (
        "search",
        "Find things.",
        inspect.signature(search),
    )
    assert inspect.iscoroutinefunction(tool) and typing.get_type_hints(tool) == typing.get_type_hints(search)
    async with proxy.conversation() as conversation:
        for args, kwargs in [((where,), {}), ((where, 10), {}), ((), {"exact": False, "where": where})]:
            await run_ahead(
                proxy, conversation, "search", text="a", where={"since": "2026-01-02", "key": None}
            )
            assert await tool("a", *args, **kwargs) == ("guess", "a", where, 10)
        await run_ahead(
            proxy, conversation, "search", text="a", where={"since": "2026-01-02", "key": "**********"}
        )
        assert (await tool("a", Filter(since=where.since, key="another")))[0] == "real"
        with pytest.raises(TypeError, match="missing 1 required"):
            await tool("a")


@pytest.mark.parametrize(
    "make",
    [
        Order,
        lambda id: Pair(id, iter("ab")),
        lambda id: Receipt(order_id=id),
        lambda id: ({"order_id": id}, 1),
    ],
)
async def test_results_are_read_for_prediction_and_returned_as_they_are(proxy, make):
    made = []

    @proxy.tool(read_only=True)
    async def latest(customer: int):
        made.append(make(f"ORD-{customer * 7919}"))
        return made[-1]

    @proxy.tool(read_only=True)
    async def get_order(order_id: str):
        await asyncio.sleep(0.05)
        return who()

    for number in range(100, 130):
        async with proxy.conversation():
            assert (result := await latest(number)) is made[-1]
            await asyncio.sleep(0.1)
            if await get_order(f"ORD-{number * 7919}") == "guess":
                break
    else:
        pytest.fail("the order was never guessed")
    assert not isinstance(result, Pair) or list(result.rest) == ["a", "b"]


@pytest.mark.parametrize("writer", ["the conversation", "a bare thread", "a proxy that is off"])
async def test_a_write_is_never_run_ahead_and_is_a_barrier_from_anywhere(proxy, writer):
    state, other = {"value": 0}, SpecProxy(state_dir=proxy.background.services.state)

    @proxy.tool(read_only=True)
    async def read():
        return state["value"]

    def write():
        assert not is_guess()
        state["value"] += 1

    change = (other if writer == "a proxy that is off" else proxy).tool()(write)
    async with proxy.conversation("c") as conversation:
        conversation.expect("write", {})
        await run_ahead(proxy, conversation, "read")
        if writer == "a bare thread":
            thread = threading.Thread(target=change)
            thread.start()
            thread.join()
        else:
            change()
        assert await read() == 1
    assert state["value"] == 1


async def test_a_read_only_function_that_calls_a_write_does_not_get_to_it_in_a_guess(proxy):
    writes, tries = [], []
    log = proxy.tool(name="log")(writes.append)

    @proxy.tool(read_only=True)
    async def read():
        tries.append(who())
        try:
            log(who())
        except Exception:
            return "swallowed"

    async with proxy.conversation() as conversation:
        conversation.expect("read", {})
        await until(lambda: tries)
        assert await read() is None
    assert writes == ["real"]


@pytest.mark.parametrize("error", [ValueError, SystemExit, asyncio.CancelledError])
@pytest.mark.parametrize("is_async", [True, False])
async def test_a_guesss_exception_never_reaches_the_call_that_has_joined_it(proxy, error, is_async):
    go = threading.Event()

    def read():
        if is_guess():
            go.wait()
            raise error
        return "real"

    async def read_async():
        await until(go.is_set)
        return read()

    tool = proxy.tool(read_only=True, name="read", any_thread=True)(read_async if is_async else read)
    async with proxy.conversation() as conversation:
        await run_ahead(proxy, conversation, "read", finish=False)
        call = asyncio.create_task(tool() if is_async else asyncio.to_thread(tool))
        await asyncio.sleep(0.05)
        go.set()
        assert await call == "real"


async def test_cancelling_a_call_cancels_the_function_whether_or_not_it_was_guessed(proxy):
    ended = []

    @proxy.tool(read_only=True)
    async def wait(number: int):
        try:
            await asyncio.Event().wait()
        finally:
            ended.append((who(), number))

    async with proxy.conversation() as conversation:
        await run_ahead(proxy, conversation, "wait", finish=False, number=1)
        for number in 1, 2:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(wait(number), 0.05)
            await settle()
        await run_ahead(proxy, conversation, "wait", finish=False, number=3)
    await until(lambda: len(ended) == 3)
    assert ended == [("guess", 1), ("real", 2), ("guess", 3)]


async def test_a_plain_function_joins_its_guess_on_the_loops_thread_and_on_one_that_the_loop_waits_for(proxy):
    go = threading.Event()

    @proxy.tool(read_only=True, any_thread=True)
    def read(number: int):
        go.wait()
        return who()

    async with proxy.conversation() as conversation:
        await run_ahead(proxy, conversation, "read", finish=False, number=1)
        threading.Timer(0.05, go.set).start()
        assert read(1) == "guess"
        await run_ahead(proxy, conversation, "read", number=2)
        thread = threading.Thread(target=conversation.context.copy().run, args=(read, 2))
        thread.start()
        thread.join(30)
        assert not thread.is_alive()


async def test_guesses_at_plain_functions_have_a_bounded_pool_and_real_calls_do_not_wait_for_it(tmp_path):
    go, started = threading.Event(), []
    async with (
        SpecProxy(config=CONFIG, state_dir=tmp_path, threads=2) as proxy,
        proxy.conversation() as conversation,
    ):

        @proxy.tool(read_only=True, any_thread=True)
        def read(number: int):
            started.append(number)
            return go.wait() if is_guess() else "real"

        for number in range(5):
            conversation.expect("read", {"number": number})
        await until(lambda: len(started) == 2)
        assert await asyncio.to_thread(read, min({*range(5)} - {*started})) == "real"
        assert len(started) == 3
        go.set()


async def test_a_guess_runs_with_its_conversations_variables_and_answers_only_under_the_same(proxy):
    @proxy.tool(read_only=True)
    async def mine():
        return who(), user.get()

    user.set("ann")
    async with proxy.conversation("c") as conversation:
        await run_ahead(proxy, conversation, "mine")
        assert await asyncio.create_task(mine()) == ("guess", "ann")
        await run_ahead(proxy, conversation, "mine")
        async with proxy.conversation("c", user="bob"):
            assert await mine() == ("real", "ann")
        user.set("bob")
        assert await mine() == ("real", "bob")
    assert await mine() == ("real", "bob")


async def test_a_guess_answers_only_under_the_same_baggage_apart_from_members_that_trace(proxy):
    @proxy.tool(read_only=True)
    async def mine():
        return who(), baggage.get_baggage("role")

    outer = otel.attach(baggage.set_baggage("role", "staff"))
    try:
        async with proxy.conversation() as conversation:
            await run_ahead(proxy, conversation, "mine")
            otel.attach(baggage.set_baggage("request.id", "2"))
            assert await mine() == ("guess", "staff")
            await run_ahead(proxy, conversation, "mine")
            otel.attach(baggage.set_baggage("role", "guest"))
            assert await mine() == ("real", "guest")
    finally:
        otel.detach(outer)


@pytest.mark.parametrize("annotation", [Client, inspect.Parameter.empty, "NotImported"])
async def test_an_injected_object_is_reused_never_stored_and_must_stand_for_the_same_user(
    tmp_path, annotation
):
    async def mine(client, what: str):
        return who(), client.user

    mine.__annotations__ |= {} if annotation is inspect.Parameter.empty else {"client": annotation}
    async with SpecProxy(config=CONFIG, state_dir=tmp_path) as proxy, proxy.conversation() as conversation:
        proxy.share(Client)
        tool, client = proxy.tool(read_only=True)(mine), Client("private-ann")
        assert await tool(client, "a") == ("real", "private-ann")
        await run_ahead(proxy, conversation, "mine", what="b")
        assert await tool(client, "b") == ("guess", "private-ann")
        await run_ahead(proxy, conversation, "mine", what="c")
        client.user = "private-bob"
        assert await tool(client, "c") == ("real", "private-bob")
        await run_ahead(proxy, conversation, "mine", what="d")
        assert await tool(Client("private-cy"), "d") == ("real", "private-cy")
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"private-" in path.read_bytes()]


async def test_a_function_that_is_made_for_each_user_is_not_guessed_for_another(proxy):
    def made_for(name):
        @proxy.tool(read_only=True)
        async def mine(number: int):
            return who(), name

        return mine

    anns, _ = made_for("ann"), made_for("bob")
    async with proxy.conversation() as conversation:
        conversation.expect("mine", {"number": 1})
        await settle()
        assert guesses(proxy) == [] and await anns(1) == ("real", "ann")
        await run_ahead(proxy, conversation, "mine", number=2)
        assert await anns(2) == ("guess", "ann")


async def test_methods_share_their_object(proxy):
    class Shop(Client):
        @proxy.tool(read_only=True)
        async def first(self):
            return who()

        @proxy.tool(read_only=True)
        async def second(self):
            return who(), self.user

    proxy.share(Shop)
    async with proxy.conversation() as conversation:
        await (shop := Shop("ann")).first()
        await run_ahead(proxy, conversation, "second")
        assert await shop.second() == ("guess", "ann")


def test_the_synchronous_form_serves_plain_functions_and_coroutines_on_the_callers_loop(tmp_path):
    with SpecProxy(config=CONFIG, state_dir=tmp_path) as proxy:
        read = proxy.tool(read_only=True, name="read", any_thread=True)(lambda number: who())

        @proxy.tool(read_only=True)
        async def loop_of():
            return who(), asyncio.get_running_loop()

        async def main():
            async with proxy.conversation() as conversation:
                await run_ahead(proxy, conversation, "loop_of")
                return await loop_of() == ("guess", asyncio.get_running_loop())

        def hits():
            with proxy.conversation() as conversation:
                conversation.expect("read", {"number": 1})
                eventually(lambda: guesses(proxy))
                return read(1) == "guess"

        # A call gives up on a loop that is kept waiting for a processor.
        assert any(hits() for _ in range(5)) and any(asyncio.run(main()) for _ in range(5))
    assert read(1) == "real"


async def test_the_applications_exception_passes_as_it_is_and_the_proxy_can_start_again(tmp_path):
    proxy = SpecProxy(state_dir=tmp_path)
    for _ in range(2):
        with pytest.raises(KeyError):
            async with proxy, proxy.conversation():
                await proxy.tool(name="fail")(failing)()


async def failing():
    raise KeyError


def test_wrong_declarations_are_refused_with_the_reason(tmp_path):
    proxy = SpecProxy(state_dir=tmp_path)
    with pytest.raises(ValueError, match=r"failing: ttl: .*'soon' is not a time"):
        proxy.tool(ttl="soon")(failing)
    with pytest.raises(ValueError, match="readonly"):
        proxy.tool(readonly=True)(failing)
    with pytest.raises(ValueError, match="no parameter 'db'"):
        proxy.tool(injected="db")(failing)
    with pytest.raises(TypeError, match="generator"):
        proxy.tool()(lambda: (yield))
    with pytest.raises(TypeError, match="generator"):
        proxy.tool()(functools.wraps(lambda: (yield))(lambda: None))
    with pytest.raises(UserError, match=r"defaults\.tll"):
        SpecProxy(config={"defaults": {"tll": 1}})
