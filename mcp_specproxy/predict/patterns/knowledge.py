"""What has been learned about one server across sessions: weights, counts and literal values."""

import hashlib
import threading
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

from mcp_specproxy.predict.patterns.weights import Weights, merge_weight, trim_weights

TableName: TypeAlias = tuple[str, str]
"""A table's kind (`weights`, `counts` or `literals`) and its name."""
Rows: TypeAlias = dict[str, Any]

MAX_LITERALS = 80
MAX_LITERAL_CHARS = 300
MAX_CUES = 12
MAX_UNSAVED_USES = 20 * MAX_LITERALS
# A literal's count decays whenever a session first uses another value. It halves in about 140 such uses.
LITERAL_DECAY = 0.995
MIN_LITERAL_SESSIONS = 0.1
# With a renewed token one person seems to be several users, but seldom has this share of all sessions.
COMMON_USERS = 4
COMMON_SHARE = 0.2

MAX_COUNTS = 64
# When a table's counts add up to this they are halved, so that old habits are forgotten.
MAX_TOTAL = 400
MIN_COUNT = 0.1
# For one server, in memory and in the store. In memory a row takes about 200 bytes.
MAX_ROWS = 60_000


@lru_cache(maxsize=2048)
def value_digest(text: str) -> str:
    """A 24-bit digest of a value. Short on purpose: it tells a few dozen apart, but countless share it."""
    return hashlib.blake2s(text.encode(errors="replace"), digest_size=3).hexdigest()


@dataclass(slots=True)
class KnownLiteral:
    """An argument value or template that sessions have used."""

    sessions: float = 0
    """How many sessions used it, decayed."""
    text: str | None = None
    """Kept only once a second session has used it, and only if it may be."""
    cues: list[str] = field(default_factory=list)
    """The `History.cues` at its recent uses."""
    users: list[str] = field(default_factory=list)
    """Short digests of the first few users who gave it. Empty where users cannot be told apart."""

    def is_for(self, user: str, all_sessions: float) -> bool:
        """Whether it may be guessed for this user: it is their own, or a constant that many users give."""
        is_common = len(self.users) >= COMMON_USERS and self.sessions >= COMMON_SHARE * all_sessions
        return not self.users or user in self.users or is_common


@dataclass(frozen=True, slots=True)
class _Use:
    """One use of a literal value. It has the value's `text` only if that may be kept."""

    digest: str
    text: str | None
    cues: tuple[str, ...]
    first_in_session: bool
    user: str


