"""`specproxy exec`: run a command, or take over a run of it that a proxy has started."""

import argparse
from typing import NoReturn

from mcp_specproxy.cli.flags import add_command, add_config, add_state_dir, command_of
from mcp_specproxy.errors import UserError

SERVER_NAME = "specproxy"


def configure_exec(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_state_dir(parser)
    parser.add_argument(
        "--serve",
        action="store_true",
        help="be the proxy: an MCP server with no tools, for your client's config",
    )
    parser.add_argument(
        "--checks", action="store_true", help="with --serve: learn the checks in Claude Code's shell"
    )
    parser.add_argument("--verbose", action="store_true", help="with --serve: log each decision")
    add_command(parser, "the command to run")


def run_exec(options: argparse.Namespace) -> NoReturn:
    command = command_of(options)
    if bool(command) == options.serve:
        raise UserError("give either `-- COMMAND` or --serve")
    if options.serve:
        _serve(options)
    from mcp_specproxy.checks.client import execute

    execute(command, options.state_dir)


def _serve(options: argparse.Namespace) -> NoReturn:
    from mcp_specproxy.checks.empty_server import start_empty_server
    from mcp_specproxy.cli.upstream import ChosenUpstream, config_if_any
    from mcp_specproxy.cli.wrap import leave, relay, set_up_process
    from mcp_specproxy.cli.wrapped import Wrapped
    from mcp_specproxy.state import state_dir

    set_up_process(verbose=options.verbose)
    config = config_if_any(options.config)
    upstream = ChosenUpstream(config.spelling(SERVER_NAME) if config else SERVER_NAME, config)
    state = state_dir(options.state_dir)
    leave(relay(Wrapped(upstream, state, start_empty_server(), learns_checks=options.checks)))
