"""Following a path as the kernel will for a run, and recording each thing that the way depends on."""

import os
import stat
import time
from collections.abc import Callable
from typing import NamedTuple

from specproxy_sandbox.observing import harmless
from specproxy_sandbox.observing.processes import Processes
from specproxy_sandbox.view import (
    COARSE_TICK_NS,
    KERNEL_FOLDERS,
    Aspect,
    Kind,
    Unservable,
    View,
    measure,
    names_in,
    status_of,
    tick_left,
)

# Linux's own limit.
MAX_SYMLINKS = 40
# Copying more than this into private caches takes seconds, which a joined call would wait for.
MAX_FILLED_BYTES = 10**9
_FILLED = ("cache", "installed")
_OWN_PROCESS = ("/proc/self", "/proc/thread-self")


class Found(NamedTuple):
    """Where a path leads. Every folder in `seen` exists, and none is a symlink."""

    seen: str
    status: os.stat_result | None
    kind: Kind
    real: str
    place: str
    counts: bool
    """False for an access that `harmless` lists."""

    @property
    def is_folder(self) -> bool:
        return self.status is not None and stat.S_ISDIR(self.status.st_mode)


class Lookup:
    """Resolves paths in a run's view of the file system. `root` is where the tracer finds that view."""

    def __init__(self, view: View, root: str, processes: Processes, record: Callable[..., None]) -> None:
        self.view = view
        self.root = root
        self.processes = processes
        self.made: set[str] = set()
        """The paths that the run has made, replaced or removed, so that the real ones no longer matter."""
        self.own: set[str] = set()
        """Those that it has made among `harmless.ONCE_MADE`. They and their entries do not count."""
        self.settled: set[tuple[str, bool]] = set()
        """Each `stat` that would record nothing new if it came again. Most calls are such repeats."""
        self._folders: dict[str, str] = {}
        self._record = record
        self._noted: set[tuple[Aspect, str]] = set()
        self._is_own_process = False
        self._filled = 0

    def find(self, pid: int, path: str, follow: bool) -> Found | None:
        """None if the path breaks off before its last name, or leads to something with no name."""
        self._is_own_process = False
        return self._find(pid, path, follow, 0)

    def settle(self, path: str, follow: bool, found: Found) -> None:
        """Call it right after the `find` of a `stat` that has been recorded in full."""
        if found.counts and not self._is_own_process:
            self.settled.add((path, follow))

    def paths_changed(self) -> None:
        """A folder or a symlink is about to be moved, made or removed, so paths may lead elsewhere."""
        self._folders.clear()
        self.settled.clear()

    def fork_was_synced(self) -> None:
        self.paths_changed()
        self.made = {seen for seen in self.made if self.view.locate(seen)[0] != "fork"}

    def is_made(self, seen: str) -> bool:
        while seen and seen not in self.made:
            seen = seen[: seen.rfind("/")]
        return bool(seen)

    def depend(self, found: Found, aspect: Aspect) -> None:
        """Record that the run took this from a path.

        Raises:
            Unservable: a real run would find something else there.
        """
        if (aspect, found.seen) in self._noted or found.kind == "ours" or not found.counts:
            return
        self._noted.add((aspect, found.seen))
        if found.kind == "fork":
            # The proxy knows what the workspace held when it was forked.
            self._record("read", aspect, found.real)
        elif harmless.is_bytecode(found.real) and not found.status:
            # Python reads the source instead. Any bytecode that comes later is made from that source.
            return
        elif found.kind == "workspace" and not (aspect == "mode" and found.is_folder):
            raise Unservable(f"the run left its fork for {found.real}, in the real workspace")
        elif not self.is_made(found.seen):
            self._record("outside", aspect, found.real, self._real_value(found, aspect))

    def _real_value(self, found: Found, aspect: Aspect) -> object:
        """Measure the real path. Raises Unservable if the run is shown something else."""
        if found.real.startswith(KERNEL_FOLDERS):
            return measure(aspect, found.real, status_of(found.real))
        here = self.root + found.seen
        real = found.status if here == found.real else status_of(found.real)
        if aspect == "names" and found.kind in _FILLED and self.view.fill_caches:
            for name in names_in(found.real) or ():
                self._status(f"{found.seen}/{name}", "cache", f"{found.real}/{name}")
        if _outline(real) != _outline(found.status):
            raise Unservable(found.real, "hidden")
        if real and aspect == "stamp":
            _outlast_tick(real)
        value = measure(aspect, found.real, real)
        if aspect == "names" and here != found.real:
            differing = set(names_in(here) or ()).symmetric_difference(names_in(found.real) or ())
            for name in sorted(differing):
                if f"{found.seen}/{name}" not in self.made:
                    raise Unservable(f"{found.real}/{name}", "hidden")
        return value

    def _find(self, pid: int, path: str, follow: bool, links: int) -> Found | None:
        above, _, name = path.rpartition("/")
        folder = self._folder(pid, above, links)
        if folder is None:
            return None
        if name == "..":
            seen = folder.rpartition("/")[0]
        elif name in ("", "."):
            seen = folder
        else:
            seen = f"{folder}/{name}"
        kind, real, place = self.view.locate(seen)
        here = self.root + seen
        if seen.startswith("/proc/"):
            self.processes.look(pid, seen)
            self._is_own_process = True
            for own in _OWN_PROCESS:
                if f"{seen}/".startswith(f"{own}/"):
                    here = f"/proc/{pid}{seen.removeprefix(own)}"
            status = status_of(here)
        else:
            status = self._status(seen, kind, real)
        found = Found(seen, status, kind, real, place, self._counts(pid, seen, kind, real, place))
        if not found.status or not stat.S_ISLNK(found.status.st_mode):
            return found
        if kind == "above":
            # The fork's own link to one of the workspace's neighbours.
            return self._find(pid, real, follow, links)
        self.depend(found, "stamp")
        if not follow:
            return found
        try:
            target = os.readlink(here)
        except OSError:
            return None
        is_unnamed = seen.startswith("/proc/") and not (names_a_file(target) or target.startswith("self/"))
        if links == MAX_SYMLINKS or is_unnamed:
            return None
        return self._find(pid, target if target[0] == "/" else f"{folder}/{target}", True, links + 1)

    def _counts(self, pid: int, seen: str, kind: Kind, real: str, place: str) -> bool:
        if kind == "fork":
            return True
        if kind in ("temporary", "shared") and harmless.is_harmless_in_temporary(seen[len(place) + 1 :]):
            return False
        if seen in self.own or seen.rpartition("/")[0] in self.own or harmless.is_harmless(real):
            return False
        return not harmless.is_harmless_for(pid, real, in_cache=kind == "cache")

    def _folder(self, pid: int, path: str, links: int) -> str | None:
        if not path:
            return ""
        known = self._folders.get(path)
        if known is not None:
            return known
        if found := self._find(pid, path, True, links):
            self.depend(found, "mode")
        if not found or not found.is_folder:
            return None
        if not self._is_own_process:
            self._folders[path] = found.seen
        return found.seen

    def _status(self, seen: str, kind: Kind, real: str) -> os.stat_result | None:
        """`lstat` in the run's view. An entry that a private cache still lacks is copied in first."""
        here = self.root + seen
        found = status_of(here)
        if found or kind not in _FILLED or not self.view.fill_caches or self.is_made(seen):
            return found
        wanted = status_of(real)
        if not wanted:
            return None
        self._filled += wanted.st_size
        if self._filled > MAX_FILLED_BYTES:
            raise Unservable(f"the run uses too much of a cache to copy it, such as {real}")
        if stat.S_ISDIR(wanted.st_mode):
            os.mkdir(here)
        elif stat.S_ISREG(wanted.st_mode) or stat.S_ISLNK(wanted.st_mode):
            import shutil

            _outlast_tick(wanted)
            shutil.copy2(real, here, follow_symlinks=False)
        return status_of(here)


def names_a_file(target: str) -> bool:
    """Whether the target of a link in /proc is a path, and not a pipe, a socket or a deleted file."""
    return target.startswith("/") and not target.endswith(" (deleted)")


def _outlast_tick(found: os.stat_result) -> None:
    """Call it before a file is read, so that an edit after the reading gives the file a new stamp."""
    # Once the clock has been set back, every file lies in the future, and any edit shows.
    left = tick_left(found.st_ctime_ns)
    if left and found.st_ctime_ns < time.time_ns() + COARSE_TICK_NS:
        time.sleep(left)


def _outline(found: os.stat_result | None) -> object:
    """What stays the same when a file is seen through a mount, or is copied."""
    if found and stat.S_ISREG(found.st_mode):
        return found.st_size, found.st_mtime_ns
    return found and stat.S_IFMT(found.st_mode)
