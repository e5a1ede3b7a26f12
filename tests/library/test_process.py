"""The library inside an application's process: threads, wrappers, probation, forks and a forgotten start."""

import asyncio
import functools
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent

from mcp_specproxy import SpecProxy
from mcp_specproxy.library.langchain import Speculation
from tests.library import scripted
from tests.library.running import (
    CONFIG,
    explained,
    guesses,
    run_ahead,
    settle,
    summary,
    try_ahead,
    until,
    who,
)
from tests.support.programs import ROOT

pytestmark = pytest.mark.anyio


@pytest.fixture
def proxy(tmp_path):
    return scripted.new_proxy(tmp_path)


async def test_a_plain_function_is_not_run_ahead_and_stats_has_the_line_that_would_allow_it(proxy, tmp_path):
    runs = []
    read = proxy.tool(read_only=True, name="read")(lambda: runs.append(who()))
    async with proxy, proxy.conversation() as conversation:
        await try_ahead(proxy, conversation, "read")
        read()
    command = [sys.executable, "-m", "mcp_specproxy", "stats", "--state-dir", tmp_path]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert runs == ["real"] and "python read" in printed and "it is a plain function" in printed
    assert "  if it needs none of these, `@proxy.tool(read_only=True, any_thread=True)`" in printed


async def test_a_guess_for_a_frameworks_pool_does_not_answer_the_applications_own_call(proxy, monkeypatch):
    @proxy.tool(read_only=True)
    def get_order(order_id: str) -> str:
        """Look up an order."""
        return who()

    async def think_and_call(proxy):
        await think(proxy)
        answers.extend([len(guesses(proxy)), get_order("ORD-1")])

    answers, think = [], scripted.think
    monkeypatch.setattr(scripted, "think", think_and_call)
    agent = create_agent(scripted.for_langchain(proxy), [get_order], middleware=[Speculation(proxy)])
    async with proxy, proxy.conversation():
        await agent.ainvoke({"messages": "Hi"})
    assert answers == [1, "real"]


async def test_a_coroutines_guess_answers_only_on_its_own_loop(proxy):
    @proxy.tool(read_only=True)
    async def read():
        return who()

    async with proxy, proxy.conversation() as conversation:
        await run_ahead(proxy, conversation, "read")
        assert await asyncio.to_thread(asyncio.run, read()) == "real"


@pytest.mark.parametrize("declared", ["decorator", "config"])
@pytest.mark.parametrize("agrees", [True, False])
async def test_the_first_would_be_hits_are_compared(tmp_path, declared, agrees):
    defaults = {name: value for name, value in CONFIG["defaults"].items() if name != "probation"}
    config = {
        "defaults": defaults,
        "servers": {"python": {"tools": {"read": "full"} if declared == "config" else {}}},
    }
    proxy, runs, own_thread = (
        SpecProxy(config=config, state_dir=tmp_path, predict=False),
        [],
        threading.get_ident(),
    )

    def read(number: int):
        runs.append(who())
        # Only the end of a long result shows the thread.
        return [*range(5000), agrees or threading.get_ident() == own_thread]

    tool = proxy.tool(read_only=declared == "decorator", any_thread=True)(read)
    async with proxy:
        for number in range(4):
            # Each conversation ends with its call.
            with proxy.conversation() as conversation:
                await try_ahead(proxy, conversation, "read", number=number)
                result = tool(number)
                assert result[-1] is True
                result.clear()
            await until(lambda: not guesses(proxy))
    assert runs == (["guess", "real"] * 2 + ["guess"] * 2 if agrees else ["guess"] + ["real"] * 4)
    assert [tool.tool for tool in summary(proxy).distrusted] == ["read"] * (not agrees)


async def save(notes: list, text: str) -> str:
    notes.append(text)
    return "saved"


def test_a_blocking_wrapper_of_a_coroutine_function_blocks(proxy):
    @functools.wraps(save)
    def blocking(*args):
        return asyncio.run(save(*args))

    with proxy, proxy.conversation():
        assert proxy.tool()(blocking)(notes := [], "a") == "saved"
    assert notes == ["a"]


def test_langchain_runs_a_blocking_wrapper(proxy):
    async def get_order(order_id: str) -> str:
        """Look up an order."""
        return "shipped"

    blocking = functools.wraps(get_order)(lambda **arguments: asyncio.run(get_order(**arguments)))
    agent = create_agent(scripted.for_langchain(proxy), [blocking], middleware=[Speculation(proxy)])
    with proxy:
        assert agent.invoke({"messages": "Hi"})["messages"][-1].text == "shipped"


