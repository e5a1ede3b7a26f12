"""Claude Code's transcripts as sessions with their real timings, and the tool definitions in them."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.checks.shell.classify import family, is_instant, without_timeout
from mcp_specproxy.checks.shell.lines import commands_of
from mcp_specproxy.clients.claude_code.tools import SHELL, rule_name, server_and_tool, writes
from mcp_specproxy.replay.format import ActionEvent, CallEvent, Event, Session, UserEvent
from mcp_specproxy.replay.transcript_rows import (
    FIRST_PROGRESS_S,
    Prompt,
    ToolUse,
    Transcript,
    read_transcript,
)

_PLAIN_TOOLS = ()
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def _schema(uses: Sequence[ToolUse]) -> JsonObject:
    types: dict[str, set[str]] = defaultdict(set)
    for use in uses:
        for name, value in use.input.items():
            types[name].add(_TYPES.get(type(value), "null"))
    return {
        "type": "object",
        "properties": {name: {"type": sorted(kinds)} for name, kinds in types.items()},
        "required": [name for name in types if all(name in use.input for use in uses)],
    }


def tools_seen(transcripts: Sequence[Transcript]) -> dict[str, list[JsonObject]]:
    """Tool definitions inferred from their uses, by server.

    A tool has `annotations` only where the transcripts tell whether it is marked read-only. Newer clients
    write a row at the start of every call that is not, so with them a call without such a row is read-only.
    """
    journaling = {t.client for t in transcripts if any(use.journaled for use in t.uses)}
    uses: dict[tuple[str, str], list[ToolUse]] = defaultdict(list)
    read_only: dict[tuple[str, str], bool] = {}
    for transcript in transcripts:
        for use in transcript.uses:
            if named := server_and_tool(use.name):
                uses[named].append(use)
                if transcript.client in journaling:
                    read_only[named] = read_only.get(named, True) and not use.journaled
    tools = defaultdict(list)
    for named, its_uses in uses.items():
        hints = {"annotations": {"readOnlyHint": read_only[named]}} if named in read_only else {}
        tools[named[0]].append({"name": named[1], "inputSchema": _schema(its_uses), **hints})
    return dict(tools)


def transcript_files(paths: Iterable[Path]) -> list[Path]:
    """The files that `paths` name. A folder stands for every transcript below it, subagents' too."""
    found = [file for path in paths for file in (sorted(path.rglob("*.jsonl")) if path.is_dir() else [path])]
    return list(dict.fromkeys(found))


def read_transcripts(
    paths: Iterable[Path],
    enough_uses: float = math.inf,
    correct: Callable[[list[Transcript]], None] = lambda _: None,
) -> list[Transcript]:
    """Read transcripts, oldest first. The past that a resumed or forked session repeats is kept once.

    Once files with `enough_uses` of tools have been read, the rest are not opened. `correct` may change
    their times before the waits for permission are taken out.

    Raises:
        UserError: a file cannot be opened.
    """
    transcripts: list[Transcript] = []
    for file in transcript_files(paths):
        if enough_uses > 0:
            transcripts.append(read_transcript(file))
            enough_uses -= len(transcripts[-1].uses)
    transcripts.sort(key=lambda t: (t.steps[0].at, t.steps[-1].at) if t.steps else (0, 0))
    seen: set[str | Prompt] = set()
    for transcript in transcripts:
        names = [step.id if isinstance(step, ToolUse) else step for step in transcript.steps]
        transcript.steps = [s for s, name in zip(transcript.steps, names, strict=True) if name not in seen]
        seen.update(names)
        _correct_start_times(transcript.uses)
    correct(transcripts)
    _subtract_permission_waits([use for transcript in transcripts for use in transcript.uses])
    return transcripts


def _runs_alone(use: ToolUse) -> bool:
    return use.journaled or (server_and_tool(use.name) is None and writes(use.name))


def _correct_start_times(uses: Sequence[ToolUse]) -> None:
    """Move each use's start to when the uses that it had to wait for ended.

    A transcript stamps a use when the model wrote it. But a read waits for earlier writes, and a write for
    all earlier uses.
    """
    any_ended = 0.0
    write_ended = 0.0
    for use in uses:
        earliest = any_ended if _runs_alone(use) else write_ended
        # One that ended sooner than that did not wait.
        if use.at < earliest <= use.ended:
            use.at = earliest
        use.prompted_s = max(0.0, min(use.prompted_s, use.at - earliest))
        any_ended = max(any_ended, use.ended)
        if _runs_alone(use):
            write_ended = any_ended


def _subtract_permission_waits(uses: Sequence[ToolUse]) -> None:
    """Give a call that waited for the user's permission the usual time of its kind: no proxy saves that wait.

    A line of plain tools that took long is taken to have waited too.
    """
    usual: dict[Hashable, list[float]] = defaultdict(list)
    kinds = [_kind(use) for use in uses]
    for use, kind in zip(uses, kinds, strict=True):
        use.asked |= kind == _PLAIN_TOOLS and not use.is_timed and use.ended - use.at > FIRST_PROGRESS_S
        if not use.asked:
            usual[kind].append(use.ended - use.at)
    medians = {kind: median(seconds) for kind, seconds in usual.items()}
    for use, kind in zip(uses, kinds, strict=True):
        if use.asked:
            started = max(use.at, use.ended - medians.get(kind, 0.0))
            use.prompted_s = started - use.at
            use.at = started
            use.asked = kind not in medians


def _kind(use: ToolUse) -> Hashable:
    """Uses of one kind take about as long: those of one tool, or shell lines of the same programs."""
    if use.name != SHELL:
        return use.name
    commands = [without_timeout(step.words)[0] for step in commands_of(str(use.input.get("command")))]
    return tuple(family(argv) for argv in commands if not is_instant(argv))


def _events(steps: Sequence[Prompt | ToolUse], spelling: dict[str, str]) -> Iterator[Event]:
    clock = steps[0].at if steps else 0.0
    turn = 0
    together = None
    for step in steps:
        think_s = max(0.0, step.at - clock)
        if isinstance(step, Prompt):
            yield UserEvent(text=step.text, think_s=think_s)
            clock = max(clock, step.at)
            together = None
            continue
        if named := server_and_tool(step.name):
            turn += not (step.message == together and step.at < clock)
            server, tool = (spelling.get(name, name) for name in named)
            timing = {"turn": turn, "think_s": think_s, "tool_s": step.ended - step.at}
            yield CallEvent(server=server, tool=tool, arguments=step.input, result=step.result, **timing)
        else:
            # Actions follow one another, so one that overlapped another adds only the rest of its time.
            timing = {"think_s": think_s, "tool_s": max(0.0, step.ended - max(clock, step.at))}
            yield ActionEvent(
                tool=step.name, input=step.input, output=step.output, writes=writes(step.name), **timing
            )
        clock = max(clock, step.ended)
        together = step.message if named else None


def session_of(transcript: Transcript, names: Iterable[str] = ()) -> Session:
    """A transcript as a session of a trace.

    The client writes `read.note` as `read_note`; the true `names` of servers and tools undo that.
    """
    names = set(names)
    spelling = {rule_name(name): name for name in names if rule_name(name) not in names}
    return Session(id=transcript.path.stem, sees_agent=True, events=list(_events(transcript.steps, spelling)))
