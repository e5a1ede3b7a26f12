"""An index of the named things that a session has seen, which finds their ids from text."""

import json
import re
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

# A session's index holds a few megabytes at most; the entity seen longest ago goes first.
MAX_ENTITIES = 5000
MAX_NAMES = 8
MAX_NAME_CHARS = 200
# Reading a result or a prompt costs bounded time, whatever its size.
MAX_JSON_CHARS = 2_000_000
MAX_VALUES_READ = 50_000
MAX_PROMPT_WORDS = 1500
MAX_NAME_WORDS = 8
# Out of 100. One wrong letter in five passes; unrelated words of one length rarely do.
MIN_SIMILARITY = 80
# Among shorter words, one letter's difference is usually another word.
MIN_MISSPELT_CHARS = 5

_WORD = re.compile(r"[^\W_]+")
_CAMEL_JOINT = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NAME_FIELDS = (
    "name",
    "title",
    "display_name",
    "displayName",
    "full_name",
    "label",
    "login",
    "slug",
    "aliases",
)
_KIND_FIELDS = ("object", "type", "kind")

EntityId = str | int


@dataclass(frozen=True, slots=True)
class Entity:
    """A thing with an id and a name, such as a page or a project."""

    id: EntityId
    """As the server spells it."""
    names: tuple[str, ...]
    """The name, then its aliases."""
    kind: str | None = None
    """What the server calls this sort of thing, such as `database`; or the alias table's name."""


@dataclass(frozen=True, slots=True)
class Link:
    """An entity that a text may mean, and how well it matches."""

    entity: Entity
    score: float
    """In (0, 1]; 1 where the words are the same."""


class EntityIndex:
    """Finds entities by name, among those seen in results or declared as aliases. Thread-safe.

    `link` and `mentions` are loose: they are for guessing, where a mistake wastes a call. `resolve` is
    strict: it is for matching.
    """

    def __init__(self, aliases: Mapping[str, Mapping[Any, Iterable[str]]] | None = None) -> None:
        """`aliases` maps a kind to a table of ids and their names. Those are never forgotten."""
        self._declared = [
            Entity(identifier, tuple(names), kind)
            for kind, table in (aliases or {}).items()
            for identifier, names in table.items()
        ]
        self._seen: dict[tuple[str | None, EntityId], Entity] = {}
        self._seen_since_write: set[tuple[str | None, EntityId]] = set()
        self._nothing_dropped = True
        self._by_words: dict[str, list[Entity]] | None = None
        self._known: tuple[Entity, ...] = ()
        self._ids: set[EntityId] = set()
        self._lock = threading.Lock()

    def add(self, identifier: EntityId, names: Iterable[str], kind: str | None = None) -> None:
        """Record an entity as it is now: names that it had before no longer lead to it."""
        kept = tuple(dict.fromkeys(name for name in names if 0 < len(name) <= MAX_NAME_CHARS))[:MAX_NAMES]
        if not kept:
            return
        entity = Entity(identifier, kept, kind)
        with self._lock:
            if self._seen.pop((kind, identifier), None) != entity:
                self._by_words = None
            self._seen[kind, identifier] = entity
            self._seen_since_write.add((kind, identifier))
            if len(self._seen) > MAX_ENTITIES:
                oldest = next(iter(self._seen))
                del self._seen[oldest]
                self._seen_since_write.discard(oldest)
                self._nothing_dropped = False

    def doubt(self) -> None:
        """Stop resolving each name until a result shows it again, as a write may have renamed anything."""
        with self._lock:
            self._seen_since_write.clear()

    def observe(self, value: Any, *, is_whole: bool = True) -> None:
        """Add every record with an id and a name in a tool's result, or any JSON; JSON in strings too.

        If the value is not the whole result, the rest may hold a namesake of any entity.
        """
        if not is_whole:
            self._nothing_dropped = False
        queue = [value]
        for count, item in enumerate(queue):
            if count == MAX_VALUES_READ:
                self._nothing_dropped = False
                return
            if isinstance(item, dict):
                if found := _entity_fields(item):
                    self.add(*found)
                item = list(item.values())
            if isinstance(item, list):
                queue += [part for part in item if isinstance(part, dict | list) or _looks_like_json(part)]
            elif _looks_like_json(item):
                queue.append(self._parse(item))

    def _parse(self, text: str) -> Any:
        if len(text) > MAX_JSON_CHARS:
            self._nothing_dropped = False
            return None
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return None

    def known(self) -> Sequence[Entity]:
        """Every entity, declared or seen. The same object is returned until they change."""
        self._index()
        return self._known

    def resolve(self, name: str, kind: str | None = None) -> EntityId | None:
        """The id of the one entity with exactly this name, or None where there is any doubt.

        Another entity whose name differs only in case or punctuation is a doubt; so is an id that is spelt
        like the name, and so is a namesake that the index may have dropped.
        """
        namesakes = [entity for entity in self._index().get(_words(name), ()) if kind in (None, entity.kind)]
        declared = [entity for entity in namesakes if entity in self._declared]
        seen = [entity for entity in namesakes if entity not in declared]
        rivals = declared + seen
        if len({str(entity.id) for entity in rivals}) != 1 or not (declared or self._nothing_dropped):
            return None
        with self._lock:
            if name in self._ids:
                return None
            certain = declared + [
                entity for entity in seen if (entity.kind, entity.id) in self._seen_since_write
            ]
        return rivals[0].id if any(name in entity.names for entity in certain) else None

    def link(self, name: str, kind: str | None = None, limit: int = 3) -> list[Link]:
        """The entities that a loosely spelt name may mean, best first."""
        index = self._index()
        links = self._named_in(name, index)
        links += [
            Link(e, score) for words, score in _similar(_words(name), list(index)) for e in index[words]
        ]
        return _best(link for link in links if kind in (None, link.entity.kind))[:limit]

    def mentions(self, text: str) -> list[Link]:
        """The entities that a prompt names, such as "the skills database", best first."""
        return _best(self._named_in(text, self._index()))

    def _named_in(self, text: str, index: dict[str, list[Entity]]) -> list[Link]:
        """Link each name in the index to the phrase of the text that is most like it."""
        words = _words(text[: MAX_PROMPT_WORDS * 20]).split()[:MAX_PROMPT_WORDS]
        by_length: dict[int, list[str]] = {}
        for name in index:
            by_length.setdefault(name.count(" ") + 1, []).append(name)
        links = []
        for length, names in by_length.items():
            if length > MAX_NAME_WORDS:
                continue
            starts = reversed(range(len(words) - length + 1))
            phrases = {" ".join(words[start : start + length]): start for start in starts}
            choices = list(phrases)
            for name in names:
                matches = [(name, 1.0)] if name in phrases else _similar(name, choices, limit=1)
                for phrase, score in matches:
                    start = phrases[phrase]
                    beside = words[max(start - 1, 0) : start + length + 1]
                    for entity in index[name]:
                        links.append(Link(entity, score * _kind_weight(entity, beside, index[name])))
        return links

    def _index(self) -> dict[str, list[Entity]]:
        with self._lock:
            if self._by_words is None:
                self._by_words = {}
                self._ids = set()
                self._known = (*self._declared, *reversed(self._seen.values()))
                for entity in self._known:
                    self._ids.add(entity.id)
                    for words in dict.fromkeys(filter(None, map(_words, entity.names))):
                        self._by_words.setdefault(words, []).append(entity)
            return self._by_words


