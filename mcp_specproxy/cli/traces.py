"""`specproxy learn` and `replay`, which read recorded sessions."""

import argparse
import itertools
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.cli import flags
from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.location import server_name
from mcp_specproxy.config.root import Config
from mcp_specproxy.engine.timings import PRIOR_DURATION_S, PRIOR_WINDOW_S
from mcp_specproxy.errors import UserError
from mcp_specproxy.estimate.servers import tool_lists, unknown_as_reads
from mcp_specproxy.predict.model.agreement import Outcomes
from mcp_specproxy.predict.patterns.export import patterns_of
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.storage import PatternStore
from mcp_specproxy.replay.format import CallEvent, Session, read_sessions, read_tools
from mcp_specproxy.replay.recorder import tools_file
from mcp_specproxy.replay.replay import Replay, learn
from mcp_specproxy.replay.tally import ATTACH_ASSUMES
from mcp_specproxy.replay.timed_model import ModelBudget, timed_model
from mcp_specproxy.replay.timeline import Subject
from mcp_specproxy.replay.transcript_rows import is_transcript
from mcp_specproxy.replay.transcripts import read_transcripts, session_of
from mcp_specproxy.state import state_dir
from mcp_specproxy.store.database import FILE_NAME, opened_store

# Where there is no terminal to redraw, as in a log, progress is a line for this many sessions.
SESSIONS_PER_LINE = 100

_COLUMNS = {
    "calls": "{calls}",
    "reads": "{eligible}",
    "hits": "{hits}",
    "unused": "{unused}",
    "top-1": "{top1_accuracy:.0%}",
    "top-3": "{top3_accuracy:.0%}",
    "hidden s": "{hidden_s:.1f}",
    "wasted s": "{wasted_s:.1f}",
    "saved": "{saved_share:.1%}",
    "at best": "{perfect_share:.1%}",
}
_WIDTH_IN_A_FILE = 140


def _add_input_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "traces",
        nargs="+",
        type=Path,
        metavar="TRACE",
        help="a trace, or a Claude Code transcript or folder of them",
    )
    parser.add_argument(
        "--tools",
        type=Path,
        metavar="FILE",
        help="a saved tools/list result; default: the one beside a recording",
    )
    parser.add_argument("--no-prompts", action="store_true", help="hide what the user wrote")
    flags.add_name(parser)
    flags.add_config(parser)
    flags.add_state_dir(parser)
    flags.add_json(parser)


class TraceInput:
    """The traces and transcripts that a command line names, and the servers to learn or replay from them."""

    def __init__(self, options: argparse.Namespace, *, assume_reads: bool = False) -> None:
        """With `assume_reads`, a tool whose kind the transcripts do not tell counts as a read.

        Raises:
            UserError: a file is missing or wrong. A trace's lines are checked as they are reached.
        """
        config = load_config(options.config)
        self.config = config
        name = config.spelling(
            options.name or server_name(config, (), None, named_config=bool(options.config))
        )
        for path in options.traces:
            if not path.exists():
                raise UserError(f"cannot read the trace {path}: no such file")
        from_client = [path for path in options.traces if path.is_dir() or is_transcript(path)]
        self._traces = [path for path in options.traces if path not in from_client]
        self._transcripts = read_transcripts(from_client)
        listing = options.tools or next(filter(Path.exists, map(tools_file, self._traces)), None)
        given = {name: read_tools(listing)} if listing else {}
        inferred = tool_lists(self._transcripts, config, given) if from_client else {}
        if assume_reads:
            inferred = {server: unknown_as_reads(tools) for server, tools in inferred.items()}
        self._tools = inferred | given
        servers = [name] if options.name or given or self._traces else sorted(self._tools)
        if not servers:
            raise UserError("the transcripts hold no call to an MCP server")
        if servers[0] not in self._tools:
            hint = f", or --name with one of {', '.join(sorted(self._tools))}" if self._tools else ""
            raise UserError(
                f"the tools of {name} are not known: give --tools with its tools/list result{hint}"
            )
        self.subjects = [Subject.of(server, config, self._tools) for server in servers]
        """The server that was named; for transcripts without --name, every server in them."""

    def sessions(self) -> Iterator[Session]:
        names = [*self._tools, *(tool["name"] for tools in self._tools.values() for tool in tools)]
        from_client = (session_of(transcript, names) for transcript in self._transcripts)
        return _with_progress(itertools.chain(from_client, *map(read_sessions, self._traces)))


