"""Reading a result, call or prompt into columns: lists of values that were found at the same path."""

import re
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Literal
from urllib.parse import urljoin

from mcp_specproxy.calls import JsonObject, as_list, as_object
from mcp_specproxy.predict.patterns import documents
from mcp_specproxy.predict.patterns.documents import MAX_ITEMS
from mcp_specproxy.predict.patterns.text import (
    TextSpan,
    form_of,
    name_words,
    prompt_spans,
    spaced_words,
    text_of,
    word_digest,
)

MAX_PROMPT_CHARS = 8000
MAX_KEPT_CHARS = 16_000
MAX_COUNTS_KEPT = 2000

# Results are read breadth first, so these limits cut off the deep and the late parts of a large result.
MAX_NODES = 2500
MAX_FIELDS = 60
MAX_COLUMNS = 150
MAX_VALUE_CHARS = 1000
# Prose inside JSON is searched for links and ids too, but less of it.
MAX_INNER_TEXT_CHARS = 2500
MAX_CATEGORIES = 10
MAX_LABELS = 24

_FIELD_NAME = re.compile(r"[_@$]?[a-z]+(?:[_-]?[A-Za-z][a-z]*){0,4}|[A-Z][a-z]*(?:[A-Z][a-z]*){0,3}|#\w{4}")
_CATEGORY = re.compile(r"[A-Za-z_-]{1,24}|[a-z_]{1,20}\d|0")
_RELATIVE_KEYS = ("line", "name", "paths", "links")

Kind = Literal["result", "argument", "prompt"]


class PromptText:
    """The text of a session's prompts, searchable by word. Immutable: each prompt makes a new one."""

    def __init__(self, last: str = "", earlier: "PromptText | None" = None) -> None:
        self.last = spaced_words(last[:MAX_PROMPT_CHARS])
        self.text: str = f"{self.last}|{earlier.text}"[:MAX_KEPT_CHARS] if earlier else ""
        self._counts = {"  ": 0}

    @cached_property
    def last_words(self) -> frozenset[str]:
        return _stems(self.last)

    @cached_property
    def words(self) -> frozenset[str]:
        return _stems(self.text)

    def count_mentions(self, words: str) -> int:
        """How often the user wrote this phrase, which is in the form of `spaced_words`."""
        if not self.text:
            return 0
        if words not in self._counts:
            if len(self._counts) > MAX_COUNTS_KEPT:
                self._counts = {"  ": 0}
            self._counts[words] = self.text.count(words)
        return self._counts[words]


def _stems(text: str) -> frozenset[str]:
    return frozenset(stem for word in set(text.split()) for stem in name_words(word))


@lru_cache(maxsize=4096)
def field_name(key: str) -> str:
    """A key as it appears in a path: itself, or `*` if it looks like data, such as an id."""
    return key if len(key) <= 32 and _FIELD_NAME.fullmatch(key) else "*"


class SourceRecord:
    """The JSON object in which a value was found. Its other fields describe that value."""

    def __init__(self, data: JsonObject) -> None:
        self.data = data

    @cached_property
    def fields(self) -> dict[str, str]:
        """The scalar fields, as text."""
        return {
            field_name(key): text_of(value)
            for key, value in islice(self.data.items(), MAX_FIELDS)
            if not isinstance(value, dict | list)
        }

    @cached_property
    def categories(self) -> dict[str, str]:
        """The fields that say what sort of record this is: flags, types and states."""
        found = ((key, text) for key, text in self.fields.items() if _CATEGORY.fullmatch(text))
        return dict(islice(found, MAX_CATEGORIES))

    @cached_property
    def category_features(self) -> list[str]:
        """A feature for each category, with the value as a digest unless it is a flag."""
        return [
            f"{key}={text if text in ('true', 'false', 'null', '0') else word_digest(text)}"
            for key, text in self.categories.items()
        ]

    @cached_property
    def type_words(self) -> frozenset[str]:
        """The words in the categories and, in a prompt, those around the value."""
        texts = [*self.categories.values(), self.fields.get("lead", "")]
        return frozenset(word for text in texts for word in name_words(text))

    @cached_property
    def labels(self) -> dict[str, str]:
        """The short texts in the record by which a person might name it, each mapped to its key."""
        found: dict[str, str] = {}
        queue: list[tuple[str, Any]] = list(islice(self.data.items(), MAX_FIELDS))
        for key, value in islice(queue, 2 * MAX_FIELDS):
            if isinstance(value, dict):
                queue += islice(value.items(), MAX_FIELDS)
            elif isinstance(value, list) and len(value) <= 2:
                queue += [(key, item) for item in value]
            elif isinstance(value, str) and 2 < len(value) <= 80 and len(found) < MAX_LABELS:
                found.setdefault(spaced_words(value), field_name(key))
        found.pop("  ", None)
        return found


