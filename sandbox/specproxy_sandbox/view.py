"""What the tracer and the proxy must agree on: how a run sees the machine, and what a record holds."""

import os
import stat
import sys
import time
from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

STAGING = ".specproxy-promotion"
# Kernels stamp files from a clock that advances every 1 to 10 ms.
CLOCK_TICK_NS = 12_000_000
# FAT, HFS+ and some network file systems round that clock down to whole seconds, or to pairs of them.
COARSE_TICK_NS = 2_000_000_000 + CLOCK_TICK_NS
HEADER_BYTES = 8
"""A record starts with a count of the fork's syncs, which the proxy writes. Its entries follow, each as a
length of `LENGTH_BYTES` and a marshalled tuple."""
LENGTH_BYTES = 4
KERNEL_FOLDERS = ("/proc/", "/sys/")
"""The files in these change while their times do not, so their contents are compared."""
_KERNEL_FILE_BYTES = 1 << 16

Kind: TypeAlias = Literal[
    "host", "fork", "above", "temporary", "shared", "cache", "installed", "writable", "workspace", "ours"
]
"""What a folder is to a run.

- `host`: the real thing, which it may only read. `writable`: the real thing, which it may write too.
- `fork`: the copy of the workspace. `above`: the folders that lead to a relocated fork.
- `temporary`: a private folder that starts empty. `cache`: a private one that starts as the real one is.
- `installed`: programs inside a cache, which it may only read.
- `shared`: the real `/tmp`, for a relocated run that ignores `TMPDIR`. It may make names of its own there.
- `workspace`: the real workspace, where a relocated run must not go. `ours`: the proxy's own files.
"""

Aspect: TypeAlias = Literal["mode", "stamp", "names", "time", "tree"]
"""What a run took from a path: that it exists, with its type and mode; all that `lstat` says of a file; the
names in a folder; a folder's modification time; or everything below a folder."""

Verdict: TypeAlias = Literal["refused", "stale", "hidden"]


class View(NamedTuple):
    """How a run sees the machine, and what it may do there."""

    places: Mapping[str, tuple[Kind, str]]
    """By the path at which the run sees a folder, its kind and the real folder that it stands for."""
    network: bool = False
    """Whether the run may reach services."""
    namespaces: bool = False
    """The program that is started is bubblewrap, whose own work before the command is not recorded."""
    landlock: bool = False
    fill_caches: bool = False
    """Private caches start empty, and the tracer copies each entry in when the run first looks for it."""
    keeps_order: bool = False
    """A write to stdout or stderr waits until all that was written to the other has been read."""

    def locate(self, seen: str) -> tuple[Kind, str, str]:
        """A path's kind, the real path that it stands for, and the place that holds it."""
        folder = seen
        while folder and folder not in self.places:
            folder = folder[: folder.rfind("/")]
        if not folder:
            return "host", seen, ""
        kind, real = self.places[folder]
        return kind, real + seen[len(folder) :], folder


class Unservable(Exception):
    """Raised in the tracer to end a run. Its verdict and detail become the record's last entry."""

    def __init__(self, detail: str, verdict: Verdict = "refused") -> None:
        """`detail` says why; for `hidden`, it is the path that the sandbox does not show as it is."""
        super().__init__(detail)
        self.detail = detail
        self.verdict = verdict


def unread(pipe: int) -> int:
    """The number of bytes that wait in a pipe."""
    import fcntl
    import termios

    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def status_of(path: str) -> os.stat_result | None:
    """`lstat`, or None if nothing can be found there. The root folder is the empty path."""
    try:
        return os.lstat(path or "/")
    except OSError:
        return None


def tick_left(changed_ns: int) -> float:
    """The seconds until a further edit must move this change time. Till then, an edit may leave no trace."""
    tick = CLOCK_TICK_NS if changed_ns % 10**9 else COARSE_TICK_NS
    return min(tick, max(0, changed_ns + tick - time.time_ns())) / 10**9


def names_in(folder: str) -> list[str] | None:
    try:
        return sorted(name for name in os.listdir(folder or "/") if name != STAGING)
    except OSError:
        return None


def _content_of(path: str) -> bytes | None:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            return file.read(_KERNEL_FILE_BYTES)
    except OSError:
        return None


def measure(aspect: Aspect, path: str, found: os.stat_result | None) -> object:
    """The value of one aspect of a path, whose `lstat` is `found`."""
    if found is None:
        return None
    if aspect == "names":
        return found.st_mode, names_in(path)
    if aspect == "time":
        return found.st_mode, found.st_mtime_ns
    if aspect == "mode" or stat.S_ISDIR(found.st_mode):
        return found.st_mode
    if path.startswith(KERNEL_FOLDERS):
        return _content_of(path)
    return found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
