"""What `lstat` says of every path in some trees, and how two such records differ.

A file's stamp holds its change time, which no program can set back, so an edit that restores size and
modification time still shows. A folder's stamp is its mode alone: a lock file that came and went is no
change.
"""

import marshal
import os
import stat
import time
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, TypeAlias

from specproxy_sandbox.errors import Unavailable
from specproxy_sandbox.paths import outermost
from specproxy_sandbox.repository import is_git_state
from specproxy_sandbox.view import tick_left

# Checking more than this takes several seconds, which few runs would win back.
MAX_ENTRIES = 1_000_000
# Later versions of the format give different bytes for equal values.
_STABLE_MARSHAL = 2
_ITSELF = ""

Listings: TypeAlias = dict[str, bytes]
"""Per folder, its own stamp and its files' stamps, packed to be small and to compare as one value."""


class Stamp(NamedTuple):
    """The fields of `lstat` that show whether a path has changed. Times are in nanoseconds."""

    mode: int
    size: int = 0
    modified: int = 0
    changed: int = 0
    inode: int = 0

    @classmethod
    def at(cls, path: str, folder: int | None = None) -> "Stamp | None":
        """The stamp of `path`, relative to the open `folder` if given. None if nothing is there."""
        try:
            found = os.lstat(path, dir_fd=folder)
        except (FileNotFoundError, NotADirectoryError):
            return None
        if stat.S_ISDIR(found.st_mode):
            return cls(found.st_mode)
        return cls(found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


def same_file(found: Stamp | None, expected: Stamp | None) -> bool:
    """Whether both stamps are equal but for the change time, which linking and renaming move."""
    return bool(found and expected and found._replace(changed=0) == expected._replace(changed=0))


def is_folder(stamp: Stamp | None) -> bool:
    return stamp is not None and stat.S_ISDIR(stamp.mode)


def is_file(stamp: Stamp | None) -> bool:
    return stamp is not None and stat.S_ISREG(stamp.mode)


class Difference(NamedTuple):
    """A path with its old and new stamp. None means that the path did not exist on that side."""

    path: str
    old: Stamp | None
    new: Stamp | None


@dataclass(slots=True)
class Snapshot:
    """The stamps of every path in the trees that were scanned."""

    prefix: str = ""
    """Where the paths really lie. A fork's snapshot holds the workspace's paths, so that the two compare."""
    skipped: Container[str] = ()
    listings: Listings = field(default_factory=dict)
    links: list[str] = field(default_factory=list)
    work_trees: list[str] = field(default_factory=list)
    """The folders that hold a `.git`."""
    unreadable: set[str] = field(default_factory=set)
    size: int = 0
    count: int = 0
    edited: int = 0
    """The latest change time outside git's folders. It counts folders, and so removals too."""
    subfolders: dict[str, list[str]] = field(default_factory=dict)
    times: dict[str, int] = field(default_factory=dict)
    """Each folder's modification time."""
    newest: dict[int, int] = field(default_factory=dict)
    """The latest change time on each device. File systems differ in how finely they keep time."""

    def scan(self, *roots: str) -> "Snapshot":
        """Add everything at and below `roots`, following no symlink.

        Raises:
            Unavailable: there are too many files.
        """
        for root in roots:
            stamp = Stamp.at(self.prefix + root)
            if stamp and not is_folder(stamp):
                self.listings[root] = marshal.dumps({_ITSELF: tuple(stamp)}, _STABLE_MARSHAL)
                with suppress(OSError):
                    self._note_change(os.lstat(self.prefix + root).st_dev, stamp.changed)
            pending = [root] if is_folder(stamp) else []
            while pending:
                folder = pending.pop()
                if folder not in self.skipped:
                    pending += self.read_folder(folder)
                if self.count > MAX_ENTRIES:
                    raise Unavailable(f"{root} brings the files to watch to more than {MAX_ENTRIES:,}")
        return self

    def read_folder(self, folder: str) -> list[str]:
        """Record one folder, and return the folders in it."""
        try:
            return self._read_folder(folder)
        except (FileNotFoundError, NotADirectoryError):
            self.listings.pop(folder, None)
        except PermissionError:
            self.unreadable.add(folder)
            mode = os.lstat(self.prefix + folder).st_mode
            self.listings[folder] = marshal.dumps({_ITSELF: (mode,)}, _STABLE_MARSHAL)
        return []

    def _read_folder(self, folder: str) -> list[str]:
        # Every check spends nearly all its time in this loop, hence the bare tuples.
        descriptor = os.open(self.prefix + folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            found = os.fstat(descriptor)
            self.times[folder] = found.st_mtime_ns
            device = found.st_dev
            stamps: dict[str, tuple[int, ...]] = {_ITSELF: (found.st_mode,)}
            names = os.listdir(descriptor)
            folders = []
            size = 0
            edited = found.st_ctime_ns
            for name in names:
                try:
                    found = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    continue
                mode = found.st_mode
                if stat.S_ISDIR(mode):
                    folders.append(f"{folder}/{name}")
                    continue
                stamps[name] = (mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
                size += found.st_size
                if found.st_ctime_ns > edited:
                    edited = found.st_ctime_ns
                if stat.S_ISLNK(mode):
                    self.links.append(f"{folder}/{name}")
        finally:
            os.close(descriptor)
        if ".git" in names:
            self.work_trees.append(folder)
        self.listings[folder] = marshal.dumps(stamps, _STABLE_MARSHAL)
        if not is_git_state(folder):
            self.edited = max(self.edited, edited)
        self._note_change(device, edited)
        self.size += size
        self.count += len(names)
        self.subfolders[folder] = folders
        return folders

    def _note_change(self, device: int, changed: int) -> None:
        self.newest[device] = max(self.newest.get(device, 0), changed)

    def rescan(self, paths: Iterable[str]) -> "Snapshot":
        """A copy in which these paths, and all below them, are read anew. Nothing else may have changed."""
        new = replace(self, listings=dict(self.listings), times=dict(self.times), unreadable=set(), count=0)
        new.subfolders = dict(self.subfolders)
        new.newest = dict(self.newest)
        new.links = []
        new.work_trees = []
        roots = outermost(paths)
        forgotten = list(roots)
        while forgotten:
            folder = forgotten.pop()
            new.listings.pop(folder, None)
            forgotten += new.subfolders.pop(folder, ())
        for folder in {path.rpartition("/")[0] for path in roots}:
            new.read_folder(folder)
        new.scan(*(path for path in roots if is_folder(Stamp.at(self.prefix + path))))
        new.size = self.size
        return new

    def names(self, folder: str) -> set[str]:
        below = (path.rpartition("/")[2] for path in self.subfolders.get(folder, ()))
        return {*_unpack(self.listings.get(folder)), *below} - {_ITSELF}

    def stamp(self, path: str) -> Stamp | None:
        if path in self.listings:
            found = _unpack(self.listings[path]).get(_ITSELF)
        else:
            folder, _, name = path.rpartition("/")
            found = _unpack(self.listings.get(folder)).get(name)
        return Stamp(*found) if found else None


@lru_cache(maxsize=64)
def _unpack(listing: bytes | None) -> dict[str, tuple[int, ...]]:
    return marshal.loads(listing) if listing else {}


def differences(old: Listings, new: Listings) -> list[Difference]:
    """Every path whose stamp differs, sorted so that a folder comes before what is in it."""
    before = dict(_missing_from(new, old))
    after = dict(_missing_from(old, new))
    return [
        Difference(path, before.get(path), after.get(path)) for path in sorted(before.keys() | after.keys())
    ]


def changed_paths(old: Listings, new: Listings) -> set[str]:
    """The paths of `differences`, without the stamps.

    For a whole new tree, those would take more memory than the rest of the proxy.
    """
    return {path for path, _ in chain(_missing_from(new, old), _missing_from(old, new))}


def _missing_from(other: Listings, listings: Listings) -> Iterator[tuple[str, Stamp]]:
    """The paths and stamps in `listings` that `other` lacks, or has with another stamp."""
    for folder, listing in listings.items():
        if listing == other.get(folder):
            continue
        for name, stamp in _unpack(listing).items() - _unpack(other.get(folder)).items():
            yield (f"{folder}/{name}" if name else folder), Stamp(*stamp)


def outlast_tick(stamps: Iterable[Stamp | None]) -> None:
    """Wait until any further edit of these files must give them a new stamp."""
    time.sleep(max(map(tick_left, {stamp.changed for stamp in stamps if stamp}), default=0))
