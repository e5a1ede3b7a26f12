"""What a slow check holds up and what it does not, with the test as both client and server."""

import itertools
from contextlib import asynccontextmanager

import anyio
import pytest

from mcp_specproxy.barriers.domains import FileDomains
from mcp_specproxy.config.root import Config
from mcp_specproxy.core.services import Services
from mcp_specproxy.proxy.adapter import run_session
from mcp_specproxy.proxy.executor import _UpstreamCall
from mcp_specproxy.store.lazy import Store
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.transport import Mailbox
from tests.support.scripted import SETTINGS, TOOLS
from tests.support.scripted_server import text
from tests.support.wire import PATIENCE_S

pytestmark = pytest.mark.anyio


class Peer:
    """The proxy's transport to one side. `say` and `hear` are the test's end of it."""

    def __init__(self):
        said, heard = Mailbox(), Mailbox()
        self.send, self.drain, self.receive = heard.send, heard.drain, said.receive
        self.hear, self._said = heard.receive, said

    def say(self, **fields):
        self._said.send(Message.of(**fields))


class SlowDomains(FileDomains):
    may_wait = True

    def __init__(self, state):
        super().__init__(state)
        self.may_publish = anyio.Event()
        self.may_publish.set()

    async def begin_write(self, names, reach=None):
        await self.may_publish.wait()
        return await super().begin_write(names)


class Session:
    def __init__(self, state):
        self.client, self.server, self.domains = Peer(), Peer(), SlowDomains(state)
        self.checking, self.checked, self.is_fresh = anyio.Event(), anyio.Event(), False
        self._ids = itertools.count(1)

    def ask(self, method, **params):
        self.client.say(id=(request_id := next(self._ids)), method=method, params=params)
        return request_id

    def call(self, tool, **arguments):
        return self.ask("tools/call", name=tool, arguments=arguments)

    async def complete(self, request_id, result):
        assert (await self.server.hear()).id == request_id
        self.server.say(id=request_id, result=result)
        assert (await self.client.hear()).id == request_id

    async def nothing_else_passes(self):
        """A ping waits for nothing, so whatever was let through before it arrives before it."""
        await anyio.wait_all_tasks_blocked()
        await self.complete(self.ask("ping"), {})

    async def start_slow_check(self):
        """Make a call whose match with a held result waits until `checked` is set."""
        await self.complete(self.call("list"), text('{"ids": ["a"]}'))
        self.server.say(id=(await self.server.hear()).id, result=text("guessed"))
        await self.nothing_else_passes()
        slow = self.call("get", id="a")
        await self.checking.wait()
        return slow


@pytest.fixture
def session(tmp_path, monkeypatch):
    @asynccontextmanager
    async def start():
        session, store = Session(tmp_path), Store(tmp_path)

        async def slow_witness(_):
            session.checking.set()
            await session.checked.wait()
            return session.is_fresh

        monkeypatch.setattr(_UpstreamCall, "fresh", slow_witness)
        config = Config.model_validate({"servers": {"s": SETTINGS}})
        services = Services(config, tmp_path, store, session.domains)
        with anyio.fail_after(PATIENCE_S):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(
                    run_session, "s", config.server("s"), session.client, session.server, services
                )
                await session.complete(session.ask("initialize"), {"protocolVersion": "2025-11-25"})
                await session.complete(session.ask("tools/list"), {"tools": TOOLS})
                yield session
                tasks.cancel_scope.cancel()
        store.close()

    return start


async def test_a_slow_check_holds_up_no_other_read(session):
    async with session() as both:
        slow = await both.start_slow_check()
        await both.complete(both.call("get", id="b"), text("b"))
        await both.complete(both.ask("resources/list"), {"resources": []})
        both.is_fresh = True
        both.checked.set()
        served = await both.client.hear()
        assert (served.id, served.result) == (slow, text("guessed"))


@pytest.mark.parametrize("method", ["tools/call", "custom/set"])
async def test_a_write_waits_for_the_call_before_it_and_a_read_for_that_write(session, method):
    async with session() as both:
        slow = await both.start_slow_check()
        later = [both.ask(method, name="set"), both.call("get", id="b"), both.ask("resources/list")]
        await both.nothing_else_passes()
        both.checked.set()
        arrived = [(await both.server.hear()).id for _ in range(4)]
        assert arrived[:2] == [slow, later[0]]
        assert sorted(arrived[2:]) == later[1:]


async def test_a_cancellation_follows_its_call(session):
    async with session() as both:
        slow = await both.start_slow_check()
        both.client.say(method="notifications/cancelled", params={"requestId": slow})
        await both.nothing_else_passes()
        both.checked.set()
        assert (await both.server.hear()).id == slow
        assert (await both.server.hear()).params == {"requestId": slow}


@pytest.mark.parametrize("method", ["tools/call", "custom/set"])
async def test_a_write_is_published_before_it_is_sent(session, tmp_path, method):
    async with session() as both:
        both.domains.may_publish = anyio.Event()
        write = both.ask(method, name="set")
        await both.nothing_else_passes()
        both.domains.may_publish.set()
        assert (await both.server.hear()).id == write
        assert await FileDomains(tmp_path).stamp([]) is None


async def test_a_log_line_that_only_a_guess_can_have_caused_does_not_reach_the_client(session):
    async with session() as both:
        await both.complete(both.call("list"), text('{"ids": ["a"]}'))
        assert (await both.server.hear()).params["arguments"] == {"id": "a"}
        both.server.say(method="notifications/message", params={"data": "guessed"})
        await both.nothing_else_passes()
        real = both.call("get", id="b")
        assert (await both.server.hear()).id == real
        both.server.say(method="notifications/message", params={"data": "real"})
        assert (await both.client.hear()).params == {"data": "real"}
