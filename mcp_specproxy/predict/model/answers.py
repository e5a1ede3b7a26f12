"""Finding the calls in a model's answer."""

import json
import re
from collections.abc import Iterator
from typing import Any

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.predict.model.digest import CUT, compact
from mcp_specproxy.redaction import REDACTED
from specproxy_canonicalizers import EntityIndex

# Each attempt to parse an object can read the rest of the text, so their number is bounded.
MAX_OBJECTS_TRIED = 64
MIN_LINK_SCORE = 0.8

_CALL_START = re.compile(r'\{\s*"(?:tool|name|arguments)"\s*:')
_ID_PARAMETER = re.compile(r"(?:^|[_-])(?:id|uuid|ID)s?$|[a-z](?:Id|ID)s?$")


def _reject_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_decode = json.JSONDecoder(parse_constant=_reject_constant).raw_decode


def calls_in(text: str) -> Iterator[tuple[str, JsonObject]]:
    """Find every whole call in a model's answer, even among prose, in a code fence, or before a cut."""
    text = text.rpartition("</think>")[2]
    position = 0
    for _ in range(MAX_OBJECTS_TRIED):
        found = _CALL_START.search(text, position)
        if not found:
            return
        try:
            call, position = _decode(text, found.start())
        except (ValueError, RecursionError):
            position = found.end()
            continue
        tool = call.get("tool", call.get("name"))
        arguments = call.get("arguments", {})
        if isinstance(tool, str) and isinstance(arguments, dict) and not _copies_a_mark(arguments):
            yield tool, arguments


def _copies_a_mark(arguments: JsonObject) -> bool:
    """Whether the model copied a mark for redacted or cut text. The agent saw the real text."""
    text = compact(arguments)
    return REDACTED in text or CUT in text


def is_invented(arguments: JsonObject, shown: str) -> bool:
    """Whether some id is not in `shown`, the lower-case text that the model saw.

    Other values may well be new: a query, a usual branch or file, or a choice that the schema lists.
    """
    ids = [value for name, value in arguments.items() if _ID_PARAMETER.search(name)]
    return any(isinstance(value, str) and value.casefold() not in shown for value in ids)


def link_names_to_ids(arguments: JsonObject, entities: EntityIndex) -> JsonObject:
    """Replace a name with its entity's id, wherever the model wrote one for an id parameter."""
    return {
        name: _identifier(value, entities) if _ID_PARAMETER.search(name) else value
        for name, value in arguments.items()
    }


def _identifier(value: Any, entities: EntityIndex) -> Any:
    if isinstance(value, list):
        return [_identifier(item, entities) if isinstance(item, str) else item for item in value]
    if not isinstance(value, str):
        return value
    links = [link for link in entities.link(value) if link.score >= MIN_LINK_SCORE]
    if not links or any(str(link.entity.id) == value for link in links):
        return value
    # `skills-42` mentions the thing called Skills, and may well be the id of another.
    best = links[0].entity
    is_name = " " in value or value.isalpha() or value.casefold() in map(str.casefold, best.names)
    return best.id if is_name else value
