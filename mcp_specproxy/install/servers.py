"""Putting the proxy in front of a client's servers, and starting one to see its tools."""

import shutil
import sys
import sysconfig
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.catalog import CLAUDE_CODE, CODEX, CURSOR, VSCODE, Target
from mcp_specproxy.clients.claude_code.server_lists import blanked_variable, list_rules
from mcp_specproxy.clients.codex_config import listing_requirements
from mcp_specproxy.clients.entries import (
    Wrapping,
    command_line,
    may_need_login,
    parse_wrapping,
    why_not_wrappable,
    wrapped,
)
from mcp_specproxy.clients.servers import Server, servers_of
from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.location import default_name, find_config, user_config
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.errors import UserError
from mcp_specproxy.install.draft import Draft
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.wire.process import Program, program_for
from mcp_specproxy.wire.upstream import tools_of

PROGRAM = "specproxy"


@dataclass(frozen=True, slots=True)
class Launcher:
    """How a client's config is to start specproxy: the program, and the flags that every proxy gets."""

    config: Path | None = None
    state: Path | None = None
    shadow: bool = False

    def command(self, shared: bool) -> list[str]:
        """The command that starts specproxy: its bare name in a `shared` file, or else its full path.

        Desktop clients start without the shell's PATH, so they need the full path.
        """
        if shared:
            return [PROGRAM]
        script = shutil.which(PROGRAM, path=sysconfig.get_path("scripts"))
        # Without -P, a project's own files could stand in for our modules.
        return [script] if script else [sys.executable, "-P", "-m", "mcp_specproxy"]

    def path_flags(self, target: Target, shared: bool) -> list[str]:
        """The `--config` and `--state-dir` flags. In a `shared` file they are relative to the project.

        Raises:
            UserError: a file that teammates share would get a path outside the project.
        """
        flags = []
        for flag, path in (("--config", self.config), ("--state-dir", self.state)):
            if path is not None:
                flags += [flag, _in_project(path, flag, target) if shared else str(path)]
        return flags

    def wrap_flags(self, target: Target, shared: bool) -> list[str]:
        return [*self.path_flags(target, shared), *(["--shadow"] if self.shadow else [])]


def _in_project(path: Path, flag: str, target: Target) -> str:
    if not path.is_relative_to(target.project):
        variable = "SPECPROXY_" + flag.removeprefix("--").replace("-", "_").upper()
        raise UserError(
            f"{flag} {path} lies outside the project, whose config your teammates share: "
            f"move it inside, or set {variable} instead"
        )
    root = "${workspaceFolder}/" if target.client in (CURSOR, VSCODE) else ""
    return root + path.relative_to(target.project).as_posix()


@dataclass(frozen=True, slots=True)
class ProbedServer:
    """What starting a wrapped server showed: its tools, and the policy that its proxy applies to them."""

    policy: Policy
    own_settings: ServerSettings
    """Its entry in the config, without the defaults."""
    config: Path
    """The file that its proxy reads, or would read if it were there."""
    upstream: Sequence[str] = ()
    """The arguments that name this server to another command, such as `init`."""

    @property
    def eligible(self) -> list[JsonObject]:
        """The tools that policy lets run ahead."""
        return [tool for tool in self.policy.tools if tool["name"] in self.policy.eligible]


class ProxySettings(NamedTuple):
    """The config file that a proxy reads, if there is one, and its server's name and settings."""

    path: Path | None
    is_named: bool
    """Whether a flag or a variable names the file."""
    name: str
    settings: ServerSettings
    own_settings: ServerSettings
    """Its entry, without the defaults."""
    wrapping: Wrapping


def settings_of(proxy: Program) -> ProxySettings:
    """What `proxy`, a `specproxy wrap` command, finds in its config. Raises UserError if that is wrong."""
    wrapping = parse_wrapping(list(proxy.argv))
    if wrapping is None:
        raise UserError("the command wraps no server")
    given = wrapping.value("--config") or proxy.env.get("SPECPROXY_CONFIG")
    path = find_config(given and Path(proxy.cwd, Path(given).expanduser()))
    config = load_config(path, proxy.env)
    name = config.spelling(
        wrapping.value("--name") or default_name(wrapping.command, wrapping.value("--url"))
    )
    own_settings = config.servers.get(name, ServerSettings())
    return ProxySettings(path, bool(given), name, config.server(name), own_settings, wrapping)


