"""What sessions on one server pass on to each other: verdicts, timings, and a rate limit's wait."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields

import sqlalchemy as sa

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.policy.probation import RETRY_AFTER_S, Verdict
from mcp_specproxy.store.database import lock_transaction, metadata

LOCK = 0x5EC_9208
# A sandboxed tool has a verdict for each command, so their number needs a bound.
VERDICT_LIFE_S = 90 * 24 * 3600
MAX_META_KEYS = 256

verdicts = sa.Table(
    "verdicts",
    metadata,
    sa.Column("scope", sa.String, primary_key=True),
    sa.Column("server", sa.String, primary_key=True),
    sa.Column("subject", sa.String, primary_key=True),
    sa.Column("definition", sa.String, nullable=False),
    sa.Column("at", sa.Float, nullable=False),
    sa.Column("passes", sa.Integer, nullable=False),
    sa.Column("age", sa.Float, nullable=False),
    sa.Column("failure", sa.String),
)
experience = sa.Table(
    "experience",
    metadata,
    sa.Column("scope", sa.String, primary_key=True),
    sa.Column("server", sa.String, primary_key=True),
    sa.Column("learned", sa.JSON, nullable=False),
    sa.Column("held_until", sa.Float, nullable=False),
)


@dataclass(frozen=True, slots=True)
class Experience:
    """What has been found out about one server, by one session or by all of them."""

    verdicts: Sequence[Verdict] = ()
    learned: JsonObject | None = None
    """The scheduler's saved state, such as its timings."""
    held_until: float = 0.0
    """When the wait for a rate limit ends."""
    lasting_meta: Sequence[str] = ()
    """The `_meta` keys of which a value has been seen twice."""


def exchange(database: sa.Engine, scope: str, server: str, ours: Experience | None = None) -> Experience:
    """Store what one session has found out, and return what all sessions have."""
    ours = ours or Experience()
    owner = {"scope": scope, "server": server}
    with database.begin() as connection:
        lock_transaction(connection, LOCK)
        for verdict in ours.verdicts:
            _save_verdict(connection, owner, verdict)
        row = connection.execute(sa.select(experience).filter_by(**owner)).first()
        stored = row.learned if row else {}
        learned = ours.learned or stored
        held_until = max(ours.held_until, row.held_until if row else 0.0)
        lasting = list(dict.fromkeys([*stored.get("lasting_meta", ()), *ours.lasting_meta]))[:MAX_META_KEYS]
        if lasting:
            learned = {**learned, "lasting_meta": lasting}
        if ours.learned or ours.lasting_meta:
            connection.execute(sa.delete(experience).filter_by(**owner))
            connection.execute(sa.insert(experience).values(**owner, learned=learned, held_until=held_until))
        columns = [verdicts.c[field.name] for field in fields(Verdict)]
        known = [Verdict(*row) for row in connection.execute(sa.select(*columns).filter_by(**owner))]
    return Experience(known, learned, held_until, tuple(lasting))


def all_learned(database: sa.Engine) -> list[tuple[str, JsonObject]]:
    """Each server's name with the scheduler's saved state, once for each scope."""
    query = sa.select(experience.c.server, experience.c.learned).order_by(experience.c.scope)
    with database.connect() as connection:
        return [(row.server, row.learned) for row in connection.execute(query)]


def _save_verdict(connection: sa.Connection, owner: dict[str, str], verdict: Verdict) -> None:
    same_subject = sa.select(verdicts).filter_by(**owner, subject=verdict.subject)
    old = connection.execute(same_subject).first()
    # A pass by a proxy that had not heard of a failure does not undo it.
    failure_holds = (
        old and old.failure and old.definition == verdict.definition and verdict.at - old.at < RETRY_AFTER_S
    )
    if failure_holds and not verdict.failure:
        return
    connection.execute(sa.delete(verdicts).filter_by(**owner, subject=verdict.subject))
    connection.execute(sa.delete(verdicts).where(verdicts.c.at < verdict.at - VERDICT_LIFE_S))
    connection.execute(sa.insert(verdicts).values(**owner, **asdict(verdict)))
