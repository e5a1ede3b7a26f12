"""What each access to a file means for a run: what it now depends on, and whether it may go on.

The methods are called while the process waits, before the access. They raise `Unservable` to end the run.
"""

import os
import re
import stat
from collections import Counter
from collections.abc import Callable

from specproxy_sandbox.caches import stands_alone
from specproxy_sandbox.observing.harmless import is_bytecode, is_own_once_made, program_of
from specproxy_sandbox.observing.lookup import Found, Lookup
from specproxy_sandbox.view import Unservable, status_of

# Other programs take a folder's `stat` to learn that it is one. These also use its modification time.
_USE_FOLDER_TIMES = frozenset({"make", "gmake", "ninja", "cargo", "find", "stat", "tar", "rsync"})
# pytest looks for these below every entry of a folder that it walks, and then asks if the entry is a folder.
_SIGNS_OF_A_WALK = ("/pyvenv.cfg", "/bin")
_BUN = ("bun", "bun.exe", "bunx", "bunx.exe")
_BUN_LOOKS_FOR = ("package.json", "tsconfig.json", "jsconfig.json", "bunfig.toml", "node_modules")
# One gets the names of a small folder, and one its end.
_CALLS_PER_LISTING = 2
_PRIVATE = ("fork", "temporary", "cache")
_CHANNELS = (stat.S_IFIFO, stat.S_IFCHR, stat.S_IFBLK)
_FIRST_LINE_BYTES = 256
_MAX_INTERPRETERS = 5


