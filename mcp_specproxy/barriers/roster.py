"""The table in which replicas publish their writes, and the detection of replicas that have died."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

import anyio
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from mcp_specproxy.config.gateway import is_loopback
from mcp_specproxy.errors import logger
from mcp_specproxy.store.database import metadata

# Longer than any speculation is held, so that the writes of a replica that came and went are still seen.
KEEP_GONE_S = 86400

replicas = sa.Table(
    "replicas",
    metadata,
    sa.Column("id", sa.String, primary_key=True),
    sa.Column("machine", sa.String, nullable=False),
    sa.Column("host", sa.String),
    sa.Column("port", sa.Integer),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("writes", sa.JSON, nullable=False),
    sa.Column("lease_ends", sa.Double, nullable=False),
    sa.Column("gone_at", sa.Double),
)
_NOW = sa.cast(sa.extract("epoch", sa.func.statement_timestamp()), sa.Double)
_READ = sa.select(replicas, _NOW)
# A replica that listens on every interface is known by the address that it connects from.
_HOST = sa.func.coalesce(sa.bindparam("host", type_=sa.String), sa.func.host(sa.func.inet_client_addr()))
_INSERT = insert(replicas).values(host=_HOST)
# A statement that was given up on may still arrive, after a newer one.
_PUBLISH = _INSERT.on_conflict_do_update(
    index_elements=["id"], set_=dict(_INSERT.excluded), where=replicas.c.version < _INSERT.excluded.version
)

KNOCK_S = 1.0
# A replica that neither the database nor its peers can reach is unlikely to be reached by clients.
UNREACHABLE_S = 120.0


@dataclass(frozen=True, slots=True)
class Replica:
    """One replica's row: where it runs, its counts of writes, and when its lease ends."""

    id: str
    machine: str
    host: str | None
    port: int | None
    version: int = 0
    writes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """By domain: how many have begun, and how many have ended."""
    lease_ends: float = 0.0
    """Until then, the replica sends no write that is not in `writes`."""
    gone_at: float | None = None


class Roster:
    """Holds one connection to PostgreSQL. Each statement commits at once."""

    def __init__(self, database: sa.Engine) -> None:
        self._connection = database.connect().execution_options(isolation_level="AUTOCOMMIT")

    def close(self) -> None:
        self._connection.invalidate()
        self._connection.close()

    def publish(self, replica: Replica) -> None:
        self._connection.execute(_PUBLISH, asdict(replica))

    def read(self) -> tuple[list[Replica], float]:
        """All replicas, and the time. There must be at least one."""
        rows = self._connection.execute(_READ).all()
        return [Replica(*row[:-1]) for row in rows], rows[0][-1]

    def bury(self, replica: Replica) -> None:
        """Mark a replica as gone, unless it has published since it was read."""
        unchanged = (replicas.c.id == replica.id) & (replicas.c.version == replica.version)
        self._connection.execute(
            replicas.update().where(unchanged, replicas.c.gone_at.is_(None)).values(gone_at=_NOW)
        )
        self._connection.execute(replicas.delete().where(replicas.c.gone_at < _NOW - KEEP_GONE_S))


class DeathWatch:
    """Finds the replicas that have certainly stopped, so that the others need not wait for them."""

    def __init__(self, own: Replica) -> None:
        self._own = own
        self._seen_alive: dict[str, float] = {}

    async def dead_among(self, silent: list[Replica]) -> list[Replica]:
        self._seen_alive = {
            replica.id: self._seen_alive.get(replica.id, time.monotonic()) for replica in silent
        }
        dead = [replica for replica in silent if await self._is_dead(replica)]
        for replica in dead:
            logger.warning("the replica on %s, port %s, is gone", replica.machine, replica.port)
        return dead

    async def _is_dead(self, replica: Replica) -> bool:
        host = replica.host
        port = replica.port
        is_elsewhere = host and is_loopback(host) and replica.machine != self._own.machine
        answer = await _knock(host, port) if host and port and not is_elsewhere else None
        if answer is not None:
            self._seen_alive[replica.id] = time.monotonic()
            return answer != replica.id
        return time.monotonic() - self._seen_alive[replica.id] > UNREACHABLE_S


async def _knock(host: str, port: int) -> str | None:
    """The id of the replica that has this address now; "" if nothing listens, and None if nobody says."""
    with anyio.move_on_after(KNOCK_S):
        try:
            async with await anyio.connect_tcp(host, port) as stream:
                await stream.send(b"GET /healthz HTTP/1.0\r\n\r\n")
                answer = b"".join([chunk async for chunk in stream])
        except (OSError, anyio.BrokenResourceError) as error:
            return "" if isinstance(error.__cause__, ConnectionRefusedError) else None
        if found := re.search(rb'"replica": "(\w+)"', answer):
            return found[1].decode()
    return None
