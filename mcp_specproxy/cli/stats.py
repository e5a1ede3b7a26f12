"""`specproxy stats`, `log` and `report`, which read the ledger."""

import argparse
import json
import os
import sys
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import sqlalchemy as sa
from pydantic import TypeAdapter, ValidationError

from mcp_specproxy.cli.flags import add_config, add_json, add_name, add_state_dir
from mcp_specproxy.clients.servers import installed_servers
from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.values import Seconds
from mcp_specproxy.errors import UserError
from mcp_specproxy.faults import describe_faults, read_faults
from mcp_specproxy.reports.page import render
from mcp_specproxy.reports.summary import real_total, summarize
from mcp_specproxy.reports.terminal import print_summary
from mcp_specproxy.reports.text import NEVER_ASKED_FOR, duration, printable, status_line
from mcp_specproxy.state import pause_file, private_opener, state_dir
from mcp_specproxy.store.database import opened_store
from mcp_specproxy.store.entries import DIGEST_MARK, HIT, Entry
from mcp_specproxy.store.ledger import Selection, latest_conversations, proxy_calls

FOLLOW_POLL_S = 0.25
LOG_FIELDS = "server tool kind mode outcome predictor probability started ended wasted_s money session scope"
LOG_FIELDS += " command detail"
MAX_SESSIONS = 1000
DAY_S = 24 * 3600
ABOUT_DIGESTS = (
    "Values are kept as digests. To keep them as text, set `statistics: {arguments: true}` in the config."
)


def _add_selection_flags(parser: argparse.ArgumentParser) -> None:
    for add in (add_name, add_config, add_state_dir, add_json):
        add(parser)
    parser.add_argument("--since", type=_seconds, metavar="TIME", help="only the last 30m, 12h, 7d...")
    parser.add_argument("--tenant", help="only this tenant of a gateway")


def _selection(options: argparse.Namespace) -> Selection:
    return Selection(
        0.0 if options.since is None else time.time() - options.since, options.name, options.tenant
    )


@contextmanager
def _open_ledger(options: argparse.Namespace) -> Iterator[sa.Engine]:
    """Open the store that the flags name.

    Raises:
        UserError: the store cannot be read.
    """
    config = load_config(options.config)
    state = state_dir(options.state_dir)
    if state.exists() and not state.is_dir():
        raise UserError(f"the state folder {state} is not a folder")
    try:
        with opened_store(state, config.store) as database:
            yield database
    except sa.exc.DBAPIError as error:
        raise UserError(f"the store cannot be read: {error.orig}") from None


def _seconds(text: str) -> float:
    try:
        return TypeAdapter[float](Seconds).validate_python(text)
    except ValidationError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 30m, 12h or 7d") from None


def configure_stats(parser: argparse.ArgumentParser) -> None:
    _add_selection_flags(parser)
    parser.add_argument("--details", action="store_true", help="each tool and command, and why calls missed")
    parser.add_argument(
        "--line", action="store_true", help="one line for a status line; default: the last day"
    )


def run_stats(options: argparse.Namespace) -> int:
    if options.line and options.since is None:
        options.since = DAY_S
    with _open_ledger(options) as database:
        if options.line and not options.json:
            print(status_line(real_total(database, _selection(options))))
            return 0
        summary = summarize(database, _selection(options), load_config(options.config))
    state = state_dir(options.state_dir)
    faults = read_faults(state, _selection(options).since)
    if options.json:
        print(json.dumps({**summary.as_json(), "faults": [fault._asdict() for fault in faults]}, indent=2))
        return 0
    if summary.real.servers or summary.shadow.servers or summary.resting:
        print_summary(summary, details=options.details, is_paused=pause_file(state).exists())
    else:
        print(_why_empty(options))
    if faults:
        print(printable(f"{describe_faults(faults)}."))
    return 0


