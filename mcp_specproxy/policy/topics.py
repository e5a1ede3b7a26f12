"""Topics, which tie a write to the reads that its `invalidates` names: it bears on those that share one."""

import json
from collections.abc import Iterable, Mapping, Sequence

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.syntax import matches_any
from mcp_specproxy.config.tools import Invalidation


def topics_of_read(tool: str, arguments: JsonObject, declared: Iterable[Invalidation]) -> frozenset[str]:
    """A read's topics, given all the `invalidates` of its server."""
    narrow = (one.same for one in declared if one.same and matches_any(tool, [one.tool]))
    return frozenset([tool, *(_topic(tool, same, _values(arguments, same)) for same in narrow)])


def topics_of_write(
    arguments: JsonObject, invalidates: Sequence[Invalidation], tools: Iterable[str]
) -> frozenset[str]:
    """The topics that a write bears on, among these tools and those that it names in full.

    Where the write or the read lacks a value to compare, the two are taken to meet.
    """
    topics = set()
    for one in invalidates:
        values = _values(arguments, one.same.values())
        for tool in {one.tool, *(name for name in tools if matches_any(name, [one.tool]))}:
            topics |= {_topic(tool, one.same, values), _topic(tool, one.same, None)} if values else {tool}
    return frozenset(topics)


def _topic(tool: str, same: Mapping[str, str], values: list[str] | None) -> str:
    return json.dumps([tool, list(same), values])


def _values(arguments: JsonObject, names: Iterable[str]) -> list[str] | None:
    """The arguments in a spelling that errs towards equality; None unless each is one text or number."""
    values = []
    for name in names:
        value = arguments.get(name)
        if not isinstance(value, str | int | float) or not (text := str(value).strip().casefold()):
            return None
        values.append(text.removesuffix(".0").lstrip("#0"))
    return values
