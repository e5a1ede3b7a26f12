"""`specproxy exec`: run a command, or take over a run of it that a proxy has started."""

import argparse
import sys
from typing import NoReturn

from mcp_specproxy.cli.flags import add_config, add_state_dir, command_of
from mcp_specproxy.errors import UserError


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
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def run_exec(options: argparse.Namespace) -> NoReturn:
    command = command_of(options)
    if bool(command) == options.serve:
        raise UserError("give either `-- COMMAND` or --serve")
    if options.serve:
        _serve(options)
    from mcp_specproxy.checks.client import execute

    execute(command, options.state_dir)


def _serve(options: argparse.Namespace) -> NoReturn:
    from mcp_specproxy.cli import wrap

    wrap.configure_wrap(parser := argparse.ArgumentParser())
    empty_server = [sys.executable, "-P", "-m", "mcp_specproxy.checks.empty_server"]
    wrapping = parser.parse_args(["--name", "specproxy", "--", *empty_server])
    wrapping.config = options.config
    wrapping.state_dir = options.state_dir
    wrapping.verbose = options.verbose
    wrap.run_wrap(wrapping, learns_checks=options.checks, is_own_server=True)
