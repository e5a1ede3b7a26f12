"""JSON-RPC messages that keep their original bytes, so that what is only relayed passes unchanged."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mcp_specproxy.calls import ABRIDGED, JsonObject, as_object
from mcp_specproxy.clock import now
from mcp_specproxy.identity import Origin
from mcp_specproxy.wire.abridging import parse_abridged
from mcp_specproxy.wire.envelope import ENVELOPE_BYTES, envelope
from mcp_specproxy.wire.scanner import Scanner, load

RequestId: TypeAlias = str | int

MAX_MESSAGE_BYTES = 128 * 1024 * 1024
# A larger message is written a piece at a time, so that it is never copied whole.
PIECE_BYTES = 256 * 1024

INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INTERNAL_ERROR = -32603

_EMPTY = re.compile(rb"[\[{]\s*[\]}]")


def as_id(value: Any) -> RequestId | None:
    """The value if it can be a request id, or else None."""
    # bool is an int, and True would alias the id 1.
    return value if isinstance(value, str | int) and not isinstance(value, bool) else None


@dataclass(slots=True)
class Message:
    """One JSON-RPC message, with its original bytes. Immutable."""

    source: bytes
    """The line of JSON that it came as, without its line end."""
    body: Any
    """The message parsed: an object, or a list for a batch.

    A large result or error is abridged, so pass on only `raw`. What does not parse has only its `envelope`.
    """
    origin: Origin | None = field(default=None, compare=False)
    """Its sender, where it came to a gateway over HTTP or is sent on such a sender's behalf."""
    old_id: slice | None = None
    """Where `source` has the id that `with_id` has replaced."""
    id: RequestId | None = field(init=False)
    method: str | None = field(init=False)
    is_request: bool = field(init=False)
    is_reply: bool = field(init=False)
    received: float = field(default_factory=now, init=False, compare=False)

    def __post_init__(self) -> None:
        members = as_object(self.body)
        self.id = as_id(members.get("id"))
        method = members.get("method")
        self.method = method if isinstance(method, str) else None
        self.is_request = self.id is not None and self.method is not None
        self.is_reply = self.id is not None and self.method is None

    @classmethod
    def parse(cls, raw: bytes) -> "Message":
        try:
            return cls(raw, parse_abridged(raw))
        except (ValueError, RecursionError):
            return cls(raw, envelope(raw[:ENVELOPE_BYTES], raw[-ENVELOPE_BYTES:]))

    @classmethod
    def of(cls, **fields: Any) -> "Message":
        """A new message with these members."""
        body = {"jsonrpc": "2.0", **fields}
        return cls(json.dumps(body, separators=(",", ":")).encode(), body)

    @classmethod
    def failure(cls, request_id: RequestId | None, text: str, code: int = INTERNAL_ERROR) -> "Message":
        """An error reply of the proxy's own."""
        return cls.of(id=request_id, error={"code": code, "message": f"specproxy: {text}"})

    def sent_by(self, origin: Origin | None) -> "Message":
        """A copy with this origin."""
        return self if origin is self.origin else Message(self.source, self.body, origin, self.old_id)

    @property
    def raw(self) -> bytes:
        """Its bytes as they are to be sent."""
        return self.source if self.old_id is None else b"".join(self._segments())

    @property
    def size(self) -> int:
        """The bytes that it holds."""
        return len(self.source)

    def pieces(self, before: bytes = b"", after: bytes = b"") -> list[bytes | memoryview]:
        """`raw` between two other texts: in one piece if it is small, or else in views that copy nothing."""
        if self.size <= PIECE_BYTES:
            return [b"".join([before, *self._segments(), after])]
        views = [memoryview(segment) for segment in (before, *self._segments(), after)]
        return [view[at : at + PIECE_BYTES] for view in views for at in range(0, len(view), PIECE_BYTES)]

    def _segments(self) -> list[bytes | memoryview]:
        if self.old_id is None:
            return [self.source]
        view = memoryview(self.source)
        return [view[: self.old_id.start], json.dumps(self.id).encode(), view[self.old_id.stop :]]

    @property
    def params(self) -> JsonObject:
        return as_object(as_object(self.body).get("params"))

    @property
    def meta(self) -> JsonObject:
        return as_object(self.params.get("_meta"))

    @property
    def result(self) -> JsonObject | None:
        """The result with all of its data. If that is large, each use parses it: see `abridged_result`."""
        result = self.abridged_result
        return as_object(load(self.source)["result"]) if result and ABRIDGED in result else result

    @property
    def abridged_result(self) -> JsonObject | None:
        """The result, with only the beginning of its data if that is large."""
        result = as_object(self.body).get("result")
        return result if isinstance(result, dict) else None

    def parts(self) -> "list[Message]":
        """The members of a batch, which the 2025-03-26 protocol allowed; or else the message itself.

        A member has no bytes of its own, so it can be read but not sent.
        """
        return [Message(b"", part) for part in self.body] if isinstance(self.body, list) else [self]

    def split(self) -> "list[Message]":
        """Like `parts`, but each member of a batch is written out as a message that can be sent."""
        if isinstance(self.body, list):
            return [Message.of(**body).sent_by(self.origin) for body in self.body if isinstance(body, dict)]
        return [self]

    def with_value(self, value: Any, *path: str) -> "Message":
        """A copy in which the member at `path` is `value`. Objects on the way are added where missing.

        All else keeps its bytes, because parsing and writing JSON again would round long numbers.
        """
        raw = self.raw
        scanner = Scanner(raw)
        for depth, key in enumerate(path, 1):
            start = scanner.position
            span = scanner.span_of(key)
            scanner.position = span.start
            if depth == len(path) or scanner.next_byte != b"{":
                new = json.dumps(_with_member({}, value, path[depth:]))
                if span.start == span.stop:
                    new = f"{_comma_after(raw, start)}{json.dumps(key)}:{new}"
                raw = _spliced(raw, span, new)
                break
        return Message(raw, _with_member(self.body, value, path), self.origin)

    def with_blocks(self, blocks: list[JsonObject]) -> "Message":
        """A copy of a tool's result with more content after its own, which keeps its bytes."""
        raw = self.raw
        scanner = Scanner(raw)
        scanner.position = scanner.span_of("result").start
        content = scanner.span_of("content")
        added = _comma_after(raw, content.start) + json.dumps(blocks)[1:]
        body = _with_member(self.body, [*self.body["result"]["content"], *blocks], ("result", "content"))
        return Message(_spliced(raw, slice(content.stop - 1, content.stop), added), body)

    def with_id(self, request_id: RequestId) -> "Message":
        """A copy under another id. It shares its bytes with this one."""
        return Message(
            self.source, {**self.body, "id": request_id}, self.origin, self.old_id or self._find_id()
        )

    def _find_id(self) -> slice:
        written = json.dumps(self.id).encode()
        if isinstance(self.id, str) and self.source.count(written) == 1:
            # This spares a large result a second scan.
            start = self.source.index(written)
            return slice(start, start + len(written))
        return Scanner(self.source).span_of("id")


def _comma_after(raw: bytes, opening: int) -> str:
    """What must stand before a new last item of the object or array that opens here."""
    return "" if _EMPTY.match(raw, opening) else ","


def _spliced(raw: bytes, span: slice, new: str) -> bytes:
    view = memoryview(raw)
    return b"".join([view[: span.start], new.encode(), view[span.stop :]])


def _with_member(body: Any, value: Any, path: tuple[str, ...]) -> Any:
    members = as_object(body)
    return {**members, path[0]: _with_member(members.get(path[0]), value, path[1:])} if path else value
