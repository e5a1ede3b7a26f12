"""Adding a client's hooks, and the server that they report to."""

from collections.abc import Callable
from pathlib import Path

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients import codex_hooks
from mcp_specproxy.clients.catalog import CODEX, Target
from mcp_specproxy.clients.claude_code import hook_obstacles
from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_code.hook_settings import (
    check_hooks,
    learns_checks,
    our_hooks,
    report_hooks,
    routes_shell,
    shell_hook,
    with_hooks,
)
from mcp_specproxy.clients.claude_code.rules import PermissionRules
from mcp_specproxy.clients.editing.document import Document
from mcp_specproxy.clients.entries import (
    CHECKS_FLAG,
    RECEIVER,
    RECEIVER_ARGUMENTS,
    command_line,
    receiver_entry,
)
from mcp_specproxy.clients.servers import servers_in_use
from mcp_specproxy.errors import UserError
from mcp_specproxy.install.draft import Draft
from mcp_specproxy.install.servers import Launcher

_HOOKS = ("hooks",)


def installed_hooks(
    target: Target, read: Callable[[Path], Document] = Document.read
) -> dict[str, JsonObject]:
    """Our hooks at exactly this scope, by event."""
    document = read(target.settings)
    return our_hooks(document.table(document.data(), _HOOKS))


def _set_hooks(draft: Draft, groups: dict[str, JsonObject]) -> None:
    path = draft.target.settings
    events = draft.table(path, _HOOKS)
    if malformed := next((event for event in groups if not isinstance(events.get(event, []), list)), None):
        raise UserError(f"{path} is left alone: the {malformed} hooks should be a list")
    draft.put(path, _HOOKS, with_hooks(events, our_hooks(events) | groups))


def add_report_hooks(draft: Draft, launcher: Launcher, *, checks: bool = False) -> None:
    """Add the hooks that report to the proxies, and the server that receives their reports.

    With `checks`, that server also learns the checks in the client's shell.
    """
    target = draft.target
    is_covered = target.scope == "project" and "PostToolUse" in installed_hooks(target.scopes_in_use[0])
    if is_covered and not checks:
        draft.notes.append("The hooks at user scope already cover this project.")
        return
    if target.client == CODEX and target.scope == "project" and target.is_in_linked_worktree:
        raise UserError("in a git worktree, Codex reads the main checkout's hooks: install with --scope user")
    receiver = next((server for server in servers_in_use(target) if server.name == RECEIVER), None)
    if receiver and not receiver.is_receiver:
        raise UserError(f"the hooks need the server name {RECEIVER!r}, which {receiver.listed.path} uses")
    own = target.server_lists[-1]
    if receiver is None:
        words = [*launcher.command(own.shared), *RECEIVER_ARGUMENTS, *launcher.path_flags(target, own.shared)]
        entry = receiver_entry(words, target.client)
    else:
        entry = dict(receiver.entry)
    if checks and CHECKS_FLAG not in entry["args"]:
        entry["args"] = [*entry["args"], CHECKS_FLAG]
    if receiver is None or entry != receiver.entry:
        draft.put(own.path, (*own.keys, RECEIVER), entry)
    if not is_covered:
        update_report_hooks(draft)
    if checks and not (is_covered and learns_checks(installed_hooks(target.scopes_in_use[0]))):
        _set_hooks(draft, check_hooks())


def update_report_hooks(draft: Draft) -> None:
    """Set the hooks to report every tool but those of the servers that are wrapped now."""
    if draft.target.client == CODEX:
        # Its proxies sort those out themselves.
        _set_hooks(draft, codex_hooks.codex_hooks())
    else:
        servers = servers_in_use(draft.target, draft.document)
        _set_hooks(draft, report_hooks(server.name for server in servers if server.wrapping))


def route_commands(draft: Draft) -> None:
    """Add the hook that sends the listed shell commands through the proxy, unless another scope has it."""
    others = [scope for scope in draft.target.scopes_in_use if scope != draft.target]
    if not any(routes_shell(installed_hooks(scope)) for scope in others):
        _set_hooks(draft, shell_hook())


def obstacle_to_hooks(
    target: Target, read: Callable[[Path], Document] = Document.read
) -> tuple[str, str] | None:
    """Why the client will not run the hooks that we have in its files, and the fix."""
    files = [scope.settings for scope in target.scopes_in_use if installed_hooks(scope, read)]
    if not files:
        return None
    if target.client == CODEX:
        client = "Codex"
        obstacle = codex_hooks.why_not_run(target, files)
    else:
        client = "Claude Code"
        receivers = [server.entry for server in servers_in_use(target, read) if server.is_receiver]
        command = command_line(receivers[0]) if receivers else None
        obstacle = hook_obstacles.why_not_run(target, files, command or [])
    if obstacle is None:
        return None
    cause, fix = obstacle
    return f"{client} will not run specproxy's hooks: {cause}", fix


def obstacles_to_checks(target: Target) -> list[str]:
    """What in Claude Code's settings keeps every learned check from running ahead."""
    # Only a rule on all commands covers the empty one.
    why = PermissionRules(target.claude_paths, ClientFlags()).command_restriction([""], {}, is_listed=False)
    return [f"No learned check runs ahead for now: {why}."] if why else []
