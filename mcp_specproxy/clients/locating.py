"""Finding what any client's files and flags depend on: the home folder, the repository, and its process."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

# `wrap` reads a client's settings before it starts its server, and psutil is slow to import.
if TYPE_CHECKING:
    import psutil

# Launchers such as `uvx` or a shell may stand between the client and its server.
ANCESTORS_SEARCHED = 3


def home_folder(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or Path.home())


def checkout_of(folder: Path) -> Path | None:
    """The root of the git checkout that holds this folder."""
    return next((above for above in (folder, *folder.parents) if (above / ".git").exists()), None)


def repository_of(folder: Path) -> Path:
    """The main checkout of the folder's git repository, which its worktrees share; or else the folder."""
    checkout = checkout_of(folder) or folder
    try:
        private = checkout / (checkout / ".git").read_text("utf-8").removeprefix("gitdir:").strip()
        common = (private / (private / "commondir").read_text("utf-8").strip()).resolve()
    except (OSError, ValueError):
        return checkout
    return common.parent if common.name == ".git" else common


def find_ancestor(is_client: Callable[["psutil.Process"], bool]) -> "psutil.Process | None":
    """The nearest of this process's ancestors that `is_client` accepts."""
    import psutil

    with suppress(psutil.Error):
        return next(filter(is_client, psutil.Process().parents()[:ANCESTORS_SEARCHED]), None)
    return None
