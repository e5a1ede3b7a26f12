"""Whether a line could tell that a shell function stands in for one of its programs.

The line and the scripts that it sources are searched as text, since those may be in any shell's dialect. A
false alarm only means that the line runs unwatched.
"""

import os
import re
from collections.abc import Iterable

# Scripts that activate an environment have a few thousand bytes.
MAX_SOURCED_BYTES = 32 * 1024

_COMMAND = r"(?m)(?:^|[;&|(){`!]|\b(?:if|then|elif|else|do|while|until|builtin|command)\s)[ \t]*\\?"
_ANY_COMMAND = re.compile(rf"{_COMMAND}(?=([A-Za-z_][\w.+-]*)(?:[ \t;]|$))")
_LOOKS_UP = re.compile(
    rf"{_COMMAND}(?:command\s+-\w*[vV]|type|which|whence|where|hash|(?:declare|typeset)\s+-\w+)"
    r"[ \t]([^;&|)\n]*)"
)
# These list functions, trace them, run unknown code, or give later commands what a run ahead would lack.
_SEES_ALL = re.compile(
    rf"{_COMMAND}(?:(?:eval|compgen|functions|setopt|ulimit|exec|trap)(?![\w=.-])"
    r"|(?:set|declare|typeset)(?:[ \t]+[-+][fF])?[ \t]*(?:$|[|;&>)])"
    r"|set[ \t][^;&|\n]*(?:-\w*[xv]|xtrace|verbose))"
)
_SOURCES = re.compile(rf"{_COMMAND}(?:source|\.)[ \t]")
_COMMENT = re.compile(r"(?m)^[ \t]*#.*")


def sourced_code(line: str, scripts: Iterable[str], folder: str) -> str | None:
    """The text of the `scripts` that a line sources in `folder`. None if that cannot be known."""
    texts = []
    for name in scripts:
        path = os.path.join(folder, os.path.expanduser(name))
        # A line that names the script twice may write it first.
        is_settled = line.count(os.path.basename(name)) == 1
        if not (is_settled and os.path.isfile(path) and os.path.getsize(path) <= MAX_SOURCED_BYTES):
            return None
        with open(path, errors="replace") as script:
            texts.append(_COMMENT.sub("", script.read()))
    code = "\n".join(texts)
    return None if _SOURCES.search(code) else code


def unnoticed(programs: Iterable[str], code: str) -> list[str]:
    """Those of these programs for which this code would do the same if they were functions."""
    looked_up = " ".join(_LOOKS_UP.findall(code))
    if _SEES_ALL.search(code) or re.search("[$`]", looked_up):
        return []
    names = re.findall(r"[^\s'\"<>]+", looked_up)
    return [program for program in programs if program not in names]


def command_words(code: str) -> set[str]:
    """The words that may be the names of commands in this code."""
    return set(_ANY_COMMAND.findall(code))
