"""Text handling for the pattern predictor: words of names, spans of free text, and templates."""

import json
import re
import zlib
from bisect import bisect_right
from collections.abc import Container, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

# Marks a feature that is derived from a value. Such features are never shared with other tenants.
VALUE_MARK = "#"
MAX_NAME_CHARS = 200

# Stands in a template where its value goes.
PLACEHOLDER = "\u2026"
MAX_PIECES = 60
MAX_PIECES_IN_VALUE = 24
MIN_VALUE_CHARS = 2

_WORD = re.compile(r"[^\W_]+")
_PIECE = re.compile(r"\w+|\W")
_CAMEL_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_RUNS = ((re.compile(r"[^\W\d_A-Z]+"), "a"), (re.compile(r"[A-Z]+"), "A"), (re.compile(r"\d+"), "9"))
_FORMS = re.compile(
    r"(?P<number>-?\d+)|(?P<url>\w+://\S+)|(?P<uuid>[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})"
    r"|(?P<hash>(?=.*\d)[0-9a-f]{7,64})|(?P<code>(?=.*[A-Z])[A-Z0-9]{2,12})|(?P<json>[\[{].*[\]}])"
    r"|(?P<phrase>.*\s.*)|(?P<file>\S*\.[A-Za-z]\w{0,4})|(?P<path>\S*/\S*)",
    re.DOTALL,
)
_SYNONYMS = {
    **dict.fromkeys(("uri", "link", "href"), "url"),
    **dict.fromkeys(("sha", "commit", "revision", "rev", "oid"), "hash"),
    **dict.fromkeys(("file", "filename", "filepath", "directory", "dir", "folder"), "path"),
    **dict.fromkeys(("uuid", "identifier"), "id"),
}
_COUNT_BUCKETS = (1, 2, 3, 5, 9, 17)
_SHARE_BUCKETS = (0.02, 0.08, 0.2, 0.4, 0.6, 0.85)

