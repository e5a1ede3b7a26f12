"""`specproxy login NAME`: sign in to a remote server with OAuth, or out of it."""

import argparse
import functools
import json
import os
from pathlib import Path

import anyio

from mcp_specproxy.barriers.domains import FileDomains
from mcp_specproxy.barriers.reach import EVERYTHING
from mcp_specproxy.cli import flags
from mcp_specproxy.config.load import load_config
from mcp_specproxy.errors import UserError
from mcp_specproxy.state import state_dir
from mcp_specproxy.wire.http.login import LoginRecord, record_path

SECRET_VARIABLE = "SPECPROXY_CLIENT_SECRET"


def configure_login(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", help="the server's name, as given to `wrap --name` or in the config")
    parser.add_argument("--url", help="default: the server's url in the config, or that of its last login")
    parser.add_argument("--scope", action="append", default=[], help="default: what the server asks for")
    parser.add_argument(
        "--client-id", help=f"of a client that you registered; its secret comes from ${SECRET_VARIABLE}"
    )
    parser.add_argument("--port", type=int, help="of the loopback address that the browser returns to")
    parser.add_argument("--logout", action="store_true", help="revoke and erase the login")
    flags.add_config(parser)
    flags.add_state_dir(parser)
    flags.add_json(parser)


def run_login(options: argparse.Namespace) -> int:
    try:
        from mcp.client.oauth import OAuthError
    except ImportError:
        raise UserError("this needs version 2.3 or later of the package `mcp`") from None
    state = state_dir(options.state_dir)
    url = options.url or _known_url(options, state)
    sign = _sign_out if options.logout else _sign_in
    try:
        record, outcome = sign(options, state, url)
    except OAuthError as error:
        raise UserError(f"{options.name}: {error}") from error
    # What running proxies have guessed was answered for the earlier login.
    domains = FileDomains(state)
    domains.end(domains.begin((), EVERYTHING))
    report = {"name": record.name, "issuer": record.issuer, "signed_in": not options.logout}
    print(json.dumps(report) if options.json else f"{record.name}: {outcome}")
    return 0


def _known_url(options: argparse.Namespace, state: Path) -> str:
    if configured := load_config(options.config).server(options.name).url:
        return configured
    urls = {record.url for record in LoginRecord.all(state) if record.name == options.name}
    if len(urls) != 1:
        raise UserError(f"the URL of {options.name} is not known: give it with --url")
    return urls.pop()


def _sign_in(options: argparse.Namespace, state: Path, url: str) -> tuple[LoginRecord, str]:
    from mcp_specproxy.wire.http.oauth import sign_in

    flow = functools.partial(
        sign_in,
        scopes=" ".join(options.scope).split(),
        client_id=options.client_id,
        client_secret=os.environ.get(SECRET_VARIABLE) if options.client_id else None,
        port=options.port,
    )
    record = anyio.run(flow, state, options.name, url)
    return record, f"signed in with {record.issuer}"


def _sign_out(options: argparse.Namespace, state: Path, url: str) -> tuple[LoginRecord, str]:
    from mcp_specproxy.wire.http.oauth import sign_out

    path = record_path(state, options.name, url)
    record = LoginRecord.read(path)
    if not record:
        raise UserError(f"there is no login for {options.name}")
    revoked = anyio.run(sign_out, path, record)
    return record, "signed out" if revoked else f"signed out here; {record.issuer} did not revoke the tokens"
