"""Sends the checks in each of the client's shell lines through the proxy, and leaves its text as it is.

The session hook has every shell source `route.sh`, which names the shell's process on a named pipe. The proxy
reads the line from that process's arguments, and answers with a function for each program that is worth
watching. So a line without a check starts no interpreter.
"""

import itertools
import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import anyio
import psutil

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.checks.shell.classify import is_plain_tool, without_timeout
from mcp_specproxy.checks.shell.lines import SimpleCommand, evaluated_line, parse_line
from mcp_specproxy.checks.shell.lookups import command_words, sourced_code, unnoticed
from mcp_specproxy.clients.claude_code.hook_settings import ROUTE_SCRIPT, ROUTES_FOLDER
from mcp_specproxy.errors import survive
from mcp_specproxy.state import make_private

MAX_LINES = 64
_FUNCTION_NAME = re.compile(r"[\w./][\w./+-]*", re.ASCII)
OWNER_POLL_S = 1.0
_CLIENT_CODE = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from mcp_specproxy.checks.routed_client import execute_routed; execute_routed(sys.argv[2], sys.argv[3:])"
)
_CLIENT = (sys.executable, "-I", "-S", "-c", _CLIENT_CODE, str(Path(__file__).parents[2]))
# The shell reads its answer byte by byte, and the pipe must take it in one write.
MAX_ANSWER_BYTES = 16 * 1024
# A proxy that does not answer within a second costs that once: the script then removes itself.
_SCRIPT = """\
if builtin kill -0 {proxy} 2>/dev/null && command {mkfifo} {folder}/$$ 2>/dev/null; then
  {{ builtin echo $$ 1<>{folder}/ask && builtin read -r -t 1 specproxy_routes; }} \\
    2>/dev/null <>{folder}/$$ || command rm -f {folder}/{script}
  builtin eval "${{specproxy_routes-}}"
  builtin unset specproxy_routes
fi
"""


def routed_programs(
    commands: Sequence[SimpleCommand], code: str, watches: Callable[[Sequence[str]], bool]
) -> list[str]:
    """The programs of a line that get a function. `code` is the line, and the scripts that it sources.

    A program gets none if it also runs in a loop or the like, or if the code could notice the function.
    """
    wanted = {command.words[0] for command in commands if watches(without_timeout(command.words)[0])}
    wanted -= {command.words[0] for command in commands if not command.is_plain}
    return unnoticed(sorted(filter(_FUNCTION_NAME.fullmatch, wanted)), code)


def _conditions(commands: Sequence[SimpleCommand], sourced: str) -> list[str]:
    """Shell tests of which none may hold: each finds a name that the shell has its own meaning for.

    A function in its place would hide a builtin, or the user's own function. And what such a function looks
    up, as `nvm` does, cannot be seen from here.
    """
    in_line = _unknown(command.words[0] for command in commands)
    bare = [name for name in in_line if "/" not in name]
    others = sorted({*in_line, *_unknown(command_words(sourced))} - {*bare})
    return [
        *(f"PATH=/dev/null builtin type {name}" for name in bare),
        *(f"builtin typeset -f {name}" for name in others),
    ]


def _unknown(names: Iterable[str]) -> list[str]:
    return sorted({name for name in names if _FUNCTION_NAME.fullmatch(name) and not is_plain_tool(name)})