def _words(text: str) -> str:
    return " ".join(_WORD.findall(_CAMEL_JOINT.sub(" ", text).casefold()))


def _similar(words: str, choices: list[str], limit: int = 5) -> Iterator[tuple[str, float]]:
    """Yield the choices that are spelt nearly like the words and have the same numbers, with scores."""
    if len(words) < MIN_MISSPELT_CHARS:
        yield from ((choice, 1.0) for choice in choices if choice == words)
        return
    from rapidfuzz import fuzz, process

    digits = re.findall(r"\d+", words)
    for choice, score, _ in process.extract(
        words, choices, scorer=fuzz.ratio, score_cutoff=MIN_SIMILARITY, limit=limit
    ):
        if re.findall(r"\d+", choice) == digits:
            yield choice, score / 100


def _kind_weight(entity: Entity, beside: list[str], namesakes: list[Entity]) -> float:
    """Lower a link's score if the words beside it name another entity's kind, as in "skills database"."""
    return 0.9 if entity.kind not in beside and any(other.kind in beside for other in namesakes) else 1.0


def _best(links: Iterable[Link]) -> list[Link]:
    best: dict[Entity, Link] = {}
    for link in sorted(links, key=lambda link: (-link.score, -len(link.entity.names[0]))):
        best.setdefault(link.entity, link)
    return list(best.values())


def _looks_like_json(value: Any) -> bool:
    return isinstance(value, str) and value[:64].lstrip().startswith(("{", "["))


def _entity_fields(record: dict[str, Any]) -> tuple[EntityId, list[str], str | None] | None:
    """The id, names and kind of a record that describes one thing."""
    kind = next((record[f] for f in _KIND_FIELDS if isinstance(record.get(f), str)), None)
    field: str | None = next((f for f in ("id", "uuid") if f in record), None)
    if field is None:
        # With several such fields, nothing says which one the name belongs to.
        fields = [f for f in record if f.endswith(("_id", "Id"))]
        if len(fields) != 1:
            return None
        field = fields[0]
        kind = field[:-2].rstrip("_")
    identifier = record[field]
    if isinstance(identifier, bool) or not isinstance(identifier, str | int):
        return None
    holders = [record]
    # Typed records keep their name in a property of the type `title`, or under the name of their type.
    if isinstance(record.get("properties"), dict):
        holders += [
            p for p in record["properties"].values() if isinstance(p, dict) and p.get("type") == "title"
        ]
    if isinstance(record.get("type"), str) and isinstance(record.get(record["type"]), dict):
        holders.append(record[record["type"]])
    names = [name for holder in holders for f in _NAME_FIELDS for name in _names(holder.get(f))]
    return (identifier, names, kind) if names and len(str(identifier)) <= MAX_NAME_CHARS else None


def _names(value: Any) -> list[str]:
    """The names in a field, which holds text, a list of alternatives, or rich text in runs."""
    if not isinstance(value, list):
        return [value] if isinstance(value, str) else []
    runs = [run.get("plain_text") for run in value if isinstance(run, dict)]
    whole = "".join(run for run in runs if isinstance(run, str))
    return [whole] if whole else [name for name in value if isinstance(name, str)]
