"""The schema, on both databases."""

import gzip
import importlib
import pkgutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from mcp_specproxy import store
from mcp_specproxy.barriers import roster  # noqa: F401  (it declares a table too)
from mcp_specproxy.errors import UserError
from mcp_specproxy.reports.summary import summarize
from mcp_specproxy.store.database import FILE_NAME, metadata, open_store
from mcp_specproxy.store.ledger import Selection
from tests.support.databases import *  # noqa: F403


def test_the_migrations_make_the_tables_that_the_code_uses(database):
    for module in pkgutil.iter_modules(store.__path__):
        importlib.import_module(f"{store.__name__}.{module.name}")
    with database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_replicas_that_start_together_migrate_once(tmp_path, store_url):
    with ThreadPoolExecutor() as threads:
        opened = list(threads.map(lambda _: open_store(tmp_path, store_url), range(4)))
    for one in opened:
        with one.connect() as connection:
            assert connection.scalar(sa.text("SELECT count(*) FROM alembic_version")) == 1
        one.dispose()


def test_several_stores_of_one_process_can_be_made_at_once(tmp_path):
    with ThreadPoolExecutor(4) as threads:
        databases = list(threads.map(open_store, [tmp_path / str(number) for number in range(4)]))
    for database in databases:
        assert set(sa.inspect(database).get_table_names()) >= metadata.tables.keys()
        database.dispose()


def test_a_store_of_a_newer_version_is_refused(tmp_path, store_url, database):
    with database.begin() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(UserError, match="upgrade specproxy"):
        open_store(tmp_path, store_url)


@pytest.mark.parametrize(("revision", "counts"), [("0004", (14, 7, 5)), ("0005", (14, 8, 6))])
def test_a_released_store_opens_whole(tmp_path, revision, counts):
    """The dumps are of the stores that `specproxy demo --tasks 3` wrote at 653e221 and at 4d61164."""
    dump = gzip.decompress(Path(__file__).with_name(f"store_{revision}.sql.gz").read_bytes()).decode()
    with closing(sqlite3.connect(tmp_path / FILE_NAME)) as old:
        old.executescript(dump)
        tables = [name for (name,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        rows = {name: old.execute(f"SELECT * FROM {name}").fetchall() for name in tables}
    del rows["alembic_version"]
    no_command = ("", "") if revision == "0004" else ()
    rows["ledger"] = [(*row, *no_command, row[2], 0) for row in rows["ledger"]]

    database = open_store(tmp_path, None)
    with database.connect() as new:
        assert {name: list(new.exec_driver_sql(f"SELECT * FROM {name}")) for name in rows} == rows
    total = summarize(database, Selection()).real.total
    database.dispose()
    assert (total.calls, total.hits, total.unused) == counts
