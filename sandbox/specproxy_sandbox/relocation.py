"""Mapping paths in text and files, for a fork that is not mounted at the workspace's path."""

import os
import re
import stat
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from specproxy_sandbox.errors import RunRefused
from specproxy_sandbox.paths import folders_above, remove_symlinks_in, within

# Files that would lead a run back to the workspace: editable installs, scripts' first lines, git's pointers.
_POINTER = re.compile(
    r"(\.pth|\.egg-link|/__editable__[^/]*\.py|/direct_url\.json|/\.?bin/[^/]+"
    r"|/\.git|/\.git/(.+/)?(config|config\.worktree|gitdir))$"
)
# pytest keeps a test's path in its bytecode, and would print the workspace's as a foreign one.
_PYTEST_BYTECODE = re.compile(r"-pytest-[^/]*\.pyc$")
# A script or a pointer is never larger than this; a binary in bin/ often is.
_MAX_POINTER_BYTES = 1_000_000
_CHUNK_BYTES = 1 << 20
# A folder with more entries, such as a crowded /tmp, is not imitated. A run that looks there is refused.
MAX_NEIGHBOURS = 1000


class Relocation:
    """Maps the workspace's paths to the fork's (inward) and back (outward)."""

    def __init__(
        self, prefix: str, trees: Sequence[str], aliases: Mapping[str, str], *, has_neighbours: bool
    ) -> None:
        """The fork of a path in `trees` lies at `prefix + path`. `aliases` are other names of such paths.

        With `has_neighbours`, a relative path that leaves the fork leads where it does from the workspace.
        """
        self._has_neighbours = has_neighbours
        self._prefix = prefix
        self._trees = trees
        self._above = sorted(folders_above(trees))
        self._fork_id = max(re.split(r"\W", os.path.basename(os.path.dirname(prefix))), key=len)
        """A part of the fork's path that no quoting or escaping changes."""
        self._others: dict[str, str] = {}
        # In a `file:` URL, as an editable install's note has one, spaces and the like are escaped.
        spellings = (name for tree in trees for name in (tree, quote(os.fsencode(tree), "/!$&'()*+,;=:@")))
        self._real = {**{name: name for name in spellings}, **aliases}
        names = "|".join(map(re.escape, sorted([prefix, *self._real], key=len, reverse=True)))
        self._names = re.compile(rf"(?:(?<![\w.~-])|(?<=\B-[A-Za-z]))(?:{names})(?![\w-]|\.\w)")

    def inward(self, text: str) -> str:
        """The text with the workspace's paths replaced by the fork's."""
        return self._names.sub(lambda found: self._prefix + self._real.get(found[0], ""), text)

    def outward(self, text: str) -> str:
        """The text with the fork's paths replaced by the workspace's."""
        for private, real in self._others.items():
            text = text.replace(private, real)
        return text.replace(self._prefix + "/", "/")

    def add(self, private: str, real: str) -> None:
        """Another private folder that the run is given in place of a real one. It is only mapped outward."""
        self._others[private] = real

    def link_neighbours(self) -> list[str]:
        """Put symlinks in the folders above the fork, so that `../other` leads where it really does.

        Without `has_neighbours` there are none, as an unobserved run could write through them. Returns the
        folders.
        """
        if self._has_neighbours:
            for folder in self._above:
                with suppress(OSError):
                    self._link_entries_of(folder)
        return [self._prefix + folder for folder in self._above]

    def _link_entries_of(self, folder: str) -> None:
        names = set(os.listdir(folder or "/"))
        if len(names) <= MAX_NEIGHBOURS:
            for name in names.difference(os.listdir(self._prefix + folder)):
                os.symlink(f"{folder}/{name}", f"{self._prefix}{folder}/{name}")

    def unlink_neighbours(self) -> None:
        """Remove those symlinks. A backup that followed them would take in the whole machine."""
        # From the top, so that no path leads through a symlink.
        remove_symlinks_in(self._prefix + folder for folder in self._above)

    def copies(self, path: str) -> bool:
        """Whether this file is copied into the fork."""
        return not _PYTEST_BYTECODE.search(path)

    def promotes(self, path: str) -> bool:
        """Whether this path is promoted. Some caches are not: they hold the fork's path, and are remade."""
        return not any(f"/{cache}/" in f"{path}/" for cache in ("__pycache__", ".ruff_cache", ".mypy_cache"))

    def link_inward(self, link: str, target: str) -> str:
        """The target for the fork's copy of a symlink."""
        if os.path.isabs(target):
            return self.inward(target)
        reached = os.path.normpath(os.path.join(os.path.dirname(link), target))
        return target if self._has_neighbours or within(reached, *self._trees) else reached

    def file_inward(self, path: str) -> None:
        """Map the paths in the fork's fresh copy of `path`, if it could lead a run back to the workspace."""
        copy = self._prefix + path
        if _POINTER.search(path) and os.path.getsize(copy) <= _MAX_POINTER_BYTES:
            content = Path(copy).read_bytes()
            if b"\0" not in content:
                _rewrite(copy, os.fsencode(self.inward(os.fsdecode(content))))

    def file_outward(self, path: str, staged: str) -> None:
        """Map the paths in `staged`, the copy of the fork's `path` that is about to be promoted.

        Raises:
            RunRefused: a binary file holds the fork's path.
        """
        if self.needs_mapping(path, staged):
            _rewrite(staged, os.fsencode(self.outward(os.fsdecode(Path(staged).read_bytes()))))

    def needs_mapping(self, path: str, copy: str) -> bool:
        """Whether `copy`, the run's `path`, holds a private path. Raises as `file_outward` does."""
        if not _holds(copy, *map(os.fsencode, (self._fork_id, *self._others))):
            return False
        if _holds(copy, b"\0"):
            raise RunRefused(f"the binary file {path} holds the fork's path; use the bubblewrap back end")
        self.require_mapped(self.outward(os.fsdecode(Path(copy).read_bytes())), path)
        return True

    def require_mapped(self, text: str, name: str) -> None:
        """Raises RunRefused if `outward` has left the fork's path in this text, as it was escaped or cut."""
        if self._fork_id in text:
            raise RunRefused(f"{name} holds the fork's path in another spelling; use the bubblewrap back end")


def _holds(file: str, *wanted: bytes) -> bool:
    """Whether the file holds any of these."""
    with open(file, "rb") as stream:
        tail = b""
        while chunk := stream.read(_CHUNK_BYTES):
            block = tail + chunk
            if any(text in block for text in wanted):
                return True
            tail = chunk[-max(map(len, wanted)) :]
    return False


def _rewrite(file: str, content: bytes) -> None:
    old = os.stat(file)
    os.chmod(file, stat.S_IRUSR | stat.S_IWUSR)
    Path(file).write_bytes(content)
    os.chmod(file, old.st_mode)
    os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))
