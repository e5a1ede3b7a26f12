"""The servers that a client's config lists, and how the client would start them."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_specproxy.clients.catalog import CLAUDE_CODE, CLIENTS, CURSOR, VSCODE, ServerList, Target
from mcp_specproxy.clients.editing.document import Document
from mcp_specproxy.clients.entries import Wrapping, command_line, is_receiver, wrapping_of
from mcp_specproxy.errors import UserError
from mcp_specproxy.wire.process import Program

_REFERENCE = re.compile(r"\$\{([^}]{1,1000})\}")


@dataclass(frozen=True, slots=True)
class Server:
    """One server's entry in a client's config, and where it was found."""

    name: str
    entry: Any
    listed: ServerList
    target: Target

    @property
    def wrapping(self) -> Wrapping | None:
        return wrapping_of(self.entry)

    @property
    def is_receiver(self) -> bool:
        return is_receiver(self.name, self.entry)

    @property
    def enabled(self) -> bool:
        return self.entry.get("enabled", True) and not self.entry.get("disabled")

    def program(self) -> Program:
        """The command, environment and folder with which the client would start this server.

        Raises:
            UserError: the entry refers to a value that only the client has.
        """
        env = {name: self._expanded(str(value)) for name, value in (self.entry.get("env") or {}).items()}
        cwd = self.target.project / self._expanded_word(self.entry.get("cwd") or "")
        argv = tuple(map(self._expanded_word, command_line(self.entry) or []))
        return Program(argv, {**self.target.environ, **env}, str(cwd))

    def _expanded_word(self, word: str) -> str:
        word = self._expanded(word)
        if self.target.client == VSCODE and re.match(r"~($|[/\\])", word):
            return os.path.expanduser(word)
        return word

    def _expanded(self, text: str) -> str:
        if self.target.client not in (CLAUDE_CODE, CURSOR, VSCODE):
            return text
        return _REFERENCE.sub(lambda found: self._value(found[1]), text)

    def _value(self, reference: str) -> str:
        project = self.target.project
        environ = self.target.environ
        if self.target.client == CLAUDE_CODE:
            name, has_default, default = reference.partition(":-")
            known = {"CLAUDE_PROJECT_DIR": str(project), **environ}
            value = known.get(name, default if has_default else None)
        elif reference.startswith("env:"):
            value = environ.get(reference.removeprefix("env:"), "")
        else:
            value = {
                "workspaceFolder": str(project),
                "workspaceFolderBasename": project.name,
                "userHome": str(Path.home()),
                "pathSeparator": os.sep,
                "/": os.sep,
            }.get(reference)
        if value is None:
            raise UserError(f"${{{reference}}} has no value outside the client")
        return value


def servers_of(target: Target, read: Callable[[Path], Document] = Document.read) -> list[Server]:
    """The servers that are listed at exactly this scope.

    Raises:
        UserError: a config file cannot be read.
    """
    found = []
    for listed in target.server_lists:
        document = read(listed.path)
        entries = document.table(document.data(), listed.keys)
        found += [Server(name, entry, listed, target) for name, entry in entries.items()]
    return found


def servers_in_use(target: Target, read: Callable[[Path], Document] = Document.read) -> list[Server]:
    """The servers that the client loads over both scopes, without those overridden by name."""
    by_name = {server.name: server for scope in target.scopes_in_use for server in servers_of(scope, read)}
    return list(by_name.values())


def installed_servers(clients: Iterable[str] = CLIENTS) -> list[Server]:
    """The entries that start specproxy here, in those of the clients' files that can be read."""
    found = []
    for client in clients:
        with suppress(UserError, OSError):
            found += servers_in_use(Target.here(client, "project"))
    return [server for server in found if server.wrapping or server.is_receiver]