class ShellRouter:
    """Answers the shells of one client. `socket` is where their commands reach the proxy."""

    def __init__(self, client: int, socket: str, watches: Callable[[Sequence[str]], bool]) -> None:
        self._folder = Path(f"{ROUTES_FOLDER}{os.getuid()}", str(client))
        self._socket = socket
        self._watches = watches
        self._lines: dict[int, Sequence[SimpleCommand]] = {}
        self._numbers = itertools.count(1)
        self._is_serving = False
        self._is_on = True

    def pipelines(self, line: int, argv: Sequence[str]) -> list[Sequence[SimpleCommand]] | None:
        """The filters after each command of a line that may be this one. None if the line is not known."""
        commands = [command for command in self._lines.get(line, ()) if command.words[0] == argv[0]]
        exact = [command for command in commands if command.words == tuple(argv) or not command.is_literal]
        return [command.filters for command in exact or commands] or None

    def switch(self, is_on: bool) -> None:
        """Offer or withdraw the script. Without it the shells spend no time on the proxy.

        Offering it again is worth a look at the file: a shell that has waited in vain removes it.
        """
        self._is_on = is_on
        if self._is_serving:
            self._offer_script()

    async def run(self) -> None:
        """Serve until cancelled.

        Raises:
            OSError: the folder cannot be made, or is somebody else's.
        """
        # `doctor` starts a second proxy, and the agent may run that.
        while self._has_owner():
            await anyio.sleep(OWNER_POLL_S)
        self._make_folder()
        os.mkfifo(self._folder / "ask", 0o600)
        asks = os.open(self._folder / "ask", os.O_RDWR | os.O_NONBLOCK)
        try:
            # The grammar loads now, and not while the first shell waits.
            parse_line(":")
            self._is_serving = True
            while True:
                self._offer_script()
                await anyio.wait_readable(asks)
                for shell in os.read(asks, 1 << 16).split():
                    with suppress(OSError, ValueError, psutil.Error):
                        self._answer(int(shell))
        finally:
            self._is_serving = False
            shutil.rmtree(self._folder, ignore_errors=True)
            os.close(asks)

    def _has_owner(self) -> bool:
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
        if not self._is_on:
            (self._folder / ROUTE_SCRIPT).unlink(missing_ok=True)
        elif not (self._folder / ROUTE_SCRIPT).exists():
            mkfifo = shlex.quote(shutil.which("mkfifo", path=os.defpath) or "mkfifo")
            text = _SCRIPT.format(proxy=os.getpid(), mkfifo=mkfifo, folder=self._folder, script=ROUTE_SCRIPT)
            draft = self._folder / "draft"
            draft.write_text(text)
            draft.replace(self._folder / ROUTE_SCRIPT)

    def _answer(self, shell: int) -> None:
        pipe = self._folder / str(shell)
        functions = ""
        try:
            with open(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as answer:
                with survive("routing a shell line"), suppress(psutil.Error, OSError):
                    functions = self._functions(psutil.Process(shell))
                answer.write(os.fsencode(functions) + b"\n")
        finally:
            pipe.unlink()

    def _functions(self, shell: psutil.Process) -> str:
        """The code that defines the functions for the line that this shell is about to run."""
        program, *_, script = shell.cmdline()
        line = evaluated_line(script) or ""
        parsed = parse_line(line)
        if not parsed or not parsed.commands:
            return ""
        commands = parsed.commands
        sourced = sourced_code(line, parsed.sourced, shell.cwd())
        if sourced is None:
            return ""
        names = routed_programs(commands, f"{line}\n{sourced}", self._watches)
        if not names:
            return ""
        number = next(self._numbers)
        self._lines[number] = commands
        self._lines.pop(number - MAX_LINES, None)
        # The shell has one file for both streams. While `route.sh` asks, it keeps that under another number.
        outputs = (file.path for file in shell.open_files() if getattr(file, "mode", "a") != "r")
        stderr = next(outputs, None)
        route = {"socket": self._socket, "line": number, "shell": program, "stderr": stderr}
        # Bash counts the lines of an `eval` on from the line at which its argument ends.
        first_line = line.count("\n") + 1
        functions = []
        for name in names:
            places = [_place(command, first_line) for command in commands if command.words[0] == name]
            client = [*_CLIENT, json.dumps(route | {"places": places})]
            functions.append(f'function {name} {{ command {shlex.join(client)} {name} "$@"; }};')
        tests = " || ".join(["[[ $- == *[xv]* ]]", *_conditions(commands, sourced)])
        answer = f"if {{ {tests}; }} >/dev/null 2>&1; then :; else {' '.join(functions)} fi"
        return answer if len(answer) <= MAX_ANSWER_BYTES else ""


def _place(command: SimpleCommand, first_line: int) -> JsonObject:
    """What the client needs to speak of this command as the shell would."""
    return {
        "words": command.words,
        "text": command.text,
        "row": command.row,
        "line": first_line + command.row,
        "is_piped": command.is_piped,
    }
