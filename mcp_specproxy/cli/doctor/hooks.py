"""Whether a client's hooks are installed, and will run."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from mcp_specproxy.checks.session import why_no_project
from mcp_specproxy.cli.doctor.finding import Finding
from mcp_specproxy.clients.catalog import CODEX, Target
from mcp_specproxy.clients.claude_code.hook_settings import learns_checks, routes_shell
from mcp_specproxy.clients.codex_hooks import TRUST_STEP, are_trusted
from mcp_specproxy.clients.entries import CHECKS_FLAG
from mcp_specproxy.clients.servers import Server
from mcp_specproxy.config.root import Config
from mcp_specproxy.install.hooks import installed_hooks, obstacle_to_hooks, obstacles_to_checks


def check_hooks(target: Target, servers: Sequence[Server], config: Config) -> Iterator[Finding]:
    """Check that the client's hooks are installed once, have their server, and route the listed commands."""
    hooks = {scope.scope: installed_hooks(scope) for scope in target.scopes_in_use}
    scopes = [scope for scope, events in hooks.items() if "PostToolUse" in events]
    if not scopes and not any(server.wrapping for server in servers):
        return
    install = f"specproxy install --client {target.client} --scope {scopes[-1] if scopes else target.scope}"
    part = "hooks in codex" if target.client == CODEX else "hooks"
    if not scopes:
        if target.client == CODEX:
            detail = "the proxies see neither prompts nor the client's own edits"
        else:
            detail = "the proxies see prompts and the client's own edits only in its transcript"
        yield Finding(part, "off", detail, f"run `{install} --hooks`")
    elif not any(server.is_receiver for server in servers):
        yield Finding(
            part, "problem", "the server that they report to is missing", f"run `{install} --hooks`"
        )
    elif obstacle := obstacle_to_hooks(target):
        yield Finding(part, "warning", *obstacle)
    elif len(scopes) > 1:
        fix = f"run `{install.replace(' install ', ' uninstall ')}`, and install again"
        yield Finding(part, "warning", "both scopes have them, so each event is reported twice", fix)
    elif target.client == CODEX and not are_trusted(target, replace(target, scope=scopes[0]).settings):
        yield Finding(part, "warning", "Codex skips them until they are trusted and enabled", TRUST_STEP)
    else:
        yield Finding(part, "ok", f"installed at {scopes[0]} scope")
    if target.client == CODEX:
        return
    if any(map(learns_checks, hooks.values())):
        yield from check_learned_checks(target, servers, f"{install} --checks")
        return
    if config.exec.commands and not any(map(routes_shell, hooks.values())):
        detail = "Claude Code's shell does not ask the proxy about the listed commands"
        yield Finding("hooks", "warning", detail, f"run `{install} --exec`")


def check_learned_checks(target: Target, servers: Sequence[Server], install: str) -> Iterator[Finding]:
    """Check that nothing keeps `install --checks` from working in this project."""
    if not any(server.is_receiver and CHECKS_FLAG in server.entry["args"] for server in servers):
        yield Finding("checks", "problem", "no server watches the shell", f"run `{install}`")
    elif why := why_no_project(os.path.realpath(target.project)):
        yield Finding("checks", "warning", why, "start Claude Code in a project's folder")
    elif obstacle := obstacle_to_hooks(target):
        yield Finding("checks", "warning", f"No learned check runs ahead for now. {obstacle[0]}", obstacle[1])
    elif obstacles := obstacles_to_checks(target):
        yield Finding("checks", "warning", obstacles[0], "see docs/guides/tests.md, under Permissions")
    else:
        yield Finding("checks", "ok", "tests, builds and linters are learned and run ahead")
