"""What is known of each project's checks, as one JSON document."""

import sqlalchemy as sa

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.store.database import lock_transaction, metadata
from mcp_specproxy.store.ledger import Selection

LOCK = 0x5EC_9211
MAX_CHECKS = 64

checks = sa.Table(
    "checks",
    metadata,
    *(sa.Column(name, sa.String, primary_key=True) for name in ("scope", "server", "project")),
    sa.Column("known", sa.JSON, nullable=False),
)


def load_checks(database: sa.Engine, owner: dict[str, str]) -> JsonObject:
    """The document of one `scope`, `server` and `project`. It is empty for a new project."""
    with database.connect() as connection:
        return dict(connection.scalar(sa.select(checks.c.known).filter_by(**owner)) or {})


def load_payoffs(database: sa.Engine, selection: Selection) -> dict[str, JsonObject]:
    """By project, the accounts of what running its checks ahead has saved and wasted."""
    query = sa.select(checks.c.project, checks.c.known).where(*selection.conditions(checks))
    with database.connect() as connection:
        return {project: known["payoff"] for project, known in connection.execute(query) if "payoff" in known}


def save_checks(database: sa.Engine, owner: dict[str, str], known: JsonObject) -> None:
    """Replace the document, but keep the `checks` that only another session has seen."""
    ours = [(check["folder"], list(check["argv"])) for check in known["checks"]]
    with database.begin() as connection:
        lock_transaction(connection, LOCK)
        stored = connection.scalar(sa.select(checks.c.known).filter_by(**owner)) or {}
        theirs = [check for check in stored.get("checks", ()) if (check["folder"], check["argv"]) not in ours]
        merged = known | {"checks": [*theirs, *known["checks"]][-MAX_CHECKS:]}
        connection.execute(sa.delete(checks).filter_by(**owner))
        connection.execute(sa.insert(checks).values(**owner, known=merged))
