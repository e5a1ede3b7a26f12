"""Stands in for a command of a shell line, as the function that `routing.ShellRouter` gave that shell.

The line must not be able to tell. Bash reports a command that a signal has killed with the command's text,
and left to itself it would print our function's. So this prints the report, and exits with the status that
the shell would have seen.
"""

import json
import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from mcp_specproxy.checks.client import become, exit_as, shell_environment, stream_setting
from mcp_specproxy.checks.protocol import run_through_proxy
from mcp_specproxy.scripts import bare_script

if TYPE_CHECKING:
    from mcp_specproxy.checks.child import Ending


# A shell adds this to the number of the signal that has killed a command.
_KILLED = 128
# The width of bash's column for a signal's name.
_NAME_WIDTH = 24


def execute_routed(route_text: str, argv: Sequence[str]) -> NoReturn:
    """Take over a run ahead of this command, or else run it. `route_text` is JSON from the router."""
    route = json.loads(route_text)
    ending = _run(route, argv)
    if ending is None:
        import shlex

        # The shell has its own words for a missing program, and its own way to run a script without `#!`.
        line = "\n" * _place_of(route, argv)["row"] + shlex.join(argv)
        become([route["shell"], "-c", f"eval {shlex.quote(line)}"])
    if isinstance(ending, int):
        exit_as(ending)
    # A shell goes on after an interrupt unless its command has died of it.
    if ending.status >= 0 or ending.status == -signal.SIGINT:
        exit_as(ending.status)
    _report_crash(route, argv, ending)
    os._exit(_KILLED - ending.status)


def _run(route: dict[str, Any], argv: Sequence[str]) -> "int | Ending | None":
    """The exit status of a hit, or how the real run ended. None if only a shell can start the command."""
    env = shell_environment()
    program = _find_program(argv[0], env)
    if not program or bare_script(argv[0], env):
        return None
    if "_" in env:
        env["_"] = program
    with suppress(OSError, ValueError):
        if setting := stream_setting():
            ending = run_through_proxy([route["socket"]], argv, env, setting, route["line"])
            if ending is not None:
                return ending
    from mcp_specproxy.checks.child import run_child

    with suppress(OSError):
        return run_child(argv, env)
    return None


def _find_program(name: str, env: Mapping[str, str]) -> str | None:
    folders = [""] if "/" in name else os.get_exec_path(env)
    paths = (os.path.join(folder, name) for folder in folders)
    return next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)


def _report_crash(route: dict[str, Any], argv: Sequence[str], ending: "Ending") -> None:
    """Print what the shell prints when this command is killed."""
    number = os.WTERMSIG(ending.wait_status)
    place = _place_of(route, argv)
    # zsh says nothing, and nor does bash of a command in a pipeline.
    if "bash" not in os.path.basename(route["shell"]) or place["is_piped"] or number == signal.SIGPIPE:
        return
    name = signal.strsignal(number) or f"Unknown signal {number}"
    if number == signal.SIGTERM:
        text = name
    else:
        core = "(core dumped) " if os.WCOREDUMP(ending.wait_status) else ""
        where = f"{route['shell']}: line {place['line']}"
        text = f"{where}: {ending.pid:5} {name:{_NAME_WIDTH}}{core}{place['text']}"
    # The report goes to the shell's own stderr, wherever the command's was sent.
    target = route["stderr"] if ">" in place["text"] and route["stderr"] else 2
    with suppress(OSError), open(target, "ab", closefd=target != 2) as stream:
        stream.write(os.fsencode(f"{text}\n"))


def _place_of(route: dict[str, Any], argv: Sequence[str]) -> dict[str, Any]:
    """Where in its line this command stands."""
    places: list[dict[str, Any]] = route["places"]
    return next((place for place in places if place["words"] == list(argv)), places[0])
