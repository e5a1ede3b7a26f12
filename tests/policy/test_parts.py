"""A short page served from a longer one: `page_size`."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_specproxy.policy.parts import first_items
from tests.support.scripted import GET_EACH, SETTINGS, Scripted
from tests.support.scripted_server import text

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
    with server.proxied(
        {"rules": [guess], "tools": SETTINGS["tools"] | {"echo": echo}, "recheck": 1}
    ) as client:
        direct = client.call("echo", **asked)
        client.call("list", ids=["a"], items=ITEMS)
        server.await_answer(server.await_guess(None, tool="echo"))
        client.request("ping")
        assert client.call("echo", **asked) == direct
    assert len(server.real("echo")) == (1 if is_served else 2)
