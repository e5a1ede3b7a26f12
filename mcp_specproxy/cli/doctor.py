"""`specproxy doctor`: check the set-up. Exits with status 1 if it finds a problem."""

import argparse
import json
from dataclasses import asdict

from rich.console import Console
from rich.text import Text

from mcp_specproxy.cli import flags
from mcp_specproxy.cli.checks import Finding, run_checks
from mcp_specproxy.clients.catalog import CLIENTS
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
    for finding in run_checks(
        options.config, state_dir(options.state_dir), [options.client] if options.client else CLIENTS
    ):
        findings.append(finding)
        console.print(_line(finding))
    healthy = all(finding.status != "problem" for finding in findings)
    if options.json:
        print(json.dumps({"ok": healthy, "findings": [asdict(finding) for finding in findings]}))
    return 0 if healthy else 1
