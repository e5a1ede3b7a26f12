"""Sends the checks in each of the client's shell lines through the proxy, and leaves its text as it is.

The session hook has every shell source `route.sh`, which names the shell's process on a named pipe. The proxy
reads the line from that process's arguments, and answers with a function for each program that is worth
watching. So a line without a check starts no interpreter.
"""

import itertools
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from mcp_specproxy.clients.claude_code.hook_settings import ROUTE_SCRIPT, ROUTES_FOLDER
from mcp_specproxy.errors import survive
from mcp_specproxy.runtime.exec.sockets import make_private
from mcp_specproxy.shell.commands import without_timeout
from mcp_specproxy.shell.lines import Step, evaluated_line, steps_of

MAX_LINES = 64
_FUNCTION_NAME = re.compile(r"[\w./][\w./+-]*", re.ASCII)
# These would take a function for the program itself.
_LOOKS_UP = {"command", "type", "which", "whence", "hash", "declare", "typeset"}
# These give later commands limits, descriptors or ignored signals that a run ahead would lack.
_CHANGES_INHERITANCE = {"ulimit", "exec", "trap"}
OWNER_POLL_S = 1.0
_CLIENT = (
    "import sys; sys.path.append(sys.argv[1]); from mcp_specproxy.runtime.exec.client import execute_routed; "
    "execute_routed(sys.argv[2], int(sys.argv[3]), sys.argv[4:])"
)
# A proxy that does not answer within a second costs that once: the script then removes itself.
_SCRIPT = """\
if builtin kill -0 {proxy} 2>/dev/null && command {mkfifo} {folder}/$$ 2>/dev/null; then
  {{ builtin echo $$ 1<>{folder}/ask && builtin read -r -t 1 specproxy_routes; }} \\
    2>/dev/null <>{folder}/$$ || command rm -f {folder}/{script}
  builtin eval "${{specproxy_routes-}}"
  builtin unset specproxy_routes
fi
"""


def routed_programs(steps: Sequence[Step], watches: Callable[[Sequence[str]], bool]) -> list[str]:
    """The programs of a line that get a function. Not one that also runs in a loop or the like."""
    if any(step.words[0] in _CHANGES_INHERITANCE for step in steps):
        return []
    wanted = {step.words[0] for step in steps if watches(without_timeout(step.words)[0])}
    wanted -= {step.words[0] for step in steps if not step.is_plain}
    wanted -= {word for step in steps if step.words[0] in _LOOKS_UP for word in step.words}
    return sorted(filter(_FUNCTION_NAME.fullmatch, wanted))


class Router:
    """Answers the shells of one client. `socket` is where their commands reach the proxy."""

    def __init__(self, client: int, socket: str, watches: Callable[[Sequence[str]], bool]) -> None:
        user = 0
        if sys.platform != "win32":
            user = os.getuid()
        self._folder = Path(f"{ROUTES_FOLDER}{user}", str(client))
        self._socket, self._watches = socket, watches
        self._lines: dict[int, Sequence[Step]] = {}
        self._numbers = itertools.count(1)

    def pipelines(self, line: int, argv: Sequence[str]) -> list[Sequence[Step]] | None:
        """The filters after each command of a line that may be this one. None if the line is not known."""
        steps = [step for step in self._lines.get(line, ()) if step.words[0] == argv[0]]
        exact = [step for step in steps if step.words == tuple(argv) or not step.is_literal]
        return [step.filters for step in exact or steps] or None

    async def run(self) -> None:
        """Serve until cancelled.

        Raises:
            OSError: the folder cannot be made, or is somebody else's.
        """
        if sys.platform == "win32":
            raise NotImplementedError
        # `doctor` starts a second proxy, and the agent may run that.
        while self._has_owner():
            await anyio.sleep(OWNER_POLL_S)
        self._make_folder()
        os.mkfifo(self._folder / "ask", 0o600)
        asks = os.open(self._folder / "ask", os.O_RDWR | os.O_NONBLOCK)
        try:
            # The grammar loads now, and not while the first shell waits.
            steps_of(":")
            while True:
                self._offer_script()
                await anyio.wait_readable(asks)
                for shell in os.read(asks, 1 << 16).split():
                    with suppress(OSError, ValueError, psutil.Error):
                        self._answer(int(shell))
        finally:
            shutil.rmtree(self._folder, ignore_errors=True)
            os.close(asks)

    def _has_owner(self) -> bool:
        if sys.platform == "win32":
            raise NotImplementedError
        with suppress(OSError):
            os.close(os.open(self._folder / "ask", os.O_WRONLY | os.O_NONBLOCK))
            return True
        return False

    def _make_folder(self) -> None:
        above = self._folder.parent
        make_private(str(above))
        for folder in above.iterdir():
            if folder == self._folder or (folder.name.isdigit() and not psutil.pid_exists(int(folder.name))):
                shutil.rmtree(folder, ignore_errors=True)
        self._folder.mkdir(mode=0o700)

    def _offer_script(self) -> None:
        if not (self._folder / ROUTE_SCRIPT).exists():
            mkfifo = shlex.quote(shutil.which("mkfifo", path=os.defpath) or "mkfifo")
            text = _SCRIPT.format(proxy=os.getpid(), mkfifo=mkfifo, folder=self._folder, script=ROUTE_SCRIPT)
            (draft := self._folder / "draft").write_text(text)
            draft.replace(self._folder / ROUTE_SCRIPT)

    def _answer(self, shell: int) -> None:
        if sys.platform == "win32":
            raise NotImplementedError
        pipe, functions = self._folder / str(shell), ""
        try:
            with open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as answer:
                with survive("routing a shell line"), suppress(psutil.Error):
                    functions = self._functions(psutil.Process(shell).cmdline())
                answer.write(os.fsencode(functions) + b"\n")
        finally:
            pipe.unlink()

    def _functions(self, arguments: Sequence[str]) -> str:
        line = next(filter(None, map(evaluated_line, arguments[::-1])), None)
        steps = steps_of(line or "") or ()
        if not (programs := routed_programs(steps, self._watches)):
            return ""
        self._lines[number := next(self._numbers)] = steps
        self._lines.pop(number - MAX_LINES, None)
        root = str(Path(__file__).parents[3])
        client = shlex.join([sys.executable, "-I", "-S", "-c", _CLIENT, root, self._socket, str(number)])
        # A function of the user's own wins.
        return " ".join(
            f'builtin typeset -f {name} >/dev/null || function {name} {{ command {client} {name} "$@"; }};'
            for name in programs
        )
