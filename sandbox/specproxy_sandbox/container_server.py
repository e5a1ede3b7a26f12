"""A server whose real instance and guesses all run in one image, so that they give the same answers."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path

from specproxy_sandbox.backends.interface import Command, ContainerHandle, LaunchPlan
from specproxy_sandbox.containers.backend import Container
from specproxy_sandbox.containers.engine import ContainerState
from specproxy_sandbox.containers.mounts import Mounts
from specproxy_sandbox.containers.private_files import PrivateCopy
from specproxy_sandbox.errors import RunRefused, Stale, Unavailable, Unusable
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.paths import remove, within
from specproxy_sandbox.pool import SERVER_FOLDER, lock_folder
from specproxy_sandbox.process import Process
from specproxy_sandbox.run import Run, await_stragglers
from specproxy_sandbox.workspace import Workspace

# Each look is a request to the engine.
_STRAGGLER_POLL = 0.05


class ServerContainers:
    """Starts the containers of one server. They differ only in priority, and in a guess's having copies.

    It is the `Backend` of that server's guesses, each of which is a `ContainerRun`. Call `close` at the end.
    """

    relocates = False
    observes = False

    def __init__(self, backend: Container, command: Command, workspace: Workspace, home: Path) -> None:
        """`home` is the folder of forks. The server's private files are kept there until `close`."""
        self.name = backend.name
        self.backend = backend
        self.real_container = ""
        """The name of the first container that `launch_real` gave, to which real calls go."""
        self._command = command
        user_home = backend.environment(command)["HOME"]
        self.mounts = Mounts(workspace, workspace.inputs, backend.confinement.writable, user_home)
        self._inodes = self._mounted_inodes()
        self._copies: dict[Path, PrivateCopy] = {}

        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix=SERVER_FOLDER, dir=home)).resolve()
        self._lock = lock_folder(self._folder)
        self._private = str(self._folder / "real")
        os.mkdir(self._private)
        for path, is_folder in self.mounts.private_paths():
            place = Path(self._private + path)
            place.parent.mkdir(parents=True, exist_ok=True)
            if is_folder:
                place.mkdir(exist_ok=True)
            else:
                place.touch()

    def launch_real(self) -> tuple[Command, ContainerHandle]:
        """The command that starts an instance on the workspace itself, and its container."""
        plan = self.backend.launch(self._command, self.mounts, "", self._private)
        assert plan.container
        self.real_container = self.real_container or plan.container.name
        return plan.command, plan.container

    def launch(self, fork: Fork, command: Command, reads: Sequence[str]) -> LaunchPlan:
        """Sync the fork's copy of the private files, and say how to start a container on both.

        Raises:
            Unavailable: a new container would not see what the real instance sees.
        """
        replaced = [path for path, _ in self._inodes.items() - self._mounted_inodes().items()]
        replaced += [tree for tree in self.mounts.trees if not within(tree, *fork.survey.trees)]
        if replaced:
            raise Unavailable(f"{min(replaced)} was replaced after the server started; restart the server")
        private = self.private_copy(fork)
        private.sync()
        return self.backend.launch(command, self.mounts, fork.prefix, private.path)

    def private_copy(self, fork: Fork) -> PrivateCopy:
        if fork.folder not in self._copies:
            self._copies[fork.folder] = PrivateCopy(self._private, self._folder / fork.folder.name)
        return self._copies[fork.folder]

    def close(self) -> None:
        """Remove the private files. What a dying container leaves goes with a later `sweep`."""
        with suppress(OSError):
            remove(str(self._folder))
        if self._lock is not None:
            os.close(self._lock)

    def _mounted_inodes(self) -> dict[str, int]:
        """The inode at each mounted path. A mount keeps showing the one from the container's start."""
        inodes = {}
        for path in self.mounts.host_paths:
            with suppress(OSError):
                inodes[path] = os.stat(path).st_ino
        return inodes


class ContainerRun(Run):
    """A guess on a second instance of a server, in a container. The engine is asked about its processes."""

    def __init__(self, server: ServerContainers, fork: Fork, command: Command, texts: Iterable[str]) -> None:
        self._server = server
        self._engine = server.backend.engine
        self._private = server.private_copy(fork)
        self._idle: ContainerState | None = None
        super().__init__(server, fork, command, texts, server.mounts.host_paths)

    @property
    def setup(self) -> object:
        # Its launches differ only in the container's name.
        return self.fork.folder

    def _refuse_a_service(self, command: Command, texts: list[str]) -> None:
        # Without a network, the real call reaches no service either.
        if self._server.backend.confinement.network:
            super()._refuse_a_service(replace(command, env=self._server.backend.environment(command)), texts)

    def note_state(self, process: Process) -> None:
        super().note_state(process)
        self._idle = self._look_inside(process)
        for path in sorted(self._idle.deleted_files):
            if self.fork.survey.files.stamp(path) or self._private.has(path):
                raise Stale(f"{path} has changed since the server opened it")
        if why := self._difference_from_real():
            raise Unusable(why)

    def check_files(self) -> None:
        self.fork.check_disk(self._private.path)

    def check_state(self, process: Process) -> None:
        super().check_state(process)
        idle = self._idle
        assert idle
        await_stragglers(lambda: _left_behind(idle, self._look_inside(process)), _STRAGGLER_POLL)

    def collect(self, output: str) -> None:
        super().collect(output)
        self._private.collect()

    def why_stale(self) -> str | None:
        return super().why_stale() or self._private.why_stale() or self._difference_from_real()

    def _promoting_outside(self) -> AbstractContextManager[None]:
        return self._private.promoting()

    def _look_inside(self, process: Process) -> ContainerState:
        assert process.launch.container
        return self._engine.look_inside(process.launch.container.name)

    def _difference_from_real(self) -> str | None:
        """What the real instance has and an idle one lacks, such as a service that a call started."""
        if not self._idle:
            return None
        try:
            real = self._engine.look_inside(self._server.real_container)
        except RunRefused as problem:
            return str(problem)
        if more := _programs(real) - _programs(self._idle):
            return f"the real server has a process running that a guess would not see: {min(more)}"
        if real.folders - self._idle.folders:
            return "the server has changed its directory"
        return None


def _left_behind(before: ContainerState, after: ContainerState) -> str | None:
    if left := after.processes.keys() - before.processes.keys():
        return f"the run left a process running: {after.processes[max(left)][:200]}"
    if moved := after.folders - before.folders:
        return f"the run left the server in another directory: {min(moved)}"
    return None


def _programs(state: ContainerState) -> Counter[str]:
    """The programs that run, without their arguments, in which two instances may differ."""
    return Counter(line.split()[0] for line in state.processes.values())
