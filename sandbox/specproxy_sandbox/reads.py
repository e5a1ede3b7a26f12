"""Checking the paths that a run read in its fork against the workspace. The cost follows their number."""

import os
from collections.abc import Container, Iterable, Iterator

from specproxy_sandbox.fork import Fork
from specproxy_sandbox.observing.harmless import is_bytecode
from specproxy_sandbox.observing.record import Read
from specproxy_sandbox.observing.view import STAGING, names_in
from specproxy_sandbox.paths import within
from specproxy_sandbox.snapshot import Snapshot, Stamp, differences, is_folder


def changed_reads(fork: Fork, reads: Iterable[Read], written: Container[str]) -> Iterator[str]:
    """The paths at which a real run would now find something else than the fork had when it was synced.

    `written` are those that the run has changed.
    """
    for read in sorted(set(reads)):
        try:
            changed = list(_changes(fork, *read))
        except OSError:
            changed = [read[0]]
        yield from (
            path for path in changed if _matters(fork, path) and not _was_compiled(fork, path, written)
        )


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
        yield from (one.path for one in differences(below, Snapshot().scan(path).listings))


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
