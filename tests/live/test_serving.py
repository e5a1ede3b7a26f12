"""Speculations through a real proxy process: what is served, and what never is."""

import itertools
import time

import pytest

from tests.support.scripted import GET_EACH, SETTINGS, TOOLS, Scripted
from tests.support.wire import OLDER, STATELESS, eventually, text_of


def is_question(message):
    return message.get("method") == "elicitation/create"


@pytest.mark.parametrize("era", [OLDER, STATELESS])
def test_a_speculation_is_served_once(server, era):
    with server.proxied(era=era) as client:
        server.prefetch(client, "a")
        per_call = {"claudecode/toolUseId": "t1", "progressToken": 9}
        reply = client.request("tools/call", name="get", arguments={"id": "a"}, _meta=per_call)
        assert (text_of(reply["result"]), server.real()) == ("first", [])
        assert client.meta.items() <= server.guesses()[0]["params"]["_meta"].items()
        server.put("a", "second")
        assert client.text("get", id="a") == "second"


def test_a_real_call_joins_a_speculation_in_flight_and_gets_its_progress(server):
    with server.proxied() as client:
        client.call("list", ids=["gated-progress"])
        server.await_guess("gated-progress")
        params = {"name": "get", "arguments": {"id": "gated-progress"}, "_meta": {"progressToken": "mine"}}
        request_id = client.begin("tools/call", **params)
        client.request("ping")
        server.open_gate("gated-progress")
        assert text_of(client.reply_to(request_id)["result"]) == "first"
    assert [message["params"]["progressToken"] for message in client.others] == ["mine"]
    assert server.real() == []


def test_the_progress_of_a_speculation_that_nobody_joined_is_not_shown(server):
    with server.proxied() as client:
        server.prefetch(client, "progress")
    assert client.others == []


def test_cancelling_a_joined_call_cancels_its_speculation(server):
    with server.proxied() as client:
        client.call("list", ids=["gated"])
        guess = server.await_guess("gated")
        client.send(
            method="notifications/cancelled", params={"requestId": client.begin_call("get", id="gated")}
        )
        cancellations = eventually(lambda: server.received("notifications/cancelled"))
        server.open_gate("gated")
        server.await_answer(guess)
        client.request("ping")
    assert [message["params"]["requestId"] for message in cancellations] == [guess["id"]]
    assert client.others == []


@pytest.mark.parametrize("item", ["flaky", "gated-flaky"])
def test_an_error_is_never_served_ahead(server, item):
    with server.proxied() as client:
        client.call("list", ids=[item])
        server.await_guess(item)
        request_id = client.begin_call("get", id=item)
        client.request("ping")
        server.open_gate(item)
        assert text_of(client.reply_to(request_id)["result"]) == "first"


def test_a_speculation_is_not_served_past_its_ttl(server):
    with server.proxied(
        {"ttl": 0, "eagerness": "cautious", "rules": {**GET_EACH, "probability": 0.9}}
    ) as client:
        server.prefetch(client, "a")
        client.call("get", id="a")
    assert len(server.real()) == 1


def test_a_likely_guess_is_refreshed_in_a_pause_but_not_for_ever(server):
    with server.proxied({"ttl": "50ms", "eagerness": "eager"}) as client:
        client.call("list", ids=["a"])
        server.await_answer(server.await_guess("a", count=2))
        client.call("list", ids=["b"])
        server.await_answer(server.await_guess("b", count=2))
    assert len(server.guesses(item="a")) <= 8


def test_an_unknown_tool_is_never_run_ahead_whatever_a_rule_guesses(server):
    rules = [{**GET_EACH, "call": tool} for tool in ("mystery", "set", "unlisted")]
    with server.proxied({"rules": [*rules, GET_EACH], "tools": {"unlisted": "full"}}) as client:
        server.prefetch(client, "a")
    assert {call["params"]["name"] for call in server.received("tools/call")} == {"list", "get"}


def test_shadow_mode_launches_nothing(server):
    with server.proxied(flags=["--shadow", "--verbose"]) as client:
        items = map(str, itertools.count())

        def would_have_hit():
            client.call("list", ids=[item := next(items)])
            client.call("echo")
            # With no pause at all, the call would nearly always come before its guess.
            time.sleep(0.05)
            client.call("get", id=item)
            return "get: miss (shadow)" in client.stderr

        eventually(would_have_hit)
    assert server.guesses() == []


def test_a_dry_run_is_sent_with_its_no_effect_arguments_and_never_served(server):
    rule = {**GET_EACH, "call": "set", "arguments": {"value": "second"}}
    with server.proxied(
        {"rules": rule, "tools": {"set": {"mode": "dry_run", "dry_run": {"dry": True}}}}
    ) as client:
        client.call("list", ids=["a"])
        server.await_answer(guess := server.await_guess("a", tool="set"))
        assert guess["params"]["arguments"] == {"id": "a", "value": "second", "dry": True}
        assert not (server.folder / "value-a").exists()
        client.call("set", id="a", value="second")
        assert client.text("get", id="a") == "second"


