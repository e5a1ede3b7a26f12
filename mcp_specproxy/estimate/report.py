"""The whole estimate, as data and for a terminal."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.claude_code.tools import server_and_tool, tool_prefix
from mcp_specproxy.clients.entries import CHECKS_FLAG
from mcp_specproxy.clients.servers import Server
from mcp_specproxy.config.root import Config
from mcp_specproxy.estimate.checks import estimate_checks
from mcp_specproxy.estimate.servers import (
    NOTICED_SHARE_OF_WAIT,
    UNKNOWN_TOOLS,
    UNTIMED,
    WORTH,
    WORTH_ATTACHING,
    estimate_server,
    is_call_to,
    tool_lists,
)
from mcp_specproxy.replay.format import Session
from mcp_specproxy.replay.tally import ATTACH_ASSUMES
from mcp_specproxy.replay.transcript_rows import Transcript
from mcp_specproxy.replay.transcripts import session_of

# Their time is a user's, or that of a subagent whose own transcript is counted.
_NO_TOOL_TIME = {"Agent", "Task", "AskUserQuestion", "ExitPlanMode"}
_COUNTS = ("calls", "eligible", "hits", "launched", "unused")
_TOTALS = (*_COUNTS, "waited_s", "hidden_s", "saved_s", "wasted_s", "perfect_s")
MAX_ROWS = 8
# Less than this for each session is not worth the processor time.
NOTICED_CHECKS_S = 1.0
_WIDTH_IN_A_FILE = 120
_SAVINGS = {"waited": "{waited_s:.1f} s", "saved": "{saved_s:.1f} s", "wasted": "{wasted_s:.1f} s"}
_SERVERS = {
    "calls": "{calls}",
    "hits": "{hits}",
    **_SAVINGS,
    "at best": "{perfect_s:.1f} s",
    "verdict": "{verdict}",
}
_SKIPPED = {"cut_off": "cut-off rows", "unknown": "unknown rows", "unanswered": "calls without a result"}
_INSTALL = "specproxy install --client claude-code --scope project"


def _built_in(transcripts: Sequence[Transcript]) -> JsonObject:
    durations = defaultdict(list)
    for use in (use for transcript in transcripts for use in transcript.uses):
        if server_and_tool(use.name) is None and use.name not in _NO_TOOL_TIME:
            durations[use.name].append(use.ended - use.at)
    slowest = sorted(durations.items(), key=lambda item: -sum(item[1]))
    return {tool: {"calls": len(seconds), "waited_s": round(sum(seconds), 3)} for tool, seconds in slowest}


def _sessions_with(server: str, sessions: Sequence[tuple[str, Session]]) -> list[Session]:
    """All sessions of the projects that call this server: a proxy can waste calls in any of them."""
    projects = {
        project for project, session in sessions if any(is_call_to(server, event) for event in session.events)
    }
    return [session for project, session in sessions if project in projects]


def estimate(
    transcripts: Sequence[Transcript],
    config: Config,
    given: Mapping[str, list[JsonObject]],
    progress: Callable[[Sequence[str]], Iterable[str]] = iter,
) -> JsonObject:
    """The whole estimate, as `--json` prints it. `given` has the user's own tool lists, by server."""
    tools = tool_lists(transcripts, config, given)
    names = [*tools, *(tool["name"] for listed in tools.values() for tool in listed)]
    sessions = [
        (transcript.project, session_of(transcript, names)) for transcript in transcripts if transcript.steps
    ]
    servers = {
        server: estimate_server(server, _sessions_with(server, sessions), config, tools, server in given)
        for server in progress(list(tools))
    }
    untimed = [use.name for transcript in transcripts for use in transcript.uses if use.asked]
    for server, figures in servers.items():
        figures["untimed"] = sum(name.startswith(tool_prefix(server)) for name in untimed)
        if figures["verdict"] not in (WORTH, WORTH_ATTACHING) and 2 * figures["untimed"] >= figures["calls"]:
            figures["verdict"] = UNTIMED
    return {
        "sessions": len(sessions),
        **{name: round(sum(figures[name] for figures in servers.values()), 3) for name in _TOTALS},
        "servers": dict(sorted(servers.items(), key=lambda item: -item[1]["waited_s"])),
        "built_in": _built_in(transcripts),
        **estimate_checks(transcripts, config),
        "skipped": dict(sum((transcript.skipped for transcript in transcripts), Counter[str]())),
    }


