"""Starting and stopping a stdio server, which must not outlive the proxy however that ends."""

import os
import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mcp_specproxy.errors import UserError
from mcp_specproxy.scripts import bare_script
from mcp_specproxy.wire.lines import Lines

if TYPE_CHECKING:
    from specproxy_sandbox.container_server import ServerContainers

# A server gets this long to leave by itself after the end of its input, as the SDK's client gives it.
EXIT_GRACE_S = 2.0
# The watchdog leads the server's process group. When its input ends, because the proxy closed it or was
# killed, it ends that group. `-$$` can name no group but the one that it leads. Its arguments, if any, are a
# command that removes the server's container, whose processes are not in the group.
_WATCHDOG = 'trap "" INT TERM HUP; read _; kill -s TERM -- -$$; sleep 1; "$@"; kill -s KILL -- -$$'
WATCHDOG_GRACE_S = 1.5
SERVER_VARIABLE = "SPECPROXY_SERVER_"
"""The prefix of variables that are meant for the server alone."""


@dataclass(frozen=True, slots=True)
class Program:
    """How to start a stdio server."""

    argv: tuple[str, ...]
    env: Mapping[str, str] = field(repr=False)
    """Its whole environment."""
    cwd: str
    containers: "ServerContainers | None" = None
    """Set if it runs in an image, and not on this machine."""


def program_for(
    argv: Sequence[str], env: Mapping[str, str], cwd: str | None, inherited: Mapping[str, str] = os.environ
) -> Program:
    """A program with `env` over the `inherited` environment, and `~` filled in for command and folder."""
    command = [os.path.expanduser(word) for word in argv[:1]]
    return Program(
        (*command, *argv[1:]),
        {**_quiet_environment(argv), **server_environment(inherited), **env},
        os.path.expanduser(cwd) if cwd else os.getcwd(),
    )


def server_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """A proxy's environment as its server gets it: `SPECPROXY_SERVER_NAME` becomes `NAME`."""
    own = {name: value for name, value in environ.items() if name.startswith(SERVER_VARIABLE)}
    rest = {name: value for name, value in environ.items() if name not in own}
    return rest | {name.removeprefix(SERVER_VARIABLE): value for name, value in own.items()}


def _quiet_environment(argv: Sequence[str]) -> dict[str, str]:
    """Variables that keep a server's reads from writing: `git status` otherwise takes the index's lock."""
    return {"GIT_OPTIONAL_LOCKS": "0"} if any(re.search("mcp.server.git", word) for word in argv) else {}


class ServerProcess:
    """A running stdio server. Its `lines` have yet to be started.

    Raises:
        UserError: the program cannot be started.
    """

    def __init__(self, program: Program) -> None:
        self.exited = threading.Event()
        removal: Sequence[str] = ()
        if program.containers:
            command, container = program.containers.launch_real()
            program = Program(tuple(command.argv), command.env, command.cwd)
            removal = container.remove_command
        self._watchdog = _start_watchdog(removal)
        their_input, our_output = os.pipe()
        our_input, their_output = os.pipe()
        try:
            self.child = subprocess.Popen(
                _resolved(program),
                stdin=their_input,
                stdout=their_output,
                env=program.env,
                cwd=program.cwd,
                process_group=self._watchdog.pid if self._watchdog else None,
            )
        except (OSError, ValueError) as error:
            os.close(our_input)
            os.close(our_output)
            threading.Thread(target=self._end_group, daemon=True).start()
            raise UserError(f"cannot start {program.argv[0]}: {error}") from None
        finally:
            os.close(their_input)
            os.close(their_output)
        if sys.platform == "win32":
            from mcp_specproxy.wire.windows import tie_to_this_process

            tie_to_this_process(self.child.pid)
        self.lines = Lines(our_input, our_output)
        threading.Thread(target=self._wait, daemon=True).start()

    @property
    def status(self) -> int:
        """The exit status, as a shell would report it."""
        code = self.child.returncode or 0
        return code if code >= 0 else 128 - code

    def how_it_ended(self) -> str:
        return (
            f"the server exited with status {self.status}" if self.exited.is_set() else "the server has gone"
        )

    def stop(self, grace: float = EXIT_GRACE_S) -> None:
        """Stop the server by ending its input, then by SIGTERM, then by SIGKILL. Blocks until it exits."""
        self.lines.finish()
        if not self.exited.wait(grace):
            self._alarm_watchdog()
            if not self._watchdog or not self.exited.wait(WATCHDOG_GRACE_S):
                self.child.kill()
                self.exited.wait(WATCHDOG_GRACE_S)

    def _wait(self) -> None:
        self.child.wait()
        self.exited.set()
        # A grandchild that holds the server's output open would otherwise hide that the server is gone.
        self._end_group()

    def _alarm_watchdog(self) -> None:
        if self._watchdog and self._watchdog.stdin:
            with suppress(OSError):
                self._watchdog.stdin.close()

    def _end_group(self) -> None:
        self._alarm_watchdog()
        if self._watchdog:
            self._watchdog.wait()


def _start_watchdog(removal: Sequence[str]) -> "subprocess.Popen[bytes] | None":
    if sys.platform == "win32":
        return None
    # A container engine's command needs the proxy's environment.
    env = dict(os.environ) if removal else {}
    env["PATH"] = os.pathsep.join([*os.get_exec_path(env), os.defpath, os.environ.get("PATH", "")])
    return subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG, "sh", *removal],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=env,
        cwd="/",
        process_group=0,
    )


def _resolved(program: Program) -> list[str]:
    """The command as clients start it. Windows does not find `npx.cmd` under the name `npx`."""
    command, *arguments = program.argv
    if sys.platform == "win32":
        return [shutil.which(command, path=program.env.get("PATH")) or command, *arguments]
    script = bare_script(command, program.env, program.cwd)
    return ["/bin/sh", script, *arguments] if script else [command, *arguments]
