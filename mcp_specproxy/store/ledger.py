"""The ledger: the table of calls and speculations behind `stats`, `log` and `report`.

Its text comes from clients and servers, so it must only ever be shown as text.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any

import sqlalchemy as sa

from mcp_specproxy.config.root import StatisticsSettings
from mcp_specproxy.policy.probation import RETRY_AFTER_S
from mcp_specproxy.store.database import lock_transaction, metadata
from mcp_specproxy.store.entries import HIT, PENDING, Entry
from mcp_specproxy.store.experience import verdicts

LOCK = 0x5EC_9210
MAX_TEXT_CHARS = 2000
AMOUNTS = ("hidden_s", "saved_s", "slowed_s", "unsure_s", "missed_s", "wasted_s", "money", "tokens")
GROUPS = ("shadow", "server", "tool", "kind", "outcome", "mode", "reason", "eligible", "lossy", "predictor")

_TYPES: dict[object, Any] = {bool: sa.Boolean, int: sa.Integer, float: sa.Float}
_NAMES = [field.name for field in fields(Entry)]
ledger = sa.Table(
    "ledger",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    *(sa.Column(field.name, _TYPES.get(field.type, sa.String), nullable=False) for field in fields(Entry)),
    sa.Index("ledger_by_session", "session", "number"),
    sa.Index("ledger_by_time", "started"),
)


@dataclass(frozen=True, slots=True)
class Selection:
    """A filter on the ledger by start time, server and scope (a tenant). The default selects everything."""

    since: float = 0.0
    server: str | None = None
    scope: str | None = None

    def conditions(self, table: sa.Table = ledger) -> Iterator[sa.ColumnElement[bool]]:
        if self.since and table is ledger:
            yield ledger.c.started >= self.since
        if self.server is not None:
            yield sa.func.lower(table.c.server) == sa.func.lower(self.server)
        if self.scope is not None:
            yield table.c.scope == self.scope


def write_entries(database: sa.Engine, entries: Sequence[Entry], retention: StatisticsSettings) -> None:
    """Append entries, and delete those that `retention` no longer keeps.

    A speculation's outcome replaces its pending entry under a new id, so that `log --follow` sees both.
    """
    settled = {
        (entry.session, entry.number)
        for entry in entries
        if entry.kind == "speculation" and entry.outcome != PENDING
    }
    rows = [
        _row(entry)
        for entry in entries
        if entry.outcome != PENDING or (entry.session, entry.number) not in settled
    ]
    with database.begin() as connection:
        # Ids then become visible in their order, which `log --follow` relies on.
        lock_transaction(connection, LOCK)
        if settled:
            pending = sa.delete(ledger).filter_by(
                session=sa.bindparam("s"), number=sa.bindparam("n"), outcome=PENDING
            )
            connection.execute(pending, [{"s": session, "n": number} for session, number in settled])
        connection.execute(sa.insert(ledger), rows)
        newest = connection.scalar(sa.select(sa.func.max(ledger.c.id))) or 0
        connection.execute(sa.delete(ledger).where(ledger.c.id <= newest - retention.max_entries))
        connection.execute(sa.delete(ledger).where(ledger.c.started < time.time() - retention.keep))


def _totals_by(groups: Sequence[sa.ColumnElement[Any]]) -> sa.Select[Any]:
    totals = [sa.func.sum(ledger.c[name]).label(name) for name in AMOUNTS]
    latest = sa.func.max(ledger.c.started).label("latest")
    return sa.select(*groups, sa.func.count().label("entries"), latest, *totals).group_by(*groups)


def grouped_totals(database: sa.Engine, selection: Selection, predictor: str | None = None) -> Sequence[Any]:
    """One row for each combination of `GROUPS` and `day` since the epoch, of all entries or one predictor's.

    It has the number of `entries`, the start of the `latest`, and the sums of `AMOUNTS`.
    """
    day = sa.cast(ledger.c.started, sa.BigInteger) // sa.literal_column("86400", sa.Integer)
    query = _totals_by([*(ledger.c[name] for name in GROUPS), day.label("day")]).where(
        *selection.conditions()
    )
    if predictor is not None:
        query = query.where(ledger.c.predictor == predictor)
    return _fetch(database, query)


def command_totals(database: sa.Engine, selection: Selection) -> Sequence[Any]:
    """As `grouped_totals`, for shell commands and for calls whose miss has a `detail`. The latest last."""
    query = _totals_by([ledger.c[name] for name in (*GROUPS, "command", "detail")])
    wanted = sa.or_(ledger.c.command != "", ledger.c.detail != ""), ~ledger.c.shadow, *selection.conditions()
    return _fetch(database, query.where(*wanted).order_by(sa.func.max(ledger.c.id)))


def hits_of(database: sa.Engine, selection: Selection, predictor: str) -> tuple[int, float]:
    """How many real calls one predictor's speculations have answered, and the seconds that this hid."""
    call = ledger.alias("real_call")
    matched = ledger.join(call, (call.c.session == ledger.c.session) & (call.c.number == ledger.c.partner))
    query = sa.select(sa.func.count(), sa.func.sum(call.c.hidden_s)).select_from(matched)
    wanted = ledger.c.predictor == predictor, call.c.kind == "call", call.c.outcome == HIT
    [(hits, hidden_s)] = _fetch(database, query.where(*wanted, *selection.conditions()))
    return hits, hidden_s or 0.0


