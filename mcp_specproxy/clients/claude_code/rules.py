"""Whether Claude Code would call an MCP tool or run a command without asking, by its own settings and flags.

Where the client's answer cannot be known, the tool counts as restricted. So a rule on some arguments
restricts the whole tool, and so does a `PreToolUse` hook, which might refuse it.
"""

import os
import subprocess
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from mcp_specproxy.calls import JsonObject, as_list
from mcp_specproxy.clients.claude_code.agents import agent_hooks
from mcp_specproxy.clients.claude_code.consent import servers_restriction
from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_code.hook_switches import Owner, why_hooks_are_off
from mcp_specproxy.clients.claude_code.plugins import Plugins
from mcp_specproxy.clients.claude_code.rule_syntax import covers_command, covers_tool
from mcp_specproxy.clients.claude_code.settings import (
    Layer,
    Settings,
    SettingsFiles,
    managed,
    turning_on,
)
from mcp_specproxy.clients.claude_code.tools import SHELL, rule_name
from mcp_specproxy.clients.claude_paths import ClaudePaths
from mcp_specproxy.clients.json_files import JsonFiles, Stamp, stamp, value_at
from mcp_specproxy.clients.user_hooks import Hook, tool_hooks
from mcp_specproxy.policy.decision import ASKS_BY_DEFAULT

# `git ls-files` of one path takes milliseconds; this is for a hung network drive.
GIT_TIMEOUT_S = 2
_BYPASS = "bypassPermissions"


def _rules(layer: Layer, kind: str) -> list[str]:
    return [rule.strip() for rule in as_list(layer.get("permissions", kind)) if isinstance(rule, str)]


def _rule_names(server: str, tool: JsonObject) -> tuple[str, str]:
    """How rules name the whole server, and this tool: `mcp__server` and `mcp__server__tool`."""
    prefix = f"mcp__{rule_name(server)}"
    return prefix, f"{prefix}__{rule_name(str(tool.get('name')))}"


