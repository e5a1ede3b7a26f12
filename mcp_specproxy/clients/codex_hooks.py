"""Our hooks for Codex, and whether Codex will run them.

Codex's `hooks.json` has the form of Claude Code's `hooks` setting, so `hook_settings` edits both.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from mcp_specproxy.calls import JsonObject, as_list, as_object
from mcp_specproxy.clients.catalog import CODEX, Target
from mcp_specproxy.clients.claude_code.hook_settings import report_hook
from mcp_specproxy.clients.codex_config import CodexConfig
from mcp_specproxy.clients.editing.document import Document
from mcp_specproxy.clients.entries import RECEIVER
from mcp_specproxy.clients.user_hooks import is_our_hook

TRUST_STEP = "start Codex, type /hooks, and trust the three that call specproxy_observe"
# Each event's name in the keys under which Codex records the user's trust.
_TRUST_LABELS = {
    "UserPromptSubmit": "user_prompt_submit",
    "PostToolUse": "post_tool_use",
    "Stop": "stop",
}


def codex_hooks() -> dict[str, JsonObject]:
    """The hooks that report prompts, tool uses and stops to the proxies, by event.

    They name no server and no path, because Codex skips a hook that has changed until it is trusted again.
    They do not claim to report every tool: Codex runs no hook after an MCP call that fails, or after a shell
    command that is still running. A field that Codex lacks, such as `duration_ms`, would fail the hook.
    """
    fields = {
        "UserPromptSubmit": {"prompt": "${prompt}"},
        "PostToolUse": {"tool": "${tool_name}", "input": "${tool_input}", "output": "${tool_response}"},
        "Stop": {"output": "${last_assistant_message}"},
    }
    return {event: {"hooks": [report_hook(client=CODEX, **fields[event])]} for event in fields}


def why_not_run(target: Target, files: Sequence[Path]) -> tuple[str, str] | None:
    """Why our hooks in these `files` will not work even once they are trusted, and the fix."""
    config = CodexConfig(target.environ, [target.project], [])
    if reason := config.why_hooks_are_off(config.loaded):
        return reason, "change that setting, or ask whoever manages it"
    for path in files:
        if path.parent != config.home and not config.trusts(target.project):
            return "this project is not trusted", "start Codex here, and trust the folder"
        if flaw := _flaw(Document.read(path)):
            return f"it ignores all of {path}, because {flaw}", "correct that file"
    allowed = config.requirements.data.get("mcp_servers")
    if allowed is not None and RECEIVER not in as_object(allowed):
        return (
            f"{config.requirements.origin} does not list their server, `{RECEIVER}`",
            "ask its administrator",
        )
    for layer in reversed(config.loaded):
        is_enabled = layer.table("mcp_servers", RECEIVER).get("enabled")
        if is_enabled:
            return None
        if is_enabled is not None:
            return f"their server, `{RECEIVER}`, is disabled", f"enable it in {layer.origin}"
    return None


def _flaw(document: Document) -> str | None:
    """Why Codex refuses a `hooks.json` that specproxy can read."""
    try:
        unknown = as_object(json.loads(document.text or "{}")).keys() - {"hooks", "description"}
    except ValueError:
        return "it has a BOM, a comment or a trailing comma"
    return f"it has the unknown key `{min(unknown)}`" if unknown else None


def are_trusted(target: Target, path: Path) -> bool:
    """Whether the user has trusted our hooks in this file, and left them enabled.

    Raises:
        UserError: the file cannot be read.
    """
    own = CodexConfig(target.environ, [], []).own
    states = [own.table("hooks", "state", key) for key in _trust_keys(path)]
    return all(state.get("trusted_hash") and state.get("enabled") is not False for state in states)


def _trust_keys(path: Path) -> list[str]:
    """Codex knows a hook by its file, its event and its position."""
    document = Document.read(path)
    events = document.table(document.data(), ("hooks",))
    keys = []
    for event, label in _TRUST_LABELS.items():
        for group_index, group in enumerate(as_list(events.get(event))):
            for hook_index, hook in enumerate(as_list(as_object(group).get("hooks"))):
                if is_our_hook(hook):
                    keys.append(f"{path}:{label}:{group_index}:{hook_index}")
    return keys
