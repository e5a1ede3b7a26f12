"""The checks that `specproxy doctor` makes: servers, hooks, store, sandbox, models and telemetry."""

import os
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import anyio
import sqlalchemy as sa

from mcp_specproxy.checks.learning import why_no_project
from mcp_specproxy.clients.catalog import CLAUDE_CODE, CODEX, Target
from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_code.hook_settings import learns_checks, routes_shell
from mcp_specproxy.clients.claude_code.rules import PermissionRules
from mcp_specproxy.clients.codex_hooks import TRUST_STEP, are_trusted
from mcp_specproxy.clients.entries import CHECKS_FLAG
from mcp_specproxy.clients.servers import Server, servers_in_use
from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.location import find_config
from mcp_specproxy.config.root import Config
from mcp_specproxy.config.sandbox import SandboxConfig
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.errors import UserError
from mcp_specproxy.faults import LOG_VARIABLE, describe_faults, read_faults
from mcp_specproxy.install.hooks import installed_hooks, obstacle_to_hooks, obstacles_to_checks
from mcp_specproxy.install.servers import Launcher, ProbedServer, probe_server, settings_of
from mcp_specproxy.policy.decision import ASKS_BY_DEFAULT
from mcp_specproxy.predict.model.checkup import check_model
from mcp_specproxy.redaction import default_redactor
from mcp_specproxy.reports.model_return import model_return
from mcp_specproxy.reports.text import model_verdict
from mcp_specproxy.sandboxed.setup import (
    cost_of_not_observing,
    describe_backend,
    proven_backend,
)
from mcp_specproxy.state import pause_file
from mcp_specproxy.store.database import FILE_NAME, open_store, opened_store
from mcp_specproxy.store.ledger import Selection
from mcp_specproxy.telemetry.export import check_collector
from mcp_specproxy.wire.process import Program, program_for
from mcp_specproxy.wire.upstream import tools_of
from specproxy_sandbox.containers.engine import EngineUnavailable

RECENT_DAYS = 7


@dataclass(frozen=True, slots=True)
class Finding:
    """The outcome of one check, with its fix if it needs one."""

    part: str
    status: Literal["ok", "off", "warning", "problem"]
    """A warning costs savings. A problem breaks something that the user has set up."""
    detail: str
    fix: str | None = None


def check_hooks(target: Target, servers: Sequence[Server], config: Config) -> Iterator[Finding]:
    """Check that the client's hooks are installed once, have their server, and route the listed commands."""
    hooks = {scope.scope: installed_hooks(scope) for scope in target.scopes_in_use}
    scopes = [scope for scope, events in hooks.items() if "PostToolUse" in events]
    if not scopes and not any(server.wrapping for server in servers):
        return
    install = f"specproxy install --client {target.client} --scope {scopes[-1] if scopes else target.scope}"
    part = "hooks in codex" if target.client == CODEX else "hooks"
    if not scopes:
        detail = "the proxies see neither prompts nor the client's own edits"
        if target.client != CODEX:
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
        yield Finding("checks", "warning", obstacles[0], "see docs/checks.md, under Permissions")
    else:
        yield Finding("checks", "ok", "tests, builds and linters are learned and run ahead")


def check_store(config: Config, state: Path) -> Iterator[Finding]:
    """Check that the store opens, and that speculation is not paused."""
    if pause_file(state).exists():
        yield Finding("speculation", "warning", "it is paused", "run `specproxy resume`")
    where = "the database at `store`" if config.store else str(state / FILE_NAME)
    try:
        open_store(state, config.store).dispose()
    except (UserError, OSError, sa.exc.SQLAlchemyError) as error:
        if config.store:
            fix = "correct `store` in the config, or start the database"
        elif isinstance(error, OSError):
            fix = f"make {state} a folder that you can write, or set SPECPROXY_STATE_DIR"
        else:
            fix = "run `specproxy forget` to start with an empty store"
        yield Finding("store", "problem", f"{where}: {getattr(error, 'orig', error)}", fix)
    else:
        yield Finding("store", "ok", where)


def check_faults(state: Path) -> Finding:
    """Check whether any proxy has swallowed an exception lately."""
    faults = read_faults(state, time.time() - RECENT_DAYS * 86400)
    if not faults:
        return Finding("faults", "ok", f"none in the last {RECENT_DAYS} days")
    fix = f"mend any problem above; or set {LOG_VARIABLE} to a file, and report the traceback that it gets"
    return Finding("faults", "warning", describe_faults(faults), fix)


