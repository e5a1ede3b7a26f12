"""Conversations on one stdio connection, and among the proxies of one client."""

import itertools
import time

import pytest

from mcp_specproxy.identity import Origin
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.meta_keys import MetaKeys
from mcp_specproxy.wire.naming import identify
from tests.conversations.talking import NAME, call, prefetch, process_of
from tests.observe.collector import over_http
from tests.support.scripted import GET_EACH, Scripted
from tests.support.wire import OLDER, STATELESS, eventually


def trace(number):
    return {"traceparent": f"00-{number:032x}-{number:016x}-01"}


def identity(meta, **origin):
    request = Message.of(id=1, method="tools/call", params={"_meta": meta}).sent_by(Origin("here", **origin))
    return identify(request, MetaKeys())


@pytest.mark.parametrize(
    ("meta", "origin", "named"),
    [
        ({NAME: "a", "threadId": "t"}, {"conversation": "b"}, ("given", "a")),
        ({NAME: 7}, {}, ("given", "7")),
        ({NAME: {"odd": 1}, "threadId": "t"}, {"conversation": "b"}, ("given", "b")),
        ({"threadId": "t", **trace(1)}, {}, ("thread", "t")),
        ({"x-codex-turn-metadata": {"thread_id": "t"}}, {}, ("thread", "t")),
        (trace(1), trace(2), ("trace", f"{1:032x}")),
        ({}, trace(2), ("trace", f"{2:032x}")),
        (trace(0), {}, ("connection", "here")),
    ],
)
def test_a_given_name_goes_before_a_thread_and_that_before_a_trace(meta, origin, named):
    assert identity(meta, **origin).key == ("", *named)


def test_each_mark_of_a_user_makes_one_name_another_conversation():
    marks = [({}, {}), ({"user": "a"}, {}), ({}, {"subject": "a"}), ({}, {"headers": (("x-user", "a"),)})]
    assert len({identity({NAME: "c", **meta}, **origin).key for meta, origin in marks}) == len(marks)
    assert len(identity({NAME: "c" * 10**6}).name) < 100


@pytest.mark.parametrize("era", [OLDER, STATELESS])
def test_a_guess_carries_its_conversations_meta_and_answers_no_other(server, era):
    ann, bob, anns_other = ({"user": user, NAME: name} for user, name in ["a1", "b1", "a2"])
    with server.proxied(era=era) as client:
        guess = prefetch(server, client, ann, "x")
        assert guess["params"]["_meta"].items() >= (client.meta | ann).items()
        client.request("tools/list")
        assert [call(client, one, "get", id="x") for one in (bob, anns_other)] == ["firstb", "firsta"]
        assert len(server.real("get", "x")) == 2
        assert call(client, ann, "get", id="x") == "firsta"
        assert len(server.real("get", "x")) == 2


def test_a_trace_for_each_call_does_not_split_a_conversation(server):
    with server.proxied() as client:
        for number in range(1, 7, 2):
            prefetch(server, client, trace(number), item := f"x{number}")
            call(client, trace(number + 1), "get", id=item)
        assert server.real() == []


def test_traces_that_last_are_conversations(server):
    server.folder.joinpath("options").write_text('{"seconds": 0.25}')
    with server.proxied() as client:
        prefetch(server, client, trace(1), "a")
        call(client, trace(1), "get", id="a")
        prefetch(server, client, trace(2), "b")
        call(client, trace(3), "get", id="b")
        call(client, trace(2), "get", id="b")
        assert [one["params"]["arguments"] for one in server.real()] == [{"id": "b"}]


def test_a_prompt_leads_to_guesses_in_its_own_conversation_alone(server):
    with server.proxied({"rules": [], "eagerness": "eager"}) as client:
        for number in range(40):
            meta, item = {"user": f"u{number}@example.com"}, f"ORD-{number * 7919:06}"
            call(client, meta, "specproxy_observe", prompt=f"Where is my order {item}?")
            call(client, meta, "echo", text="."), client.request("ping")
            call(client, meta, "get", id=item)
            if number > 3 and server.guesses():
                break
        meta = {"user": "last@example.com"}
        call(client, meta, "specproxy_observe", prompt="Where is my order ORD-424242?")
        call(client, meta, "echo", text=".")
        server.await_guess("ORD-424242")
    assert {one["params"]["_meta"]["user"] for one in server.calls("get", "ORD-424242")} == {meta["user"]}


