"""Near matches: the ways in which a call can be answered by the result of a different call.

The engine tries a call's `NearRule`s, in order, when no speculation has its key.
"""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from mcp_specproxy.calls import ABRIDGED, Call, JsonObject, Reply, as_object
from mcp_specproxy.config.tools import PageSize
from specproxy_canonicalizers import Canonicalizer

_DECODER = json.JSONDecoder()
_OPENING = re.compile(r"\[\s*")
_AFTER_ITEM = re.compile(r"\s*,\s*|(?P<closing>\s*\]\s*\Z)")


class NearRule(ABC):
    """One way to answer one call from another call's result."""

    is_lossy = False
    """Whether the answer may differ from the one that the server would have given."""
    is_slow = False
    """Whether `closeness` takes too long for the event loop."""

    @abstractmethod
    def closeness(self, other: "NearRule", result: JsonObject | None) -> float | None:
        """How well another call, which has the rule `other`, stands for this one; None if it cannot.

        `result` is that call's, if it has ended.
        """

    def admits(self, other: "NearRule") -> bool:
        """Whether another call, which has the rule `other`, stands for this one if its result allows."""
        return self.closeness(other, None) is not None

    @abstractmethod
    def answer(self, reply: Reply, other: Call) -> Reply:
        """This call's answer, made from the reply to the other call."""

    def trial(self, result: JsonObject | None) -> str | None:
        """A name under which probation judges such answers apart from the tool's, or None not to."""
        return None


@dataclass(frozen=True, slots=True)
class FirstPage(NearRule):
    """A call for the first `size` items of a list. A longer page of that list begins with them."""

    list_key: str
    size: int

    def admits(self, other: NearRule) -> bool:
        return isinstance(other, FirstPage) and other.list_key == self.list_key and other.size >= self.size

    def closeness(self, other: NearRule, result: JsonObject | None) -> float | None:
        return 1.0 if self.admits(other) and first_items(result, self.size) is not None else None

    def answer(self, reply: Reply, other: Call) -> Reply:
        return replace(reply, result=first_items(reply.result, self.size), is_cut=True)

    def trial(self, result: JsonObject | None) -> str:
        # A list that is too short to be cut shows nothing about those that are.
        is_whole = first_items(result, self.size) == result
        return "short pages" if is_whole else "cut pages"


@dataclass(frozen=True, slots=True)
class SimilarText(NearRule):
    """A call with a `fuzzy` argument, which a call with a similar text may answer."""

    tool: str
    arguments: JsonObject
    keys: Canonicalizer

    is_lossy = True
    is_slow = True

    def closeness(self, other: NearRule, result: JsonObject | None) -> float | None:
        if not isinstance(other, SimilarText) or other.tool != self.tool:
            return None
        return self.keys.similarity(self.keys.key(self.arguments), self.keys.key(other.arguments))

    def answer(self, reply: Reply, other: Call) -> Reply:
        return replace(reply, similar=other)


def near_rules(
    tool: str, arguments: JsonObject, keys: Canonicalizer, paging: PageSize | None
) -> tuple[NearRule, ...]:
    """The rules for one read, the lossless one first."""
    rules: list[NearRule] = []
    if paging and (page := _first_page(arguments, paging, lambda rest: f"{tool} {keys.key(rest)}")):
        rules.append(page)
    if keys.lossy:
        rules.append(SimilarText(tool, arguments, keys))
    return tuple(rules)


def _first_page(
    arguments: JsonObject, paging: PageSize, key: Callable[[JsonObject], str]
) -> FirstPage | None:
    """None for a later page, whose start depends on its size, or for a size that is no plain count."""
    size = arguments.get(paging.argument, paging.default)
    number = arguments.get(paging.page, 1)
    if type(size) is not int or size < 1 or type(number) is not int or number != 1:
        return None
    rest = {name: value for name, value in arguments.items() if name not in (paging.argument, paging.page)}
    return FirstPage(key(rest), size)


def first_items(result: JsonObject | None, count: int) -> JsonObject | None:
    """The result with its list cut short, each item in its own bytes. None unless it is one JSON list."""
    if not result or "structuredContent" in result or ABRIDGED in result:
        return None
    blocks = result.get("content")
    if not isinstance(blocks, list) or len(blocks) != 1:
        return None
    text = as_object(blocks[0]).get("text")
    if not isinstance(text, str):
        return None
    found = _OPENING.match(text)
    if not found:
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
