"""Looking into the application's objects and functions without running any of their code.

Types are tested with `type`, never `isinstance`: that would make a lazy object, such as Django's
`request.user`, load itself.
"""

import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from itertools import islice
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    GetSetDescriptorType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

from pydantic import BaseModel

# Each walk takes under a millisecond.
MAX_OBJECTS = 400
MAX_FIELDS = 64
# Enough for `deps.client._headers._list`.
MAX_DEPTH = 4

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


def is_a(value: object, kinds: type | tuple[type, ...]) -> bool:
    return issubclass(type(value), kinds)


def package_of(kind: object) -> str:
    return str(getattr(kind, "__module__", "")).partition(".")[0]


def is_connection(value: object) -> bool:
    """Whether it is a database's connection, session or cursor, which takes one query at a time."""
    kind = type(value)
    has_transactions = hasattr(kind, "commit") and hasattr(kind, "rollback")
    return has_transactions or hasattr(kind, "is_in_transaction") or hasattr(kind, "fetchone")


def attributes_of(value: Any) -> Mapping[str, Any]:
    """An object's attributes, private ones and slots too."""
    if is_a(value, (ModuleType, type, threading.local)):
        attributes: Mapping[str, Any] = vars(value)
        return attributes
    if is_a(value, BaseModel):
        return {**vars(value), **(value.__pydantic_extra__ or {}), **(value.__pydantic_private__ or {})}
    found: dict[str, Any] = {}
    kind: type = type(value)
    for name, slot in _slots_of(kind):
        with suppress(AttributeError):  # It has not been set.
            stored = slot.__get__(value)
            found.update(stored if name == "__dict__" else {name: stored})
    return found


@lru_cache(1024)
def _slots_of(kind: type) -> list[tuple[str, Any]]:
    """The descriptors of an instance's storage. Unlike `getattr`, they never fall back on `__getattr__`."""
    return [
        (name, member)
        for owner in kind.__mro__
        for name, member in vars(owner).items()
        if type(member) in (MemberDescriptorType, GetSetDescriptorType)
        and (name == "__dict__" or ("__slots__" in vars(owner) and name != "__weakref__"))
    ]


class Field(NamedTuple):
    """A value somewhere inside an object."""

    path: str
    value: Any
    holder: object
    is_in_a_library: bool
    """Whether the way to it leads through an installed package's object, such as a connection pool."""


def fields_within(name: str, value: object) -> Iterator[Field]:
    """The object, and then the attributes and dictionary entries inside it, nearest first."""
    waiting = deque([(Field(name, value, None, False), MAX_DEPTH)])
    opened: set[int] = set()
    for _ in range(MAX_OBJECTS):
        if not waiting:
            return
        field, depth = waiting.popleft()
        yield field
        holder = field.value
        if not depth or id(holder) in opened or is_a(holder, (ModuleType, type, FunctionType)):
            continue
        opened.add(id(holder))
        is_mapping = is_a(holder, (dict, MappingProxyType))
        is_in_a_library = field.is_in_a_library or (not is_mapping and _is_installed(type(holder).__module__))
        parts = holder if is_mapping else attributes_of(holder)
        for key, part in list(islice(parts.items(), MAX_FIELDS)):
            waiting.append((Field(f"{field.path}.{key}", part, holder, is_in_a_library), depth - 1))


def bound_to(function: Any) -> dict[str, object]:
    """The objects that a method, a partial or a callable object passes on by itself, by name."""
    if is_a(function, partial):
        positional = {f"args[{index}]": value for index, value in enumerate(function.args)}
        return {**bound_to(function.func), **positional, **function.keywords}
    if is_a(function, MethodType):
        return {"self": function.__self__}
    if inner := getattr(function, "__wrapped__", None):
        return bound_to(inner)
    return {} if _is_installed(type(function).__module__) else {"self": function}


