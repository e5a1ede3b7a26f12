"""How the proxies on one machine learn of each other's writes: through files in the state folder.

A server lists the domains that it works on. One that lists none shares state with every server: its writes
are barriers for all, and all writes are barriers for it.

A write leaves a marker while it runs. At its end it changes the epochs, and only then removes the marker. A
reader looks for markers first and reads the epochs second, so no write can slip between the two.

A marker's writer holds a lock on it, which ends with the writer's process whoever gets its id next. Where
there are no such locks the marker is empty, and its process id and its time must do.
"""

import hashlib
import itertools
import os
import secrets
import sys
import time
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Protocol

from mcp_specproxy.barriers.reach import EVERYTHING, SLOT, Reach, read_by, written_by
from mcp_specproxy.errors import warn_once
from mcp_specproxy.state import private_dir

_BINARY = getattr(os, "O_BINARY", 0)
_LOCKED = b"locked"
# A marker's name holds its counters, and a file's name has room for 255 bytes.
COUNTERS_IN_A_MARKER = 16
# Systems give a process's start only to about a second.
START_MARGIN_S = 2.0
# No write is followed for longer than this.
OLDEST_UNLOCKED_MARKER_S = 24 * 3600


class Domains(Protocol):
    """Where writes are published, so that every proxy that shares their state can see them."""

    may_wait: bool
    """Whether these methods can take a while, as over a network."""

    async def begin_write(self, names: Sequence[str], reach: Reach = EVERYTHING) -> Hashable:
        """When this returns, every stamp that overlaps `names` is None. The token is for `end_write`."""
        ...

    async def end_write(self, token: Hashable) -> None: ...

    async def stamp(self, names: Sequence[str], reach: Reach = EVERYTHING) -> Hashable | None:
        """A value that never comes back after a write; None during one, or where the truth is not known."""
        ...


@lru_cache(2048)
def _file_name(counter: str) -> str:
    return counter if counter.startswith(SLOT) else hashlib.sha256(counter.encode()).hexdigest()[:12]


class FileDomains:
    """`Domains` for the proxies that share a state folder."""

    may_wait = False

    def __init__(self, state: Path) -> None:
        self._state = state
        self._folder = os.path.join(state, "domains")
        self._numbers = itertools.count(secrets.randbits(32))
        self._unannounced: set[str] = set()
        self._locks: dict[str, int] = {}

    async def begin_write(self, names: Sequence[str], reach: Reach = EVERYTHING) -> Hashable:
        return self.begin(names, reach)

    async def end_write(self, token: Hashable) -> None:
        self.end(token)

    def begin(self, names: Sequence[str], reach: Reach) -> Hashable:
        """`begin_write` for any thread."""
        counters = [_file_name(counter) for counter in written_by(names, reach)]
        markers = []
        for start in range(0, len(counters), COUNTERS_IN_A_MARKER):
            some = counters[start : start + COUNTERS_IN_A_MARKER]
            marker = ".".join(["write", str(os.getpid()), str(next(self._numbers)), *some])
            markers.append(marker)
            try:
                self._mark(marker)
            except OSError as error:
                warn_once("barriers", f"cannot be shared, so nothing is run ahead ({error})")
                self._unannounced.add(marker)
        return " ".join(markers)

    def end(self, token: Hashable) -> None:
        for marker in str(token).split():
            with suppress(OSError):
                self._finish(marker)
                self._unannounced.discard(marker)
            file = self._locks.pop(marker, None)
            if file is not None:
                os.close(file)

    async def stamp(self, names: Sequence[str], reach: Reach = EVERYTHING) -> Hashable | None:
        counters = [_file_name(counter) for counter in read_by(names, reach)]
        try:
            with suppress(FileNotFoundError):
                if self._unannounced or self._being_written(counters):
                    return None
            return tuple(map(self._epoch, counters))
        except OSError as error:
            warn_once("barriers", f"cannot be read, so nothing is run ahead ({error})")
            return None

    def past_writes(self) -> Hashable | None:
        """As `stamp` for all domains, but blind to the writes that are still going on."""
        with suppress(OSError):
            return self._epoch(_file_name("any"))
        return None

    def _being_written(self, counters: Iterable[str]) -> bool:
        for name in os.listdir(self._folder):
            kind, *parts = name.split(".")
            if kind == "write" and any(counter in parts for counter in counters):
                if name in self._locks or _has_writer(os.path.join(self._folder, name), int(parts[0])):
                    return True
                self._finish(name)
        return False

    def _finish(self, marker: str) -> None:
        for counter in marker.split(".")[3:]:
            self._put(counter, secrets.token_bytes(16))
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self._folder, marker))

    def _epoch(self, counter: str) -> bytes:
        try:
            with open(self._path(counter), "rb", buffering=0) as file:
                return file.read(16) or secrets.token_bytes(16)
        except FileNotFoundError:
            epoch = secrets.token_bytes(16)
            self._put(counter, epoch)
            return epoch

    def _path(self, name: str) -> str:
        """Slots lie apart, since every stamp lists the folder."""
        if name.startswith(SLOT):
            return f"{self._folder}{os.sep}slots{os.sep}{name}"
        return f"{self._folder}{os.sep}{name}"

    def _open(self, name: str) -> int:
        path = self._path(name)
        flags = os.O_WRONLY | os.O_CREAT | _BINARY
        try:
            return os.open(path, flags, 0o600)
        except FileNotFoundError:
            private_dir(private_dir(self._state, "domains"), "slots")
            return os.open(path, flags, 0o600)

    def _mark(self, marker: str) -> None:
        file = self._open(marker)
        if _try_lock(file, shared=False):
            self._locks[marker] = file
            os.write(file, _LOCKED)
        else:
            os.close(file)

    def _put(self, name: str, content: bytes) -> None:
        file = self._open(name)
        try:
            os.write(file, content)
        finally:
            os.close(file)


class WorkspaceDomains:
    """`Domains` for runs that are checked against the files that they read, in the domain `WORKSPACE`.

    Their own writes are barriers for every server. A write that is going on elsewhere, such as a long test in
    another repository, does not keep them from starting.
    """

    WORKSPACE = ("the workspace",)
    may_wait = False

    def __init__(self, shared: FileDomains) -> None:
        self._shared = shared

    async def begin_write(self, names: Sequence[str], reach: Reach = EVERYTHING) -> Hashable:
        return await self._shared.begin_write(() if names == self.WORKSPACE else names, reach)

    async def end_write(self, token: Hashable) -> None:
        await self._shared.end_write(token)

    async def stamp(self, names: Sequence[str], reach: Reach = EVERYTHING) -> Hashable | None:
        if names == self.WORKSPACE:
            return self._shared.past_writes()
        return await self._shared.stamp(names, reach)


def _try_lock(file: int, *, shared: bool) -> bool:
    if sys.platform != "win32":
        import fcntl

        with suppress(OSError):
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return True
    return False


def _has_writer(marker: str, pid: int) -> bool:
    """Whether the process that left a marker still lives."""
    try:
        with open(marker, "rb", buffering=0) as file:
            if file.read() == _LOCKED:
                return not _try_lock(file.fileno(), shared=True)
            written = os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return False
    import psutil

    try:
        process = psutil.Process(pid)
        is_the_writer = process.create_time() < written + START_MARGIN_S
        is_recent = time.time() - written < OLDEST_UNLOCKED_MARKER_S
        return is_the_writer and is_recent and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)
