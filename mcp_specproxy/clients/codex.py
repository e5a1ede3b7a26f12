"""Whether Codex would call an MCP tool without asking, by its config files and its command line.

A restriction in any of them holds, even where a later one would lift it. A hook counts before it is trusted,
since the user can trust it in mid-session.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from mcp_specproxy.calls import JsonObject, as_list, as_object
from mcp_specproxy.clients.codex_config import CodexConfig
from mcp_specproxy.clients.json_files import JsonFiles
from mcp_specproxy.clients.locating import find_ancestor
from mcp_specproxy.clients.user_hooks import Hook, plugin_hooks, tool_hooks
from mcp_specproxy.policy.decision import ASKS_BY_DEFAULT

_NEVER_ASKS = {"--dangerously-bypass-approvals-and-sandbox", "--yolo"}
_MANIFESTS = (".codex-plugin/plugin.json", ".claude-plugin/plugin.json")


def running_client() -> tuple[list[str], Path | None]:
    """The arguments and folder of the Codex among this process's ancestors, if there is one."""
    import psutil

    with suppress(psutil.Error):
        if client := find_ancestor(lambda process: process.name().startswith("codex")):
            return client.cmdline()[1:], Path(client.cwd())
    return [], None


class CodexRules:
    """The rules for one server, as they stood when it was started."""

    def __init__(
        self,
        name: str,
        argv: Sequence[str],
        environ: Mapping[str, str],
        folders: Sequence[Path],
        flags: Sequence[str],
    ) -> None:
        """The server's entries are those whose arguments end with `argv`, or else those called `name`."""
        config = CodexConfig(environ, folders, flags)
        self._unreadable = config.unreadable
        listed = [
            (layer.origin, key, as_object(entry))
            for layer in config.layers
            if layer is not config.requirements
            for key, entry in layer.table("mcp_servers").items()
        ]
        ours = [
            key for _, key, entry in listed if argv and as_list(entry.get("args"))[-len(argv) :] == [*argv]
        ]
        self._names = ours or [name]
        self._entries = [(origin, entry) for origin, key, entry in listed if key in self._names]
        self._hooks = list(_hooks_that_may_run(config))
        own = config.own.data
        unconfined = (own.get("approval_policy"), own.get("sandbox_mode")) == ("never", "danger-full-access")
        self._never_asks = unconfined or not _NEVER_ASKS.isdisjoint(flags)

    def restriction_or_hook(self, tool: JsonObject) -> str | None:
        """Any hook that would run on a call of this tool, or else `restriction`."""
        hook = next(self._hooks_on(tool), None)
        return f"a hook in {hook.origin} may run on it" if hook else self.restriction(tool)

    def restriction(self, tool: JsonObject) -> str | None:
        """Why Codex would not call this tool straight away, if it would not."""
        name = tool.get("name")
        modes = set()
        for origin, entry in self._entries:
            is_left_out = "enabled_tools" in entry and name not in as_list(entry["enabled_tools"])
            if is_left_out or name in as_list(entry.get("disabled_tools")):
                return f"it is disabled in {origin}"
            settings = as_object(as_object(entry.get("tools")).get(str(name)))
            mode = str(settings.get("approval_mode", entry.get("default_tools_approval_mode")))
            modes.add(mode)
            if mode == "prompt" and not self._never_asks:
                return f"Codex would ask first, by the approval mode in {origin}"
        for hook in self._hooks_on(tool):
            if hook.may_refuse:
                return f"a PreToolUse hook in {hook.origin} might refuse it"
        hints = as_object(tool.get("annotations"))
        is_read = hints.get("readOnlyHint") is True and hints.get("destructiveHint") is not True
        if self._unreadable:
            return self._unreadable
        return None if is_read or self._never_asks or "approve" in modes else ASKS_BY_DEFAULT

    def _hooks_on(self, tool: JsonObject) -> Iterator[Hook]:
        names = [
            re.sub(r"\W", "_", f"mcp__{name}__{tool.get('name')}", flags=re.ASCII) for name in self._names
        ]
        return (hook for hook in self._hooks if any(map(hook.matches, names)))


def _hooks_that_may_run(config: CodexConfig) -> Iterator[Hook]:
    def are_off(*, is_managed: bool) -> bool:
        # Whether the project is trusted can change in mid-session too.
        readings = (config.layers, config.loaded)
        return all(config.why_hooks_are_off(layers, is_managed=is_managed) for layers in readings)

    files = JsonFiles()
    for layer in config.layers:
        if are_off(is_managed=layer.is_managed):
            continue
        yield from tool_hooks(layer.origin, layer.table("hooks"))
        if layer.folder:
            path = layer.folder / "hooks.json"
            yield from tool_hooks(str(path), files.read(path).get("hooks"))
    if not are_off(is_managed=False):
        for folder in _plugin_folders(config, files):
            yield from plugin_hooks(folder, _MANIFESTS, files)


def _plugin_folders(config: CodexConfig, files: JsonFiles) -> Iterator[Path]:
    """The installed copies of the plugins that are not switched off."""
    for marketplace in files.children(config.home / "plugins" / "cache"):
        for plugin in files.children(marketplace):
            plugin_id = f"{plugin.name}@{marketplace.name}"
            is_enabled = True
            for layer in config.loaded:
                is_enabled = layer.table("plugins", plugin_id).get("enabled", is_enabled)
            if is_enabled:
                yield from files.children(plugin)
