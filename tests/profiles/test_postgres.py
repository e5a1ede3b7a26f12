"""MCP servers on a real PostgreSQL, behind the real proxy."""

import json
import time

import psycopg
import pytest

from mcp_specproxy.policy.profiles import BUILT_IN, read_profile
from mcp_specproxy.regexes import matches_start
from tests.profiles.watched import Watched
from tests.support.postgres import postgres, postgres_cluster  # noqa: F401
from tests.support.programs import program
from tests.support.wire import eventually, text_of

SETUP = """
CREATE TABLE items AS SELECT 1 AS id;
CREATE TABLE visits (id int);
CREATE FUNCTION visit() RETURNS int LANGUAGE sql AS 'INSERT INTO visits VALUES (1) RETURNING id';
CREATE VIEW innocent AS SELECT visit();
CREATE VIEW limits AS SELECT current_setting('statement_timeout') AS timeout;
"""
GUESSED = [
    "-- Count\nSELECT COUNT(*) FROM items;",
    "SELECT * FROM innocent",
    "DELETE FROM items",
    "SELECT * FROM limits",
]
SETTINGS = {
    "min_duration": 0,
    # On a busy machine, the second instance takes longer to start than a guessed query may usually take.
    "tools": {"execute_sql": {"mode": "full", "when": {"sql": {"sql": "read"}}, "timeout": 120}},
    "rules": [{"after": "list_schemas", "call": "execute_sql", "arguments": {"sql": sql}} for sql in GUESSED],
}


@pytest.fixture
def database(postgres):  # noqa: F811
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(SETUP)
        yield postgres, lambda table: connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize("access", ["unrestricted", "restricted"])
def test_a_guessed_query_runs_read_only_with_a_time_limit_and_is_served(tmp_path, database, access):
    url, rows_of = database
    with Watched(tmp_path, [program("postgres-mcp"), f"--access-mode={access}", url], SETTINGS) as client:
        client.call("list_schemas")
        guard = "SET TRANSACTION READ ONLY; SET LOCAL statement_timeout = '5s';\n" * (
            access == "unrestricted"
        )
        for sql in GUESSED:
            if not sql.startswith("DELETE"):
                client.await_guess("execute_sql", sql=guard + sql)
        result, hit = client.ask("execute_sql", sql="select count(*) from items")
        assert (text_of(result), hit) == ("[{'count': 1}]", True)
        assert (rows_of("visits"), rows_of("items")) == (0, 1)
        if access == "unrestricted":
            assert client.text("execute_sql", sql="SELECT * FROM limits") == "[{'timeout': '5s'}]"
            assert client.text("execute_sql", sql="SELECT timeout FROM limits") == "[{'timeout': '0'}]"
        assert not client.ask("execute_sql", sql="SELECT * FROM innocent")[1]
        assert rows_of("visits") == (access == "unrestricted")


def test_the_reference_server_has_a_read_served_ahead_in_another_layout(tmp_path, database):
    rule = {"after": "query", "call": "query", "arguments": {"sql": GUESSED[0]}}
    settings = {"min_duration": 0, "tools": {"query": SETTINGS["tools"]["execute_sql"]}, "rules": rule}
    with Watched(tmp_path, [program("mcp-server-postgres"), database[0]], settings) as client:
        client.call("query", sql="SELECT 1")
        client.await_guess("query", sql=GUESSED[0])
        result, hit = client.ask("query", sql="select count(*) from items")
        assert (json.loads(text_of(result)), hit) == ([{"count": "1"}], True)


def test_the_schema_is_explored_ahead_without_a_config_and_sql_is_a_barrier(tmp_path, database):
    with Watched(tmp_path, [program("postgres-mcp"), database[0]], {"min_duration": 0}) as client:
        client.call("list_schemas")
        client.await_guess("list_objects", schema_name="public")
        assert client.ask("list_objects", schema_name="public", object_type="table")[1]
        client.await_guess("get_object_details", schema_name="public", object_name="items")
        client.call("execute_sql", sql="ALTER TABLE items ADD added text")
        assert "added" in client.text("get_object_details", schema_name="public", object_name="items")


