"""The record of what a run has touched, as the proxy reads it, and the check that all of it still holds."""

import marshal
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from specproxy_sandbox.errors import RunRefused, Stale
from specproxy_sandbox.observing.sockets import listeners
from specproxy_sandbox.view import HEADER_BYTES, LENGTH_BYTES, Aspect, measure, status_of

Read = tuple[str, Aspect]


class AccessRecord:
    """What one process and its descendants have touched since they started. Thread-safe.

    The tracer appends to `file`, each entry before the access that it describes. `update` reads what is new.
    """

    def __init__(self, folder: Path) -> None:
        self.file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self.file.write(bytes(HEADER_BYTES))
        self.reads: list[Read] = []
        """The paths in the workspace that it depends on, in the order in which it came to them."""
        self.written: set[str] = set()
        """The paths in the workspace that it has ever tried to change."""
        self.writes: dict[str, list[str]] = {}
        """How it did so since the last `mark`: `made`, `changed`, `replaced`, `moved` or `linked`."""
        self.service: str | None = None
        """A service that it has reached, whose state no file shows."""
        self.hidden: str | None = None
        """The path that it was ended for, because the sandbox did not show it as it is."""
        self.claimed: list[str] = []
        """What it has made in the real `/tmp`, which must be removed unless the run is served."""
        self.cache_entries: dict[str, str] = {}
        """For each new file in a cache that is worth keeping, where to read it while the tracer lives."""
        self.has_begun = False
        self._outside: dict[Read, object] = {}
        self._free: set[str] = set()
        self._locked: set[str] = set()
        self._unmet: dict[str, str] = {}
        self._ending: RunRefused | None = None
        self._offset = HEADER_BYTES
        self._marks = 0
        self._lock = threading.RLock()

    def mark(self) -> None:
        """The fork has been synced under a server that goes on running. A new call starts here."""
        with self._lock:
            self.update()
            self.writes = {}
            self._marks += 1
            if not self.file.closed:
                os.pwrite(self.file.fileno(), self._marks.to_bytes(HEADER_BYTES, "little"), 0)

    def close(self) -> None:
        """Call it once the processes have gone. What was recorded can still be read."""
        with self._lock:
            self.update()
            self.file.close()

    def update(self) -> None:
        """Take in the entries that the tracer has appended since the last time."""
        with self._lock:
            if self.file.closed:
                return
            size = os.fstat(self.file.fileno()).st_size
            new = os.pread(self.file.fileno(), size - self._offset, self._offset)
            start = 0
            while True:
                body = start + LENGTH_BYTES
                end = body + int.from_bytes(new[start:body], "little")
                if end > len(new):
                    break
                self._take(*marshal.loads(new[body:end]))
                start = end
            self._offset += start

    def _take(self, *entry: Any) -> None:
        match entry:
            case ("read", aspect, path):
                self.reads.append((path, aspect))
            case ("outside", aspect, path, value):
                self._outside[path, aspect] = value
            case ("write", how, path):
                self.written.add(path)
                self.writes.setdefault(path, []).append(how)
            case ("forget", path):
                for read in ((path, "mode"), (path, "stamp"), (os.path.dirname(path), "names")):
                    self._outside.pop(read, None)
            case ("claim", path):
                self.claimed.append(path)
            case ("cache entry", path, source):
                self.cache_entries[path] = source
            case ("free", name):
                self._free.add(name)
            case ("lock", path):
                self._locked.add(path)
            case ("service", name):
                self.service = name
            case ("unmet", path, why):
                self._unmet[path] = why
            case ("met", path):
                del self._unmet[path]
            case ("begun",):
                self.has_begun = True
            case ("hidden", path):
                self.hidden = path
                self._ending = RunRefused(f"the run looks for {path}, which the sandbox hides; see `inputs`")
            case ("stale", why):
                self._ending = Stale(why)
            case ("refused", why):
                self._ending = RunRefused(why)

    def raise_if_ended(self, *, finished: bool = False) -> None:
        """Raises RunRefused if the tracer has ended the run; or, once `finished`, if it lacked something."""
        with self._lock:
            self.update()
            if self._ending:
                raise type(self._ending)(*self._ending.args)
            if finished and self._unmet:
                raise RunRefused(next(iter(self._unmet.values())))

    def reads_so_far(self, start: int = 0) -> list[Read]:
        """A copy of `reads` as it is now, without the first `start` of them."""
        with self._lock:
            self.update()
            return self.reads[start:]

    def written_so_far(self) -> set[str]:
        """A copy of `written` as it is now."""
        with self._lock:
            self.update()
            return set(self.written)

    def changes_outside(self) -> Iterator[str]:
        """In words, each thing besides the workspace's files that a real run would now find otherwise."""
        with self._lock:
            self.update()
            outside = list(self._outside.items())
            free = set(self._free)
            locked = list(self._locked)
        for (path, aspect), value in outside:
            if measure(aspect, path, status_of(path)) != value:
                yield f"{path or '/'} changed after the run read it"
        taken = free & listeners() if free else set()
        for name in sorted(taken):
            yield f"{name} has come into use since the run found it free"
        held = _locked_inodes() if locked else set()
        for path in locked:
            found = status_of(path)
            if found and found.st_ino in held:
                yield f"another process has locked {path}"


def _locked_inodes() -> set[int]:
    """Devices are left out: on some file systems `stat` gives another number than the kernel's table."""
    words = Path("/proc/locks").read_text().split()
    return {int(word.rpartition(":")[2]) for word in words if word.count(":") == 2}
