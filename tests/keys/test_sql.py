"""The SQL condition and layout, held against what a real PostgreSQL does."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from specproxy_canonicalizers import Canonicalizer
from specproxy_canonicalizers.sql.functions import FUNCTIONS
from specproxy_canonicalizers.sql.layout import plain_layout, portable_layout
from specproxy_canonicalizers.sql.reads import why_not_a_read
from tests.support.postgres import new_database, postgres_cluster  # noqa: F401

SETUP = """
CREATE TABLE t (id int, name text, "Name" text); INSERT INTO t VALUES (1, 'a', 'B'), (2, 'c  d', 'E');
CREATE SEQUENCE s;
CREATE FUNCTION bump() RETURNS bigint LANGUAGE sql AS $$ SELECT nextval('s') $$;
CREATE FUNCTION soundex(text) RETURNS bigint LANGUAGE sql AS $$ SELECT nextval('s') $$;
CREATE FUNCTION "LOWER"(text) RETURNS bigint LANGUAGE sql AS $$ SELECT nextval('s') $$;
CREATE FUNCTION public.upper(text) RETURNS bigint LANGUAGE sql AS $$ SELECT nextval('s') $$;
"""
READS = [
    "-- Count them\nSELECT COUNT(*) FROM t;",
    "/* ; DELETE FROM t */ SELECT 'x; DROP TABLE t' AS \"update\"",
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3) SELECT * FROM n",
    "(SELECT id FROM t) EXCEPT (SELECT 2) ORDER BY (1)",
    "SELECT rank() OVER (PARTITION BY name ORDER BY id), id::numeric(5, 2), pg_catalog.lower(name) FROM t",
    "SELECT name, sum(id) FILTER (WHERE id IN (1, 2)) FROM t GROUP BY name ORDER BY name",
    "SELECT EXTRACT(YEAR FROM DATE '2024-01-01'), n FROM generate_series(1, 2) AS g(n)",
    "SELECT table_name FROM information_schema.tables WHERE table_name ~ '^\\w$'",
    "SELECT t.id, g.n, j.key, s.one FROM t, generate_series(1, 2) g(n), json_each('{}') j, (SELECT 1 one) s",
    "SELECT public.t.id FROM public.t WHERE name LIKE '%now%' OR name = 'known'",
    "VALUES (1, E'a\\nb')",
]
WRITES = [
    "UPDATE t SET id = 3",
    "SELECT 1; DELETE FROM t",
    "SELECT 1 -- comment\r; DELETE FROM t",
    "SELECT '\\'; DELETE FROM t; --'",
    "SELECT 1 /* /* */ ' */; DELETE FROM t; --'",
    "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone",
    "WITH new AS (INSERT INTO t VALUES (3) RETURNING *) SELECT 1",
    "WITH one AS (SELECT 1) UPDATE t SET id = 3",
    "SELECT * INTO copy FROM t",
    "SELECT * FROM t FOR UPDATE",
    "SELECT * FROM (SELECT * FROM t FOR KEY SHARE) locked",
    "SELECT nextval('s')",
    "SELECT * FROM bump()",
    "SELECT * FROM bump() AS b(n)",
    "SELECT 1 ORDER BY bump /* */ ()",
    "SELECT soundex('a')",
    "SELECT \"LOWER\"('a')",
    "SELECT public.upper('a')",
    "SELECT query_to_xml('SELECT bump()', true, true, '')",
    "EXPLAIN ANALYZE DELETE FROM t",
    "SELECT ('s'::regclass).nextval",
    "SELECT ('a'::text).soundex",
    "SELECT r.nextval FROM unnest(ARRAY['s'::regclass]) r",
    "SELECT r.soundex FROM lower('a') AS r",
    "SELECT lower.soundex FROM lower('a')",
    "SELECT r.soundex FROM t, LATERAL lower(name) r",
]


@pytest.fixture(scope="module")
def database(postgres_cluster):  # noqa: F811
    with psycopg.connect(new_database(postgres_cluster), autocommit=True) as connection:
        connection.execute(SETUP)
        connection.execute("SET default_transaction_read_only = on")
        yield connection


def answer(database, sql):
    try:
        cursor = database.execute(sql)
        return [column.name for column in cursor.description or ()], cursor.fetchall()
    except psycopg.Error:
        return "error"


@pytest.mark.parametrize("sql", READS)
def test_a_read_is_accepted_and_its_plain_layout_gives_the_same_answer(database, sql):
    assert why_not_a_read(sql) is None
    assert answer(database, sql) == answer(database, plain_layout(sql)) != "error"


@pytest.mark.parametrize("sql", WRITES)
def test_what_postgresql_finds_to_write_is_refused(database, sql):
    with pytest.raises(psycopg.errors.ReadOnlySqlTransaction):
        database.execute(sql)
    assert why_not_a_read(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT pg_advisory_lock(1)",
        "SELECT set_config('search_path', 'x', false)",
        "SELECT now()",
        "SELECT current_setting('statement_timeout')",
        "SELECT CURRENT_TIMESTAMP",
        "SELECT random()",
        "SELECT CURRENT_DATE",
        "SELECT (1).pg_sleep",
        "SELECT 1 /*! INTO OUTFILE 'x' */",
        "SELECT * FROM pg_stat_activity",
        "SELECT FROM WHERE",
        "-- nothing",
        "SELECT " + "(" * 5000 + "1" + ")" * 5000,
        "SELECT " + "1," * 20_000 + "1",
    ],
    ids=lambda sql: sql[:30],
)
def test_session_changes_clocks_and_unreadable_text_are_refused(sql):
    assert why_not_a_read(sql)


def test_postgresql_knows_every_listed_function_and_calls_none_volatile(database):
    built_in = "SELECT proname, provolatile FROM pg_proc WHERE pronamespace = 'pg_catalog'::regnamespace"
    volatility = [row for row in database.execute(built_in) if row[0] in FUNCTIONS]
    assert {name for name, _ in volatility} == FUNCTIONS
    assert [name for name, kind in volatility if kind == "v"] == []


def test_comments_space_and_case_do_not_change_the_layout():
    written = "-- Names\nSELECT  Name , COUNT( * )\n  FROM T WHERE id >= 1 GROUP\nBY 1 ;\n"
    assert plain_layout(written) == plain_layout("select name,count(*) from t where id>=1 group by 1")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ('SELECT "Name" FROM t', 'SELECT "name" FROM t'),
        ("SELECT 'c  d'", "SELECT 'c d'"),
        ("SELECT 'a'\n'b'", "SELECT 'a' 'b'"),
        ("SELECT @ -1", "SELECT @-1"),
        ("SELECT 1 <= 2", "SELECT 1 < = 2"),
        ("SELECT $$A$$", "SELECT $$a$$"),
        ("SELECT 1.0", "SELECT 1"),
    ],
)
def test_layout_that_changes_the_answer_changes_the_key(database, one, other):
    assert repr(answer(database, one)) != repr(answer(database, other))
    assert plain_layout(one) != plain_layout(other)


TERMS = [
    "1",
    "1e1",
    ".5",
    "ID",
    '"Name"',
    "'a'",
    "E'b'",
    "e",
    "-",
    "+",
    "@",
    "<",
    ">",
    "=",
    "!",
    "*",
    "/",
    ",",
]
GAPS = ["", " ", "\n", "/* c */", "-- c\n"]


@settings(max_examples=300)
@given(parts=st.lists(st.tuples(st.sampled_from(TERMS), st.sampled_from(GAPS)), min_size=1, max_size=4))
def test_any_statement_answers_as_its_plain_layout_does(database, parts):
    sql = f"SELECT {''.join(term + gap for term, gap in parts)} FROM t"
    assert answer(database, sql) == answer(database, plain_layout(sql))


@pytest.mark.parametrize(
    "moment",
    ["' NOW '", "'now()'", "E'now'", r"E'\x6eow'", r"E'n\ow'", "'no'\n'w'", "'no' || 'w'", "'today 10:00'"],
)
def test_every_spelling_of_the_time_that_postgresql_takes_is_refused(database, moment):
    sql = f"SELECT ({moment})::timestamptz::date = current_date"
    assert answer(database, sql)[1] == [(True,)]
    assert why_not_a_read(f"SELECT ({moment})::timestamptz")


@pytest.mark.parametrize(
    ("one", "other", "are_equal"),
    [
        (
            "-- All\nSELECT a, b\n  FROM t  WHERE a IN (1) ORDER BY a;",
            "select a, b from t where a in (1) order by a",
            True,
        ),
        ("select * from Users", "select * from users", False),
        ("select COUNT(*) from t", "select count(*) from t", False),
        ("select a+1 from t", "select a + 1 from t", False),
        ("select (select 1 FROM t) from t", "select (select 1 from t) from t", False),
        ("select * from t where a=1--1", "select * from t where a=1", False),
        ("select * from [a  b]", "select * from [a b]", False),
    ],
)
def test_without_a_dialect_keys_are_equal_only_where_every_database_would_agree(one, other, are_equal):
    keys = Canonicalizer({}, {"q": "sql"})
    assert (keys.key({"q": one}) == keys.key({"q": other})) == are_equal


def test_the_postgres_dialect_folds_names():
    keys = Canonicalizer({}, {"q": {"sql": "postgres"}})
    assert keys.key({"q": "select COUNT(*) from Users"}) == keys.key({"q": "select count(*) from users"})


@settings(max_examples=300)
@given(
    parts=st.lists(
        st.tuples(st.sampled_from([*TERMS, "NULL", "(", ")"]), st.sampled_from(GAPS)), min_size=1, max_size=4
    ),
    form=st.sampled_from(
        [
            "SELECT {} FROM t",
            "SELECT {}",
            "SELECT {};",
            "SELECT * FROM (SELECT {}) WHERE 1",
            "SELECT * FROM t WHERE {}",
        ]
    ),
)
def test_sqlite_names_and_answers_any_statement_as_it_does_its_portable_layout(parts, form):
    sql, answers = form.format("".join(term + gap for term, gap in parts)), []
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("CREATE TABLE t AS SELECT 1 id, 'a' Name")
        for text in (sql, portable_layout(sql)):
            try:
                answers.append(((cursor := connection.execute(text)).description, cursor.fetchall()))
            except sqlite3.Error:
                answers.append("error")
    assert answers[0] == answers[1]
