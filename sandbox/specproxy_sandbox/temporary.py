"""What a run leaves in its private temporary folders. It goes to the real ones, or the run is refused."""

import glob
import os
import shutil
import stat
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from specproxy_sandbox.errors import RunRefused
from specproxy_sandbox.observing.harmless import is_throwaway
from specproxy_sandbox.paths import ancestors, outermost, remove
from specproxy_sandbox.promotion import copy_out
from specproxy_sandbox.relocation import Relocation
from specproxy_sandbox.snapshot import Listings, Snapshot, differences


@dataclass(frozen=True, slots=True)
class _Throwaway:
    """A `Snapshot`'s `skipped`, for the caches in one private folder."""

    folder: str
    private: str
    scaffold: Container[str]

    def __contains__(self, path: object) -> bool:
        relative = str(path)[len(self.private) + 1 :]
        return bool(is_throwaway(relative)) and f"{self.folder}/{relative}" not in self.scaffold


class Leftovers:
    """Finds the files and folders that a run has left where it took itself to be in `/tmp`."""

    def __init__(self, folders: Mapping[str, str], mounted: Sequence[str]) -> None:
        """`folders` has each real folder's private one. The sandbox itself makes the way to `mounted`."""
        self._folders = folders
        self._scaffold = {folder for path in mounted for folder in (path, *ancestors(path))}
        self._before: dict[str, Listings] = {}
        self._found: dict[str, str] = {}

    def note_state(self) -> None:
        """What is there now belongs to an idle server."""
        self._before = {real: self._scan(real) for real in self._folders}

    def collect(self) -> None:
        """Raises RunRefused if the run has left something that cannot be added to the real folder."""
        self._found = {}
        for folder, private in self._folders.items():
            changed = differences(self._before.get(folder, {}), self._scan(folder))
            throwaway = _Throwaway(folder, private, self._scaffold)
            left = (path for path, _, new in changed if new and path not in throwaway)
            reals = (folder + path[len(private) :] for path in left if path != private)
            for real in outermost(path for path in reals if path not in self._scaffold):
                if os.path.lexists(real) or not os.path.isdir(os.path.dirname(real)):
                    raise RunRefused(f"the run wrote {real}, in a folder that is private to the sandbox")
                self._found[real] = private + real[len(folder) :]

    def lost_folder_in(self, report: str) -> str | None:
        """A `tmp_path` of pytest that the report names. The agent would look for it in vain."""
        for folder, private in self._folders.items():
            for path in glob.glob("pytest-of-*/pytest-[0-9]*/*", root_dir=private):
                if path in report and f"{folder}/{path}" not in self._scaffold:
                    return f"{folder}/{path}"
        return None

    @contextmanager
    def promoting(self, relocation: Relocation | None) -> Iterator[None]:
        """Copy the leftovers to the real folders, and take them back if the block fails."""
        made: list[str] = []
        try:
            for real, private in self._found.items():
                _copy(private, real, relocation, made)
            yield
        except BaseException:
            for path in outermost(made):
                remove(path)
            raise

    def _scan(self, folder: str) -> Listings:
        private = self._folders[folder]
        return Snapshot(skipped=_Throwaway(folder, private, self._scaffold)).scan(private).listings


def _copy(source: str, target: str, relocation: Relocation | None, made: list[str]) -> None:
    """Copy a tree, and add each new path to `made`. Fails where `target` exists: it may be a symlink."""
    mode = os.lstat(source).st_mode
    if stat.S_ISDIR(mode):
        os.mkdir(target, stat.S_IRWXU)
        made.append(target)
        for name in os.listdir(source):
            _copy(f"{source}/{name}", f"{target}/{name}", relocation, made)
        shutil.copystat(source, target)
    elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        if stat.S_ISREG(mode):
            os.close(os.open(target, os.O_CREAT | os.O_EXCL, stat.S_IRUSR | stat.S_IWUSR))
            made.append(target)
        copy_out(source, target, target, relocation)
        made.append(target)
