"""Budgets, rate limits and serial servers, with real proxy processes."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from mcp_specproxy.config.servers import Budget
from mcp_specproxy.policy.probation import Verdict
from mcp_specproxy.store import spending
from mcp_specproxy.store.experience import Experience, exchange
from mcp_specproxy.store.spending import Expense, reserve, settle
from tests.support.databases import *  # noqa: F403
from tests.support.scripted import Scripted
from tests.support.wire import eventually


def refused_by_budget(client, item):
    client.call("list", ids=[item])
    client.call("echo")
    client.call("get", id=item)
    return "get: miss (budget)" in client.stderr


@pytest.mark.parametrize(
    ("settings", "config"),
    [({"budget": {"calls_per_minute": 5}}, {}), ({"price": 0.01}, {"budget": {"money_per_day": 0.05}})],
)
def test_a_budget_holds_across_concurrent_proxies_and_a_restart(tmp_path, settings, config):
    server = Scripted(tmp_path, seconds=0.05)
    start = lambda: server.proxied(settings, config=config, flags=["--verbose"])  # noqa: E731
    with ExitStack() as stack:
        for number, client in enumerate([stack.enter_context(start()) for _ in range(2)]):
            client.begin_call("list", ids=[f"{number}-{item}" for item in range(10)])
        eventually(lambda: len(server.guesses()) >= 5)
    with start() as client:
        items = map("later{}".format, itertools.count())
        eventually(lambda: refused_by_budget(client, next(items)))
    first = min(entry["at"] for entry in server.log() if "specproxy-" in entry.get("raw", ""))
    within_a_minute = [
        e for e in server.log() if e.get("message") in server.guesses() and e["at"] < first + 60
    ]
    assert len(within_a_minute) == 5


def test_racing_reservations_never_pass_a_limit(database):
    expense, budgets = Expense("", "s", 1, 0, 60), [(Budget(concurrent=3), "server")]
    with ThreadPoolExecutor(4) as pool:
        entries = [
            entry for entry in pool.map(lambda _: reserve(database, expense, budgets), range(20)) if entry
        ]
    assert len(entries) == 3
    assert reserve(database, Expense("", "other", 1, 0, 60), budgets)
    settle(database, entries[0], 0)
    assert reserve(database, expense, budgets)


def test_a_killed_proxys_place_and_yesterdays_money_come_back(database, monkeypatch):
    expense, budgets = Expense("a", "s", 1, 1, 60), [(Budget(concurrent=1, money_per_day=2), "scope")]
    for seconds, granted in ((0, True), (30, False), (61, True), (200, False), (24 * 3600 + 1, True)):
        monkeypatch.setattr(spending.time, "time", lambda seconds=seconds: 1e9 + seconds)
        assert bool(reserve(database, expense, budgets)) == granted


def test_a_read_that_lost_its_turn_to_a_guess_is_not_refused(tmp_path):
    server = Scripted(tmp_path, rate_limit=[2, 1])
    with server.proxied() as client:
        client.call("list", ids=["a", "b", "c"])
        server.await_answer(server.await_guess("c"))
        assert [client.text("get", id=item) for item in "xy"] == ["first", "first"]


def test_a_stateless_serial_server_gets_a_second_instance_for_speculations(tmp_path):
    server = Scripted(tmp_path, serial=True, seconds=0.2)
    with server.proxied({"stateless": True}) as client:
        client.call("get", id="alone")

        def second_instance_guesses():
            for request_id in [client.begin_call("get", id=item) for item in "xy"]:
                client.reply_to(request_id)
            client.call("list", ids=["a"])
            return len({entry["pid"] for entry in server.log() if "tools/call" in entry.get("raw", "")}) == 2

        eventually(second_instance_guesses)
        client.call("list", ids=["gated"])
        server.await_guess("gated")
        assert client.text("get", id="not held up") == "first"
        server.open_gate("gated")


def test_sessions_pass_on_verdicts_and_waits_within_their_scope_and_a_pass_does_not_undo_a_failure(database):
    failure = Verdict("clock", "d1", 100.0, failure="it differed")
    exchange(database, "a", "s", Experience([failure], {"windows": [1.5]}, held_until=160.0))
    late = Experience([Verdict("clock", "d1", 101.0, passes=1)], {"windows": [2.5]})
    assert exchange(database, "a", "s", late) == Experience([failure], {"windows": [2.5]}, 160.0)
    assert exchange(database, "b", "s") == Experience([], {}, 0.0)