class Knowledge:
    """All that has been learned about one server, and which of it is not yet in the store."""

    def __init__(self, stored: Mapping[TableName, Rows] | None = None, *, keeps_values: bool = False) -> None:
        """Without `keeps_values`, a value that may be personal is remembered only by its digest."""
        self._keeps_values = keeps_values
        self.lock = threading.Lock()
        """Held by whichever session is using this."""
        self.weights = Weights()
        self.counts: dict[str, dict[str, float]] = {}
        self.literals: dict[str, dict[str, KnownLiteral]] = {}
        self._unsaved_counts: dict[str, dict[str, float]] = {}
        self._unsaved_literals: dict[str, list[_Use]] = {}
        self.adopt(stored or {})

    def counted(self, table: str) -> Mapping[str, float]:
        """A table of counts; empty if there is none."""
        return self.counts.get(table, {})

    def count(self, table: str, name: str, amount: float = 1) -> None:
        _count(self.counts.setdefault(table, {}), name, amount)
        _count(self._unsaved_counts.setdefault(table, {}), name, amount)

    def literals_for(self, table: str, user: str) -> list[KnownLiteral]:
        """Those of a table's literals that may be guessed for this user."""
        known = self.literals.get(table, {}).values()
        sessions = sum(literal.sessions for literal in known)
        return [literal for literal in known if literal.is_for(user, sessions)]

    def note(
        self,
        table: str,
        text: str,
        cues: tuple[str, ...],
        first_in_session: bool,
        user: str = "",
        *,
        is_impersonal: bool = False,
    ) -> None:
        """Record one use of a literal value."""
        kept = text if self._keeps_values or is_impersonal else None
        use = _Use(value_digest(text), kept, cues, first_in_session, user)
        _record_literal(self.literals.setdefault(table, {}), use)
        uses = self._unsaved_literals.setdefault(table, [])
        uses.append(use)
        del uses[:-MAX_UNSAVED_USES]

    def changed(self) -> list[TableName]:
        """The tables that differ from the store."""
        parts: dict[str, Mapping[str, object]] = {
            "weights": self.weights.last_saved,
            "counts": self._unsaved_counts,
            "literals": self._unsaved_literals,
        }
        return sorted((kind, name) for kind, tables in parts.items() for name in tables if tables[name])

    def merged_into(self, table: TableName, stored: Rows) -> Rows:
        """Apply the unsaved changes of one table to its stored rows, which others may have changed."""
        kind, name = table
        if kind == "weights":
            now = self.weights.tables[name]
            for feature, before in self.weights.last_saved[name].items():
                mean, precision = merge_weight(stored.get(feature), before, now[feature])
                stored[feature] = (round(mean, 4), round(precision, 4))
            return trim_weights(stored)
        if kind == "counts":
            for counted, amount in self._unsaved_counts[name].items():
                _count(stored, counted, amount)
            return stored
        known = _literals_from_rows(stored)
        for use in self._unsaved_literals[name]:
            _record_literal(known, use)
        return _literal_rows(known)

    def adopt(self, stored: Mapping[TableName, Rows]) -> None:
        """Replace these tables with their stored rows, and count them as saved."""
        for (kind, name), rows in stored.items():
            if kind == "weights":
                self.weights.put(name, {feature: (row[0], row[1]) for feature, row in rows.items()})
            elif kind == "counts":
                self.counts[name] = dict(rows)
                self._unsaved_counts.pop(name, None)
            else:
                self.literals[name] = _literals_from_rows(rows)
                self._unsaved_literals.pop(name, None)

    def shrink(self) -> None:
        """Drop the tables of weights that were used longest ago, if there are too many weights."""
        tables = self.weights.tables
        excess = sum(map(len, tables.values())) - MAX_ROWS
        while excess > 0:
            oldest = next(iter(tables))
            excess -= len(tables[oldest])
            self.weights.put(oldest, None)


def _record_literal(table: dict[str, KnownLiteral], use: _Use) -> None:
    """Record one use of a value in a table of literals, whose keys are digests."""
    literal = table.pop(use.digest, None) or KnownLiteral()
    if literal.users or (use.user and literal.text is None):
        earlier = literal.users
        if not earlier and literal.sessions:
            # Its earlier uses were by a user with no name.
            earlier = [""]
        literal.users = list(dict.fromkeys([*earlier, use.user]))[:COMMON_USERS]
    if use.first_in_session:
        if literal.sessions and use.text is not None:
            literal.text = use.text
        literal.sessions += 1
        for other, older in list(table.items()):
            older.sessions *= LITERAL_DECAY
            if older.sessions < MIN_LITERAL_SESSIONS:
                del table[other]
    literal.cues = list(dict.fromkeys([*filter(None, use.cues), *literal.cues]))[:MAX_CUES]
    if len(table) >= MAX_LITERALS:
        del table[min(table, key=lambda other: table[other].sessions)]
    table[use.digest] = literal


def _literals_from_rows(rows: Rows) -> dict[str, KnownLiteral]:
    return {name: KnownLiteral(*row) for name, row in rows.items()}


def _literal_rows(table: dict[str, KnownLiteral]) -> Rows:
    """A table of literals as it is stored. A row has a fourth field only if it has users."""
    return {
        name: astuple(literal) if literal.users else astuple(literal)[:3] for name, literal in table.items()
    }


def _count(table: dict[str, float], name: str, amount: float) -> None:
    """Add to a count. A full table drops its smallest count, and a large total is halved."""
    if name not in table and len(table) >= MAX_COUNTS:
        del table[min(table, key=table.__getitem__)]
    table[name] = table.get(name, 0) + amount
    if sum(table.values()) > MAX_TOTAL:
        halved = {other: count / 2 for other, count in table.items() if count >= 2 * MIN_COUNT}
        table.clear()
        table.update(halved)
