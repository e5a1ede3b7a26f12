"""Finding the values in JSON bytes without building Python objects for them.

The JSON libraries that can skip a value do not say where it lies. They also refuse `NaN` and half of a
surrogate pair, both of which servers send.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

# Each repeat has an atomic body, because before Python 3.11.5 a possessive one can end at a wrong place.
_STRING = rb'"[^"\\]*+(?>\\.[^"\\]*+)*+"'
# Brackets up to this deep are passed within one match, and deeper ones are counted one at a time.
_MATCHED_DEPTH = 6


def _balanced(depth: int) -> bytes:
    """A pattern for strings, other tokens, and pairs of brackets up to this deep."""
    nested = rb"|[\[{]%b[\]}]" % _balanced(depth - 1) if depth else b""
    return rb'(?>[^"\[\]{}]++|%b%b)*+' % (_STRING, nested)


_TO_BRACKET = re.compile(rb"%b([\[\]{}])" % _balanced(_MATCHED_DEPTH))
_SCALAR = re.compile(rb"%b|[\w.+-]++" % _STRING)
_KEY = re.compile(rb"(%b)\s*+:\s*+" % _STRING)
_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*+")
_GAP = re.compile(rb"[\s,]*+")
_DECODER = json.JSONDecoder()


def load(raw: bytes | memoryview) -> Any:
    """Parse JSON. Bytes that are not UTF-8 become U+FFFD."""
    return json.loads(str(raw, "utf-8-sig", "replace"))


class Scanner:
    """A position in JSON bytes, at first that of the outermost value.

    Its methods raise `ValueError` where a string or a bracket is not closed. They check nothing else.
    """

    def __init__(self, raw: bytes) -> None:
        self._raw = raw
        self.position = 0
        self._pass(_START)

    @property
    def next_byte(self) -> bytes:
        return self._raw[self.position : self.position + 1]

    @property
    def bytes_left(self) -> int:
        return len(self._raw) - self.position

    def skip(self) -> memoryview:
        """Move past the value at the position, and return its bytes."""
        start = self.position
        if self.next_byte in (b"{", b"["):
            self.position += 1
            self.leave()
        else:
            self._pass(_SCALAR)
        return self.since(start)

    def since(self, start: int) -> memoryview:
        """The bytes from `start` up to the position."""
        return memoryview(self._raw)[start : self.position]

    def leave(self) -> None:
        """Move past the end of the object or array that the position is in."""
        depth = 1
        while depth:
            depth += 1 if self._pass(_TO_BRACKET)[1] in b"{[" else -1

    def items(self) -> Iterator[None]:
        """Stop at each item of the array at the position. The caller moves past the item."""
        self.position += 1
        self._pass(_GAP)
        while self.next_byte not in (b"]", b"}"):
            yield
            self._pass(_GAP)
        self.position += 1

    def members(self) -> Iterator[str]:
        """Stop at each value of the object at the position, with its key. The caller moves past the value."""
        for _ in self.items():
            yield _DECODER.raw_decode(self._pass(_KEY)[1].decode(errors="replace"))[0]

    def span_of(self, wanted: str) -> slice:
        """Where a member's value lies in the object at the position; or, if it has none, that object's end.

        Of two equal keys the last counts, as it does in parsing.
        """
        span = None
        for key in self.members():
            start = self.position
            self.skip()
            if key == wanted:
                span = slice(start, self.position)
        return span or slice(self.position - 1, self.position - 1)

    def _pass(self, pattern: re.Pattern[bytes]) -> re.Match[bytes]:
        found = pattern.match(self._raw, self.position)
        if found is None:
            raise ValueError(f"malformed JSON at byte {self.position}")
        self.position = found.end()
        return found
