"""Lets two runs of pytest or vitest both be served, although each rewrites the notes on which tests failed.

The notes change a result only under options such as `--last-failed` or `--bail`. Without those, what another
run has noted meanwhile is no reason to refuse this one. It is merged with this run's notes, as a direct run
would.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from specproxy_sandbox.backends.interface import Command
from specproxy_sandbox.errors import Stale
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.snapshot import Difference, Stamp


@dataclass(frozen=True, slots=True)
class _Tool:
    """Where a test runner keeps its notes, and when they matter."""

    folder: re.Pattern[str]
    names: Sequence[str]
    settings: re.Pattern[str]
    """The files that may give it options."""
    uses_notes: re.Pattern[str]
    """In its settings or on the command line."""
    has_run: Callable[[Command, Iterable[str]], bool]
    """From the command and the paths that it has read: whether the tool ran, with visible settings."""
    merge: Callable[[str, Any, Any, Any], str]
    """From a note's name and its content before the run, in the workspace and in the fork: its new text."""


def _pytest_has_run(command: Command, read: Iterable[str]) -> bool:
    # A settings file that an option names can have any name.
    names_settings = re.search(r"(^|\s)(-[a-zA-Z]*c|--config-file)", _options(command))
    return "pytest" in map(os.path.basename, command.argv) and not names_settings


def _merge_pytest(name: str, before: Any, theirs: Any, mine: Any) -> str:
    if name == "nodeids":
        mine = sorted({*theirs, *mine})
    elif name == "lastfailed":
        still_failing = [test for test in theirs if test in mine or test not in before]
        mine = dict.fromkeys([*still_failing, *(test for test in mine if test not in before)], True)
    return json.dumps(mine, ensure_ascii=False, indent=2)


def _vitest_has_run(command: Command, read: Iterable[str]) -> bool:
    return any("/node_modules/vitest/dist/" in path for path in read)


def _merge_vitest(name: str, before: Any, theirs: Any, mine: Any) -> str:
    old = dict(before.get("results", ()))
    results = dict(theirs.get("results", ()))
    results |= {file: result for file, result in mine["results"] if result != old.get(file)}
    return json.dumps({**mine, "results": list(results.items())}, ensure_ascii=False, separators=(",", ":"))


_TOOLS = (
    _Tool(
        folder=re.compile(r"/\.pytest_cache/v/cache$"),
        names=("nodeids", "lastfailed", "stepwise"),
        settings=re.compile(r"/(pyproject\.toml|\.?pytest\.(ini|toml)|setup\.cfg|tox\.ini|conftest\.py)$"),
        uses_notes=re.compile(
            r"--(lf|ff|nf|sw)\b|last.?failed|failed.?first|new.?first|stepwise|cache/nodeids|--cache-|(^| )@"
        ),
        has_run=_pytest_has_run,
        merge=_merge_pytest,
    ),
    # Its notes decide only the order in which the test files start.
    _Tool(
        folder=re.compile(r"/node_modules/(\.vite(/vitest(/\w+)?)?|\.vitest(/\w+)?)$"),
        names=("results.json",),
        settings=re.compile(
            r"^(?!.*/node_modules/).*/(package\.json|vite[^/]*|[^/]*\.(config\.\w+|sh|toml)|(?i:makefile|justfile))$"
        ),
        uses_notes=re.compile(r"\bbail\b|\bisolate\b|\bsequencer\b|\bsingle(Thread|Fork)\b"),
        has_run=_vitest_has_run,
        merge=_merge_vitest,
    ),
)


class Notes:
    """The test runners' notes as one run found them in its fork. Make it before the run starts."""

    def __init__(self, fork: Fork, command: Command) -> None:
        self._fork = fork
        self._command = command
        self._before: dict[str, tuple[_Tool, bytes]] = {}
        for folder in filter(_may_hold_notes, fork.survey.files.listings):
            for tool in _TOOLS:
                if tool.folder.search(folder):
                    paths = (f"{folder}/{name}" for name in tool.names)
                    self._before |= {path: (tool, _content(fork.prefix + path)) for path in paths}

    def __contains__(self, path: str) -> bool:
        return path in self._before

    def is_unused(self, path: str, read: Sequence[str]) -> bool:
        """Whether these notes do not matter to a run that has read the paths in `read`."""
        tool = self._before[path][0]
        settings = set(filter(tool.settings.search, read))
        texts = [_content(self._fork.prefix + file).decode(errors="replace") for file in settings]
        is_used = any(map(tool.uses_notes.search, [_options(self._command), *texts]))
        return tool.has_run(self._command, read) and not is_used

    def merged(self, changes: Sequence[Difference]) -> list[Difference]:
        """The run's changes, after the fork's notes have taken in what the workspace's have gained.

        Raises:
            Stale: they cannot be merged.
        """
        return [self._merge(change) if change.path in self else change for change in changes]

    def _merge(self, change: Difference) -> Difference:
        path = change.path
        now = Stamp.at(path)
        if now == change.old:
            return change
        tool, before = self._before[path]
        ours = Path(self._fork.prefix + path)
        try:
            versions = [json.loads(text or b"{}") for text in (before, _content(path), ours.read_bytes())]
            ours.write_text(tool.merge(ours.name, *versions), encoding="utf-8")
        except (OSError, ValueError, TypeError, LookupError, AttributeError):
            raise Stale(f"{path} changed after the fork") from None
        return Difference(path, now, Stamp.at(str(ours)))


def _may_hold_notes(folder: str) -> bool:
    """A quick test, since a workspace can have a hundred thousand folders."""
    return "/.pytest_cache/" in folder or "/node_modules/.vite" in folder


def _options(command: Command) -> str:
    return " ".join([*command.argv, command.env.get("PYTEST_ADDOPTS", "")])


def _content(path: str) -> bytes:
    with suppress(OSError):
        return Path(path).read_bytes()
    return b""