def _why_empty(options: argparse.Namespace) -> str:
    if _selection(options) != Selection():
        return "No calls have been recorded that match --name, --since and --tenant."
    if installed_servers():
        return "No calls have been recorded yet. Restart your client; if none come, run `specproxy doctor`."
    return "No calls have been recorded. Wrap your servers with `specproxy install`, and restart your client."


def configure_log(parser: argparse.ArgumentParser) -> None:
    _add_selection_flags(parser)
    parser.add_argument("-n", "--last", type=int, metavar="N", help="only the last N; default: all")
    parser.add_argument("-f", "--follow", action="store_true", help="go on; --json is then one object a line")


def run_log(options: argparse.Namespace) -> int:
    if options.last is not None and not 0 < options.last < 2**31:
        raise UserError("--last takes a positive number of calls")
    try:
        _print_log(options)
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _print_log(options: argparse.Namespace) -> None:
    chosen = _selection(options)
    newest = 0
    with _open_ledger(options) as database:
        entries = proxy_calls(database, chosen, last=options.last)
        # On stderr, so that what reads the log gets only the calls.
        if any(DIGEST_MARK in entry.arguments for entry in entries.values()):
            print(ABOUT_DIGESTS, file=sys.stderr)
        if options.json and not options.follow:
            print(json.dumps([_as_json(entry) for entry in _in_order(entries)], indent=2))
            return
        while True:
            for entry in _in_order(entries):
                print(json.dumps(_as_json(entry)) if options.json else _as_line(entry), flush=True)
            if not options.follow:
                return
            time.sleep(FOLLOW_POLL_S)
            newest = max(entries, default=newest)
            entries = proxy_calls(database, chosen, after=newest)


def _in_order(entries: dict[int, Entry]) -> list[Entry]:
    return sorted(entries.values(), key=lambda entry: entry.started)


def _as_json(entry: Entry) -> dict[str, object]:
    try:
        arguments = json.loads(entry.arguments or "null")
    except ValueError:
        # They were cut short.
        arguments = entry.arguments
    return {name: getattr(entry, name) for name in LOG_FIELDS.split()} | {"arguments": arguments}


def _as_line(entry: Entry) -> str:
    when = f"{datetime.fromtimestamp(entry.started):%Y-%m-%d %H:%M:%S}"
    why = f"{entry.predictor} {entry.probability:.0%}" if entry.predictor else entry.kind
    mode = f" [{entry.mode}]" if entry.mode not in ("", "full") else ""
    took = duration(entry.ended - entry.started)
    call = entry.command or f"{entry.server} {entry.tool}{mode} {entry.arguments}"
    if entry.outcome == HIT and entry.mode == "sandbox":
        call += f": promoted {entry.detail or 'no file'}"
    elif entry.detail:
        call += f": {entry.detail}"
    outcome = NEVER_ASKED_FOR if entry.outcome == "closed" else entry.outcome
    return printable(f"{when}  {outcome:<15} {took:>7}  {why:<13}  {call}")


def configure_report(parser: argparse.ArgumentParser) -> None:
    _add_selection_flags(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("specproxy-report.html"),
        metavar="FILE",
        help="default: specproxy-report.html",
    )
    parser.add_argument(
        "--sessions", type=int, default=20, metavar="N", help="conversations to draw; default: 20"
    )
    parser.add_argument("--open", action="store_true", help="show it in the browser")


def run_report(options: argparse.Namespace) -> int:
    if not 1 <= options.sessions <= MAX_SESSIONS:
        raise UserError(f"--sessions takes a number from 1 to {MAX_SESSIONS}")
    chosen = _selection(options)
    path = options.output.absolute()
    with _open_ledger(options) as database:
        summary = summarize(database, chosen, load_config(options.config))
        entries = latest_conversations(database, chosen, options.sessions)
    page = render(summary, entries)
    try:
        # It can show arguments, so it starts as private as the store.
        with open(path, "w", encoding="utf-8", opener=private_opener) as file:
            file.write(page)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None
    print(json.dumps({"path": str(path), **summary.as_json()}, indent=2) if options.json else path)
    if options.open:
        webbrowser.open(path.as_uri())
    return 0
