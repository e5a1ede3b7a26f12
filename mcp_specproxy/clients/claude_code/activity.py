"""What a running Claude Code does besides calling wrapped servers, as far as that shows without hooks.

Its transcript has every prompt and tool use, about 0.1 s late. Newer clients also write a `call-started` row
at once, before any tool that may write. Until one has shown that, a count that Linux keeps for the client's
ended child processes stands in for it: it moves with each shell command.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.claude_code.tools import SHELL, rule_name, writes
from mcp_specproxy.clients.claude_code.transcript import LiveTranscript, blocks_of, text_of
from mcp_specproxy.context import STOP_EVENT, ClientAction, UserPrompt

# Rows come within this time. A transcript that lacks a call of ours for longer cannot be relied on.
ROW_DELAY_S = 0.5
MAX_OPEN_USES = 1024

# These last as long as a subagent works, whose own tools are in its transcript.
_DELEGATING = ("Agent", "Task")
_PROMPT = "(prompt)"
_NO_TOOL = ""


@dataclass(frozen=True, slots=True)
class _Use:
    tool: str
    input: Any


class Activity:
    """Follows one client. Call `look` before reading any property."""

    def __init__(
        self, transcript: LiveTranscript, pid: int | None, is_wrapped: Callable[[str], bool]
    ) -> None:
        """`is_wrapped` says whether a proxy of this client sees the calls of a tool, given its full name."""
        self.changes = 0
        """Goes up whenever the client may have changed something."""
        self._reported: Counter[str] = Counter()
        """By tool, how many uses hooks have reported that the transcript has yet to show."""
        self._transcript = transcript
        self._is_wrapped = is_wrapped
        self._process_status = Path(f"/proc/{pid}/stat")
        self._child_faults = self._read_child_faults()
        self._child_ended = -math.inf
        self._has_rows = False
        self._announces_writes = False
        self._open: dict[str, _Use] = {}
        self._awaited: dict[str, tuple[float, str]] = {}
        """By id, the time and tool of our own calls that the transcript does not have yet."""
        self._own_prefixes: set[str] = set()

    def is_visible(self, now: float) -> bool:
        """Whether the transcript shows all that the agent does."""
        return self._has_rows and all(now - at < ROW_DELAY_S for at, _ in self._awaited.values())

    @property
    def is_writing(self) -> bool:
        """Whether a tool that may write, and that no proxy sees, has begun and not ended."""
        tools = (use.tool for use in self._open.values())
        return any(writes(tool) and tool not in _DELEGATING and not self._is_seen(tool) for tool in tools)

    def called(self, now: float, use_id: str, tool: str) -> None:
        """The client has called this proxy, with this id in the call's `_meta`."""
        self._count_children(now)
        if now - self._child_ended < ROW_DELAY_S:
            # It is too early for the transcript to tell whether that was a shell command.
            self.changes += 1
        if use := self._open.get(use_id):
            self._confirm(use, tool)
            return
        if not self.is_visible(now):
            self._transcript.search()
        remember(self._awaited, use_id, (now, tool), MAX_OPEN_USES)

    def reported(self, context: UserPrompt | ClientAction) -> None:
        """A hook has reported this, so its row is no news."""
        self._reported[context.tool if isinstance(context, ClientAction) else _PROMPT] += 1

    def reports_ended(self) -> None:
        """The hooks no longer run, and may have missed a write already."""
        self._reported.clear()
        self.changes += 1

    def look(self, now: float) -> list[UserPrompt | ClientAction]:
        """Catch up with the client, and return the news that no hook reports."""
        news: list[UserPrompt | ClientAction] = []
        for row in self._transcript.new_rows():
            # The format changes between versions, and most kinds of row are of no interest.
            with suppress(LookupError, TypeError, ValueError, AttributeError):
                news += self._read(now, row)
        self._count_children(now)
        return news

    def _count_children(self, now: float) -> None:
        """Note that a child of the client has ended: a shell command, but also a hook or a status line."""
        before = self._child_faults
        self._child_faults = self._read_child_faults()
        if self._child_faults == before or SHELL in self._reported:
            return
        if not self.is_visible(now):
            self.changes += 1
        elif not self._announces_writes:
            self._child_ended = now

    def _read(self, now: float, row: JsonObject) -> Iterator[UserPrompt | ClientAction]:
        match row["type"]:
            case "call-started":
                self._announces_writes = True
                self._begin(row["toolUseId"], _Use(str(row["name"]), row.get("input")))
            case "assistant":
                yield from self._model_wrote(now, row)
            case "user":
                yield from self._model_was_told(now, row)
            case "queue-operation" if row["operation"] == "remove":
                # In mid-turn the model is told of the user's message, or of a background job's end.
                self.changes += 1

    def _model_wrote(self, now: float, row: JsonObject) -> Iterator[ClientAction]:
        blocks = blocks_of(row["message"]["content"])
        for block in blocks:
            if block["type"] == "tool_use":
                self._begin(block["id"], _Use(str(block["name"]), block["input"]))
        has_stopped = row["message"].get("stop_reason") == "end_turn" and not row.get("isSidechain")
        if has_stopped and not self._take_report(_NO_TOOL):
            yield ClientAction(now, STOP_EVENT, _NO_TOOL, None, text_of(blocks) or None, writes=False)

    def _model_was_told(self, now: float, row: JsonObject) -> Iterator[UserPrompt | ClientAction]:
        blocks = blocks_of(row["message"]["content"])
        results = [block for block in blocks if block["type"] == "tool_result"]
        for result in results:
            yield from self._end(now, result["tool_use_id"], row.get("toolUseResult"))
        if results or row.get("isSidechain") or row.get("isCompactSummary"):
            return
        text = text_of(blocks)
        if not text or row.get("isMeta"):
            # A notice of the client's own, as of a background job's end.
            self.changes += 1
            return
        self._has_rows = True
        # A use that was cut off may never get its result.
        self._open.clear()
        if not self._take_report(_PROMPT):
            yield UserPrompt(now, text, sees_agent=True)

    def _begin(self, use_id: str, use: _Use) -> None:
        remember(self._open, use_id, use, MAX_OPEN_USES)
        if use_id in self._awaited:
            self._confirm(use, self._awaited[use_id][1])

    def _confirm(self, use: _Use, tool: str) -> None:
        """One of our own calls is in the transcript, which also shows the client's name for this server."""
        self._has_rows = True
        self._awaited.clear()
        self._own_prefixes.add(use.tool.removesuffix(rule_name(tool)))

    def _end(self, now: float, use_id: str, output: Any) -> Iterator[ClientAction]:
        use = self._open.pop(use_id, None)
        if use is None:
            self.changes += 1
        elif not self._is_seen(use.tool) and not self._take_report(use.tool):
            if writes(use.tool):
                self.changes += 1
            yield ClientAction(now, "PostToolUse", use.tool, use.input, output, writes(use.tool))

    def _take_report(self, tool: str) -> bool:
        """Whether a hook has already reported this use. Each report counts for one use."""
        if not self._reported[tool]:
            return False
        self._reported[tool] -= 1
        return True

    def _is_seen(self, tool: str) -> bool:
        return tool.startswith(tuple(self._own_prefixes)) or self._is_wrapped(tool)

    def _read_child_faults(self) -> bytes:
        """The `cminflt` field of proc_pid_stat(5), or nothing where there is no such file."""
        with suppress(OSError):
            return self._process_status.read_bytes().rpartition(b")")[2].split()[8]
        return b""
