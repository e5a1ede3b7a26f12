"""Normalising arguments by their JSON Schema: the order of keys, declared defaults, and equal numbers."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

# From here on a float stands for several integers, so it cannot be said to equal one of them.
EXACT_FLOAT_LIMIT = 2**53
# Defaults can nest inside each other through `$ref`; a bound keeps a hostile schema from inflating keys.
MAX_DEFAULT_CHARS = 4096
# References can combine in exponentially many ways. Most schemas take under a hundred steps.
MAX_SCHEMA_STEPS = 20_000
# Defaults are filled in for each item of a list, so a short call could have a vast key.
MAX_FILLED_CHARS = 200_000

# With one of these, giving a property can change whether its object is valid, even at its default.
_PRESENCE_KEYWORDS = frozenset(
    {"dependencies", "dependentRequired", "dependentSchemas", "if", "not", "minProperties", "maxProperties"}
)
_TYPES: dict[type, tuple[str, ...]] = {
    type(None): ("null",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    str: ("string",),
    list: ("array",),
    dict: ("object",),
}


@dataclass(slots=True, eq=False)
class Shape:
    """A schema, reduced to where its defaults are."""

    properties: dict[str, "Shape"] = field(default_factory=dict)
    defaults: dict[str, Any] = field(default_factory=dict)
    other_properties: "Shape | None" = None
    items: "Shape | None" = None
    default_chars: int = 0
    """The size of its defaults, written out."""
    is_complete: bool = True
    """False if the schema was too intricate to read."""


class TooCostly(ValueError):
    """Working this out would take too long, or too much memory."""


_UNKNOWN = Shape()
_INTRICATE = Shape(is_complete=False)


def normalize(value: Any, shape: Shape = _UNKNOWN) -> Any:
    """A copy with sorted keys, whole numbers as integers, and the shape's defaults filled in.

    Raises:
        TooCostly: the defaults would add more than `MAX_FILLED_CHARS`.
    """
    return _normalized(value, shape, [MAX_FILLED_CHARS])


def _normalized(value: Any, shape: Shape, room: list[int]) -> Any:
    if isinstance(value, dict):
        room[0] -= shape.default_chars
        if room[0] < 0:
            raise TooCostly("its schema's defaults make it too large")
        given = {**shape.defaults, **value} if shape.defaults else value
        other = shape.other_properties or _UNKNOWN
        return {
            name: _normalized(given[name], shape.properties.get(name, other), room) for name in sorted(given)
        }
    if isinstance(value, list):
        return [_normalized(item, shape.items or _UNKNOWN, room) for item in value]
    if isinstance(value, float) and value.is_integer() and abs(value) < EXACT_FLOAT_LIMIT:
        return int(value)
    return value


def shape_of(schema: Any) -> Shape:
    """The shape of a tool's `inputSchema`. Malformed, ambiguous or intricate parts give no defaults."""
    builder = _ShapeBuilder(schema)
    try:
        root = builder.shape([schema])
        for shape in builder.shapes.values():
            for name in list(shape.defaults):
                room = _room_after(
                    {name: shape.defaults[name]}, shape, MAX_DEFAULT_CHARS, builder.spend, fill=False
                )
                if room < 0:
                    del shape.defaults[name]
            shape.default_chars = len(json.dumps(shape.defaults)) if shape.defaults else 0
    except (RecursionError, TooCostly):
        return _INTRICATE
    return root


def _room_after(value: Any, shape: Shape, room: int, spend: Callable[[int], None], fill: bool = True) -> int:
    """What is left of `room` once a value is written out with its defaults; negative if they never end."""
    if isinstance(value, dict):
        given = {**shape.defaults, **value} if fill else value
        other = shape.other_properties or _UNKNOWN
        parts = [(part, shape.properties.get(name, other)) for name, part in given.items()]
    elif isinstance(value, list):
        parts = [(item, shape.items or _UNKNOWN) for item in value]
    else:
        return room - len(json.dumps(value))
    # A level costs enough that a default which contains itself runs out of room before the stack does.
    room -= MAX_DEFAULT_CHARS // 64
    spend(1 + len(parts))
    for part, inner in parts:
        if room < 0:
            break
        room = _room_after(part, inner, room, spend)
    return room


