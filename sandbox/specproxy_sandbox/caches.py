"""The caches of package managers and build tools, and their entries. A run has a private view of each.

The tracer imports this module, so it must stay quick to import.
"""

import os
import re
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress

from specproxy_sandbox.view import names_in, status_of

JEST_CACHE = r"jest_[0-9a-z]{1,4}"
"""The name of Jest's cache in a temporary folder. It ends in the user's id."""
# Go's linters have the same form. An index entry ends in `-a`, and the data that it names in `-d`.
_GO_ENTRY = r"/[0-9a-f]{2}/[0-9a-f]{64}-(a|d|d/[^/]+)$"
_GO_TEST_LOG = b"# test log\n"
_JEST_ENTRY = r"/jest-transform-cache-.*_[0-9a-f]{32}(\.map)?$"
_NPM_LOG = r"/_logs/[^/]+\.log$"

stands_alone = re.compile(f"{_GO_ENTRY}|{_JEST_ENTRY}|{_NPM_LOG}").search
"""Whether a file in a cache needs none of its tool's other bookkeeping, so that it can be carried over."""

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
    """This user's caches in a temporary folder."""
    found = [f"{folder}/{name}" for name in names_in(folder) or () if re.fullmatch(JEST_CACHE, name)]
    return list(filter(_is_own_folder, found))


def _is_own_folder(path: str) -> bool:
    found = status_of(path)
    return found is not None and stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid()


def installed_in(caches: Mapping[str, str]) -> list[str]:
    """The folders in these caches that hold installed programs. A write there must not be lost in silence."""
    return [f"{caches['CARGO_HOME']}/bin"] if "CARGO_HOME" in caches else []


def is_named_by_hash(entry: str) -> bool:
    """Whether an entry that stands alone has a name that depends on the project's path. Only logs do not."""
    return not entry.endswith(".log")


def is_go_index(entry: str) -> bool:
    """Whether an entry that stands alone belongs to Go's index."""
    return entry.endswith("-a")


def indexes_go_test_result(entry: str) -> bool:
    """Whether this entry of Go's index, `v1 ACTION OUTPUT SIZE TIME`, names the log of a package's tests."""
    cache = os.path.dirname(os.path.dirname(entry))
    with suppress(OSError, IndexError, ValueError), open(entry) as index:
        output = index.read().split()[2]
        with open(f"{cache}/{output[:2]}/{output}-d", "rb") as data:
            return data.read(len(_GO_TEST_LOG)) == _GO_TEST_LOG
    return False
