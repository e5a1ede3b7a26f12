"""The estimate for each MCP server: its calls replayed in order by a proxy that starts knowing nothing."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from mcp_specproxy.calls import Call, JsonObject
from mcp_specproxy.clients.catalog import CLAUDE_CODE, Target
from mcp_specproxy.clients.claude_code.tools import rule_name
from mcp_specproxy.clients.entries import command_line
from mcp_specproxy.clients.servers import servers_in_use
from mcp_specproxy.config.root import Config
from mcp_specproxy.errors import UserError
from mcp_specproxy.policy.profiles import BUILT_IN, Profile, read_profile
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.replay.format import ActionEvent, CallEvent, Event, Session
from mcp_specproxy.replay.replay import Replay
from mcp_specproxy.replay.tally import Tally
from mcp_specproxy.replay.timeline import Batch, Subject, duration, turns
from mcp_specproxy.replay.transcript_rows import Transcript
from mcp_specproxy.replay.transcripts import tools_seen

# Below these nobody would notice the proxy, and it still costs a process and some unused calls.
NOTICED_S_PER_SESSION = 0.25
NOTICED_SHARE_OF_WAIT = 0.03
# Learning a pattern and passing probation take about this many calls.
CALLS_TO_LEARN = 20
SLOW_CALL_S = 0.25
# A step takes some milliseconds to replay, for each server. Of more than these, only those near a call are.
MAX_STEPS = 1000
STEPS_BEFORE = 6
STEPS_AFTER = 2

WORTH = "worth wrapping"
WORTH_ATTACHING = "worth wrapping with `attach: true`"
NOT_WORTH = "not worth wrapping"
UNTIMED = "not timed: it waited for your permission"
TOO_FEW = "too few calls to tell"
UNKNOWN_TOOLS = "depends on which tools are read-only"


def tool_lists(
    transcripts: Sequence[Transcript], config: Config, given: Mapping[str, list[JsonObject]]
) -> dict[str, list[JsonObject]]:
    """The tools of each server in the transcripts: a `given` list, or else one inferred from their uses.

    Servers are under their true names, where a config has those.
    """
    commands = _commands(transcripts)
    spelling = {rule_name(name): name for name in (*commands, *config.servers, *given)}
    profiles = [read_profile(path, os.environ) for path in BUILT_IN]
    found = {}
    for seen, tools in tools_seen(transcripts).items():
        name = spelling.get(seen, seen)
        configured = config.servers[name].tools if name in config.servers else {}
        named = {rule_name(tool): tool for tool in configured}
        tools = [{**tool, "name": named.get(tool["name"], tool["name"])} for tool in tools]
        for profile in profiles:
            if _profile_matches(profile, name, commands.get(name, ""), tools):
                tools = [_with_profile_hint(tool, profile) for tool in tools]
                break
        found[name] = given.get(name) or tools
    return found


def unknown_as_reads(tools: Sequence[JsonObject]) -> list[JsonObject]:
    """Mark every tool without annotations as read-only. For what-ifs and learning, never a live policy."""
    return [{"annotations": {"readOnlyHint": True}, **tool} for tool in tools]


def _commands(transcripts: Sequence[Transcript]) -> dict[str, str]:
    """The command line of each server that Claude Code has here, or in the sessions' projects."""
    commands = {}
    for project in {Path.cwd(), *(Path(transcript.project) for transcript in transcripts)}:
        with suppress(UserError, OSError):
            for server in servers_in_use(Target(CLAUDE_CODE, "project", project, os.environ)):
                commands[server.name] = " ".join(command_line(server.entry) or [])
    return commands


def _profile_matches(profile: Profile, name: str, command: str, tools: Sequence[JsonObject]) -> bool:
    recognised = profile.name in name.lower() or bool(profile.program and re.search(profile.program, command))
    return recognised and all(tool["name"] in profile.tools for tool in tools)


def _with_profile_hint(tool: JsonObject, profile: Profile) -> JsonObject:
    runs_ahead = any(rule.mode == "full" for rule in profile.tools[tool["name"]])
    return {**tool, "annotations": {"readOnlyHint": runs_ahead}}


@dataclass(frozen=True, slots=True)
class _Usage:
    """How much the agent has used one server."""

    calls: list[CallEvent]
    sessions: int
    waited_s: float
    """Calls that overlap count once."""

    @classmethod
    def of(cls, server: str, sessions: Iterable[Session]) -> "_Usage":
        calls: list[CallEvent] = []
        using = 0
        waited_s = 0.0
        for session in sessions:
            earlier = len(calls)
            for batch in (turn for turn in turns(session) if isinstance(turn, Batch)):
                own = [call for call in batch.calls if call.server == server]
                calls += own
                waited_s += max(map(duration, own), default=0.0)
            if len(calls) > earlier:
                using += 1
        return cls(calls, using, waited_s)

    def would_notice(self, saved_s: float) -> bool:
        return saved_s >= max(NOTICED_S_PER_SESSION * self.sessions, NOTICED_SHARE_OF_WAIT * self.waited_s)