def failed_verdicts(database: sa.Engine, selection: Selection) -> Sequence[Sequence[str]]:
    """The server, subject and reason of each failed probation that is still in force."""
    in_force = verdicts.c.failure.is_not(None), verdicts.c.at > time.time() - RETRY_AFTER_S
    query = sa.select(verdicts.c.server, verdicts.c.subject, verdicts.c.failure).distinct()
    return sorted(_fetch(database, query.where(*in_force, *selection.conditions(verdicts))))


def proxy_calls(
    database: sa.Engine, selection: Selection, *, after: int = 0, last: int | None = None
) -> dict[int, Entry]:
    """The calls that the proxy sent on its own, speculations and retries, by id, oldest first."""
    own = ledger.c.kind.in_(("speculation", "retry")), ~ledger.c.shadow, ledger.c.id > after
    return _read(database, [*own, *selection.conditions()], last)


def latest_conversations(database: sa.Engine, selection: Selection, count: int) -> list[Entry]:
    """The selected entries of the `count` latest conversations that made a call or a guess."""
    at_work = ledger.c.kind != "delay", *selection.conditions()
    query = sa.select(ledger.c.conversation).where(*at_work).group_by(ledger.c.conversation)
    latest = query.order_by(sa.func.max(ledger.c.started).desc()).limit(count)
    return list(_read(database, [ledger.c.conversation.in_(latest), *selection.conditions()]).values())


def hits_since(database: sa.Engine, since: float) -> list[Entry]:
    """The local user's real calls that a speculation has answered."""
    hits = ledger.c.kind == "call", ledger.c.outcome == HIT, ~ledger.c.shadow
    return list(_read(database, [*hits, *Selection(since, scope="").conditions()]).values())


def _read(
    database: sa.Engine, conditions: Sequence[sa.ColumnElement[bool]], last: int | None = None
) -> dict[int, Entry]:
    rows = _fetch(database, sa.select(ledger).where(*conditions).order_by(ledger.c.id.desc()).limit(last))
    return {row[0]: Entry(*row[1:]) for row in reversed(rows)}


def _fetch(database: sa.Engine, query: sa.Executable) -> Sequence[Any]:
    with database.connect() as connection:
        return connection.execute(query).all()


def _row(entry: Entry) -> dict[str, object]:
    row = {name: getattr(entry, name) for name in _NAMES}
    return row | {
        name: _storable(row[name]) for name in ("server", "tool", "reason", "arguments", "command", "detail")
    }


def _storable(text: str) -> str:
    """Cut text short, and escape NULs and lone surrogates: one such row would fail its whole batch."""
    return text[:MAX_TEXT_CHARS].encode(errors="backslashreplace").decode().replace("\0", "\\x00")
