"""Budgets that hold across processes and restarts: each speculation is entered before it is sent."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from mcp_specproxy.config.servers import Budget
from mcp_specproxy.store.database import lock_transaction, metadata

LOCK = 0x5EC_9209
# A call reaches the server a moment after it is entered here.
MINUTE_S = 61.0
DAY_S = 24 * 3600.0
ROUNDING = 1e-9

spending = sa.Table(
    "spending",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("scope", sa.String, nullable=False),
    sa.Column("server", sa.String, nullable=False),
    sa.Column("at", sa.Float, nullable=False, index=True),
    sa.Column("calls", sa.Integer, nullable=False),
    sa.Column("money", sa.Float, nullable=False),
    sa.Column("running_until", sa.Float, nullable=False),
)


@dataclass(frozen=True, slots=True)
class Expense:
    """What a speculation or a request to a model is about to spend."""

    scope: str
    server: str
    calls: int
    money: float
    longest_s: float
    """If its proxy is killed, it counts as running for this long."""


def reserve(database: sa.Engine, expense: Expense, budgets: Sequence[tuple[Budget, str]]) -> str | None:
    """Enter an expense and return its entry's id, or None if a budget has no room for it.

    Each budget comes with its extent: "server", "scope", "all", or "models" for all requests to models.
    """
    with database.begin() as connection:
        lock_transaction(connection, LOCK)
        now = time.time()
        over = (spending.c.at < now - DAY_S) | ((spending.c.money == 0) & (spending.c.at < now - MINUTE_S))
        connection.execute(sa.delete(spending).where(over, spending.c.running_until < now))
        if not all(_has_room(connection, now, expense, *budget) for budget in budgets):
            return None
        entry = secrets.token_hex(12)
        connection.execute(
            sa.insert(spending).values(
                id=entry,
                scope=expense.scope,
                server=expense.server,
                at=now,
                calls=expense.calls,
                money=expense.money,
                running_until=now + expense.longest_s,
            )
        )
        return entry


def settle(database: sa.Engine, entry: str, money: float, running_for: float = 0.0) -> None:
    """Give a reserved entry its true cost, and count it as running for only `running_for` more seconds."""
    with database.begin() as connection:
        values = {"money": money, "running_until": time.time() + running_for}
        connection.execute(sa.update(spending).filter_by(id=entry).values(values))


def _has_room(connection: sa.Connection, now: float, expense: Expense, budget: Budget, extent: str) -> bool:
    def total(column: sa.Column[float], condition: sa.ColumnElement[bool]) -> float:
        query = sa.select(sa.func.sum(column)).where(condition)
        if extent == "models":
            query = query.where(spending.c.calls == 0)
        elif extent != "all":
            query = query.where(spending.c[extent] == getattr(expense, extent))
        return connection.scalar(query) or 0.0

    limits = (
        (budget.concurrent, expense.calls, spending.c.calls, spending.c.running_until > now),
        (budget.calls_per_minute, expense.calls, spending.c.calls, spending.c.at > now - MINUTE_S),
        (budget.money_per_day, expense.money, spending.c.money, spending.c.at > now - DAY_S),
    )
    return all(
        limit is None or not wanted or total(column, condition) + wanted <= limit + ROUNDING
        for limit, wanted, column, condition in limits
    )