@dataclass(slots=True, eq=False)
class Column:
    """The values at one path of one result, call or prompt, such as every `orders[].id`."""

    kind: Kind
    origin: str
    """The tool that took or returned the values."""
    path: str
    """The kind, then the last two keys on the way to the values: `result orders.id`."""
    clock: int
    arguments: dict[str, str]
    """The arguments of the call that the values belong to."""
    argument_labels: frozenset[str]
    """Those arguments in the form of `SourceRecord.labels`."""
    values: dict[str, SourceRecord] = field(default_factory=dict)
    prompt_number: int = 0
    """How many prompts the session had had when these values came."""


class ColumnReader:
    """Collects the columns of one call's arguments, one result or one prompt."""

    def __init__(
        self, kind: Kind, origin: str, clock: int, arguments: dict[str, str], vocabulary: frozenset[str]
    ) -> None:
        self._kind: Kind = kind
        self._origin = origin
        self._clock = clock
        self._arguments = arguments
        self._asked = frozenset(spaced_words(text) for text in arguments.values() if form_of(text) != "uuid")
        self._vocabulary = vocabulary
        self._text_room = MAX_INNER_TEXT_CHARS
        self.columns: dict[str, Column] = {}
        self.documents: list[Any] = []
        self.records: list[SourceRecord] = []
        self.top = SourceRecord({})
        self.longest_list = 0
        self.size = 0
        """Roughly how many characters the columns keep alive."""

    def read_result(self, result: JsonObject) -> None:
        """Add the columns of a `tools/call` result: its structured content, texts and resources."""
        found = []
        if result.get("structuredContent"):
            found.append(documents.truncated_copy(result["structuredContent"]))
        room = documents.MAX_JSON_CHARS
        for block in as_list(result.get("content"))[:MAX_ITEMS]:
            block = as_object(block)
            body = as_object(block.get("resource", block))
            text = body.get("text")
            if isinstance(text, str):
                if room > 0:
                    found.append(self._parse_text(text[:room]))
                room -= max(len(text), documents.MAX_TEXT_CHARS // 4)
            elif "uri" in body:
                found.append({key: body[key] for key in ("uri", "name", "title") if key in body})
        for document in found:
            if isinstance(document, dict):
                self.top = SourceRecord(document)
        self.documents = [_shortened(document) for document in found]
        self.read(found)
        self._resolve_relative_entries()

    def _parse_text(self, text: str) -> Any:
        self.size += len(text)
        document = documents.parse_embedded(text)
        return documents.parse_lines(text, self._vocabulary) if document is None else document

    def read(self, document: Any) -> None:
        """Add a column for each path in a JSON value, breadth first."""
        queue: deque[tuple[Any, str, str, SourceRecord]] = deque([(document, "", "", SourceRecord({}))])
        room = MAX_NODES
        while queue and room > 0:
            node, above, key, record = queue.popleft()
            if isinstance(node, dict):
                record = SourceRecord(node)
                self.records.append(record)
                items = []
                keyed = _is_keyed_by_data(node)
                for name, value in islice(node.items(), MAX_FIELDS):
                    inner_key = "*" if keyed else field_name(name)
                    items.append((value, key, inner_key))
                    if inner_key == "*":
                        self._add(
                            f"{key}.key", name, SourceRecord(value) if isinstance(value, dict) else record
                        )
            elif isinstance(node, list):
                items = [(item, above, key) for item in node[:MAX_ITEMS]]
                if key and node and all(isinstance(item, str) for item in node[:MAX_ITEMS]):
                    self._add(f"{key}.all", text_of(node[:MAX_ITEMS]), record)
                if node is not document:
                    self.longest_list = max(self.longest_list, len(node))
            else:
                items = [(node, above, key)]
            room -= len(items)
            for value, above, key in items:
                if isinstance(value, dict | list):
                    queue.append((value, above, key, record))
                elif value is not None and not isinstance(value, bool):
                    self._add(f"{above}.{key}" if above else key, text_of(value), record)
                    if inner := self._parse_inner(key, value):
                        queue.append((inner, above, key, record))

    def _parse_inner(self, key: str, text: Any) -> Any:
        """Parse the JSON or prose inside a value; None if it is no string, or has neither."""
        if not isinstance(text, str) or len(text) <= 8:
            return None
        self.size += len(text)
        document = documents.parse_embedded(text) if text.startswith(("{", "[")) else None
        if document:
            return document
        if self._text_room > 0 and key != "line" and ("\n" in text or (len(text) > 24 and " " in text)):
            text = text[: self._text_room]
            self._text_room -= len(text)
            return documents.parse_lines(text, self._vocabulary)
        return None

    def _add(self, path: str, text: str, record: SourceRecord) -> None:
        column = self.columns.get(path)
        if column is None:
            if len(self.columns) >= MAX_COLUMNS:
                return
            column = Column(
                kind=self._kind,
                origin=self._origin,
                path=f"{self._kind} {path}",
                clock=self._clock,
                arguments=self._arguments,
                argument_labels=self._asked,
            )
            self.columns[path] = column
        if len(text) <= MAX_VALUE_CHARS and len(column.values) < MAX_ITEMS:
            column.values.setdefault(text, record)

    def _resolve_relative_entries(self) -> None:
        """Add full paths and URLs for entries that are relative to the folder or page that was asked for."""
        for name, base in self._arguments.items():
            if not base or form_of(base) == "file" or not {"path", "url"} & set(name_words(name)):
                continue
            for path, column in list(self.columns.items()):
                key = path.rpartition(".")[2]
                if key not in _RELATIVE_KEYS:
                    continue
                for text, record in column.values.items():
                    if resolved := _resolve(base, text, key):
                        self._add(f"{key}.within_{name}", resolved, record)

    def read_prompt(self, text: str, year: str | None) -> None:
        """Add a column for each kind of span in a prompt. A span's record holds its neighbours."""
        text = text[:MAX_PROMPT_CHARS]
        spans = prompt_spans(text, year)
        notable = [span for span in spans if span.kind != "word"]
        neighbours: dict[TextSpan, JsonObject] = {span: {} for span in spans}
        for index, span in enumerate(notable):
            for other in (*notable[index + 1 : index + 5], *reversed(notable[max(index - 4, 0) : index])):
                neighbours[span].setdefault(f"{other.kind}_{_side(other, span)}", other.text)
        for span in spans:
            lead = spaced_words(text[max(span.start - 30, 0) : span.start]).split()[-3:]
            trail = spaced_words(text[span.end : span.end + 20]).split()[:1]
            record = SourceRecord(neighbours[span] | {"lead": " ".join(lead + trail)})
            record.categories = dict(zip(("before", "earlier"), reversed(lead), strict=False))
            record.categories |= dict(zip(("after",), trail, strict=False))
            self._add(span.kind, span.text, record)


def _side(neighbour: TextSpan, span: TextSpan) -> str:
    if neighbour.start > span.start:
        return "after"
    return "before" if neighbour.start < span.start else "in"


def _shortened(document: Any, depth: int = 3) -> Any:
    """Copy a document without the items of its outer lists that are past `MAX_ITEMS`."""
    if isinstance(document, dict) and depth:
        return {key: _shortened(value, depth - 1) for key, value in islice(document.items(), MAX_ITEMS)}
    return document[:MAX_ITEMS] if isinstance(document, list) else document


def _is_keyed_by_data(node: JsonObject) -> bool:
    """Whether an object is a table: its values are records of one shape, and its keys are their names."""
    first = next(iter(node.values()), None)
    return (
        len(node) > 2
        and isinstance(first, dict)
        and all(
            isinstance(value, dict) and value.keys() == first.keys() for value in islice(node.values(), 8)
        )
    )


def _resolve(base: str, entry: str, key: str) -> str | None:
    """An entry of a folder as a full path, or a page's link as a full URL; None for any other."""
    if "://" not in base:
        return None if entry.startswith("/") else f"{base.rstrip('/')}/{entry}"
    try:
        return urljoin(base, entry) if key == "links" else None
    except ValueError:
        return None
