"""`specproxy wrap`. The upstream starts, and the handshake passes, before anything slow is imported."""

import argparse
import gc
import logging
import os
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn

from mcp_specproxy.attach.announcement import announced, mark_for
from mcp_specproxy.cli.flags import add_command, command_of
from mcp_specproxy.cli.upstream import ChosenUpstream, add_upstream, choose_upstream, ready_to_start
from mcp_specproxy.cli.wrapped import Wrapped
from mcp_specproxy.errors import UserError, logger
from mcp_specproxy.state import state_dir
from mcp_specproxy.wire.lines import take_standard_streams
from mcp_specproxy.wire.opening import Amend, Opening
from mcp_specproxy.wire.process import EXIT_GRACE_S, ServerProcess

# How long a message may wait for Python's lock while a predictor computes. The default is 5 ms.
SWITCH_INTERVAL_S = 0.0002
LAST_OUTPUT_S = 5.0


def configure_wrap(parser: argparse.ArgumentParser) -> None:
    add_upstream(parser)
    parser.add_argument("--shadow", action="store_true", help="predict and count, but launch nothing")
    parser.add_argument("--record", type=Path, metavar="FILE", help="append this session to a trace")
    parser.add_argument("--verbose", action="store_true", help="log each decision, and each fault in full")
    add_command(parser)


def run_wrap(options: argparse.Namespace) -> NoReturn:
    set_up_process(verbose=options.verbose)
    chosen = _allowed_upstream(options)
    state = state_dir(options.state_dir)
    with ready_to_start(chosen, state) as ready:
        process = ServerProcess(ready.program) if ready.program else None
        lines = process.lines if process else None
        status = relay(Wrapped(ready, state, lines, process, shadow=options.shadow, record=options.record))
    leave(status)


def set_up_process(*, verbose: bool) -> None:
    """Set up logging and the interpreter for a proxy. The garbage collector stays off until `relay`."""
    logging.basicConfig(format="specproxy: %(message)s")
    logger.setLevel(logging.DEBUG if verbose else logging.WARNING)
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    # Imports make no garbage, and looking for it takes a tenth of their time.
    gc.disable()


def relay(wrapped: Wrapped) -> int:
    """Stand between the standard streams and the server until either closes, and return the exit status."""
    # The server's environment has been settled, so it does not get these.
    if wrapped.upstream.config:
        wrapped.upstream.config.apply_telemetry()
    client = take_standard_streams()
    opening = Opening(client, wrapped.lines, _announcer(wrapped)) if wrapped.lines else None
    if opening is None:
        client.start()

    import anyio

    from mcp_specproxy.cli.wrap_loop import run_proxy

    gc.freeze()
    gc.enable()
    received_signal = anyio.run(run_proxy, wrapped, client, opening)
    if wrapped.process:
        wrapped.process.stop(0 if received_signal else EXIT_GRACE_S)
    if received_signal:
        return 128 + received_signal
    client.flush(LAST_OUTPUT_S)
    return wrapped.process.status if wrapped.process else 0


def _announcer(wrapped: Wrapped) -> Amend | None:
    """What tells the model of attachments, if there may be any."""
    config = wrapped.upstream.config
    if config and config.server(wrapped.upstream.name).attaches and wrapped.process and not wrapped.shadow:
        return partial(announced, mark_for())
    return None


def leave(status: int) -> NoReturn:
    """Exit at once. Threads that wait on a pipe or a dead store would hold up an orderly exit."""
    sys.stderr.flush()
    os._exit(status)


def _respect_server_lists(project: Path, options: argparse.Namespace) -> None:
    """Claude Code allows and denies servers by command or URL, and sees only ours. Apply its lists here."""
    from mcp_specproxy.clients.claude_code.server_lists import why_blocked
    from mcp_specproxy.clients.claude_paths import ClaudePaths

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
