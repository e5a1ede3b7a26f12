"""What the front refuses, and its other routes."""

import json
import socket
from contextlib import nullcontext
from types import SimpleNamespace

import anyio
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import PlainTextResponse

from mcp_specproxy.gateway.front import http as front
from mcp_specproxy.gateway.front.validation import check_mirrored
from mcp_specproxy.wire.http.headers import Mirror
from mcp_specproxy.wire.message import Message
from tests.remote.hosting import hosted
from tests.remote.peer import MODERN, PATIENCE_S, opening

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
CALL = PING | {"method": "tools/call", "params": {"name": "echo", "_meta": MODERN}}
MIRRORED = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "echo"}


@pytest.fixture(scope="module")
def http(shared):
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    with httpx2.Client(headers=headers, timeout=PATIENCE_S) as client:
        yield lambda body, headers=None, method="POST": client.request(
            method,
            shared.url(),
            headers=headers,
            content=json.dumps(body) if isinstance(body, dict) else body,
        )


@pytest.fixture
def session(http):
    name = http(PING | {"method": "initialize", "params": opening()}).headers["mcp-session-id"]
    yield {"mcp-session-id": name}
    http(b"", {"mcp-session-id": name}, "DELETE")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "rebound.test"}, 403),
        ({"host": "localhost.rebound.test"}, 403),
        ({"origin": "https://stranger.test"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "LOCALHOST:1", "origin": "http://[::1]:3000"}, 200),
        ({"origin": "https://app.team.test"}, 200),
        ({"content-type": "text/plain"}, 415),
        ({"accept": "text/html"}, 406),
        ({"mcp-name": "other"}, 400),
        ({"mcp-method": "ping"}, 400),
        ({"mcp-protocol-version": "2025-11-25"}, 400),
        ({"mcp-name": "=?base64?ZWNobw==?="}, 200),
    ],
    ids=str,
)
def test_headers_decide_whether_a_call_is_relayed(http, headers, status):
    assert http(CALL, MIRRORED | headers).status_code == status


def test_only_a_listed_origin_may_read_responses(http):
    for origin, allowed in ("https://app.team.test", True), ("http://localhost:3000", False):
        response = http(b"", {"origin": origin, "access-control-request-method": "POST"}, "OPTIONS")
        assert ("access-control-allow-origin" in response.headers) == allowed


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not JSON"),
        (b"[]", 400, "not a JSON-RPC"),
        (b'{"id":true,"method":"ping"}', 400, "not a JSON-RPC"),
        (b"[" * 100_000, 400, "limit of 20"),
        (b" " * 12_000_001, 413, "limit of 12000000 bytes"),
        ([b" " * 1_000_000] * 13, 413, "limit of 12000000 bytes"),
    ],
    ids=["broken", "empty batch", "bad id", "deep", "large", "large in chunks"],
)
def test_a_bad_body_is_refused_with_its_cause(http, session, body, status, cause):
    response = http(body, session)
    assert (response.status_code, cause in response.json()["error"]["message"]) == (status, True)
    assert http(PING | {"params": {"text": '\\"' + "[" * 100}}, session).json()["result"] == {}


def test_headers_without_end_are_refused(shared):
    with socket.create_connection(("127.0.0.1", httpx2.URL(shared.origin).port), PATIENCE_S) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nname: " + b"x" * 2**16)
        assert connection.recv(1000).startswith(b"HTTP/1.1 400")


def test_a_body_with_a_bom_and_line_ends_is_one_message(http, session):
    body = "\ufeff" + json.dumps(PING, indent=2).replace("\n", "\r\n")
    assert http(body.encode(), session).json()["result"] == {}


def test_a_batch_gets_all_its_replies(http, session):
    lines = http(json.dumps([PING, PING | {"id": "1"}]), session).text.splitlines()
    assert {json.loads(line[5:])["id"] for line in lines if line.startswith("data:")} == {1, "1"}
    assert http(json.dumps([PING, PING]), session).status_code == 400


