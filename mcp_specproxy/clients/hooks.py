"""What a client's hook reports through `specproxy_observe`, as context for predictors."""

import json
import re
from collections.abc import Iterable
from typing import Any

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.catalog import CODEX
from mcp_specproxy.clients.claude_code.tools import SHELL, tool_prefix, writes
from mcp_specproxy.clients.permissions import CODEX_IN_HANDSHAKE
from mcp_specproxy.context import PERMISSION_EVENT, STOP_EVENT, ClientAction, UserPrompt
from mcp_specproxy.identity import Identity

# These fire before the permission prompt: the user may yet refuse the call.
_BEFORE_PERMISSION = {"PreToolUse", PERMISSION_EVENT}


def _text(arguments: JsonObject, name: str) -> str:
    value = arguments.get(name)
    return value if isinstance(value, str) else ""


def _decoded(value: Any) -> Any:
    """Undo a hook's template, which turns objects into JSON text and missing fields into empty text."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            return value
    return None if value == "" else value


def context_of(
    arguments: JsonObject, at: float, wrapped: Iterable[str] = ()
) -> UserPrompt | ClientAction | None:
    """Turn the arguments of a `specproxy_observe` call into context for predictors.

    None where the report adds nothing, as for a call to a `wrapped` server, which its proxy has seen.
    """
    event = _text(arguments, "event")
    tool = _text(arguments, "tool")
    if event == STOP_EVENT:
        return ClientAction(at, event, "", None, _text(arguments, "output") or None, writes=False)
    if not tool:
        prompt = _text(arguments, "prompt")
        # A prompt that is only a picture has no text.
        is_prompt = bool(prompt) or event == "UserPromptSubmit"
        return UserPrompt(at, prompt, sees_agent=arguments.get("tools") == "reported") if is_prompt else None
    is_codex = arguments.get("client") == CODEX
    if is_codex:
        wrapped = [server.replace("-", "_") for server in wrapped]
    if event in _BEFORE_PERMISSION or tool.startswith(tuple(map(tool_prefix, wrapped))):
        return None
    given = _decoded(arguments.get("input"))
    returned = _decoded(arguments.get("output"))
    # Codex runs no hook after a call that failed, or for a command that is still running.
    return ClientAction(at, event, tool, given, returned, writes(tool), _seconds(arguments), not is_codex)


def is_known_only_from_reports(client_name: str, identity: Identity) -> bool:
    """Whether a conversation has yet to show its calls' `_meta`, without which no guess can be served.

    Codex gives a hook's report only the thread's id, and a call also its model, sandbox and more.
    """
    return client_name == CODEX_IN_HANDSHAKE and identity.meta.keys() == {"threadId"}


def _seconds(arguments: JsonObject) -> float:
    milliseconds = str(arguments.get("duration_ms"))
    return float(milliseconds) / 1000 if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", milliseconds) else 0.0


def permission_request(arguments: JsonObject, at: float) -> ClientAction | None:
    """A report that the user is being asked about a shell line. Its `output` is the shell's folder."""
    if (arguments.get("event"), arguments.get("tool")) != (PERMISSION_EVENT, SHELL):
        return None
    given = _decoded(arguments.get("input"))
    return ClientAction(at, PERMISSION_EVENT, SHELL, given, _text(arguments, "cwd"), writes=False)
