"""Lets two runs of pytest both be served, although each reads and rewrites the notes in `.pytest_cache`.

The notes change a result only under options such as `--last-failed`. Without those, what another run has
noted meanwhile is no reason to refuse this one. It is merged with this run's notes, as a direct run would.
"""

import json
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from specproxy_sandbox.backends.interface import Command
from specproxy_sandbox.errors import Stale
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.snapshot import Difference, Stamp

_FOLDER = "/.pytest_cache/v/cache"
_NOTES = ("nodeids", "lastfailed", "stepwise")
_SETTINGS = (
    "pyproject.toml",
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "setup.cfg",
    "tox.ini",
    "conftest.py",
)
_USES_NOTES = re.compile(
    r"--(lf|ff|nf|sw)\b|last.?failed|failed.?first|new.?first|stepwise|cache/nodeids|--cache-|(^| )@"
)
# Such a file can have any name, so it is taken to use the notes.
_NAMES_SETTINGS = re.compile(r"(^|\s)(-[a-zA-Z]*c|--config-file)")


class PytestNotes:
    """The notes as one run found them in its fork. Make it before the run starts."""

    def __init__(self, fork: Fork, command: Command) -> None:
        self._fork, self._before = fork, dict[str, bytes]()
        options = " ".join([*command.argv, command.env.get("PYTEST_ADDOPTS", "")])
        may_use_notes = _USES_NOTES.search(options) or _NAMES_SETTINGS.search(options)
        if "pytest" in map(os.path.basename, command.argv) and not may_use_notes:
            folders = (folder for folder in fork.survey.files.listings if folder.endswith(_FOLDER))
            paths = (f"{folder}/{name}" for folder in folders for name in _NOTES)
            self._before = {path: _content(fork.prefix + path) for path in paths}

    def unused(self, read: Iterable[str]) -> set[str]:
        """The notes that do not matter to a run which has read these paths."""
        settings = {path for path in read if os.path.basename(path) in _SETTINGS} if self._before else ()
        texts = (_content(self._fork.prefix + path).decode(errors="replace") for path in settings)
        return set() if any(map(_USES_NOTES.search, texts)) else set(self._before)

    def merged(self, changes: Sequence[Difference]) -> list[Difference]:
        """The run's changes, after the fork's notes have taken in what the workspace's have gained.

        Raises:
            Stale: they cannot be merged.
        """
        return [self._merge(change) if change.path in self._before else change for change in changes]

    def _merge(self, change: Difference) -> Difference:
        path, now = change.path, Stamp.at(change.path)
        if now == change.old:
            return change
        ours = Path(self._fork.prefix + path)
        try:
            before, theirs, mine = (
                json.loads(text or b"{}") for text in (self._before[path], _content(path), ours.read_bytes())
            )
            if path.endswith("/nodeids"):
                mine = sorted({*theirs, *mine})
            elif path.endswith("/lastfailed"):
                still_failing = [test for test in theirs if test in mine or test not in before]
                mine = dict.fromkeys([*still_failing, *(test for test in mine if test not in before)], True)
            ours.write_text(json.dumps(mine, ensure_ascii=False, indent=2), encoding="utf-8")
        except (OSError, ValueError, TypeError):
            raise Stale(f"{path} changed after the fork") from None
        return Difference(path, now, Stamp.at(str(ours)))


def _content(path: str) -> bytes:
    with suppress(OSError):
        return Path(path).read_bytes()
    return b""
