"""The rows of one Claude Code transcript, joined into prompts and timed tool uses."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.claude_code.tools import SHELL
from mcp_specproxy.clients.claude_code.transcript import blocks_of, text_of, time_of
from mcp_specproxy.errors import UserError

# A row with pasted images reaches a few megabytes.
MAX_ROW_CHARACTERS = 64 * 2**20
# The client ends a shell command after this long, unless the call gives a `timeout`.
SHELL_TIMEOUT_S = 120.0
# Clients that write progress rows do so for every command that has run for this long.
FIRST_PROGRESS_S = 3.5
_BOOKKEEPING = frozenset(
    {
        *("summary", "system", "mode", "attachment", "queue-operation", "file-history-snapshot"),
        *("last-prompt", "tools-used", "cost-state", "atis-latch", "custom-title", "ai-title", "tag"),
        *("api-request", "api-request-blob", "api-request-route", "api-request-shape", "permission-mode"),
    }
)
_REFUSAL = re.compile(
    r"The user doesn't want to|Claude requested permissions|Permission to use|<tool_use_error>"
)


@dataclass(frozen=True, slots=True)
class Prompt:
    """What the user typed, and when."""

    at: float
    text: str


@dataclass(slots=True)
class ToolUse:
    """One use of a tool, built-in or MCP, with its times and its result."""

    id: str
    name: str
    input: JsonObject
    message: str
    """The id of the model's message. Uses in the same message were issued together."""
    at: float
    ended: float = 0.0
    result: JsonObject = field(default_factory=dict)
    """As an MCP server would have sent it."""
    output: Any = None
    """As a hook would have reported it."""
    journaled: bool = False
    """A row gives its true start, after any permission prompt. Only uses that are not read-only get one."""
    asked: bool = False
    """The user was asked for permission, and the tool's own time is not known."""
    cwd: str = ""
    """The shell's folder when the use began."""
    prompted_s: float = 0.0
    """How long it waited for the user's permission before `at`, where that is known."""
    is_timed: bool = False
    """Its progress reports, or the lack of any, show how long it really ran."""


@dataclass(slots=True)
class Transcript:
    """The prompts and tool uses in one transcript file."""

    path: Path
    steps: list[Prompt | ToolUse] = field(default_factory=list)
    """In order of time. Uses that were refused, or never answered, are left out."""
    skipped: Counter[str] = field(default_factory=Counter)
    client: tuple[str, str] = ("", "")
    """Its version, and how it was started."""
    project: str = ""

    @property
    def uses(self) -> list[ToolUse]:
        return [step for step in self.steps if isinstance(step, ToolUse)]


def _lines(path: Path) -> Iterator[str]:
    try:
        # A row that was cut off can end inside a character.
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield from filter(str.strip, iter(lambda: file.readline(MAX_ROW_CHARACTERS), ""))
    except OSError as error:
        raise UserError(f"cannot read the transcript {path}: {error.strerror}") from None


