"""Checking a guess against its tool's JSON Schema, in bounded time whatever the schema."""

import threading
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry

from mcp_specproxy.calls import JsonObject

# Of processor time. An ordinary check takes under a millisecond.
TIME_LIMIT_S = 0.2
# The library compares each pair of items that it cannot sort.
MAX_UNIQUE_ITEMS = 200

_thread = threading.local()


class _OutOfTime(BaseException):
    """Not an `Exception`, which the library turns into errors of its own."""


class _Timed(dict[str, Any]):
    """A part of a schema that stops a check which is out of time, when the check next looks at it."""

    def get(self, *arguments: Any) -> Any:
        if time.thread_time() > getattr(_thread, "deadline", float("inf")):
            raise _OutOfTime
        return super().get(*arguments)


def _timed(schema: Any) -> Any:
    if isinstance(schema, list):
        return list(map(_timed, schema))
    if not isinstance(schema, dict):
        return schema
    # The library matches property names with `re`, and under a `$schema` it forgets our own keywords.
    dropped = ["$schema"] if isinstance(schema.get("$schema"), str) else []
    if "patternProperties" in schema:
        dropped += ["patternProperties", "additionalProperties", "unevaluatedProperties"]
    return _Timed({name: _timed(part) for name, part in schema.items() if name not in dropped})


@lru_cache(256)
def _linear_matcher(pattern: str) -> SchemaValidator | None:
    """A matcher that never backtracks; or None if the pattern needs that, as look-ahead does."""
    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))
    except SchemaError:
        return None


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[ValidationError]:
    if not isinstance(value, str):
        return
    matcher = _linear_matcher(pattern)
    if matcher and not matcher.isinstance_python(value):
        yield ValidationError("it does not match the pattern")


def _unique_items(validator: Any, wanted: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, list):
        check = Draft202012Validator.VALIDATORS["uniqueItems"]
        yield from check(validator, wanted, value[:MAX_UNIQUE_ITEMS], schema)


class SchemaCheck:
    """Called with arguments, says whether they fit. Once a check has run out of time, none do."""

    def __init__(self, schema: JsonObject) -> None:
        self._schema = schema
        self._validator: Any = None
        self._is_too_slow = False

    def __call__(self, arguments: JsonObject) -> bool:
        if self._is_too_slow:
            return False
        try:
            self._validator = self._validator or self._build()
            _thread.deadline = time.thread_time() + TIME_LIMIT_S
            return bool(self._validator.is_valid(arguments))
        except _OutOfTime:
            self._is_too_slow = True
            return False
        except Exception:
            # A malformed schema can make the validator raise anything; it then rules out nothing.
            return True
        finally:
            _thread.deadline = float("inf")

    def _build(self) -> Any:
        draft = validators.validator_for(self._schema, Draft202012Validator)
        bounded = validators.extend(draft, {"pattern": _pattern, "uniqueItems": _unique_items})  # type: ignore[no-untyped-call]
        # An empty registry keeps `$ref` from being fetched.
        return bounded(_timed(self._schema), registry=Registry())
