"""Absolute paths as plain text: a fork handles too many of them to build a `Path` for each."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

NOT_FILES = ("/dev", "/proc", "/sys")


def within(path: str, *folders: str) -> bool:
    """Whether `path` is one of `folders`, or lies below one."""
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


def ancestors(path: str) -> Iterator[str]:
    """The folders above `path`, nearest first, without the root of the file system."""
    while path := path.rpartition("/")[0]:
        yield path


def folders_above(trees: Iterable[str]) -> set[str]:
    """Every folder on the way to these trees. The root of the file system is the empty path."""
    return {"", *(folder for tree in trees for folder in ancestors(tree))}


def outermost(paths: Iterable[str]) -> list[str]:
    """The paths that lie below no other of them, sorted."""
    distinct = set(paths)
    return sorted(path for path in distinct if distinct.isdisjoint(ancestors(path)))


def configured_path(folder: str, written: str) -> str:
    """The absolute form of a path in the config, which may start with `~` or be relative to `folder`.

    Its symlinks are kept, unless a `..` follows one.
    """
    joined = os.path.join(folder, os.path.expanduser(written))
    plain = os.path.abspath(joined)
    real = os.path.realpath(joined)
    return plain if os.path.realpath(plain) == real else real


def links_in_proc(pids: Iterable[int]) -> Iterator[tuple[str, str]]:
    """The processes' links in /proc, `cwd` and `fd/N`, each with its target. Only Linux has any."""
    for pid in pids:
        names = ["cwd"]
        with suppress(OSError):
            names += [f"fd/{number}" for number in os.listdir(f"/proc/{pid}/fd")]
        for name in names:
            with suppress(OSError):
                yield name, os.readlink(f"/proc/{pid}/{name}")


def remove(path: str) -> None:
    """Remove whatever is at `path`, read-only folders too, and follow no symlink."""
    with suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            os.unlink(path)
            return
        os.chmod(path, stat.S_IRWXU)
        for folder, children, _ in os.walk(path):
            for child in (os.path.join(folder, name) for name in children):
                if not os.path.islink(child):
                    os.chmod(child, stat.S_IRWXU)
        shutil.rmtree(path)


def remove_symlinks_in(folders: Iterable[str]) -> None:
    """Remove the symlinks that lie directly in these folders."""
    for folder in folders:
        with suppress(FileNotFoundError, NotADirectoryError):
            for entry in list(os.scandir(folder)):
                with suppress(FileNotFoundError):
                    if entry.is_symlink():
                        os.unlink(entry.path)
