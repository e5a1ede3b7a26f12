"""The remote transport against scripted servers that misbehave."""

import gzip
import json
import tracemalloc
from contextlib import asynccontextmanager

import anyio
import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response, StreamingResponse

from mcp_specproxy.errors import UserError
from mcp_specproxy.wire import incoming
from mcp_specproxy.wire.http import endpoint
from mcp_specproxy.wire.message import Message
from tests.remote.hosting import free_port, hosted
from tests.remote.peer import connected
from tests.support.canned import Canned

pytestmark = pytest.mark.anyio


class Script:
    """Keeps sessions, and leaves `tools/call` and resumption to the test."""

    def __init__(self, on_call, on_resume=None):
        self.on_call, self.on_resume = on_call, on_resume
        self.session = "first"
        self.seen = []

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            request = Request(scope, receive)
            raw = await request.body()
            body = json.loads(raw or "{}")
            self.seen.append((body.get("method", request.method), request.headers, raw))
            await self.answer(request, body)(scope, receive, send)

    def answer(self, request, body):
        if body.get("method") == "initialize":
            return reply(body, {"protocolVersion": "2025-06-18"}, {"mcp-session-id": self.session})
        if request.headers.get("mcp-session-id") != self.session:
            return Response(status_code=404)
        if request.method == "GET":
            position = request.headers.get("last-event-id")
            return self.on_resume(position) if position else Response(status_code=405)
        if body.get("method") == "tools/call":
            return self.on_call(request, body)
        return reply(body, {}) if "id" in body else Response(status_code=202)

    def requests(self, method):
        return [(headers, raw) for seen, headers, raw in self.seen if seen == method]


def reply(body, result, headers=None):
    return JSONResponse({"jsonrpc": "2.0", "id": body["id"], "result": result}, headers=headers)


def stream(*chunks):
    return StreamingResponse(iter(chunks), media_type="text/event-stream")


@asynccontextmanager
async def session(script, headers=None):
    with hosted(script) as origin:
        async with connected(f"{origin}/mcp?key=secret", headers) as peer:
            await peer.open()
            yield peer


async def test_bytes_pass_unchanged_in_both_directions_with_the_users_headers():
    sent = b'{"jsonrpc":"2.0","id":"0","method":"tools/call","params":{"a":false,"b":null},"x":1.10}'
    answer = b'{"id":"0","result":{"n":0,"_meta":{"k":0.10000000000000000001}},"extra":null}'
    script = Script(lambda *_: Response(answer, media_type="application/json"))
    async with session(script, {"X-Api-Key": "k"}) as peer:
        peer.transport.send(Message.parse(sent))
        assert (await peer.reply("0")).raw == answer
    [(headers, raw)] = script.requests("tools/call")
    assert (raw, headers["x-api-key"], headers["mcp-protocol-version"]) == (sent, "k", "2025-06-18")
    assert len(script.requests("DELETE")) == 1


async def test_a_rate_limit_becomes_an_error_with_its_status_and_delay():
    script = Script(lambda *_: Response("slow down", 429, {"retry-after": "7"}))
    async with session(script) as peer:
        error = (await peer.call("t")).body["error"]
    assert error["data"] == {"httpStatus": 429, "retryAfter": 7}
    assert "slow down" in error["message"]
    assert "secret" not in error["message"]


@pytest.mark.parametrize(
    "response",
    [Response(status_code=502), stream(b"data: {"), Response("<html>"), Response(status_code=202)],
    ids=["bad gateway", "cut stream", "not JSON", "no reply"],
)
async def test_a_call_that_may_have_run_fails_and_is_not_sent_again(response):
    script = Script(lambda *_: response)
    async with session(script) as peer:
        assert (await peer.call("write")).body["error"]["data"]["mayStillRun"]
        assert (await peer.ask("ping")).result == {}
    assert len(script.requests("tools/call")) == 1


async def test_a_broken_stream_is_resumed_without_sending_the_call_again():
    script = Script(
        lambda *_: stream(b"id: 41\nretry: 1\ndata:\n\n"),
        lambda position: stream(b'data: {"id":2,"result":{"from":%s}}\n\n' % position.encode()),
    )
    async with session(script) as peer:
        assert (await peer.call("write")).result == {"from": 41}
    assert len(script.requests("tools/call")) == 1


async def test_a_forgotten_session_is_set_up_again_once_with_its_subscriptions():
    ran = []
    script = Script(lambda _, body: ran.append(body["id"]) or reply(body, {}))
    async with session(script) as peer:
        await peer.ask("resources/subscribe", uri="a")
        script.session = "second"
        calls = [peer.start("tools/call", name="write") for _ in range(3)]
        assert [(await peer.reply(call)).result for call in calls] == [{}] * 3
        assert [message.method for message in peer.unread] == ["notifications/tools/list_changed"]
    assert sorted(ran) == calls
    assert len(script.requests("initialize")) == len(script.requests("resources/subscribe")) == 2


