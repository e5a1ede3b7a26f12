"""JSON-RPC messages that keep their original bytes, so that what is only relayed passes unchanged."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.identity import Origin

_GAP = re.compile(r"[\s{,\ufeff]*")
_COLON = re.compile(r"\s*:\s*")
_decode = json.JSONDecoder().raw_decode


RequestId: TypeAlias = str | int

MAX_MESSAGE_BYTES = 128 * 1024 * 1024

INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INTERNAL_ERROR = -32603

ENVELOPE_BYTES = 512
_MEMBER = rb'"(?:jsonrpc|id|method)"\s*:\s*(?:"(?:[^"\\]|\\.)*"|-?\d+)'
_HEAD = re.compile(rb'\s*\{\s*(?=")(?:%s\s*,\s*)*' % _MEMBER)
_TAIL = re.compile(rb"(?:,\s*%s\s*)+\}\s*$" % _MEMBER)


def as_id(value: Any) -> RequestId | None:
    """The value if it can be a request id, or else None."""
    # bool is an int, and True would alias the id 1.
    return value if isinstance(value, str | int) and not isinstance(value, bool) else None


def envelope(raw: bytes) -> JsonObject | None:
    """The id and method of a message that is too large or deep to parse, from its first and last members."""
    head, tail = _HEAD.match(raw[:ENVELOPE_BYTES]), _TAIL.search(raw[-ENVELOPE_BYTES:])
    members = re.findall(_MEMBER, (head[0] if head else b"") + b" " + (tail[0] if tail else b""))
    try:
        return json.loads(b"{%s}" % b",".join(members)) if head else None
    except ValueError:
        return None


@dataclass(slots=True)
class Message:
    """One JSON-RPC message, with its original bytes. Immutable."""

    raw: bytes
    """One line of JSON, without its line end."""
    body: Any
    """`raw` parsed: an object, or a list for a batch. If it does not parse, its `envelope`."""
    origin: Origin | None = field(default=None, compare=False)
    """Its sender, where it came to a gateway over HTTP or is sent on such a sender's behalf."""
    id: RequestId | None = field(init=False)
    method: str | None = field(init=False)
    is_request: bool = field(init=False)
    is_reply: bool = field(init=False)

    def __post_init__(self) -> None:
        members = as_object(self.body)
        self.id = as_id(members.get("id"))
        self.method = method if isinstance(method := members.get("method"), str) else None
        self.is_request = self.id is not None and self.method is not None
        self.is_reply = self.id is not None and self.method is None

    @classmethod
    def parse(cls, raw: bytes) -> "Message":
        try:
            return cls(raw, json.loads(raw.decode("utf-8-sig", "replace")))
        except (ValueError, RecursionError):
            return cls(raw, envelope(raw))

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
        return self if origin is self.origin else Message(self.raw, self.body, origin)

    @property
    def params(self) -> JsonObject:
        return as_object(as_object(self.body).get("params"))

    @property
    def meta(self) -> JsonObject:
        return as_object(self.params.get("_meta"))

    @property
    def result(self) -> JsonObject | None:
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
        text, holder = self.raw.decode(errors="surrogateescape"), self.body
        body, start = _with_member(holder, value, path), 0
        for depth, key in enumerate(path, 1):
            start, end = _span(text, start, key)
            if depth == len(path) or not isinstance(holder.get(key), dict):
                new = json.dumps(_with_member({}, value, path[depth:]))
                if key not in holder:
                    new = f"{',' if holder else ''}{json.dumps(key)}:{new}"
                text = text[:start] + new + text[end:]
                break
            holder = holder[key]
        return Message(text.encode(errors="surrogateescape"), body, self.origin)

    def with_blocks(self, blocks: list[JsonObject]) -> "Message":
        """A copy of a tool's result with more content after its own, which keeps its bytes."""
        text, result = self.raw.decode(errors="surrogateescape"), self.body["result"]
        end = _span(text, _span(text, 0, "result")[0], "content")[1]
        added = ("," if result["content"] else "") + json.dumps(blocks)[1:]
        body = _with_member(self.body, [*result["content"], *blocks], ("result", "content"))
        return Message((text[: end - 1] + added + text[end:]).encode(errors="surrogateescape"), body)

    def with_id(self, request_id: RequestId) -> "Message":
        """A copy under another id."""
        old = json.dumps(self.id).encode()
        if isinstance(self.id, str) and self.raw.count(old) == 1:
            # This spares a large result a second parse.
            new = self.raw.replace(old, json.dumps(request_id).encode())
            return Message(new, {**self.body, "id": request_id}, self.origin)
        return self.with_value(request_id, "id")


def _span(text: str, position: int, wanted: str) -> tuple[int, int]:
    """Where a member's value lies in the object at `position`; or, if it has none, that object's end.

    Of two equal keys the last counts, as it does in parsing.
    """
    span = None
    while text[position := _past(_GAP, text, position)] != "}":
        key, position = _decode(text, position)
        start = _past(_COLON, text, position)
        position = _decode(text, start)[1]
        if key == wanted:
            span = start, position
    return span or (position, position)


def _past(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def _with_member(body: Any, value: Any, path: tuple[str, ...]) -> Any:
    members = as_object(body)
    return {**members, path[0]: _with_member(members.get(path[0]), value, path[1:])} if path else value