def test_guesses_that_fail_leave_real_calls_and_their_pool_alone(tmp_path, database):
    failing = [
        {"after": "list_schemas", "call": "execute_sql", "arguments": {"sql": f"SELECT * FROM missing{n}"}}
        for n in range(4)
    ]
    with Watched(tmp_path, [program("postgres-mcp"), database[0]], SETTINGS | {"rules": failing}) as client:
        client.call("list_schemas")
        client.await_guess("execute_sql", count=2)
        together = [client.begin_call("execute_sql", sql=f"SELECT {n} AS n") for n in range(4)]
        assert [text_of(client.reply_to(one)["result"]) for one in together] == [
            f"[{{'n': {n}}}]" for n in range(4)
        ]
    instances = [path.read_text() for path in tmp_path.glob("*.asked")]
    assert [("missing" in asked, "AS n" in asked) for asked in instances].count((True, True)) == 0


def test_a_real_query_does_not_come_under_its_guess_and_its_time_limit(tmp_path, database):
    url, _ = database
    rule = {
        "after": "list_schemas",
        "call": "execute_sql",
        "arguments": {"sql": (sql := "SELECT * FROM limits, items")},
    }
    with (
        psycopg.connect(url) as blocker,
        Watched(tmp_path, [program("postgres-mcp"), url], SETTINGS | {"rules": rule}) as client,
    ):
        blocker.execute("LOCK items")
        client.call("list_schemas")
        eventually(lambda: any(sql in path.read_text() for path in tmp_path.glob("*.asked")))
        request = client.begin_call("execute_sql", sql=sql)
        client.request("ping")
        blocker.rollback()
        assert text_of(client.reply_to(request)["result"]) == "[{'timeout': '0', 'id': 1}]"


@pytest.mark.parametrize(("scope", "goes_on"), [("LOCAL", True), ("SESSION", False)])
def test_nothing_is_guessed_once_the_session_has_state_of_its_own(tmp_path, database, scope, goes_on):
    sql = "SELECT id FROM items"
    rule = {"after": "list_schemas", "call": "execute_sql", "arguments": {"sql": sql}}
    with Watched(tmp_path, [program("postgres-mcp"), database[0]], SETTINGS | {"rules": rule}) as client:
        client.call("list_schemas")
        client.await_guess("execute_sql")
        client.call("execute_sql", sql=f"SET {scope} timezone = 'UTC'")
        client.call("list_schemas")
        if goes_on:
            client.await_guess("execute_sql", count=2)
        else:
            time.sleep(0.5)
        # The server's pool may give a later call another connection, so only the asking is certain.
        assert client.ask("execute_sql", sql=sql)[1] == goes_on
        assert len(client.answered_guesses("execute_sql")) == 1 + goes_on


@pytest.mark.parametrize(
    ("profile", "sql", "stops"),
    [
        ("postgres", "SET search_path = shop", True),
        ("postgres", "SELECT 1; -- now\n /* as */ set role clerk", True),
        ("postgres", "create temporary table t (id int)", True),
        ("postgres", "SELECT * INTO TEMP t FROM items", True),
        ("postgres", "SELECT set_config('timezone', 'UTC', false)", True),
        ("postgres", "ALTER DATABASE d SET timezone = 'UTC'", True),
        ("postgres", "UPDATE weather\nSET temp = 2; SELECT 1", False),
        ("postgres", "SET LOCAL lock_timeout = 5; ALTER TABLE items ALTER id SET NOT NULL", False),
        ("postgres", "INSERT INTO items VALUES (1) ON CONFLICT DO NOTHING;\n" * 200, False),
        ("postgres-reference", "SET search_path = shop", False),
        ("postgres-reference", "COMMIT; SET search_path = shop", True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_which_statements_leave_state_in_a_session(profile, sql, stops):
    pattern = read_profile(BUILT_IN[0].with_stem(profile), {}).stop_after
    assert matches_start(pattern, sql) == stops
