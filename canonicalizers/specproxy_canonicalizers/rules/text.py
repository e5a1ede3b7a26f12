"""Rules for strings that have several spellings."""

import re
from datetime import UTC, datetime

from specproxy_canonicalizers.rules.interface import Context, Rewrite, choice, each_text

_UUID = re.compile(r"([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})")
# Python would drop a seventh digit of the fraction, and so equate two instants.
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d([.,]\d{1,6}0*)?)?(Z|[+-]\d\d(:?\d\d)?)?", re.ASCII)
# Only year-first dates: 01/02/2024 is two different days.
_DAY = re.compile(r"(\d{4})([-/])(\d\d?)\2(\d\d?)", re.ASCII)


def case(context: Context) -> Rewrite:
    """Put text in lower case."""
    return each_text(str.lower)


def whitespace(context: Context, where: str = "everywhere") -> Rewrite:
    """Strip the ends of a text and, unless `where` is `ends`, collapse the white space inside it."""
    if choice("where", where, "everywhere", "ends") == "ends":
        return each_text(str.strip)
    return each_text(lambda text: " ".join(text.split()))


def uuid(context: Context) -> Rewrite:
    """Write a UUID in lower case, with hyphens and nothing around it."""
    return each_text(_plain_uuid)


def _plain_uuid(text: str) -> str:
    bare = text[1:-1] if text.startswith("{") and text.endswith("}") else text
    found = _UUID.fullmatch(bare.lower().removeprefix("urn:uuid:"))
    return "-".join(found.groups()) if found else text


def date_and_time(context: Context) -> Rewrite:
    """Write dates and times in ISO 8601. A day, a local time and an instant stay three different things."""
    return each_text(_plain_moment)


def _plain_moment(text: str) -> str:
    if day := _DAY.fullmatch(text):
        return f"{day[1]}-{day[3]:0>2}-{day[4]:0>2}"
    if not _MOMENT.fullmatch(text.upper()):
        return text
    try:
        moment = datetime.fromisoformat(text.upper())
        return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat()
    except (ValueError, OverflowError):
        return text


def sql(context: Context, dialect: str = "any") -> Rewrite:
    """Give a statement one layout: the `plain_layout` for PostgreSQL, or else the `portable_layout`."""
    is_postgres = choice("dialect", dialect, "any", "postgres") == "postgres"

    def rewrite(text: str) -> str:
        from specproxy_canonicalizers.sql.layout import plain_layout, portable_layout

        return plain_layout(text) if is_postgres else portable_layout(text)

    return each_text(rewrite)
