"""Describing the eligible tools to a model: as prompt text, and as a schema that constrains its answer."""

from typing import Any

from mcp_specproxy.calls import JsonObject, as_list, as_object
from mcp_specproxy.context import ToolsListed
from mcp_specproxy.predict.model.digest import byte_size, compact, excerpt
from mcp_specproxy.predict.patterns.text import name_words
from mcp_specproxy.redaction import Redactor

# About 8,000 tokens. Over this, parameters' descriptions are dropped, and then whole tools.
MAX_CATALOG_BYTES = 32_000
MAX_TOOL_DESCRIPTION_BYTES = 300
MAX_PARAMETER_DESCRIPTION_BYTES = 100
# References can be circular, or multiply at each level.
MAX_SCHEMA_DEPTH = 6
MAX_SCHEMA_PARTS = 300


class PromptCatalog:
    """The eligible tools that fit in a prompt: their `text`, and the schema of each one's `parameters`."""

    def __init__(self, listed: ToolsListed, redact: Redactor) -> None:
        self.listed = listed
        self.parameters: dict[str, JsonObject] = {}
        tools = [tool for tool in listed.tools if tool.get("name") in listed.eligible]
        schemas = [_parameters(tool) for tool in tools]
        entries = [_entry(tool, schema, redact) for tool, schema in zip(tools, schemas, strict=True)]
        if sum(map(byte_size, entries)) > MAX_CATALOG_BYTES:
            entries = [entry.partition("\n")[0] for entry in entries]
        room = MAX_CATALOG_BYTES
        shown = []
        for tool, schema, entry in zip(tools, schemas, entries, strict=True):
            needed = max(byte_size(entry), byte_size(compact(schema)))
            if needed <= room:
                room -= needed
                self.parameters[tool["name"]] = schema
                shown.append(entry)
        self.text = "\n".join(shown)
        names = (name for schema in self.parameters.values() for name in schema.get("properties", ()))
        self.words = frozenset(word for name in names for word in name_words(name))
        """The words in the names of the parameters."""

    def answer_schema(self, calls: int) -> JsonObject:
        """The schema of an answer with up to this many calls."""
        choices = [
            _object_schema(tool={"type": "string", "enum": [name]}, arguments=schema)
            for name, schema in self.parameters.items()
        ]
        return _object_schema(calls={"type": "array", "items": {"anyOf": choices}, "maxItems": calls})


def fits_limits(schema: JsonObject, optional_fields: int, unions: int) -> bool:
    """Whether an answer's schema has at most this many optional fields, and this many choices of type."""
    parts = [schema]
    for part in parts:
        fields = part.get("properties", {})
        parts += [*fields.values(), *part.get("anyOf", ()), *([part["items"]] if "items" in part else [])]
        optional_fields -= len(fields.keys() - set(part.get("required", ())))
        if "anyOf" in part or isinstance(part.get("type"), list):
            unions -= 1
    return optional_fields >= 0 and unions >= 0


class _SchemaSimplifier:
    """Reduces a schema to the few keywords that every model server's grammar compiler takes."""

    def __init__(self, root: JsonObject) -> None:
        self._root = root
        self._parts = 0

    def simplify(self, schema: Any, depth: int = 0) -> JsonObject:
        self._parts += 1
        if not isinstance(schema, dict) or depth > MAX_SCHEMA_DEPTH or self._parts > MAX_SCHEMA_PARTS:
            return {}
        reference = schema.get("$ref")
        if isinstance(reference, str):
            return self.simplify(self._target(reference), depth + 1)
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        if isinstance(values, list):
            # Without the type, some models write 2 for "2".
            return {"enum": values} | (
                {"type": schema["type"]} if isinstance(schema.get("type"), str) else {}
            )
        if properties := as_object(schema.get("properties")):
            required = as_list(schema.get("required"))
            outline = _object_schema(
                **{name: self.simplify(part, depth + 1) for name, part in properties.items()}
            )
            return {**outline, "required": [name for name in properties if name in required]}
        if choices := as_list(schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")):
            return {"anyOf": [self.simplify(choice, depth + 1) for choice in choices]}
        if schema.get("type") == "array":
            return {"type": "array", "items": self.simplify(schema.get("items"), depth + 1)}
        return {"type": schema["type"]} if isinstance(schema.get("type"), str | list) else {}

    def _target(self, reference: str) -> Any:
        """The schema that a `$ref` points to. Only references inside the root schema are followed."""
        place: Any = self._root if reference.startswith("#") else None
        for name in reference.split("/")[1:]:
            place = as_object(place).get(name)
        return place


def _parameters(tool: JsonObject) -> JsonObject:
    source = as_object(tool.get("inputSchema"))
    outline = _SchemaSimplifier(source).simplify(source)
    return outline if "properties" in outline or "anyOf" in outline else _object_schema()


def _entry(tool: JsonObject, schema: JsonObject, redact: Redactor) -> str:
    """One tool's lines in the prompt: its signature and description, then its parameters' descriptions."""

    def described(name: str, source: Any, limit: int) -> str:
        text = as_object(source).get("description")
        return f"{name}: {excerpt(' '.join(text.split()), limit, redact)}" if isinstance(text, str) else ""

    signature = f"- {tool['name']} {_as_typescript(schema)}"
    parameters = as_object(as_object(tool.get("inputSchema")).get("properties"))
    notes = [described(f"  {n}", part, MAX_PARAMETER_DESCRIPTION_BYTES) for n, part in parameters.items()]
    heading = described(signature, tool, MAX_TOOL_DESCRIPTION_BYTES) or signature
    return "\n".join([heading, *filter(None, notes)])


def _as_typescript(schema: JsonObject) -> str:
    """A schema in TypeScript's notation, which takes a third of JSON Schema's tokens."""
    if "enum" in schema:
        return "|".join(map(compact, schema["enum"]))
    if "anyOf" in schema:
        return "|".join(map(_as_typescript, schema["anyOf"]))
    if "items" in schema:
        return f"Array<{_as_typescript(schema['items'])}>"
    if "properties" in schema:
        fields = (
            f"{name}{'' if name in schema['required'] else '?'}: {_as_typescript(part)}"
            for name, part in schema["properties"].items()
        )
        return "{" + ", ".join(fields) + "}"
    kind = schema.get("type", "any")
    return kind if isinstance(kind, str) else "|".join(map(str, kind))


def _object_schema(**fields: JsonObject) -> JsonObject:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
