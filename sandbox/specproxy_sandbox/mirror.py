"""Makes chosen paths of a fork equal to the workspace's, with their modes and times."""

import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from specproxy_sandbox.paths import remove
from specproxy_sandbox.relocation import Relocation
from specproxy_sandbox.snapshot import Snapshot, Stamp, is_folder

_BLOCK_BYTES = 512
_CHUNK_BYTES = 1 << 16


def mirror(
    paths: Sequence[str], source: Snapshot, copy: Snapshot, relocation: Relocation | None
) -> list[str]:
    """Copy or remove `paths`, which are sorted. Returns those that changed meanwhile and need another try.

    All removals come before any creation, and go by what `copy` saw. So no step passes through a symlink,
    whether a run left it or this function has just made it.
    """
    folders = touched_folders(paths, source)
    for folder in {*folders, *map(os.path.dirname, paths)}:
        held = copy.stamp(folder)
        if held and is_folder(held) and ~held.mode & stat.S_IRWXU:
            os.chmod(copy.prefix + folder, stat.S_IRWXU)
    for path in reversed(paths):
        held = copy.stamp(path)
        if held and not (is_folder(held) and is_folder(source.stamp(path)) and path not in copy.unreadable):
            remove(copy.prefix + path)
    unsynced = []
    for path in paths:
        wanted = source.stamp(path)
        if wanted and not _create(path, wanted, copy.prefix, relocation):
            unsynced.append(path)
    for folder in reversed(folders):
        with suppress(FileNotFoundError):
            shutil.copystat(folder, copy.prefix + folder)
    return unsynced


def touched_folders(paths: Sequence[str], source: Snapshot) -> list[str]:
    """The folders in `source` that are among `paths`, or directly hold one of them."""
    return sorted({*paths, *map(os.path.dirname, paths)} & source.listings.keys())


def _create(path: str, wanted: Stamp, prefix: str, relocation: Relocation | None) -> bool:
    """Copy one path into the fork, and return whether it still has the `wanted` stamp."""
    try:
        if stat.S_ISDIR(wanted.mode):
            os.makedirs(prefix + path, exist_ok=True)
        elif stat.S_ISLNK(wanted.mode):
            target = os.readlink(path)
            os.symlink(relocation.link_inward(path, target) if relocation else target, prefix + path)
            os.utime(prefix + path, ns=(wanted.modified, wanted.modified), follow_symlinks=False)
        elif stat.S_ISREG(wanted.mode) and (not relocation or relocation.copies(path)):
            _copy_in(path, prefix + path, relocation)
        elif stat.S_ISSOCK(wanted.mode) or stat.S_ISFIFO(wanted.mode):
            # Nobody is at its other end. It is there so that a listing of the folder is the same.
            with suppress(PermissionError):
                os.mknod(prefix + path, wanted.mode)
    except OSError:
        if Stamp.at(path) == wanted:
            raise
    return Stamp.at(path) == wanted


def _copy_in(path: str, destination: str, relocation: Relocation | None) -> None:
    if not os.access(path, os.R_OK):
        Path(destination).touch(mode=0)
        return
    copy_file(path, destination)
    if relocation and not os.path.islink(destination):
        relocation.file_inward(path)


def copy_file(source: str, destination: str) -> None:
    """Copy a file with its mode and times. A sparse file stays sparse."""
    found = os.lstat(source)
    if not stat.S_ISREG(found.st_mode) or found.st_blocks * _BLOCK_BYTES >= found.st_size:
        shutil.copy2(source, destination, follow_symlinks=False)
        return
    with open(source, "rb") as reading, open(destination, "wb") as writing:
        while chunk := reading.read(_CHUNK_BYTES):
            if chunk == bytes(len(chunk)):
                writing.seek(len(chunk), os.SEEK_CUR)
            else:
                writing.write(chunk)
        writing.truncate()
    shutil.copystat(source, destination)
