"""Whether a text is one statement that only reads, as far as a parser can tell.

It cannot see into a view, an operator, a row policy, or a function that shadows a built-in one.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from sqlglot import exp
from sqlglot.parsers.postgres import PostgresParser
from sqlglot.tokenizer_core import TokenType

from specproxy_canonicalizers.sql.functions import FUNCTIONS, SYNTAX
from specproxy_canonicalizers.sql.tokens import DIALECT, Piece, pieces

_OPENINGS = ("select", "with", "values", "(")
_WRITES = (exp.DML, exp.DDL, exp.Drop, exp.Alter, exp.Command, exp.Into, exp.Lock)
_CLOCKS = ("current_time", "current_timestamp", "localtime", "localtimestamp", "current_date", "tablesample")
# PostgreSQL reads these as dates, whatever stands around them: in `' Now '`, `'now()'` and `'[today,)'`.
_CLOCK_WORD = re.compile(r"(?i)(?<![a-z])(?:now|today|tomorrow|yesterday)(?![a-z])")
_NUMERIC_ESCAPE = re.compile(r"\\[0-7xuU]")
# Written as a field, as in `s.nextval`, these would look like columns.
_UNSAFE_FIELD = re.compile(r"(?:pg|lo|txid)_\w+|(?:next|curr|set)val|setseed|current_setting")
# The columns of the set-returning functions in `FUNCTIONS`.
_FUNCTION_COLUMNS = ("key", "value", "ordinality")
# The parser backtracks, and some texts would take it years. Ordinary ones take a few steps a token.
STEPS_PER_TOKEN = 5
SPARE_STEPS = 5000
# These change by themselves, or show the transaction that a speculation is confined to.
_VOLATILE_VIEWS = (
    "pg_stat_",
    "pg_statio_",
    "pg_locks",
    "pg_settings",
    "pg_cursors",
    "pg_prepared_",
    "pg_replication_",
)


class _TooHard(Exception):
    pass


class _Parser(PostgresParser):
    """A parser that gives up after so many steps."""

    steps_left = 0

    def _advance(self, times: int = 1) -> None:
        self.steps_left -= 1
        if self.steps_left < 0:
            raise _TooHard
        super()._advance(times)


@lru_cache(256)
def why_not_a_read(sql: str) -> str | None:
    """The reason to treat a text as a write, or None if it is one statement that only reads."""
    found = pieces(sql)
    if not found:
        return "it is empty, too long, or cannot be split into tokens with certainty"
    if any(piece.token.token_type == TokenType.SEMICOLON for piece in found):
        return "it has several statements"
    if found[0].text.lower() not in _OPENINGS:
        return "it is not a query"
    try:
        parser = _Parser(dialect=DIALECT)
        parser.steps_left = STEPS_PER_TOKEN * len(found) + SPARE_STEPS
        (tree,) = parser.parse([piece.token for piece in found], sql)
    except _TooHard:
        return "it takes too long to parse"
    except Exception:
        # On some texts sqlglot raises other errors than its own.
        return "it cannot be parsed"
    if not isinstance(tree, exp.Query | exp.Values):
        return "it is not a query"
    if write := tree.find(*_WRITES):
        return f"it contains {write.key.upper()}"
    if unknown := next(_unknown_functions(found, tree), None):
        return f"it calls {unknown}(), which is not known to only read"
    if field := next(_calls_as_fields(found, tree), None):
        return f"it may call {field}() in field notation"
    if any(map(_may_name_the_time, _strings(found))):
        return "it has a string such as 'now', which gives another answer each time"
    for name in (piece.text.lower().strip('"') for piece in found):
        if name in _CLOCKS or name.startswith(_VOLATILE_VIEWS):
            return f"{name} gives another answer each time"
    return None


def _strings(found: list[Piece]) -> Iterator[str]:
    """Each string constant with its prefix. Those that are joined, by `||` or a line break, come as one."""
    parts: list[str] = []
    for piece in found:
        if piece.text.endswith("'"):
            parts.append(piece.text[1 if parts and piece.text[0] != "'" else 0 :])
        elif parts and piece.text != "||":
            yield "".join(parts)
            parts = []
    if parts:
        yield "".join(parts)


def _may_name_the_time(string: str) -> bool:
    if string[0] in "eE" and _NUMERIC_ESCAPE.search(string):
        return True
    text = string[string.index("'") :]
    spellings = (text, text.replace("''", ""), text.replace("''", "").replace("\\", ""))
    return "%" not in text and any(map(_CLOCK_WORD.search, spellings))


def _calls_as_fields(found: list[Piece], tree: exp.Query | exp.Values) -> Iterator[str]:
    """Yield each `x.name` that may stand for `name(x)`. After a table's name, only the database can tell."""
    for before, dot, piece in zip(found, found[1:], found[2:], strict=False):
        name = piece.text.strip('"') if piece.quoted else piece.text.lower()
        follows_a_value = before.text[-1] in ")]'" and name not in ("*", *_FUNCTION_COLUMNS)
        if dot.text == "." and follows_a_value and name not in FUNCTIONS:
            yield name
    columns_of = {}
    for source in tree.find_all(exp.Table, exp.Unnest, exp.Lateral):
        if not isinstance(source.this, exp.Identifier | exp.Query):
            listed = source.alias_column_names
            columns_of[source.alias.lower()] = {
                *map(str.lower, listed),
                source.alias.lower(),
                *_FUNCTION_COLUMNS,
            }
    tables = {source.alias_or_name.lower() for source in tree.find_all(exp.Table, exp.Subquery, exp.Values)}
    for column in tree.find_all(exp.Column):
        table = column.table.lower()
        name = column.name.lower()
        if not table or name == "*" or name in FUNCTIONS:
            continue
        is_column = name in columns_of[table] if table in columns_of else table in tables
        if not is_column or _UNSAFE_FIELD.fullmatch(name):
            yield name


def _unknown_functions(found: list[Piece], tree: exp.Query | exp.Values) -> Iterator[str]:
    """Yield the called functions that are not known to only read.

    Names come from the tokens, because the tree gives other dialects' functions the nodes of known ones.
    """
    column_lists = {
        alias.this.meta.get("start")
        for alias in tree.find_all(exp.TableAlias)
        if alias.this and alias.columns
    }
    for index, piece in enumerate(found[:-1]):
        is_name = piece.text[0] in '_"' or piece.text[0].isalpha() or not piece.text.isascii()
        if not is_name or found[index + 1].text != "(" or piece.token.start in column_lists:
            continue
        name = piece.text if piece.quoted else piece.text.lower().split()[-1]
        if index > 1 and found[index - 1].text == ".":
            schema = found[index - 2].text.lower()
            if schema != "pg_catalog" or name not in FUNCTIONS:
                yield f"{schema}.{name}"
        elif name not in FUNCTIONS and name not in SYNTAX:
            yield name