def check_sandboxes(config: Config, *, learns: bool = False) -> Iterator[Finding]:
    """Check that each sandbox back end in use works here. `learns` says that learned checks need one."""
    servers = [config.defaults, *(server.over(config.defaults) for server in config.servers.values())]
    used = [server.sandbox for server in servers if server.uses_sandbox]
    for_shell = []
    if config.exec.commands:
        has_own = "exec" in config.servers
        for_shell = [config.server("exec").sandbox] if has_own else [server.sandbox for server in servers]
        used += [settings.for_shell() for settings in for_shell]
    if learns:
        for_shell.append(config.server("exec").sandbox)
        used.append(for_shell[-1].for_shell().confined())
    for engine in sorted({settings.backend for settings in for_shell if settings.is_container}):
        detail = f"shell commands run on this machine, so `exec` and checks use `backend: auto`, not {engine}"
        yield Finding("sandbox", "ok", detail)
    if not used:
        fix = f"run `specproxy install --client {CLAUDE_CODE} --scope project --checks` for quicker tests"
        yield Finding("sandbox", "off", "no tool has mode sandbox, and no shell command runs ahead", fix)
    for settings in dict.fromkeys(used):
        yield from check_sandbox(settings)


def check_sandbox(settings: SandboxConfig) -> Iterator[Finding]:
    """Prove one back end, and say what it lacks."""
    try:
        backend = proven_backend(settings)
    except UserError as error:
        yield _sandbox_problem(error, settings)
        return
    if backend.name == "worktree":
        fix = "use `backend: auto`, so that the kernel keeps a guess from your files and services"
        yield Finding("sandbox", "warning", describe_backend(backend, settings), fix)
    else:
        yield Finding("sandbox", "ok", describe_backend(backend, settings))
    if lacking := cost_of_not_observing(backend, settings):
        yield Finding("sandbox", "warning", *lacking)


def _sandbox_problem(error: UserError, settings: SandboxConfig) -> Finding:
    problem = error.__cause__
    if isinstance(problem, EngineUnavailable):
        detail = f"servers with `backend: {settings.backend}` do not start: {problem.cause}"
        return Finding("sandbox", "problem", detail, problem.fix)
    if settings.is_container:
        fix = "use an image with `sh` and `cp`, whose entrypoint, if any, runs its arguments"
    else:
        fix = "install what is missing" + " or use `backend: auto`" * (settings.backend != "auto")
    return Finding("sandbox", "problem", str(error), fix)


def check_models(config: Config) -> Iterator[Finding]:
    """Check that each configured model answers a request."""
    if not config.speculator:
        yield Finding("model", "off", "no `speculator` is configured")
    for settings in config.speculator:
        answer = anyio.run(check_model, settings, config.money_for_models(config.defaults.budget))
        if answer.ok:
            yield Finding("model", "ok", answer.detail)
        else:
            fix = "start the model's server, or correct `speculator` in the config and its API key"
            yield Finding("model", "problem", answer.detail, fix)


def check_model_return(config: Config, state: Path) -> Iterator[Finding]:
    """Check that the models' recent answers came in time, and paid for their tokens."""
    try:
        with opened_store(state, config.store) as database:
            recent = model_return(database, Selection(time.time() - RECENT_DAYS * 86400))
    except (UserError, OSError, sa.exc.SQLAlchemyError):
        # `check_store` has said why.
        return
    if recent:
        verdict, fix = model_verdict(recent)
        yield Finding("model", "warning" if fix else "ok", f"in the last {RECENT_DAYS} days, {verdict}", fix)


def check_telemetry() -> Finding:
    """Check that the collector takes a span."""
    outcome = check_collector()
    if outcome is None:
        return Finding("telemetry", "off", "no OTEL_* variable names a collector")
    works, detail = outcome
    if works:
        return Finding("telemetry", "ok", detail)
    return Finding("telemetry", "problem", detail, "start the collector, or correct the OTEL_* variables")


def check_server(server: Server) -> Iterator[Finding]:
    """Start a wrapped server as its client would, and check that some of its tools may run ahead."""
    target = server.target
    part = f"{server.name} in {server.target.client}"
    where = f"--client {target.client} --scope {target.scope}"
    try:
        program = server.program()
        if server.entry.get("envFile"):
            raise UserError("only the client reads its `envFile`")
    except UserError as error:
        yield Finding(
            part, "warning", f"not started: {error}", "set the variable, or check the server in the client"
        )
        return
    if not _is_found(program.argv[0], program):
        fix = f"put it on the PATH, or run `specproxy uninstall {where}` and install again"
        yield Finding(part, "problem", f"{program.argv[0]} is not found", fix)
        return
    try:
        if server.is_receiver:
            anyio.run(tools_of, program)
            yield Finding(part, "ok", "starts, and takes the hooks' reports")
            return
        probed = anyio.run(probe_server, program)
    except UserError as error:
        yield Finding(part, "problem", str(error), _fix_for_failed_start(server, program))
        return
    yield _policy_finding(part, probed)
    if target.client == CLAUDE_CODE and (asked := _asked_about(server, probed)):
        detail = f"Claude Code would ask first, so these do not run ahead: {', '.join(asked)}"
        yield Finding(part, "warning", detail, f"run `specproxy install {where} --name-tools`")


