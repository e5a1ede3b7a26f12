"""Topics, which apply `invalidates`: a write discards only the reads with which it shares a topic."""

import json
from collections.abc import Iterable, Mapping, Sequence

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.syntax import matches_any
from mcp_specproxy.config.tools import Invalidation


def topics_of_read(tool: str, arguments: JsonObject, declared: Iterable[Invalidation]) -> frozenset[str]:
    """A read's topics, given all the `invalidates` of its server."""
    topics = {tool}
    for invalidation in declared:
        if invalidation.same and matches_any(tool, [invalidation.tool]):
            topics.add(_topic(tool, invalidation.same, _values(arguments, invalidation.same)))
    return frozenset(topics)


def topics_of_write(
    arguments: JsonObject, invalidates: Sequence[Invalidation], tools: Iterable[str]
) -> frozenset[str]:
    """The topics that a write bears on, among these tools and those that it names in full.

    Where the write or the read lacks a value to compare, the two are taken to meet.
    """
    topics = set()
    for invalidation in invalidates:
        same = invalidation.same
        values = _values(arguments, same.values())
        matching = [name for name in tools if matches_any(name, [invalidation.tool])]
        for tool in {invalidation.tool, *matching}:
            if values:
                topics |= {_topic(tool, same, values), _topic(tool, same, None)}
            else:
                topics.add(tool)
    return frozenset(topics)


def _topic(tool: str, same: Mapping[str, str], values: list[str] | None) -> str:
    return json.dumps([tool, list(same), values])


def _values(arguments: JsonObject, names: Iterable[str]) -> list[str] | None:
    """The arguments in a spelling that errs towards equality; None unless each is one text or number."""
    values = []
    for name in names:
        value = arguments.get(name)
        text = str(value).strip().casefold() if isinstance(value, str | int | float) else ""
        if not text:
            return None
        values.append(text.removesuffix(".0").lstrip("#0"))
    return values
