"""A shell line as the simple commands in it, parsed with tree-sitter's grammar of Bash. Nothing is run."""

import posixpath
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

# A longer line is a file being written, not a check.
MAX_LINE_BYTES = 8 * 1024
# The client's own script is sound, and has the line in quotes.
MAX_SCRIPT_BYTES = 128 * 1024
# A sound line takes a millisecond. Recovering from many errors can take seconds.
PARSE_TIME_LIMIT_S = 0.1
_CHUNK_BYTES = 4096

_SEQUENCES = {"list", "pipeline", "redirected_statement", "negated_command", "heredoc_redirect"}
_BLOCKS = {"subshell", "compound_statement", "if_statement", "elif_clause", "else_clause"}
_CHANGES_ENVIRONMENT = {"variable_assignment", "variable_assignments", "declaration_command", "unset_command"}
# Not another descriptor, a closed one, or a process.
_STANDARD_STREAMS = re.compile(r"(?:[012&]?>[>|]?|0?<)\s*+(?:&[12]\b|(?![&<>(]))")
# Bash prints it without a needless `1`, and with a space before a path.
_REDIRECT_OPERATOR = re.compile(r"^(?:1(?=>[^&]))?([\d&]?[<>]+\|?)\s*+(?![&>])")
_SCRATCH = re.compile(r"/dev/|/tmp/|/private/tmp/|/var/folders/|&?[\d-]$")


@dataclass(frozen=True, slots=True)
class SimpleCommand:
    """One simple command of a line."""

    words: tuple[str, ...]
    """Without quotes. Variables, globs and substitutions stay as they were written."""
    is_literal: bool = True
    """Whether the shell passes the words on as they are, globs aside."""
    folder: str = "."
    """Where the line's `cd` commands have led, from the folder that it starts in."""
    setup: tuple[str, ...] = ()
    """What the line does to this command's environment: `source`, `export` and assignments."""
    filters: tuple["SimpleCommand", ...] = ()
    """The later commands of its pipeline."""
    is_plain: bool = True
    """It runs once, in the foreground, untimed, and with no input or further descriptor from the line."""
    writes_file: bool = False
    """Its output is redirected to a file outside the temporary folders."""
    is_piped: bool = False
    """It is itself a member of a pipeline, and not in a block that is one."""
    text: str = field(default="", compare=False)
    """As bash would print it, with its redirections."""
    row: int = field(default=0, compare=False)
    """How many line breaks come before it."""


@dataclass(frozen=True, slots=True)
class ParsedLine:
    """What a shell line runs."""

    commands: tuple[SimpleCommand, ...]
    """In order, without `cd` and `source`."""
    sourced: tuple[str, ...]
    """The scripts that it sources, from the folder that it starts in."""


@cache
def _language() -> Language:
    return Language(tree_sitter_bash.language())


def _parse(text: str, limit: int) -> Node | None:
    source = text.encode(errors="replace")
    if len(source) > limit:
        return None
    deadline = time.thread_time() + PARSE_TIME_LIMIT_S
    try:
        tree = Parser(_language()).parse(
            lambda offset, _: source[offset : offset + _CHUNK_BYTES],
            progress_callback=lambda offset, has_error: time.thread_time() > deadline,
        )
    except ValueError:
        return None
    return tree.root_node


# An estimate goes through a whole history three times.
@lru_cache(16_384)
def parse_line(line: str) -> ParsedLine | None:
    """Read a shell line. None if it is too long, or no valid Bash."""
    root = _parse(line, MAX_LINE_BYTES)
    if root is None or root.has_error:
        return None
    walk = _Walk()
    try:
        commands = walk.sequence(root)
    except RecursionError:
        return None
    return ParsedLine(tuple(commands), tuple(walk.sourced))


def commands_of(line: str) -> tuple[SimpleCommand, ...]:
    """The commands of a line, or none if it cannot be read."""
    parsed = parse_line(line)
    return parsed.commands if parsed else ()


def evaluated_line(script: str) -> str | None:
    """The text that a script's last `eval` is given. Claude Code wraps each line of the agent's in one."""
    root = _parse(script, MAX_SCRIPT_BYTES)
    pending = [root] if root else []
    while pending:
        node = pending.pop()
        if node.type in ("program", "list", "redirected_statement"):
            pending += node.children
        elif node.type == "command" and _text(node.children[0]) == "eval":
            words = [_literal(word) for word in node.children_by_field_name("argument")]
            return words[0] if len(words) == 1 else None
    return None


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _literal(node: Node) -> str | None:
    """A word without its quotes, or None if it has an expansion."""
    text = _text(node)
    if node.type in ("word", "number") and not node.named_children:
        return re.sub(r"(?s)\\(.)", lambda found: found[1].strip("\n"), text)
    if node.type == "raw_string":
        return text[1:-1]
    if node.type == "string" and all(part.type == "string_content" for part in node.named_children):
        return re.sub(r'\\([$`"\\\n])', lambda found: found[1].strip("\n"), text[1:-1])
    if node.type in ("concatenation", "command_name"):
        parts = [_literal(part) for part in node.children]
        return None if None in parts else "".join(map(str, parts))
    return None