@pytest.mark.cold_start
def test_a_read_that_comes_before_any_list_is_no_barrier(server):
    with server.proxied() as holder, server.proxied(name="t", greet=False) as hasty:
        server.prefetch(holder, "x")
        hasty.request("initialize", protocolVersion=OLDER, capabilities={})
        hasty.call("echo", text="hello")
        holder.call("get", id="x")
        assert server.real() == []


def test_an_idle_conversation_ends_and_so_does_the_oldest_of_too_many(server):
    with server.proxied(config={"conversations": {"max": 2}}) as client:
        for name in "abc":
            prefetch(server, client, {NAME: name}, name)
        for name in "cba":
            call(client, {NAME: name}, "get", id=name)
        assert [one["params"]["arguments"]["id"] for one in server.real()] == ["a"]
    with server.proxied(config={"conversations": {"idle_timeout": 1.5}}) as client:
        call(client, {NAME: "d"}, "list", ids=["gated"])
        guess = server.await_guess("gated")
        (notice,) = eventually(lambda: server.received("notifications/cancelled"))
        assert notice["params"]["requestId"] == guess["id"]


def test_sibling_proxies_of_one_server_do_not_run_each_others_guesses(tmp_path):
    (tmp_path / "search").mkdir()
    server, search = Scripted(tmp_path), Scripted(tmp_path / "search")
    search.folder, after_search = tmp_path, {"rules": [GET_EACH | {"after": "search/list"}]}
    with (
        search.proxied({"rules": []}, name="search") as searcher,
        server.proxied(after_search) as one,
        server.proxied(after_search) as other,
    ):
        call(one, {NAME: "1"}, "echo"), call(other, {NAME: "2"}, "echo")

        def guessed(name):
            call(searcher, {NAME: name}, "list", ids=[f"for-{name}"])
            return server.guesses("get", f"for-{name}")

        def both_have_guessed():
            return len(process_of(server, "for-1") | process_of(server, "for-2")) == 2

        # One proxy can make both guesses before the other has begun to listen for siblings.
        eventually(lambda: guessed("1") and guessed("2") and both_have_guessed())
        call(searcher, {}, "list", ids=["for-anyone"])
        call(searcher, {NAME: "1"}, "list", ids=["last"])
        server.await_guess("last")
    asked = [one["params"] for one in server.guesses()]
    pairs = [(one["arguments"]["id"], one["_meta"][NAME]) for one in asked]
    # The first two may have been guessed before the siblings had met.
    assert set(pairs) == {("for-1", "1"), ("for-2", "2"), ("last", "1")} and pairs.count(("last", "1")) == 1


def test_a_proxy_gives_up_the_conversations_that_never_came_to_it_when_a_sibling_starts(tmp_path):
    (tmp_path / "search").mkdir()
    server, search = Scripted(tmp_path), Scripted(tmp_path / "search")
    search.folder, after_search = tmp_path, {"rules": [GET_EACH | {"after": "search/list"}]}
    numbers = itertools.count()

    def guesses(name):
        """How many proxies guess what follows a search."""
        call(searcher, {NAME: name}, "list", ids=[item := f"item-{next(numbers)}"])
        time.sleep(0.5)
        return len(server.guesses("get", item))

    with search.proxied({"rules": []}, name="search") as searcher, server.proxied(after_search) as one:
        call(one, {NAME: "1"}, "echo")
        eventually(lambda: guesses("2") == 1)
        with server.proxied(after_search) as other:
            call(other, {NAME: "2"}, "echo")
            eventually(lambda: [guesses("2"), guesses("2"), guesses("2")] == [1, 1, 1])
            call(searcher, {NAME: "2"}, "list", ids=["last"])
            server.await_guess("last")
    assert len(server.guesses("get", "last")) == 1


def test_each_prompt_of_a_named_conversation_is_one_trace_on_all_its_servers(server):
    with over_http() as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with server.proxied(env=env) as one, server.proxied(name="t", env=env) as other:
            for name, prompt, clients in ("a", "Hi", [one, other]), ("b", "Hi", [one]), ("a", "Go on", [one]):
                call(one, {NAME: name}, "specproxy_observe", prompt=prompt)
                for client in clients:
                    call(client, {NAME: name}, "echo")
            eventually(lambda: len(collector.named("tools/call echo")) == 4)
    traces = {
        (span.about["gen_ai.conversation.id"], span.trace) for span in collector.named("tools/call echo")
    }
    assert len(traces) == len({trace for _, trace in traces}) == 3
