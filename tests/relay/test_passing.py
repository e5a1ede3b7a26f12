"""What is only relayed arrives as it was sent."""

import json
import signal

import psutil
import pytest

from mcp_specproxy.wire.message import MAX_MESSAGE_BYTES, Message
from mcp_specproxy.wire.protocol import has_next_page
from tests.support.scripted import Scripted
from tests.support.wire import Client, eventually, wrap_command


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_ten_megabytes_of_multibyte_text_pass_whole_both_ways(server):
    words = "é漢😀\u2028" * 850_000
    with server.proxied() as client:
        assert client.text("echo", text=words) == words


@pytest.mark.parametrize("request_id", ['"a b"', "0", '""', "-1", "12345678901234567890123", "1.5"])
def test_odd_values_and_unknown_methods_keep_their_bytes(server, request_id):
    request = (
        f'{{"id": {request_id}, "x":1.10,"method":"x/y","params":{{"_meta":{{"a":null}},"answer":false}}}}'
    )
    notice = '{ "jsonrpc":"2.0", "method":"x/z", "params":{"n":0,"big":1e400,"é":null}, "extra":[false]}'
    with server.proxied() as client:
        client.write(request.encode())
        assert json.loads(client.read()) == {"jsonrpc": "2.0", "id": json.loads(request_id), "result": False}
        client.begin_call("say", print=[notice])
        assert client.read().decode() == notice
    assert request + "\n" in [entry.get("raw") for entry in server.log()]


def test_a_number_and_a_string_are_different_ids(server):
    with server.proxied() as client:
        for request_id, item in ((70, "gated-a"), ("70", "gated-b")):
            server.put(item, item)
            client.send(id=request_id, method="tools/call", params={"name": "get", "arguments": {"id": item}})
        server.open_gate("gated-b")
        assert client.reply_to("70")["result"]["content"][0]["text"] == "gated-b"
        server.open_gate("gated-a")
        assert client.reply_to(70)["result"]["content"][0]["text"] == "gated-a"


def test_progress_and_cancellation_keep_the_clients_ids(server):
    with server.proxied() as client:
        client.request("tools/call", name="get", arguments={"id": "progress"}, _meta={"progressToken": 0})
        assert [message["params"]["progressToken"] for message in client.others] == [0]
        request_id = client.begin_call("get", id="gated")
        client.send(method="notifications/cancelled", params={"requestId": request_id})
        (cancellation,) = eventually(lambda: server.received("notifications/cancelled"))
    assert cancellation["params"] == {"requestId": request_id}


@pytest.mark.cold_start
def test_the_server_sees_the_clients_offer_and_can_use_it(server):
    offer = {"roots": {"listChanged": True}, "elicitation": {}, "sampling": {}}
    with server.proxied(capabilities=offer) as client:
        request_id = client.begin_call("get", id="asks")
        question = client.await_message(lambda message: message.get("method") == "elicitation/create")
        client.send(id=question["id"], result={"action": "accept"})
        assert client.reply_to(request_id)["result"]["content"][0]["text"] == '{"action": "accept"}'
    assert server.received("initialize")[0]["params"]["capabilities"] == offer


def test_the_server_gets_the_whole_environment_and_the_configs_additions(server):
    with server.proxied({"env": {"ADDED": True}}, env={"INHERITED": "yes"}) as client:
        assert (client.text("echo", env="INHERITED"), client.text("echo", env="ADDED")) == ("yes", "true")


@pytest.mark.cold_start
def test_one_client_has_one_lasting_server_process_with_no_config_at_all(server, tmp_path):
    with Client(wrap_command(tmp_path, server.command)) as client:
        client.call("set", id="a", value="kept")
        assert client.text("get", id="a") == "kept"
        assert client.stderr == ""
    assert len({entry["pid"] for entry in server.log()}) == 1


def test_a_banner_goes_to_stderr_and_a_flood_there_stalls_nothing(server):
    with server.proxied() as client:
        client.call("say", print=["[INFO] Welcome!", "", "42", "{'level': 'info'}"], stderr=5_000_000)
        assert client.others == []
        assert "[INFO] Welcome!" in client.stderr


def test_a_batch_passes_and_counts_as_a_write(server):
    write = {"name": "set", "arguments": {"id": "a", "value": "second"}}
    with server.proxied() as client:
        server.prefetch(client, "a")
        client.write(
            json.dumps([{"jsonrpc": "2.0", "id": "b", "method": "tools/call", "params": write}]).encode()
        )
        client.reply_to("b")
        assert client.text("get", id="a") == "second"


