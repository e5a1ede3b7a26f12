"""The short-lived side of `specproxy exec`. It stands before every listed command, so it imports little."""

import os
import signal
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from mcp_specproxy.checks.sockets import is_private, nearest_first, place_name, socket_folder
from mcp_specproxy.scripts import bare_script
from mcp_specproxy.state import state_dir

if TYPE_CHECKING:
    from mcp_specproxy.checks.child import Ending

_STAGING = ".specproxy-promotion"
# A shell adds this to the number of the signal that has killed a command.
_KILLED = 128


def execute(argv: Sequence[str], given_state: str | None) -> NoReturn:
    if sys.platform != "win32" and (script := bare_script(argv[0], os.environ)):
        # Bash runs such a script itself, and other shells use /bin/sh. A run ahead could not know which.
        shell = os.environ.get("SHELL", "")
        _become([shell if os.path.basename(shell) == "bash" else "/bin/sh", script, *argv[1:]])
    with suppress(OSError, ValueError):
        if sys.platform != "win32" and (setting := _setting()) and (sockets := list(_sockets(given_state))):
            from mcp_specproxy.checks.protocol import run_through_proxy

            ending = run_through_proxy(sockets, argv, _environment(), setting)
            if ending is not None:
                _end(ending)
    with suppress(OSError):
        if any((folder / _STAGING).exists() for folder in _folders_above()):
            from mcp_specproxy.sandboxed.setup import undo_promotions

            undo_promotions(state_dir(given_state))
    _become(argv)


def execute_routed(route_text: str, argv: Sequence[str]) -> NoReturn:
    """Stand in for a command of a shell line, as the function that `routing.ShellRouter` gave that shell."""
    import json

    from mcp_specproxy.checks.crashes import place_of, report_crash
    from mcp_specproxy.checks.protocol import run_through_proxy

    route = json.loads(route_text)
    env = _environment()
    folders = [""] if "/" in argv[0] else os.get_exec_path(env)
    paths = (os.path.join(folder, argv[0]) for folder in folders)
    program = next((path for path in paths if os.access(path, os.X_OK) and os.path.isfile(path)), None)
    ending = None
    if program and not bare_script(argv[0], env):
        env |= {"_": program} if "_" in env else {}
        with suppress(OSError, ValueError):
            if setting := _setting():
                ending = run_through_proxy([route["socket"]], argv, env, setting, route["line"])
        if ending is None:
            from mcp_specproxy.checks.child import run_child

            with suppress(OSError):
                ending = run_child(argv, env)
    if ending is None:
        import shlex

        # The shell has its own words for a missing program, and its own way to run a script without `#!`.
        line = "\n" * place_of(route, argv)["row"] + shlex.join(argv)
        _become([route["shell"], "-c", f"eval {shlex.quote(line)}"])
    # A shell goes on after an interrupt unless its command has died of it.
    if isinstance(ending, int) or ending.status >= 0 or ending.status == -signal.SIGINT:
        _end(ending)
    report_crash(route, argv, ending.pid, ending.wait_status)
    os._exit(_KILLED - ending.status)


def _setting() -> dict[str, int] | None:
    """None where a run ahead could not be the same: programs behave otherwise on a terminal."""
    stdin = os.fstat(0)
    piped = stat.S_ISFIFO(stdin.st_mode) or stat.S_ISSOCK(stdin.st_mode)
    if os.isatty(1) or os.isatty(2) or not (piped or os.path.samestat(stdin, os.stat(os.devnull))):
        return None
    os.umask(umask := os.umask(0))
    return {"merged": os.path.sameopenfile(1, 2), "piped_input": piped, "umask": umask}


def _folders_above() -> list[Path]:
    return [Path.cwd(), *Path.cwd().parents]


def _sockets(given_state: str | None) -> Iterator[str]:
    folder = socket_folder()
    if is_private(folder) and (names := os.listdir(folder)):
        state = state_dir(given_state)
        for workspace in _folders_above():
            place = place_name(state, str(workspace))
            yield from (f"{folder}/{n}" for n in nearest_first([n for n in names if n.startswith(place)]))


def _environment() -> dict[str, str]:
    """As the shell gave it: in the C locale, Python adds `LC_CTYPE` to its own."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return dict(os.environ)
    return dict(entry.split("=", 1) for entry in entries if entry.find("=") > 0)


def _end(ending: "int | Ending") -> NoReturn:
    """Exit with this status, or end as the command did."""
    status = ending if isinstance(ending, int) else ending.status
    if status < 0 and sys.platform != "win32":
        import resource

        # Our core dump would replace the command's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def _become(argv: Sequence[str]) -> NoReturn:
    try:
        if sys.platform == "win32":
            import subprocess

            sys.exit(subprocess.call(argv))
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(argv[0], list(argv), _environment())
    except OSError as error:
        print(f"specproxy: {argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