def captured_by(function: object) -> Iterator[tuple[str, Any]]:
    """What a function names in its closure and globals, with the attributes that it names, by path.

    It follows the application's own helpers and methods. What is passed to a helper as an argument is found,
    but not what the helper takes out of it.
    """
    home = package_of(function)
    waiting = deque([_Use("", function, frozenset())])
    opened: set[tuple[int, frozenset[str]]] = set()
    for _ in range(MAX_OBJECTS):
        if not waiting:
            return
        use = waiting.popleft()
        yield use.path, use.value
        if (id(use.value), use.names) not in opened:
            opened.add((id(use.value), use.names))
            waiting.extend(_uses_in(use, home))


class _Use(NamedTuple):
    path: str
    value: Any
    names: frozenset[str]
    """The names and texts in the code that uses the value."""


def _uses_in(use: _Use, home: str) -> Iterator[_Use]:
    path, value, names = use
    if is_a(value, FunctionType):
        yield from _uses_in_function(value, home)
    elif is_a(value, MethodType):
        yield from _uses_in_method(path, value.__self__, value.__func__, home)
    elif is_a(value, partial):
        yield _Use(path, value.func, names)
    elif type(value) is dict:
        yield from (_Use(f"{path}[{key!r}]", value[key], names) for key in sorted(names) if key in value)
    elif not is_a(value, (str, int, float, type(None), BuiltinFunctionType)):
        attributes = attributes_of(value)
        kind = value if is_a(value, type) else type(value)
        for name in sorted(names | {"__call__", "__wrapped__"}):
            if name in attributes and value is not kind:
                part = attributes[name]
                # A connection in a thread's locals is not shared, and another thread makes its own.
                if not (is_a(value, threading.local) and is_connection(part)):
                    yield _Use(f"{path}.{name}", part, names)
            elif owner := next((base for base in kind.__mro__ if name in vars(base)), None):
                yield from _uses_in_member(path, value, name, vars(owner)[name], names, home)


def _uses_in_member(
    path: str, holder: object, name: str, member: Any, names: frozenset[str], home: str
) -> Iterator[_Use]:
    if is_a(member, property):
        member = member.fget
    elif is_a(member, (classmethod, staticmethod)):
        member = member.__func__
    if is_a(member, FunctionType):
        yield from _uses_in_method(path, holder, member, home)
    elif not hasattr(type(member), "__get__"):
        yield _Use(f"{path}.{name}", member, names)


def _uses_in_method(path: str, holder: object, method: Any, home: str) -> Iterator[_Use]:
    if is_a(method, FunctionType) and _is_the_applications(method, home):
        yield _Use(path, method, frozenset())
        yield _Use(path or "self", holder, _names_in(method.__code__))


def _uses_in_function(function: FunctionType, home: str) -> Iterator[_Use]:
    if inner := vars(function).get("__wrapped__"):
        yield _Use("", inner, frozenset())
    if not _is_the_applications(function, home):
        return
    names = _names_in(function.__code__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has not been set yet.
            yield _Use(name, cell.cell_contents, names)
    for name in sorted(names):
        if name in function.__globals__:
            yield _Use(name, function.__globals__[name], names)


@lru_cache(1024)
def _names_in(code: CodeType) -> frozenset[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
        elif isinstance(constant, str):
            names.add(constant)
    return frozenset(names)


def _is_the_applications(function: FunctionType, home: str) -> bool:
    """`home` is the tool's own package, which counts even if it is installed."""
    # Not `__module__`, which a wrapper copies from the function that it wraps.
    module = str(function.__globals__.get("__name__"))
    package = module.partition(".")[0]
    return package != "mcp_specproxy" and (package == home or not _is_installed(module))


@cache
def _is_installed(module: str) -> bool:
    """Whether a module belongs to Python or to an installed package."""
    if module.partition(".")[0] in ("mcp_specproxy", *sys.builtin_module_names):
        return True
    path = str(getattr(sys.modules.get(module), "__file__", ""))
    return path.startswith(_STANDARD_LIBRARY) or "site-packages" in path or "dist-packages" in path
