"""Servers from a client's own `mcpServers` file."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.clients.editing.document import Document
from mcp_specproxy.clients.entries import is_receiver, unwrapped, wrapping_of
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.config.syntax import expand
from mcp_specproxy.errors import UserError, logger

REACHING = ("command", "args", "env", "cwd", "url", "headers", "transport")
"""The settings that say how to reach a server."""


def imported_servers(path: Path) -> dict[str, ServerSettings]:
    """Read the servers of a client's file. An entry that cannot be used is reported and left out.

    Raises:
        UserError: the file is missing, does not parse, or has no servers.
    """
    document = Document.read(path)
    if document.text is None:
        raise UserError(f"there is no {path} to import servers from")
    data = document.data()
    entries = document.table(data, ("mcpServers",)) or document.table(data, ("servers",))
    if not entries:
        raise UserError(f"{path} has no servers under `mcpServers`")
    servers = {}
    for name, entry in entries.items():
        try:
            if not isinstance(entry, dict):
                raise UserError("its entry is not an object")
            if not (entry.get("disabled") or is_receiver(name, entry)):
                servers[name] = _server(entry, path.parent, is_vscode="mcpServers" not in data)
        except UserError as error:
            logger.warning("%s: %s is left out: %s", path, name, error)
    return servers


def _server(entry: JsonObject, folder: Path, is_vscode: bool) -> ServerSettings:
    if wrapping := wrapping_of(entry):
        entry = unwrapped(entry, wrapping, client="")
    fields = {key: _filled(entry[key], folder) for key in REACHING if key in entry}
    if not (fields.get("command") or fields.get("url")):
        raise UserError("it has no `command` and no `url`")
    if is_vscode and isinstance(fields.get("args"), list):
        fields["args"] = [
            os.path.expanduser(word) if isinstance(word, str) else word for word in fields["args"]
        ]
    if entry.get("type") == "sse":
        fields["transport"] = "sse"
    if isinstance(fields.get("cwd"), str):
        fields["cwd"] = str(folder / os.path.expanduser(fields["cwd"]))
    try:
        return ServerSettings.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(" ".join([*map(str, first["loc"]), first["msg"].lower()])) from None


def _filled(value: Any, folder: Path) -> Any:
    if isinstance(value, dict):
        return {key: _filled(part, folder) for key, part in value.items()}
    if isinstance(value, list):
        return [_filled(part, folder) for part in value]
    if not isinstance(value, str):
        return value
    if asked := re.search(r"\$\{input:[^}]*\}", value):
        raise UserError(f"only its editor can fill in {asked[0]}")
    workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
    return expand(value.replace("${env:", "${"), {"workspaceFolder": str(workspace), **os.environ})