class Files:
    """Records one run's accesses to files. Paths are absolute, as the run sees them."""

    def __init__(self, lookup: Lookup, record: Callable[..., None]) -> None:
        self._lookup = lookup
        self._record = record
        self._walked: dict[int, str] = {}
        self._unmet: set[str] = set()
        self._caches: dict[str, int] = {}
        self._listings: Counter[tuple[int, str]] = Counter()

    def look(self, pid: int, path: str, follow: bool) -> Found | None:
        """Learning only whether something is there, and its type and mode."""
        if found := self._lookup.find(pid, path, follow):
            self._lookup.depend(found, "mode")
        return found

    def stat(self, pid: int, path: str, follow: bool) -> None:
        """A file's size and times count as read, as they do for `make`; but not while pytest walks past."""
        if (path, follow) in self._lookup.settled:
            return
        walked = self._walked.get(pid)
        found = self._lookup.find(pid, path, follow)
        if not found:
            if path.endswith(_SIGNS_OF_A_WALK):
                self._walked[pid] = path.rpartition("/")[0]
            return
        self._walked.pop(pid, None)
        if path == walked:
            self._lookup.depend(found, "mode")
        elif found.is_folder and found.kind == "fork":
            uses_time = not path.endswith("/.") and program_of(pid) in _USE_FOLDER_TIMES
            self._lookup.depend(found, "time" if uses_time else "mode")
        else:
            self._lookup.depend(found, "mode" if found.is_folder else "stamp")
            self._lookup.settle(path, follow, found)

    def may_write(self, pid: int, path: str, follow: bool) -> None:
        """The run asks whether it could write there. A read-only mount would give it the wrong answer."""
        found = self.look(pid, path, follow)
        if found and found.counts and found.kind == "host" and not is_bytecode(found.real):
            here = self._lookup.root + (f"{found.seen}/" if found.is_folder else found.seen)
            if os.access(found.real or "/", os.W_OK) and not os.access(here, os.W_OK):
                raise Unservable(f"the run asked if it may write {found.real}; see `writable`")

    def read(self, pid: int, path: str, follow: bool) -> Found | None:
        if found := self._lookup.find(pid, path, follow):
            self._lookup.depend(found, "mode" if found.is_folder else "stamp")
            self._refuse_channel(found)
        return found

    def list(self, pid: int, path: str, follow: bool) -> None:
        found = self._lookup.find(pid, path, follow)
        if not found:
            return
        if found.seen == "/proc":
            self._lookup.processes.list(pid)
        if found.kind in ("temporary", "shared", "above") and self._is_bun_starting(pid, found.seen):
            for name in _BUN_LOOKS_FOR:
                self.look(pid, f"{found.seen}/{name}", True)
        else:
            self._lookup.depend(found, "names")

    def _is_bun_starting(self, pid: int, folder: str) -> bool:
        """Bun lists each folder above its own once, to look for a few names. `/tmp` may be such a folder."""
        self._listings[pid, folder] += 1
        is_above = os.readlink(f"/proc/{pid}/cwd").startswith(f"{folder}/")
        return is_above and self._listings[pid, folder] <= _CALLS_PER_LISTING and program_of(pid) in _BUN

    def execute(self, pid: int, path: str, follow: bool, depth: int = 0) -> None:
        """The kernel reads a script's interpreter by itself, with no further system call."""
        found = self.read(pid, path, follow)
        if not found or not found.status or not stat.S_ISREG(found.status.st_mode):
            return
        if found.status.st_mode & stat.S_ISUID and found.status.st_uid != os.geteuid():
            raise Unservable(f"the run starts {found.real}, which changes the user")
        try:
            with open(self._lookup.root + found.seen, "rb") as file:
                line = file.readline(_FIRST_LINE_BYTES)
        except OSError:
            return
        words = line[2:].split()
        if line.startswith(b"#!") and words and depth < _MAX_INTERPRETERS:
            interpreter = os.path.join(os.readlink(f"/proc/{pid}/cwd"), os.fsdecode(words[0]))
            self.execute(pid, interpreter, True, depth + 1)

    def write(self, pid: int, path: str, follow: bool) -> None:
        """Opening a file to write, which makes it if it is missing."""
        found = self._lookup.find(pid, path, follow)
        if found and not self._takes_as_own(found):
            self._refuse_channel(found)
            self._change(found, "changed" if found.status else "made")

    def write_unnamed(self, pid: int, folder: str, follow: bool) -> None:
        found = self.look(pid, folder, follow)
        if found and found.counts and found.kind != "shared" and found.seen != "/dev/shm":
            self._require_private(found)

    def alter(self, pid: int, path: str, follow: bool, *, opens: bool = False) -> None:
        """Changing a file that must exist: its content, length, mode, owner or times."""
        found = self._lookup.find(pid, path, follow)
        if found and found.status:
            if opens:
                self._refuse_channel(found)
            self._change(found, "changed")
        elif found:
            self._lookup.depend(found, "mode")

    def make(self, pid: int, path: str, follow: bool = False, mode: int = 0o777) -> Found | None:
        """Making something where nothing may be yet."""
        found = self._lookup.find(pid, path.rstrip("/"), False)
        if not found or self._takes_as_own(found):
            return found
        if found.status:
            self._lookup.depend(found, "mode")
            return found
        # `mkstemp` and `mkdtemp` make a random name for the owner alone. No real command needs it.
        is_unique = not mode & 0o077 or found.seen.startswith(f"{found.place}/.tmp")
        is_in_real_tmp = found.kind == "shared" and os.path.dirname(found.seen) == found.place
        if is_in_real_tmp and is_unique and found.counts:
            self._lookup.made.add(found.seen)
            self._record("claim", found.real)
        self._change(found, "made")
        return found

    def make_symlink(self, pid: int, path: str, follow: bool) -> None:
        self.make(pid, path)
        self._lookup.paths_changed()

    def remove(self, pid: int, path: str, follow: bool) -> None:
        found = self._lookup.find(pid, path.rstrip("/"), False)
        if not found:
            return
        if found.is_folder:
            self._lookup.depend(found, "names")
        if found.status or not (self._is_private(found) or found.kind == "writable"):
            self._change(found, "replaced")
        else:
            self._lookup.depend(found, "mode")
        if found.status and not stat.S_ISREG(found.status.st_mode):
            self._lookup.paths_changed()

    def rename(self, pid: int, old: str, new: str, *, exchanges: bool) -> None:
        source = self._lookup.find(pid, old.rstrip("/"), False)
        target = self._lookup.find(pid, new.rstrip("/"), False)
        if not source or not source.status or not target:
            self.look(pid, old, False)
            return
        if target.is_folder and target.kind == "cache" and not exchanges:
            self._lookup.depend(target, "names")
            if os.listdir(self._lookup.root + target.seen):
                # This fails and changes nothing. It is how uv finds that its cache has an archive already.
                self._lookup.depend(source, "mode")
                self._compare_disks(source, target)
                return
        for found in (source, target):
            if found.is_folder and found.kind == "fork":
                self._lookup.depend(found, "tree")
            elif found.is_folder and found.counts and not self._lookup.is_made(found.seen):
                raise Unservable(f"the run moves the folder {found.real}")
        self._change(source, "moved")
        self._change(target, "moved" if exchanges else "replaced")
        self._compare_disks(source, target)
        if any(found.status and not stat.S_ISREG(found.status.st_mode) for found in (source, target)):
            self._lookup.paths_changed()

    def link(self, pid: int, old: str, new: str, follow: bool) -> None:
        source = self._lookup.find(pid, old, follow)
        if source and not source.status:
            self._lookup.depend(source, "mode")
            return
        if source:
            self._change(source, "linked")
        target = self.make(pid, new)
        if target and source and not target.status:
            self._compare_disks(source, target)

    def lock(self, pid: int, path: str, follow: bool) -> None:
        found = self._lookup.find(pid, path, follow)
        if not found or not found.counts:
            return
        if not self._is_private(found):
            raise Unservable(f"the run locks {found.real}, which a real command may need")
        if found.kind == "fork":
            self._record("lock", found.real)

    def _takes_as_own(self, found: Found) -> bool:
        """Let the run make this name, if it is one of `harmless.ONCE_MADE`, and say whether it is."""
        is_free = found.kind == "temporary" or (found.seen.startswith("/dev/shm/") and not found.status)
        if not (is_free and is_own_once_made(found.seen)):
            return False
        if found.kind != "temporary" and status_of(found.real):
            raise Unservable(f"the run shares {found.real} with another process")
        self._lookup.own.add(found.seen)
        return True

    def _note_cache_entry(self, found: Found) -> None:
        """Tell the proxy where to read it. An open folder keeps a private cache alive after the run's end."""
        if found.place not in self._caches:
            self._caches[found.place] = os.open(self._lookup.root + found.place, os.O_RDONLY)
        cache = f"/proc/{os.getpid()}/fd/{self._caches[found.place]}"
        self._record("cache entry", found.real, cache + found.seen.removeprefix(found.place))

    def _change(self, found: Found, how: str) -> None:
        """Record a change to a path, or end the run if the path is not the run's own."""
        if found.kind == "cache" and not found.status and stands_alone(found.real):
            self._note_cache_entry(found)
        # Python does without bytecode that it cannot write.
        if found.kind != "fork" and is_bytecode(found.real):
            self._record("forget", re.sub(r"(?<=\.pyc)\.\d+$", "", found.real))
        elif found.counts:
            self._require_private(found)
            if found.kind in ("temporary", "fork"):
                self._lookup.depend(found, "stamp")
        if found.kind == "fork":
            self._record("write", how, found.real)
        elif found.kind == "writable" or (found.kind == "cache" and not found.status):
            # What the run found there before its own write is no reason to run again.
            self._record("forget", found.real)
        if found.real in self._unmet:
            self._unmet.remove(found.real)
            self._record("met", found.real)
        if how in ("made", "replaced", "moved") or (found.kind != "fork" and not found.is_folder):
            self._lookup.made.add(found.seen)

    def _is_private(self, found: Found) -> bool:
        return found.kind in _PRIVATE or (found.kind == "shared" and self._lookup.is_made(found.seen))

    def _require_private(self, found: Found) -> None:
        if found.kind == "workspace":
            raise Unservable(f"the run left its fork to write {found.real}")
        if not self._is_private(found) and found.kind != "writable":
            raise Unservable(f"the run writes {found.real}, outside the workspace; see `writable`")

    def _refuse_channel(self, found: Found) -> None:
        """Someone else is at the other end of a pipe or a device that the run did not make."""
        is_channel = found.status and stat.S_IFMT(found.status.st_mode) in _CHANNELS
        if is_channel and found.counts and not self._lookup.is_made(found.seen):
            raise Unservable(f"the run opens {found.real}, which is a pipe or a device")

    def _compare_disks(self, source: Found, target: Found) -> None:
        """A rename or link fails between two mounts, and the sandbox's mounts are not the real ones.

        Most programs then copy the file. So the run is spoiled only if it never writes the target.
        """
        if source.place == target.place:
            return
        view = self._lookup.view
        places = [found.place or os.path.dirname(found.seen) for found in (source, target)]
        fails_here = view.namespaces or _on_two_disks(places)
        if fails_here != _on_two_disks([view.locate(place)[1] for place in places]):
            self._unmet.add(target.real)
            why = f"the run moves or links {source.real} to {target.real}, across the sandbox's mounts"
            self._record("unmet", target.real, why)


def _on_two_disks(folders: list[str]) -> bool:
    return len({found and found.st_dev for found in map(status_of, folders)}) > 1
