"""What a guess gets in place of an object that it may not have. Using one stops the guess.

Leaving the object out would not do: a function that finds no tenant may return every tenant's rows.
"""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NoReturn, Protocol, TypeAlias

from mcp_specproxy.library.obstacles import Obstacle

Effect: TypeAlias = Callable[[bool], Awaitable[object] | None]
"""Something that a guess has put off, for the call that it answers to do. It is told whether it may await."""


class Lender(Protocol):
    """Gives one guess what it may have of the application's objects."""

    def lend(self, name: str, value: Any) -> Any:
        """The object, or else a stand-in. The real call must have the same under this name."""

    def defer(self, effect: Effect) -> None: ...

    def stop(self, obstacle: Obstacle) -> NoReturn: ...


def stand_in(lender: Lender, obstacle: Obstacle) -> Any:
    """An object of which every use stops the guess."""
    return _StandIn(lambda _: lender.stop(obstacle), {})


def partial_view(lender: Lender, original: object, parts: Mapping[str, object]) -> Any:
    """An object that passes for `original`, but has only these attributes."""
    kind = type(original)

    def stop(attribute: str) -> NoReturn:
        allowed = ", ".join(f"`{name}`" for name in parts)
        if attribute.startswith("_"):
            reason = f"it needs the real call's whole `{kind.__name__}`, as an agent that it runs does"
        else:
            reason = f"it uses `{kind.__name__}.{attribute}`, which belongs to the real call"
        lender.stop(Obstacle(reason, f"have it use only {allowed}"))

    return _StandIn(stop, {**parts, "__class__": kind})


class _StandIn:
    __slots__ = ("__weakref__", "_parts", "_stop")

    def __init__(self, stop: Callable[[str], NoReturn], parts: Mapping[str, object]) -> None:
        object.__setattr__(self, "_stop", stop)
        object.__setattr__(self, "_parts", parts)

    def __getattribute__(self, name: str) -> Any:
        parts = object.__getattribute__(self, "_parts")
        return parts[name] if name in parts else object.__getattribute__(self, "_stop")(name)


def _stopping(operation: str) -> Callable[..., Any]:
    return lambda self, *_, **__: object.__getattribute__(self, "_stop")(operation)


# Python looks these up on the class, without asking `__getattribute__`.
_OPERATIONS = """
    setattr delattr call bool len iter next reversed contains getitem setitem delitem eq ne lt le gt ge hash
    str repr format bytes fspath int float index add radd sub rsub mul rmul mod rmod truediv rtruediv or ror
    and rand enter exit aenter aexit aiter anext await
"""
for _operation in _OPERATIONS.split():
    setattr(_StandIn, f"__{_operation}__", _stopping(f"__{_operation}__"))
