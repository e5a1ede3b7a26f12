"""Checking the paths that a run read in its fork against the workspace. The cost follows their number."""

import os
import re
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence

from specproxy_sandbox import repository
from specproxy_sandbox.fork import EarlierRun, Fork
from specproxy_sandbox.notes import Notes
from specproxy_sandbox.observing.harmless import is_bytecode
from specproxy_sandbox.observing.record import AccessRecord, Read
from specproxy_sandbox.paths import within
from specproxy_sandbox.snapshot import Difference, Snapshot, Stamp, differences, is_folder
from specproxy_sandbox.view import STAGING, names_in

MAX_REMEMBERED = 16
_LOG = re.compile(r"\.(log|out)$")


class ObservedReads:
    """Finds out whether anything that an observed run has read, or is about to read, has changed."""

    def __init__(self, fork: Fork, notes: Notes, command_key: Hashable) -> None:
        """`command_key` is equal for all runs of one command, so that each can learn from the one before."""
        self.record: AccessRecord | None = None
        """Set once the run has a process."""
        self._fork = fork
        self._notes = notes
        self._command_key = command_key
        self._checked_count = 0
        self._is_finished = False

    @property
    def earlier_run(self) -> EarlierRun | None:
        return self._fork.earlier_runs.get(self._command_key)

    def finish(self, overhead: float) -> None:
        """Note that the run has ended, and remember its reads for the command's next run."""
        self._is_finished = True
        remembered = self._fork.earlier_runs
        remembered.pop(self._command_key, None)
        remembered[self._command_key] = EarlierRun(self._so_far(), overhead)
        if len(remembered) > MAX_REMEMBERED:
            del remembered[next(iter(remembered))]

    def first_new_change(self) -> str | None:
        """A changed path among those that the run has read since the last call of this method."""
        checked = self._checked_count
        new = self._so_far(checked)
        self._checked_count = checked + len(new)
        return self._first_changed(new)

    def why_stale(self, changes: Sequence[Difference]) -> str | None:
        """The first change to what the run has read, or to the paths of its own `changes`, in words."""
        reads = self._so_far()
        reads += [(change.path, "stamp") for change in changes]
        if changed := self._first_changed(reads) or self._likely_to_be_read():
            return f"{changed} changed after the fork"
        return next(self.record.changes_outside(), None) if self.record else None

    def _so_far(self, start: int = 0) -> list[Read]:
        return self.record.reads_so_far(start) if self.record else []

    def _first_changed(self, reads: Sequence[Read]) -> str | None:
        written = self.record.written_so_far() if self.record else set()
        for path in _changed_reads(self._fork, reads, written):
            # A run in flight may be about to replace the bytecode that it has just found out of date.
            if not self._is_finished and is_bytecode(path) and os.path.lexists(path):
                continue
            if path not in self._notes:
                return path
            read_paths = [read_path for read_path, _ in (*self._so_far(), *reads)]
            if not self._notes.is_unused(path, read_paths):
                return path
        return None

    def _likely_to_be_read(self) -> str | None:
        """A changed path that a run in flight has yet to read. No real call should wait to find that out."""
        if self._is_finished:
            return None
        if earlier := self.earlier_run:
            return self._first_changed(earlier.reads)
        changed = [
            path for path in self._fork.outside_changes() if not (_LOG.search(path) or is_bytecode(path))
        ]
        sources = set(changed) - repository.ignored(self._fork.workspace.root, changed)
        return min((path for path in sources if not repository.is_git_state(path)), default=None)


def _changed_reads(fork: Fork, reads: Iterable[Read], written: Container[str]) -> Iterator[str]:
    """The paths at which a real run would now find something else than the fork had when it was synced.

    `written` are those that the run has changed.
    """
    for read_path, aspect in sorted(set(reads)):
        try:
            changed = list(_changes(fork, read_path, aspect))
        except OSError:
            changed = [read_path]
        for path in changed:
            if _matters(fork, path) and not _was_compiled(fork, path, written):
                yield path


def _changes(fork: Fork, path: str, aspect: str) -> Iterator[str]:
    files = fork.survey.files
    then = files.stamp(path)
    now = Stamp.at(path)
    if aspect == "mode" and then and now:
        then = Stamp(then.mode)
        now = Stamp(now.mode)
    if then != now:
        yield path
    elif not is_folder(now):
        return
    elif aspect == "time" and os.lstat(path).st_mtime_ns != files.times.get(path):
        yield path
    elif aspect == "names":
        names = files.names(path).symmetric_difference(names_in(path) or ()) - {STAGING}
        yield from sorted({f"{path}/{name}" for name in names} - fork.workspace.excluded)
    elif aspect == "tree":
        below = {folder: listing for folder, listing in files.listings.items() if within(folder, path)}
        yield from (change.path for change in differences(below, Snapshot().scan(path).listings))


def _was_compiled(fork: Fork, path: str, written: Container[str]) -> bool:
    """Whether this is bytecode that the run has made anew, and so has not taken from the workspace.

    Bytecode that it has loaded does count. Python compares only its source's size and whole seconds, so it
    may be out of date, and removing it then changes the result.
    """
    return is_bytecode(path) and path in written and os.path.lexists(fork.prefix + path)


def _matters(fork: Fork, path: str) -> bool:
    is_or_was_a_folder = os.path.isdir(path) or path in fork.survey.files.listings
    ignored = fork.workspace.ignores(path, folder=is_or_was_a_folder)
    return not ignored and not fork.only_refreshed(path)
