"""The `Witness`, and what it observes for each kind of result that is taken from files and folders."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import NamedTuple

# Checking takes a few microseconds a path; past this, the real call would be as quick. A repository's
# own folder can take a few hundred of them.
MAX_OBSERVATIONS = 5500
MAX_HASHED_BYTES = 32 * 2**20
# FAT keeps times in steps of 2 s. A file younger than that can change again and keep its stamp.
COARSEST_TICK_NS = 2_500_000_000
# Kernels stamp files from a clock that moves every 1 to 16 ms. Once that has passed, even an edit that is
# undone at once leaves a new stamp.
KERNEL_TICK_NS = 20_000_000

# A write through a memory map can leave the stamp unchanged, so a file that is cheap to hash always is.
ALWAYS_HASHED_BYTES = 2**20


class Unwitnessable(Exception):
    """No cheap check would notice a change, so the call must not run ahead."""


class FileStamp(NamedTuple):
    """The fields of `lstat` that change when a file does."""

    device: int
    inode: int
    mode: int
    size: int
    modified_ns: int
    changed_ns: int


_STAMP_FIELDS = attrgetter("st_dev", "st_ino", "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns")


def stamp(path: str) -> FileStamp:
    """A path's stamp, without following a symlink."""
    # A real call waits for thousands of these, and `FileStamp(...)` costs as much as the system call.
    return tuple.__new__(FileStamp, _STAMP_FIELDS(os.lstat(path)))


def digest(path: str) -> bytes:
    """A hash of a file's content."""
    # Not blocking, in case a pipe has taken the file's place.
    flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
    with open(os.open(path, flags), "rb") as file:
        return hashlib.sha256(file.read(MAX_HASHED_BYTES + 1) or b"").digest()


def entries(path: str) -> frozenset[tuple[str, bool]]:
    """Each name in a folder, and whether it is a folder itself."""
    with os.scandir(path) as found:
        return frozenset((entry.name, entry.is_dir(follow_symlinks=False)) for entry in found)


def _attempt(probe: Callable[[str], Hashable], path: str) -> Hashable:
    try:
        return probe(path)
    except OSError as error:
        return error.errno


class Witness:
    """Observations of the files behind a result, which show whether it is still fresh.

    They are made just before the speculation is sent, and repeated before it is served. Both steps block.
    """

    def __init__(self, complete: bool) -> None:
        self.complete = complete
        """Whether the result depends on nothing else."""
        self._observations: dict[tuple[Callable[[str], Hashable], str], Hashable] = {}
        self._hashed_bytes = 0
        self._settled_ns = 0

    def intact(self) -> bool:
        """Whether every observation still gives the same answer."""
        return all(_attempt(probe, path) == seen for (probe, path), seen in self._observations.items())

    def observe(self, probe: Callable[[str], Hashable], path: str) -> Hashable:
        """Run a probe and remember its answer. An error's number is an answer too, as for a missing file."""
        if (probe, path) not in self._observations:
            if len(self._observations) >= MAX_OBSERVATIONS:
                raise Unwitnessable(f"it depends on more than {MAX_OBSERVATIONS:,} paths")
            self._observations[probe, path] = _attempt(probe, path)
        return self._observations[probe, path]

    def watch(self, path: str, content: bool = True) -> FileStamp | None:
        """Observe one path without following it, and its content too where its stamp cannot be trusted."""
        found = self.observe(stamp, path)
        if not isinstance(found, FileStamp):
            return None
        newest_ns = max(found.modified_ns, found.changed_ns)
        now_ns = time.time_ns()
        # A time without a fraction shows a file system that keeps whole seconds.
        tick_ns = KERNEL_TICK_NS if found.changed_ns % 10**9 else COARSEST_TICK_NS
        self._settled_ns = max(self._settled_ns, min(found.changed_ns, now_ns) + tick_ns)
        if now_ns - newest_ns < COARSEST_TICK_NS:
            if stat.S_ISDIR(found.mode):
                self.observe(entries, path)
            elif stat.S_ISLNK(found.mode):
                self.observe(os.readlink, path)
            elif stat.S_ISREG(found.mode) and content:
                self.hash(path, found.size)
        return found

    def hash(self, path: str, size: int) -> None:
        """Observe a file's content, within the limit on hashed bytes."""
        if (digest, path) not in self._observations:
            self._hashed_bytes += size
        if self._hashed_bytes > MAX_HASHED_BYTES:
            raise Unwitnessable(f"more than {MAX_HASHED_BYTES >> 20} MiB of it have only just changed")
        self.observe(digest, path)

    def follow(self, path: str) -> str:
        """Resolve a path, and observe each symlink on the way."""
        target = str(self.observe(os.path.realpath, path))
        while path not in (target, os.path.dirname(path)):
            if os.path.islink(path):
                self.watch(path)
            path = os.path.dirname(path)
        return target

    def settle(self) -> None:
        """Wait until the file clock has moved past every stamp, so that any later edit changes one."""
        remaining_ns = min(self._settled_ns - time.time_ns(), COARSEST_TICK_NS)
        if remaining_ns > 0:
            time.sleep(remaining_ns / 1e9)


def file(witness: Witness, path: str) -> None:
    """Observe a file's content."""
    found = witness.watch(path)
    if found is None:
        return
    # Reading a pipe consumes it; and what /proc and /sys hold has no stamp.
    if not stat.S_ISREG(found.mode) or path.startswith(("/proc/", "/sys/")):
        raise Unwitnessable(f"{path} is not an ordinary file")
    if found.size <= ALWAYS_HASHED_BYTES:
        witness.hash(path, found.size)


def metadata(witness: Witness, path: str) -> None:
    """Observe a path's size, mode and times."""
    witness.watch(path, content=False)
    witness.observe(_accessed_ns, path)


def _accessed_ns(path: str) -> int:
    return os.lstat(path).st_atime_ns


def listing(witness: Witness, path: str) -> None:
    """Observe the names in a folder."""
    witness.watch(path)
    witness.observe(entries, path)


def folder(witness: Witness, path: str) -> None:
    """Observe the names in a folder, and each entry's size and times."""
    for child, _ in children(witness, path):
        witness.watch(witness.follow(child) if os.path.islink(child) else child, content=False)


def tree_listing(witness: Witness, path: str) -> None:
    """Observe the names in a folder and in all below it."""
    _descend(witness, path, content=False)


def tree(witness: Witness, path: str) -> None:
    """Observe the names and the files in a folder and in all below it."""
    _descend(witness, path, content=True)


def _descend(witness: Witness, root: str, content: bool) -> None:
    queue = [root]
    seen = {root}
    for path in queue:
        for child, is_folder in children(witness, path):
            if os.path.islink(child):
                child = witness.follow(child)
                is_folder = content and os.path.isdir(child)
            if is_folder and child not in seen:
                seen.add(child)
                queue.append(child)
            elif content:
                witness.watch(child)


def children(witness: Witness, path: str) -> list[tuple[str, bool]]:
    """Watch a folder, and give the path of each entry and whether it is a folder."""
    witness.watch(path)
    try:
        return [(os.path.join(path, name), is_folder) for name, is_folder in entries(path)]
    except OSError:
        return []