_encode = json.JSONEncoder(separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_DAY = r"[0-3]?\d(?:st|nd|rd|th)?"
_DATE = re.compile(rf"\b(?:({_MONTH})\.? ({_DAY})|({_DAY}) (?:of )?({_MONTH}))\b(?:,? (\d{{4}})\b)?")
_MARKED = re.compile(
    r"\*\*[\"“`]?(?P<bold>[^*\n]{1,80}?)[\"”`:]?\*\*|`(?P<code>[^`\n]{1,200})`"
    r"|(?<!\w)[\"“'‘](?P<quote>[^\"“”'‘’\n]{1,120})[\"”'’](?!\w)|\]\((?P<link>[^\s()]{1,500})\)"  # noqa: RUF001
)
_TOKEN = re.compile(r"(?P<url>\b[a-z]{2,10}://[^\s<>\"'`)\]|\\]{1,1000})|[\w./~#@][\w./~@+-]{0,300}")
_KINDS = re.compile(
    r"(?P<number>#?\d+)|(?P<date>\d{4}-\d\d-\d\d)|(?P<email>[^@]+@[^@]+\.\w+)|(?P<hash>(?=.*\d)[0-9a-f]{7,64})"
    r"|(?P<path>.*\w.*/.*|.*/.*\w.*|.*\w\.[A-Za-z]\w{0,4})|(?P<id>(?=.*[^\W_]).*[\d_].*|[A-Z]{2,}|.*[a-z][A-Z-].*)"
    r"|(?P<name>[A-Z]\w+)|(?P<word>\w{3,})"
)
_TITLE = re.compile(r"\b[A-Z][\w'-]{0,30}(?: [A-Z0-9][\w'-]{0,30}){1,6}")


def text_of(value: Any) -> str:
    """A JSON value as text, so that 7, 7.0 and "7" compare equal."""
    if isinstance(value, str):
        return value
    return _encode(int(value) if isinstance(value, float) and value.is_integer() else value)


def is_storable_name(name: str) -> bool:
    """Whether a tool's or parameter's name can be part of a key in any database."""
    return 0 < len(name) <= MAX_NAME_CHARS and name.isprintable()


def spaced_words(text: str) -> str:
    """A text's words in lower case, each between spaces, so that `in` tests for whole words."""
    return f" {' '.join(_WORD.findall(text.lower()))} "


@lru_cache(maxsize=4096)
def value_words(value: str) -> str:
    """`spaced_words` for an argument's value, which is short and comes up again at each step."""
    return spaced_words(value)


@lru_cache(maxsize=4096)
def name_words(name: str) -> tuple[str, ...]:
    """The words of an identifier, in the singular, with one word for each family of synonyms."""
    words = (
        re.sub(r"(?<=\w\w)ies$", "y", word) for word in spaced_words(_CAMEL_JOINT.sub(" ", name)).split()
    )
    singular = (re.sub(r"(?<=\w[^su])s$|(?<=[cs]h)es$", "", word) for word in words)
    return tuple(_SYNONYMS.get(word, word) for word in singular)


@lru_cache(maxsize=4096)
def form_of(text: str) -> str:
    """A label for what a value looks like, such as `uuid` or `a_a_9`."""
    if found := _FORMS.fullmatch(text[:200]):
        return f"code{len(text)}" if found.lastgroup == "code" else str(found.lastgroup)
    for run, letter in _RUNS:
        text = run.sub(letter, text[:200])
    return text[:6].replace(VALUE_MARK, "+")


@lru_cache(maxsize=4096)
def word_digest(text: str) -> str:
    """A 16-bit digest that stands for a word in a feature. Too many texts share it to give any away."""
    return f"{VALUE_MARK}{zlib.crc32(text.encode(errors='replace')) & 0xFFFF:04x}"


def count_bucket(count: float) -> int:
    """The index of a count's bucket: 0, 1, 2, 3-4, 5-8, 9-16, or more."""
    return bisect_right(_COUNT_BUCKETS, count)


def share_bucket(fraction: float) -> int:
    """The index of a fraction's bucket, from 0 (under 2%) to 6 (85% or more)."""
    return bisect_right(_SHARE_BUCKETS, fraction)


class TextSpan(NamedTuple):
    """A part of a text that could be an argument, with its kind, such as `url` or `quote`."""

    start: int
    end: int
    kind: str
    text: str


def find_spans(text: str) -> Iterator[TextSpan]:
    """Find words, identifiers, paths and URLs, and whatever is quoted or marked up in Markdown."""
    for found in _MARKED.finditer(text):
        kind = str(found.lastgroup)
        yield TextSpan(found.start(), found.end(), kind, found[kind])
    for found in _TOKEN.finditer(text):
        token = found[0].rstrip(".,;:!?")
        if token_kind := found.lastgroup or _kind_of(token):
            yield TextSpan(*found.span(), token_kind, token.lstrip("#") if token_kind == "number" else token)


@lru_cache(maxsize=4096)
def _kind_of(token: str) -> str | None:
    found = _KINDS.fullmatch(token)
    return found.lastgroup if found else None


def prompt_spans(text: str, year: str | None) -> list[TextSpan]:
    """`find_spans`, plus what only people write: titles, dates in words, and the halves of `owner/name`."""
    spans = list(find_spans(text))
    for start, end, kind, token in list(spans):
        if kind == "path" and token.count("/") == 1:
            head, tail = token.split("/")
            spans += [TextSpan(start, end, "head", head), TextSpan(start, end, "tail", tail)]
        elif kind == "email":
            spans.append(TextSpan(start, end, "head", token.partition("@")[0]))
    spans += [TextSpan(found.start(), found.end(), "title", found[0]) for found in _TITLE.finditer(text)]
    for found in _DATE.finditer(text):
        month = _MONTHS.index((found[1] or found[4])[:3].lower()) + 1
        day = int((found[2] or found[3]).rstrip("stndrh"))
        # With no year in sight, a learned template supplies it.
        date = "-".join(filter(None, (found[5] or year, f"{month:02}", f"{day:02}")))
        spans.append(TextSpan(found.start(), found.end(), "date", date))
    return sorted((span for span in spans if span.text), key=lambda span: span.start)


def split_template(text: str, known: Container[str]) -> tuple[str, str] | None:
    """Split a text into a template and the longest known value in it; None if it holds no such value."""
    edges = [0, *(piece.end() for piece in _PIECE.finditer(text))]
    if len(edges) > MAX_PIECES or PLACEHOLDER in text:
        return None
    parts = (
        text[start:end]
        for index, start in enumerate(edges)
        for end in edges[index + 1 : index + MAX_PIECES_IN_VALUE]
    )
    value = max((part for part in parts if part in known and part != text), key=len, default="")
    return (text.replace(value, PLACEHOLDER), value) if len(value) >= MIN_VALUE_CHARS else None


def fill_template(template: str, value: str) -> str:
    return template.replace(PLACEHOLDER, value)
