"""Finding the plugins that Claude Code loads, and their hooks."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from mcp_specproxy.calls import as_list, as_object
from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_code.hook_switches import Owner
from mcp_specproxy.clients.claude_code.settings import Settings, managed
from mcp_specproxy.clients.claude_paths import ClaudePaths
from mcp_specproxy.clients.json_files import JsonFiles, one_or_many, value_at
from mcp_specproxy.clients.user_hooks import Hook, declared_hooks, plugin_hooks

MANIFEST = ".claude-plugin/plugin.json"
CATALOG = ".claude-plugin/marketplace.json"


class Plugins:
    """The plugins that one state of the settings switches on. A plugin's id is `name@marketplace`."""

    def __init__(
        self, settings: Settings, paths: ClaudePaths, flags: ClientFlags, environ: Mapping[str, str]
    ) -> None:
        self.files = JsonFiles()
        """What has been read to find them."""
        self._settings = settings
        self._paths = paths
        self._flags = flags
        self._environ = environ
        moved = self._folders_in("CLAUDE_CODE_PLUGIN_CACHE_DIR")
        self._stores = [
            *(moved or [paths.folder / "plugins"]),
            *self._folders_in("CLAUDE_CODE_PLUGIN_SEED_DIR"),
        ]

    def hooks(self) -> Iterator[tuple[Owner, Hook]]:
        """The hooks on tools that any of these plugins may have, each with its owner."""
        for plugin_id in self._enabled():
            for hook in self._from_marketplace(plugin_id):
                yield self._owner(plugin_id), hook
        for marketplace, folder in self._on_by_default():
            plugin_id = f"{self.files.read(folder / MANIFEST).get('name', folder.name)}@{marketplace}"
            if not self._is_turned_off(plugin_id):
                for hook in self._from_folder(folder):
                    yield self._owner(plugin_id), hook
        if self._flags.values("pluginurl"):
            yield "plugin", Hook("the plugin of --plugin-url")

    def _enabled(self) -> list[str]:
        named = {name for layer in self._settings.layers for name in as_object(layer.get("enabledPlugins"))}
        return [name for name in sorted(named) if self._settings.may_turn_on("enabledPlugins", name)]

    def _is_turned_off(self, plugin_id: str) -> bool:
        is_named = any(layer.get("enabledPlugins", plugin_id) is False for layer in self._settings.loaded)
        return is_named and not self._settings.may_turn_on("enabledPlugins", plugin_id)

    def _owner(self, plugin_id: str) -> Owner:
        is_forced = any(layer.get("enabledPlugins", plugin_id) for layer in managed(self._settings.layers))
        return "administrator" if is_forced else "plugin"

    def _from_folder(self, folder: Path) -> Iterator[Hook]:
        if folder.suffix == ".zip":
            # An archive is not opened, so it may hold any hook.
            yield Hook(str(folder))
        else:
            yield from plugin_hooks(folder, [MANIFEST], self.files)

    def _from_marketplace(self, plugin_id: str) -> Iterator[Hook]:
        """The hooks in a plugin's installed copies and in its marketplace, from which it may run in place."""
        name, _, marketplace = plugin_id.rpartition("@")
        folders = list(self._copies(name, marketplace))
        for catalog in self._catalogs(marketplace):
            listing = self.files.read(catalog)
            root = catalog.parent.parent
            for entry in map(as_object, as_list(listing.get("plugins"))):
                if entry.get("name") != name:
                    continue
                source = entry.get("source")
                if isinstance(source, str):
                    base = "" if source.startswith(".") else value_at(listing, "metadata", "pluginRoot")
                    folders.append(root / str(base or "") / source)
                for folder in folders or [root]:
                    yield from declared_hooks(str(catalog), entry.get("hooks"), folder, self.files)
        for folder in folders:
            yield from self._from_folder(folder)

    def _copies(self, name: str, marketplace: str) -> Iterator[Path]:
        for store in self._stores:
            installed = value_at(self.files.read(store / "installed_plugins.json"), "plugins")
            copies = value_at(installed, f"{name}@{marketplace}")
            if copies:
                for copy in one_or_many(copies):
                    yield Path(str(value_at(copy, "installPath")))
            else:
                yield from self.files.children(store / "cache" / marketplace / name)

    def _catalogs(self, marketplace: str) -> list[Path]:
        """The places where a marketplace's list of plugins may be."""
        places = []
        for store in self._stores:
            known = self.files.read(store / "known_marketplaces.json")
            places += [store / "marketplaces" / marketplace, value_at(known, marketplace, "installLocation")]
        for layer in self._settings.layers:
            places.append(layer.get("extraKnownMarketplaces", marketplace, "source", "path"))
        paths = dict.fromkeys(self._resolved(str(place)) for place in places if place)
        return [path if os.path.isfile(path) else path / CATALOG for path in paths]

    def _on_by_default(self) -> Iterator[tuple[str, Path]]:
        """The plugins that load without being enabled, each with the marketplace in its id."""
        given = [*map(self._resolved, self._flags.values("plugindir"))]
        for folder in (*given, *self._folders_in("CLAUDE_CODE_PLUGIN_DIRS")):
            yield "inline", folder
            yield from (("inline", child) for child in self._plugins_in(folder))
        for folder in self._paths.own_folders:
            yield from (("skills-dir", child) for child in self._plugins_in(folder / "skills"))
        for account in self.files.children(self._stores[0] / "synced"):
            yield from (("synced", child) for child in self._plugins_in(account))

    def _plugins_in(self, folder: Path) -> list[Path]:
        return [child for child in self.files.children(folder) if os.path.isfile(child / MANIFEST)]

    def _folders_in(self, variable: str) -> list[Path]:
        layer = self._settings.may_turn_on("env", variable)
        values = [self._environ.get(variable, ""), str(layer.get("env", variable)) if layer else ""]
        return [self._resolved(part) for value in values for part in value.split(os.pathsep) if part]

    def _resolved(self, path: str) -> Path:
        return self._paths.project / os.path.expanduser(path)
