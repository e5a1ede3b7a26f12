"""Which server a command line and the config mean. Without a config, nothing slow is imported."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mcp_specproxy.cli.flags import add_config, add_name, add_state_dir, command_of
from mcp_specproxy.config.location import default_name, find_config, named_config, server_name
from mcp_specproxy.config.syntax import expand
from mcp_specproxy.errors import UserError
from mcp_specproxy.wire.process import Program, program_for

if TYPE_CHECKING:
    from mcp_specproxy.config.root import Config
    from mcp_specproxy.config.servers import ServerSettings


@dataclass(frozen=True, slots=True)
class ChosenUpstream:
    """The server that a command is about, and how to reach it.

    It has a program or a URL, or neither where nothing says how to reach it.
    """

    name: str
    config: "Config | None"
    program: Program | None = None
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    transport: Literal["auto", "http", "sse"] = "auto"


def add_upstream(parser: argparse.ArgumentParser) -> None:
    """Add the flags that choose a server. The caller adds `-- COMMAND`, which must come last."""
    add_name(parser)
    add_config(parser)
    add_state_dir(parser)
    parser.add_argument("--url", help="a remote server, instead of a command")
    parser.add_argument(
        "--header", action="append", default=[], metavar="'NAME: VALUE'", help="${VAR} in it is filled in"
    )
    parser.add_argument(
        "--header-env",
        action="append",
        default=[],
        metavar="NAME=VAR",
        help="a header from a variable, if set",
    )
    parser.add_argument(
        "--withhold-env", default="", metavar="VAR,...", help="variables that the server is not to inherit"
    )
    parser.add_argument("--transport", choices=["auto", "http", "sse"], help="for --url; default: auto")


def config_if_any(given: str | None) -> "Config | None":
    """Load the config. Where there is no file, return None without importing its slow models."""
    if not find_config(given):
        return None
    from mcp_specproxy.config.load import load_config

    return load_config(given)


def choose_upstream(options: argparse.Namespace) -> ChosenUpstream:
    """Combine the flags with the config's entry for the server. The flags win."""
    command = command_of(options)
    if command and options.url:
        raise UserError("give a command or --url, not both")
    name = options.name or default_name(command, options.url)
    config = config_if_any(options.config)
    settings = None
    if config:
        is_named = named_config(options.config) is not None
        name = config.spelling(
            options.name or server_name(config, command, options.url, named_config=is_named)
        )
        settings = config.server(name)
    url = options.url
    if settings and not command and not url:
        url = settings.url
        command = [] if url else settings.argv
    env = settings.env if settings else {}
    cwd = settings.cwd if settings else None
    withheld = options.withhold_env.split(",")
    inherited = {name: value for name, value in os.environ.items() if name not in withheld}
    return ChosenUpstream(
        name,
        config,
        program=program_for(command, env, cwd, inherited) if command else None,
        url=url,
        headers=_headers(options, settings, url) if url else {},
        transport=options.transport or (settings.transport if settings else "auto"),
    )


@contextmanager
def ready_to_start(chosen: ChosenUpstream, state: Path) -> Iterator[ChosenUpstream]:
    """The same server, with a program that starts it in its container if the config gives it one.

    Raises:
        UserError: the engine or the image is missing.
    """
    if not chosen.program or not chosen.config:
        yield chosen
        return
    from mcp_specproxy.sandboxed.containers import placed

    with placed(chosen.program, chosen.name, chosen.config.server(chosen.name), state) as program:
        yield replace(chosen, program=program)


def _headers(options: argparse.Namespace, settings: "ServerSettings | None", url: str) -> dict[str, str]:
    # Credentials in the config belong to the config's URL.
    pairs = list(settings.headers.items()) if settings and settings.url in (None, url) else []
    for header in options.header:
        name, colon, value = header.partition(":")
        if not colon:
            raise UserError("--header takes the form 'Name: value'")
        pairs.append((name, expand(value, os.environ)))
    for header in options.header_env:
        name, equals, variable = header.partition("=")
        if not equals:
            raise UserError("--header-env takes the form Name=VARIABLE")
        if variable in os.environ:
            pairs.append((name, os.environ[variable]))
    return {name.strip().lower(): value for name, value in pairs}
