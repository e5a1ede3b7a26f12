"""Where `specproxy exec` finds the proxies on its workspace.

Each listens on a socket named for its workspace, itself and its nearest ancestors. The folder is fixed,
because a socket's path must be short, and a shell and a server need not agree on `TMPDIR`.
"""

import os
import zlib
from pathlib import Path

ANCESTORS_NAMED = 4


def socket_folder() -> str:
    return f"/tmp/specproxy-exec-{os.getuid()}"


def place_name(state: Path, workspace: str) -> str:
    """How the names of the sockets for this state folder and workspace begin.

    A chance collision is harmless: a proxy declines a command from outside its workspace.
    """
    return f"{zlib.crc32(os.fsencode(f'{os.path.realpath(state)} {workspace}')):08x}"


def lineage() -> list[str]:
    """The ids of this process and its ancestors, the nearest first."""
    import psutil

    return [str(os.getpid()), *(str(parent.pid) for parent in psutil.Process().parents())]


def nearest_first(names: list[str]) -> list[str]:
    """Sort sockets' names by how near their proxy is to this process in the tree of processes.

    With two clients on one workspace, a command belongs to the one that hears of its edits: its own.
    """
    if len({name.split("-", 2)[2] for name in names}) <= 1:
        return sorted(names)
    ours = lineage()

    def distance(name: str) -> int:
        return min((ours.index(pid) for pid in name.split("-")[1:] if pid in ours), default=len(ours))

    return sorted(sorted(names), key=distance)
