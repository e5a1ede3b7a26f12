"""Writes that reach less than their domain: `barrier_scope` and `invalidates`."""

from itertools import product

import pytest

from mcp_specproxy.barriers.domains import FileDomains
from mcp_specproxy.barriers.reach import Reach, read_by, written_by
from mcp_specproxy.calls import Call
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.policy.policy import Policy
from tests.conversations.talking import NAME, call, prefetch
from tests.support.scripted import SETTINGS

SCOPED = {"barrier_scope": "conversation"}
NARROW = {"tools": SETTINGS["tools"] | {"set": {"invalidates": {"tool": "get", "same": "id"}}}}
A, B = {NAME: "a"}, {NAME: "b"}

DOMAINS = [], ["x"], ["y"], ["x", "y"]
REACHES = [
    Reach(name, topics)
    for name in (None, "a", "b")
    for topics in (None, *map(frozenset, ["", "t", "u", "tu"]))
]


def test_a_write_misses_a_read_only_for_a_reason_that_both_have_declared():
    for written, write, read, reader in product(DOMAINS, REACHES, DOMAINS, REACHES):
        apart = bool(written and read and not set(written) & set(read))
        by_conversation = None not in (write.conversation, reader.conversation)
        by_topic = None not in (write.topics, reader.topics)
        is_excused = (by_conversation and write.conversation != reader.conversation) or (
            by_topic and not write.topics & reader.topics
        )
        meets = not set(written_by(written, write)).isdisjoint(read_by(read, reader))
        assert meets != is_excused or (apart and not meets), (written, write, read, reader)


@pytest.mark.anyio
async def test_a_write_in_very_many_domains_is_published_whole(tmp_path):
    writer, reader, names = FileDomains(tmp_path), FileDomains(tmp_path), list(map(str, range(40)))
    before = await reader.stamp(["39"], Reach("c", frozenset()))
    token = await writer.begin_write(names)
    assert await reader.stamp(["39"], Reach("c", frozenset())) is None
    await writer.end_write(token)
    assert await reader.stamp(["39"], Reach("c", frozenset())) not in (None, before)


@pytest.mark.parametrize(
    ("invalidates", "written", "tool", "read", "bears"),
    [
        ([], {}, "get", {"id": "1"}, False),
        ("list", {}, "get", {"id": "1"}, False),
        ("g*", {}, "get", {"id": "1"}, True),
        ({"tool": "get", "same": "id"}, {"id": "2"}, "get", {"id": "1"}, False),
        ({"tool": "get", "same": "id"}, {"id": 1.0}, "get", {"id": " 1"}, True),
        ({"tool": "get", "same": "id"}, {"id": "Ab"}, "get", {"id": "aB"}, True),
        ({"tool": "get", "same": "id"}, {"id": "2"}, "get", {}, True),
        ({"tool": "get", "same": "id"}, {}, "get", {"id": "1"}, True),
        ({"tool": "get", "same": "id"}, {"id": ["1", "2"]}, "get", {"id": "1"}, True),
        ({"tool": "get", "same": {"id": "of"}}, {"id": "2", "of": "1"}, "get", {"id": "1"}, True),
        ({"tool": "get", "same": ["a", "b"]}, {"a": 1, "b": 2}, "get", {"a": 1, "b": 3}, False),
        ({"tool": "file", "same": "path"}, {"path": "/a"}, "file", {"path": "/b/../a"}, True),
        (None, {}, "get", {"id": "1"}, True),
    ],
)
def test_invalidates_names_reads_by_tool_and_equal_arguments(invalidates, written, tool, read, bears):
    rules = {"get": "full", "list": "full", "file": {"mode": "full", "keys": {"path": "path"}}}
    rules |= {"set": {"invalidates": invalidates}, "other": {"invalidates": []}}
    policy = Policy("s", ServerSettings(tools=rules), [{"name": name} for name in rules])
    assert policy.decide(Call("s", "set", written)).bears_on(policy.decide(Call("s", tool, read))) is bears


@pytest.mark.parametrize(
    ("settings", "survives"),
    [({}, set()), (SCOPED, {"b"}), (NARROW, {"item"}), (SCOPED | NARROW, {"b", "item"})],
)
def test_a_write_discards_what_it_reaches_in_this_proxy_and_in_another(server, settings, survives):
    with server.proxied(settings) as client, server.proxied(settings) as sibling:
        for number, writer in enumerate([client, sibling]):
            # Topics share counters. These names do not meet on one.
            items = {case: f"{case}_{number}" for case in ("a", "b", "item")}
            for case, item in items.items():
                prefetch(server, client, A, item)
                written = "another" if case == "item" else item
                call(writer, B if case == "b" else A, "set", id=written, value="new")
                server.put(item, "new")
                assert call(client, A, "get", id=item) == ("first" if case in survives else "new"), case


def test_a_write_through_a_server_without_the_setting_still_reaches_all(server):
    with server.proxied(SCOPED | NARROW) as client, server.proxied(name="t") as plain:
        prefetch(server, client, A, "x")
        call(plain, B, "set", id="x", value="new")
        assert call(client, A, "get", id="x") == "new"
        prefetch(server, plain, A, "y")
        call(client, B, "set", id="z", value="new")
        server.put("y", "new")
        assert call(plain, A, "get", id="y") == "new"
