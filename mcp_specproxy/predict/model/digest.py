"""Shortening and redacting values for a prompt, while keeping what a next call might need."""

import json
from contextlib import suppress
from itertools import islice
from typing import Any

from mcp_specproxy.predict.model.outline import MAX_FIELD_BYTES, Outline
from mcp_specproxy.predict.patterns.documents import parse_embedded
from mcp_specproxy.redaction import REDACTED, Redactor
from mcp_specproxy.redaction.names import is_secret, kind_of

CUT = "[…]"
# Redaction reads this far past a cut, so that a secret which straddles it is still recognised.
SECRET_REACH_CHARS = 4096
# Of a long text, this many times the room is read for the beginnings of its lines.
TEXT_REACH = 8
# These bound the time that a large value takes.
MAX_DEPTH = 12
MAX_ITEMS = 100
MAX_NODES = 12_000


def compact(value: Any) -> str:
    """A value as JSON without spaces."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def byte_size(text: str) -> int:
    """A text's size in bytes. This bounds its price, as no tokenizer in use makes two tokens of one byte."""
    return len(text.encode(errors="replace"))


def excerpt(text: str, limit: int, redact: Redactor) -> str:
    """Redact a text, and cut it to at most `limit` bytes."""
    read = text[: limit + SECRET_REACH_CHARS]
    return _cut(redact(read), limit, is_whole=len(read) == len(text))


def _cut(text: str, limit: int, *, is_whole: bool = True) -> str:
    data = text.encode(errors="replace")
    if len(data) <= limit and is_whole:
        return data.decode()
    return data[: limit - byte_size(CUT)].decode(errors="ignore") + CUT


def digest(value: Any, limit: int, redact: Redactor, wanted: frozenset[str] = frozenset()) -> str:
    """Any value as redacted text of at most `limit` bytes. A long one is shown breadth first.

    `wanted` has the words in the names of the tools' parameters. Fields with such names are kept longest.
    """
    if isinstance(value, str):
        value = _parsed(value, limit)
    if isinstance(value, str):
        return _lines(value, limit, redact)
    value = _Copier(limit).copy(value)
    if byte_size(compact(value)) <= limit:
        return excerpt(compact(_with_texts_cut(value, limit, redact)), limit, redact)
    outline = Outline(value, wanted, limit, lambda text, room: _lines(text, room, redact))
    return excerpt(compact(outline.fitted(lambda part: byte_size(compact(part)))), limit, redact)


def _parsed(text: str, limit: int) -> Any:
    """The data in a text that is mostly data; else the text."""
    if text[:64].lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    data = parse_embedded(text) if len(text) > limit else None
    return data if data and len(compact(data)) > limit / 2 else text


def _lines(text: str, limit: int, redact: Redactor) -> str:
    """A text's beginning. If it has many lines, long ones are cut, so that more of them are seen."""
    lines = excerpt(text, TEXT_REACH * limit, redact).splitlines(keepends=True)
    if byte_size(text) <= limit:
        return _cut("".join(lines), limit)
    share = max(MAX_FIELD_BYTES, limit // len(lines))
    return _cut("\n".join(_cut(line.rstrip(), share) for line in lines if not line.isspace()), limit)


def _with_texts_cut(value: Any, limit: int, redact: Redactor) -> Any:
    """A copy in which each string is redacted by itself, as its escapes in JSON could hide a secret."""
    if isinstance(value, dict):
        return {name: _with_texts_cut(item, limit, redact) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_texts_cut(item, limit, redact) for item in value]
    return excerpt(value, limit, redact) if isinstance(value, str) else value


class _Copier:
    """Copies the beginning of a JSON value, with the fields blanked whose names say that they are secret.

    A string that is too long for `limit`, and holds data, becomes that data.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._room = MAX_NODES

    def copy(self, value: Any, depth: int = 0) -> Any:
        self._room -= 1
        if depth > MAX_DEPTH:
            return CUT
        if isinstance(value, str) and len(value) > self._limit:
            value = _parsed(value, self._limit)
        if isinstance(value, dict):
            return {
                name: REDACTED if _is_secret_field(name, item) else self.copy(item, depth + 1)
                for name, item in islice(value.items(), MAX_NODES)
                if self._room > 0
            }
        if isinstance(value, list):
            items = [self.copy(item, depth + 1) for item in value[:MAX_ITEMS] if self._room > 0]
            return items if len(items) == len(value) else [*items, CUT]
        return value


def _is_secret_field(name: str, value: Any) -> bool:
    """Whether a field is blanked whole. It is judged before it is cut, and however deep it is."""
    if isinstance(value, dict | list):
        return bool(value) and kind_of(name) in ("password", "key")
    return is_secret(name, str(value)[:SECRET_REACH_CHARS])
