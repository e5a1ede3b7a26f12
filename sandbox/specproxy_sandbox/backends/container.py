"""The Docker and Podman back ends."""

import csv
import io
import os
import shutil
import subprocess
from collections.abc import Sequence

from specproxy_sandbox.backends.interface import Command, Confinement, Launch
from specproxy_sandbox.errors import Unavailable
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.paths import within

# An engine in a virtual machine may have to wake first.
PROBE_TIMEOUT = 30
_CONFINED = ("--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges", "--pull=never")
# An engine's default weight is 1024.
_LOW_PRIORITY, _NORMAL_PRIORITY = "--cpu-shares=110", "--cpu-shares=1024"
# These name places on the host. The image has its own.
_HOST_ONLY = frozenset({"PATH", "TMPDIR", "XDG_RUNTIME_DIR"})


class Container:
    """Runs a command in a read-only image, with the fork mounted at the workspace's own path."""

    relocates = False

    def __init__(self, name: str, confinement: Confinement) -> None:
        """Raises Unavailable without the engine or the image."""
        program = shutil.which(name)
        if not program or not confinement.image:
            raise Unavailable(f"the {name} back end needs {name} on PATH, and an `image`")
        self.name = name
        self._program = program
        self._image = confinement.image
        self._confinement = confinement
        probe = subprocess.run(
            [program, "image", "inspect", "--", self._image],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PROBE_TIMEOUT,
        )
        if probe.returncode:
            raise Unavailable(f"start {name}, and build or pull {self._image} ({probe.stderr.strip()})")

    def launch(self, fork: Fork, command: Command, reads: Sequence[str]) -> Launch:
        container = f"specproxy-{os.getpid()}-{fork.folder.name}"
        user = "--userns=keep-id" if self.name == "podman" else f"--user={os.getuid()}:{os.getgid()}"
        trees, path = fork.survey.trees, fork.workspace.path
        # A symlink's target, such as the host's Python, must not cover the image's own.
        inputs = [folder for folder in fork.survey.inputs if os.path.isdir(folder)]
        argv = [
            *(self._program, "run", "--rm", "--interactive", "--init", f"--name={container}", user),
            *_CONFINED,
            _LOW_PRIORITY,
            f"--network={'host' if self._confinement.network else 'none'}",
            _mount(str(fork.scratch), "/tmp"),
            *(_mount(folder, folder, "readonly") for folder in inputs),
            *(_mount(folder, folder) for folder in self._confinement.writable),
            *(_mount(fork.prefix + tree, tree) for tree in trees),
            f"--workdir={command.cwd if within(command.cwd, *trees) else path}",
            # By name alone, so that values stay out of the process list.
            *(f"--env={name}" for name in sorted(command.env.keys() - _HOST_ONLY)),
            *("--", self._image, *command.argv),
        ]
        return Launch(
            Command(argv, "/", {**os.environ, **command.env}),
            hidden=["/tmp"],
            temporary={"/tmp": str(fork.scratch)},
            mounted=[*inputs, *self._confinement.writable, *trees],
            hurry=[self._program, "update", _NORMAL_PRIORITY, container],
            stop=[self._program, "rm", "--force", container],
        )


def _mount(source: str, target: str, *flags: str) -> str:
    """A `--mount` option. The engines read it as a CSV row, which lets a path hold a comma."""
    row = io.StringIO()
    csv.writer(row, lineterminator="").writerow(["type=bind", f"source={source}", f"target={target}", *flags])
    return f"--mount={row.getvalue()}"
