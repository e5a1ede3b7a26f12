"""Shortening and redacting values for a prompt, while keeping what a next call might need."""

import json
import re
from contextlib import suppress
from typing import Any

from mcp_specproxy.redaction import REDACTED, Redactor
from mcp_specproxy.redaction.names import is_secret, kind_of

CUT = "[…]"
# Redaction reads this far past a cut, so that a secret which straddles it is still recognised.
SECRET_REACH_CHARS = 4096
# Among many fields, a longer string is prose rather than an id, a path or a URL.
MAX_FIELD_BYTES = 240
MAX_DEPTH = 12

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d\S*")


def compact(value: Any) -> str:
    """A value as JSON without spaces."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def byte_size(text: str) -> int:
    """A text's size in bytes. This bounds its price, as no tokenizer in use makes two tokens of one byte."""
    return len(text.encode(errors="replace"))


def excerpt(text: str, limit: int, redact: Redactor) -> str:
    """Redact a text, and cut it to at most `limit` bytes."""
    data = redact(text[: limit + SECRET_REACH_CHARS]).encode(errors="replace")
    if len(data) <= limit and len(text) <= limit + SECRET_REACH_CHARS:
        return data.decode()
    return data[: limit - byte_size(CUT)].decode(errors="ignore") + CUT


def digest(value: Any, limit: int, redact: Redactor) -> str:
    """Any value as redacted text of at most `limit` bytes. Long JSON loses its boilerplate before its end."""
    if isinstance(value, str) and value[:64].lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str):
        return excerpt(value, limit, redact)
    text = compact(_Truncator(limit, redact, thin=False).copy(value))
    if byte_size(text) > limit:
        text = compact(_Truncator(limit, redact, thin=True).copy(value))
    return excerpt(text, limit, redact)


def _is_secret_field(name: str, value: Any) -> bool:
    """Whether a field is blanked whole. It is judged before it is cut, and however deep it is."""
    if isinstance(value, dict | list):
        return bool(value) and kind_of(name) in ("password", "key")
    return is_secret(name, str(value)[:SECRET_REACH_CHARS])


class _Truncator:
    """Copies the start of a value, in time that depends on the limit and not on the value.

    A thin copy leaves out empty fields, flags, timestamps, and fields that an earlier record had too.
    """

    def __init__(self, limit: int, redact: Redactor, *, thin: bool) -> None:
        self._room = limit
        self._string_limit = min(limit, MAX_FIELD_BYTES) if thin else limit
        self._redact = redact
        self._thin = thin
        self._fields_seen: set[tuple[str, Any]] = set()

    def copy(self, value: Any, depth: int = 0) -> Any:
        if depth > MAX_DEPTH:
            return CUT
        if isinstance(value, dict):
            fields = (
                (name, REDACTED if _is_secret_field(name, item) else self.copy(item, depth + 1))
                for name, item in value.items()
                if self._room > 0 and not self._is_boilerplate(name, item)
            )
            return {name: item for name, item in fields if self._keeps(item, name)}
        if isinstance(value, list):
            items = (self.copy(item, depth + 1) for item in value if self._room > 0)
            return [item for item in items if self._keeps(item)]
        return excerpt(value, self._string_limit, self._redact) if isinstance(value, str) else value

    def _keeps(self, item: Any, name: str = "") -> bool:
        if self._thin and item in (None, "", [], {}):
            return False
        self._room -= len(name) + 1 + (0 if isinstance(item, dict | list) else len(str(item)))
        return True

    def _is_boilerplate(self, name: str, item: Any) -> bool:
        if not self._thin or isinstance(item, dict | list):
            return False
        if isinstance(item, bool) or (name, item) in self._fields_seen:
            return True
        self._fields_seen.add((name, item))
        return isinstance(item, str) and _TIMESTAMP.fullmatch(item) is not None
