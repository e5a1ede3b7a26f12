"""A fork is a private copy of a workspace. It is synced, changed by one run, and then promoted or reused."""

import hashlib
import marshal
import os
import shutil
import stat
import tempfile
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from specproxy_sandbox import repository
from specproxy_sandbox.errors import RunRefused, Unavailable
from specproxy_sandbox.journal import Journal
from specproxy_sandbox.mirror import mirror, touched_folders
from specproxy_sandbox.observing.record import AccessRecord, Read
from specproxy_sandbox.paths import folders_above, remove, within
from specproxy_sandbox.relocation import Relocation
from specproxy_sandbox.snapshot import (
    Difference,
    Listings,
    Snapshot,
    Stamp,
    changed_paths,
    differences,
    is_folder,
    outlast_tick,
)
from specproxy_sandbox.uv_installs import adjust_notes
from specproxy_sandbox.workspace import Survey, Workspace

# A fork must not be what fills the user's disk.
DISK_RESERVE = 500_000_000
# Files that change while they are copied are copied again, but a busy workspace is not chased for ever.
SYNC_ROUNDS = 3
RETIRED = "retired"
"""A file of this name in a fork's folder asks its holder to remove the fork."""


class EarlierRun(NamedTuple):
    """What a command read the last time, and the seconds that it cost to observe."""

    reads: Sequence[Read]
    overhead: float


def short_scratch_of(folder: Path) -> str:
    """A relocated run's temporary folder. Its path is short, since that of a socket in it has a limit."""
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:8]
    return f"{os.path.realpath(tempfile.gettempdir())}/sp{digest}"


@dataclass(slots=True)
class _Baseline:
    """The listings of the workspace and the fork when they were last synced.

    An old baseline is never wrong: whatever was done since shows as a change.
    """

    source: Listings = field(default_factory=dict)
    copy: Listings = field(default_factory=dict)
    unsynced: list[str] = field(default_factory=list)
    staged: dict[str, bytes | None] = field(default_factory=dict)

    @classmethod
    def load(cls, file: Path) -> "_Baseline":
        try:
            return cls(*marshal.loads(file.read_bytes()))
        except (OSError, EOFError, ValueError, TypeError):
            return cls()

    def save(self, file: Path) -> None:
        file.write_bytes(marshal.dumps((self.source, self.copy, self.unsynced, self.staged)))


