"""A message that cannot be kept gives an error to whoever waits for it, and never silence."""

import io
import json
import os
import threading
import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

import anyio
import pytest

from mcp_specproxy.wire import incoming, lines, message
from mcp_specproxy.wire.stdio import Stdio
from mcp_specproxy.wire.transport import Closed
from tests.support.wire import PATIENCE_S

pytestmark = pytest.mark.anyio

LARGE = b'"%b"' % (b"x" * 2**21)
NEXT = b'{"id":"next","result":{}}'


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(incoming, "MAX_MESSAGE_BYTES", 2**20)


@contextmanager
def reading(*pieces):
    """Yield a transport whose peer sends these bytes and stays, and the file of what that peer receives."""
    ours_in, theirs_out = os.pipe()
    theirs_in, ours_out = os.pipe()

    def write():
        for piece in pieces:
            os.write(theirs_out, piece)

    connection = lines.Lines(ours_in, ours_out)
    writer = threading.Thread(target=write, daemon=True)
    with Stdio(connection).reading_on_the_loop() as transport, open(theirs_in, "rb") as received:
        connection.start()
        writer.start()
        with anyio.fail_after(PATIENCE_S):
            yield transport, received
    writer.join(PATIENCE_S)
    connection.finish()
    os.close(theirs_out)


def error_of(reply):
    return reply.id, reply.body["error"]["message"].removeprefix("specproxy: ")


@pytest.mark.parametrize(
    "line",
    [
        b'{"jsonrpc":"2.0","id":7,"result":{"id":1,"x":%b,"y":{"id":2}}}',
        b'{"result":{"id":1,"x":%b,"id":2},"jsonrpc":"2.0","id":7}\r',
        b'\xef\xbb\xbf { "trace" : {"id":1} , "id" : 7 , "error" : %b }',
        b'{"result":[%b,"\\",\\"id\\":1}"],"id":7,"trace":{"a":[],"id":2}}',
        b'{"id":7,"trace":%b,"result":{}}',
    ],
    ids=["first", "last", "after another member", "before another member", "far from the result"],
)
async def test_a_reply_over_the_limit_becomes_one_error_wherever_its_id_stands(line):
    with reading(line % LARGE, b"\n", NEXT, b"\n") as (transport, _):
        assert error_of(await transport.receive()) == (7, "a message was over the limit of 1 MiB")
        assert (await transport.receive()).raw == NEXT


@pytest.mark.parametrize("line", [b'{"id":7,"method":"m","params":%b}', b'{"id":7,"params":%b,"method":"m"}'])
async def test_a_request_over_the_limit_is_refused_to_its_sender(line):
    with reading(line % LARGE, b"\n", NEXT, b"\n") as (transport, received):
        assert (await transport.receive()).raw == NEXT
        refusal = json.loads(received.readline())
        assert (refusal["id"], refusal["error"]["code"]) == (7, message.INVALID_REQUEST)


@pytest.mark.parametrize("line", [b'{"method":"notifications/message","params":%b}', b"a banner: %b"])
async def test_a_line_over_the_limit_that_nobody_waits_for_is_skipped(line):
    with reading(line % LARGE, b"\n", NEXT, b"\n") as (transport, _):
        assert (await transport.receive()).raw == NEXT


async def test_a_reply_that_never_ends_fails_its_call():
    with reading(b'{"id":7,"result":', LARGE) as (transport, _):
        assert error_of(await transport.receive()) == (7, "a message was over the limit of 1 MiB")


async def test_a_line_far_over_the_limit_is_not_held():
    tracemalloc.start()
    try:
        with reading(*[LARGE] * 25, b"\n", NEXT, b"\n") as (transport, _):
            assert (await transport.receive()).raw == NEXT
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("line", [b'[{"id":7,"result":%b}]', b'{"result":%b}'])
async def test_a_dropped_reply_that_names_no_call_ends_the_connection(line):
    with reading(line % LARGE, b"\n") as (transport, _), pytest.raises(Closed, match="over the limit"):
        await transport.receive()


class ScarceMemory(io.BytesIO):
    def write(self, piece):
        if self.tell() + len(piece) > 1000:
            raise MemoryError
        return super().write(piece)


def parse_in_scarce_memory(raw):
    ScarceMemory().write(raw)
    return json.loads(raw)


@pytest.mark.parametrize(
    "scarcity",
    [
        (incoming, "io", SimpleNamespace(BytesIO=ScarceMemory)),
        (message, "parse_abridged", parse_in_scarce_memory),
    ],
    ids=["reading", "parsing"],
)
async def test_a_reply_too_large_for_memory_fails_its_call(monkeypatch, scarcity):
    monkeypatch.setattr(*scarcity)
    with reading(b'{"result":"%b","id":7}\n' % (b"x" * 100_000), NEXT, b"\n") as (transport, _):
        assert error_of(await transport.receive()) == (7, incoming.OUT_OF_MEMORY)
        assert (await transport.receive()).raw == NEXT


async def test_a_want_of_memory_that_loses_bytes_ends_the_connection(monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(incoming.Incoming, "add", fail)
    with reading(NEXT) as (transport, _), pytest.raises(Closed, match="memory"):
        await transport.receive()
