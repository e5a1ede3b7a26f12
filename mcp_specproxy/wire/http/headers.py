"""Headers as text, and the newer era's headers, which mirror parts of a request's body."""

import base64
import json
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.errors import warn_once
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.protocol import VERSION_KEY

VERSION_HEADER = "mcp-protocol-version"
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")

_MARK = "x-mcp-header"
_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
_PLAIN = re.compile(r"([!-~]([ -~]*[!-~])?)?")
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")

Path: TypeAlias = tuple[str, ...]


def header_text(raw: bytes) -> str:
    """A header's bytes as text, from which `header_bytes` gets them back whatever their encoding.

    Python reads the environment and the command line in the same way.
    """
    return raw.decode(errors="surrogateescape")


def header_bytes(text: str) -> bytes:
    """The bytes that `header_text` read. Text from anywhere else, such as the config, becomes UTF-8."""
    return text.encode(errors="surrogateescape")


def encode(value: str | int | float) -> str:
    """A value as a header carries it: in base64 unless it is plain ASCII."""
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value) and not _ENCODED.fullmatch(value):
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="


def decode(header: str) -> str | None:
    """The value that a header carries, or None if it is malformed."""
    found = _ENCODED.fullmatch(header)
    try:
        return base64.b64decode(found[1], validate=True).decode() if found else header
    except ValueError:
        return None


class Mirror:
    """Learns from `tools/list` replies which arguments each tool wants as headers."""

    def __init__(self) -> None:
        self._tools: dict[str, dict[str, Path]] = {}

    def values(self, request: Message) -> dict[str, str | int | float]:
        """The values of the headers that a request of the newer era needs, by lower-case name."""
        method = request.method or ""
        values: dict[str, str | int | float] = {
            VERSION_HEADER: str(request.meta[VERSION_KEY]),
            "mcp-method": method,
        }
        name = request.params.get(_NAMED_BY.get(method, ""))
        if isinstance(name, str):
            values["mcp-name"] = name
        for header, path in self.marked(request).items():
            value = request.params.get("arguments")
            for key in path:
                value = as_object(value).get(key)
            if isinstance(value, float) and value.is_integer():
                value = int(value)
            if isinstance(value, str | int | float):
                values[header] = value
        return values

    def marked(self, request: Message) -> dict[str, Path]:
        """The headers that the called tool has marks for, each with the path to its argument."""
        name = request.params.get("name")
        if request.method != "tools/call" or not isinstance(name, str):
            return {}
        return self._tools.get(name, {})

    def learn(self, reply: Message) -> Message:
        """The reply without the tools whose marks are invalid, as the protocol demands of an HTTP client."""
        result = reply.result or {}
        tools = result.get("tools")
        if not isinstance(tools, list):
            return reply
        kept = [tool for tool in tools if self._learn_tool(as_object(tool))]
        if len(kept) == len(tools):
            return reply
        return reply.with_value(kept, "result", "tools")

    def _learn_tool(self, tool: JsonObject) -> bool:
        name = str(tool.get("name"))
        headers: dict[str, Path] = {}
        for path, schema in _marked(tool.get("inputSchema"), ()):
            mark = schema[_MARK]
            header = f"mcp-param-{mark}".lower()
            is_token = isinstance(mark, str) and HEADER_NAME.fullmatch(mark)
            if not (path and is_token and header not in headers and _is_primitive(schema.get("type"))):
                warn_once(f"tool {name}", f"left out, because its {_MARK} {mark!r} is invalid")
                return False
            headers[header] = path
        self._tools[name] = headers
        return True


def _is_primitive(declared: Any) -> bool:
    kinds = declared if isinstance(declared, list) else [declared]
    return all(kind in ("string", "integer", "boolean", "null") for kind in kinds)


def _marked(schema: Any, path: Path | None) -> Iterator[tuple[Path | None, JsonObject]]:
    """Each marked schema with its path, which is None unless `properties` alone lead to it."""
    if isinstance(schema, list):
        for item in schema:
            yield from _marked(item, None)
    for keyword, value in as_object(schema).items():
        if keyword == _MARK:
            yield path, schema
        elif keyword == "properties":
            for key, child in as_object(value).items():
                yield from _marked(child, None if path is None else (*path, key))
        elif keyword not in ("default", "const", "enum", "examples"):
            yield from _marked(value, None)
