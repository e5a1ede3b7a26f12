"""Running the regular expressions of a config, each within a time limit, on texts that a peer controls."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex

# A real call may be waiting. An ordinary pattern takes microseconds, and reads a megabyte in a few ms.
TIME_LIMIT_S = 0.05


class TooSlow(ValueError):
    """A regular expression did not finish in time, so whether it matches is not known."""


@lru_cache(512)
def compiled(pattern: str) -> "regex.Pattern[str]":
    """Raises ValueError if it is no regular expression."""
    # Unlike `re`, this library can stop a match. It takes 20 ms to import, and most configs do not need it.
    import regex

    try:
        return regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None


@contextmanager
def _limited(pattern: str) -> "Iterator[regex.Pattern[str]]":
    try:
        yield compiled(pattern)
    except (TimeoutError, MemoryError):
        raise TooSlow(f"the regular expression {pattern!r} takes too long") from None


def matches_whole(pattern: str, text: str) -> bool:
    with _limited(pattern) as found:
        return found.fullmatch(text, timeout=TIME_LIMIT_S) is not None


def matches_start(pattern: str, text: str) -> bool:
    with _limited(pattern) as found:
        return found.match(text, timeout=TIME_LIMIT_S) is not None


def find_all(pattern: str, text: str, most: int) -> list[str]:
    """Each match, or its first group."""
    with _limited(pattern) as found:
        matches = islice(found.finditer(text, timeout=TIME_LIMIT_S), most)
        return [match[1 if found.groups else 0] for match in matches]


def replace_all(pattern: str, replacement: str, text: str) -> str:
    with _limited(pattern) as found:
        return found.sub(replacement, text, timeout=TIME_LIMIT_S)
