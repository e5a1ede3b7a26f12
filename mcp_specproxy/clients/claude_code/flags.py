"""The command line of the Claude Code that started this process. Flags can hold permission rules."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING

from mcp_specproxy.clients.locating import find_ancestor

if TYPE_CHECKING:
    import psutil

_LIST_FLAGS = {"allowedtools", "disallowedtools", "mcpconfig"}
_RULE = re.compile(r"(?:\([^)]*\)|[^\s,(])+")


@dataclass(frozen=True, slots=True)
class ClientFlags:
    """The arguments that Claude Code was started with."""

    words: Sequence[str] = ()

    def values(self, flag: str) -> list[str]:
        """Every value given for a flag.

        `flag` is in lower case without dashes, since `--allowedTools` is also spelled `--allowed-tools`.
        """
        values: list[str] = []
        taking = False
        for word in self.words:
            if word.startswith("-"):
                name, equals, word = word.partition("=")
                taking = name.replace("-", "").lower() == flag
                if not equals:
                    continue
            if taking:
                values.append(word)
                taking = flag in _LIST_FLAGS
        return values

    def rules(self, flag: str) -> list[str]:
        """The permission rules given with a flag. One value may hold several."""
        return [rule for value in self.values(flag) for rule in _RULE.findall(value)]

    @property
    def mode(self) -> str | None:
        """The permission mode that the flags set, if any."""
        if "--dangerously-skip-permissions" in self.words:
            return "bypassPermissions"
        return next(reversed(self.values("permissionmode")), None)

    def loads(self, source: str) -> bool:
        """Whether the `user`, `project` or `local` settings are in use."""
        if "--restricted" in self.words:
            return False
        chosen = self.values("settingsources")
        return not chosen or source in chosen[-1].replace(" ", "").split(",")


def _is_client(word: str) -> bool:
    path = PurePath(word)
    return (
        path.stem == "claude"
        or path.parts[-3:-1] == ("claude", "versions")
        or path.parts[-2:] == ("claude-code", "cli.js")
    )


def find_client() -> "psutil.Process | None":
    """The Claude Code among this process's ancestors."""
    return find_ancestor(lambda process: any(map(_is_client, process.cmdline()[:2])))


def read_client_flags() -> ClientFlags:
    """The flags of the Claude Code among this process's ancestors. Empty if there is none."""
    import psutil

    with suppress(psutil.Error):
        if client := find_client():
            return ClientFlags(client.cmdline()[1:])
    return ClientFlags()