def _table(heading: str, columns: Mapping[str, str], rows: Iterable[tuple[str, JsonObject]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column(heading, overflow="fold")
    for name in columns:
        table.add_column(name, justify="left" if name in ("verdict", "why") else "right")
    for name, figures in rows:
        table.add_row(Text(name), *(Text(cell.format_map(figures)) for cell in columns.values()))
    return table


def _servers(servers: JsonObject) -> Iterator[RenderableType]:
    yield _table("MCP server", _SERVERS, servers.items()) if servers else "They call no MCP server."
    held = [(f"{name}: {tool['tool']}", tool) for name in servers for tool in servers[name]["held_back"]]
    if held:
        held.sort(key=lambda row: -row[1]["waited_s"])
        columns = {"calls": "{calls}", "waited": _SAVINGS["waited"], "why": "{reason}"}
        yield _table("slow tool held back", columns, held[:MAX_ROWS])
    for name, figures in servers.items():
        if figures["attach"]["turns_skipped"] and figures["attach"]["saved_s"] > figures["saved_s"]:
            yield (
                "With `attach: true`, {} would skip {turns_skipped} turns and save {saved_s:.1f} s, "
                "for {text_share:.0%} more result text. {}"
            ).format(name, ATTACH_ASSUMES, **figures["attach"])
        if figures["verdict"] == UNKNOWN_TOOLS:
            unknown = ", ".join(figures["unknown_tools"])
            yield (
                f"{name} would save {figures['saved_if_reads_s']:.1f} s if all of {unknown} "
                f"only read. Give the reads `mode: full` in the config, or pass --tools {name}=FILE."
            )


def _sections(report: JsonObject, installed: Sequence[Server]) -> Iterator[RenderableType]:
    yield f"{report['sessions']} sessions, replayed in order by proxies that start knowing nothing."
    yield from _servers(report["servers"])
    if built_in := list(report["built_in"].items())[:MAX_ROWS]:
        yield _table("built-in tool", {"calls": "{calls}", "waited": _SAVINGS["waited"]}, built_in)
    if gaining := [entry for entry in report["shell"] if entry["saved_s"] > 0][:MAX_ROWS]:
        columns = {"runs": "{runs}", "hits": "{hits}", **_SAVINGS}
        yield _table("check", columns, ((entry["command"], entry) for entry in gaining))
    yield (
        "Tests, builds and linters kept you waiting for {waited_s:.0f} s. Run ahead, they would have saved "
        "{saved_s:.0f} s (at best {perfect_s:.0f} s), for {wasted_s:.0f} s of wasted runs."
    ).format_map(_all_checks(report))
    if thinned := [name for name, figures in report["servers"].items() if figures["thinned"]]:
        yield f"Only the steps around its calls were replayed for {', '.join(thinned)}, so waste may be more."
    if report["older_files"]:
        yield f"{report['older_files']} older transcripts were not read; --days or a folder takes in more."
    if report["skipped"]:
        yield f"Skipped: {', '.join(f'{n} {_SKIPPED[kind]}' for kind, n in report['skipped'].items())}."
    yield from _conclusion(report, installed)


def _conclusion(report: JsonObject, installed: Sequence[Server]) -> Iterator[str]:
    """What is worth having, less what the user has."""
    verdicts = {name: figures["verdict"] for name, figures in report["servers"].items()}
    worth = [name for name, verdict in verdicts.items() if verdict in (WORTH, WORTH_ATTACHING)]
    if not worth and not _checks_pay(report):
        yield "It is not worth it."
        return
    flags = _install_flags(_checks_pay(report), worth, installed)
    attaching = [
        name
        for name in worth
        if verdicts[name] == WORTH_ATTACHING and not report["servers"][name]["attaches"]
    ]
    if flags:
        yield f"To get these savings:\n  {_INSTALL} {shlex.join(flags)}"
    if attaching:
        settings = json.dumps({name: {"attach": True} for name in attaching}, ensure_ascii=False)
        yield "Attachments change what the model sees. To turn them on, add this to the config:"
        yield f"  servers: {settings}"
    if not flags and not attaching:
        yield "All that is worth having is installed. `specproxy stats` shows what it has saved."


def _install_flags(checks_pay: bool, worth: Sequence[str], installed: Sequence[Server]) -> list[str]:
    has_checks = any(server.is_receiver and CHECKS_FLAG in server.entry["args"] for server in installed)
    flags = ["--checks"] if checks_pay and not has_checks else []
    wrapped = {server.name for server in installed}
    if unwrapped := [name for name in worth if name not in wrapped]:
        flags += ["--hooks", "--name-tools"]
    for name in unwrapped:
        flags += ["--server", name]
    return flags


def _all_checks(report: JsonObject) -> JsonObject:
    return {name: seconds + report["quick_checks"][name] for name, seconds in report["checks"].items()}


def _checks_pay(report: JsonObject) -> bool:
    checks = _all_checks(report)
    noticed = max(NOTICED_CHECKS_S * report["sessions"], NOTICED_SHARE_OF_WAIT * checks["waited_s"])
    return bool(checks["saved_s"] >= noticed)


def print_estimate(report: JsonObject, installed: Sequence[Server]) -> None:
    """`installed` has Claude Code's entries that start specproxy already."""
    console = Console(highlight=False, markup=False, emoji=False)
    console.width = console.width if console.is_terminal else _WIDTH_IN_A_FILE
    for section in _sections(report, installed):
        console.print(section, soft_wrap=isinstance(section, str))
