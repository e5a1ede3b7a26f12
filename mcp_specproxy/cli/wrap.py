"""`specproxy wrap`. The upstream starts, and the handshake passes, before anything slow is imported."""

import argparse
import gc
import logging
import os
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from mcp_specproxy.cli.flags import command_of
from mcp_specproxy.cli.upstream import ChosenUpstream, add_upstream, choose_upstream, ready_to_start
from mcp_specproxy.errors import UserError, logger
from mcp_specproxy.state import state_dir
from mcp_specproxy.wire.lines import Lines, take_standard_streams
from mcp_specproxy.wire.opening import Opening
from mcp_specproxy.wire.process import EXIT_GRACE_S, ServerProcess

# How long a message may wait for Python's lock while a predictor computes. The default is 5 ms.
SWITCH_INTERVAL_S = 0.0002
LAST_OUTPUT_S = 5.0


@dataclass(frozen=True, slots=True)
class Wrapped:
    """What is made ready before the event loop is imported."""

    upstream: ChosenUpstream
    state: Path
    shadow: bool
    record: Path | None
    client: Lines
    process: ServerProcess | None
    opening: Opening | None


def configure_wrap(parser: argparse.ArgumentParser) -> None:
    add_upstream(parser)
    parser.add_argument("--shadow", action="store_true", help="predict and count, but launch nothing")
    parser.add_argument("--record", type=Path, metavar="FILE", help="append this session to a trace")
    parser.add_argument("--verbose", action="store_true", help="log each decision, and each fault in full")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def run_wrap(
    options: argparse.Namespace, *, learns_checks: bool = False, is_own_server: bool = False
) -> NoReturn:
    """`is_own_server` says that the command is specproxy's server without tools, which needs no container."""
    logging.basicConfig(format="specproxy: %(message)s")
    logger.setLevel(logging.DEBUG if options.verbose else logging.WARNING)
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    # Imports make no garbage, and looking for it takes a tenth of their time.
    gc.disable()
    chosen = _allowed_upstream(options)
    state = state_dir(options.state_dir)
    with nullcontext(chosen) if is_own_server else ready_to_start(chosen, state) as ready:
        wrapped = _start(ready, state, options)

        import anyio

        from mcp_specproxy.cli.wrap_loop import wrap

        gc.freeze()
        gc.enable()
        received = anyio.run(wrap, wrapped, learns_checks)
        if wrapped.process:
            wrapped.process.stop(0 if received else EXIT_GRACE_S)
    wrapped.client.flush(0 if received else LAST_OUTPUT_S)
    sys.stderr.flush()
    # Threads that wait on a pipe or a dead store would hold up an orderly exit.
    os._exit(128 + received if received else wrapped.process.status if wrapped.process else 0)


def _respect_server_lists(project: Path, options: argparse.Namespace) -> None:
    """Claude Code allows and denies servers by command or URL, and sees only ours. Apply its lists here."""
    from mcp_specproxy.clients.claude_code.paths import ClaudePaths
    from mcp_specproxy.clients.claude_code.server_lists import why_blocked

    command = command_of(options)
    if reason := why_blocked(ClaudePaths.find(os.environ, project), command, options.url):
        raise UserError(f"Claude Code would not start this server: {reason}")


def _allowed_upstream(options: argparse.Namespace) -> ChosenUpstream:
    chosen = choose_upstream(options)
    if not chosen.program and not chosen.url:
        raise UserError(
            "nothing to wrap: give `-- COMMAND`, or --url, or the --name of a server in the config"
        )
    if project := os.environ.get("CLAUDE_PROJECT_DIR"):
        _respect_server_lists(Path(project), options)
    return chosen


def _start(chosen: ChosenUpstream, state: Path, options: argparse.Namespace) -> Wrapped:
    process = ServerProcess(chosen.program) if chosen.program else None
    client = take_standard_streams()
    opening = Opening(client, process.lines) if process else None
    if opening is None:
        client.start()
    return Wrapped(chosen, state, options.shadow, options.record, client, process, opening)
