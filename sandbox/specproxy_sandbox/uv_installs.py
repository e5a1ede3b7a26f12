"""What a fork must know of uv, which rebuilds a project whose files have other times than at its install.

uv notes the latest change time of the project's build files, and when its `src` folder was made. No copy can
keep those times. So where the note fits the workspace, the fork gets one that fits the fork.
"""

import ctypes
import json
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from specproxy_sandbox.snapshot import Snapshot

_NOTE = "uv_cache.json"
_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_STATX_BTIME = 0x800
_STATX_BYTES = 256
_BTIME_OFFSET = 80


def adjust_notes(files: Snapshot, prefix: str) -> Iterator[str]:
    """Rewrite the notes in a synced fork, and yield the folders that have changed."""
    for folder in files.listings:
        if folder.endswith(".dist-info") and files.stamp(f"{folder}/direct_url.json"):
            # Without the adjustment uv only builds again, so a note of another shape is left as it is.
            with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
                note = _for_the_fork(folder, prefix)
                copy = Path(f"{prefix}{folder}/{_NOTE}")
                if not copy.is_symlink() and note != json.loads(copy.read_bytes()):
                    copy.write_text(json.dumps(note))
                    yield folder


def _for_the_fork(folder: str, prefix: str) -> Any:
    note = json.loads(Path(folder, _NOTE).read_bytes())
    project = unquote(urlsplit(json.loads(Path(folder, "direct_url.json").read_bytes())["url"]).path)

    def moved(noted: object, time_of: Callable[[str], int], path: str) -> object:
        return _as_noted(time_of(prefix + path)) if noted == _as_noted(time_of(path)) else noted

    note["timestamp"] = moved(note["timestamp"], _last_change, project)
    for name, noted in note.get("directories", {}).items():
        if noted:
            note["directories"][name] = moved(noted, _birth, f"{project}/{name}")
    return note


def _as_noted(nanoseconds: int) -> dict[str, int]:
    return {"secs_since_epoch": nanoseconds // 10**9, "nanos_since_epoch": nanoseconds % 10**9}


def _last_change(project: str) -> int:
    paths = (f"{project}/{name}" for name in _BUILD_FILES)
    return max(os.stat(path).st_ctime_ns for path in paths if os.path.isfile(path))


def _birth(path: str) -> int:
    """When the path was made, in nanoseconds. Python has no call for this on Linux."""
    found = ctypes.create_string_buffer(_STATX_BYTES)
    ctypes.CDLL(None).statx(-1, os.fsencode(path), 0, _STATX_BTIME, found)
    seconds, nanoseconds = struct.unpack_from("=qI", found, _BTIME_OFFSET)
    return int(seconds * 10**9 + nanoseconds)
