"""`specproxy serve`: every configured server behind HTTP, or merged on stdio."""

import argparse
import functools
import logging
import os
from pathlib import Path

import anyio

from mcp_specproxy.cli import flags
from mcp_specproxy.config.location import find_config
from mcp_specproxy.errors import UserError, logger, report_thread_faults
from mcp_specproxy.faults import count_faults_in
from mcp_specproxy.gateway.plan import read_plan
from mcp_specproxy.state import state_dir


def configure_serve(parser: argparse.ArgumentParser) -> None:
    flags.add_config(parser)
    parser.add_argument(
        "--import",
        dest="imports",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="also serve the servers in this `mcpServers` file",
    )
    parser.add_argument("--host", help="default: gateway.host, or 127.0.0.1")
    parser.add_argument("--port", type=int, help="default: gateway.port, or 8750; 0 takes a free one")
    parser.add_argument("--stdio", action="store_true", help="serve one client on stdio, with merged names")
    parser.add_argument("--tenant", help="with --stdio: whose servers and credentials to use")
    flags.add_state_dir(parser)


def run_serve(options: argparse.Namespace) -> int:
    if options.tenant and not options.stdio:
        raise UserError("--tenant goes with --stdio: over HTTP, a token names the tenant")
    logging.basicConfig(format="%(name)s: %(message)s")
    logger.setLevel(logging.INFO)
    # A copy, so that servers do not inherit the config's `telemetry`.
    read = functools.partial(read_plan, find_config(options.config), options.imports, dict(os.environ))
    plan = read()
    plan.config.apply_telemetry()
    state = state_dir(options.state_dir)
    count_faults_in(state)
    report_thread_faults()
    if options.stdio:
        from mcp_specproxy.gateway.stdio import serve_stdio

        anyio.run(serve_stdio, plan, read, state, options.tenant)
    else:
        from mcp_specproxy.gateway.listener import serve_http

        port = plan.config.gateway.port if options.port is None else options.port
        anyio.run(serve_http, plan, read, state, options.host or plan.config.gateway.host, port)
    return 0
