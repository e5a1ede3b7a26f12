"""A Python function as a tool: its schema, and its arguments as JSON and back."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.tools import ToolRule
from mcp_specproxy.library.inspection import package_of

# The types, and the marks in `Annotated`, by which frameworks know what to inject.
_INJECTED = {"RunContext", "RunContextWrapper", "RunnableConfig", "Runtime", "ToolRuntime", "InjectedToolArg"}
_INJECTORS = {"agents", "langchain", "langchain_core", "langgraph", "pydantic_ai"}
_ANY: TypeAdapter[Any] = TypeAdapter(Any)
_EMPTY = inspect.Parameter.empty
# In place of a tool and a parameter, for a run context that no tool has been given yet.
_OFFERED = "", ""


@dataclass(frozen=True, slots=True)
class CallArguments:
    """One call's arguments, by parameter."""

    json: JsonObject
    """Those that a model writes, as JSON."""
    values: Mapping[str, Any]
    """The same as Python objects, with the defaults."""
    injected: Mapping[str, Any]


class Tool:
    """One function, with what has been declared of it."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        *,
        read_only: bool | None,
        rule: Mapping[str, Any] | None = None,
        injected: Iterable[str] = (),
        any_thread: bool = False,
        schema: JsonObject | None = None,
        validate: Callable[[JsonObject], Mapping[str, Any]] = dict,
    ) -> None:
        """`read_only` None leaves the mode to the config and to `rule`.

        With a `schema`, the function takes its arguments as keywords, which `validate` makes from JSON, and
        all its named parameters are injected.

        Raises:
            ValueError: `rule` or `injected` is wrong.
        """
        self.function = function
        self.name = name
        self.any_thread = any_thread
        self.source: object = function
        """The application's function, where `function` is an adapter's way to call it."""
        self.wrapper: object = None
        """What `SpecProxy.tool` has returned for it."""
        self.is_async = is_async_function(function)
        self.is_called_directly = False
        """Whether the application has called it by itself, with no adapter in between."""
        self._signature = inspect.signature(function)
        self._validate = validate
        self._injected = set(injected)
        parameters = self._signature.parameters.values()
        self._keywords = next((param.name for param in parameters if param.kind is param.VAR_KEYWORD), "")
        """The name of its `**` parameter, if it has one."""
        self._schema = schema if self._keywords else None
        if unknown := self._injected - self._signature.parameters.keys():
            raise ValueError(f"{name} has no parameter {min(unknown)!r} to inject")
        self.rule = _rule_of(name, read_only, rule or {})
        self.is_hinted_read_only = bool(read_only)
        self.family: object = None
        """Where set, it shares injected objects only with tools that have the same."""
        self._definition: JsonObject | None = None

    @property
    def definition(self) -> JsonObject:
        """The tool as MCP would list it."""
        if self._definition is None:
            schema = self._schema_of_signature() if self._schema is None else self._schema
            definition: JsonObject = {"name": self.name, "description": inspect.getdoc(self.function) or ""}
            if self.is_hinted_read_only:
                definition["annotations"] = {"readOnlyHint": True}
            self._definition = definition | {"inputSchema": schema}
        return self._definition

    @cached_property
    def _hints(self) -> dict[str, Any]:
        """Each parameter's type. It is resolved late, as it may be a class that is defined further down."""
        names = getattr(inspect.unwrap(self.function), "__globals__", {})
        hints = {}
        for name, parameter in self._signature.parameters.items():
            hints[name] = Any
            holder = type("Holder", (), {"__annotations__": {name: parameter.annotation}})
            with suppress(NameError, TypeError, AttributeError):
                if parameter.annotation is not _EMPTY:
                    hints |= get_type_hints(holder, names, {}, include_extras=True)
        return hints

    @cached_property
    def _adapters(self) -> dict[str, TypeAdapter[Any]]:
        """For each parameter that a model can write: its type has a JSON schema, and it is not injected."""
        adapters: dict[str, TypeAdapter[Any]] = {}
        if self._schema is not None:
            return adapters
        for name, parameter in self._signature.parameters.items():
            hint = self._hints[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                hint = tuple[Any, ...]
            elif parameter.kind is parameter.VAR_KEYWORD:
                hint = dict[str, Any]
            if name not in self._injected and name not in ("self", "cls") and not _is_injected(hint):
                with suppress(PydanticUserError, NameError):
                    adapter = _ANY if hint is Any else TypeAdapter(hint)
                    adapter.json_schema()
                    adapters[name] = adapter
        return adapters

    def _schema_of_signature(self) -> JsonObject:
        found, shared = TypeAdapter.json_schemas(
            [(name, "validation", adapter) for name, adapter in self._adapters.items()]
        )
        properties = {name: schema for (name, _), schema in found.items()}
        required = []
        for name, schema in properties.items():
            parameter = self._signature.parameters[name]
            if parameter.default is None or type(parameter.default) in (str, int, float, bool):
                schema["default"] = parameter.default
            elif parameter.default is _EMPTY and not str(parameter).startswith("*"):
                required.append(name)
        closed = {"additionalProperties": False}
        return {"type": "object", "properties": properties, "required": required, **closed, **shared}

    def read(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> CallArguments:
        """Sort a call's arguments into those that a model writes and those that are injected.

        Raises:
            TypeError, ValueError: they do not fit the signature, or cannot be written as JSON.
        """
        bound = self._signature.bind(*args, **kwargs)
        given = dict(bound.arguments)
        bound.apply_defaults()
        if self._schema is not None:
            injected = dict(bound.arguments)
            values = injected.pop(self._keywords)
            return CallArguments(self.as_json(values), values, injected)
        for name, value in given.items():
            if self._adapters.get(name) is _ANY and not _is_json(value):
                # It has no type, and no model could have written this. Other threads may be reading the dict.
                self._adapters = {other: kept for other, kept in self._adapters.items() if other != name}
                self._definition = None
        adapters = self._adapters
        arguments = self.as_json({name: value for name, value in given.items() if name in adapters})
        values = {name: value for name, value in bound.arguments.items() if name in adapters}
        injected = {name: value for name, value in bound.arguments.items() if name not in adapters}
        return CallArguments(arguments, values, injected)

    def as_json(self, values: Mapping[str, Any]) -> JsonObject:
        """Arguments that a model writes, from Python objects."""
        return {
            name: self._adapters.get(name, _ANY).dump_python(value, mode="json", warnings=False)
            for name, value in values.items()
        }

    def write(self, arguments: JsonObject, latest: "Injected") -> inspect.BoundArguments:
        """The arguments for a guess.

        Raises:
            ValueError: they do not fit the parameters' types.
            LookupError: the conversation has not yet shown an object to inject.
        """
        bound = self._signature.bind_partial()
        for name, parameter in self._signature.parameters.items():
            if name in self._adapters:
                if name in arguments:
                    bound.arguments[name] = self._adapters[name].validate_python(arguments[name])
            elif parameter.kind is parameter.VAR_KEYWORD and self._schema is not None:
                bound.arguments[name] = dict(self._validate(arguments))
            else:
                bound.arguments[name] = latest.find(self, name, parameter.default)
        bound.apply_defaults()
        return bound

    def is_optional(self, parameter: str) -> bool:
        found = self._signature.parameters.get(parameter)
        return found is not None and found.default is not _EMPTY

    def kind_of(self, parameter: str) -> object:
        """What an injected parameter has in common with those of other tools that take the same object."""
        if self.family is not None:
            return self.family
        if parameter in ("self", "cls"):
            return getattr(self.function, "__qualname__", self.name).rpartition(".")[0]
        return self._hints[parameter]


class Injected:
    """The objects that were last injected in one conversation."""

    def __init__(self) -> None:
        self._latest: dict[tuple[str, str], tuple[object, Any]] = {}
        """By tool and parameter, oldest first: its kind, and the object."""

    def note(self, tool: Tool, injected: Mapping[str, Any]) -> None:
        for parameter, value in injected.items():
            self._latest.pop((tool.name, parameter), None)
            self._latest[tool.name, parameter] = tool.kind_of(parameter), value

    def offer(self, run_context: object) -> None:
        """Note a framework's run context, before any tool has been given it."""
        self._latest.pop(_OFFERED, None)
        self._latest[_OFFERED] = None, run_context

    def find(self, tool: Tool, parameter: str, default: Any) -> Any:
        """The latest object for a parameter of this name and kind; or else the latest of its class."""
        kind = tool.kind_of(parameter)
        latest = list(self._latest.items())[::-1]
        wanted_class = _class_of(kind)
        for (its_tool, its_parameter), (its_kind, value) in latest:
            if (its_tool, its_parameter) != _OFFERED:
                if (its_parameter, its_kind) == (parameter, kind):
                    return value
            elif getattr(wanted_class, "__name__", "") == "RunnableConfig":
                return getattr(value, "config", None)
            # LangChain injects by the name `runtime`, whatever the type.
            elif wanted_class in type(value).__mro__ or (parameter == "runtime" and _is_injected(kind)):
                return value
        if package_of(wanted_class) not in ("builtins", "typing"):
            for _, (_, value) in latest:
                if wanted_class in type(value).__mro__:
                    return value
        if default is _EMPTY:
            raise LookupError(f"nothing has been given for `{parameter}` yet")
        return default


def is_async_function(function: Any) -> bool:
    """Whether the outermost function is async. A plain one around it may well block until that ends."""
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def _rule_of(name: str, read_only: bool | None, settings: Mapping[str, Any]) -> ToolRule:
    declared: JsonObject = {}
    if read_only is not None:
        declared = {"trust_hint": True} if read_only else {"mode": "never"}
    try:
        return ToolRule.model_validate({**declared, **settings})
    except ValidationError as error:
        raise ValueError(f"{name}: {problems_in(error)[0]}") from None


def problems_in(error: ValidationError) -> list[str]:
    """Each wrong setting's path, with what is wrong there."""
    return [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()]


def _class_of(hint: Any) -> Any:
    """A type without its `Annotated` marks and its type arguments."""
    if get_origin(hint) is Annotated:
        hint = get_args(hint)[0]
    return get_origin(hint) or hint


def _is_injected(hint: Any) -> bool:
    kind = get_origin(hint) or hint
    bases = getattr(kind, "__mro__", type(kind).__mro__)
    is_known = any(base.__name__ in _INJECTED and package_of(base) in _INJECTORS for base in bases)
    return is_known or any(map(_is_injected, get_args(hint)))


def _is_json(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_json(part) for key, part in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    return value is None or isinstance(value, str | int | float)