def is_call_to(server: str, event: Event) -> bool:
    return isinstance(event, CallEvent) and event.server == server


def _around_calls(server: str, session: Session) -> Session:
    """The session without the steps that are far from every call of this server. A gap is one write."""
    calls = [at for at, event in enumerate(session.events) if is_call_to(server, event)]
    near = {at for call in calls for at in range(call - STEPS_BEFORE, call + STEPS_AFTER + 1)}
    events: list[Event] = []
    for is_near, numbered in groupby(enumerate(session.events), lambda pair: pair[0] in near):
        events += [event for _, event in numbered] if is_near else [ActionEvent(tool="", think_s=0, tool_s=0)]
    return Session(id=session.id, events=events if calls else [])


def _replayed(subject: Subject, sessions: Iterable[Session]) -> Tally:
    replay = Replay(subject, Knowledge())
    if subject.policy.eligible:
        for session in sessions:
            replay.play(session)
    return replay.tally


def _held_back(subject: Subject, usage: _Usage, unknown: set[str]) -> list[JsonObject]:
    """The slow tools that policy does not let run ahead, each with the reason."""
    durations = defaultdict(list)
    for event in usage.calls:
        decision = subject.policy.decide(Call(subject.server, event.tool, event.arguments))
        if not decision.eligible:
            reason = (
                "transcripts do not tell if it is read-only" if event.tool in unknown else decision.reason
            )
            durations[event.tool, reason].append(duration(event))
    return [
        {"tool": tool, "calls": len(seconds), "waited_s": round(sum(seconds), 3), "reason": reason}
        for (tool, reason), seconds in sorted(durations.items(), key=lambda item: -sum(item[1]))
        if sum(seconds) >= SLOW_CALL_S * len(seconds)
    ]


def _verdict(usage: _Usage, replayed: Tally, at_best: Tally, attached_s: float) -> str:
    if usage.would_notice(replayed.total.saved_s):
        return WORTH
    if usage.would_notice(attached_s):
        return WORTH_ATTACHING
    if not usage.would_notice(at_best.total_hindsight.perfect_s):
        return NOT_WORTH
    learning = len(usage.calls) < CALLS_TO_LEARN
    if at_best is not replayed and (learning or usage.would_notice(at_best.total.saved_s)):
        return UNKNOWN_TOOLS
    return TOO_FEW if learning else NOT_WORTH


def estimate_server(
    server: str,
    sessions: Sequence[Session],
    config: Config,
    tools: Mapping[str, list[JsonObject]],
    listed: bool,
) -> JsonObject:
    """Replay one server's calls, and return its figures and whether it is worth wrapping.

    `listed` says that the server's tools are its own list, and not inferred from the transcripts.
    """
    subject = Subject.of(server, config, tools)
    usage = _Usage.of(server, sessions)
    thinned = sum(len(session.events) for session in sessions) > MAX_STEPS
    if thinned:
        around = (_around_calls(server, session) for session in sessions)
        sessions = [session for session in around if session.events]
    if listed:
        optimistic = subject
    else:
        optimistic = Subject.of(server, config, {**tools, server: unknown_as_reads(tools[server])})
    unknown = set(optimistic.policy.eligible - subject.policy.eligible)
    replayed = _replayed(subject, sessions)
    at_best = _replayed(optimistic, sessions) if unknown else replayed
    figures = replayed.report()
    attached = _replayed(subject.attaching(), sessions).report()
    return {
        "verdict": _verdict(usage, replayed, at_best, attached["saved_s"]),
        "sessions": usage.sessions,
        "calls": len(usage.calls),
        "waited_s": round(usage.waited_s, 3),
        **{name: figures[name] for name in ("eligible", "hits", "launched", "unused")},
        **{name: figures[name] for name in ("hidden_s", "saved_s", "wasted_s", "perfect_s")},
        "attach": attached["attach"] | {"saved_s": attached["saved_s"]},
        "attaches": subject.policy.settings.attaches,
        "thinned": thinned,
        "held_back": _held_back(subject, usage, unknown),
        "unknown_tools": sorted(unknown),
        "saved_if_reads_s": round(at_best.total.saved_s, 3),
    }
