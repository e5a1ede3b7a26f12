"""The steps of `install`, each shown as a diff and confirmed."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError
from rich.console import Console
from rich.text import Text

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.catalog import CLAUDE_CODE, CODEX, Target
from mcp_specproxy.clients.codex_hooks import TRUST_STEP
from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.location import find_config, user_config
from mcp_specproxy.config.sandbox import ExecConfig
from mcp_specproxy.errors import UserError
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

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}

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


def confirm(question: str) -> bool:
    """Ask a yes-or-no question on the terminal. The end of the input is a no."""
    with suppress(EOFError):
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    print()
    return False


@dataclass(slots=True)
class Dialog:
    """The exchange with the user: shows diffs and notes, asks, and writes what was agreed to."""

    yes: bool
    dry_run: bool
    as_json: bool
    declined: bool = False
    _changes: list[JsonObject] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)

    @property
    def asks(self) -> bool:
        """Whether the user is still to be asked questions."""
        return not (self.yes or self.dry_run or self.as_json or self.declined)

    @property
    def has_agreed(self) -> bool:
        """Whether the command is to take effect: it is no dry run, and the user has not said no."""
        return (self.yes and not self.dry_run) or self.asks

    def say(self, note: str) -> None:
        self._notes.append(note)
        if not self.as_json:
            print(note)

    def offer(self, question: str, flag: str) -> bool:
        """Ask about an optional step, or else mention its `flag`. `--yes` alone does not agree to it."""
        if not self.asks:
            self.say(f"{question} Run again with {flag}.")
        return self.asks and confirm(question)

    def propose(
        self, draft: Draft, question: str, *, installs: bool = True, summary: str = "", optional: bool = False
    ) -> None:
        """Show a draft's diff and notes, and write it if the user agrees.

        A `summary` and the names of the files take the place of the diff, except in a dry run. A no ends
        the questions, unless the step is `optional`.
        """
        changes = draft.changes
        if summary and changes and not (self.as_json or self.dry_run):
            print(summary, *(f"  {change.path}" for change in changes), sep="\n")
        elif not self.as_json:
            console = Console(soft_wrap=True)
            for line in (line for change in changes for line in change.diff().splitlines()):
                console.print(Text(line, style=_COLOURS.get(line[:1], "")))
        for note in draft.notes:
            self.say(note)
        if not changes:
            return
        agreed = confirm(question) if self.asks else self.yes and not self.dry_run
        self.declined = self.declined or (self.asks and not agreed and not optional)
        if agreed:
            draft.write(installs=installs)
        self._changes += [{"path": str(c.path), "diff": c.diff(), "written": agreed} for c in changes]

    def close(self, client: str) -> int:
        """Print the outcome and return the exit status, which is 1 if the user said no to everything."""
        written = list(dict.fromkeys(change["path"] for change in self._changes if change["written"]))
        if self.as_json:
            print(json.dumps({"changes": self._changes, "notes": self._notes}, indent=2))
        elif written:
            print(f"Changed {', '.join(written)}. Restart {client} to load it.")
        else:
            print("Nothing was written." if self._changes else "Nothing to change.")
        return int(self.declined and not written)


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
        draft.add_config_change(
            add_exec_commands(find_config(self._launcher.config) or user_config(), self._added)
        )

    def _add_default_hooks(self, draft: Draft) -> None:
        """Add the hooks if nothing is in their way. The servers are wrapped, and work without them."""
        try:
            self._add_hooks(draft, asked_for=False)
        except UserError as problem:
            self._dialog.say(f"No hooks were added: {problem}.")

    def _add_hooks(self, draft: Draft, *, asked_for: bool) -> None:
        present = installed_hooks(self._target)
        routes = self._options.commands is not None or ("SessionStart" in present and bool(self._listed))
        if self._options.checks:
            self._added = []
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
        return [f"{obstacle[0]}. To have them run, {obstacle[1]}."] if obstacle else []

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
        return [f"On this machine {lacking[0]}. To change that: {lacking[1]}."] if lacking else []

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
