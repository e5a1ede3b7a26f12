"""The `docker` or `podman` command: whether it works, how it is set up, and what runs in a container.

It always runs with this process's own environment, which holds the engine's context and images.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from specproxy_sandbox.backends.interface import ContainerHandle
from specproxy_sandbox.errors import RunRefused, Unavailable
from specproxy_sandbox.paths import links_in_proc

# An engine in a virtual machine may have to wake first.
TIMEOUT_S = 30
# The default is 1024.
_LOW_PRIORITY = "--cpu-shares=110"
_NORMAL_PRIORITY = "--cpu-shares=1024"
# Root must be able to treat the workspace's files as it does the fork's, all of which it owns.
_ROOT = ("--cap-add=DAC_OVERRIDE", "--cap-add=FOWNER", "--cap-add=CHOWN")
# A descriptor may close while `ls` runs, so its status says nothing.
_LIST_LINKS = "ls -ld /proc/[0-9]*/cwd /proc/[0-9]*/fd/* 2>/dev/null; true"
_LISTED_LINK = re.compile(r" /proc/\d+/(cwd|fd/\d+) -> (.*)")
_DELETED = " (deleted)"


class EngineUnavailable(Unavailable):
    """The engine cannot run the image. `cause` says why, and `fix` what the user can do."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}; {fix}")
        self.cause = cause
        self.fix = fix


@dataclass(frozen=True, slots=True)
class ContainerState:
    """What runs in a container at one moment. Paths are as the container sees them."""

    processes: Mapping[int, str]
    """Each one's command line."""
    folders: frozenset[str]
    """Their working directories."""
    deleted_files: frozenset[str]
    """Files that they have open, and that have since been removed or replaced."""


class ContainerEngine:
    """An engine that answers, with one image that it has."""

    def __init__(self, name: str, image: str) -> None:
        """Raises EngineUnavailable without the command, a running engine, or the image."""
        program = shutil.which(name)
        if not program:
            raise EngineUnavailable(f"there is no {name} on PATH", f"install {name}, or use `backend: auto`")
        self.name = name
        self.program = program
        try:
            described = _first_object(self._ask("image", "inspect", "--", image))
        except RunRefused as problem:
            raise _diagnosis(name, image, str(problem)) from None
        self.image: str = described.get("Id") or image
        """By its id, so that all containers have the same one even if the user builds it again."""
        variables = (described.get("Config") or {}).get("Env") or ()
        self.image_environment: dict[str, str] = dict(text.partition("=")[::2] for text in variables)
        self._info: dict[str, Any] = {}
        with suppress(RunRefused):
            self._info = _first_object(self._ask("info", "--format={{json .}}"))
        # Some distributions install Podman under the name `docker`.
        self._is_podman = name == "podman" or "host" in self._info

    def own_options(self) -> list[str]:
        """The options of `run` that differ between engines. They let a container write the user's files."""
        as_user = [f"--user={os.getuid()}:{os.getgid()}"]
        if os.getuid() == 0:
            as_user += _ROOT
        else:
            as_user += [f"--group-add={group}" for group in os.getgroups()]
        if self._is_podman:
            security = self._info.get("host", {}).get("security", {})
            is_rootless = security.get("rootless", os.getuid() != 0)
            # Left to itself, Podman passes on the proxy variables, also those withheld from the server.
            return ["--http-proxy=false", *(["--userns=keep-id"] if is_rootless else as_user)]
        features = self._info.get("SecurityOptions") or ()
        if "name=rootless" in features:
            # There, the container's root is the user.
            return ["--user=0:0"]
        if "name=userns" in features:
            return ["--userns=host", *as_user]
        return as_user

    def low_priority_options(self) -> list[str]:
        """Empty where the user may not set a weight: Podman would fail, and Docker warn."""
        if self._is_podman:
            may_weigh = "cpu" in (self._info.get("host", {}).get("cgroupControllers") or ())
        else:
            may_weigh = self._info.get("CPUShares", True)
        return [_LOW_PRIORITY] if may_weigh else []

    def handle_for(self, container: str) -> ContainerHandle:
        hurry = [self.program, "update", _NORMAL_PRIORITY, container] if self.low_priority_options() else []
        return ContainerHandle(container, hurry, [self.program, "rm", "--force", container])

    def look_inside(self, container: str) -> ContainerState:
        """Raises RunRefused if the container is not running, or the engine does not say what is in it."""
        # Given options for `ps`, Podman may look for that program in the image.
        columns = ("pid", "args") if self._is_podman else ("-eo", "pid,args")
        try:
            processes = _process_table(self._ask("top", container, *columns))
            links = list(links_in_proc(processes)) if _are_on_this_machine(processes) else []
            if not links:
                links = _LISTED_LINK.findall(self._ask("exec", container, "sh", "-c", _LIST_LINKS))
        except RunRefused as problem:
            raise RunRefused(f"{self.name} does not say what runs in a container: {problem}") from None
        return ContainerState(
            processes,
            frozenset(target for link, target in links if link == "cwd"),
            frozenset(target.removesuffix(_DELETED) for _, target in links if target.endswith(_DELETED)),
        )

    def _ask(self, *arguments: str) -> str:
        """The command's output. Raises RunRefused, with the engine's own words, if it fails."""
        try:
            done = subprocess.run(
                [self.program, *arguments],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="surrogateescape",
                timeout=TIMEOUT_S,
            )
        except subprocess.TimeoutExpired:
            raise RunRefused(f"cannot connect: no answer in {TIMEOUT_S} s") from None
        except OSError as error:
            raise RunRefused(str(error)) from None
        if done.returncode:
            raise RunRefused(" ".join(done.stderr.split()) or f"status {done.returncode}")
        return done.stdout


