"""A client's own permission rules, applied to guesses.

The client checks a real call before the proxy sees it, but a guess would bypass that check.
"""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.catalog import CLAUDE_CODE, Target

CODEX_IN_HANDSHAKE = "codex-mcp-client"
# By the name in the handshake. Codex 0.177 takes out the middle of a result of over 12,000 bytes.
LONGEST_RESULT = {CODEX_IN_HANDSHAKE: 10_000}


def client_restrictions(
    client_name: str,
    server: str,
    environ: Mapping[str, str],
    cwd: str | os.PathLike[str],
    *,
    hooks: bool = False,
) -> Callable[[JsonObject], str | None]:
    """A function from a tool's definition to why the client would not run it without asking, or to None.

    It costs at most a few `stat` calls. `client_name` is the handshake's `clientInfo.name`. Only the rules of
    Claude Code and Codex can be read; any other client restricts nothing. With `hooks`, any hook on the
    tool is a reason too.
    """
    if client_name == CODEX_IN_HANDSHAKE:
        from mcp_specproxy.clients.codex import CodexRules, running_client

        words, folder = running_client()
        folders = [Path(cwd), folder] if folder else [Path(cwd)]
        codex = CodexRules(server, sys.argv[1:], environ, folders, words)
        return codex.restriction_or_hook if hooks else codex.restriction
    if client_name != CLAUDE_CODE:
        return lambda tool: None
    from mcp_specproxy.clients.claude_code.flags import ClientFlags, read_client_flags
    from mcp_specproxy.clients.claude_code.own_entry import names_in_client
    from mcp_specproxy.clients.claude_code.rules import PermissionRules

    # The client sets this for the servers that it starts itself.
    project = environ.get("CLAUDE_PROJECT_DIR")
    flags = read_client_flags() if project else ClientFlags()
    target = Target(CLAUDE_CODE, "project", Path(project or cwd), environ)
    rules = PermissionRules(target.claude_paths, flags)
    names = names_in_client(target, flags, sys.argv) or [server]
    reason = rules.restriction_or_hook if hooks else rules.restriction
    return lambda tool: next(filter(None, (reason(name, tool) for name in names)), None)
