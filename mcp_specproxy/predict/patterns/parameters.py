"""A tool's schema, reduced to what guessing needs."""

import json
import re
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import JsonObject, as_object, texts_in
from mcp_specproxy.predict.patterns.key_rules import KeyRules
from mcp_specproxy.predict.patterns.text import form_of, is_storable_name, name_words, text_of
from specproxy_canonicalizers import Canonicalizer

MAX_PARAMETERS = 40
MAX_CHOICES = 12
MAX_DESCRIPTION_CHARS = 600
MAX_SCHEMA_TEXTS = 200
# Nothing this long is ever guessed, so longer keys can be cut off.
MAX_KEY_CHARS = 4000
MAX_SPELLINGS = 256

_JSON_TYPES: dict[type, set[str]] = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
}
_PLAIN_KEYWORDS = {"type", "description", "title", "default", "examples", "format"}
_PLAIN_TOOL_KEYWORDS = _PLAIN_KEYWORDS | {"properties", "required", "additionalProperties", "$schema"}
# In `order_id`, `id` says how the thing is identified, and `order` what it is.
_IDENTIFIER_WORDS = frozenset({"id", "name", "number", "key", "code", "slug"})
_QUOTED_FIELD = re.compile(r"[`'\"](\w{2,32})[`'\"]")
_FREE_TEXT_WORDS = frozenset({"query", "q", "search", "question", "prompt", "keyword", "term", "text"})
_POSITION_WORDS = frozenset({"offset", "index", "cursor", "skip"})


class Parameter:
    """One parameter of a tool: its types, choices and default, and the words of its name."""

    def __init__(self, tool: str, name: str, schema: Any, required: bool) -> None:
        schema = as_object(schema)
        alternatives = _one_or_many(schema.get("anyOf")) + _one_or_many(schema.get("oneOf"))
        branches = [schema, *(branch for branch in alternatives if isinstance(branch, dict))]
        self.tool = tool
        self.name = name
        self.full_name = f"{tool}({name})"
        """How table names refer to it."""
        self.required = required
        self.default = text_of(schema["default"]) if "default" in schema and not required else None
        self.types = {str(kind) for branch in branches for kind in _one_or_many(branch.get("type"))}
        self.choices: dict[str, Any] = {}
        """The values that its schema lists, by their text."""
        for branch in branches:
            for value in _one_or_many(branch.get("enum")) + _one_or_many(branch.get("const")):
                self.choices[text_of(value)] = value
        self.words = name_words(name) or ("",)
        self.wants_url = self.words[-1] == "url" or schema.get("format") in ("uri", "url")
        self.topic_words = frozenset(self.words) - _IDENTIFIER_WORDS or frozenset(name_words(tool)[1:])
        """What it refers to: `order`, for `order_id` or for the `id` of `get_order`."""
        self.is_free_text = (
            self.words[-1] in _FREE_TEXT_WORDS and not self.choices and self.types <= {"string", "null"}
        )
        """Whether agents write its value themselves, as they do a search query."""
        self.is_optional_number = not required and bool(self.types & {"integer", "number"})
        self.is_position = not required and self.words[-1] in _POSITION_WORDS
        """Whether it says where to go on in something long, which holds for one call only."""
        self.description = description_of(schema)
        self.quoted_fields = frozenset(_QUOTED_FIELD.findall(self.description))
        self.named_tools: set[str] = set()
        """The tools that its description mentions."""
        endings = {self.words[-1], *self.topic_words, "name"}
        for field in self.quoted_fields:
            endings.update(name_words(field)[-1:])
        if self.wants_url:
            endings.add("url")
        self.path_endings = sorted(endings)
        """A path whose name matches the parameter's ends in one of these words."""
        self.constrained = not _PLAIN_KEYWORDS.issuperset(schema)
        """Whether its schema demands more than a type."""

    def parse(self, text: str, prefer_json: bool = False) -> tuple[Any] | None:
        """A candidate's text as an argument, in a tuple since null is one; None if its type is wrong."""
        if self.choices:
            return (self.choices[text],) if text in self.choices else None
        if self.wants_url and "string" in self.types and " " in text:
            return None
        takes_text = not self.types or "string" in self.types
        if takes_text and not prefer_json:
            return (text,)
        if form_of(text) in ("number", "json") or text in ("true", "false", "null") or text[:1].isdigit():
            try:
                parsed = json.loads(text)
            except (ValueError, RecursionError):
                parsed = text
            if not self.types or self.types & _JSON_TYPES.get(type(parsed), set()):
                return (parsed,)
        return (text,) if takes_text else None


