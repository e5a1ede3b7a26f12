"""Takes secrets out of text that is stored, put into a span, or shown to a model.

A secret is found as a value that the environment or the config holds, by its format (`formats`), by the
name that it is assigned to (`assignments`), or by the flag or keyword that it follows (`places`).
"""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise

from mcp_specproxy.redaction.names import REDACTED, kind_of
from mcp_specproxy.regexes import TooSlow, replace_all

__all__ = [
    "MIN_SECRET_CHARS",
    "REDACTED",
    "Redactor",
    "default_redactor",
    "keep_secret",
    "load_rules",
    "secrets_in",
]

# A shorter value of a variable, such as `true`, would blank out ordinary words.
MIN_SECRET_CHARS = 8

# Variables whose values have secrets in them, though their names do not say so.
_HOLDS_SECRETS = re.compile(r"(?:^|_)(?:DSN|HEADERS?)(?:_|$)", re.IGNORECASE)

_configured: tuple[str, ...] = ()


def keep_secret(values: Iterable[str], argv: Sequence[str] = ()) -> None:
    """From now on, every `Redactor` takes out these values, and those of flags such as `--token` in `argv`.

    A path is no secret. Of a header such as `Bearer x`, the `x` alone is one too.
    """
    global _configured
    words = []
    for word in argv:
        words += word.split("=", 1) if word.startswith("-") else [word]
    flagged = [value for flag, value in pairwise(words) if flag.startswith("-") and _may_be_secret(flag)]
    _configured = tuple(sorted({*_configured, *_spellings([*values, *flagged])}, key=len, reverse=True))


def secrets_in(env: Mapping[str, str]) -> list[str]:
    """The values of the variables whose names say that they are secrets."""
    # `PWD` is the current folder.
    return [value for name, value in env.items() if name != "PWD" and _may_be_secret(name.upper())]


def _may_be_secret(name: str) -> bool:
    return kind_of(name) != "ordinary" or _HOLDS_SECRETS.search(name) is not None


def _is_a_path(path: str) -> bool:
    """Whether a value is an absolute path that exists, or is in a folder that does."""
    if not os.path.isabs(path):
        return False
    return os.path.exists(path) or (path.count(os.sep) > 1 and os.path.isdir(os.path.dirname(path)))


def _spellings(values: Iterable[str]) -> tuple[str, ...]:
    """Each value that is long enough and no path, also as JSON writes it, longest first."""
    found = set()
    for value in values:
        for part in (value, re.sub(r"(?i)^(?:bearer|basic|token) +", "", value)):
            if len(part) >= MIN_SECRET_CHARS and not _is_a_path(part):
                found |= {part, json.dumps(part, ensure_ascii=False)[1:-1]}
    return tuple(sorted(found, key=len, reverse=True))


class Redactor:
    """Called with a text, returns it with its secrets replaced by `REDACTED`."""

    def __init__(self, patterns: Iterable[str] = (), variables: Iterable[str | None] = ()) -> None:
        """`patterns` are more regular expressions for secrets, and `variables` more names of variables."""
        named = [os.environ.get(name, "") for name in variables if name]
        self._values = _spellings([*named, *secrets_in(os.environ)])
        self._patterns = list(patterns)

    def __call__(self, text: str) -> str:
        # Their patterns take long to compile, and the first relayed message must not wait for that.
        from mcp_specproxy.redaction.assignments import by_assignment
        from mcp_specproxy.redaction.formats import by_format
        from mcp_specproxy.redaction.places import by_place

        for value in (*_configured, *self._values):
            text = text.replace(value, REDACTED)
        try:
            for pattern in self._patterns:
                text = replace_all(pattern, REDACTED, text)
        except TooSlow:
            return REDACTED
        lines = _with_real_line_ends(text)
        return _blank(text, [*by_format(lines), *by_assignment(text, lines), *by_place(text, lines)])


@cache
def default_redactor() -> Redactor:
    """A redactor without patterns of the user's, for the environment as it is at the first call."""
    return Redactor()


@cache
def load_rules() -> None:
    """Load the patterns now. Otherwise the first text waits 50 ms for that, perhaps in a real call."""
    default_redactor()("a-word-as-long-as-a-key")


def _with_real_line_ends(text: str) -> str:
    """A text of the same length, with white space where a JSON string has escaped it."""
    return re.sub(r"(?<!\\)\\++([nrt])", _white_space, text)


def _white_space(escape: re.Match[str]) -> str:
    return ("\n" if escape[1] == "n" else " ").rjust(len(escape[0]))


def _blank(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Replace these stretches of a text. Those that overlap become one."""
    pieces = []
    done = 0
    for start, end in sorted(spans):
        if start >= done:
            pieces += [text[done:start], REDACTED]
        done = max(done, end)
    return "".join(pieces) + text[done:]
