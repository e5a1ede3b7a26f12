"""Parsing a result's text into JSON, whether it holds JSON, a Python literal, a table or plain lines."""

import json
import re
from itertools import islice
from typing import Any

from pydantic_core import from_json

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.predict.patterns.text import find_spans, name_words, word_digest

# Agents follow up on the top of a result. These keep the cost of any result to milliseconds.
MAX_JSON_CHARS = 300_000
MAX_LITERAL_CHARS = 30_000
MAX_TEXT_CHARS = 12_000
MAX_LINES = 200
MAX_ITEMS = 100
MAX_DEPTH = 12
# Each parsed value counts as this many characters, so that MAX_JSON_CHARS also bounds parsed JSON.
NODE_CHARS = 40
MAX_PREAMBLE_CHARS = 200

_OPENING = re.compile(r"""(?:^|(?<=[\s:]))(?:\{\s*["'}]|\[\s*[\[{("'\]]|\[\d+[,\]](?! [A-Za-z]))""")
_PYTHON = re.compile(
    # A string that is cut off takes the rest of the text, or each quote in it would start a new search.
    r"""'(?P<single>(?:[^'\\]|\\.?)*+)(?P<closed>')?|"(?:[^"\\]|\\.?)*+"?"""
    r"""|(?<![\w.])[A-Za-z_][\w.]{0,40}+\((?P<call>(?:[^()]|\([^()]{0,200}+\)){0,200}+)\)"""
    r"|None|True|False|,?\)|\("
)
_PYTHON_WORDS = {"None": "null", "True": "true", "False": "false", "(": "[", ")": "]", ",)": "]"}
_LABELLED = re.compile(r"(?:[-*]\s+|\d+\.\s+)?\**([A-Za-z][A-Za-z _-]{0,24})\**(?::\**\s+|=)(.+)")
_TAGGED = re.compile(r"(\[\w+\]|[-*+]|\d+[.)]|[A-Z?]{1,2}(?=\s))\s*(.+)")
_HORIZONTAL_RULE = re.compile(r"[\s|+:=-]+")
_SEPARATORS = ("|", "\t", ",")


def truncated_copy(value: Any) -> Any:
    """Copy the beginning of a JSON value, so that a large original can be freed."""
    room = MAX_JSON_CHARS

    def copy(node: Any, depth: int) -> Any:
        nonlocal room
        room -= NODE_CHARS
        if isinstance(node, str):
            kept = node[: max(room // 2, NODE_CHARS)]
            room -= len(kept)
            return kept
        if not isinstance(node, dict | list):
            return node
        pairs = islice(node.items() if isinstance(node, dict) else enumerate(node), MAX_ITEMS if depth else 0)
        copied = {key: copy(part, depth - 1) for key, part in pairs if room > 0}
        return copied if isinstance(node, dict) else list(copied.values())

    return copy(value, MAX_DEPTH)


def parse_embedded(text: str) -> Any:
    """Parse the JSON or Python literal in a text, even after a short preamble or if cut off; else None."""
    opening = _OPENING.search(text, 0, MAX_PREAMBLE_CHARS)
    if opening is None:
        return None
    body = text[opening.start() : MAX_JSON_CHARS]
    try:
        return from_json(body, allow_partial=True) or _python_literal(body)
    except (ValueError, TypeError):
        return _python_literal(body)


def _python_literal(text: str) -> Any:
    # `ast.literal_eval` refuses a cut-off text, and the `Decimal(...)` that database rows are full of.
    try:
        return from_json(_PYTHON.sub(_as_json, text[:MAX_LITERAL_CHARS]), allow_partial=True)
    except (ValueError, TypeError):
        return None


def _as_json(found: re.Match[str]) -> str:
    """One token of a Python literal as JSON writes it."""
    if found["single"] is not None and not found["closed"]:
        return '"'
    if found.lastgroup:
        text = found["call"] if found["single"] is None else found["single"]
        return json.dumps(text.replace("\\'", "'").strip("'"))
    return _PYTHON_WORDS.get(found[0], found[0])


def parse_lines(text: str, vocabulary: frozenset[str]) -> list[JsonObject]:
    """Parse a text into records: one for each table row, block of `label: value` lines, or other line.

    A label or heading may be somebody's data, so it becomes a key only if all its words are in `vocabulary`.
    """
    kept = [line.strip() for line in text[:MAX_TEXT_CHARS].splitlines()[:MAX_LINES]]
    kept = [line for line in kept if line and not _HORIZONTAL_RULE.fullmatch(line)]
    records: list[JsonObject] = []
    block: JsonObject = {}
    separator = ""
    headings: list[str] = []
    for line, following in zip(kept, [*kept[1:], ""], strict=False):
        cells = _cells(line, separator) if headings else []
        if headings and len(cells) == len(headings):
            records.append(dict(zip(headings, cells, strict=True)) | _spans_by_kind(line))
        elif separator := _table_separator(line, following):
            headings = [_key(cell, vocabulary) for cell in _cells(line, separator)]
        elif labelled := _LABELLED.fullmatch(line):
            key = _key(labelled[1], vocabulary)
            headings = []
            if not block or key in block:
                block = {}
                records.append(block)
            block |= _spans_by_kind(labelled[2]) | block | {key: labelled[2].strip("'\"`* ")}
        else:
            block = {}
            headings = []
            records.append(_line_record(line))
    return records


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip(' `*"') for cell in line.strip("|").split(separator)]


def _table_separator(line: str, following: str) -> str:
    """The separator of a table's cells, if this line is its heading; else empty."""
    for separator in _SEPARATORS:
        cells = _cells(line, separator)
        if 1 < len(cells) == len(_cells(following, separator)) and all(
            re.fullmatch(r"[A-Za-z#][\w-]*( \w+)?", cell) for cell in cells
        ):
            return separator
    return ""


def _key(label: str, vocabulary: frozenset[str]) -> str:
    words = name_words(label)
    return "_".join(words) if words and vocabulary.issuperset(words) else word_digest(label)


def _line_record(line: str) -> JsonObject:
    record: JsonObject = {"line": line}
    if tagged := _TAGGED.fullmatch(line):
        record = {"tag": tagged[1].strip("[]"), "line": tagged[2]}
    if " " in record["line"]:
        record["first"] = record["line"].split()[0].rstrip(":,")
    return record | _spans_by_kind(line)


def _spans_by_kind(line: str) -> JsonObject:
    found: dict[str, list[str]] = {}
    for span in find_spans(line):
        if span.kind not in ("word", "name"):
            found.setdefault(f"{span.kind}s", []).append(span.text)
    return {kind: texts[0] if len(texts) == 1 else texts for kind, texts in found.items()}
