"""Reading a client's JSON files, and noticing when they change."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.clients.editing import jsonc

Stamp = tuple[int, ...] | None


def stamp(path: Path) -> Stamp:
    """A value that changes when the file or folder does. None if it is not there."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def decoded(content: bytes) -> str:
    """The text of a JSON file, without its BOM."""
    return content.decode(json.detect_encoding(content), errors="replace")


def value_at(data: Any, *keys: str) -> Any:
    """The value at a path of keys in nested objects, or None."""
    for key in keys:
        data = as_object(data).get(key)
    return data


def one_or_many(value: Any) -> list[Any]:
    """The items of a setting that is a list, or a single item."""
    return value if isinstance(value, list) else [value]


class JsonFiles:
    """Reads files and folders that need not exist, and knows whether any of them has changed since."""

    def __init__(self) -> None:
        self._stamps: dict[Path, Stamp] = {}

    def read(self, path: Path) -> JsonObject:
        """The object in a file, or an empty one if it has none."""
        self._stamps[path] = stamp(path)
        with suppress(OSError, ValueError, RecursionError):
            return as_object(jsonc.loads(decoded(path.read_bytes())))
        return {}

    def children(self, folder: Path) -> list[Path]:
        self._stamps[folder] = stamp(folder)
        with suppress(OSError, ValueError):
            return sorted(folder.iterdir())
        return []

    def have_changed(self) -> bool:
        return any(stamp(path) != seen for path, seen in self._stamps.items())
