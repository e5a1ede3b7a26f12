"""A large result is parsed only in part, reaches the client whole, and is never served wrongly."""

import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_specproxy.attach.wording import attachable_text
from mcp_specproxy.calls import ABRIDGED, Call
from mcp_specproxy.policy.near import first_items
from mcp_specproxy.policy.probation import same_answer
from mcp_specproxy.wire import abridging
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.protocol import reply_of
from specproxy_canonicalizers import EntityIndex
from tests.support.canned import Canned, get
from tests.support.wire import OLDER, STATELESS

LONG = b"x" * (abridging.MAX_PARSED_BYTES + 1)
ROWS = b",".join(b'{"id":%d,"tags":[["a"],{"b":["]"]}]}' % number for number in range(70_000))
# No JSON library would write these bytes again as they are.
ODD = b'{"result":{"content":[],"structuredContent":{"rows":[%b,NaN,1.10,"\\ud83d\xe9"]}}, "id" : @ID}' % ROWS

TEXTS = st.text('"\\[]{},: aé\n😀', max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=10,
)


def result_of(members):
    return Message.parse(b'{"id":1,"result":{%b}}' % members).abridged_result


def text_block(text):
    return b'"content":[{"type":"text","text":"%b"}]' % text


@given(VALUES, st.sampled_from([None, 1]), st.booleans())
def test_scanning_finds_what_parsing_finds(value, indent, ensure_ascii):
    body = {"other": [[[[[[[[value]]]]]]]], "result": {"content": value, "isError": value}, "id": 1}
    raw = json.dumps(body, indent=indent, ensure_ascii=ensure_ascii).encode()
    with patch.object(abridging, "MAX_PARSED_BYTES", 0):
        message = Message.parse(raw)
    assert message.result == body["result"]
    del message.abridged_result[ABRIDGED]
    assert message.body == body
    assert json.loads(message.with_id("a").with_id(22).raw) == body | {"id": 22}


@pytest.mark.parametrize("ensure_ascii", [False, True])
def test_a_text_may_be_cut_at_any_byte(monkeypatch, ensure_ascii):
    text = 'a"\\é\n😀' * 20
    monkeypatch.setattr(abridging, "MAX_PARSED_BYTES", 0)
    monkeypatch.setattr(abridging, "MAX_TEXT_BYTES", 0)
    for length in range(30, 60):
        monkeypatch.setattr(abridging, "MIN_STRING_BYTES", length)
        kept = result_of(b'"content":' + json.dumps(text, ensure_ascii=ensure_ascii).encode())["content"]
        assert 5 < len(kept) < length
        assert text.startswith(kept[:-1])


def test_of_much_data_only_the_beginning_is_parsed():
    result = result_of(b'"structuredContent":{"rows":[%b],"next":"2"},"isError":true' % ROWS)
    assert [row["id"] for row in result["structuredContent"]["rows"]] == list(range(abridging.MAX_ITEMS))
    assert (result["structuredContent"]["next"], result["isError"]) == ("2", True)


def test_a_large_list_of_tools_and_a_large_request_can_be_read_whole():
    assert len(Message.parse(b'{"id":1,"result":{"tools":[%b]}}' % ROWS).result["tools"]) == 70_000
    request = Message.parse(b'{"id":1,"method":"m","params":{"content":"%b"}}' % LONG)
    assert request.params["content"] == LONG.decode()


@pytest.mark.parametrize("kind", [b'"resultType":"input_required"', b'"task":{"taskId":"t"}'])
def test_what_follows_much_data_can_make_it_no_answer(kind):
    assert not reply_of(
        Message.parse(b'{"id":1,"result":{"structuredContent":"%b",%b}}' % (LONG, kind))
    ).is_final


def test_an_error_with_much_data_stays_an_error():
    reply = reply_of(Message.parse(b'{"id":1,"error":{"data":[%b],"code":5}}' % ROWS))
    assert (reply.result, reply.error["code"], len(reply.error["data"])) == (None, 5, abridging.MAX_ITEMS)


def test_probation_compares_the_part_that_was_not_parsed():
    first = result_of(text_block(LONG + b"1"))
    assert same_answer(first, result_of(b'"_meta":{"a":"%b"},%b' % (LONG, text_block(LONG + b"1"))), ())
    assert not same_answer(first, result_of(text_block(LONG + b"2")), ())
    assert not same_answer(first, result_of(text_block(LONG + b"2")), ("time",))


def test_the_beginning_is_never_taken_for_the_whole():
    result = result_of(text_block(b"[1, 2]" + b" " * len(LONG) + b"and more"))
    assert first_items(result, 1) is None
    assert attachable_text(Call("s", "get", {}), result) is None
    index = EntityIndex()
    index.observe({"id": "a1", "name": "Ann"})
    assert index.resolve("Ann") == "a1"
    index.observe(result, is_whole=False)
    assert index.resolve("Ann") is None


@pytest.mark.parametrize(
    "way",
    [{"upstream": "events", "era": OLDER}, {"gateway": True, "era": STATELESS}],
    ids=["wrap", "serve"],
)
def test_a_large_result_keeps_its_bytes_as_a_miss_and_as_a_hit(tmp_path, way):
    server = Canned(tmp_path)
    server.put("missed", ODD)
    server.put("guessed", ODD)
    with server.proxied(**way) as client:
        server.guess(client, "guessed")
        assert get(client, "guessed") == ODD
        assert get(client, "missed") == ODD
    assert server.calls() == ["guess", "real"]


def test_a_guess_with_a_large_error_or_a_reply_over_the_limit_leaves_the_call_to_the_server(tmp_path):
    image = b'{"type":"image","data":"@X"}'
    failures = {
        "marked": (b'{"id":@ID,"result":{"content":[%b],"isError":true}}' % image, 3),
        "worded": (b'{"id":@ID,"result":{"content":[%b,{"type":"text","text":"Error"}]}}' % image, 3),
        "over": (b'{"result":{"content":[%b]},"id":@ID}' % image, 128),
    }
    server = Canned(tmp_path)
    small = b'{"id":@ID,"result":{"content":[]}}'
    tools = {"get": {"mode": "full", "failure": "Error"}, "list": {"mode": "never", "read_only": True}}
    with server.proxied(settings={"tools": tools}) as client:
        for item, (reply, megabytes) in failures.items():
            server.put(item, reply, megabytes)
            server.guess(client, item)
            # The server answers in order, so the guess has had its reply.
            client.request("ping")
            server.put(item, small)
            assert get(client, item) == small
    assert server.calls() == ["guess", "real"] * len(failures)
