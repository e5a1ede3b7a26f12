"""What a file format must offer to be edited in place."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

KeyPath: TypeAlias = Sequence[str | int]


class Syntax(Protocol):
    """The operations on one format's text. The modules `jsonc` and `toml` provide them."""

    def loads(self, text: str, /) -> Any: ...
    def insert(self, text: str, container: KeyPath, key: str | int, value: Any) -> str: ...
    def replace(self, text: str, path: KeyPath, value: Any) -> str: ...
    def remove(self, text: str, path: KeyPath) -> str: ...


def first_difference(old: Sequence[Any], new: Sequence[Any]) -> int:
    """The first index at which two sequences differ, or else the length of the shorter."""
    shared = min(len(old), len(new))
    return next((index for index in range(shared) if old[index] != new[index]), shared)
