"""How long each kind of request counts as a write, as another proxy sees it."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

import anyio
import pytest

from mcp_specproxy.barriers import requests
from mcp_specproxy.barriers.domains import FileDomains
from mcp_specproxy.barriers.reach import Reach
from mcp_specproxy.barriers.requests import WritingRequests
from mcp_specproxy.barriers.writes import Writes
from mcp_specproxy.wire.message import Message

pytestmark = pytest.mark.anyio

CALL = Message.of(id=1, method="custom/set")
HANDLE = {"task": {"taskId": "t", "status": "working"}}


class Connection:
    def __init__(self, state, tasks):
        self.state, self.barriers, self.ends = state, 0, 0
        self.writes = Writes(FileDomains(state), lambda _, *work: tasks.start_soon(*work))
        self.requests = WritingRequests(lambda: self.writes.begin([], Reach(), self._ended), self._barrier)

    def _barrier(self):
        self.barriers += 1

    def _ended(self):
        self.ends += 1

    def reply(self, request=CALL, **fields):
        self.requests.saw_upstream(Message.of(id=request.id, **fields), request)

    async def is_writing(self):
        await anyio.wait_all_tasks_blocked()
        return await FileDomains(self.state).stamp([]) is None


@pytest.fixture
def connected(tmp_path):
    @asynccontextmanager
    async def start(first=CALL):
        async with anyio.create_task_group() as tasks:
            connection = Connection(tmp_path, tasks)
            await connection.requests.begin_for(first)
            yield connection
            tasks.cancel_scope.cancel()

    return start


@pytest.mark.parametrize("reply", [{"result": {}}, {"error": {"code": 1, "message": "no"}}])
async def test_a_write_lasts_until_its_reply(connected, reply):
    async with connected() as one:
        one.requests.saw_upstream(Message.of(id=1, method="roots/list"), None)
        one.reply(Message.of(id=2, method="ping"), result={})
        assert (await one.is_writing(), one.requests.tasks_running) == (True, False)
        one.reply(**reply)
        assert not await one.is_writing()
        assert (one.barriers, one.ends) == (0, 1)


def cancel(one):
    one.requests.cancelled(1)


def cut_off(one):
    one.reply(error={"code": 1, "message": "gone", "data": {"mayStillRun": True}})


def hand_to_a_task(one):
    one.reply(result=HANDLE)


@pytest.mark.parametrize(
    ("limit", "event"),
    [("CANCELLED_WRITE_S", cancel), ("CANCELLED_WRITE_S", cut_off), ("LONGEST_TASK_S", hand_to_a_task)],
)
@pytest.mark.parametrize("time_is_up", [False, True])
async def test_a_write_whose_end_may_never_show_lasts_for_a_set_time(
    connected, monkeypatch, limit, event, time_is_up
):
    if time_is_up:
        monkeypatch.setattr(requests, limit, 0)
    async with connected() as one:
        event(one)
        assert await one.is_writing() != time_is_up


@pytest.mark.parametrize(("ran_s", "wait_s"), [(0, 30), (60, 390), (3000, 600)])
def test_a_cancelled_write_is_waited_for_the_longer_the_longer_it_had_run(monkeypatch, ran_s, wait_s):
    monkeypatch.setattr(requests, "time", SimpleNamespace(monotonic=lambda: ran_s))
    waits, writing = [], WritingRequests(None, None)
    writing.add(1, SimpleNamespace(is_open=True, began=0, end_after=waits.append))
    writing.cancelled(1)
    assert waits == [wait_s]


async def test_a_late_reply_ends_a_cancelled_write_and_one_after_the_wait_is_a_barrier(connected):
    async with connected() as one:
        cancel(one)
        for barriers in (0, 1):
            one.requests.saw_upstream(Message.of(id=1, result={}), None)
            assert (await one.is_writing(), one.barriers) == (False, barriers)


@pytest.mark.parametrize("ending", ["status", "result", "notice"])
async def test_a_task_is_a_write_until_it_is_reported_ended(connected, ending):
    async with connected() as one:
        hand_to_a_task(one)
        one.reply(Message.of(id=2, method="tasks/get"), result={"taskId": "t", "status": "working"})
        assert (await one.is_writing(), one.requests.tasks_running) == (True, True)
        if ending == "status":
            one.reply(Message.of(id=3, method="tasks/get"), result={"taskId": "t", "status": "failed"})
        elif ending == "notice":
            ended = {"taskId": "t", "status": "completed"}
            one.requests.saw_upstream(Message.of(method="notifications/tasks/status", params=ended), None)
        else:
            one.reply(Message.of(id=3, method="tasks/result", params={"taskId": "t"}), result={})
        assert (await one.is_writing(), one.requests.tasks_running) == (False, False)


async def test_an_unknown_notification_is_a_write_for_a_moment(connected):
    async with connected(Message.of(method="custom/changed")) as one:
        assert await one.is_writing()
        while await one.is_writing():
            await anyio.sleep(0.01)


async def test_closing_ends_open_writes_unless_they_were_handed_over(connected):
    async with connected() as one:
        (token,) = one.writes.give_up()
        await one.writes.aclose()
        assert await one.is_writing()
        await FileDomains(one.state).end_write(token)
        await one.requests.begin_for(CALL)
        await one.writes.aclose()
        assert not await one.is_writing()


async def test_a_later_time_limit_replaces_an_earlier_one(connected):
    async with connected(Message.of(id=1, method="ping")) as one:
        assert not await one.is_writing()
        write = await one.writes.begin([], Reach(), list)
        write.end_after(0.001)
        write.end_after(60)
        await anyio.sleep(0.01)
        assert await one.is_writing()


async def test_an_end_that_was_not_yet_published_is_published_on_closing(tmp_path):
    writes = Writes(FileDomains(tmp_path), lambda *_: None)
    (await writes.begin([], Reach(), None)).end()
    assert writes.give_up() == []
    await writes.aclose()
    assert await FileDomains(tmp_path).stamp([]) is not None


async def test_a_write_that_is_over_changes_the_stamp_for_good(tmp_path):
    async with anyio.create_task_group() as tasks:
        before = await FileDomains(tmp_path).stamp(["a"])
        await Connection(tmp_path, tasks).writes.announce([]).wait()
        assert await FileDomains(tmp_path).stamp(["a"]) not in (before, None)
