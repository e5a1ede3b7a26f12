"""Tables that a peer can add to, and that therefore have a limit."""

from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


def remember(table: dict[Key, Value], key: Key, value: Value, limit: int) -> None:
    """Set a key. Past `limit` keys, the one that was set longest ago is dropped."""
    table.pop(key, None)
    table[key] = value
    if len(table) > limit:
        del table[next(iter(table))]
