"""The steps of `install`, each shown as a diff and confirmed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from mcp_specproxy.clients.catalog import CLAUDE_CODE, CODEX, Target
from mcp_specproxy.clients.codex_hooks import TRUST_STEP
from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.location import find_config, user_config
from mcp_specproxy.config.sandbox import ExecConfig
from mcp_specproxy.errors import UserError
from mcp_specproxy.install.dialog import Dialog
from mcp_specproxy.install.draft import Draft
from mcp_specproxy.install.git_ignore import ignore_settings
from mcp_specproxy.install.hooks import (
    add_report_hooks,
    installed_hooks,
    obstacle_to_hooks,
    obstacles_to_checks,
    route_commands,
)
from mcp_specproxy.install.policy import add_exec_commands, name_tools
from mcp_specproxy.install.servers import Launcher, chosen_servers, wrap_servers
from mcp_specproxy.state import state_dir

CHECKS_SUMMARY = """\
specproxy will learn which of Claude Code's shell commands are tests, builds and linters, and start them after
edits, in a sandbox with no network. A result is used only if Claude Code then runs that very command.
This adds hooks, and a server without tools (--dry-run shows the diff):"""
CHECKS_NEXT = """\
A check is answered ahead from its third run on. `specproxy stats` shows the time saved and why a run missed;
`specproxy stats --line` suits Claude Code's status line."""
HOOKS_QUESTION = "Add these hooks, so that prompts and the client's own edits reach the proxies?"
NAMES_OFFER = (
    "Tools that Claude Code asks about do not run ahead. Start each server to list its read-only tools?"
)


@dataclass(frozen=True, slots=True)
class InstallOptions:
    """What the flags of `install` ask for."""

    servers: Sequence[str]
    hooks: bool | None
    """None adds them if a server is wrapped."""
    name_tools: bool
    commands: Sequence[str] | None
    """Shell commands to list in the config. None leaves the shell as it is."""
    checks: bool = False


