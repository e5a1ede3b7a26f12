"""The forks of one workspace, shared by all processes that use the same folder.

A fork is held by a lock on its folder, which the system frees when the holder dies. Whatever a killed run
left in it is a difference like any other, and the next `sync` removes it.
"""

import hashlib
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from specproxy_sandbox.errors import RunRefused, Unavailable
from specproxy_sandbox.fork import RETIRED, Fork, short_scratch_of
from specproxy_sandbox.journal import Journal, try_lock
from specproxy_sandbox.paths import remove
from specproxy_sandbox.workspace import Workspace

# Long enough that tomorrow's session finds its fork warm.
KEEP_UNUSED = 24 * 3600
_RETIRE_POLL_S = 0.1
SERVER_FOLDER = "server-"
"""How the name of a folder begins that holds the private files of a server in a container."""
# Nothing there is of use to a later session. This is ample for its maker to lock it.
_KEEP_SERVER_FOLDER = 60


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
        """Lock and return a free fork. Raises RunRefused when every fork is in use, or one was retired."""
        if any(fork.is_retired() for fork in self._known.values()):
            raise Unavailable("specproxy has been uninstalled here; restart the client if it is back")
        home = self.home.resolve()
        name = hashlib.sha256(os.fsencode(f"{self.relocated}{self.workspace.root}")).hexdigest()[:12]
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for number in range(self.max_forks):
            folder = home / f"fork-{name}-{number}"
            folder.mkdir(mode=0o700, exist_ok=True)
            lock = lock_folder(folder)
            if lock is not None:
                # Its holder was killed before it could obey, and the user has since installed again.
                (folder / RETIRED).unlink(missing_ok=True)
                fork = self._known.get(folder)
                if fork and fork.is_as_released():
                    fork.lock = lock
                    return fork
                journal = Journal(home, self.workspace.path)
                self._known[folder] = Fork(
                    self.workspace, folder, lock, journal, relocated=self.relocated, max_disk=self.max_disk
                )
                return self._known[folder]
        raise RunRefused(f"all {self.max_forks} forks (`max_forks`) are in use")


def sweep(home: Path, unused_for: float = KEEP_UNUSED) -> None:
    """Remove the forks, of any workspace, that nobody holds or has used lately, and other old files."""
    ages = dict.fromkeys([*home.glob("fork-*"), *home.glob("journals/*.answer")], unused_for)
    ages |= dict.fromkeys(home.glob(f"{SERVER_FOLDER}*"), min(unused_for, _KEEP_SERVER_FOLDER))
    for path, age in ages.items():
        # The age comes first: holding a fork even briefly would send its next user to a cold one.
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime >= age:
                _remove_unless_held(path)


def retire(home: Path, project: str | None, patience_s: float) -> tuple[int, int]:
    """Remove the forks that hold this folder, or for None all. Returns how many are gone, and how many left.

    A proxy that holds one is asked to remove it, and has `patience_s` to do so before this returns.
    """
    folders = [folder for folder in home.resolve().glob("fork-*") if _holds(folder, project)]
    deadline = time.monotonic() + patience_s
    while held := [folder for folder in folders if not _remove_unless_held(folder)]:
        for folder in held:
            with suppress(FileNotFoundError):
                (folder / RETIRED).touch()
        if time.monotonic() >= deadline:
            break
        time.sleep(_RETIRE_POLL_S)
    return len(folders) - len(held), len(held)


def _holds(folder: Path, project: str | None) -> bool:
    if project is None:
        return True
    copy = f"{folder}/tree{os.path.realpath(project)}"
    return os.path.isdir(copy) and os.path.realpath(copy) == copy


def _remove_unless_held(path: Path) -> bool:
    """Remove a fork or an old file that nobody has locked, and return whether it is gone."""
    lock = lock_folder(path)
    if lock is None:
        return not path.exists()
    try:
        remove(str(path))
        with suppress(OSError):
            remove(short_scratch_of(path))
    finally:
        os.close(lock)
    return True


def lock_folder(folder: Path) -> int | None:
    """A descriptor that holds the folder until it is closed. None if it is held already, or gone."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:
        return None
    # A sweep may have removed the folder between the opening and the lock.
    if try_lock(descriptor) and os.fstat(descriptor).st_nlink:
        return descriptor
    os.close(descriptor)
    return None
