"""The state folder, which holds the store, logins and forks, and how files are kept private."""

import os
import stat
import sys
from pathlib import Path


def state_dir(given: str | os.PathLike[str] | None = None) -> Path:
    """The folder named by the flag, by `SPECPROXY_STATE_DIR`, or by the platform's convention."""
    if chosen := given or os.environ.get("SPECPROXY_STATE_DIR"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_state_path("specproxy", appauthor=False)


def private_dir(root: Path, *parts: str) -> Path:
    """Create `root` and the folders `parts` below it, for their owner alone, and return the last."""
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    for part in parts:
        root /= part
        root.mkdir(mode=0o700, exist_ok=True)
    return root


def private_opener(path: str, flags: int) -> int:
    """An `opener` for `open`, which makes a new file readable by its owner alone."""
    return os.open(path, flags, 0o600)


def pause_file(state: Path) -> Path:
    """The file that `specproxy pause` creates. While it exists, proxies on this state folder only relay."""
    return state / "paused"


def is_private(folder: str) -> bool:
    """Whether this is a real folder that only this user can enter."""
    if sys.platform == "win32":
        raise NotImplementedError
    found = os.lstat(folder)
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o077


def make_private(folder: str) -> None:
    """Make a folder that only this user can enter. Raises PermissionError if another kind is there."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    if not is_private(folder):
        raise PermissionError(f"{folder} is not private")
