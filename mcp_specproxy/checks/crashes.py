"""Ends a routed command that a signal has killed as its shell would have, with no word of the proxy.

Bash reports such a death with the command's text. Left to itself it would print our function's. So the
client prints the report, and exits with the status that the shell would have seen.
"""

import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

# The width of bash's column for a signal's name.
_NAME_WIDTH = 24


def report_crash(route: dict[str, Any], argv: Sequence[str], pid: int, wait_status: int) -> None:
    """Print what the shell prints when this command is killed. `route` is from `routing.ShellRouter`."""
    if sys.platform == "win32":
        raise NotImplementedError
    number = os.WTERMSIG(wait_status)
    place = place_of(route, argv)
    # zsh says nothing, and nor does bash of a command in a pipeline.
    if "bash" not in os.path.basename(route["shell"]) or place["is_piped"] or number == signal.SIGPIPE:
        return
    name = signal.strsignal(number) or f"Unknown signal {number}"
    if number == signal.SIGTERM:
        text = name
    else:
        core = "(core dumped) " if os.WCOREDUMP(wait_status) else ""
        text = f"{route['shell']}: line {place['line']}: {pid:5} {name:{_NAME_WIDTH}}{core}{place['text']}"
    # The report goes to the shell's own stderr, wherever the command's was sent.
    target = route["stderr"] if ">" in place["text"] and route["stderr"] else 2
    with suppress(OSError), open(target, "ab", closefd=target != 2) as stream:
        stream.write(os.fsencode(f"{text}\n"))


def place_of(route: dict[str, Any], argv: Sequence[str]) -> dict[str, Any]:
    """Where in its line this command stands."""
    places: list[dict[str, Any]] = route["places"]
    return next((place for place in places if place["words"] == list(argv)), places[0])
