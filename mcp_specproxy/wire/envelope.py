"""The id and method of a message that cannot be parsed, from the members at its two ends."""

import re
from contextlib import suppress

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.wire.scanner import Scanner, load

ENVELOPE_BYTES = 4096

_OBJECT = re.compile(rb'(?:\xef\xbb\xbf)?\s*\{\s*"')
_NEXT_MEMBER = re.compile(rb',\s*(?=")')


def envelope(head: bytes, tail: bytes) -> JsonObject | None:
    """The `jsonrpc`, `id` and `method` among a message's first and last bytes. None if it is no object."""
    if not _OBJECT.match(head):
        return None
    members = _last_members(tail) | first_members(head)
    return {key: members[key] for key in ("jsonrpc", "id", "method") if members.get(key) is not None}


def first_members(head: bytes) -> JsonObject:
    """The members in the first bytes of an object. The one that is cut off has the value None."""
    members: JsonObject = {}
    scanner = Scanner(head)
    if scanner.next_byte != b"{":
        return members
    with suppress(ValueError, RecursionError):
        for key in scanner.members():
            members[key] = None
            value = scanner.skip()
            # A number that reaches the end may have more digits.
            if scanner.next_byte:
                members[key] = load(value)
    return members


def _last_members(tail: bytes) -> JsonObject:
    """The members in the last bytes of an object. After an inner comma, too many brackets would close."""
    for comma in _NEXT_MEMBER.finditer(tail):
        with suppress(ValueError, RecursionError):
            return dict(load(b"{" + tail[comma.end() :]))
    return {}
