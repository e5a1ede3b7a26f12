"""The usual caches of package managers and build tools. A run has a private view of each."""

import glob
import os
import re
import stat
import sys
from collections.abc import Mapping

from specproxy_sandbox.observing.view import status_of

JEST_CACHE = re.compile(r"jest_[0-9a-z]{1,4}")

# The variable that moves each, and where it is otherwise. None means that it lies in the user's cache folder.
_CACHES = {
    "XDG_CACHE_HOME": "Library/Caches" if sys.platform == "darwin" else ".cache",
    "UV_CACHE_DIR": None,
    "PIP_CACHE_DIR": None,
    "GOCACHE": None,
    "GOMODCACHE": "go/pkg/mod",
    "npm_config_cache": ".npm",
    "NPM_CONFIG_CACHE": None,
    "npm_config_store_dir": ".local/share/pnpm/store",
    "BUN_INSTALL_CACHE_DIR": ".bun/install/cache",
    "CARGO_HOME": ".cargo",
    "GRADLE_USER_HOME": ".gradle",
}


def usual_caches(env: Mapping[str, str]) -> dict[str, str]:
    """The caches that exist for a command with this environment, each by the variable that can move it."""
    home = env.get("HOME") or os.path.expanduser("~")
    found = {}
    for variable, usual in _CACHES.items():
        folder = env.get(variable) or (usual and os.path.join(home, usual))
        if folder and os.path.isabs(folder) and os.path.isdir(folder):
            found[variable] = os.path.realpath(folder)
    return found


def caches_in_temporary(folder: str) -> list[str]:
    """This user's caches in a temporary folder. Jest names its own after the user's id."""
    found = glob.glob(f"{glob.escape(folder)}/jest_*")
    return [path for path in found if JEST_CACHE.fullmatch(os.path.basename(path)) and _is_own_folder(path)]


def _is_own_folder(path: str) -> bool:
    found = status_of(path)
    return found is not None and stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid()


def installed_in(caches: Mapping[str, str]) -> list[str]:
    """The folders in these caches that hold installed programs. A write there must not be lost in silence."""
    return [f"{caches['CARGO_HOME']}/bin"] if "CARGO_HOME" in caches else []
