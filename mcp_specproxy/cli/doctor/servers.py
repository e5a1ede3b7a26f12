"""Whether each wrapped server starts, and has tools that may run ahead."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import anyio

from mcp_specproxy.attach.wording import BESIDE_STRUCTURED, with_structured_content
from mcp_specproxy.cli.doctor.finding import Finding
from mcp_specproxy.clients.catalog import CLAUDE_CODE
from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_code.rules import PermissionRules
from mcp_specproxy.clients.servers import Server
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.errors import UserError
from mcp_specproxy.install.servers import Launcher, ProbedServer, probe_server, settings_of
from mcp_specproxy.policy.decision import ASKS_BY_DEFAULT
from mcp_specproxy.policy.draft import propose
from mcp_specproxy.policy.unknown_names import unknown_names
from mcp_specproxy.redaction import default_redactor
from mcp_specproxy.wire.process import Program, program_for
from mcp_specproxy.wire.upstream import tools_of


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
    if not _is_found(program):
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
    yield from _policy_findings(part, probed)
    if target.client == CLAUDE_CODE and (asked := _asked_about(server, probed)):
        detail = f"Claude Code would ask first, so these do not run ahead: {', '.join(asked)}"
        yield Finding(part, "warning", detail, f"run `specproxy install {where} --name-tools`")


def check_configured(name: str, settings: ServerSettings, config: Path, state: Path) -> Iterator[Finding]:
    """Start and check a server that only specproxy's own config describes, as for `serve`."""
    flags = [f"--name={name}", "--config", str(config.absolute()), "--state-dir", str(state)]
    try:
        proxy = program_for([*Launcher().command(shared=False), "wrap", *flags], {}, None)
        yield from _policy_findings(name, anyio.run(probe_server, proxy))
    except UserError as error:
        if settings.command and settings.runs_in_container:
            fix = _fix_in_container(settings, settings.argv)
        else:
            fix = f"correct servers.{name} in {config}; its own errors stand above"
        yield Finding(name, "problem", str(error), fix)


def _fix_in_container(settings: ServerSettings, command: Sequence[str]) -> str:
    return (
        f"its own errors stand above: it runs in {settings.sandbox.backend}, which must work, "
        f"and the image {settings.sandbox.image} must have {command[0]}"
    )


def _is_found(program: Program) -> bool:
    name = program.argv[0]
    path = os.path.join(program.cwd, name) if os.path.dirname(name) else name
    return shutil.which(path, path=program.env.get("PATH")) is not None


def _fix_for_failed_start(server: Server, program: Program) -> str:
    if server.wrapping and server.wrapping.value("--url"):
        return f"check its URL and headers in {server.listed.path}, or run `specproxy login {server.name}`"
    upstream = program.argv[program.argv.index("--") + 1 :] if "--" in program.argv else ()
    with suppress(UserError):
        settings = settings_of(program).settings
        command = upstream or settings.argv
        if settings.runs_in_container and command:
            return _fix_in_container(settings, command)
    if upstream and not _is_found(program_for(upstream, {}, program.cwd, program.env)):
        return f"install {upstream[0]}, or correct the command in {server.listed.path}"
    return f"correct its entry in {server.listed.path}; its own errors stand above"


def _policy_findings(part: str, probed: ProbedServer) -> Iterator[Finding]:
    policy = probed.policy
    detail = f"starts; policy lets {len(probed.eligible)} of its {len(policy.tools)} tools run ahead"
    if probed.eligible:
        yield Finding(part, "ok", detail)
    elif policy.sources.profile and not any(propose(policy, tool).rule for tool in policy.tools):
        yield Finding(part, "off", f"{detail}, as the {policy.sources.profile.name} profile has it")
    else:
        fix = f"mark its reads in {probed.config}; `{_init_command(probed)}` prints a start"
        yield Finding(part, "warning", detail, fix)
    for sentence in unknown_names(probed.own_settings, policy.tools):
        yield Finding(part, "warning", sentence, f"correct servers.{policy.server} in {probed.config}")
    if structured := with_structured_content(probed.eligible, policy.settings):
        detail = f"nothing is attached to replies with `structuredContent`, as of {', '.join(structured)}"
        yield Finding(part, "warning", detail, BESIDE_STRUCTURED)


def _init_command(probed: ProbedServer) -> str:
    return default_redactor()(shlex.join(["specproxy", "init", *probed.upstream]))


def _asked_about(server: Server, probed: ProbedServer) -> list[str]:
    rules = PermissionRules(server.target.claude_paths, ClientFlags())
    unnamed = [tool for tool in probed.eligible if tool["name"] not in probed.policy.settings.tools]
    return [tool["name"] for tool in unnamed if rules.restriction(server.name, tool) == ASKS_BY_DEFAULT]