def _diagnosis(name: str, image: str, said: str) -> EngineUnavailable:
    """Why `image inspect` has failed, going by what the engine said."""
    build = f"build it with `{name} build -t {image} …`, or run `{name} pull {image}`"
    if re.search("(?i)no such (image|object)|image not known", said):
        return EngineUnavailable(f"{name} does not have the image {image}", build)
    if re.search("(?i)(socket|dial unix).*permission denied", said):
        if name == "docker":
            fix = "run `sudo usermod -aG docker $USER` and log in again, or set up rootless Docker"
        else:
            fix = "use a Podman of your own user: see CONTAINER_HOST and `podman system connection list`"
        return EngineUnavailable(f"you may not open {name}'s socket ({said})", fix)
    if re.search("(?i)(cannot|unable to|failed to|error during) connect", said):
        if name == "docker":
            fix = "start Docker Desktop, or run `sudo systemctl start docker`"
        else:
            fix = "start it with `podman machine start` or `systemctl --user start podman.socket`"
        return EngineUnavailable(f"{name} is not running ({said})", fix)
    return EngineUnavailable(
        f"{name} cannot find the image {image} ({said})", f"start {name} if it is not running; then {build}"
    )


def _first_object(output: str) -> dict[str, Any]:
    """The JSON object that a command has printed, alone or in a list. Empty if there is none."""
    try:
        found = json.loads(output)
    except ValueError:
        return {}
    if isinstance(found, list) and found:
        found = found[0]
    return found if isinstance(found, dict) else {}


def _process_table(output: str) -> dict[int, str]:
    """Read the output of `top`. Its last column is the command line; a zombie has a name in brackets."""
    titles, *rows = output.splitlines() or [""]
    columns = titles.split()
    try:
        cells = [row.split(maxsplit=len(columns) - 1) for row in rows if row]
        processes = {int(row[columns.index("PID")]): row[-1].strip() for row in cells}
    except (ValueError, IndexError):
        raise RunRefused(f"its list of processes begins with {titles!r}") from None
    if not processes:
        raise RunRefused("it lists no process")
    return {pid: line for pid, line in processes.items() if not line.startswith("[")}


def _are_on_this_machine(processes: Mapping[int, str]) -> bool:
    """Whether these are our own kernel's process ids, and not a virtual machine's or the container's."""
    if sys.platform != "linux":
        return False
    for pid, line in processes.items():
        with suppress(psutil.Error):
            if " ".join(psutil.Process(pid).cmdline()).split() == line.split():
                return True
    return False