def test_when_the_server_dies_pending_calls_get_an_error_and_the_proxy_exits_as_it_did(server):
    with server.proxied() as client:
        grandchild = int(client.text("spawn"))
        client.call("list", ids=["gated-joined"])
        server.await_guess("gated-joined")
        pending = [client.begin_call("get", id="gated-joined"), client.begin_call("exit", status=7)]
        assert all("status 7" in client.reply_to(request_id)["error"]["message"] for request_id in pending)
        assert client.process.wait(30) == 7
    assert len(server.calls("exit")) == 1
    eventually(lambda: gone(grandchild))


@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM", "SIGINT", None])
def test_no_child_or_grandchild_outlives_the_proxy(server, how):
    with server.proxied() as client:
        client.call("spawn")
        family = [child.pid for child in psutil.Process(client.process.pid).children(recursive=True)]
        assert len(family) >= 2
        if how:
            client.process.send_signal(signal.Signals[how])
    eventually(lambda: all(map(gone, family)))


@pytest.mark.cold_start
def test_a_script_that_closes_its_end_still_gets_its_replies(tmp_path):
    with Scripted(tmp_path, seconds=0.1).proxied() as client:
        request_id = client.begin_call("get", id="a")
        client.process.stdin.close()
        assert "result" in client.reply_to(request_id)
        assert client.process.wait(30) == 0


def test_a_command_that_cannot_start_is_named(tmp_path):
    with Client(wrap_command(tmp_path, ["no-such-server"]), greet=False) as client:
        assert client.process.wait(30) == 2
        assert "cannot start no-such-server" in client.stderr


@pytest.mark.integration
def test_a_reply_of_seventy_megabytes_passes_and_messages_over_the_limit_are_refused(server):
    with server.proxied() as client:
        assert len(client.text("echo", text="x", times=70 * 2**20)) == 70 * 2**20
        too_long = client.reply_to(client.begin_call("echo", text="x", times=MAX_MESSAGE_BYTES))
        assert "over the limit of 128 MiB" in too_long["error"]["message"]
        client.write(
            b'{"method":"tools/call","params":{"x":"%s"},"jsonrpc":"2.0","id":"big"}' % (b"x" * 2**27)
        )
        assert "over the limit of 128 MiB" in client.reply_to("big")["error"]["message"]
        assert client.text("echo", text="still here") == "still here"


def test_a_message_too_deep_to_parse_keeps_its_id():
    deep = b'{"result":{"id":1,"x":%s},"jsonrpc":"2.0","id":"r"}' % (b"[" * 100_000 + b"]" * 100_000)
    message = Message.parse(deep)
    assert (message.is_reply, message.id, message.result) == (True, "r", None)


def test_a_served_reply_keeps_every_byte_but_its_id():
    reply = Message.parse(b'{"id": "specproxy-1", "result": {"n": 0.10000000000000000001}}')
    assert reply.with_id(5).raw == b'{"id": 5, "result": {"n": 0.10000000000000000001}}'


@pytest.mark.parametrize(
    "line",
    [
        b'{"id": %s, "result": {"echo": "specproxy-1", "n": 0.10000000000000000001}}',
        b'{"result": {"id": "specproxy-1", "n": 1e400}, "id" :%s }',
        b'{"result": {"text": "\\"id\\": \\"specproxy-1\\"", "\xc3\xa9": 1.0}, "id": %s}',
    ],
)
def test_an_id_that_also_stands_in_the_body_is_replaced_only_where_it_is_the_id(line):
    assert Message.parse(line % b'"specproxy-1"').with_id(5).raw == line % b"5"


@pytest.mark.parametrize("last", [{}, {"nextCursor": None}, {"nextCursor": ""}])
def test_a_list_ends_at_a_missing_or_empty_cursor(last):
    assert has_next_page({"nextCursor": "2"})
    assert not has_next_page(last)


@pytest.mark.breaks("the store", "statistics", "sharing context")
def test_a_broken_state_folder_is_reported_once_and_calls_are_still_relayed(server, tmp_path):
    (tmp_path / "state").write_text("a file where the folder should be")
    with server.proxied() as client:
        for value in ("second", "third"):
            client.call("list", ids=["a"])
            client.call("set", id="a", value=value)
            assert client.text("get", id="a") == value
        eventually(lambda: "the store" in client.stderr)
        assert client.stderr.count("barriers") == 1
    assert server.guesses() == []
