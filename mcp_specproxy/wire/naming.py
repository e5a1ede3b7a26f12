"""Finding the conversation and the user of a client's request."""

import re
from dataclasses import replace

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.identity import CONVERSATION_META, Identity, Naming, Origin, digest, short_name
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.meta_keys import (
    BAGGAGE,
    CODEX_TURN,
    MetaKeys,
    filtered_baggage,
    only_traces,
    plain_name,
)
from mcp_specproxy.wire.protocol import META

CONVERSATION_HEADER = "specproxy-conversation"

# As `plain_name` gives them: the keys of Codex and LangGraph applications, and of VS Code.
_THREAD_KEYS = ("threadid", "vscodeconversationid")
# These describe a thread of Codex. From another client, a `sessionId` may be all that shows the user.
_CODEX_THREAD_KEYS = (CODEX_TURN, "sessionId", "windowId")
_TRACE = re.compile(r"\s*(?!ff)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-")
_NOWHERE = Origin()


def identify(request: Message, keys: MetaKeys) -> Identity:
    """Whose request this is. `keys` learns from it if it is a call."""
    meta = request.meta
    origin = lasting_origin(request.origin or _NOWHERE)
    lasting = keys.lasting(meta, is_call=request.method == "tools/call")
    own = users_part(lasting)
    user = digest(origin.sender, own) if own or origin.subject or origin.headers else ""
    naming, name = _name(meta, origin)
    return Identity(naming, short_name(name), user, lasting, origin if request.origin else None)


def lasting_origin(origin: Origin) -> Origin:
    """A request's origin without the forwarded headers, and members of `baggage`, that only trace it."""
    if not origin.headers:
        return origin
    headers = []
    for name, value in origin.headers:
        if name == BAGGAGE:
            if members := filtered_baggage(value, lambda member, _: not only_traces(member)):
                headers.append((name, members))
        elif not only_traces(name):
            headers.append((name, value))
    return replace(origin, headers=tuple(headers))


def users_part(meta: JsonObject) -> JsonObject:
    """The part of a lasting `_meta` that can stand for a user: all but the protocol's and a conversation's.

    A guess carries the rest too. Counted here, a thread's id would make each conversation another user.
    """
    conversations = (CONVERSATION_META, *_CODEX_THREAD_KEYS) if CODEX_TURN in meta else (CONVERSATION_META,)
    return {
        key: value
        for key, value in meta.items()
        if not key.startswith(META) and key not in conversations and not _names_a_thread(key)
    }


def with_protocol_of(identity: Identity, meta: JsonObject) -> Identity:
    """An identity from another connection, with the protocol's keys of this connection's `_meta`."""
    own = {key: value for key, value in identity.meta.items() if not key.startswith(META)}
    return replace(identity, meta=own | {key: value for key, value in meta.items() if key.startswith(META)})


def _name(meta: JsonObject, origin: Origin) -> tuple[Naming, str]:
    if given := _text(meta.get(CONVERSATION_META)) or origin.conversation:
        return "given", given
    for key, value in meta.items():
        if _names_a_thread(key) and _text(value):
            return "thread", _text(value)
    if thread := _text(as_object(meta.get(CODEX_TURN)).get("thread_id")):
        return "thread", thread
    if found := _TRACE.match(_text(meta.get("traceparent")) or origin.traceparent):
        return "trace", found[1]
    return "connection", origin.connection


def _names_a_thread(key: str) -> bool:
    # The first test spares nearly every other key the second.
    return key.endswith(("id", "Id", "ID")) and plain_name(key) in _THREAD_KEYS


def _text(value: object) -> str:
    return str(value).strip() if isinstance(value, str | int) else ""