def test_a_warm_up_runs_its_read_and_not_the_guess(server):
    warm = {"mode": "warmup", "warmup": {"tool": "get", "arguments": {"id": "warm"}}}
    with server.proxied({"rules": {**GET_EACH, "call": "set"}, "tools": {"set": warm}}) as client:
        client.call("list", ids=["a"])
        server.await_guess("warm")
    assert server.calls("set") == []


def test_an_annotated_tool_is_checked_twice_and_then_served_in_later_sessions_too(server):
    def reaches_the_server(client, item):
        server.prefetch(client, item)
        client.call("get", id=item)
        return bool(server.real(item=item))

    settings = {"tools": {"list": {"mode": "never", "read_only": True}}}
    with server.proxied(settings, flags=["--verbose"]) as client:
        for passes, item in enumerate("ab", 1):
            assert reaches_the_server(client, item)
            eventually(lambda passes=passes: f"get: passed {passes}" in client.stderr)
    with server.proxied(settings) as client:
        assert not all(reaches_the_server(client, item) for item in "cd")


UNDOUBTED_CLOCK = SETTINGS["tools"] | {"clock": {"trust_hint": True}}


def test_a_clock_fails_probation_and_is_not_guessed_again(server):
    rules = [{**GET_EACH, "call": "clock", "probability": 1}, GET_EACH]
    settings = {"rules": rules, "tools": UNDOUBTED_CLOCK}
    with server.proxied(settings, flags=["--verbose"]) as client:
        client.call("list", ids=["a"])
        server.await_answer(server.await_guess("a", tool="clock"))
        client.call("clock", id="a")
        assert len(server.real("clock")) == 1
        eventually(lambda: "clock: distrusted" in client.stderr)
    with server.proxied(settings) as client:
        server.prefetch(client, "b")
    assert server.guesses("clock", "b") == []


def test_a_read_that_consumes_is_not_guessed(server):
    settings = {"rules": [{**GET_EACH, "call": "clock"}, GET_EACH], "tools": UNDOUBTED_CLOCK}
    with server.proxied(settings) as client:
        assert client.text("clock") != client.text("clock")
        server.prefetch(client, "a")
    assert server.guesses("clock") == []


def test_a_speculation_that_asks_the_user_is_refused_and_the_real_call_may_ask(server):
    with server.proxied() as client:
        client.call("list", ids=["asks"])
        server.await_answer(server.await_guess("asks"))
        client.request("ping")
        assert client.others == []
        request_id = client.begin_call("get", id="asks")
        client.send(id=client.await_message(is_question)["id"], result={"action": "decline"})
        assert "decline" in text_of(client.reply_to(request_id)["result"])


def test_a_question_that_a_real_call_may_have_caused_is_passed_on(server):
    with server.proxied() as client:
        client.call("list", ids=["gated"])
        server.await_guess("gated")
        request_id = client.begin_call("get", id="asks")
        client.send(id=client.await_message(is_question)["id"], result={"action": "accept"})
        assert "accept" in text_of(client.reply_to(request_id)["result"])


@pytest.mark.parametrize("item", ["input", "task"])
def test_a_request_for_input_or_a_task_handle_is_not_served(server, item):
    with server.proxied(era=STATELESS) as client:
        server.prefetch(client, item)
        client.call("get", id=item)
        assert len(server.real()) == 1
        if item == "task":
            assert eventually(lambda: server.received("tasks/cancel"))[0]["params"]["taskId"] == "task"


def test_a_retry_with_input_is_never_matched(server):
    with server.proxied(era=STATELESS) as client:
        server.prefetch(client, "a")
        client.request("tools/call", name="get", arguments={"id": "a"}, inputResponses={}, requestState="s")
    assert len(server.real()) == 1


def test_an_answer_for_one_meta_is_not_served_to_another(server):
    with server.proxied() as client:
        client.meta = {"user": " for A"}
        server.prefetch(client, "a")
        client.meta = {"user": " for B"}
        assert client.text("get", id="a") == "first for B"


def test_a_changed_tool_loses_its_speculations_and_its_trust(server):
    changed = [{**tool, "annotations": {}} if tool["name"] == "get" else tool for tool in TOOLS]
    notice = '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}'
    with server.proxied(
        {"tools": {}, "probation": 0, "rules": [GET_EACH, {**GET_EACH, "call": "echo"}]}
    ) as client:
        server.prefetch(client, "a")
        server.offer(changed)
        client.call("echo", print=[notice])
        assert client.others[0]["method"] == "notifications/tools/list_changed"
        server.put("a", "second")
        assert client.text("get", id="a") == "second"
        eventually(lambda: client.call("list", ids=["b"]) and server.guesses("echo", "b"))
    assert server.guesses("get", "b") == []


def test_a_tool_on_a_later_page_of_the_list_is_known(tmp_path):
    server = Scripted(tmp_path, page=1)
    with server.proxied() as client:
        eventually(lambda: client.call("list", ids=["a"]) and server.guesses())


def test_a_pause_stops_serving_and_guessing(server, tmp_path):
    with server.proxied() as client:
        server.prefetch(client, "a")
        (tmp_path / "state" / "paused").touch()
        client.call("get", id="a")
        client.call("list", ids=["b"])
        client.call("get", id="b")
        assert (len(server.real()), server.guesses(item="b")) == (2, [])
        (tmp_path / "state" / "paused").unlink()
        server.prefetch(client, "c")
