"""TOML, edited in place with the same operations as `jsonc`."""

import re
import tomllib
from typing import Any

import tomlkit

from mcp_specproxy.clients.editing.syntax import KeyPath, first_difference

loads = tomllib.loads


def _open(text: str, path: KeyPath) -> tuple[tomlkit.TOMLDocument, Any]:
    document = tomlkit.parse(text)
    found: Any = document
    for key in path:
        found = found[key]
    return document, found


def _item(value: Any) -> Any:
    # A new `[table]` would have to go at the end of its parent, below the comments of the next one.
    if not isinstance(value, dict):
        return value
    table = tomlkit.inline_table()
    table.update(value)
    return table


def _is_blank_or_comment(line: str) -> bool:
    return line.strip()[:1] in ("", "#")


def _above_comments(lines: list[str], place: int) -> int:
    """Where the comments and blank lines begin that lie directly above line `place`."""
    while place and _is_blank_or_comment(lines[place - 1]):
        place -= 1
    return place


def _with_section(text: str, container: KeyPath, key: str, value: dict[str, Any]) -> str | None:
    """The text with a new `[section]`, where its siblings are sections too. None elsewhere.

    An inline table at the top would make the file invalid once the user adds a section under its name.
    """
    if not container:
        ending = "\n" if text and not text.endswith("\n") else ""
        return text + ending + tomlkit.dumps({key: value})
    if len(container) > 1:
        return None
    parent = str(container[0])
    lines = text.splitlines(keepends=True)
    sibling = re.compile(rf"\s*\[\s*{re.escape(parent)}\s*\.")
    place = next((number for number, line in enumerate(lines) if sibling.match(line)), None)
    if place is None:
        return None
    # The comments above a section are about it.
    lines.insert(_above_comments(lines, place), tomlkit.dumps({parent: {key: value}}))
    return "".join(lines)


def insert(text: str, container: KeyPath, key: str | int, value: Any) -> str:
    """Add a key at the end of a table, or an element before index `key` of an array."""
    if isinstance(key, str) and isinstance(value, dict):
        edited = _with_section(text, container, key, value)
        if edited:
            return edited
    document, found = _open(text, container)
    if isinstance(key, int):
        found.insert(key, _item(value))
        return document.as_string()
    found[key] = _item(value)
    old = text.splitlines(keepends=True)
    new = document.as_string().splitlines(keepends=True)
    at = first_difference(old, new)
    if new[at + 1 :] == old[at:]:
        # The library appends to a table, whose last comments are about the next one.
        new.insert(_above_comments(new, at), new.pop(at))
    return "".join(new)


def replace(text: str, path: KeyPath, value: Any) -> str:
    document, found = _open(text, path[:-1])
    found[path[-1]] = _item(value)
    return document.as_string()


def remove(text: str, path: KeyPath) -> str:
    """Take out a key or an element. Comments around it stay."""
    document, found = _open(text, path[:-1])
    trivia = getattr(found[path[-1]], "trivia", None)
    del found[path[-1]]
    old = text.splitlines(keepends=True)
    new = document.as_string().splitlines(keepends=True)
    at = first_difference(old, new)
    # The library drops the comments beside a key and inside a table with them.
    kept = [line for line in old[at : at + len(old) - len(new)] if _is_blank_or_comment(line)]
    if isinstance(path[-1], str) and trivia and trivia.comment:
        kept.insert(0, f"{trivia.indent}{trivia.comment}\n")
    return "".join([*new[:at], *kept, *new[at:]])
