"""Keys of `_meta` that the proxy has never heard of."""

import uuid

import pytest

from mcp_specproxy.wire.meta_keys import MetaKeys
from tests.support.scripted import Scripted
from tests.support.wire import eventually, text_of


def left_out(key, values, keys=None):
    keys = keys or MetaKeys()
    return [key not in keys.lasting({key: value}, is_call=True) for value in values]


@pytest.mark.parametrize(
    "values", [[str(uuid.UUID(int=n * 7**40)) for n in range(4)], [1, 2, 3, 4], ["s0", "g0", "s1", "g1"]]
)
def test_a_key_is_left_out_from_its_second_value_on(values):
    assert left_out("stepRef", values) == [False, True, True, True]


def test_one_repeat_makes_a_key_last_for_good():
    keys = MetaKeys()
    assert left_out("stepRef", [1, 2, 3, 2, 4, 5], keys) == [False, True, True, False, False, False]
    assert keys.repeated == {"stepRef"}


@pytest.mark.parametrize(
    ("key", "shape"),
    [
        *((key, "{}") for key in ("userId", "acme/tenant", "session_id", "X-Api-Key", "orgId", "authToken")),
        *(("ref", shape) for shape in ("user-{}", "cus_{}", "ann{}@example.com", "Bearer abcdefghijkl{}")),
        ("ref", "sk-abcdefghijklmnopqrs{}"),
    ],
)
def test_what_looks_like_an_identity_is_never_left_out(key, shape):
    assert not any(left_out(key, [shape.format(number) for number in range(4)]))


def test_names_and_objects_that_hold_an_identity_are_never_left_out():
    assert not any(left_out("ref", ["alice", "bob", "Carol King"]))
    assert not any(left_out("ref", [{"tenant": 1}, {"tenant": 2}]))


def outcomes(server, client, key, numbers):
    """For each of several reads that follow their guess: its text, and whether the server was spared it."""

    def call(tool, label, **arguments):
        return client.request("tools/call", name=tool, arguments=arguments, _meta={key: label})["result"]

    for number in numbers:
        call("list", f"a{number}", ids=[item := f"item{number}"])
        server.await_answer(server.await_guess(item))
        client.request("ping")
        yield text_of(call("get", f"b{number}", id=item)), not server.real("get", item)


def test_a_new_key_gives_hits_once_a_guess_without_it_has_passed_a_check(tmp_path):
    server = Scripted(tmp_path)
    with server.proxied({"probation": 0}) as client:
        hits = [hit for _, hit in outcomes(server, client, "stepRef", range(5))]
    assert hits[:2] == [False, False] and True in hits
    assert "stepRef" not in server.guesses()[-1]["params"]["_meta"]


def test_a_new_key_that_changes_the_answer_is_found_out_before_anything_is_served(tmp_path):
    server = Scripted(tmp_path, echo_meta="stepRef")
    with server.proxied(flags=["--verbose"]) as client:
        assert list(outcomes(server, client, "stepRef", range(2))) == [("firstb0", False), ("firstb1", False)]
        eventually(lambda: "get: distrusted" in client.stderr)


def test_a_later_session_knows_that_a_key_has_repeated(tmp_path):
    server = Scripted(tmp_path)
    with server.proxied() as client:
        server.prefetch(client, "warm")
        for _ in range(2):
            client.request("tools/call", name="list", arguments={}, _meta={"region": "r1"})
    with server.proxied() as client:
        assert not any(hit for _, hit in outcomes(server, client, "region", range(3)))
    assert server.guesses()[-1]["params"]["_meta"]["region"] == "a2"
