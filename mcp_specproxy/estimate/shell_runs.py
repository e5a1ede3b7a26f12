"""A transcript's shell lines as timed runs of single commands."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from mcp_specproxy.calls import result_text
from mcp_specproxy.checks.prediction.knowledge import family_of
from mcp_specproxy.checks.shell import classify
from mcp_specproxy.checks.shell.filters import line_limit
from mcp_specproxy.checks.shell.lines import SimpleCommand, commands_of
from mcp_specproxy.clients.claude_code.tools import SHELL
from mcp_specproxy.replay.transcript_rows import ToolUse, Transcript

# For a command that never ran alone.
USUAL_SECONDS = 2.0
_WORKTREE = re.compile(r"/(\.claude/worktrees|\.worktrees)/.*")


@dataclass(frozen=True, slots=True)
class CommandRun:
    """One command of a line, as it really ran."""

    command: SimpleCommand
    argv: tuple[str, ...]
    """Without `timeout`."""
    cwd: str
    seconds: float
    is_unfit: bool
    """It ran into its time limit, or its filter may have cut it short."""


def as_posix(path: str) -> str:
    """A path from any system as Git Bash would spell it: `/c/src` for `C:\\src`."""
    return re.sub(r"^([A-Za-z]):", lambda drive: f"/{drive[1].lower()}", path.replace("\\", "/"))


def project_of(transcript: Transcript) -> str:
    """The folder under which a live proxy keeps what it learns. Worktrees share their main checkout's."""
    return _WORKTREE.sub("", as_posix(transcript.project))


def _commands(use: ToolUse) -> list[tuple[SimpleCommand, tuple[str, ...]]]:
    """The commands of a shell line that ran in the foreground, each with its words after any `timeout`."""
    if use.name != SHELL or use.input.get("run_in_background"):
        return []
    commands = commands_of(str(use.input.get("command")))
    return [(command, classify.without_timeout(command.words)[0]) for command in commands]


class LineTimer:
    """Splits the time of one project's lines among their commands, by how long each takes when alone."""

    def __init__(self, transcripts: Sequence[Transcript]) -> None:
        alone = defaultdict(list)
        for use in (use for transcript in transcripts for use in transcript.uses):
            slow = [argv for _, argv in _commands(use) if not classify.is_instant(argv)]
            if len(slow) == 1:
                alone[family_of(slow[0])].append(use.ended - use.at)
        self._usual = {family: median(seconds) + 0.01 for family, seconds in alone.items()}

    def runs(self, use: ToolUse) -> Iterator[CommandRun]:
        """The commands of one use of the shell, each with its share of the time."""
        found = _commands(use)
        weights = [
            0.0 if classify.is_instant(argv) else self._usual.get(family_of(argv), USUAL_SECONDS)
            for _, argv in found
        ]
        for (command, argv), weight in zip(found, weights, strict=True):
            cwd = posixpath.normpath(posixpath.join("/", as_posix(use.cwd), as_posix(command.folder)))
            if not weight:
                yield CommandRun(command, argv, cwd, seconds=0.0, is_unfit=False)
                continue
            seconds = (use.ended - use.at) * weight / sum(weights)
            timeout_s = classify.without_timeout(command.words)[1]
            timed_out = timeout_s is not None and seconds >= timeout_s
            yield CommandRun(command, argv, cwd, seconds, is_unfit=timed_out or _was_cut(command, use))


def _was_cut(command: SimpleCommand, use: ToolUse) -> bool:
    for later in command.filters:
        if later.words[0] in ("tail", "wc", "sort"):
            return False
        if later.words[0] == "head":
            return len(result_text(use.result).splitlines()) >= (line_limit(later.words) or 0)
    return False
