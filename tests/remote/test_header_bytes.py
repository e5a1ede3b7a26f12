"""A header arrives with the bytes that it was sent with, whatever their encoding."""

import base64
import os

import httpx2
import pytest

from tests.gateway.running import serving
from tests.remote.hosting import hosted
from tests.remote.peer import PATIENCE_S, opening
from tests.remote.test_faults import Script, reply, session, stream
from tests.support.wire import Client, wrap_command

# The last two end in bytes that Python takes for a space, in UTF-8 and in Latin-1.
VALUES = ["José".encode(), "José".encode("latin-1"), b"\xff\xfe, \x80;x", b"a\xc2\xa0", b"a\x85"]


def lines_of(headers, name):
    return [value for key, value in headers.raw if key == name]


def answering():
    return Script(lambda _, body: reply(body, {"content": []}))


def test_a_gateway_forwards_a_clients_headers_as_they_came(tmp_path):
    script = answering()
    token = "sésame-0123456789abcdef"
    forwarded = {"x-user": "x-user", "x-old": "x-new", "cookie": "cookie"}
    with hosted(script) as origin:
        server = {"url": origin, "forward_headers": forwarded, "headers": {"x-own": "${OWN}"}}
        config = {"servers": {"s": server}, "tenants": {"a": {"token": token}}}
        env = os.environ | {"OWN": os.fsdecode(b"caf\xe9")}
        with serving(tmp_path, config, env=env) as gateway, httpx2.Client(verify=False) as http:

            def post(lines, method, **params):
                lines = [(b"authorization", f"Bearer {token}".encode()), *lines]
                body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
                response = http.post(gateway.url("s"), json=body, headers=lines, timeout=PATIENCE_S)
                assert "result" in response.json()
                return response

            ours = (b"mcp-session-id", post([], "initialize", **opening()).headers["mcp-session-id"].encode())
            for value in VALUES:
                post(
                    [ours, (b"x-user", value), (b"x-old", value), (b"cookie", value)], "tools/call", name="t"
                )
            repeated = [(name, value) for name in (b"x-user", b"cookie") for value in (b"b=1", b"a=\xe9")]
            post([ours, *repeated], "tools/call", name="t")
    *single, last = [headers for headers, _ in script.requests("tools/call")]
    for name in (b"x-user", b"x-new", b"cookie"):
        assert [lines_of(headers, name) for headers in single] == [[value] for value in VALUES]
    assert lines_of(last, b"x-user") == [b"b=1", b"a=\xe9"]
    assert lines_of(last, b"cookie") == [b"b=1; a=\xe9"]
    assert lines_of(last, b"x-own") == [b"caf\xe9"]


def test_headers_from_the_environment_and_the_command_line_keep_their_bytes(tmp_path):
    script = answering()
    env = {f"V{number}": os.fsdecode(value) for number, value in enumerate(VALUES)}
    with hosted(script) as origin:
        flags = ["--url", origin.replace("//", "//ann:caf%E9@")]
        for name, value in env.items():
            flags += ["--header-env", f"x-env-{name}={name}", "--header", f"x-{name}: {value}"]
        with Client(wrap_command(tmp_path, [], flags=flags), env=env, greet=False) as client:
            client.request("initialize", **opening())
    [(headers, _)] = script.requests("initialize")
    for number, value in enumerate(VALUES):
        assert lines_of(headers, b"x-env-v%d" % number) == lines_of(headers, b"x-v%d" % number) == [value]
    assert base64.b64decode(headers["authorization"].split()[1]) == b"ann:caf\xe9"


@pytest.mark.anyio
@pytest.mark.parametrize("value", [value for value in VALUES if b";" not in value])
async def test_a_servers_session_id_cookie_and_event_id_go_back_as_they_came(value):
    def on_call(request, body):
        response = stream(b"id: %b\nretry: 1\ndata:\n\n" % value)
        response.raw_headers.append((b"set-cookie", b"route=" + value))
        return response

    script = Script(on_call, lambda _: stream(b'data: {"id":2,"result":{}}\n\n'))
    script.session = value.decode("latin-1")
    async with session(script) as peer:
        assert (await peer.call("t")).result == {}
    [resumed] = [headers for headers, _ in script.requests("GET") if "last-event-id" in headers]
    assert lines_of(resumed, b"mcp-session-id") == lines_of(resumed, b"last-event-id") == [value]
    assert lines_of(resumed, b"cookie") == [b"route=" + value]
