"""Promotion: applying what a run changed in its fork to the workspace."""

import os
import signal
import stat
import sys
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import psutil

from specproxy_sandbox.errors import RunRefused
from specproxy_sandbox.journal import Answer, Journal
from specproxy_sandbox.mirror import copy_file
from specproxy_sandbox.relocation import Relocation
from specproxy_sandbox.snapshot import Difference, Stamp, is_file, is_folder
from specproxy_sandbox.steps import PromotionStep


@contextmanager
def promoting(
    changes: Sequence[Difference],
    prefix: str,
    journal: Journal,
    *,
    relocation: Relocation | None = None,
    replaced: Container[str] | None = None,
    linked: Mapping[int, str] | None = None,
    answer: Answer | None = None,
) -> Iterator[Callable[[], None]]:
    """Apply the sorted `changes` to the workspace, and yield the function that commits them.

    They are undone unless the block calls it. No other promotion may be under way in that workspace.

    A promotion replaces files. `replaced` are those that a direct run would have replaced too, and not
    written into or moved; if that is unknown, only removed files count as such. `linked` has unchanged files
    to which the run made hard links, by their inodes in the fork.

    Raises:
        RunRefused: nothing was applied.
    """
    if not changes:
        yield lambda: None
        return
    if replaced is None:
        replaced = {change.path for change in changes if not change.new}
    try:
        for change in changes:
            if is_file(change.old) and change.path not in replaced:
                require_unshared(change.path)
        journal.take(_stage(changes, prefix, journal, relocation, linked or {}), answer)
        yield journal.commit
    except BaseException as error:
        journal.unwind()
        if isinstance(error, OSError):
            raise RunRefused(f"the promotion failed and was undone: {error}") from error
        raise
    # Once the changes are committed, the result must be served. The next turn tidies what this cannot.
    with suppress(OSError):
        journal.unwind()


def _stage(
    changes: Sequence[Difference],
    prefix: str,
    journal: Journal,
    relocation: Relocation | None,
    linked: Mapping[int, str],
) -> list[PromotionStep]:
    """Copy the new files to the journal's staging folder, and return the steps that put them in place."""
    journal.begin()
    planned = list(_plan(changes, journal.workspace))
    staged = dict(linked)
    for number, step in enumerate(planned):
        if step.action == "put" and step.new:
            path = f"{journal.workspace}/{step.path}"
            file = journal.new_file(number)
            if step.new.inode in staged:
                os.link(staged[step.new.inode], file, follow_symlinks=False)
            else:
                staged[step.new.inode] = file
                copy_out(prefix + path, file, path, relocation)
                _keep_owner(path, file)
            planned[number] = step._replace(new=Stamp.at(file))
    return [_without_shared_time(step, journal.workspace) for step in planned]


def copy_out(source: str, target: str, path: str, relocation: Relocation | None) -> None:
    """Copy a file or symlink out of the sandbox. `path` is its name for the user."""
    if os.path.islink(source):
        leads_to = os.readlink(source)
        os.symlink(relocation.outward(leads_to) if relocation else leads_to, target)
        return
    copy_file(source, target)
    if relocation:
        relocation.file_outward(path, target)


def _plan(changes: Sequence[Difference], workspace: str) -> Iterator[PromotionStep]:
    relative = [(os.path.relpath(path, workspace), old, new) for path, old, new in changes]
    for path, old, new in reversed(relative):
        if old and (not new or is_folder(old) != is_folder(new)):
            yield PromotionStep("remove_folder" if is_folder(old) else "remove", path, old, None)
    for path, old, new in relative:
        if is_folder(new) and is_folder(old):
            yield PromotionStep("set_mode", path, old, new)
        elif is_folder(new):
            yield PromotionStep("make_folder", path, None, new)
        elif new:
            yield PromotionStep("put", path, None if is_folder(old) else old, new)


def _without_shared_time(step: PromotionStep, workspace: str) -> PromotionStep:
    """A step on one name of a file moves the change time that its other names show."""
    if step.old and not is_folder(step.old) and os.lstat(f"{workspace}/{step.path}").st_nlink > 1:
        return step._replace(old=step.old._replace(changed=0))
    return step


def _keep_owner(path: str, staged: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        old = os.lstat(path)
        new = os.lstat(staged)
        if stat.S_ISREG(old.st_mode) and (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            os.chown(staged, old.st_uid, old.st_gid, follow_symlinks=False)


def require_unshared(path: str) -> None:
    """Raises RunRefused for a file that is open or has other names, where its replacement would not show."""
    if os.lstat(path).st_nlink > 1:
        raise RunRefused(f"{path} has hard links, which a promotion would break")
    if _is_open(path):
        raise RunRefused(f"another process has {path} open, and would not see the run's changes")


def _is_open(path: str) -> bool:
    if sys.platform == "linux":
        import fcntl

        # The kernel grants a lease only on a file that nobody else has open or mapped.
        with suppress(OSError), open(path, "rb") as file:
            # Its notice that someone has opened the file meanwhile is SIGIO, which would end the proxy.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            with suppress(BlockingIOError):
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                return False
            return True
    # Leases are Linux's, and only for a file's owner.
    everyone = psutil.process_iter(["open_files"])
    return any(file.path == path for process in everyone for file in process.info["open_files"] or ())
