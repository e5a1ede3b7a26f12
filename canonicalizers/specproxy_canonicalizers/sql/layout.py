"""One layout for a statement. Tokens are kept: printing a parse tree again could rename result columns."""

import re
from functools import lru_cache
from itertools import pairwise

from specproxy_canonicalizers.sql.tokens import Piece, pieces

_COMPARISON = re.compile(r"[<>=]|[<>!]=|<>")
# Elsewhere these begin a comment, a hint or a quoted name, or escape a quote; and `--1` is no comment.
_DIFFERS_BY_DATABASE = re.compile(r"[#\[\\]|//|/\*\+|--\S|\r(?!\n)")
_LIST_OPENINGS = ("select", "returning")
# Reserved in standard SQL and in the common databases, so that none can be a table's name.
_RESERVED = frozenset(
    {"select", "from", "where", "and", "or", "not", "in", "is", "null", "as", "on", "join", "inner", "left"}
    | {"group by", "order by", "having", "limit", "union", "all", "between", "like", "asc", "desc", "with"}
)


@lru_cache(256)
def plain_layout(sql: str) -> str:
    """A statement without comments, spare space, a final semicolon, or capitals outside quotes."""
    found = pieces(sql)
    # Two strings join when a line break parts them, and are an error when a space does.
    if not found or any(a.text[-1] == b.text[0] == "'" for a, b in pairwise(found)):
        return sql
    return _folded(found[0]) + "".join(_gap(a, b) + _folded(b) for a, b in pairwise(found))


@lru_cache(256)
def portable_layout(sql: str) -> str:
    """A layout that is safe for any database: it changes only space, comments and the case of keywords.

    Names keep their case, which some databases heed. A list of result columns is kept as it is written, since
    MySQL and SQLite name a column by its text.
    """
    found = pieces(sql)
    if not found or _DIFFERS_BY_DATABASE.search(sql):
        return sql
    parts: list[str] = []
    end = 0
    depth = 0
    # Inside a list of result columns, the depth of brackets at which it began.
    list_depth = None
    for before, piece in pairwise([found[0], *found]):
        word = " ".join(piece.text.lower().split())
        gap = sql[end : piece.token.start]
        word_before = before.text.lower()
        ends_list = list_depth == depth and word in ("from", ")") and word_before not in ("distinct", ".")
        if list_depth is not None and not ends_list:
            is_first = word_before in _LIST_OPENINGS and depth == list_depth
            parts += [" " if is_first and gap.isspace() else gap, piece.text]
        else:
            if (ends_list and gap.strip()) or before.text[-1] == piece.text[0] == "'":
                parts.append(gap)
            elif parts and piece.after_gap:
                parts.append(" ")
            is_keyword = word in _RESERVED and before.text not in (".", "@", ":")
            parts.append(word if is_keyword else piece.text)
            list_depth = depth if word in _LIST_OPENINGS else None
        if piece.text == "(":
            depth += 1
        elif piece.text == ")":
            depth -= 1
        end = piece.token.end + 1
    # SQLite takes a comment after the last column into that column's name.
    rest = sql[end:].strip(" \t\r\n;") if list_depth is not None else ""
    return "".join(parts) + (sql[end:] if rest else "")


def _folded(piece: Piece) -> str:
    # PostgreSQL folds ASCII letters only.
    return piece.text if piece.quoted or not piece.text.isascii() else " ".join(piece.text.lower().split())


def _gap(before: Piece, after: Piece) -> str:
    """The space between two tokens: kept only where it could matter, as in `a @ -b` and `e 'x'`."""
    needless = (
        before.text in ("(", ")", ",")
        or after.text in ("(", ")", ",")
        or (_COMPARISON.fullmatch(before.text) and _is_operand(after.text[0]))
        or (_COMPARISON.fullmatch(after.text) and _is_operand(before.text[-1]))
    )
    return " " if after.after_gap and not needless else ""


def _is_operand(character: str) -> bool:
    return character.isalnum() or character in "_'\""
