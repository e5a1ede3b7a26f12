"""Whether a pipeline's filters would have stopped reading before a command's output had ended.

The command would then have been killed as it wrote, so a run that went on to its end cannot stand in for it.
"""

import posixpath
import re
import subprocess
from collections.abc import Sequence

from mcp_specproxy.checks.shell.lines import SimpleCommand

GREP_TIMEOUT_S = 1.0
# These print nothing until their input has ended.
_READ_TO_THE_END = {"tail", "wc", "sort", "tac"}
_STREAMS = {"cut", "tr", "uniq", "nl", "column", "jq", "sed", "awk"}
_GREPS = {"grep", "egrep", "fgrep"}
_GREP_THAT_READS_ALL = re.compile(
    r"-[EFGPivwxonchHase]+|-[EFGPivwxonchHas]*[ABC]\d*|--(colou?r.*|line-buffered|text|invert-match|ignore-case)?"
)
_QUITS = re.compile(r"(?<![a-zA-Z])[qQ](?![a-zA-Z])|\bexit\b|\bnextfile\b|\bhalt|\bfirst\(|\blimit\(")


def line_limit(head: Sequence[str]) -> int | None:
    """How many lines this `head` command takes. None for any other command, or another kind of limit."""
    found = re.fullmatch(r"head(?: (?:-n ?|-|--lines[= ])(\d{1,9}))?", " ".join(head), re.ASCII)
    return int(found[1] or 10) if found else None


def cutting_filter(filters: Sequence[SimpleCommand], output: bytes) -> SimpleCommand | None:
    """The filter that would, or might, close the pipe before the end of this output. It may run `grep`."""
    flowing: bytes | None = output
    for position, command in enumerate(filters):
        program = posixpath.basename(command.words[0])
        arguments = list(command.words[1:])
        if program in _READ_TO_THE_END and not any(word.startswith(("+", "-n+")) for word in arguments):
            return None
        limit = line_limit([program, *arguments])
        if limit is not None:
            if flowing is None or not limit or b"".join(flowing.split(b"\n", limit)[limit:]):
                return command
        elif program in _GREPS and all(map(_GREP_THAT_READS_ALL.fullmatch, _options(arguments))):
            is_needed = any(later.words[0] == "head" for later in filters[position:])
            flowing = _grep(command, flowing) if is_needed and flowing is not None else None
        elif program in ("tail", *_STREAMS) and command.is_literal and not _QUITS.search(" ".join(arguments)):
            flowing = None
        elif not (program == "tee" or (program == "cat" and arguments == _options(arguments))):
            return command
    return None


def _options(arguments: Sequence[str]) -> list[str]:
    return [word for word in arguments if word.startswith("-")]


def _grep(command: SimpleCommand, text: bytes) -> bytes | None:
    if not command.is_literal:
        return None
    argv = [posixpath.basename(command.words[0]), *command.words[1:]]
    try:
        done = subprocess.run(argv, input=text, capture_output=True, timeout=GREP_TIMEOUT_S, cwd="/")
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None
    return done.stdout if done.returncode < 2 else None
