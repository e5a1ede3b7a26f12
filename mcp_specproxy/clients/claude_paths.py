"""Where Claude Code keeps its files."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from mcp_specproxy.clients.locating import home_folder, repository_of

_MANAGED_ON = {"darwin": "/Library/Application Support/ClaudeCode", "win32": r"C:\Program Files\ClaudeCode"}
MANAGED = Path(_MANAGED_ON.get(sys.platform, "/etc/claude-code"))


@dataclass(frozen=True, slots=True)
class ClaudePaths:
    """The paths of Claude Code's files for one user and project."""

    folder: Path
    """`~/.claude`."""
    account: Path
    """`~/.claude.json`: the user's servers, and per project its own servers and whether it is trusted."""
    project: Path
    repository: Path
    """The root of the main checkout of the project's git repository, or the project itself."""

    @classmethod
    def find(cls, environ: Mapping[str, str], project: Path) -> "ClaudePaths":
        if moved := environ.get("CLAUDE_CONFIG_DIR"):
            return cls(Path(moved), Path(moved, ".claude.json"), project, repository_of(project))
        home = home_folder(environ)
        return cls(home / ".claude", home / ".claude.json", project, repository_of(project))

    @property
    def own_folders(self) -> list[Path]:
        """The folders that hold the user's and the project's skills and agents."""
        return list(dict.fromkeys([self.folder, self.project / ".claude", self.repository / ".claude"]))

    @property
    def user_settings(self) -> Path:
        return self.folder / "settings.json"

    @property
    def project_settings(self) -> Path:
        return self.project / ".claude" / "settings.json"

    @property
    def local_settings(self) -> Path:
        return self.repository / ".claude" / "settings.local.json"

    @property
    def transcripts(self) -> Path:
        return self.folder / "projects"

    @property
    def remote_settings(self) -> Path:
        """The client's copy of an organisation's settings."""
        return self.folder / "remote-settings.json"

    @property
    def managed_servers(self) -> Path:
        """An administrator's servers. If this file exists, the client starts no others."""
        return MANAGED / "managed-mcp.json"

    def managed_settings(self) -> list[Path]:
        """An administrator's settings files. A later one overrides an earlier."""
        return [MANAGED / "managed-settings.json", *sorted((MANAGED / "managed-settings.d").glob("*.json"))]
