"""Parsing YAML as people write it, and naming the invisible characters that break it.

The parser is ruamel's own, in Python. Those in C refuse valid YAML, such as `[npm run test:unit]` or `[::1]`.
"""

import re
import unicodedata
from functools import cached_property
from typing import Any

import ruamel.yaml as yaml
from ruamel.yaml.composer import Composer
from ruamel.yaml.docinfo import DocInfo
from ruamel.yaml.reader import Reader

MAX_DEPTH = 100
# Parsing this many takes about two seconds. Aliases can also make a small file stand for a huge one.
MAX_VALUES = 50_000

_INDENTATION = re.compile(r"^[ \t]++(?![#\r\n\0])", re.MULTILINE)
# Text that is copied from a web page or a document often has one of these where YAML needs a plain space.
_ODD_SPACE = "[\u00a0\u2000-\u200b\u202f\u205f\u3000]"
_MISPLACED_SPACE = re.compile(rf"(?:^\s*-?|:)({_ODD_SPACE})|({_ODD_SPACE})(?:#|$)")


class OverLimit(Exception):
    """A file is past one of the limits. The message says which."""


class _TabReader(Reader):
    """Shows the scanner a space for each tab that does not indent. Values keep their tabs.

    YAML allows a tab after a colon, before a comment and on an empty line, but ruamel's scanner does not.
    """

    def peek(self, index: int = 0) -> str:
        character = super().peek(index)
        if character == "\t" and self.pointer + index not in self._indenting:
            return " "
        return character

    @cached_property
    def _indenting(self) -> set[int]:
        return {place for found in _INDENTATION.finditer(self.buffer) for place in range(*found.span())}


class _LimitedComposer(Composer):
    """Stops at the limits, before the rest of the file is read."""

    _values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._values += 1
        check_count(self._values)
        if self.depth > MAX_DEPTH:
            raise OverLimit(f"nested too deeply; the limit is {MAX_DEPTH} levels")
        return super().compose_node(parent, index)

    def compose_scalar_node(self, anchor: Any) -> Any:
        node = super().compose_scalar_node(anchor)
        # JSON writes an emoji as two escapes, which ruamel leaves apart.
        node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        return node


def new_parser(kind: str) -> yaml.YAML:
    """A parser for one file. `kind` is ruamel's `typ`: `base` to read, or `rt` to edit."""
    parser = yaml.YAML(typ=kind, pure=True)
    parser.Reader = _TabReader
    parser.Composer = _LimitedComposer
    return parser


def compose(content: bytes) -> Any:
    """A file's tree of nodes, or None if it is empty.

    Raises:
        YAMLError: it is not YAML.
        OverLimit: it is past a limit.
    """
    parser = new_parser("base")
    # Unlike `parser.compose`, this leaves the reader at the place of an error.
    parser.doc_infos.append(DocInfo())
    constructor, _ = parser.get_constructor_parser(content)
    try:
        return constructor.composer.get_single_node()
    # ruamel has no error of its own for these two.
    except (ValueError, OverflowError):
        problem = "an escape stands for no character"
    except AssertionError:
        problem = "`%YAML` must give version 1.1 or 1.2"
    raise yaml.error.MarkedYAMLError(problem=problem, problem_mark=parser.reader.get_mark())


def check_count(values: int) -> None:
    if values > MAX_VALUES:
        raise OverLimit(f"a config may have at most {MAX_VALUES:,} values")


def misplaced_space(text: str) -> str | None:
    """A message, if a line or an unquoted value has a look-alike of a space where YAML needs the real one."""
    found = _MISPLACED_SPACE.search(text)
    if found is None:
        return None
    character = found[1] or found[2]
    name = unicodedata.name(character).lower()
    return f"this line has a {name} (U+{ord(character):04X}); replace it with a plain space"


def explain(error: yaml.error.MarkedYAMLError) -> tuple[int, str]:
    """The line of a syntax error, and its cause. An invisible one can lie on a line before the parser's."""
    mark = error.problem_mark
    lines = mark.buffer.rstrip("\0").split("\n")[: mark.line + 1]
    indentation = _INDENTATION.match(lines[-1])
    if indentation and "\t" in indentation[0]:
        return len(lines), "this line is indented with a tab; YAML takes only spaces"
    for number, line in enumerate(lines, 1):
        if message := misplaced_space(line.rstrip("\r").partition(" #")[0].partition("# ")[0]):
            return number, message
    return mark.line + 1, f"{error.problem} {error.context or ''}".strip()