def _with_progress(sessions: Iterator[Session]) -> Iterator[Session]:
    console = Console(stderr=True)
    columns = (SpinnerColumn(), MofNCompleteColumn(), TextColumn("sessions"), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        for count, session in enumerate(progress.track(sessions), 1):
            yield session
            if not console.is_terminal and count % SESSIONS_PER_LINE == 0:
                console.print(f"{count} sessions", highlight=False)


configure_learn = _add_input_flags


def run_learn(options: argparse.Namespace) -> int:
    given = TraceInput(options, assume_reads=True)
    with opened_store(state_dir(options.state_dir), given.config.store) as database:
        keeps_values = given.config.statistics.keeps_values
        stores = {
            subject.server: PatternStore(database, "", subject.server, keeps_values=keeps_values)
            for subject in given.subjects
        }
        known = {server: store.load() for server, store in stores.items()}
        sessions = 0
        calls = Counter[str]()
        for session in given.sessions():
            first = given.subjects[0].server
            made = Counter(event.server or first for event in session.events if isinstance(event, CallEvent))
            for subject in given.subjects:
                if made[subject.server]:
                    learn(subject, [session], known[subject.server], prompts=not options.no_prompts)
            sessions += 1
            calls += made
        # Once, at the end: a bad line or an interrupt leaves the store as it was.
        for server, store in stores.items():
            store.save(known[server])
    servers = {name: {"calls": calls[name], "patterns": len(patterns_of(known[name]))} for name in known}
    if options.json:
        profiles = {subject.server: subject.profile for subject in given.subjects}
        total = sum(calls[name] for name in known)
        print(json.dumps({"sessions": sessions, "calls": total, "servers": servers, "profiles": profiles}))
        return 0
    for subject in given.subjects:
        message = "{}: learned from {calls} calls in {} sessions; {patterns} patterns are known."
        print(message.format(subject.server, sessions, **servers[subject.server]))
        if subject.profile:
            print(f"  {_describe_profile(subject)}")
        if not subject.policy.eligible:
            print(
                "  None of its tools may run ahead. Give those that only read `mode: full`, and learn again."
            )
    return 0


def configure_replay(parser: argparse.ArgumentParser) -> None:
    _add_input_flags(parser)
    parser.add_argument("--attach", action="store_true", help="as if the server had `attach: true`")
    parser.add_argument("--no-patterns", action="store_true", help="leave out the pattern predictor")
    parser.add_argument("--no-model", action="store_true", help="leave out the config's model speculator")
    parser.add_argument(
        "--model-latency", type=float, metavar="SECONDS", help="assume this time for each answer of the model"
    )


def run_replay(options: argparse.Namespace) -> int:
    if not (options.model_latency is None or options.model_latency >= 0):
        raise UserError("--model-latency must be zero or more seconds")
    given = TraceInput(options)
    if len(given.subjects) > 1:
        names = ", ".join(subject.server for subject in given.subjects)
        raise UserError(f"choose a server with --name: {names}")
    server = given.subjects[0].server
    knowledge = None if options.no_patterns else _stored_knowledge(options, given.config, server)
    models = () if options.no_model else given.config.speculator
    subject = given.subjects[0].attaching() if options.attach else given.subjects[0]
    replay = Replay(subject, knowledge, prompts=not options.no_prompts)
    outcomes: Outcomes = {}
    budget = ModelBudget(given.config.money_for_models(subject.policy.settings.budget))
    for session in given.sessions():
        timed = timed_model(subject.policy, models, options.model_latency, outcomes, budget)
        with timed if models else nullcontext() as model:
            replay.play(session, slow=model)
    report = replay.tally.report()
    if options.json:
        print(json.dumps(report | {"profile": subject.profile}))
    else:
        _print_replay(report)
        print(_describe_profile(subject))
    return 0


def _describe_profile(subject: Subject) -> str:
    if subject.profile is None:
        return "No profile was applied."
    if subject.policy.sources.is_assumed:
        return f"The {subject.profile} profile was applied by name; the tools' fingerprints do not match it."
    return f"The {subject.profile} profile was applied."


def _stored_knowledge(options: argparse.Namespace, config: Config, server: str) -> Knowledge:
    state = state_dir(options.state_dir)
    keeps_values = config.statistics.keeps_values
    if not config.store and not (state / FILE_NAME).exists():
        return Knowledge(keeps_values=keeps_values)
    with opened_store(state, config.store) as database:
        return PatternStore(database, "", server, keeps_values=keeps_values).load()


def _print_replay(report: JsonObject) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("tool", overflow="fold")
    for heading in _COLUMNS:
        table.add_column(heading, justify="right")
    for name, figures in (*report["tools"].items(), ("total", report)):
        cells = (cell.format_map(figures) for cell in _COLUMNS.values())
        table.add_row(Text(name), *cells, style="bold" if figures is report else None)
    console = Console(highlight=False)
    console.width = console.width if console.is_terminal else _WIDTH_IN_A_FILE
    console.print(table)
    print(
        "{hit_rate:.1%} of reads were hits ({hits_per_call:.1%} of all calls), at {unused_per_read:.2f}"
        " unused speculations per read, in {sessions} sessions.\n"
        "Task time saved: {saved_share:.1%}; a perfect guesser would save {perfect_share:.1%}.".format_map(
            report
        )
    )
    if report["misses"]:
        misses = (f"{count} {why.replace('_', ' ')}" for why, count in report["misses"].items())
        print("Misses:", ", ".join(misses))
    if report["attach"]["attached"]:
        print(
            "Attached: {attached} results, of which {used} were needed. {turns_skipped} of {turns} turns were"
            " skipped, for {text_share:.1%} more result text.".format_map(report["attach"]),
            ATTACH_ASSUMES,
        )
    if report["model"]["requests"]:
        print(
            "Model: {requests} requests, {late} too late, {input_tokens} tokens in, {output_tokens} out,"
            " cost {cost:.4f}.".format_map(report["model"])
        )
    if report["assumed_timings"]:
        print(
            f"{report['assumed_timings']} calls have no timings; times assume {PRIOR_WINDOW_S} s of thinking"
            f" and {PRIOR_DURATION_S} s for a tool."
        )
