"""`specproxy estimate`: what the proxy would have saved in the user's Claude Code sessions."""

import argparse
import json
import math
import time
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from rich.console import Console
from rich.progress import track

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.cli import flags
from mcp_specproxy.clients.catalog import CLAUDE_CODE, Target
from mcp_specproxy.clients.servers import installed_servers
from mcp_specproxy.config.load import load_config
from mcp_specproxy.errors import UserError
from mcp_specproxy.estimate.proxied import restore_waits
from mcp_specproxy.estimate.report import estimate, print_estimate
from mcp_specproxy.replay.format import read_tools
from mcp_specproxy.replay.transcript_rows import Transcript
from mcp_specproxy.replay.transcripts import read_transcripts, transcript_files
from mcp_specproxy.state import state_dir

DAY_S = 24 * 3600
# Replay takes some milliseconds a tool use for each server, and a long history has a million uses.
USES_BY_DEFAULT = 5000


def configure_estimate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="PATH", help="transcripts or folders; default: your latest"
    )
    parser.add_argument("--days", type=float, help="only transcripts written in the last DAYS")
    parser.add_argument(
        "--tools", action="append", default=[], metavar="SERVER=FILE", help="a saved tools/list result"
    )
    flags.add_config(parser)
    flags.add_state_dir(parser)
    flags.add_json(parser)


def _files(options: argparse.Namespace) -> list[Path]:
    """The transcripts to read, the latest first."""
    paths = options.paths or [Target.here(CLAUDE_CODE, "user").claude_paths.transcripts]
    if absent := next((path for path in paths if not path.exists()), None):
        raise UserError(f"there are no transcripts at {absent}: give their folder, or set CLAUDE_CONFIG_DIR")
    since = 0 if options.days is None else time.time() - options.days * DAY_S
    written = {file: file.stat().st_mtime for file in transcript_files(paths) if file.is_file()}
    return sorted((file for file in written if written[file] >= since), key=written.__getitem__, reverse=True)


def _given_tools(pairs: list[str]) -> dict[str, list[JsonObject]]:
    if not all("=" in pair for pair in pairs):
        raise UserError("--tools takes the form SERVER=FILE")
    return {server: read_tools(Path(file)) for server, _, file in (pair.partition("=") for pair in pairs)}


def _restore_waits(state: Path, store: str | None, transcripts: list[Transcript]) -> None:
    try:
        restore_waits(state, store, transcripts)
    except sa.exc.DBAPIError as error:
        raise UserError(f"the store, which has the proxy's past hits, cannot be read: {error.orig}") from None


def run_estimate(options: argparse.Namespace) -> int:
    config = load_config(options.config)
    given = _given_tools(options.tools)
    console = Console(stderr=True)
    files = _files(options)
    chosen = options.paths or options.days is not None
    with console.status("reading transcripts"):
        restore = partial(_restore_waits, state_dir(options.state_dir), config.store)
        transcripts = read_transcripts(files, math.inf if chosen else USES_BY_DEFAULT, restore)
    if not any(transcript.steps for transcript in transcripts):
        unread = sum(transcript.skipped.total() for transcript in transcripts)
        raise UserError(
            f"no Claude Code session is in these {len(transcripts)} files ({unread} rows skipped)"
        )
    progress = partial(
        track, description="replaying", console=console, transient=True, disable=not console.is_terminal
    )
    report = estimate(transcripts, config, given, progress) | {"older_files": len(files) - len(transcripts)}
    if options.json:
        print(json.dumps(report))
    else:
        print_estimate(report, installed_servers([CLAUDE_CODE]))
    return 0