class Fork:
    """A private copy of a workspace, on which one command runs at a time.

    A `Pool` makes it. Call `sync` before any other method but `release`. The module `changes` has what
    becomes of a run's writes.
    """

    survey: Survey

    def __init__(
        self,
        workspace: Workspace,
        folder: Path,
        lock: int,
        journal: Journal,
        *,
        relocated: bool,
        max_disk: int,
    ) -> None:
        self.workspace = workspace
        self.folder = folder
        self.lock = lock
        self.prefix = str(folder / "tree")
        """The fork of a path lies at `prefix + path`, so relative links between its trees hold."""
        self.scratch = folder / "tmp"
        self.short_scratch = short_scratch_of(folder)
        self.relocation: Relocation | None = None
        self.wanted: set[str] = set()
        """Paths that the sandbox hid from earlier runs, and should show to later ones."""
        self.earlier_runs: dict[Hashable, EarlierRun] = {}
        self.journal = journal
        self.record: AccessRecord | None = None
        """What its latest process has touched, if that is observed."""
        self._is_retired = False
        self._relocated = relocated
        self._max_disk = max_disk
        self._baseline = _Baseline()
        self._copy: Snapshot | None = None
        """The fork at its last sync. With `_written` and `record`, it spares a full scan."""
        self._written: set[str] = set()
        self._is_loaded = False
        self._was_observed: bool | None = None
        self._released_at = 0
        self._mark = os.urandom(16)
        """Left in the folder by its latest user. The folder's time misses a use within one clock tick."""
        self._ignored_folders: frozenset[str] = frozenset()
        self._free_disk = 0

    def release(self) -> None:
        """Give the fork back to its pool. Unless it is retired its files stay, for a quick next sync."""
        self.has_run(self.record)
        self._replace_record(None)
        with suppress(OSError):
            remove(self.short_scratch)
            if self.is_retired():
                remove(str(self.folder))
            elif self._is_loaded:
                self._baseline.save(self.folder / "baseline")
            self._released_at = os.stat(self.folder).st_mtime_ns
        os.close(self.lock)

    def is_retired(self) -> bool:
        """Whether the user has asked for the fork to be removed, by uninstalling."""
        self._is_retired = self._is_retired or (self.folder / RETIRED).exists()
        return self._is_retired

    def link_neighbours(self) -> list[str]:
        """For the time of a run, put a relocated fork among symlinks. Returns the folders that hold them."""
        return self.relocation.link_neighbours() if self.relocation else []

    def unlink_neighbours(self) -> None:
        if self.relocation:
            self.relocation.unlink_neighbours()

    def is_as_released(self) -> bool:
        """Whether no other process has used or removed the fork since `release`."""
        try:
            is_marked = (self.folder / "user").read_bytes() == self._mark
        except FileNotFoundError:
            return False
        # A proxy of an earlier release leaves no mark.
        return is_marked and os.stat(self.folder).st_mtime_ns == self._released_at

    def will_run(self, record: AccessRecord | None) -> None:
        """A process is about to start on the fork. With no record, it may change any file."""
        self.has_run(self.record)
        self._replace_record(record)
        if record is None:
            self._copy = None

    def _replace_record(self, record: AccessRecord | None) -> None:
        while self.record and self.record.claimed:
            with suppress(OSError):
                remove(self.record.claimed.pop())
        self.record = record

    def has_run(self, record: AccessRecord | None) -> None:
        """Take note of what a process has written and looked for, once it has gone."""
        if record:
            self._written |= record.written_so_far()
            if record.hidden and (os.path.isdir(record.hidden) or os.path.isfile(record.hidden)):
                self.wanted.add(record.hidden)

    def make_private(self, folders: Iterable[str]) -> None:
        """Give the next process these folders, empty."""
        remove(str(self.scratch))
        self.scratch.mkdir()
        for folder in folders:
            if folder == self.short_scratch:
                # Made anew, and not shared: anyone may have put something under this name.
                remove(folder)
                os.mkdir(folder, stat.S_IRWXU)
            else:
                os.makedirs(folder, exist_ok=True)

    def sync(self, *, observed: bool = False) -> None:
        """Make the fork equal to the workspace, copying only what differs.

        If the run is `observed`, a file that keeps changing is no obstacle: it matters only if it is read.

        Raises:
            RunRefused: the workspace keeps changing, or is too large.
        """
        os.makedirs(self.prefix, exist_ok=True)
        os.utime(self.folder)
        if not observed:
            self._copy = None
        is_first = not self._is_loaded
        self._is_loaded = True
        if is_first:
            (self.folder / "user").write_bytes(self._mark)
            self._baseline = _Baseline.load(self.folder / "baseline")
        for _ in range(SYNC_ROUNDS):
            self._sync_once(observed)
            if is_first:
                # Later ones wait for `release`. After a kill, the next proxy copies a little more.
                self._baseline.save(self.folder / "baseline")
            if observed or all(map(self.workspace.ignores, self._baseline.unsynced)):
                break
        else:
            raise RunRefused(
                f"{self._baseline.unsynced[0]} keeps changing; list it under `ignore` if it does not matter"
            )
        self._ignored_folders = frozenset(
            folder for folder in self._baseline.source if self.workspace.ignores(folder, folder=True)
        )
        self._free_disk = shutil.disk_usage(self.folder).free

    def _sync_once(self, observed: bool) -> None:
        with self.journal.turn():
            survey = self.workspace.survey()
        self.survey = survey
        if self._relocated:
            aliases = {self.workspace.given: self.workspace.path}
            self.relocation = Relocation(self.prefix, survey.trees, aliases, has_neighbours=observed)
        self.unlink_neighbours()
        copy = self._scan()
        baseline = self._baseline
        self._copy = None
        paths = changed_paths(baseline.source, survey.files.listings).union(baseline.unsynced)
        paths |= changed_paths(baseline.copy, copy.listings)
        if self._relocated and self._was_observed != observed:
            # A symlink that leads out of the workspace is written otherwise for an observed run.
            paths.update(survey.files.links)
        self._was_observed = observed
        above = folders_above(survey.trees)
        # Nothing but a folder may lie on the way to a tree, or the copy would pass through it.
        paths.update(folder for folder in above if copy.stamp(folder) and not is_folder(copy.stamp(folder)))
        to_copy = sorted(path for path in paths if path not in above or not is_folder(copy.stamp(path)))
        self._check_room(copy)
        inputs = (Stamp(0, changed=changed) for changed in survey.input_files.newest.values())
        outlast_tick(chain(map(survey.files.stamp, to_copy), inputs))
        baseline.unsynced = mirror(to_copy, survey.files, copy, self.relocation)
        refreshed = [*self._sync_indexes(to_copy), *adjust_notes(survey.files, self.prefix)]
        for folder in {*above, *refreshed, *touched_folders(to_copy, survey.files)}:
            copy.read_folder(folder)
        baseline.source = survey.files.listings
        baseline.copy = {
            folder: listing
            for folder, listing in copy.listings.items()
            if folder in baseline.source or folder in above
        }
        for folder, modified in survey.files.times.items() - copy.times.items():
            with suppress(OSError):
                os.utime(self.prefix + folder, ns=(modified, modified), follow_symlinks=False)
        copy.listings = dict(baseline.copy)
        copy.times = dict(survey.files.times)
        copy.size = survey.files.size
        self._copy = copy
        self._written = set()
        if self.record and self.record.file.closed:
            self._replace_record(None)

    def _check_room(self, copy: Snapshot) -> None:
        size = self.survey.files.size
        if size > self._max_disk:
            raise Unavailable(f"{self.workspace.root} holds {size:,} bytes, more than `max_disk`")
        if size - copy.size > shutil.disk_usage(self.folder).free - DISK_RESERVE:
            raise Unavailable(f"the disk of {self.folder} has no room for a fork of {size:,} bytes")

    def _sync_indexes(self, copied: Sequence[str]) -> list[str]:
        """Refresh the git indexes that the copying has outdated, and return their folders."""
        refreshed = []
        for work_tree in self.survey.files.work_trees:
            git_folders = repository.git_folders(work_tree)
            if not git_folders:
                continue
            index = f"{git_folders[0]}/index"
            if index in copied:
                self._baseline.staged[index] = repository.staged(self.prefix + index)
            if index in copied or any(within(path, work_tree) for path in copied):
                repository.refresh(self.prefix + index, self.prefix + work_tree)
                refreshed.append(git_folders[0])
        return refreshed

    def _scan(self) -> Snapshot:
        if self._copy is None:
            return Snapshot(self.prefix).scan("")
        written = self._written
        if self.record:
            written = written | self.record.written_so_far()
        return self._copy.rescan(written)

    def inside_changes(self) -> list[Difference]:
        """How the fork differs from what it was after `sync`."""
        if not self.record:
            self._copy = None
        return differences(self._baseline.copy, self._scan().listings)

    def outside_changes(self) -> list[str]:
        """The paths that matter and have changed in the workspace, or in its inputs, since `sync`."""
        skipped = self._ignored_folders | self.workspace.excluded
        then = {folder: listing for folder, listing in self._baseline.source.items() if folder not in skipped}
        now = Snapshot(skipped=skipped).scan(*self.survey.trees)
        inputs_then = self.survey.input_files
        inputs_now = Snapshot(skipped=inputs_then.skipped).scan(*self.survey.inputs)
        changes = differences(then, now.listings) + differences(inputs_then.listings, inputs_now.listings)
        return [
            change.path
            for change in changes
            if not self.workspace.ignores_change(change) and not self.only_refreshed(change.path)
        ]

    def synced_stamp(self, path: str) -> Stamp | None:
        """The stamp that the fork's copy of `path` had after `sync`. Known only while runs are observed."""
        copy = self._copy
        return copy.stamp(path) if copy else None

    def promotes(self, path: str) -> bool:
        """Whether a promotion would carry this path over to the workspace."""
        return not self.relocation or self.relocation.promotes(path)

    def only_refreshed(self, path: str, prefix: str = "") -> bool:
        """Whether `path` is a git index in which only the cached file times have changed."""
        staged = self._baseline.staged.get(path)
        return staged is not None and staged == repository.staged(prefix + path)

    def check_disk(self, *other_folders: str) -> None:
        """Check that the run has not written too much, here and in any `other_folders` that it has.

        Cheap enough to call during a run: the fork is measured only once the disk has filled enough.

        Raises:
            RunRefused: it is over `max_disk`, or the disk is nearly full.
        """
        free = shutil.disk_usage(self.folder).free
        if free < DISK_RESERVE:
            raise RunRefused("the disk is nearly full")
        may_be_over = self.survey.files.size + self._free_disk - free > self._max_disk
        folders = (self.prefix, str(self.scratch), self.short_scratch, *other_folders)
        if may_be_over and Snapshot().scan(*folders).size > self._max_disk:
            raise RunRefused("the run wrote more than `max_disk`")