async def test_a_redirect_to_another_origin_is_not_followed():
    elsewhere = Script(None)
    with hosted(elsewhere) as origin:
        async with session(Script(lambda *_: RedirectResponse(origin)), {"Authorization": "k"}) as peer:
            assert "another origin" in (await peer.call("t")).body["error"]["message"]
    assert elsewhere.seen == []


@pytest.mark.parametrize("location", ["http://[", "http://127.0.0.1:x", "//xn--/", "mailto:a", "http:?a"])
async def test_a_redirect_to_a_malformed_address_is_an_error(location):
    async with session(Script(lambda *_: Response(None, 307, {"location": location}))) as peer:
        assert "error" in (await peer.call("t")).body


async def test_a_redirect_within_the_origin_is_followed():
    def on_call(request, body):
        return reply(body, {}) if request.url.path == "/new" else RedirectResponse("/new")

    async with session(Script(on_call)) as peer:
        assert (await peer.call("t")).result == {}


@pytest.mark.parametrize("path", ["json", "events", "sse"])
async def test_a_reply_over_the_limit_fails_its_call_alone(monkeypatch, tmp_path, path):
    monkeypatch.setattr(incoming, "MAX_MESSAGE_BYTES", 2**20)
    server = Canned(tmp_path)
    server.put("id first", b'{"id":@ID,"result":{"text":"@X"}}', megabytes=2)
    server.put("id last", b'{"result":{"text":"@X"},"id":@ID}', megabytes=2)
    with server.reached(path) as settings:
        async with connected(settings["url"]) as peer:
            await peer.open()
            for item in ("id first", "id last"):
                assert "limit of 1 MiB" in (await peer.call("get", id=item)).body["error"]["message"]
                assert (await peer.ask("ping")).result == {}
            # A new session would have been announced.
            assert peer.unread == []


def compressed(data, media_type="application/json"):
    return Response(gzip.compress(data), media_type=media_type, headers={"content-encoding": "gzip"})


async def test_a_reply_that_is_compressed_unasked_is_read():
    async with session(Script(lambda *_: compressed(b'{"id":2,"result":{}}'))) as peer:
        assert (await peer.call("t")).result == {}


@pytest.mark.parametrize("media_type", ["application/json", "text/event-stream"])
async def test_a_compressed_reply_is_not_expanded_far_past_the_limit(monkeypatch, media_type):
    monkeypatch.setattr(incoming, "MAX_MESSAGE_BYTES", 2**20)
    response = compressed(b"data: " + b"x" * 50_000_000, media_type)
    async with session(Script(lambda *_: response)) as peer:
        tracemalloc.start()
        try:
            assert "limit of 1 MiB" in (await peer.call("t")).body["error"]["message"]
            assert tracemalloc.get_traced_memory()[1] < 10_000_000
        finally:
            tracemalloc.stop()


async def test_a_call_may_take_longer_than_connecting_may(monkeypatch):
    async def slowly(scope, receive, send):
        await anyio.sleep(1.5)
        await reply({"id": 2}, {})(scope, receive, send)

    async with session(Script(lambda *_: slowly)) as peer:
        monkeypatch.setattr(endpoint, "CONNECT_S", 1)
        assert (await peer.call("t")).result == {}


async def test_a_user_and_password_in_the_url_are_sent_and_never_shown():
    script = Script(lambda *_: Response(status_code=500))
    with hosted(script) as origin:
        async with connected(origin.replace("//", "//ann:s%40cret@"), {"X-City": "São Paulo"}) as peer:
            await peer.open()
            assert "cret" not in (await peer.call("t")).body["error"]["message"]
    [(headers, _)] = script.requests("tools/call")
    assert headers["authorization"] == "Basic YW5uOnNAY3JldA=="
    assert headers["x-city"].encode("latin-1").decode() == "São Paulo"


async def test_a_server_that_is_down_gives_an_error_and_works_once_it_is_up():
    port = free_port()
    async with connected(f"http://127.0.0.1:{port}/mcp") as peer:
        assert f"127.0.0.1:{port} failed" in (await peer.ask("initialize")).body["error"]["message"]
        with hosted(Script(None), port):
            assert (await peer.open()).result


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        ("ftp://127.0.0.1", {}),
        ("http://127.0.0.1:x", {}),
        ("http://127.0.0.1:99999", {}),
        ("http://", {}),
        ("http://127.0.0.1", {"A": "b\r\nC: d"}),
    ],
)
async def test_a_malformed_url_or_header_is_refused_before_anything_is_sent(url, headers):
    with pytest.raises(UserError, match=r"URL|header"), anyio.fail_after(5):
        async with connected(url, headers):
            pass