class _TranscriptBuilder:
    """Joins rows into a transcript. They come in any order, so results are matched to uses at the end."""

    def __init__(self, path: Path) -> None:
        self.transcript = Transcript(path)
        self._prompts: set[Prompt] = set()
        self._uses: dict[str, ToolUse] = {}
        self._starts: dict[str, float] = {}
        self._answers: dict[str, JsonObject | None] = {}
        self._shell_starts: dict[str, float] = {}

    def add(self, row: JsonObject) -> None:
        if row["type"] == "assistant":
            self._assistant(row)
        elif row["type"] == "user":
            self._user(row)
        elif row["type"] == "call-started":
            self._starts[row["toolUseId"]] = time_of(row)
        elif row["type"] == "progress":
            if row["data"].get("type") == "bash_progress":
                started = time_of(row) - float(row["data"]["elapsedTimeSeconds"])
                self._shell_starts.setdefault(row["parentToolUseID"], started)
        elif row["type"] not in _BOOKKEEPING:
            raise KeyError(row["type"])

    def _assistant(self, row: JsonObject) -> None:
        self.transcript.client = str(row.get("version", "")), str(row.get("entrypoint", ""))
        self.transcript.project = self.transcript.project or str(row.get("cwd", ""))
        for block in blocks_of(row["message"]["content"]):
            if block["type"] == "tool_use":
                name = str(block["name"])
                message = str(row["message"].get("id", block["id"]))
                use = ToolUse(
                    block["id"],
                    name,
                    dict(block["input"]),
                    message,
                    time_of(row),
                    cwd=str(row.get("cwd", "")),
                )
                self._uses.setdefault(use.id, use)

    def _user(self, row: JsonObject) -> None:
        blocks = blocks_of(row["message"]["content"])
        results = [block for block in blocks if block["type"] == "tool_result"]
        for block in results:
            self._answers[block["tool_use_id"]] = _answer(row, block)
        if not (results or row.get("isMeta") or row.get("isCompactSummary")) and (text := text_of(blocks)):
            self._prompts.add(Prompt(time_of(row), text))

    def finish(self) -> Transcript:
        steps: list[Prompt | ToolUse] = [*self._prompts]
        for use in self._uses.values():
            if use.id not in self._answers:
                self.transcript.skipped["unanswered"] += 1
            elif answer := self._answers[use.id]:
                use.journaled = use.id in self._starts
                use.at = self._starts.get(use.id, use.at)
                use.ended = max(use.at, answer["at"])
                use.result = answer["result"]
                use.output = answer["output"]
                use.asked = answer["asked"] and not use.journaled
                if use.name == SHELL:
                    self._time_shell_use(use)
                steps.append(use)
        self.transcript.steps = sorted(steps, key=lambda step: step.at)
        return self.transcript

    def _time_shell_use(self, use: ToolUse) -> None:
        """Take the wait for permission out of a shell command's time, as far as the rows show it."""
        limit = use.input.get("timeout")
        longest = (limit / 1000 if isinstance(limit, int | float) else SHELL_TIMEOUT_S) + FIRST_PROGRESS_S
        if use.id in self._shell_starts:
            use.is_timed = True
            started = self._shell_starts[use.id]
        elif self._shell_starts and use.ended - use.at > FIRST_PROGRESS_S:
            use.is_timed = True
            started = use.ended - FIRST_PROGRESS_S / 2
        else:
            use.is_timed = use.journaled
            started = use.at
            use.asked |= not use.journaled and use.ended - use.at > longest
        if use.is_timed:
            started = min(use.ended, max(use.at, started))
            use.prompted_s = started - use.at
            use.at = started
            use.asked = False


def _answer(row: JsonObject, block: JsonObject) -> JsonObject | None:
    """The result in a row. None where the client refused the call, which then never reached a tool."""
    content = blocks_of(block.get("content") or [])
    decision = row.get("permissionDecision") or {}
    failed = bool(block.get("is_error"))
    if decision.get("decision") == "reject" or (failed and _REFUSAL.match(text_of(content))):
        return None
    result: JsonObject = {"content": content, **({"isError": True} if failed else {})}
    if structured := (row.get("mcpMeta") or {}).get("structuredContent"):
        result["structuredContent"] = structured
    asked = str(decision.get("source")).startswith("user_") and decision.get("reasonType") != "rule"
    return {"at": time_of(row), "result": result, "output": row.get("toolUseResult"), "asked": asked}


def read_transcript(path: Path) -> Transcript:
    """Read one transcript file.

    Raises:
        UserError: the file cannot be opened. A row that cannot be read is only counted.
    """
    builder = _TranscriptBuilder(path)
    for line in _lines(path):
        try:
            builder.add(json.loads(line))
        except (json.JSONDecodeError, RecursionError):
            builder.transcript.skipped["cut_off"] += 1
        except (LookupError, TypeError, ValueError, AttributeError):
            builder.transcript.skipped["unknown"] += 1
    return builder.finish()


def is_transcript(path: Path) -> bool:
    """Tells a transcript, whose rows have a `type`, from a trace, whose lines have `events`."""
    try:
        row = json.loads(next(_lines(path), ""))
    except (ValueError, RecursionError):
        return False
    return isinstance(row, dict) and "type" in row and "events" not in row