def _redirected(commands: list[SimpleCommand], redirect: Node) -> list[SimpleCommand]:
    """The commands, marked with what this redirection does to them."""
    operator = next((part.type for part in redirect.children if not part.is_named), "")
    target = redirect.child_by_field_name("destination")
    path = (_literal(target) or _text(target)) if target else ""
    if redirect.type != "file_redirect" or (operator.startswith("<") and path != "/dev/null"):
        return _not_plain(commands)
    if not _STANDARD_STREAMS.match(_text(redirect)):
        commands = _not_plain(commands)
    if operator.startswith((">", "&>")) and path and not _SCRATCH.match(path):
        return [replace(command, writes_file=True) for command in commands or [SimpleCommand((":",))]]
    return commands


def _as_printed(command: Node, redirects: Iterable[Node]) -> str:
    words = [_text(part) for part in command.children if not part.type.endswith("_redirect")]
    spaced = [_REDIRECT_OPERATOR.sub(r"\1 ", _text(redirect)) for redirect in redirects]
    return " ".join([*words, *spaced])


def _not_plain(commands: Iterable[SimpleCommand]) -> list[SimpleCommand]:
    return [replace(command, is_plain=False) for command in commands]


def _tokens(node: Node) -> Iterator[Node]:
    """A sequence's commands, redirections and operators, in the order of the text.

    The grammar nests them otherwise than Bash does: it reads `a && b 2>&1 | c` as `(a && b 2>&1) | c`.
    """
    for part in node.children:
        if part.type == "heredoc_redirect":
            yield part
        if part.type in _SEQUENCES:
            yield from _tokens(part)
        elif part.type not in ("comment", "heredoc_start", "heredoc_end", "<<", "<<-", "!"):
            yield part


class _Walk:
    """Goes through a line in order, and follows its changes of folder and environment."""

    def __init__(self, folder: str = ".", setup: tuple[str, ...] = ()) -> None:
        self._folder = folder
        self._setup = setup
        self.sourced: list[str] = []

    def _subshell(self) -> "_Walk":
        walk = _Walk(self._folder, self._setup)
        walk.sourced = self.sourced
        return walk

    def sequence(self, node: Node) -> list[SimpleCommand]:
        commands: list[SimpleCommand] = []
        pipeline: list[list[Node]] = []
        is_piped = False
        for token in _tokens(node):
            if token.type.endswith("_redirect") and pipeline:
                pipeline[-1].append(token)
            elif token.type in ("|", "|&"):
                is_piped = True
            elif token.is_named and is_piped:
                pipeline.append([token])
                is_piped = False
            else:
                ended = self._pipeline(pipeline)
                commands += _not_plain(ended) if token.type == "&" else ended
                pipeline = [[token]] if token.is_named else []
        return commands + self._pipeline(pipeline)

    def _pipeline(self, members: list[list[Node]]) -> list[SimpleCommand]:
        """Each member is a command and its redirections."""
        if len(members) < 2:
            return self._member(*members[0]) if members else []
        first, *rest = (self._subshell()._member(*member) for member in members)
        later = _not_plain(command for commands in rest for command in commands)
        is_piped = members[0][0].type == "command"
        return [
            *(
                replace(command, filters=(*command.filters, *later), is_piped=is_piped or command.is_piped)
                for command in first
            ),
            *later,
        ]

    def _member(self, node: Node, *redirects: Node) -> list[SimpleCommand]:
        if node.type == "command":
            redirects = (*node.children_by_field_name("redirect"), *redirects)
            commands = self._command(node, redirects)
        elif node.type in _BLOCKS:
            commands = (self._subshell() if node.type == "subshell" else self).sequence(node)
        elif node.type == "file_redirect":
            commands = []
            redirects = (node, *redirects)
        else:
            if node.type in _CHANGES_ENVIRONMENT:
                self._setup += (_text(node),)
            commands = self._inside(node)
        for redirect in redirects:
            commands = _redirected(commands, redirect)
        return commands

    def _inside(self, node: Node) -> list[SimpleCommand]:
        """The commands within a loop, a function, a substitution or the like."""
        return _not_plain(self._subshell().sequence(node)) if node.named_child_count else []

    def _command(self, node: Node, redirects: tuple[Node, ...]) -> list[SimpleCommand]:
        parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
        # The grammar takes the words after a redirection for more of its target.
        for redirect in redirects:
            parts += redirect.children_by_field_name("destination")[1:]
        literals = [_literal(part) for part in parts]
        words = tuple(
            _text(part) if word is None else word for part, word in zip(parts, literals, strict=True)
        )
        inner = [command for part in node.named_children for command in self._inside(part)]
        if not words:
            return inner
        if words[0] in ("cd", "pushd"):
            self._folder = posixpath.normpath(posixpath.join(self._folder, words[-1] if words[1:] else "~"))
            return inner
        if words[0] in ("source", "."):
            self._setup += (f"source {' '.join(words[1:])}",)
            if len(words) > 1:
                path = words[1]
                self.sourced.append(path if path.startswith("~") else posixpath.join(self._folder, path))
            return inner
        setup = (*self._setup, *(_text(part) for part in node.children if part.type == "variable_assignment"))
        is_timed = words[0] == "time" and len(words) > 1
        command = SimpleCommand(
            words[1:] if is_timed else words,
            is_literal=None not in literals,
            folder=self._folder,
            setup=setup,
            is_plain=not is_timed,
            text=_as_printed(node, redirects),
            row=node.start_point.row,
        )
        return [*inner, command]