def test_a_session_is_needed_and_can_be_ended(http, session):
    assert http(PING).status_code == 400
    assert http(b"", method="GET").status_code == 405
    assert http(PING, session | {"mcp-protocol-version": "1999"}).status_code == 400
    assert http(b"", session, "DELETE").status_code == 200
    assert http(PING, session).status_code == 404


def test_a_stray_handshake_method_does_not_reach_a_stateless_server(http):
    response = http(CALL | {"method": "initialize"}, MIRRORED | {"mcp-method": "initialize"})
    assert (response.status_code, response.json()["error"]["code"]) == (404, -32601)


def test_health_readiness_and_metrics_answer(shared, session):
    assert shared.get("/healthz").status_code == 200
    assert shared.get("/readyz").json()["ready"]
    assert shared.get("/servers/unknown/mcp").status_code == 404
    metrics = shared.get("/metrics").text
    assert 'specproxy_http_requests_total{server="notes",status="200",tenant="local"}' in metrics
    assert "unknown" not in metrics


keys = st.sampled_from(["id", "params", '"id":', "}", "é"])
values = st.recursive(
    st.none() | st.integers() | keys, lambda v: st.lists(v) | st.dictionaries(keys, v), max_leaves=6
)


@given(st.dictionaries(keys, values), st.dictionaries(keys, values), values, st.sampled_from([None, 1]))
def test_splicing_replaces_one_value_and_no_other_byte(outer, inner, new, indent):
    def written(value):
        text = json.dumps(outer | {"params": {"id": 0, "n": "@n"} | inner | {"id": "@id"}}, indent=indent)
        return text.replace('"@n"', "0.10000000000000000001").replace('"@id"', json.dumps(value)).encode()

    assert Message.parse(written(7)).with_value(new, "params", "id") == Message.parse(written(new))


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        b"POST /mcp HTTP/1.1\r\nHost: loc",
        b"GET / HTTP/1.1\r\n\r\nGET / HT",
        b"POST / HTTP/1.1\r\nContent-Length: 900000\r\n\r\n",
    ],
    ids=["nothing", "half a head", "half a second request", "a body that nobody reads"],
)
@pytest.mark.anyio
async def test_a_request_that_is_never_finished_is_dropped_though_it_trickles(monkeypatch, sent):
    monkeypatch.setattr(front, "HEAD_S", 0.2)
    monkeypatch.setattr(front, "BODY_S", 0)
    with hosted(PlainTextResponse("ok"), http=front.HttpConnection) as origin:
        async with await anyio.connect_tcp("127.0.0.1", httpx2.URL(origin).port) as connection:
            with anyio.fail_after(PATIENCE_S), pytest.raises((anyio.BrokenResourceError, anyio.EndOfStream)):
                await connection.send(sent)
                while True:
                    with anyio.move_on_after(0.05):
                        await connection.receive()
                    await connection.send(b"x" * (sent.endswith((b"loc", b"\n"))))


@pytest.mark.parametrize(
    ("value", "header", "agrees"),
    [
        (42, "42.0", True),
        (42.0, "42", True),
        (42, "4.2e1", True),
        (42, "42.5", False),
        (42, "4_2", False),
        (2**53 + 1, str(2**53), False),
        ("42", "42.0", False),
        (True, "true", True),
        (True, "1", False),
    ],
)
def test_a_mirrored_number_is_compared_by_value_and_all_else_as_text(value, header, agrees):
    schema = {"properties": {"n": {"type": ["integer", "string", "boolean"], "x-mcp-header": "N"}}}
    (mirror := Mirror()).learn(Message.of(id=1, result={"tools": [{"name": "echo", "inputSchema": schema}]}))
    body = Message.of(**CALL | {"params": CALL["params"] | {"arguments": {"n": value}}})
    with nullcontext() if agrees else pytest.raises(front.HttpError):
        check_mirrored(SimpleNamespace(headers=MIRRORED | {"mcp-param-n": header}), body, mirror)
