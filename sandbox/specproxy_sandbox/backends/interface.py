"""What a back end must provide.

It only builds a command line. Forking, running, checking and promoting are the same for all back ends.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from specproxy_sandbox.fork import Fork
from specproxy_sandbox.view import View


@dataclass(frozen=True, slots=True)
class Command:
    """A program's arguments, working directory and environment."""

    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class ContainerHandle:
    """How to control a container, whose processes are not our descendants."""

    name: str
    hurry_command: Sequence[str]
    """Gives it normal priority. Empty if it has that already."""
    remove_command: Sequence[str]


@dataclass(frozen=True, slots=True)
class LaunchPlan:
    """The command that runs another inside a sandbox, and how to watch and control that run."""

    command: Command
    watch_network: bool = False
    """The command is bubblewrap, with a network of its own in which attempts to connect can be counted."""
    view: View | None = None
    """For a run that is observed."""
    temporary: Mapping[str, str] = field(default_factory=dict)
    """For each of the machine's temporary folders, the private one that the run has in its place."""
    mounted: Sequence[str] = ()
    """Paths for which the sandbox makes mount points."""
    folders: Sequence[str] = ()
    """Other private folders, to be made before the start."""
    container: ContainerHandle | None = None
    """The container that the command starts, if it starts one."""


@dataclass(frozen=True, slots=True)
class Confinement:
    """What a run may use besides its fork: the network, other folders to write, a container image."""

    network: bool = False
    writable: Sequence[str] = ()
    image: str | None = None
    observe: bool = True
    """Whether to record what runs touch, where this machine allows it."""


class Backend(Protocol):
    """One way to run a command on a fork."""

    name: str
    relocates: bool
    """Whether runs see a fork at its own path."""
    observes: bool
    """Whether it records what its runs touch. Its plans then have a `view`."""

    def launch(self, fork: Fork, command: Command, reads: Sequence[str]) -> LaunchPlan:
        """How to run `command` on a synced fork. `reads` are outside paths that it is known to need."""
        ...