class PermissionRules:
    """Claude Code's permission rules and hooks for one project, read again whenever their files change."""

    def __init__(self, paths: ClaudePaths, flags: ClientFlags) -> None:
        self._paths = paths
        self._flags = flags
        self._files = SettingsFiles(paths, flags)
        self._settings = Settings([], None)
        self._trusted = False
        self._account_stamp: Stamp = None
        self._allow_rules: list[str] = []
        self._bypasses = False
        self._hooks: list[Hook] = []
        self._plugin_files = JsonFiles()
        self._plugin_hooks: dict[Hook, Owner] = {}
        """Only grows, since the client keeps a plugin that is switched off in mid-session."""

    def restriction(self, server: str, tool: JsonObject) -> str | None:
        """Why the client would not call this tool straight away, if it would not."""
        if refusal := self.explicit_restriction(server, tool):
            return refusal
        for hook in self._hooks_on(server, tool):
            if hook.may_refuse:
                return f"a PreToolUse hook in {hook.origin} might refuse it"
        prefix, name = _rule_names(server, tool)
        allowed = self._bypasses or any(
            rule == prefix or (rule.startswith(f"{prefix}__") and "(" not in rule and fnmatchcase(name, rule))
            for rule in self._allow_rules
        )
        return None if allowed else ASKS_BY_DEFAULT

    def restriction_or_hook(self, server: str, tool: JsonObject) -> str | None:
        """`restriction`, or else any hook that would run on a call of this tool."""
        restriction = self.restriction(server, tool)
        hook = next(self._hooks_on(server, tool), None)
        return f"a hook in {hook.origin} runs on it" if hook else restriction

    def explicit_restriction(self, server: str, tool: JsonObject) -> str | None:
        """The part of `restriction` that someone chose: a deny or ask rule, or the server's own mark."""
        self._refresh()
        prefix, name = _rule_names(server, tool)
        for kind, effect in (("deny", "denies it"), ("ask", "would ask first")):
            for layer in self._settings.layers:
                for rule in _rules(layer, kind):
                    if covers_tool(rule, prefix, name):
                        return f"Claude Code {effect}, by the rule {rule} in {layer.origin}"
        return servers_restriction(tool) or self._settings.unreadable

    def command_restriction(
        self, spellings: Collection[str], variables: Mapping[str, str], *, is_listed: bool
    ) -> str | None:
        """Why a shell command with these variables may not run ahead. A rule on any of its spellings counts.

        That the client asks by default is no obstacle. The user's list of commands overrides their hooks.
        """
        self._refresh()
        if sandboxing := self._settings.may_turn_on("sandbox", "enabled"):
            return f"it would run outside Claude Code's own sandbox, which {sandboxing.origin} turns on"
        for layer in self._settings.layers:
            for kind in ("deny", "ask"):
                for rule in _rules(layer, kind):
                    if covers_command(rule, spellings, variables):
                        return f"the {kind} rule {rule} in {layer.origin} applies to it"
        if is_listed:
            return self._settings.unreadable
        for hook in self._hooks:
            guards_shell = hook.may_refuse and hook.matches(SHELL)
            if guards_shell and covers_command(hook.condition or SHELL, spellings, variables):
                return f"a PreToolUse hook in {hook.origin} might refuse it; `exec.commands` can allow it"
        return self._settings.unreadable

    def _hooks_on(self, server: str, tool: JsonObject) -> Iterator[Hook]:
        prefix, name = _rule_names(server, tool)
        for hook in self._hooks:
            if hook.matches(name) and covers_tool(hook.condition or name, prefix, name):
                yield hook

    def _refresh(self) -> None:
        settings = self._files.read()
        became_trusted = self._has_become_trusted()
        if settings is self._settings and not became_trusted and not self._plugin_files.have_changed():
            return
        self._settings = settings
        self._allow_rules = [rule for layer in self._granting_layers() for rule in _rules(layer, "allow")]
        self._bypasses = self._is_bypassing()
        self._hooks = self._hooks_that_may_run()

    def _hooks_that_may_run(self) -> list[Hook]:
        plugins = Plugins(self._settings, self._paths, self._flags, os.environ)
        self._plugin_hooks |= {hook: owner for owner, hook in plugins.hooks()}
        self._plugin_files = plugins.files
        owners: dict[Hook, Owner] = {
            hook: "administrator" if layer.is_managed else "user"
            for layer in self._settings.layers
            for hook in tool_hooks(layer.origin, layer.get("hooks"))
        }
        owners |= dict.fromkeys(agent_hooks(self._settings, self._paths, self._flags), "user")
        readings = self._settings.readings
        return [
            hook
            for hook, owner in (owners | self._plugin_hooks).items()
            if not all(why_hooks_are_off(owner, layers, os.environ) for layers in readings)
        ]

    def _is_bypassing(self) -> bool:
        if self._settings.may_turn_on("permissions", "disableBypassPermissionsMode"):
            return False
        mode = None
        for layer in self._settings.loaded:
            given = layer.get("permissions", "defaultMode")
            # A project cannot switch permission prompts off, but it can switch them back on.
            if given and (given != _BYPASS or layer.source not in ("project", "local")):
                mode = given
        return (self._flags.mode or mode) == _BYPASS

    def _granting_layers(self) -> list[Layer]:
        """The layers whose allow rules the client follows."""
        loaded = self._settings.loaded
        if turning_on(managed(self._settings.layers), "allowManagedPermissionRulesOnly"):
            return managed(loaded)
        # Until the user trusts a project, files that came with it grant nothing.
        return [layer for layer in loaded if self._trusted or not self._came_with_project(layer)]

    def _came_with_project(self, layer: Layer) -> bool:
        if layer.source == "local":
            return self._is_tracked(Path(layer.origin))
        return layer.source == "project"

    def _is_tracked(self, path: Path) -> bool:
        if not (self._paths.repository / ".git").exists():
            return False
        command = ["git", "-c", "core.fsmonitor=", "ls-files", "--", path.name]
        try:
            listed = subprocess.run(
                command, cwd=path.parent, stdin=subprocess.DEVNULL, capture_output=True, timeout=GIT_TIMEOUT_S
            )
        except (OSError, subprocess.TimeoutExpired):
            return True
        return bool(listed.returncode or listed.stdout)

    def _has_become_trusted(self) -> bool:
        """Look whether the user has trusted the project since the last time."""
        # The account file is large and changes all the time, and trust is not taken back within a session.
        if self._trusted:
            return False
        now = stamp(self._paths.account)
        if now == self._account_stamp:
            return False
        self._account_stamp = now
        account = JsonFiles().read(self._paths.account)
        self._trusted = any(
            value_at(account, "projects", folder.as_posix(), "hasTrustDialogAccepted")
            for folder in (self._paths.project, self._paths.repository)
        )
        return self._trusted
