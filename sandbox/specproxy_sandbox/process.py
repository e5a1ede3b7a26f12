"""Starting, watching and ending the processes of a run."""

import marshal
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from typing import Any

import psutil

from specproxy_sandbox import keeper, priority
from specproxy_sandbox.backends.interface import LaunchPlan
from specproxy_sandbox.errors import RunRefused
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.network import NetworkWatch
from specproxy_sandbox.observing.record import AccessRecord

# Changing a container's weight is one request to its engine.
HURRY_TIMEOUT = 10
INHERITED_UMASK = -1
# How shells, bubblewrap and container engines report a signal.
_KILLED = range(129, 160)
_ENGINE_FAILED = 125


class Process:
    """A command that runs on a fork, with every process that it starts."""

    def __init__(
        self, fork: Fork, launch: LaunchPlan, streams: tuple[int, int, int], umask: int = INHERITED_UMASK
    ) -> None:
        """Start at low priority. `streams` become the command's stdin, stdout and stderr.

        Raises:
            RunRefused: it could not be started.
        """
        self.launch = launch
        argv = list(launch.command.argv)
        cwd = launch.command.cwd
        env = dict(launch.command.env)
        linked = fork.link_neighbours()
        try:
            program = _find(argv[0], cwd, env)
        except RunRefused:
            fork.unlink_neighbours()
            raise
        fork.make_private([*launch.temporary.values(), *launch.folders])
        self.record = AccessRecord(fork.folder) if launch.view else None
        """What it has touched, if it is observed."""
        self._fork = fork
        fork.will_run(self.record)
        self.network = None
        handed_on: tuple[int, ...] = ()
        if launch.watch_network:
            self.network = NetworkWatch()
            argv[1:1] = self.network.options
            handed_on = self.network.child_ends
        self._control, theirs = socket.socketpair()
        descriptors = (theirs.fileno(), fork.lock, *handed_on)
        inherited = list(descriptors)
        observing: tuple[Any, ...] = ()
        if self.record and launch.view:
            inherited.append(self.record.file.fileno())
            observing = (self.record.file.fileno(), tuple(launch.view))
        with theirs:
            self._keeper = psutil.Popen(
                [sys.executable, "-P", keeper.__file__, *map(str, descriptors)],
                stdin=streams[0],
                stdout=streams[1],
                stderr=streams[2],
                pass_fds=inherited,
                start_new_session=True,
                umask=umask,
            )
        for descriptor in handed_on:
            os.close(descriptor)
        try:
            with suppress(psutil.Error):
                priority.give_way(self._keeper)
            stop = list(launch.container.remove_command) if launch.container else []
            request = (program, argv, cwd, env, stop, linked, observing)
            self._control.sendall(marshal.dumps(request))
            if self.network:
                self.network.attach()
        except BaseException:
            self.close()
            raise

    def wait(self) -> int:
        """Wait for the command to end, and return its exit status.

        Raises:
            RunRefused: it was stopped or killed, or its engine failed, which says nothing of the project.
        """
        with self._control.makefile("rb") as replies:
            status = replies.readline()
        if self.record:
            self.record.raise_if_ended()
        if not status or int(status) < 0 or int(status) in _KILLED:
            raise RunRefused("the command did not run to its end")
        if self.launch.container and int(status) == _ENGINE_FAILED:
            raise RunRefused(f"the container engine failed, with status {_ENGINE_FAILED}")
        return int(status)

    def members(self) -> dict[int, str]:
        """The living processes, each with its working directory."""
        found = {}
        for process in self._keeper.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    found[process.pid] = process.as_dict(["cwd"], ad_value="")["cwd"]
        return found

    def overhead(self) -> float:
        """The seconds that observing has cost so far. The run waits while the keeper works."""
        if self.record:
            with suppress(psutil.Error):
                times = self._keeper.cpu_times()
                return times.user + times.system
        return 0.0

    def processor_time(self) -> float:
        """The seconds of processor time that all its processes have used so far, the tracer too."""
        total = 0.0
        with suppress(psutil.Error):
            for process in (self._keeper, *self._keeper.children(recursive=True)):
                with suppress(psutil.Error):
                    # Its own, and those of its children that have ended.
                    total += sum(process.cpu_times()[:4])
        return total

    def hurry(self) -> None:
        """Give the run normal priority, because a real call now waits for it."""
        with suppress(psutil.Error):
            priority.restore(self._keeper)
        container = self.launch.container
        if container and container.hurry_command:
            with suppress(subprocess.TimeoutExpired):
                subprocess.run(
                    container.hurry_command,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    timeout=HURRY_TIMEOUT,
                )

    def stop(self) -> None:
        """Tell the keeper to end every process. Returns at once, and wakes any thread in `wait`."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """End every process, and wait until they are gone."""
        self.stop()
        # At low priority even the end could take long, and the next run waits for this fork.
        with suppress(psutil.Error):
            priority.restore(self._keeper)
        self._keeper.wait()
        self._control.close()
        if self.record:
            self.record.close()
        self._fork.has_run(self.record)
        if self.network:
            self.network.close()


def _find(program: str, cwd: str, env: dict[str, str]) -> str:
    folders = os.pathsep.join(os.path.join(cwd, folder) for folder in os.get_exec_path(env))
    found = shutil.which(os.path.join(cwd, program) if "/" in program else program, path=folders)
    if not found:
        raise RunRefused(f"{program} was not found")
    return found