def check_configured(name: str, settings: ServerSettings, config: Path, state: Path) -> Finding:
    """Start and check a server that only specproxy's own config describes, as for `serve`."""
    flags = [f"--name={name}", "--config", str(config.absolute()), "--state-dir", str(state)]
    try:
        proxy = program_for([*Launcher().command(shared=False), "wrap", *flags], {}, None)
        return _policy_finding(name, anyio.run(probe_server, proxy))
    except UserError as error:
        if settings.command and settings.runs_in_container:
            return Finding(name, "problem", str(error), _fix_in_container(settings, settings.argv))
        return Finding(
            name, "problem", str(error), f"correct servers.{name} in {config}; its own errors stand above"
        )


def _fix_in_container(settings: ServerSettings, command: Sequence[str]) -> str:
    return (
        f"its own errors stand above: it runs in {settings.sandbox.backend}, which must work, "
        f"and the image {settings.sandbox.image} must have {command[0]}"
    )


def _is_found(name: str, program: Program) -> bool:
    path = os.path.join(program.cwd, name) if os.path.dirname(name) else name
    return shutil.which(path, path=program.env.get("PATH")) is not None


def _fix_for_failed_start(server: Server, program: Program) -> str:
    if server.wrapping and server.wrapping.value("--url"):
        return f"check its URL and headers in {server.listed.path}, or run `specproxy login {server.name}`"
    upstream = program.argv[program.argv.index("--") + 1 :] if "--" in program.argv else ()
    with suppress(UserError):
        settings = settings_of(program).settings
        if settings.runs_in_container and (command := upstream or settings.argv):
            return _fix_in_container(settings, command)
    if upstream and not _is_found((own := program_for(upstream, {}, program.cwd, program.env)).argv[0], own):
        return f"install {upstream[0]}, or correct the command in {server.listed.path}"
    return f"correct its entry in {server.listed.path}; its own errors stand above"


def _policy_finding(part: str, probed: ProbedServer) -> Finding:
    detail = f"starts; policy lets {len(probed.eligible)} of its {len(probed.policy.tools)} tools run ahead"
    if probed.eligible:
        return Finding(part, "ok", detail)
    return Finding(
        part,
        "warning",
        detail,
        f"mark its reads in {probed.config}; `{_init_command(probed)}` prints a start",
    )


def _init_command(probed: ProbedServer) -> str:
    return default_redactor()(shlex.join(["specproxy", "init", *probed.upstream]))


def _asked_about(server: Server, probed: ProbedServer) -> list[str]:
    rules = PermissionRules(server.target.claude_paths, ClientFlags())
    unnamed = [tool for tool in probed.eligible if tool["name"] not in probed.policy.settings.tools]
    return [tool["name"] for tool in unnamed if rules.restriction(server.name, tool) == ASKS_BY_DEFAULT]


def run_checks(given_config: str | None, state: Path, clients: Sequence[str]) -> Iterator[Finding]:
    """Make every check, and yield each finding as soon as it is known."""
    path = find_config(given_config)
    try:
        config = load_config(path)
    except UserError as error:
        yield Finding("config", "problem", str(error), f"correct {path}: no proxy starts until then")
        return
    yield Finding("config", "ok", str(path) if path else "there is no file, so the defaults apply")
    yield from check_store(config, state)
    findings = []
    for finding in _check_servers(config, path, state, clients):
        findings.append(finding)
        yield finding
    yield from check_sandboxes(config, learns=any(finding.part == "checks" for finding in findings))
    yield from check_models(config)
    if config.speculator:
        yield from check_model_return(config, state)
    yield check_telemetry()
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
            yield check_configured(name, settings.over(config.defaults), path, state)
    if not started:
        client = clients[0] if len(clients) == 1 else CLAUDE_CODE
        fix = f"run `specproxy install --client {client} --scope user`"
        yield Finding("servers", "warning", "none is wrapped here", fix)
