"""Keeping a project's personal settings file out of git, through the clone's own `info/exclude`."""

import subprocess
from pathlib import Path

from mcp_specproxy.clients.editing.document import Change, read_text
from mcp_specproxy.errors import UserError
from mcp_specproxy.install.draft import Draft

_SETTINGS = ".claude/settings.local.json"
_LINES = f"# Added by specproxy install\n/{_SETTINGS}\n"


def _git(repository: Path, *arguments: str) -> str | None:
    """What git prints, or None if it fails or is not installed."""
    command = ["git", "-c", "core.fsmonitor=", "-C", str(repository), *arguments]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    except OSError:
        return None
    return None if done.returncode else done.stdout.strip("\n")


def _exclude_file(draft: Draft) -> Path | None:
    repository = draft.target.claude_paths.repository
    found = draft.target.scope == "project" and _git(repository, "rev-parse", "--git-path", "info/exclude")
    return repository / found if found else None


def ignore_settings(draft: Draft, *, or_refuse: bool = False) -> None:
    """Plan to have git ignore the settings file, unless it does already.

    Raises:
        UserError: git tracks the file, and `or_refuse` is set.
    """
    settings, repository = draft.target.settings, draft.target.claude_paths.repository
    if not (exclude := _exclude_file(draft)) or not draft.will_exist(settings):
        return
    if _git(repository, "ls-files", "--", _SETTINGS):
        problem = f"git tracks {settings}, so your hooks would be committed"
        if or_refuse:
            raise UserError(f"{problem}: run `git rm --cached {_SETTINGS}`, or install with --scope user")
        draft.notes.append(f"Mind that {problem}.")
    elif _git(repository, "check-ignore", "--", _SETTINGS) is None:
        before = read_text(exclude)
        head = before.removesuffix("\n") + "\n" if before else ""
        draft.add_config_change(Change(exclude, before, head + _LINES))


def stop_ignoring_settings(draft: Draft) -> None:
    """Plan to take our lines out again, if the settings file goes too."""
    exclude = _exclude_file(draft)
    if exclude and not draft.will_exist(draft.target.settings) and (before := read_text(exclude)):
        draft.add_config_change(Change(exclude, before, before.replace(_LINES, "")))
