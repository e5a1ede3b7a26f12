"""Which of the application's objects a guess may have, and how a change in one is noticed."""

import logging
import re
from collections.abc import Iterable, Iterator
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from numbers import Number
from pathlib import PurePath
from types import MappingProxyType, ModuleType
from typing import Any
from uuid import UUID

from pydantic import AnyUrl, BaseModel, SecretBytes, SecretStr

from mcp_specproxy.library.inspection import (
    MAX_FIELDS,
    MAX_OBJECTS,
    attributes_of,
    captured_by,
    fields_within,
    is_a,
    is_connection,
)
from mcp_specproxy.library.obstacles import Obstacle

_TEXTS_AND_FLAGS = (type(None), bool, str, bytes, UUID, Enum, PurePath, SecretStr, SecretBytes)
_SCALARS = (*_TEXTS_AND_FLAGS, Number, date, time, timedelta, tzinfo, AnyUrl, IPv4Address, IPv6Address, range)
_ALWAYS_SAFE = (*_SCALARS, type, ModuleType, re.Pattern, logging.Logger)
# A sentinel, and the state that C extensions keep in context variables.
_OPAQUE = ("object", "PyCapsule")


class Sharing:
    """A guess may have immutable data, and objects of the types that the application has declared."""

    def __init__(self) -> None:
        self._declared: tuple[type, ...] = ()

    def declare(self, kinds: Iterable[type]) -> None:
        self._declared = tuple(dict.fromkeys((*self._declared, *kinds)))

    def obstacle(self, name: str, value: object) -> Obstacle | None:
        """Why a guess may not have this object, which the application knows by `name`."""
        if is_a(value, _ALWAYS_SAFE):
            return None
        own_fields = (field for field in fields_within(name, value) if not field.is_in_a_library)
        connection = self._first_connection((field.path, field.value) for field in own_fields)
        return connection or self._first_mutable(name, value)

    def obstacle_in_code(self, function: object) -> Obstacle | None:
        """Why a guess may not use what the function takes from its closure and its globals.

        Most of that is meant for all callers at once, so only what is known not to be counts.
        """
        return self._first_connection(captured_by(function))

    def marks_of(self, name: str, value: object) -> Iterator[tuple[str, object]]:
        """The plain values inside an object, by path. They show when it has come to stand for another."""
        for path, part, holder, _ in fields_within(name, value):
            if _identifies(path, part) or (is_a(part, _SCALARS) and is_a(holder, self._declared)):
                yield path, part
            elif type(part) in (list, set, tuple) and len(part) <= MAX_FIELDS:
                items = frozenset(part) if type(part) is set else tuple(part)
                yield path, items if all(map(_is_plain, items)) else None

    def _first_connection(self, found: Iterable[tuple[str, object]]) -> Obstacle | None:
        for path, value in found:
            if is_connection(value) and not is_a(value, self._declared):
                kind = type(value).__name__
                return Obstacle(
                    f"`{path}` ({kind}) takes one query at a time, and a guess could hold it up or break it",
                    "have the tool open its own from a pool; "
                    f"or, if it is safe to use at once and to cancel, `proxy.share({kind})`",
                )
        return None

    def _first_mutable(self, name: str, value: object) -> Obstacle | None:
        waiting = [(name, value)]
        room = MAX_OBJECTS
        while waiting:
            path, part = waiting.pop()
            if is_a(part, (*_ALWAYS_SAFE, *self._declared)) or type(part).__name__ in _OPAQUE:
                continue
            parts = _parts_if_frozen(part)
            if parts is None or len(parts) > room:
                kind = type(part).__name__
                return Obstacle(
                    f"`{path}` ({kind}) is not known to be immutable, and a guess could change it",
                    f"if read-only tools leave it unchanged and may use it at once, `proxy.share({kind})`",
                )
            room -= len(parts)
            waiting += [(f"{path}.{key}", inner) for key, inner in parts]
        return None


def marks_in_code(function: object) -> Iterator[tuple[str, object]]:
    """The texts, flags and ids that a function takes from its closure and its globals, by path."""
    return ((path, value) for path, value in captured_by(function) if _identifies(path, value))


def is_named_like_an_id(name: str) -> bool:
    """Other numbers are mostly counters and clocks, which change without changing an answer."""
    return name.lower().rstrip("']").endswith(("id", "user", "tenant", "account"))


def _identifies(path: str, value: object) -> bool:
    return is_a(value, _TEXTS_AND_FLAGS) or (is_a(value, int) and is_named_like_an_id(path))


def _is_plain(item: Any) -> bool:
    return all(is_a(part, _SCALARS) for part in (item if type(item) is tuple else [item]))


def _parts_if_frozen(value: Any) -> list[tuple[object, object]] | None:
    """The fields or items of an object that cannot be assigned to; None for any other."""
    kind = type(value)
    if is_a(value, (tuple, frozenset)):
        return list(zip(getattr(kind, "_fields", range(len(value))), value, strict=False))
    if kind is MappingProxyType:
        return list(value.items())
    return list(attributes_of(value).items()) if _is_frozen(kind) else None


def _is_frozen(kind: type) -> bool:
    """For a dataclass, a pydantic model, or a class made with attrs."""
    if options := getattr(kind, "__dataclass_params__", None):
        return bool(options.frozen)
    if issubclass(kind, BaseModel):
        return bool(kind.model_config.get("frozen"))
    return getattr(kind.__setattr__, "__name__", "") == "_frozen_setattrs"
