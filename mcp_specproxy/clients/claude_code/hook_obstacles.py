"""What keeps Claude Code from running our hooks, or from starting the server that they report to."""

from collections.abc import Sequence
from pathlib import Path

from mcp_specproxy.calls import as_list
from mcp_specproxy.clients.catalog import Target
from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_code.hook_switches import why_hooks_are_off, why_only_from_plugins
from mcp_specproxy.clients.claude_code.server_lists import why_not_listed
from mcp_specproxy.clients.claude_code.settings import Layer, SettingsFiles
from mcp_specproxy.clients.entries import RECEIVER
from mcp_specproxy.clients.json_files import JsonFiles, value_at

_CHANGE_IT = "change that setting, or ask whoever manages it"


def why_not_run(target: Target, files: Sequence[Path], command: Sequence[str]) -> tuple[str, str] | None:
    """Why our hooks in these `files` will not work, and the fix. `command` starts their server."""
    paths = target.claude_paths
    settings = SettingsFiles(paths, ClientFlags()).read()
    if reason := why_hooks_are_off("user", settings.loaded, target.environ):
        return reason, _CHANGE_IT
    for layer in settings.layers:
        if layer.flaw and Path(layer.origin) in files:
            return f"it ignores all of {layer.origin}, because {layer.flaw}", "correct that file"
    if reason := _why_no_server(target, settings.loaded, command):
        return f"it does not start their server, `{RECEIVER}`: {reason}", _CHANGE_IT
    project = value_at(JsonFiles().read(paths.account), "projects", paths.repository.as_posix())
    if RECEIVER in as_list(value_at(project, "disabledMcpServers")):
        return f"their server, `{RECEIVER}`, is in this project's `disabledMcpServers`", "enable it in /mcp"
    return None


def _why_no_server(target: Target, layers: Sequence[Layer], command: Sequence[str]) -> str | None:
    exclusive = target.claude_paths.managed_servers
    if exclusive.exists():
        return f"only those in {exclusive} may run"
    return why_only_from_plugins("mcp", layers) or why_not_listed(layers, RECEIVER, command)
