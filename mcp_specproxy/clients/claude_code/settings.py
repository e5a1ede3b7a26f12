"""Claude Code's settings: which files and flags it loads, and which of them decides a value."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from mcp_specproxy.calls import JsonObject, as_list, as_object
from mcp_specproxy.clients.claude_code.device_policy import device_policies
from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_paths import ClaudePaths
from mcp_specproxy.clients.editing import jsonc
from mcp_specproxy.clients.json_files import decoded, value_at

Source = Literal["user", "project", "local", "flag", "managed", "device", "remote"]
"""In rising order of authority."""

_MANAGED = ("managed", "device", "remote")
_COMMAND_LINE = "its command line"
# The client drops a whole file for one value of the wrong type. These are the values that are read here.
_TYPES = {
    "permissions": dict,
    "permissions.allow": list,
    "permissions.ask": list,
    "permissions.deny": list,
    "sandbox": dict,
    "sandbox.enabled": bool,
    "disableAllHooks": bool,
    "enabledPlugins": dict,
}


@dataclass(frozen=True, slots=True)
class Layer:
    """The settings in one file or flag."""

    origin: str
    source: Source
    data: JsonObject
    flaw: str | None = None
    """Why the client drops these settings, if it does."""

    @property
    def is_managed(self) -> bool:
        return self.source in _MANAGED

    def get(self, *keys: str) -> Any:
        return value_at(self.data, *keys)


def turning_on(layers: Sequence[Layer], *keys: str) -> Layer | None:
    """The last of the layers that give a setting, unless that one turns it off."""
    for layer in reversed(layers):
        value = layer.get(*keys)
        if value is not None:
            return None if value is False else layer
    return None


def managed(layers: Sequence[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.is_managed]


@dataclass(frozen=True, slots=True)
class Settings:
    """All of the client's settings at one moment."""

    layers: list[Layer]
    """In rising order of authority."""
    unreadable: str | None
    """Why some are missing."""

    @property
    def loaded(self) -> list[Layer]:
        """The layers that the client does not drop."""
        return [layer for layer in self.layers if not layer.flaw]

    @property
    def readings(self) -> list[list[Layer]]:
        """Each set of layers that may be the one in force. A guard holds if it does in any of them.

        The author of a dropped file still meant its guards. Remote settings apply only under their
        organisation's login. They and a device's policy may take the place of the administrator's files.
        """
        loaded = self.loaded
        readings = [self.layers, loaded, [layer for layer in loaded if layer.source != "remote"]]
        if any(layer.data for layer in loaded if layer.source in ("device", "remote")):
            readings.append([layer for layer in loaded if layer.source != "managed"])
        return readings

    def may_turn_on(self, *keys: str) -> Layer | None:
        """The layer that turns a setting on, in any of the readings."""
        return next(filter(None, (turning_on(layers, *keys) for layers in self.readings)), None)


class SettingsFiles:
    """The settings of one Claude Code, which applies an edit of its files at once."""

    def __init__(self, paths: ClaudePaths, flags: ClientFlags) -> None:
        own: list[tuple[Path, Source]] = [
            (paths.user_settings, "user"),
            (paths.project_settings, "project"),
            (paths.project / ".claude" / "settings.local.json", "local"),
            (paths.local_settings, "local"),
        ]
        self._files: dict[Path, Source] = {}
        for path, source in own:
            if flags.loads(source):
                # In the home folder, the project's file is the user's.
                self._files.setdefault(path, source)
        rules = {"allow": flags.rules("allowedtools"), "deny": flags.rules("disallowedtools")}
        self._flag_layers = [Layer(_COMMAND_LINE, "flag", {"permissions": rules})]
        for given in flags.values("settings")[-1:]:
            if given.lstrip().startswith("{"):
                self._flag_layers.append(_parse(_COMMAND_LINE, "flag", given))
            else:
                self._files[paths.project / given] = "flag"
        self._files |= dict.fromkeys(paths.managed_settings(), "managed")
        self._files[paths.remote_settings] = "remote"
        self._contents: list[bytes | str | None] = []
        self._settings = Settings([], None)

    def read(self) -> Settings:
        """The settings now. It is the same object for as long as no file changes."""
        contents = list(map(_content, self._files))
        if contents != self._contents:
            self._contents = contents
            self._settings = self._parse_all()
        return self._settings

    def _parse_all(self) -> Settings:
        layers = list(self._flag_layers)
        unreadable = None
        for (path, source), content in zip(self._files.items(), self._contents, strict=True):
            if isinstance(content, str):
                unreadable = f"the permission rules in {path} cannot be read ({content})"
            elif content is not None:
                try:
                    layers.append(_parse(str(path), source, decoded(content)))
                except (ValueError, RecursionError) as error:
                    unreadable = f"the permission rules in {path} cannot be read ({error})"
        try:
            layers += [Layer(origin, "device", as_object(data)) for origin, data in device_policies()]
        except (OSError, ValueError) as error:
            unreadable = f"the device's managed settings cannot be read ({error})"
        order = get_args(Source)
        return Settings(sorted(layers, key=lambda layer: order.index(layer.source)), unreadable)


def _content(path: Path) -> bytes | str | None:
    """A file's bytes, the error in reading it, or None if it is not there.

    Its times and size would miss a second edit within one clock tick.
    """
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return str(error)


def _parse(origin: str, source: Source, text: str) -> Layer:
    try:
        data = json.loads(text.strip() or "{}")
    except json.JSONDecodeError:
        return Layer(origin, source, as_object(jsonc.loads(text)), "it has a comment or a trailing comma")
    # Of an administrator's file, the client drops only the wrong value.
    return Layer(origin, source, as_object(data), None if source in _MANAGED else _flaw(data))


def _flaw(data: Any) -> str | None:
    for name, expected in _TYPES.items():
        if not isinstance(value_at(data, *name.split(".")), expected | None):
            return f"its `{name}` has a value of the wrong type"
    for event in ("PreToolUse", "PermissionRequest"):
        for group in as_list(value_at(data, "hooks", event)):
            handlers = value_at(group, "hooks")
            if not isinstance(handlers, list) or not all(map(_is_complete, handlers)):
                return f"one of its {event} hooks lacks `hooks`, `type` or `command`"
    return None


def _is_complete(hook: Any) -> bool:
    kind = value_at(hook, "type")
    return bool(value_at(hook, "command") if kind == "command" else kind)
