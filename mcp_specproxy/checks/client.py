"""The short-lived side of `specproxy exec`. It stands before every listed command, so it imports little."""

import os
import signal
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from mcp_specproxy.checks.sockets import nearest_first, place_name, socket_folder
from mcp_specproxy.scripts import bare_script
from mcp_specproxy.state import is_private, state_dir

_STAGING = ".specproxy-promotion"


def execute(argv: Sequence[str], given_state: str | None) -> NoReturn:
    """Take over a proxy's run ahead of this command, or else run it, and end as it did."""
    if sys.platform == "win32":
        become(argv)
    if script := bare_script(argv[0], os.environ):
        # Bash runs such a script itself, and other shells use /bin/sh. A run ahead could not know which.
        shell = os.environ.get("SHELL", "")
        become([shell if os.path.basename(shell) == "bash" else "/bin/sh", script, *argv[1:]])
    with suppress(OSError, ValueError):
        setting = stream_setting()
        sockets = list(_sockets(given_state)) if setting else []
        if setting and sockets:
            from mcp_specproxy.checks.protocol import run_through_proxy

            ending = run_through_proxy(sockets, argv, shell_environment(), setting)
            if ending is not None:
                exit_as(ending if isinstance(ending, int) else ending.status)
    with suppress(OSError):
        if any((folder / _STAGING).exists() for folder in _folders_above()):
            from mcp_specproxy.sandboxed.setup import undo_promotions

            undo_promotions(state_dir(given_state))
    become(argv)


def stream_setting() -> dict[str, int] | None:
    """The fields of a `Setting` for this process's streams and umask.

    None where a run ahead could not be the same: programs behave otherwise on a terminal.
    """
    stdin = os.fstat(0)
    piped = stat.S_ISFIFO(stdin.st_mode) or stat.S_ISSOCK(stdin.st_mode)
    if os.isatty(1) or os.isatty(2) or not (piped or os.path.samestat(stdin, os.stat(os.devnull))):
        return None
    umask = os.umask(0)
    os.umask(umask)
    return {"merged": os.path.sameopenfile(1, 2), "piped_input": piped, "umask": umask}


def _folders_above() -> list[Path]:
    return [Path.cwd(), *Path.cwd().parents]


def _sockets(given_state: str | None) -> Iterator[str]:
    """The sockets of the proxies on this folder and those above it, in the order in which to try them."""
    folder = socket_folder()
    names = os.listdir(folder) if is_private(folder) else []
    if not names:
        return
    state = state_dir(given_state)
    for workspace in _folders_above():
        place = place_name(state, str(workspace))
        for name in nearest_first([name for name in names if name.startswith(place)]):
            yield f"{folder}/{name}"


def shell_environment() -> dict[str, str]:
    """The environment as the shell gave it. In the C locale, Python adds `LC_CTYPE` to its own."""
    try:
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    except OSError:
        return dict(os.environ)
    return dict(entry.split("=", 1) for entry in entries if entry.find("=") > 0)


def exit_as(status: int) -> NoReturn:
    """Exit with this status or, if it is negative, die of that signal."""
    if status < 0 and sys.platform != "win32":
        import resource

        # Our core dump would replace the command's.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


def become(argv: Sequence[str]) -> NoReturn:
    """Replace this process with the command."""
    try:
        if sys.platform == "win32":
            import subprocess

            sys.exit(subprocess.call(argv))
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(argv[0], list(argv), shell_environment())
    except OSError as error:
        print(f"specproxy: {argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
