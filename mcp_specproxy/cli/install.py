"""`specproxy install` and `uninstall`, which wrap and unwrap the servers in a client's config."""

import argparse
from contextlib import suppress
from pathlib import Path

from mcp_specproxy.cli import flags
from mcp_specproxy.clients.catalog import CLAUDE_CODE, CLIENTS, SCOPES, Target
from mcp_specproxy.clients.servers import servers_of
from mcp_specproxy.errors import UserError
from mcp_specproxy.install.dialog import Dialog
from mcp_specproxy.install.draft import Draft
from mcp_specproxy.install.git_ignore import stop_ignoring_settings
from mcp_specproxy.install.hooks import installed_hooks, update_report_hooks
from mcp_specproxy.install.servers import Launcher, chosen_servers
from mcp_specproxy.install.steps import Installation, InstallOptions
from mcp_specproxy.sandboxed.setup import remove_forks
from mcp_specproxy.state import state_dir


def _add_target_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--client", required=True, choices=CLIENTS, type=str.lower, help="whose config to edit"
    )
    parser.add_argument(
        "--scope", required=True, choices=SCOPES, type=str.lower, help="this project's, or your own"
    )
    parser.add_argument(
        "--server", action="append", default=[], metavar="NAME", help="only this one; may be repeated"
    )
    parser.add_argument("--yes", "-y", action="store_true", help="write without asking")
    parser.add_argument("--dry-run", action="store_true", help="show the diff, and write nothing")
    flags.add_state_dir(parser)
    flags.add_json(parser)


def _dialog(options: argparse.Namespace) -> Dialog:
    return Dialog(yes=options.yes, dry_run=options.dry_run, as_json=options.json)


def configure_install(parser: argparse.ArgumentParser) -> None:
    _add_target_flags(parser)
    flags.add_config(parser)
    parser.add_argument("--shadow", action="store_true", help="have the proxies count, but launch nothing")
    parser.add_argument(
        "--hooks",
        action=argparse.BooleanOptionalAction,
        help="have Claude Code or Codex report prompts and tools to the proxies (default: if any is wrapped)",
    )
    extras = parser.add_argument_group("Claude Code")
    extras.add_argument(
        "--checks",
        action="store_true",
        help="run the project's tests, builds and linters ahead; wraps nothing",
    )
    extras.add_argument(
        "--name-tools",
        action="store_true",
        help="let read-only tools run ahead, although the client would ask first",
    )
    extras.add_argument(
        "--exec",
        nargs="*",
        action="extend",
        metavar="COMMAND",
        help="run these shell commands ahead, and those in the config",
    )


def _absolute(path: str | None) -> Path | None:
    return Path(path).expanduser().resolve() if path else None


def run_install(options: argparse.Namespace) -> int:
    target = Target.here(options.client, options.scope)
    dialog = _dialog(options)
    launcher = Launcher(_absolute(options.config), _absolute(options.state_dir), options.shadow)
    wanted = InstallOptions(
        servers=options.server,
        hooks=options.hooks,
        name_tools=options.name_tools,
        commands=options.exec,
        checks=options.checks,
    )
    Installation(target, launcher, wanted, dialog).run()
    return dialog.close(target.client)


configure_uninstall = _add_target_flags


def _needs_hooks(draft: Draft) -> bool:
    """Whether a wrapped server or a shell command is left for the hooks to serve."""
    if any(server.wrapping for server in servers_of(draft.target, draft.document)):
        return True
    return draft.target.client == CLAUDE_CODE and "SessionStart" in installed_hooks(draft.target)


def _still_runs_commands_ahead() -> bool:
    """Whether Claude Code has our shell hook in this project, at either scope."""
    with suppress(UserError):
        scopes = Target.here(CLAUDE_CODE, "project").scopes_in_use
        return any("SessionStart" in installed_hooks(scope) for scope in scopes)
    return False


def run_uninstall(options: argparse.Namespace) -> int:
    target = Target.here(options.client, options.scope)
    dialog = _dialog(options)
    # Only for its error, if a name is wrong.
    chosen_servers(target, options.server)
    draft = Draft(target, state_dir(options.state_dir))
    draft.undo(options.server)
    keeps_hooks = bool(options.server) and (not draft.changes or _needs_hooks(draft))
    if options.server and not keeps_hooks:
        draft.undo()
    if target.takes_hooks and not keeps_hooks:
        stop_ignoring_settings(draft)
    dialog.propose(draft, "Take specproxy out?", installs=False)
    if keeps_hooks and target.client == CLAUDE_CODE and "PostToolUse" in installed_hooks(target):
        draft = Draft(target, state_dir(options.state_dir))
        update_report_hooks(draft)
        dialog.propose(draft, "Have the hooks report its calls from now on?", installs=False)
    if dialog.has_agreed and not keeps_hooks and not _still_runs_commands_ahead():
        project = target.project if target.scope == "project" else None
        for note in remove_forks(state_dir(options.state_dir), project):
            dialog.say(note)
    return dialog.close(target.client)