class Installation:
    """One run of `install`: wraps the servers, adds hooks, and for Claude Code names tools."""

    def __init__(self, target: Target, launcher: Launcher, options: InstallOptions, dialog: Dialog) -> None:
        """Check the options against the config.

        Raises:
            UserError: the config or an option is wrong. Nothing has been written.
        """
        self._target = target
        self._launcher = launcher
        self._options = options
        self._dialog = dialog
        uses_shell = options.checks or options.commands is not None
        if target.client != CLAUDE_CODE and (options.name_tools or uses_shell):
            raise UserError("--checks, --name-tools and --exec are for --client claude-code")
        if options.hooks and not target.takes_hooks:
            raise UserError("--hooks is for --client claude-code, and for codex on Linux and macOS")
        if options.hooks is False and uses_shell:
            raise UserError("--checks and --exec work through hooks: leave out --no-hooks")
        self._listed = load_config(launcher.config).exec.commands
        self._added = [
            words for words in _command_patterns(options.commands or ()) if words not in self._listed
        ]
        if options.checks and launcher.shadow:
            raise UserError("--checks has no shadow mode; `specproxy estimate` shows what it would save")
        if options.commands is not None and not (self._listed or self._added or options.checks):
            raise UserError('the config lists no commands under `exec`: give one, as in --exec "pytest *"')

    def run(self) -> None:
        """Take the steps that the options ask for, until the user declines one."""
        if self._options.checks:
            self._add_checks()
            if not (self._options.servers or self._options.name_tools) or self._dialog.declined:
                return
        draft = self._draft()
        wrap_servers(draft, self._launcher, self._options.servers)
        self._dialog.propose(draft, "Wrap these servers?")
        if self._dialog.declined or not self._target.takes_hooks:
            return
        was_wrapped = any(server.wrapping for server in chosen_servers(self._target, self._options.servers))
        if self._options.hooks or self._options.commands is not None:
            self._add_hooks(draft.followed(), asked_for=True)
        elif self._options.hooks is None and (was_wrapped or draft.changes or installed_hooks(self._target)):
            self._add_default_hooks(draft.followed())
        if was_wrapped and self._target.client == CLAUDE_CODE:
            self._name_tools()

    def _draft(self) -> Draft:
        return Draft(self._target, state_dir(self._launcher.state))

    def _add_checks(self) -> None:
        draft = self._draft()
        add_report_hooks(draft, self._launcher, checks=True)
        ignore_settings(draft, or_refuse=True)
        self._list_commands(draft)
        obstacles = [f"No learned check runs ahead for now. {note}" for note in self._hook_notes(draft)]
        obstacles += obstacles_to_checks(self._target)
        draft.notes += [*self._sandbox_notes(confined=True), *obstacles]
        self._dialog.propose(draft, "Go ahead?", summary=CHECKS_SUMMARY)
        if draft.changes and not obstacles and not self._dialog.declined:
            self._dialog.say(CHECKS_NEXT)

    def _list_commands(self, draft: Draft) -> None:
        """Plan to add the new commands to the config. Only the first step that gets here has any."""
        path = find_config(self._launcher.config) or user_config()
        draft.add_config_change(add_exec_commands(path, self._added))
        self._added = []

    def _add_default_hooks(self, draft: Draft) -> None:
        """Add the hooks if nothing is in their way. The servers are wrapped, and work without them."""
        try:
            self._add_hooks(draft, asked_for=False)
        except UserError as problem:
            self._dialog.say(f"No hooks were added: {problem}.")

    def _add_hooks(self, draft: Draft, *, asked_for: bool) -> None:
        present = installed_hooks(self._target)
        routes = self._options.commands is not None or ("SessionStart" in present and bool(self._listed))
        add_report_hooks(draft, self._launcher)
        if routes:
            self._list_commands(draft)
            route_commands(draft)
            draft.notes += self._sandbox_notes()
        if draft.changes or present:
            ignore_settings(draft, or_refuse=not (asked_for or present))
        if draft.changes and self._target.client == CODEX:
            draft.notes.append(f"Codex runs a hook only once you trust it: {TRUST_STEP}.")
        draft.notes += self._hook_notes(draft)
        self._dialog.propose(draft, HOOKS_QUESTION, optional=not asked_for)

    def _hook_notes(self, draft: Draft) -> list[str]:
        """What will keep the client from running the hooks, once the draft is written."""
        obstacle = obstacle_to_hooks(self._target, draft.document)
        if obstacle is None:
            return []
        cause, fix = obstacle
        return [f"{cause}. To have them run, {fix}."]

    def _sandbox_notes(self, *, confined: bool = False) -> list[str]:
        """What keeps listed commands from running ahead on this machine, or from being served as often."""
        if os.name != "posix":
            return ["Commands run ahead only on Linux and macOS."]
        from mcp_specproxy.sandboxed.setup import cost_of_not_observing, proven_backend

        settings = load_config(self._launcher.config).server("exec").sandbox.for_shell()
        settings = settings.confined() if confined else settings
        try:
            lacking = cost_of_not_observing(proven_backend(settings), settings)
        except UserError as problem:
            return [f"For now, {problem}."]
        if lacking is None:
            return []
        cost, fix = lacking
        return [f"On this machine {cost}. To change that: {fix}."]

    def _name_tools(self) -> None:
        if self._options.name_tools or self._dialog.offer(NAMES_OFFER, "--name-tools"):
            draft = self._draft()
            name_tools(draft, self._options.servers)
            self._dialog.propose(draft, "Let these run ahead, before Claude Code has asked you?")


def _command_patterns(commands: Sequence[str]) -> list[tuple[str, ...]]:
    try:
        return list(dict.fromkeys(ExecConfig.model_validate({"commands": list(commands)}).commands))
    except ValidationError as error:
        raise UserError(f"--exec: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
