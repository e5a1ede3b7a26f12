"""Reading a function's return value as a tool's result, for predictors. The value itself is not touched."""

import dataclasses
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from itertools import islice
from pathlib import PurePath
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel

from mcp_specproxy.calls import JsonObject, Reply

# About half a millisecond. Probation compares results, and so reads on.
MAX_NODES = 1000
MAX_NODES_COMPARED = 200_000
MAX_DEPTH = 20
NODE_BYTES = 32
UNREAD: JsonObject = {"type": "unread"}
"""The last block of a result whose value holds more than was read."""


def reply_of(value: object, *, is_compared: bool = False) -> Reply:
    """A reply whose `original` is the value."""
    reader = _Reader(MAX_NODES_COMPARED if is_compared else MAX_NODES, is_compared)
    data = reader.read(value, MAX_DEPTH)
    result: JsonObject
    if isinstance(data, str):
        result = {"content": [{"type": "text", "text": data}]}
    elif type(value).__name__ == "CallToolResult":
        result = {"content": data.get("content"), "isError": data.get("is_error") or data.get("isError")}
        if structured := data.get("structured_content") or data.get("structuredContent"):
            result["structuredContent"] = structured
    elif blocks := _text_blocks(data):
        result = {"content": blocks}
    else:
        result = {"content": [], "structuredContent": data if isinstance(data, dict) else {"result": data}}
    if not reader.is_whole:
        # Such a result has more than its text, and so is never attached.
        result["content"] = [*(result["content"] or ()), UNREAD]
    return Reply(result, size=reader.size, original=value)


def failure_of(error: BaseException) -> Reply:
    """A reply for an exception. Its words may show a rate limit."""
    try:
        words = str(error)
    except Exception:
        words = ""
    return Reply(None, {"message": f"{type(error).__name__}: {words}"})


def _text_blocks(data: Any) -> list[JsonObject]:
    """The content of an MCP result as LangChain hands it on: blocks, alone or paired with an artifact."""
    blocks = data[0] if isinstance(data, list) and len(data) == 2 and isinstance(data[0], list) else data
    if not isinstance(blocks, list) or not all(
        isinstance(block, dict) and "type" in block for block in blocks
    ):
        return []
    if not any(block["type"] == "text" for block in blocks):
        return []
    return [{"type": block["type"], "text": block.get("text")} for block in blocks]


class _Reader:
    """Copies the beginning of a value as JSON. Unlike a serializer, it consumes no iterator."""

    def __init__(self, room: int, is_compared: bool) -> None:
        self.size = 0
        self._room = room
        self._is_compared = is_compared
        self.is_whole = True

    def read(self, value: Any, depth: int) -> Any:
        self._room -= 1
        self.size += NODE_BYTES
        if isinstance(value, Enum):
            value = value.value
        if isinstance(value, str):
            self.size += len(value)
            return value
        if isinstance(value, bytes):
            self.size += len(value)
            self.is_whole = False
            return hash(value)
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, date | time):
            return value.isoformat()
        if isinstance(value, UUID | Decimal | PurePath | AnyUrl):
            return str(value)
        room = max(self._room, 0) if depth else 0
        if not room or not _shows_all_its_fields(value):
            self.is_whole = False
        fields = fields_of(value)
        if fields is not None:
            named = {
                str(name): self.read(part, depth - 1)
                for name, part in list(islice(fields.items(), room))
                if self._room > 0
            }
            self.is_whole &= len(named) == len(fields)
            return named
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.read(item, depth - 1) for item in list(islice(value, room)) if self._room > 0]
            self.is_whole &= len(items) == len(value)
            return items
        # Unless its class says what is in it, this has its address, and so equals no other.
        return repr(value) if self._is_compared else None


def _shows_all_its_fields(value: Any) -> bool:
    """Whether a framework would show the model just what is read here. A model may hide or rename fields."""
    if isinstance(value, BaseModel):
        kind = type(value)
        decorators = kind.__pydantic_decorators__
        has_serializers = decorators.field_serializers or decorators.model_serializers
        is_hiding = any(field.exclude or not field.repr for field in kind.model_fields.values())
        return not has_serializers and not is_hiding and not kind.model_computed_fields
    if dataclasses.is_dataclass(value):
        return all(field.repr for field in dataclasses.fields(value))
    return isinstance(value, dict | list | tuple | set | frozenset)


def fields_of(value: Any) -> Mapping[Any, Any] | None:
    """The fields of a dict, named tuple, dataclass, model or other plain object; None for anything else."""
    if isinstance(value, dict):
        return value
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=False))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, BaseModel):
        return vars(value) | (value.model_extra or {})
    attributes = getattr(value, "__dict__", None)
    if isinstance(attributes, dict) and not callable(value):
        return {name: part for name, part in list(attributes.items()) if not name.startswith("_")} or None
    return None
