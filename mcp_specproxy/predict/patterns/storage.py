"""Keeping what the pattern predictor learns: one row for each table of its knowledge."""

import json
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from weakref import WeakValueDictionary

import sqlalchemy as sa

from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.predict.patterns.export import combined, value_free
from mcp_specproxy.predict.patterns.knowledge import MAX_ROWS, Knowledge, Rows, TableName
from mcp_specproxy.predict.patterns.predictor import PatternPredictor
from mcp_specproxy.store.database import lock_transaction, metadata

# No tenant can have this name.
COMMON_SCOPE = "*shared"

patterns = sa.Table(
    "patterns",
    metadata,
    sa.Column("scope", sa.String, primary_key=True),
    sa.Column("server", sa.String, primary_key=True),
    sa.Column("kind", sa.String, primary_key=True),
    sa.Column("name", sa.String, primary_key=True),
    sa.Column("rows", sa.Text, nullable=False),
    sa.Column("size", sa.Integer, nullable=False),
    sa.Column("updated_at", sa.Float, nullable=False),
)

# Sessions of one process that use the same server share one copy, for as long as any of them lasts.
_loaded: "WeakValueDictionary[PatternStore, Knowledge]" = WeakValueDictionary()
_loading = threading.Lock()


def open_patterns(
    database: sa.Engine | None,
    scope: str,
    server: str,
    *,
    share: bool = False,
    keeps_values: bool = False,
    user: str = "",
    policy: Callable[[], Policy] | None = None,
) -> PatternPredictor:
    """A predictor for one session, which starts from what is stored. Without a database it keeps nothing.

    With `share`, the scope takes value-free patterns from, and gives them to, the other scopes that share.
    """
    if database is None:
        return PatternPredictor(server, Knowledge(keeps_values=keeps_values), user=user, policy=policy)
    store = PatternStore(database, scope, server, share, keeps_values)
    with _loading:
        knowledge = _loaded.get(store)
        if knowledge is None:
            if share:
                store.absorb(store.common.tables())
            knowledge = store.load()
            _loaded[store] = knowledge
    return PatternPredictor(server, knowledge, store.save, user=user, policy=policy)


def stored_servers(database: sa.Engine, scope: str) -> list[str]:
    """The names of the servers that have patterns in this scope."""
    query = sa.select(patterns.c.server).where(patterns.c.scope == scope).distinct().order_by("server")
    with database.connect() as connection:
        return list(connection.scalars(query))


@dataclass(frozen=True)
class PatternStore:
    """The stored patterns of one server in one scope."""

    database: sa.Engine
    scope: str
    server: str
    share: bool = False
    keeps_values: bool = False
    """Whether values that may be personal are stored as text."""

    @property
    def common(self) -> "PatternStore":
        """The same server's patterns in the scope that sharing tenants have in common."""
        return PatternStore(self.database, COMMON_SCOPE, self.server)

    def tables(self) -> dict[TableName, Rows]:
        with self.database.connect() as connection:
            return self._read(connection)

    def load(self) -> Knowledge:
        return Knowledge(self.tables(), keeps_values=self.keeps_values)

    def save(self, knowledge: Knowledge) -> None:
        """Add what was learned since the last time to the store, and take up what others added to it."""
        changed = knowledge.changed()
        merged = self._update(changed, knowledge.merged_into)
        try:
            if self.share:
                self.common._update(
                    changed, lambda table, rows: value_free(table, knowledge.merged_into(table, rows))
                )
        finally:
            knowledge.adopt(merged)

    def absorb(self, tables: Mapping[TableName, Rows]) -> None:
        """Merge tables from elsewhere, such as an import, into the stored ones."""
        self._update(list(tables), lambda table, rows: combined(table, rows, tables[table]))

    def _update(
        self, tables: list[TableName], change: Callable[[TableName, Rows], Rows]
    ) -> dict[TableName, Rows]:
        """Apply a change to each table's stored rows in one transaction, and return the new rows."""
        if not tables:
            return {}
        with self.database.begin() as connection:
            self._lock(connection)
            stored = self._read(connection, patterns.c.name.in_({name for _, name in tables}))
            updated = {table: change(table, stored.get(table, {})) for table in tables}
            self._write(connection, updated)
        return updated

    def forget(self) -> None:
        with self.database.begin() as connection:
            self._lock(connection)
            connection.execute(patterns.delete().where(self._own))

    @property
    def _own(self) -> sa.ColumnElement[bool]:
        return (patterns.c.scope == self.scope) & (patterns.c.server == self.server)

    def _lock(self, connection: sa.Connection) -> None:
        lock_transaction(connection, zlib.crc32(json.dumps([self.scope, self.server]).encode()))

    def _read(self, connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> dict[TableName, Rows]:
        query = sa.select(patterns.c.kind, patterns.c.name, patterns.c.rows).where(self._own, *conditions)
        return {(kind, name): json.loads(rows) for kind, name, rows in connection.execute(query)}

    def _write(self, connection: sa.Connection, tables: Mapping[TableName, Rows]) -> None:
        self._delete(connection, list(tables))
        shared = {"scope": self.scope, "server": self.server, "updated_at": time.time()}
        connection.execute(
            patterns.insert(),
            [
                shared | {"kind": kind, "name": name, "rows": json.dumps(rows), "size": len(rows) + 1}
                for (kind, name), rows in tables.items()
            ],
        )
        excess = (connection.scalar(sa.select(sa.func.sum(patterns.c.size)).where(self._own)) or 0) - MAX_ROWS
        if excess > 0:
            self._drop_oldest(connection, excess)

    def _drop_oldest(self, connection: sa.Connection, excess: int) -> None:
        columns = patterns.c
        query = sa.select(columns.kind, columns.name, columns.size).where(self._own)
        dropped = []
        # Among tables of one age, the longer name is the more particular one.
        for kind, name, size in connection.execute(
            query.order_by(columns.updated_at, sa.func.length(columns.name).desc())
        ).all():
            if excess > 0:
                dropped.append((kind, name))
                excess -= size
        self._delete(connection, dropped)

    def _delete(self, connection: sa.Connection, tables: list[TableName]) -> None:
        named = (patterns.c.kind == sa.bindparam("its_kind")) & (patterns.c.name == sa.bindparam("its_name"))
        names = [{"its_kind": kind, "its_name": name} for kind, name in tables]
        connection.execute(patterns.delete().where(self._own, named), names)
