"""The store on SQLite and on PostgreSQL: a test that takes `database` runs on both.

Import all that it needs: `from tests.support.databases import *  # noqa: F403`.
"""

import pytest

from mcp_specproxy.store.database import open_store
from tests.support.postgres import postgres, postgres_cluster

__all__ = ["database", "postgres", "postgres_cluster", "store_url"]


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.integration)])
def store_url(request):
    return request.getfixturevalue("postgres") if request.param == "postgresql" else None


@pytest.fixture
def database(tmp_path, store_url):
    opened = open_store(tmp_path, store_url)
    yield opened
    opened.dispose()
