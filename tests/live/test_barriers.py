"""A write is never followed by an old answer, whichever way it comes."""

import json

import pytest

from tests.support.wire import STATELESS, eventually, text_of


@pytest.mark.parametrize("method", ["tools/call", "custom/set"])
def test_a_read_after_a_write_gets_the_new_value(server, method):
    write = {"id": "a", "value": "second"}
    with server.proxied() as client:
        server.prefetch(client, "a")
        client.request(method, **({"name": "set", "arguments": write} if method == "tools/call" else write))
        assert client.text("get", id="a") == "second"


def test_a_speculation_that_started_before_a_write_is_not_served_after_it(server):
    with server.proxied() as client:
        client.call("list", ids=["gated"])
        guess = server.await_guess("gated")
        server.put("gated", "second")
        client.call("mystery")
        server.open_gate("gated")
        server.await_answer(guess)
        assert client.text("get", id="gated") == "second"


@pytest.mark.parametrize("cancelled", [False, True])
def test_nothing_is_served_while_a_write_may_still_be_running(server, cancelled):
    with server.proxied() as client:
        write = client.begin_call("set", id="gated", value="x")
        if cancelled:
            client.send(method="notifications/cancelled", params={"requestId": write})
        client.call("list", ids=["a"])
        client.call("echo")
        server.put("a", "second")
        assert client.text("get", id="a") == "second"
        assert server.guesses() == []
        server.open_gate("gated")
        client.reply_to(write)
        server.prefetch(client, "b")


def test_a_write_that_became_a_task_lasts_until_the_task_ends(server):
    with server.proxied(era=STATELESS) as client:
        client.call("set", id="task", value="x")
        client.call("list", ids=["a"])
        client.request("tasks/get", taskId="task", answer={"taskId": "task", "status": "working"})
        client.call("get", id="a")
        assert server.guesses() == []
        client.request("tasks/get", taskId="task", answer={"taskId": "task", "status": "completed"})
        server.prefetch(client, "b")


@pytest.mark.parametrize(("ours", "theirs"), [([], []), ("tree", "tree"), ("tree", []), ([], "tree")])
def test_a_write_through_another_proxy_in_the_domain_is_a_barrier(server, ours, theirs):
    with server.proxied({"domain": ours}) as reader, server.proxied({"domain": theirs}, name="t") as writer:
        server.prefetch(reader, "a")
        writer.call("set", id="a", value="second")
        assert reader.text("get", id="a") == "second"


def test_a_write_in_another_domain_is_none(server):
    with server.proxied({"domain": "tree"}) as reader, server.proxied({"domain": "mail"}, name="t") as writer:
        server.prefetch(reader, "a")
        writer.call("set", id="b", value="second")
        reader.call("get", id="a")
    assert server.real() == []


def test_a_proxy_that_is_killed_during_a_write_blocks_the_others_only_until_then(server):
    with server.proxied() as reader, server.proxied(name="t") as writer:
        server.prefetch(reader, "a")
        writer.begin_call("set", id="gated", value="x")
        eventually(lambda: server.calls("set"))
        server.put("a", "second")
        assert reader.text("get", id="a") == "second"
        reader.call("list", ids=["b"])
        writer.process.kill()
        server.await_guess("b")


def test_a_change_notice_from_the_server_is_a_barrier(server):
    notice = json.dumps({"jsonrpc": "2.0", "method": "notifications/resources/updated", "params": {}})
    with server.proxied() as client:
        server.prefetch(client, "a")
        server.put("a", "second")
        client.call("echo", print=[notice])
        assert client.text("get", id="a") == "second"


def test_a_hooks_report_of_an_edit_is_a_barrier_for_every_proxy_and_never_goes_upstream(server):
    with server.proxied({"domain": "tree"}) as reader, server.proxied({"domain": "mail"}, name="t") as hooked:
        server.prefetch(reader, "a")
        server.put("a", "second")
        assert text_of(hooked.call("specproxy_observe", event="PostToolUse", tool="Edit")) == ""
        assert reader.text("get", id="a") == "second"
    assert server.calls("specproxy_observe") == []


def test_a_result_on_one_server_leads_to_a_guess_on_another(server):
    rule = {"after": "t/list", "call": "get", "each": "result.ids", "take": {"id": "item"}, "probability": 1}
    with server.proxied({"rules": rule}) as fetcher, server.proxied({"rules": []}, name="t") as searcher:
        eventually(lambda: searcher.call("list", ids=["a"]) and server.guesses(item="a"))
        fetcher.call("get", id="a")
    assert server.real() == []
