"""The clients that `install` knows, and the files in which each lists its servers."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from mcp_specproxy.clients.claude_paths import ClaudePaths
from mcp_specproxy.clients.locating import checkout_of, home_folder, repository_of

CLAUDE_CODE = "claude-code"
CLAUDE_DESKTOP = "claude-desktop"
CURSOR = "cursor"
VSCODE = "vscode"
CODEX = "codex"
CLIENTS = (CLAUDE_CODE, CLAUDE_DESKTOP, CURSOR, VSCODE, CODEX)
SCOPES = ("project", "user")


@dataclass(frozen=True, slots=True)
class ServerList:
    """The place where a client lists its servers: a file, and an object in it."""

    path: Path
    keys: tuple[str, ...]
    """The path of keys to that object."""
    shared: bool = False
    """Teammates get this file, so it must hold no path of this machine."""


@dataclass(frozen=True, slots=True)
class Target:
    """One client at one scope (project or user), with the files that configure it there."""

    client: str
    scope: str
    project: Path
    environ: Mapping[str, str]

    @classmethod
    def here(cls, client: str, scope: str) -> "Target":
        """The target for this process's working directory and environment."""
        return cls(client, scope, Path.cwd(), os.environ)

    @property
    def scopes_in_use(self) -> list["Target"]:
        """The scopes that the client loads where this one applies. A later one overrides an earlier."""
        return [replace(self, scope="user"), self] if self.scope == "project" else [self]

    @property
    def claude_paths(self) -> ClaudePaths:
        return ClaudePaths.find(self.environ, self.project)

    @property
    def is_in_linked_worktree(self) -> bool:
        """Whether the project lies in a git worktree other than the main checkout."""
        return checkout_of(self.project) not in (None, repository_of(self.project))

    @property
    def server_lists(self) -> list[ServerList]:
        """Where this scope's servers are listed. Of two lists, the last is the user's own, and wins."""
        return self._project_lists() if self.scope == "project" else [self._user_list()]

    @property
    def takes_hooks(self) -> bool:
        """Whether `install` can add hooks for this client.

        Codex's hooks report wrapped servers' calls too. On Windows the proxies do not know of each other, so
        each of those calls would count as a write.
        """
        return self.client == CLAUDE_CODE or (self.client == CODEX and sys.platform != "win32")

    @property
    def settings(self) -> Path:
        """The file that gets our hooks.

        Never one that holds a project's shared settings: a teammate without specproxy would see them fail.
        """
        if self.client == CODEX:
            return self.server_lists[0].path.with_name("hooks.json")
        paths = self.claude_paths
        return paths.local_settings if self.scope == "project" else paths.user_settings

    @property
    def files(self) -> list[Path]:
        """Every file of the client that `install` may edit."""
        files = [listed.path for listed in self.server_lists]
        return [*files, self.settings] if self.takes_hooks else files

    def _project_lists(self) -> list[ServerList]:
        local = ("projects", self.claude_paths.repository.as_posix(), "mcpServers")
        return {
            CLAUDE_CODE: [
                ServerList(self.project / ".mcp.json", ("mcpServers",), shared=True),
                ServerList(self.claude_paths.account, local),
            ],
            CLAUDE_DESKTOP: [],
            CURSOR: [ServerList(self.project / ".cursor" / "mcp.json", ("mcpServers",), shared=True)],
            VSCODE: [ServerList(self.project / ".vscode" / "mcp.json", ("servers",), shared=True)],
            CODEX: [ServerList(self.project / ".codex" / "config.toml", ("mcp_servers",), shared=True)],
        }[self.client]

    def _desktop_config(self, apps: Path) -> Path:
        """The MSIX build for Windows reads its package's own copy of the file, once there is one."""
        name = "Claude/claude_desktop_config.json"
        local = self.environ.get("LOCALAPPDATA")
        packaged: list[Path] = []
        if sys.platform == "win32" and local:
            packaged = sorted(Path(local).glob("Packages/Claude_*/LocalCache/Roaming"))
        files = [folder / name for folder in (*packaged, apps)]
        return next((file for file in files if file.exists()), files[0])

    def _user_list(self) -> ServerList:
        home = home_folder(self.environ)
        if sys.platform == "darwin":
            apps = home / "Library" / "Application Support"
        else:
            variable = "APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME"
            apps = Path(self.environ.get(variable) or home / ".config")
        return {
            CLAUDE_CODE: ServerList(self.claude_paths.account, ("mcpServers",)),
            CLAUDE_DESKTOP: ServerList(self._desktop_config(apps), ("mcpServers",)),
            CURSOR: ServerList(home / ".cursor" / "mcp.json", ("mcpServers",)),
            VSCODE: ServerList(apps / "Code" / "User" / "mcp.json", ("servers",)),
            CODEX: ServerList(codex_home(self.environ) / "config.toml", ("mcp_servers",)),
        }[self.client]


def codex_home(environ: Mapping[str, str]) -> Path:
    """The folder of Codex's own settings."""
    return Path(environ.get("CODEX_HOME") or home_folder(environ) / ".codex")
