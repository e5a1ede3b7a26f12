"""Tools whose real tool is an argument, such as `call_tool(name, arguments)`, seen as one tool for each."""

import re
from dataclasses import dataclass

from mcp_specproxy.calls import JsonObject, as_list, as_object
from mcp_specproxy.predict.patterns.text import name_words

SEPARATOR = ":"
MAX_ACTIONS = 200

_SELECTORS = frozenset({"tool", "action", "method", "operation", "op", "function"})
_PAYLOADS = frozenset({"argument", "arg", "param", "parameter", "input", "payload"})
_ACTION = re.compile(r"[A-Za-z][\w./-]{0,63}")


@dataclass(frozen=True, slots=True)
class Dispatcher:
    """Translates between the calls of a dispatching tool and those of its actions."""

    tool: str
    schema: JsonObject
    selector: str
    """The parameter that names the action."""
    payload: str | None
    """The parameter that holds the action's arguments, unless they stand beside the selector."""

    @classmethod
    def of(cls, definition: JsonObject) -> "Dispatcher | None":
        """The dispatcher for a tool's definition; None for an ordinary tool."""
        tool = definition["name"]
        schema = as_object(definition.get("inputSchema"))
        properties = as_object(schema.get("properties"))
        required = as_list(schema.get("required"))
        selector = next((name for name in properties if name in required and _selects(name, tool)), None)
        if selector is None:
            return None
        for name, part in properties.items():
            holds_object = as_object(part).get("type", "object") == "object"
            if holds_object and _PAYLOADS.intersection(name_words(name)[-1:]):
                needs_more = any(other not in (selector, name) for other in required)
                return None if needs_more else cls(tool, schema, selector, name)
        return cls(tool, schema, selector, None)

    def declared_actions(self) -> list[str]:
        """The names, as tools, of the actions that the schema lists."""
        choices = as_object(self.schema["properties"][self.selector]).get("enum")
        names = map(self._name, as_list(choices)[:MAX_ACTIONS])
        return [name for name in names if name]

    def definition(self, name: str) -> JsonObject:
        """One action's definition as a tool. Arguments inside a payload are known only from calls."""
        if self.payload:
            return {"name": name}
        properties = {key: part for key, part in self.schema["properties"].items() if key != self.selector}
        required = [key for key in self.schema["required"] if key != self.selector]
        return {"name": name, "inputSchema": self.schema | {"properties": properties, "required": required}}

    def unwrap(self, arguments: JsonObject) -> tuple[str, JsonObject]:
        """The action that a call asks for, as a tool and its arguments."""
        name = self._name(arguments.get(self.selector))
        if name is None:
            return self.tool, arguments
        if self.payload:
            return name, as_object(arguments.get(self.payload))
        return name, {key: value for key, value in arguments.items() if key != self.selector}

    def wrap(self, name: str, arguments: JsonObject) -> JsonObject:
        """The dispatching tool's arguments for a call of this action."""
        action = {self.selector: name.removeprefix(self.tool + SEPARATOR)}
        return action | ({self.payload: arguments} if self.payload else arguments)

    def _name(self, action: object) -> str | None:
        is_name = isinstance(action, str) and _ACTION.fullmatch(action)
        return f"{self.tool}{SEPARATOR}{action}" if is_name else None


def _selects(parameter: str, tool: str) -> bool:
    """Whether a parameter names the action to take.

    A plain `name` counts only in a tool such as `call_tool`. Elsewhere it may be somebody's data, and an
    action's name is stored.
    """
    words = [word for word in name_words(parameter) if word not in ("name", "slug")]
    if not words:
        return parameter == "name" and not {"tool", "function"}.isdisjoint(name_words(tool))
    return len(words) == 1 and words[0] in _SELECTORS