class _ShapeBuilder:
    """Builds the shapes of one schema. Each is built once, so circular references end."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self.shapes: dict[tuple[int, ...], Shape] = {}
        self._steps = 0

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_SCHEMA_STEPS:
            raise TooCostly

    def shape(self, schemas: list[Any]) -> Shape:
        """The shape of a value that satisfies every one of `schemas`."""
        parts = self._parts(schemas)
        identity = tuple(map(id, parts))
        if identity in self.shapes:
            return self.shapes[identity]
        shape = Shape()
        self.shapes[identity] = shape
        properties: dict[str, list[Any]] = {}
        for part in parts:
            if isinstance(part.get("properties"), dict):
                for name, schema in part["properties"].items():
                    properties.setdefault(name, []).append(schema)
        self.spend(sum(len(_listed(part, "required")) for part in parts))
        required = {name for part in parts for name in _listed(part, "required") if isinstance(name, str)}
        presence_matters = any(self._presence_matters(part) for part in parts)
        for name, declared in properties.items():
            shape.properties[name] = self.shape(declared)
            if name not in required and not presence_matters:
                shape.defaults.update((name, value) for value in self._default(declared))
        if not any("prefixItems" in part for part in parts):
            shape.items = self._inner(parts, "items")
        if not any("patternProperties" in part for part in parts):
            shape.other_properties = self._inner(parts, "additionalProperties")
        return shape

    def _inner(self, parts: list[Mapping[str, Any]], keyword: str) -> Shape | None:
        schemas = [part[keyword] for part in parts if isinstance(part.get(keyword), dict)]
        return self.shape(schemas) if schemas else None

    def _parts(self, schemas: list[Any], choose: bool = True) -> list[Mapping[str, Any]]:
        """The schemas that all apply: these, their `$ref` and `allOf`, and a choice with one real branch."""
        parts: dict[int, Mapping[str, Any]] = {}
        queue = list(schemas)
        for schema in queue:
            self.spend(1)
            if isinstance(schema, dict) and id(schema) not in parts:
                parts[id(schema)] = schema
                queue += [self._target(schema.get("$ref")), *_listed(schema, "allOf")]
                branches = self._compound_branches(schema) if choose else []
                if len(branches) == 1:
                    queue += branches
        return list(parts.values())

    def _compound_branches(self, schema: Mapping[str, Any]) -> list[Any]:
        """The branches of a choice that an object or a list could take; only those hold defaults."""
        branches = _listed(schema, "anyOf") + _listed(schema, "oneOf")
        return [b for b in branches if self._admits(b, "object") or self._admits(b, "array")]

    def _admits(self, schema: Any, *types: str) -> bool:
        declared = [part["type"] for part in self._parts([schema], choose=False) if "type" in part]
        return all(any(t in (d if isinstance(d, list) else [d]) for t in types) for d in declared)

    def _presence_matters(self, schema: Mapping[str, Any]) -> bool:
        return not _PRESENCE_KEYWORDS.isdisjoint(schema) or len(self._compound_branches(schema)) > 1

    def _default(self, schemas: list[Any]) -> list[Any]:
        """The one default that the schemas declare, if a client could also send it."""
        parts = self._parts(schemas, choose=False)
        beside_reference = [s["default"] for s in schemas if isinstance(s, dict) and "default" in s]
        self.spend(sum(len(json.dumps([part.get("default"), part.get("enum")])) for part in parts) // 64)
        found = [normalize(d) for d in beside_reference or [p["default"] for p in parts if "default" in p]]
        if len({json.dumps(default) for default in found}) != 1:
            return []
        # `x: str = None` is published as a string whose default is null, and the server rejects a null.
        types = _TYPES.get(type(found[0]), ())
        for part in parts:
            branches = _listed(part, "anyOf") + _listed(part, "oneOf") or [part]
            if not self._admits(part, *types) or not any(self._admits(b, *types) for b in branches):
                return []
            if "enum" in part and found[0] not in _listed(part, "enum"):
                return []
        return found[:1]

    def _target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        target = self._root
        self.spend(len(reference) // 64)
        for token in unquote(reference).split("/")[1:]:
            if isinstance(target, list):
                self.spend(len(target))
                target = {str(index): item for index, item in enumerate(target)}
            if not isinstance(target, dict):
                return None
            target = target.get(token.replace("~1", "/").replace("~0", "~"))
        return target


def _listed(schema: Mapping[str, Any], keyword: str) -> list[Any]:
    value = schema.get(keyword)
    return value if isinstance(value, list) else []
