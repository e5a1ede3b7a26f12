"""The `entity` rule, which replaces a name with its entity's id.

It runs before its argument's other rules, wherever it is written among them, and looks names up as those
rules would spell them. So under `case`, "nyc" finds the alias "NYC".
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from specproxy_canonicalizers.entities import Entity, EntityId, EntityIndex
from specproxy_canonicalizers.rules.interface import Context, Rewrite, each_text

# A text is put in an object under this name to keep it from the rules that follow.
EXACTLY = "specproxy/exactly"

_Spellings = dict[str, list[tuple[str, EntityId]]]
"""By the form that the other rules give them: names and ids as they were written, each with its id."""


class EntityRule:
    """The `entity` rule for one argument."""

    def __init__(self, context: Context, kind: str | None = None) -> None:
        self.others: Sequence[Rewrite] = ()
        """The argument's other rules, in their order."""
        self._entities = context.entities or EntityIndex()
        self._kind = kind
        self._rewrite = each_text(self._identify)
        self._cache: tuple[Sequence[Entity], _Spellings] = ((), {})

    def __call__(self, value: Any) -> Any:
        return self._rewrite(value)

    def _identify(self, text: str) -> object:
        """The id that a text certainly means; or else the text."""
        if not self.others:
            found = self._entities.resolve(text, self._kind)
            return text if found is None else found
        meant: EntityId = text
        if not self._is_ambiguous(text):
            ids = (self._entities.resolve(name, self._kind) for name, _ in self._spelt_like(text))
            meant = next((found for found in ids if found is not None), text)
        return {EXACTLY: meant} if isinstance(meant, str) and self._is_ambiguous(meant) else meant

    def _is_ambiguous(self, text: str) -> bool:
        """Whether the other rules would give this text the spelling of two different entities."""
        return len({str(identifier) for _, identifier in self._spelt_like(text)}) > 1

    def _spelt_like(self, text: str) -> list[tuple[str, EntityId]]:
        known = self._entities.known()
        indexed, spellings = self._cache
        if indexed is not known:
            spellings = self._index(known)
            self._cache = known, spellings
        return spellings.get(self._fold(text), [])

    def _index(self, entities: Sequence[Entity]) -> _Spellings:
        spellings: _Spellings = defaultdict(list)
        for entity in entities:
            names = entity.names if self._kind in (None, entity.kind) else ()
            for text in (entity.id, *names):
                if isinstance(text, str):
                    spellings[self._fold(text)].append((text, entity.id))
        return spellings

    def _fold(self, text: str) -> str:
        """The text as the other rules spell it."""
        for rewrite in self.others:
            rewritten = rewrite(text)
            if isinstance(rewritten, str):
                text = rewritten
        return text
