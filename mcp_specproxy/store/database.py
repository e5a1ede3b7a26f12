"""Opening the database, and bringing its schema up to date."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from mcp_specproxy.errors import UserError
from mcp_specproxy.state import private_dir

FILE_NAME = "specproxy.db"
MIGRATIONS = Path(__file__).parent / "migrations"
# Writers hold the lock for milliseconds; this only has to outlast a burst from many proxies.
BUSY_TIMEOUT_S = 30
# Relaying does not wait for the store, and one that is away is tried again later.
CONNECT_TIMEOUT_S = "3"
# Any number that other programs on the same PostgreSQL are unlikely to lock.
MIGRATION_LOCK = 0x5EC_9207

metadata = sa.MetaData()
# Alembic keeps the running migration in module variables, so two at once would use each other's database.
_one_migration = threading.Lock()


def open_store(state: Path, url: str | None = None) -> sa.Engine:
    """The SQLite file in the state folder, or the database at `url`, migrated to the newest schema.

    Raises:
        UserError: the URL is wrong, or a newer specproxy wrote the database.
    """
    database = _from_url(url) if url else _sqlite(private_dir(state) / FILE_NAME)
    try:
        _migrate(database)
    except BaseException:
        database.dispose()
        raise
    return database


@contextmanager
def opened_store(state: Path, url: str | None = None) -> Iterator[sa.Engine]:
    """`open_store` for a `with` block, which closes the connections at its end."""
    database = open_store(state, url)
    try:
        yield database
    finally:
        database.dispose()


def lock_transaction(connection: sa.Connection, lock: int) -> None:
    """Wait for other transactions that hold the number `lock`, and hold it until this one ends.

    This makes a read and then a write safe on PostgreSQL. On SQLite every transaction queues already.
    """
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(lock)))


def _from_url(text: str) -> sa.Engine:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise UserError("`store` is not a URL such as postgresql://user@host/database") from None
    if url.get_backend_name() == "sqlite" and url.database:
        return _sqlite(Path(url.database))
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise UserError(f"`store` must be a PostgreSQL URL, not {url.drivername}")
    url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": CONNECT_TIMEOUT_S, **url.query})
    try:
        return sa.create_engine(url, pool_pre_ping=True)
    except ImportError:
        raise UserError("PostgreSQL needs its driver: in a clone, `uv tool install '.[postgres]'`") from None


def _sqlite(path: Path) -> sa.Engine:
    # SQLite gives its journal the mode of this file. Closing any descriptor of a file drops the process's
    # locks on it, so one that exists is not opened here.
    if not path.exists():
        path.touch(mode=0o600)
    database = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)), connect_args={"timeout": BUSY_TIMEOUT_S}
    )

    @sa.event.listens_for(database, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.isolation_level = None
        connection.execute("PRAGMA synchronous=NORMAL")

    @sa.event.listens_for(database, "begin")
    def begin(connection: sa.Connection) -> None:
        # Taking the write lock first makes read-then-write transactions queue instead of failing.
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    return database


def _revisions() -> list[str]:
    return sorted(path.name.split("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


def _migrate(database: sa.Engine) -> None:
    with database.begin() as connection:
        lock_transaction(connection, MIGRATION_LOCK)
        current = None
        if sa.inspect(connection).has_table("alembic_version"):
            current = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        known = _revisions()
        if current == known[-1]:
            return
        if current is not None and current not in known:
            raise UserError(
                f"the store has format {current}, which a newer specproxy wrote: upgrade specproxy"
            )
        # Alembic is slow to import, and most starts have nothing to migrate.
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with _one_migration:
            command.upgrade(config, "head")
