"""The steps of a promotion. Each is one change to one path, and can be undone from what is on disk.

Undoing looks before it acts: it does nothing where the step never happened, was undone already, or has
been built upon by the user. So it needs no record of progress, and may itself be killed at any point.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from specproxy_sandbox.errors import RunRefused
from specproxy_sandbox.snapshot import Stamp, is_folder, same_file


class PromotionStep(NamedTuple):
    """One change to one path of the workspace."""

    action: Literal["put", "remove", "make_folder", "remove_folder", "set_mode"]
    path: str
    """Relative to the workspace."""
    old: Stamp | None
    """A change time of 0 is not compared."""
    new: Stamp | None


def apply(step: PromotionStep, workspace: str, new_file: str, old_file: str) -> None:
    """Take a step. The file to put waits at `new_file`; the one that it displaces is kept at `old_file`.

    Raises:
        RunRefused: the path is not as the step expects.
        OSError: the step failed, or a symlink is in the way.
    """
    with _folder_of(step.path, workspace) as (folder, name):
        if not _is_as_expected(Stamp.at(name, folder), step.old):
            raise RunRefused(f"{step.path} changed during the promotion")
        match step.action:
            case "put" if step.old:
                # A link and then a rename: at no moment is the file missing.
                os.link(name, old_file, src_dir_fd=folder, follow_symlinks=False)
                os.rename(new_file, name, dst_dir_fd=folder)
            case "put":
                # Unlike a rename, this fails if the user has just made the file.
                os.link(new_file, name, dst_dir_fd=folder, follow_symlinks=False)
            case "remove":
                os.rename(name, old_file, src_dir_fd=folder)
            case "make_folder":
                os.mkdir(name, dir_fd=folder)
                _set_mode(name, folder, step.new)
            case "remove_folder":
                os.rmdir(name, dir_fd=folder)
            case "set_mode":
                _set_mode(name, folder, step.new)
    if step.action in ("put", "remove") and step.old and not same_file(Stamp.at(old_file), step.old):
        raise RunRefused(f"{step.path} changed during the promotion")


def _is_as_expected(found: Stamp | None, expected: Stamp | None) -> bool:
    if expected and not expected.changed:
        return same_file(found, expected)
    return found == expected


def undo(step: PromotionStep, workspace: str, old_file: str) -> None:
    """Reverse a step, if it was taken. Raises OSError where the user's later changes are in the way."""
    with _folder_of(step.path, workspace) as (folder, name):
        now = Stamp.at(name, folder)
        match step.action:
            case "put" if same_file(now, step.new) and step.old:
                os.rename(old_file, name, dst_dir_fd=folder)
            case "put" if same_file(now, step.new):
                os.unlink(name, dir_fd=folder)
            case "remove" if now is None:
                os.rename(old_file, name, dst_dir_fd=folder)
            case "make_folder" if is_folder(now):
                os.rmdir(name, dir_fd=folder)
            case "remove_folder" if now is None:
                os.mkdir(name, dir_fd=folder)
                _set_mode(name, folder, step.old)
            case "set_mode" if now == step.new:
                _set_mode(name, folder, step.old)


def _open_folder(name: str, parent: int | None = None) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def _set_mode(name: str, folder: int, stamp: Stamp | None) -> None:
    assert stamp
    descriptor = _open_folder(name, folder)
    try:
        os.fchmod(descriptor, stat.S_IMODE(stamp.mode))
    finally:
        os.close(descriptor)


@contextmanager
def _folder_of(path: str, workspace: str) -> Iterator[tuple[int, str]]:
    """Open the folder that holds `path` name by name, so that no symlink can lead out of the workspace."""
    *folders, name = path.split("/")
    descriptor = _open_folder(workspace)
    try:
        for folder in folders:
            inner = _open_folder(folder, descriptor)
            os.close(descriptor)
            descriptor = inner
        yield descriptor, name
    finally:
        os.close(descriptor)
