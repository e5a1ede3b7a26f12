"""The forks of one workspace, shared by all processes that use the same folder.

A fork is held by a lock on its folder, which the system frees when the holder dies. Whatever a killed run
left in it is a difference like any other, and the next `level` removes it.
"""

import hashlib
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from specproxy_sandbox.errors import Refused
from specproxy_sandbox.fork import Fork, short_scratch_of
from specproxy_sandbox.journal import Journal, try_lock
from specproxy_sandbox.paths import remove
from specproxy_sandbox.workspace import Workspace

# Long enough that tomorrow's session finds its fork warm.
KEEP_UNUSED = 24 * 3600


@dataclass(frozen=True, slots=True)
class Pool:
    """Hands out the forks of one workspace, which are kept in the folder `home`."""

    home: Path
    workspace: Workspace
    relocated: bool
    """Whether runs see a fork at its own path, not mounted at the workspace's."""
    max_forks: int = 4
    max_disk: int = 10**10
    _known: dict[Path, Fork] = field(default_factory=dict, init=False, repr=False, compare=False)

    def acquire(self) -> Fork:
        """Lock and return a free fork. Raises Refused when every fork is in use."""
        home = self.home.resolve()
        name = hashlib.sha256(os.fsencode(f"{self.relocated}{self.workspace.root}")).hexdigest()[:12]
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for number in range(self.max_forks):
            folder = home / f"fork-{name}-{number}"
            folder.mkdir(mode=0o700, exist_ok=True)
            if (lock := _lock_folder(folder)) is not None:
                if (fork := self._known.get(folder)) and fork.is_as_released():
                    fork.lock = lock
                    return fork
                journal = Journal(home, self.workspace.path)
                self._known[folder] = Fork(
                    self.workspace, folder, lock, journal, relocated=self.relocated, max_disk=self.max_disk
                )
                return self._known[folder]
        raise Refused(f"all {self.max_forks} forks (`max_forks`) are in use")


def sweep(home: Path, unused_for: float = KEEP_UNUSED) -> None:
    """Remove the forks, of any workspace, that nobody holds or has used lately."""
    for folder in home.glob("fork-*"):
        # The age comes first: holding a fork even briefly would send its next user to a cold one.
        with suppress(FileNotFoundError):
            if (
                time.time() - folder.stat().st_mtime >= unused_for
                and (lock := _lock_folder(folder)) is not None
            ):
                try:
                    remove(str(folder))
                    with suppress(OSError):
                        remove(short_scratch_of(folder))
                finally:
                    os.close(lock)


def _lock_folder(folder: Path) -> int | None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return None
    # A sweep may have removed the folder between the opening and the lock.
    if try_lock(descriptor) and os.fstat(descriptor).st_nlink:
        return descriptor
    os.close(descriptor)
    return None
