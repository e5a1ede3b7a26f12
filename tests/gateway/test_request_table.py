"""Requests of several senders on one connection."""

from mcp_specproxy.gateway.request_table import RequestTable
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.protocol import PROGRESS, cancellation

CALL = Message.of(id=0, method="tools/call", params={"_meta": {"progressToken": 7}})


def test_senders_of_one_id_get_their_own_replies_and_progress():
    table = RequestTable()
    kept = table.add("ann", CALL, keep_id=True)
    aliased = table.add("bob", CALL)
    assert kept is CALL
    assert table.is_alias(aliased.id)
    assert not RequestTable().is_alias(aliased.id)

    token = aliased.meta["progressToken"]
    report = table[token].own_progress(Message.of(method=PROGRESS, params={"progressToken": token}))
    assert report.params == {"progressToken": 7}
    for sender, request in ("ann", kept), ("bob", aliased):
        pending = table.pop(request.id)
        assert pending.sender == sender
        assert pending.own_reply(Message.of(id=request.id, result={})).raw == Message.of(id=0, result={}).raw


def test_a_sender_cancels_only_its_own_requests_and_never_the_handshake():
    table = RequestTable()
    handshake = table.add("ann", Message.of(id=1, method="initialize"))
    anns = table.add("ann", CALL)
    bobs = table.add("bob", CALL)

    assert table.cancel("bob", cancellation(0, None)).params == {"requestId": bobs.id}
    assert table.cancel("bob", cancellation(0, None)) is None
    assert table.cancel("ann", cancellation(1, None)) is None
    assert table.cancel_all("ann") == [anns.id]
    assert list(table) == [handshake.id]


def test_a_servers_question_keeps_its_progress_token():
    table = RequestTable(aliases_progress=False)
    asked = table.translate("server", CALL)
    assert asked.meta == CALL.meta
    assert table.translate("server", cancellation(0, None)).params == {"requestId": asked.id}


def test_a_cancellation_that_names_no_request_cancels_none():
    table = RequestTable()
    table.add("ann", Message.of(id="", method="tools/call"))
    assert table.cancel("ann", cancellation(None, None)) is None
    assert len(table) == 1
