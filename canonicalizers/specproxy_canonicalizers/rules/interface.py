"""What a key rule is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from specproxy_canonicalizers.entities import EntityIndex

Rewrite: TypeAlias = Callable[[Any], Any]
"""Maps a value to its canonical spelling. Idempotent; leaves alone what it does not understand."""

ABSENT: Final = object()
"""What a rewrite returns to leave the argument out of the key."""


@dataclass(frozen=True, slots=True)
class Context:
    """What a rule may know about the server and the session."""

    workspace: str | None = None
    """The absolute folder that the server resolves relative paths against, where that is known."""
    entities: EntityIndex | None = None


def each_text(rewrite: Callable[[str], Any]) -> Rewrite:
    """Apply a rewrite to a string, or to each string of a list."""

    def apply(value: Any) -> Any:
        if isinstance(value, str):
            return rewrite(value)
        return [apply(item) for item in value] if isinstance(value, list) else value

    return apply


def choice(option: str, value: object, *choices: str) -> str:
    """Check an option against its choices, in any letter case, and return it in lower case.

    Raises:
        ValueError: `value` is none of `choices`.
    """
    chosen = str(value).lower()
    if chosen not in choices:
        raise ValueError(f"`{option}` is {' or '.join(choices)}, not {value!r}")
    return chosen