@pytest.mark.parametrize("returns", ["a coroutine", "a task", "a future"])
async def test_a_write_that_a_plain_wrapper_only_starts_is_a_barrier_until_it_ends(proxy, returns):
    state, go = [0], threading.Event()

    async def change():
        await until(go.is_set)
        state[0] = 1

    @proxy.tool(read_only=True)
    async def read():
        return state[0]

    with ThreadPoolExecutor(1) as pool:
        start = {
            "a coroutine": lambda: change(),
            "a task": lambda: asyncio.create_task(change()),
            "a future": lambda: pool.submit(asyncio.run, change()),
        }[returns]
        async with proxy, proxy.conversation() as conversation:
            work = proxy.tool(name="change")(start)()
            work = asyncio.wrap_future(work) if returns == "a future" else asyncio.ensure_future(work)
            await settle()
            conversation.prompt("And now?")
            await try_ahead(proxy, conversation, "read")
            go.set()
            await work
            assert await read() == 1


async def test_a_plain_wrapper_that_returns_its_coroutine_is_left_to_the_real_call(proxy):
    async def read():
        return who()

    tool = proxy.tool(read_only=True, any_thread=True)(functools.wraps(read)(lambda: read()))
    async with proxy, proxy.conversation() as conversation:
        await try_ahead(proxy, conversation, "read")
        assert await tool() == "real"
    assert "`async def`" in explained(proxy)


@pytest.mark.parametrize("use", ["a call", "a conversation", "an agent"])
async def test_a_proxy_that_was_not_started_says_so_once(proxy, caplog, use):
    async def get_order(order_id: str) -> str:
        """Look up an order."""
        return "shipped"

    agent = create_agent(scripted.for_langchain(proxy), [get_order], middleware=[Speculation(proxy)])
    for _ in range(2):
        if use == "a call":
            assert await proxy.tool(read_only=True)(get_order)("ORD-1") == "shipped"
        elif use == "a conversation":
            with proxy.conversation() as conversation:
                conversation.prompt("Hi")
        else:
            await agent.ainvoke({"messages": "Hi"})
    assert [record.levelname for record in caplog.records if "`with proxy:`" in record.message] == ["WARNING"]


async def test_a_connection_to_the_store_that_outlasts_the_proxy_is_closed(proxy):
    async with proxy:
        late = proxy.background.services.store.open().connect()
    raw = late.connection.dbapi_connection
    late.close()
    with pytest.raises(sqlite3.ProgrammingError, match="closed"):
        raw.execute("SELECT 1")


FORKING = """
import asyncio, os, sys
import psutil
from mcp_specproxy import SpecProxy
from tests.library.running import CONFIG, guesses, who
from tests.support.wire import eventually

proxy = SpecProxy(config=CONFIG)
read = proxy.tool(read_only=True, any_thread=True, name="read")(lambda number: who())
write = proxy.tool(name="write")(lambda: None)

def leaks():
    before = psutil.Process().num_fds()
    for _ in range(200):
        with proxy.conversation():
            write()
    # The proxy's own loop, store and writes need a few.
    eventually(lambda: psutil.Process().num_fds() - before < 20)

def hits():
    for number in range(5):
        with proxy.conversation() as conversation:
            eventually(lambda: proxy.background.policy and not proxy.background.waiting)
            conversation.expect("read", {"number": number})
            eventually(lambda: guesses(proxy))
            if read(number) == "guess":
                return True

def in_child(work):
    if not (child := os.fork()):
        work()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0

def with_own_thread():
    with proxy:
        assert hits()
        in_child(lambda: (print("child", hits(), flush=True), leaks()))
        print("parent", hits())

async def on_the_applications_loop():
    async with proxy:
        in_child(leaks)

with_own_thread() if sys.argv[1] == "with" else asyncio.run(on_the_applications_loop())
"""


@pytest.mark.parametrize("form", ["with", "async with"])
def test_a_forked_worker_leaks_no_file_and_speculates_if_it_can(form):
    # Python 3.12 warns of any other thread at a fork, also of an idle one that is about to end.
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKING, form]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    if form == "with":
        assert (done.stdout, done.stderr) == ("child True\nparent True\n", "")
    else:
        assert done.stderr.count("is not running in this process") == 1
