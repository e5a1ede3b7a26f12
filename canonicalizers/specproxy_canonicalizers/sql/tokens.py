"""Splitting SQL into tokens with sqlglot, but only where PostgreSQL is sure to split it the same way."""

import re
from dataclasses import dataclass

from sqlglot.dialects.postgres import Postgres
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

# A real call waits while its statement is read.
MAX_SQL_CHARS = 20_000
MAX_WORDS_AND_SIGNS = 2500

DIALECT = Postgres()
# Only what sqlglot and PostgreSQL both take for a gap: no nested comment, nor other dialects' forms.
_GAP = re.compile(r"(?:[ \t\r\n\f]|--[^\r\n]*+|/\*(?:(?!/\*|\*/).)*+\*/)*+", re.DOTALL)
# Where a string ends depends on server settings if a backslash precedes a quote; `U&` hides names;
# and MySQL runs what stands in `/*! */`.
_DOUBTFUL = re.compile(r"\\'|\b[uU]&[\"']|\0|/\*M?!")
_WORD_OR_SIGN = re.compile(r"\w+|\S")
_QUOTED = re.compile(r"""[eEbBxXnN]?'(?:[^']|'')*+'|"(?:[^"]|"")*+\"""")
_UNQUOTED = re.compile(r"(?:(?!--|/\*)[\w \t\r\n!#%&()*+,./:;<=>?@\[\]^|~-])+", re.ASCII)


@dataclass(frozen=True, slots=True)
class Piece:
    """A token with its original text, and whether space or a comment came before it."""

    token: Token
    text: str
    after_gap: bool

    @property
    def quoted(self) -> bool:
        return self.text[-1] in "'\""


def pieces(sql: str) -> list[Piece] | None:
    """The tokens before any final semicolons, or None where there is doubt."""
    if (
        len(sql) > MAX_SQL_CHARS
        or _DOUBTFUL.search(sql)
        or len(_WORD_OR_SIGN.findall(sql)) > MAX_WORDS_AND_SIGNS
    ):
        return None
    try:
        tokens = DIALECT.tokenize(sql)
    except SqlglotError:
        return None
    found = []
    end = 0
    for token in tokens:
        text = sql[token.start : token.end + 1]
        understood = _QUOTED.fullmatch(text) or _UNQUOTED.fullmatch(text) or text.isidentifier()
        if token.start < end or not understood or not _GAP.fullmatch(sql, end, token.start):
            return None
        found.append(Piece(token, text, token.start > end))
        end = token.end + 1
    while found and found[-1].token.token_type == TokenType.SEMICOLON:
        found.pop()
    return found if _GAP.fullmatch(sql, end) else None
