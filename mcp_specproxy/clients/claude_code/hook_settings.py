"""Building, finding and removing our hooks in Claude Code's settings.

Reports go to a server of our own, which needs no approval and has no upstream that could fail to start. Shell
commands reach the proxy through shell functions, so the text that permission rules match is unchanged.
"""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from mcp_specproxy.calls import OBSERVE_TOOL, JsonObject
from mcp_specproxy.clients.claude_code.tools import SHELL, tool_prefix
from mcp_specproxy.clients.entries import RECEIVER
from mcp_specproxy.clients.user_hooks import SHELL_MARK, is_our_hook

# The proxy answers in milliseconds, but the first prompt can come while it starts on a busy machine.
HOOK_TIMEOUT_S = 15
ROUTES_FOLDER = "/tmp/specproxy-shell-"
ROUTE_SCRIPT = "route.sh"
"""The folder's name ends in the user's id. In it, each client's process has a folder with the script."""


def report_hook(**fields: str) -> JsonObject:
    """A hook that sends its event's name and these fields to our server."""
    arguments = {"event": "${hook_event_name}", **fields}
    return {
        "type": "mcp_tool",
        "server": RECEIVER,
        "tool": OBSERVE_TOOL,
        "input": arguments,
        "timeout": HOOK_TIMEOUT_S,
    }


def report_hooks(wrapped: Iterable[str]) -> dict[str, JsonObject]:
    """The hooks that report prompts and tool uses to the proxies, by event.

    Calls to `wrapped` servers are left out: their proxies see them anyway, and a hook would delay them.
    The prompt's report says that tool uses are reported too, so a proxy knows that before the first one.
    """
    matcher = f"^(?!{'|'.join(sorted(map(tool_prefix, {RECEIVER, *wrapped})))})"
    use = {"tool": "${tool_name}", "input": "${tool_input}", "duration_ms": "${duration_ms}"}
    return {
        "UserPromptSubmit": {"hooks": [report_hook(prompt="${prompt}", tools="reported")]},
        "PostToolUse": {"matcher": matcher, "hooks": [report_hook(**use, output="${tool_response}")]},
        "PostToolUseFailure": {"matcher": matcher, "hooks": [report_hook(**use, output="${error}")]},
        "Stop": {"hooks": [report_hook(output="${last_assistant_message}")]},
    }


def shell_hook() -> dict[str, JsonObject]:
    """The hook that has every shell of the session ask the proxy about its line.

    It names no path of this machine, and does nothing if no proxy runs.
    """
    folder = f"{ROUTES_FOLDER}$UID"
    script = f'"{folder}/${{CLAUDE_PID:-$PPID}}/{ROUTE_SCRIPT}"'
    source = f'if [ -O "{folder}" ] && [ ! -L "{folder}" ] && [ -r {script} ]; then . {script}; fi'
    # The hook runs again, with the same file, whenever a session is resumed, cleared or compacted.
    command = (
        f'file="${{CLAUDE_ENV_FILE:-/dev/null}}"; for line in {shlex.quote(source)}; do '
        f"""grep -qsxF -e "$line" "$file" || printf '%s\\n' "$line" >> "$file"; done {SHELL_MARK}"""
    )
    return {"SessionStart": {"hooks": [{"type": "command", "command": command}]}}


def check_hooks() -> dict[str, JsonObject]:
    """The hooks for learned checks."""
    asked = report_hook(tool="${tool_name}", input="${tool_input}", cwd="${cwd}")
    return {**shell_hook(), "PermissionRequest": {"matcher": SHELL, "hooks": [asked]}}


def routes_shell(events: Mapping[str, JsonObject]) -> bool:
    """Whether our installed hooks have the shell ask the proxy about its lines."""
    return any(ROUTES_FOLDER in str(hook) for hook in _hooks_in(events.get("SessionStart")))


def learns_checks(events: Mapping[str, JsonObject]) -> bool:
    """Whether our installed hooks are those for learned checks."""
    return routes_shell(events) and "PermissionRequest" in events


def _hooks_in(group: Any) -> list[Any]:
    hooks = group.get("hooks") if isinstance(group, dict) else None
    return hooks if isinstance(hooks, list) else []


def our_hooks(events: JsonObject) -> dict[str, JsonObject]:
    """The groups that hold our hooks, by event, from the `hooks` object of a settings file."""
    return {
        event: group
        for event, groups in events.items()
        if isinstance(groups, list)
        for group in groups
        if any(map(is_our_hook, _hooks_in(group)))
    }


def without_hooks(events: JsonObject) -> JsonObject:
    """The `hooks` object with our hooks taken out, and the user's own left in place."""
    events = dict(events)
    for event in our_hooks(events):
        left = []
        for group in events[event]:
            theirs = [hook for hook in _hooks_in(group) if not is_our_hook(hook)]
            if theirs == _hooks_in(group):
                left.append(group)
            elif theirs:
                left.append({**group, "hooks": theirs})
        events[event] = left
        if not left:
            del events[event]
    return events


def with_hooks(events: JsonObject, groups: dict[str, JsonObject]) -> JsonObject:
    """The `hooks` object with `groups` in place of our earlier hooks."""
    if our_hooks(events) == groups:
        return events
    events = without_hooks(events)
    return events | {event: [*events.get(event, []), group] for event, group in groups.items()}
