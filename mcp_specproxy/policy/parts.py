"""Answers that contain others: a long page of a list begins with the items of a short one."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from mcp_specproxy.calls import ABRIDGED, JsonObject, as_object
from mcp_specproxy.config.tools import PageSize

_DECODER = json.JSONDecoder()
_OPENING = re.compile(r"\[\s*")
_AFTER_ITEM = re.compile(r"\s*,\s*|(?P<closing>\s*\]\s*\Z)")


@dataclass(frozen=True, slots=True)
class Page:
    """What a call asks for: the first `size` items of the list with this key."""

    list_key: str
    size: int

    def contains(self, other: "Page | None") -> bool:
        return other is not None and other.list_key == self.list_key and other.size <= self.size


def page_of(arguments: JsonObject, paging: PageSize, key: Callable[[JsonObject], str]) -> Page | None:
    """None for a later page, whose start depends on its size, or for a size that is no plain count."""
    size = arguments.get(paging.argument, paging.default)
    number = arguments.get(paging.page, 1)
    if type(size) is not int or size < 1 or type(number) is not int or number != 1:
        return None
    rest = {name: value for name, value in arguments.items() if name not in (paging.argument, paging.page)}
    return Page(key(rest), size)


def first_items(result: JsonObject | None, count: int) -> JsonObject | None:
    """The result with its list cut short, each item in its own bytes. None unless it is one JSON list."""
    blocks = (result or {}).get("content")
    if not result or "structuredContent" in result or not isinstance(blocks, list) or len(blocks) != 1:
        return None
    text = as_object(blocks[0]).get("text")
    if ABRIDGED in result or not isinstance(text, str) or not (found := _OPENING.match(text)):
        return None
    if text[found.end() :].rstrip() == "]":
        return result
    ends = []
    while not found.lastgroup:
        try:
            ends.append(_DECODER.raw_decode(text, found.end())[1])
        except (ValueError, RecursionError):
            return None
        found = _AFTER_ITEM.match(text, ends[-1])
        if not found:
            return None
    return result | {"content": [blocks[0] | {"text": text[: ends[:count][-1]] + found[0]}]}
