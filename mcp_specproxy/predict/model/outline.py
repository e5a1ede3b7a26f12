"""Choosing the fields of a large JSON value that a model is shown: a little of every record comes first."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeAlias

from mcp_specproxy.predict.patterns.text import name_words

Path: TypeAlias = tuple[str | int, ...]

# Details may fill this share of the room. The rest is used only to name more records.
DETAIL_SHARE = 0.4
# Among many fields or lines, a longer one is prose rather than an id, a path or a URL.
MAX_FIELD_BYTES = 200
# No field takes fewer bytes than this, which bounds how many need to be tried.
MIN_FIELD_BYTES = 4
# A longer value is no state or type, so once is enough.
MAX_CATEGORY_CHARS = 20

_LABEL_WORDS = frozenset({"title", "name", "subject", "summary", "message", "label", "text", "content"})
_CATEGORY_WORDS = frozenset({"type", "kind", "object", "state", "status"})
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d\S*")
_OPAQUE = re.compile(r"(?=.*\d)[\w=+/%-]{16,}")
_URL = re.compile(r"[\w+]+://\S+")


@dataclass(frozen=True)
class _Field:
    """A string, number or flag, and the way to it."""

    path: Path
    value: Any

    @cached_property
    def keys(self) -> tuple[str, ...]:
        """Its path without the places in lists, which is the same in each record."""
        return tuple(step for step in self.path if isinstance(step, str))

    @cached_property
    def record(self) -> Path:
        """The path of the item that holds it in the outermost list; empty if it is in no list."""
        for length, step in enumerate(self.path, 1):
            if isinstance(step, int):
                return self.path[:length]
        return ()

    @property
    def words(self) -> tuple[str, ...]:
        return name_words(self.keys[-1]) if self.keys else ()


class Outline:
    """A value's fields, in the order in which they are given room.

    First come those that tell each record from the others: its id, its title, its type, and flags that are
    set. Details follow, the shallow ones first. Empty fields, timestamps and repeated values are left out,
    and so are URLs unless a tool takes one.
    """

    def __init__(
        self, value: Any, wanted: frozenset[str], limit: int, shorten: Callable[[str, int], str]
    ) -> None:
        """`wanted` has the words of the parameters' names. `shorten` fits a string into so many bytes."""
        self._wanted = wanted
        self._limit = limit
        fields = self._informative(list(_fields(value, ())))
        texts = sum(isinstance(field.value, str) and len(field.value) > MAX_FIELD_BYTES for field in fields)
        room = max(MAX_FIELD_BYTES, int(limit * DETAIL_SHARE / (texts + 1)))
        self._shorten = cache(lambda text: shorten(text, min(room, limit // 2)))
        self._places = {field.path: place for place, field in enumerate(fields)}
        records: dict[Path, list[_Field]] = defaultdict(list)
        for field in fields:
            records[field.record].append(field)
        headings = sorted(map(self._heading, records.values()), key=_precedence)
        self._headings = [field for heading in headings for field in heading]
        shown = {field.path for field in self._headings}
        details = [field for field in fields if field.path not in shown and not self._is_opaque(field)]
        self._details = sorted(details, key=lambda field: (bool(field.record), len(field.path)))

    def fitted(self, size: Callable[[Any], int]) -> Any:
        """The value with as many fields as fit into the limit, as `size` measures it."""
        limit = self._limit
        fields = [*self._headings, *self._details][: limit // MIN_FIELD_BYTES]

        def size_with(count: int) -> int:
            return size(self._assembled(fields[:count]))

        headings = min(len(self._headings), len(fields))
        room = min(limit, max(size_with(headings), limit * DETAIL_SHARE))
        count = bisect_right(range(1, len(fields) + 1), room, key=size_with)
        return self._assembled(fields[:count])

    def _informative(self, fields: Sequence[_Field]) -> list[_Field]:
        values: dict[tuple[str, ...], set[Any]] = defaultdict(set)
        for field in fields:
            values[field.keys].add(field.value)
        seen = set()
        kept = []
        for field in fields:
            is_category = len(values[field.keys]) > 1 and len(str(field.value)) <= MAX_CATEGORY_CHARS
            if not self._is_noise(field) and (is_category or (field.keys, field.value) not in seen):
                seen.add((field.keys, field.value))
                kept.append(field)
        return kept

    def _is_noise(self, field: _Field) -> bool:
        value = field.value
        if not isinstance(value, str):
            return value is None or value is False
        if _URL.fullmatch(value):
            return "url" not in self._wanted
        return not value or _TIMESTAMP.fullmatch(value) is not None

    def _is_opaque(self, field: _Field) -> bool:
        """Whether it is a token that no parameter seems to take, such as a `node_id`."""
        is_token = isinstance(field.value, str) and _OPAQUE.fullmatch(field.value) is not None
        is_own = len(field.keys) == 1 or field.words != ("id",)
        is_wanted = self._wanted.issuperset(field.words) or "next" in field.words
        return is_token and not (is_own and is_wanted)

    def _heading(self, record: Sequence[_Field]) -> list[_Field]:
        """The fields that tell a record from the others."""
        top = min(len(field.keys) for field in record)
        heading = [field for field in record if len(field.keys) == top and self._is_telling(field)]
        labels = [field for field in record if _LABEL_WORDS.intersection(field.words[-1:])]
        label = min(labels, key=lambda field: ("title" not in field.keys, len(field.keys)), default=None)
        if label and label not in heading:
            heading.append(label)
        return heading or [record[0]]

    def _is_telling(self, field: _Field) -> bool:
        if field.value is True or field.words == ("id",):
            return True
        is_prose = isinstance(field.value, str) and field.value.count(" ") > 2
        return not is_prose and (self._wanted | _CATEGORY_WORDS).issuperset(field.words)

    def _assembled(self, fields: Sequence[_Field]) -> Any:
        """These fields, nested and ordered as they were."""
        root: dict[str | int, Any] = {}
        for field in sorted(fields, key=lambda field: self._places[field.path]):
            *way, last = ("", *field.path)
            node = root
            for step in way:
                node = node.setdefault(step, {})
            node[last] = self._shorten(field.value) if isinstance(field.value, str) else field.value
        return _as_json(root.get("", {}))


def _fields(value: Any, path: Path) -> Iterator[_Field]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _fields(item, (*path, step))
    else:
        yield _Field(path, value)


def _precedence(heading: Sequence[_Field]) -> tuple[bool, bool, int]:
    """Fields outside lists go first, then records with a flag set, such as that they have children."""
    record = heading[0].record
    if not record:
        return False, False, 0
    return True, not any(field.value is True for field in heading), int(record[-1])


def _as_json(node: Any, *, is_in_record: bool = False) -> Any:
    """Turn numbered keys back into lists. In a record, wrappers around a single value are left out."""
    if not isinstance(node, dict):
        return node
    is_list = any(isinstance(step, int) for step in node)
    parts = {step: _as_json(part, is_in_record=is_in_record or is_list) for step, part in node.items()}
    if is_list:
        items = list(parts.values())
        return items[0] if is_in_record and len(items) == 1 else items
    if is_in_record:
        return {name: _unwrapped(part) for name, part in parts.items()}
    return parts


def _unwrapped(part: Any) -> Any:
    while isinstance(part, dict) and len(part) == 1:
        [part] = part.values()
    return part
