"""Parsing a large message, with only the beginning of each large member of its result or error.

As Python objects, JSON takes up to twenty times its size. The client gets the message's own bytes, so the
proxy needs only what says how the call ended, and the beginning that predictors read.
"""

import hashlib
import re
from typing import Any

from mcp_specproxy.calls import ABRIDGED, JsonObject
from mcp_specproxy.wire.scanner import Scanner, load

MAX_PARSED_BYTES = 2 * 2**20
# What is kept of a larger value: a little more than the predictors read of any result.
MAX_VALUES = 20_000
MAX_ITEMS = 1000
MAX_TEXT_BYTES = 2**20
# Each string keeps at least this much, which shows whether a text begins like an error.
MIN_STRING_BYTES = 500

_WHOLE_ESCAPES = re.compile(rb'"(?>[^"\\]++|\\u[0-9a-fA-F]{4}|\\[^u])*+')


def parse_abridged(raw: bytes) -> Any:
    """Parse a message. A result that has lost some data has a digest of it under the key `ABRIDGED`.

    Raises:
        ValueError: it is not JSON.
    """
    if len(raw) <= MAX_PARSED_BYTES:
        return load(raw)
    scanner = Scanner(raw)
    if scanner.next_byte != b"{":
        return load(raw)
    body: JsonObject = {}
    for key in scanner.members():
        if key in ("result", "error") and scanner.next_byte == b"{":
            body[key] = _read_outcome(scanner)
        else:
            body[key] = load(scanner.skip())
    if raw[scanner.position :].strip():
        raise ValueError("more follows the message")
    return body


def _read_outcome(scanner: Scanner) -> JsonObject:
    """Parse a result or an error. Small members, such as `isError`, are whole wherever they stand."""
    members: JsonObject = {}
    digests: dict[str, str] = {}
    for key in scanner.members():
        if scanner.bytes_left <= MAX_PARSED_BYTES:
            members[key] = load(scanner.skip())
            continue
        # Only reading a value shows its size. A small one is then parsed again, which costs less than a
        # second pass over a large one would.
        start = scanner.position
        members[key] = _Beginning(scanner).read()
        value = scanner.since(start)
        if len(value) <= MAX_PARSED_BYTES:
            members[key] = load(value)
        elif key != "_meta":
            # `_meta` is no part of the answer, and may differ between two equal ones.
            digests[key] = hashlib.sha256(value).hexdigest()
    return members | {ABRIDGED: digests} if digests else members


class _Beginning:
    """Parses the beginning of one value, and skips the rest."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._values_left = MAX_VALUES
        self._text_left = MAX_TEXT_BYTES

    def read(self) -> Any:
        self._values_left -= 1
        match self._scanner.next_byte:
            case b"{":
                return self._object()
            case b"[":
                return self._array()
            case b'"':
                return self._string()
        return load(self._scanner.skip())

    def _object(self) -> JsonObject:
        members = {}
        for key in self._scanner.members():
            members[key] = self.read()
            if self._values_left <= 0:
                self._scanner.leave()
                break
        return members

    def _array(self) -> list[Any]:
        items = []
        for _ in self._scanner.items():
            items.append(self.read())
            if self._values_left <= 0 or len(items) == MAX_ITEMS:
                self._scanner.leave()
                break
        return items

    def _string(self) -> Any:
        """Parse a string, up to half of the room that is left: an image leaves some to the text after it."""
        kept = _WHOLE_ESCAPES.match(self._scanner.skip()[: max(self._text_left // 2, MIN_STRING_BYTES)])
        assert kept
        self._text_left -= kept.end()
        return load(kept[0] + b'"')
