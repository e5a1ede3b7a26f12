"""A short page served from a longer one: `page_size`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_specproxy.calls import Call, Guess, Reply
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.engine.records import CallRecord
from mcp_specproxy.engine.states import Launch
from mcp_specproxy.policy.near import first_items
from mcp_specproxy.policy.policy import Policy
from tests.support.scripted import GET_EACH, SETTINGS, TOOLS, Scripted
from tests.support.scripted_server import text
from tests.support.wire import Client

ITEMS = [{"n": number, "said": '],"é'} for number in range(12)]
VALUES = st.recursive(
    st.none() | st.integers() | st.text('[],"\\é '), lambda inner: st.lists(inner, max_size=3), max_leaves=5
)


@given(
    st.lists(VALUES, max_size=6), st.integers(1, 7), st.sampled_from([None, 2]), st.sampled_from([",", ", "])
)
def test_a_cut_list_has_the_bytes_of_the_shorter_list(items, count, indent, comma):
    whole, part = (json.dumps(one, indent=indent, separators=(comma, ":")) for one in (items, items[:count]))
    assert first_items(text(whole), count) == text(part)


@pytest.mark.parametrize(
    "result",
    [
        *map(text, ['{"items": [1, 2]}', "[1, 2", "[1, 2] and more", "[1,, 2]", "[" * 100_000, "null", ""]),
        text("[1, 2]") | {"structuredContent": {"result": [1, 2]}},
        {"content": text("[1, 2]")["content"] * 2},
        None,
    ],
)
def test_nothing_but_one_whole_list_is_cut(result):
    assert first_items(result, 1) is None


@pytest.mark.parametrize(
    ("asked", "rule", "is_served"),
    [
        ({"size": 2}, {}, True),
        ({"page": 1}, {}, True),
        ({"size": 9}, {}, False),
        ({"size": 2, "page": 2}, {}, False),
        ({"size": 0}, {}, False),
        ({"size": 2, "items": ITEMS[1:]}, {}, False),
        ({"size": 2}, {"probation": 1}, False),
        ({"size": 2}, {"page_size": None}, False),
    ],
)
def test_the_answer_is_the_servers_whether_or_not_a_longer_page_contains_it(tmp_path, asked, rule, is_served):
    server, asked = Scripted(tmp_path), {"items": ITEMS} | asked
    guess = GET_EACH | {"call": "echo", "take": {"items": "arguments.items", "size": "`8`"}}
    echo = {"mode": "full", "page_size": {"argument": "size", "default": 3}} | rule
    with Client(server.command) as client:
        direct = client.call("echo", **asked)
    with server.proxied(
        {"rules": [guess], "tools": SETTINGS["tools"] | {"echo": echo}, "probation": 0}
    ) as client:
        client.call("list", ids=["a"], items=ITEMS)
        server.await_answer(server.await_guess(None, tool="echo"))
        client.request("ping")
        assert client.call("echo", **asked) == direct
    assert len(server.real("echo")) == (1 if is_served else 2)


class Pages:
    """An engine with the default probation, which holds a page of eight when a shorter is asked for."""

    def __init__(self):
        rule = {"mode": "full", "page_size": {"argument": "size"}}
        self.policy = Policy("s", ServerSettings(tools={"echo": rule}), TOOLS)
        self.engine, self.lists = Engine(self.policy, seed=0), 0

    def miss(self, long, short, size=2):
        self.lists += 1
        now, engine = self.lists, self.engine
        guessed, call = (Call("s", "echo", {"id": str(now), "size": one}) for one in (8, size))
        engine.propose(now, {"test": self.policy.candidates([Guess(guessed, 1, "test")])})
        [launch] = [command for command in engine.commands() if isinstance(command, Launch)]
        engine.sent(now, launch.speculation)
        engine.replied(now + 0.5, launch.speculation, Reply(text(json.dumps(long)), size=10))
        decision = self.policy.decide(call)
        match = engine.matcher.find(now + 0.5, decision)
        engine.real_call(now + 0.5, now, call, decision, match)
        engine.real_ended(now + 1, now, text(json.dumps(short)))
        return next(command.miss for command in engine.commands() if isinstance(command, CallRecord))


def test_a_cut_page_is_compared_twice_before_one_is_served():
    pages = Pages()
    assert [pages.miss([1, 2, 3], [1, 2]) for _ in range(3)] == ["probation", "probation", None]


def test_lists_that_are_too_short_to_be_cut_prove_nothing_about_cutting():
    pages = Pages()
    assert [pages.miss([1], [1]) for _ in range(3)] == ["probation", "probation", None]
    assert pages.miss([1, 2, 3], [1, 2]) == "probation"


def test_a_server_that_sorts_each_page_gets_no_cut_pages_but_keeps_its_whole_ones():
    pages = Pages()
    assert [pages.miss([1, 2, 3], [2, 3]) for _ in range(3)] == ["probation", "not_guessed", "not_guessed"]
    assert pages.miss([1, 2, 3], [1, 2, 3], size=8) is None


def holding(rule, *guesses, result, seconds):
    """An engine that has launched these guesses at the time 0, and has had their results after `seconds`."""
    policy = Policy("s", ServerSettings(tools={"echo": rule}, ttl=30, sees_agent=True), TOOLS)
    engine = Engine(policy, seed=0)
    engine.propose(
        0, {"test": policy.candidates(Guess(Call("s", "echo", one), 1, "test") for one in guesses)}
    )
    launched = [command.speculation for command in engine.commands() if isinstance(command, Launch)]
    for speculation in launched:
        engine.sent(0, speculation)
        engine.replied(seconds, speculation, Reply(result))
    return engine, launched


def test_a_similar_text_is_matched_for_as_long_as_an_equal_one():
    rule = {"mode": "full", "keys": {"id": "fuzzy"}}
    engine, [held] = holding(rule, {"id": "ingress kubernetes"}, result=text("found"), seconds=20)
    decision = engine.pool.policy.decide(Call("s", "echo", {"id": "kubernetes ingress"}))
    assert engine.matcher.find(45, decision).speculation is held
    assert engine.matcher.find(51, decision) is None


def test_a_page_that_may_not_be_cut_does_not_hide_one_that_need_not_be():
    rule = {"mode": "full", "page_size": {"argument": "size"}}
    engine, [long, short] = holding(rule, {"size": 8}, {"size": 4}, result=text("[1, 2, 3]"), seconds=1)
    short.result = text("[1]")
    decision = engine.pool.policy.decide(Call("s", "echo", {"size": 2}))
    match = engine.matcher.find(2, decision)
    assert match.speculation is long
    engine.trust.distrust(2, engine.trust.on_trial(match, decision), "it sorts each page")
    assert engine.matcher.find(2, decision).speculation is short
