"""For probation: how the files of a run ahead differ from those of a real run of the same command."""

import filecmp
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from specproxy_sandbox import repository
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.observing.harmless import is_bytecode
from specproxy_sandbox.observing.record import AccessRecord
from specproxy_sandbox.paths import ancestors
from specproxy_sandbox.snapshot import Difference, is_file

_HEAD_BYTES = 8192
_CONTROL_BYTE = re.compile(rb"[\0-\x06]")
# Long enough to hold a fork's path.
_BASE64 = re.compile(rb"(?<![\w+/-])[\w+/-]{48}")
_NUMBER = re.compile(rb"\d+(\.\d+)?")


def differing_paths(fork: Fork, changes: Sequence[Difference], record: AccessRecord | None) -> list[str]:
    """The paths that only one of the two runs changed.

    Build products do not count, as tools name them at random, and nor do the digits in a name. A path that an
    observed run never looked at was changed by somebody else.
    """
    ours = {change.path for change in changes if not fork.workspace.ignores_change(change)}
    theirs = set(fork.outside_changes())
    only_ours = _unmatched(ours, theirs)
    only_theirs = _unmatched(theirs, ours)
    if record:
        only_theirs &= {path for path, aspect in record.reads_so_far() if aspect == "stamp"}
    differing = [path for path in only_ours | only_theirs if fork.promotes(path) and not _is_in_a_cache(path)]
    return sorted(set(differing) - repository.ignored(fork.workspace.root, differing))


def encoded_files(fork: Fork, changes: Sequence[Difference]) -> list[str]:
    """The files of a relocated run in which the fork's path could lie unseen, such as archives."""
    if not fork.relocation:
        return []
    written = (path for path, _, new in changes if is_file(new) and not _is_in_a_cache(path))
    return [path for path in written if _is_binary(fork, path) or _BASE64.search(_mapped_content(fork, path))]


def differing_contents(fork: Fork, paths: Sequence[str]) -> Iterator[str]:
    """Those of these files that the real run wrote otherwise. In text, numbers are not compared."""
    return (path for path in paths if not os.path.isfile(path) or not _same_content(fork, path))


def _same_content(fork: Fork, path: str) -> bool:
    if _is_binary(fork, path):
        return filecmp.cmp(fork.prefix + path, path, shallow=False)
    return _NUMBER.sub(b"0", _mapped_content(fork, path)) == _NUMBER.sub(b"0", Path(path).read_bytes())


def _is_binary(fork: Fork, path: str) -> bool:
    with open(fork.prefix + path, "rb") as file:
        return _CONTROL_BYTE.search(file.read(_HEAD_BYTES)) is not None


def _mapped_content(fork: Fork, path: str) -> bytes:
    assert fork.relocation
    return os.fsencode(fork.relocation.outward(os.fsdecode(Path(fork.prefix + path).read_bytes())))


def _unmatched(paths: set[str], others: set[str]) -> set[str]:
    """The paths that differ from all `others` in more than their numbers."""
    shapes = {re.sub(r"\d+", "0", path) for path in others}
    return {path for path in paths if re.sub(r"\d+", "0", path) not in shapes}


def _is_in_a_cache(path: str) -> bool:
    return is_bytecode(path) or any(os.path.exists(f"{above}/CACHEDIR.TAG") for above in ancestors(path))