async def probe_server(proxy: Program) -> ProbedServer:
    """Start `proxy`, a `specproxy wrap` command, and list its tools. No tool is called.

    Raises:
        UserError: its config is wrong, or the server does not start or list its tools.
    """
    path, is_named, name, settings, own_settings, wrapping = settings_of(proxy)
    # No client's permission rules apply to this proxy, so it must launch nothing.
    after_wrap = len(wrapping.launcher) + 1
    shadowed = (*proxy.argv[:after_wrap], "--shadow", *proxy.argv[after_wrap:])
    identity, tools = await tools_of(replace(proxy, argv=shadowed))
    argv = wrapping.command or settings.argv
    upstream = program_for(argv, settings.env, proxy.cwd, proxy.env) if argv else None
    named = [f"--name={name}"]
    if is_named:
        named += ["--config", str(path)]
    if url := wrapping.value("--url"):
        named += ["--url", url]
    if wrapping.command:
        named += ["--", *wrapping.command]
    policy = Policy(name, settings, tools, Facts(identity, upstream))
    return ProbedServer(policy, own_settings, path or user_config(), named)


def chosen_servers(target: Target, names: Collection[str]) -> list[Server]:
    """The servers with these names at this scope, or all of them where no name is given.

    Raises:
        UserError: the client has no such scope, or no such server.
    """
    if not target.server_lists:
        raise UserError(f"{target.client} has no config per project: use --scope user")
    servers = servers_of(target)
    known = sorted({server.name for server in servers})
    for name in names:
        if name not in known:
            nearest = get_close_matches(name, known, n=1)
            hint = f"did you mean {nearest[0]!r}?" if nearest else f"it has {', '.join(known) or 'none'}"
            raise UserError(f"{target.client} has no server {name!r} at {target.scope} scope: {hint}")
    return [server for server in servers if not names or server.name in names]


def _ruled_out_by_client(target: Target, entry: JsonObject) -> str | None:
    """Why wrapping would change which servers the client allows, or what it sends them."""
    if target.client == CODEX and (requirements := listing_requirements()):
        return f"{requirements} allows servers by command or URL, which wrapping changes"
    if target.client != CLAUDE_CODE:
        return None
    for rule in list_rules(target.claude_paths):
        if rule.allows or rule.is_managed or rule.matches(command_line(entry) or [], entry.get("url")):
            return f"{rule.source} matches servers by command or URL, which wrapping changes"
    if variable := blanked_variable(entry):
        return f"Claude Code keeps ${{{variable}}} from remote servers, but not from a wrapper"
    return None


def wrap_servers(draft: Draft, launcher: Launcher, names: Sequence[str]) -> None:
    """Plan to wrap the chosen servers, with a note for each one that is left alone."""
    target = draft.target
    servers = chosen_servers(target, names)
    if not servers:
        paths = " or ".join(str(listed.path) for listed in target.server_lists)
        draft.notes.append(f"There are no servers in {paths}.")
    for server in servers:
        if server.wrapping or server.is_receiver:
            continue
        name = server.name
        entry = server.entry
        listed = server.listed
        if reason := why_not_wrappable(entry, target.client) or _ruled_out_by_client(target, entry):
            draft.notes.append(f"{name} is left alone: {reason}.")
        elif may_need_login(entry) and not names:
            draft.notes.append(
                f"{name} is left alone: it may rely on the client's OAuth login. "
                f"Wrap it with `--server {name}`, and sign in with `specproxy login {name}` if it asks."
            )
        else:
            words = launcher.command(listed.shared)
            flags = launcher.wrap_flags(target, listed.shared)
            draft.put(listed.path, (*listed.keys, name), wrapped(entry, name, target.client, words, flags))
    shared = {listed.path for listed in target.server_lists if listed.shared}
    for path in shared.intersection(change.path for change in draft.changes):
        draft.notes.append(f"If {path.name} is committed, your teammates need `{PROGRAM}` on their PATH too.")
        if not shutil.which(PROGRAM):
            draft.notes.append(f"`{PROGRAM}` is not on your PATH: the servers will not start until it is.")