class GuessableTool:
    """A tool that may be guessed, with its parameters."""

    def __init__(self, definition: JsonObject, key_rules: KeyRules | None = None) -> None:
        self.key_rules = key_rules
        """None where the schema alone says which calls are the same."""
        self._first_spellings: dict[str, str] = {}
        """By the policy's key of a recent call or guess, its key here."""
        self._schema = as_object(definition.get("inputSchema"))
        self.name: str = definition["name"]
        self.words = frozenset(name_words(self.name))
        required = [name for name in _one_or_many(self._schema.get("required")) if isinstance(name, str)]
        schemas = dict.fromkeys(required) | as_object(self._schema.get("properties"))
        first = islice(schemas.items(), MAX_PARAMETERS)
        self.parameters = [Parameter(self.name, name, part, name in required) for name, part in first]
        self.required = [parameter for parameter in self.parameters if parameter.required]
        self.telling_words: set[str] = set()
        """The words of its description that few other tools' have."""
        self.neighbours: set[str] = set()
        """The tools that its descriptions mention, or whose descriptions mention it."""
        self.supplies_others = False
        """Whether it needs nothing, and returns what another tool needs."""

    def add_undeclared(self, names: Iterable[str]) -> None:
        """Add parameters that clients give although the schema does not list them."""
        known = {parameter.name for parameter in self.parameters}
        if self._schema.get("additionalProperties") is not False:
            self.parameters += [
                Parameter(self.name, name, {}, False)
                for name in sorted(set(names) - known)
                if is_storable_name(name)
            ]
            del self.parameters[MAX_PARAMETERS:]

    def texts(self, arguments: JsonObject) -> dict[str, str]:
        """Each argument as text. One that is at its default counts as left out."""
        given = (
            (p, text_of(arguments[p.name])[:MAX_KEY_CHARS]) for p in self.parameters if p.name in arguments
        )
        return {parameter.name: text for parameter, text in given if text != parameter.default}

    @cached_property
    def own_words(self) -> frozenset[str]:
        """The words of its schema, with its descriptions and choices."""
        texts = islice(texts_in(self._schema), MAX_SCHEMA_TEXTS)
        return frozenset(word for text in texts for word in name_words(text[:MAX_KEY_CHARS]))

    @cached_property
    def _canonicalizer(self) -> Canonicalizer:
        return Canonicalizer(self._schema)

    def key(self, arguments: JsonObject) -> str:
        """A string that is equal for the spellings of one call.

        It is made from the session's first spelling of the call, and not from the policy's key. Its digest is
        stored, and the policy's key changes with the config, the workspace and the entities seen.
        """
        key = f"{self.name} {self._canonicalizer.key(arguments)[:MAX_KEY_CHARS]}"
        if self.key_rules:
            policy_key = self.key_rules.decide(arguments).key[:MAX_KEY_CHARS]
            key = self._first_spellings.get(policy_key, key)
            remember(self._first_spellings, policy_key, key, MAX_SPELLINGS)
        return key

    def accepts(self, arguments: JsonObject) -> bool:
        """Whether the arguments fit the schema."""
        # Their types are right already, so the slow validator is needed only where a schema says more.
        if _PLAIN_TOOL_KEYWORDS.issuperset(self._schema) and not any(
            parameter.constrained for parameter in self.parameters if parameter.name in arguments
        ):
            return True
        return self._validate(arguments)

    @cached_property
    def _validate(self) -> Callable[[JsonObject], bool]:
        from mcp_specproxy.schemas import SchemaCheck

        return SchemaCheck(self._schema)


@lru_cache(maxsize=20_000)
def name_match(parameter: Parameter, path: str, origin: str) -> str | None:
    """How well a column's path matches a parameter's name: `same`, `qualified`, `loose` or None.

    For `order_id`, a field `order_id` is the same, `orders.id` is qualified, and any other `id` is loose.
    """
    above, _, key = path.partition(" ")[2].rpartition(".")
    words = name_words(key)
    wanted = parameter.words
    if not words:
        return None
    if key in parameter.quoted_fields and words != wanted:
        return "qualified"
    if key.startswith("within_"):
        return "qualified" if words[-1] == wanted[-1] and above in ("line", "name", "links") else None
    around = {*words, *name_words(above or origin)}
    if words == wanted and (wanted[-1] not in _IDENTIFIER_WORDS or len(wanted) > 1):
        return "same"
    if words[-1] == wanted[-1] == "id" and len(words) > 1 and not parameter.topic_words.intersection(words):
        return None
    if (words[-1] == wanted[-1] and parameter.topic_words & around) or set(words) == parameter.topic_words:
        return "qualified"
    if (
        words[-1] == wanted[-1]
        or (parameter.wants_url and words[-1] == "url")
        or (key == "name" and parameter.topic_words & around)
    ):
        return "loose"
    return None


def description_of(definition: JsonObject) -> str:
    """The start of a tool's or a parameter's description; empty if it has none."""
    text = definition.get("description")
    return text[:MAX_DESCRIPTION_CHARS] if isinstance(text, str) else ""


def _one_or_many(value: Any) -> list[Any]:
    """The values of a schema keyword that may be missing, single or a list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
