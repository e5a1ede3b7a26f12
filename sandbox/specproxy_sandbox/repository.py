"""What a fork must know of git. It copies the repository, so that its refs and stash are its own."""

import hashlib
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from specproxy_sandbox.paths import ancestors

# Reading an index takes milliseconds, and hashing a large work tree some seconds.
GIT_TIMEOUT = 120
# The user's hooks and file monitor must not learn of a fork.
_NO_HOOKS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false")


def top_level(folder: str) -> str:
    """The work tree that `folder` is part of, or else `folder`. A repository of dotfiles does not count."""
    home = os.path.realpath(Path.home())
    above = (path for path in (folder, *ancestors(folder)) if path != home)
    return next((path for path in above if os.path.lexists(f"{path}/.git")), folder)


def git_folders(work_tree: str) -> list[str]:
    """The folder with this work tree's index, then the one that it shares with other work trees, if any."""
    own = _named_in(f"{work_tree}/.git", "gitdir: ") or os.path.realpath(f"{work_tree}/.git")
    shared = _named_in(f"{own}/commondir", "")
    return [folder for folder in (own, shared) if folder and os.path.isfile(f"{folder}/HEAD")]


def _named_in(file: str, label: str) -> str | None:
    if not os.path.isfile(file):
        return None
    target = os.fsdecode(Path(file).read_bytes()).strip().removeprefix(label)
    return os.path.realpath(os.path.join(os.path.dirname(file), target))


def is_git_state(path: str) -> bool:
    """Whether `path` is a `.git`, or lies in one."""
    return "/.git/" in f"{path}/"


def staged(index: str) -> bytes | None:
    """A digest of an index without its cached file times, which a mere `git status` rewrites."""
    listed = _git(os.path.dirname(index), os.path.dirname(index), "ls-files", "--stage", "-v", "-z")
    return None if listed is None else hashlib.sha256(listed).digest()


def refresh(index: str, work_tree: str) -> None:
    """Update a copied index with the new inodes, or git's plumbing would report every file as changed."""
    _git(os.path.dirname(index), work_tree, "update-index", "-q", "--ignore-submodules", "--refresh")


def ignored(work_tree: str, paths: Iterable[str]) -> set[str]:
    """Those of these absolute paths that git ignores."""
    asked = b"".join(os.fsencode(path) + b"\0" for path in paths if path.startswith(work_tree + "/"))
    folders = git_folders(work_tree) if asked else []
    if not folders:
        return set()
    found = _git(folders[0], work_tree, "check-ignore", "--no-index", "--stdin", "-z", given=asked)
    return set(os.fsdecode(found or b"").split("\0"))


def _git(folder: str, work_tree: str, *arguments: str, given: bytes = b"") -> bytes | None:
    try:
        return subprocess.run(
            ["git", *_NO_HOOKS, f"--git-dir={folder}", f"--work-tree={work_tree}", *arguments],
            cwd=work_tree,
            env={name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
            input=given,
            capture_output=True,
            timeout=GIT_TIMEOUT,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
