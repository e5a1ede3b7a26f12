"""JSON with comments, read and edited in place: every character outside an edit stays as it was.

Comments and trailing commas are overwritten with spaces of the same length. What is left is plain JSON, in
which the standard decoder finds each value at its offset in the original text.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcp_specproxy.clients.editing.syntax import KeyPath

BOM = "\ufeff"
# A string or comment without an end takes the rest of the text, or each quote in it would start a new search.
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_COMMENT = re.compile(rf"{_STRING}|(//[^\r\n]*|/\*.*?\*/|\A{BOM})|/\*.*", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|(,)(?=\s*[\]}}])")
_SEPARATORS = re.compile(r"[\s,:]*")
_INDENT = re.compile(r"[ \t]*")
_decoder = json.JSONDecoder()


@dataclass(frozen=True, slots=True)
class _Item:
    """A member of an object, or an element of an array."""

    key: str | int
    start: int
    value: int
    end: int


def _blank(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: re.sub(r"[^\r\n]", " ", found[0]) if found[1] else found[0], text)


def _plain(text: str) -> str:
    return _blank(_TRAILING_COMMA, _blank(_COMMENT, text))


def loads(text: str) -> Any:
    """Parse JSON that may have comments and trailing commas. A text without a value is `{}`.

    Raises:
        json.JSONDecodeError: with the line and column in `text`.
    """
    # Most files are plain JSON, and a client's account file has megabytes of it.
    with suppress(json.JSONDecodeError):
        return json.loads(text)
    plain = _plain(text)
    return json.loads(plain) if plain.strip() else {}


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at


def _items(plain: str, opening: int) -> tuple[list[_Item], int]:
    """A container's items, and the offset of its closing bracket."""
    items: list[_Item] = []
    start = _skip(_SEPARATORS, plain, opening + 1)
    while plain[start] not in "]}":
        key = len(items)
        value = start
        if plain[opening] == "{":
            key, after = _decoder.raw_decode(plain, start)
            value = _skip(_SEPARATORS, plain, after)
        items.append(_Item(key, start, value, _decoder.raw_decode(plain, value)[1]))
        start = _skip(_SEPARATORS, plain, items[-1].end)
    return items, start


def _find(items: list[_Item], key: str | int) -> _Item | None:
    # Of two members with one name, parsers keep the last.
    return next((item for item in reversed(items) if item.key == key), None)


def _offset(plain: str, path: KeyPath) -> int:
    at = _skip(_SEPARATORS, plain, 0)
    for key in path:
        item = _find(_items(plain, at)[0], key)
        if item is None:
            raise KeyError(key)
        at = item.value
    return at


def _line_start(text: str, at: int) -> int:
    return text.rfind("\n", 0, at) + 1


def _indent(text: str, at: int) -> str:
    start = _line_start(text, at)
    return text[start : _skip(_INDENT, text, start)]


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _indent_unit(text: str) -> str:
    found = re.search(r'^([ \t]+)"', text, re.MULTILINE)
    return found[1] if found else "  "


def _render(text: str, value: Any, indent: str | None) -> str:
    """A value as JSON: on one line, or over lines that continue at `indent`.

    A list of strings always stays on one line.
    """
    if indent is None or (isinstance(value, list) and all(isinstance(word, str) for word in value)):
        return json.dumps(value, ensure_ascii=False)
    lines = json.dumps(value, ensure_ascii=False, indent=_indent_unit(text))
    return lines.replace("\n", _newline(text) + indent)


def insert(text: str, container: KeyPath, key: str | int, value: Any) -> str:
    """Add a member at the end of an object, or an element before index `key` of an array."""
    if not _plain(text).strip():
        text += (_newline(text) if text.strip(BOM) else "") + "{}" + _newline(text)
    plain = _plain(text)
    newline = _newline(text)
    opening = _offset(plain, container)
    items, closing = _items(plain, opening)
    label = f"{json.dumps(key, ensure_ascii=False)}: " if isinstance(key, str) else ""
    if not items:
        outer = _indent(text, opening)
        inner = outer + _indent_unit(text)
        body = f"{newline}{inner}{label}{_render(text, value, inner)}"
        ending = "" if "\n" in text[opening:closing] else newline + outer
        return text[: opening + 1] + body + ending + text[opening + 1 :]
    indent = _indent(text, items[0].start) if "\n" in text[opening : items[0].start] else None
    gap = " " if indent is None else newline + indent
    body = label + _render(text, value, indent)
    if isinstance(key, int) and key < len(items):
        at = items[key].start
        return f"{text[:at]}{body},{gap}{text[at:]}"
    end = items[-1].end
    # A comment at the end of the last item's line stays with that item.
    rest = re.compile(r"[ \t]*(,?)[ \t]*//[^\r\n]*").match(text, end)
    if rest and indent is not None:
        return text[:end] + ("" if rest[1] else ",") + rest[0] + gap + body + rest[1] + text[rest.end() :]
    return f"{text[:end]},{gap}{body}{text[end:]}"


def replace(text: str, path: KeyPath, value: Any) -> str:
    """Replace the value at `path`."""
    plain = _plain(text)
    start = _offset(plain, path)
    end = _decoder.raw_decode(plain, start)[1]
    return text[:start] + _render(text, value, _indent(text, start)) + text[end:]


def remove(text: str, path: KeyPath) -> str:
    """Take out a member or an element, with its comma. Comments around it stay."""
    plain = _plain(text)
    uncommented = _blank(_COMMENT, text)
    opening = _offset(plain, path[:-1])
    items, closing = _items(plain, opening)
    item = _find(items, path[-1])
    if item is None:
        raise KeyError(path[-1])
    before = text[: item.start]
    after = text[item.end :]
    following = uncommented[item.end :].lstrip()
    if following.startswith(","):
        comma = len(after) - len(following)
        after = after[:comma] + after[comma + 1 :]
    elif len(items) > 1:
        comma = uncommented.rindex(",", 0, item.start)
        before = before[:comma] + before[comma + 1 :]
    if len(items) == 1 and not (text[opening + 1 : item.start] + text[item.end : closing]).strip(" \t\r\n,"):
        return text[: opening + 1] + text[closing:]
    if re.match(r"[ \t]*\r?\n", after):
        return re.sub(r"(\r?\n)?[ \t]*\Z", "", before) + after.lstrip(" \t")
    if item is items[-1]:
        return before.rstrip(" ") + after
    return before + after.lstrip(" ")
