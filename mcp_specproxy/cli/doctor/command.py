"""`specproxy doctor`: check the set-up. Exits with status 1 if it finds a problem."""

import argparse
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.text import Text

from mcp_specproxy.cli import flags
from mcp_specproxy.cli.doctor.finding import Finding
from mcp_specproxy.cli.doctor.hooks import check_hooks
from mcp_specproxy.cli.doctor.models import check_models
from mcp_specproxy.cli.doctor.sandboxes import check_sandboxes
from mcp_specproxy.cli.doctor.servers import check_configured, check_server
from mcp_specproxy.cli.doctor.services import check_faults, check_store, check_telemetry
from mcp_specproxy.clients.catalog import CLAUDE_CODE, CLIENTS, Target
from mcp_specproxy.clients.servers import servers_in_use
from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.location import find_config, user_config
from mcp_specproxy.config.root import Config
from mcp_specproxy.errors import UserError
from mcp_specproxy.state import state_dir

_COLOURS = {"ok": "green", "off": "dim", "warning": "yellow", "problem": "bold red"}


def configure_doctor(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--client", choices=CLIENTS, type=str.lower, help="only this client's servers")
    flags.add_config(parser)
    flags.add_state_dir(parser)
    flags.add_json(parser)


def _line(finding: Finding) -> Text:
    fix = f"\n{'':8}fix: {finding.fix}" if finding.fix else ""
    return Text.assemble(
        (f"{finding.status:8}", _COLOURS[finding.status]), f"{finding.part}: {finding.detail}{fix}"
    )


def run_doctor(options: argparse.Namespace) -> int:
    findings = []
    console = Console(soft_wrap=True, quiet=options.json)
    clients = [options.client] if options.client else CLIENTS
    for finding in diagnose(options.config, state_dir(options.state_dir), clients):
        findings.append(finding)
        console.print(_line(finding))
    healthy = all(finding.status != "problem" for finding in findings)
    if options.json:
        print(json.dumps({"ok": healthy, "findings": [asdict(finding) for finding in findings]}))
    return 0 if healthy else 1


def diagnose(given_config: str | None, state: Path, clients: Sequence[str]) -> Iterator[Finding]:
    """Make every check, and yield each finding as soon as it is known."""
    path = find_config(given_config)
    try:
        config = load_config(path)
    except UserError as error:
        yield Finding("config", "problem", str(error), f"correct {path}: no proxy starts until then")
        return
    yield Finding(
        "config",
        "ok",
        str(path) if path else f"there is no {user_config()} and no --config, so the defaults apply",
    )
    yield from check_store(config, state)
    parts = set()
    for finding in _check_servers(config, path, state, clients):
        parts.add(finding.part)
        yield finding
    yield from check_sandboxes(config, learns="checks" in parts)
    yield from check_models(config, state)
    yield check_telemetry(config)
    yield check_faults(state)


def _check_servers(
    config: Config, path: Path | None, state: Path, clients: Sequence[str]
) -> Iterator[Finding]:
    started = set()
    for client in clients:
        target = Target.here(client, "project")
        try:
            servers = servers_in_use(target)
            for server in servers:
                if (server.wrapping or server.is_receiver) and server.enabled:
                    started.add(server.name)
                    yield from check_server(server)
            if target.takes_hooks:
                yield from check_hooks(target, servers, config)
        except UserError as error:
            yield Finding(client, "problem", str(error), "correct that file")
    for name, settings in config.servers.items():
        if path and (settings.command or settings.url) and name not in started:
            started.add(name)
            yield from check_configured(name, settings.over(config.defaults), path, state)
    if not started:
        client = clients[0] if len(clients) == 1 else CLAUDE_CODE
        fix = f"run `specproxy install --client {client} --scope user`"
        detail = "none was checked: no client wraps one here, and the config gives none a `command` or `url`"
        yield Finding("servers", "warning", detail, fix)
