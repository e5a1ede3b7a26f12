"""Keeping the file with a project's hooks out of git, through the clone's own `info/exclude`."""

import re
import subprocess
from pathlib import Path

from mcp_specproxy.clients.catalog import CODEX, Target
from mcp_specproxy.clients.editing.document import Change, read_text
from mcp_specproxy.errors import UserError
from mcp_specproxy.install.draft import Draft


def _name_in_git(target: Target) -> str:
    return target.settings.relative_to(target.claude_paths.repository).as_posix()


def _exclude_lines(target: Target) -> str:
    pattern = re.sub(r"[*?\[\\]", r"\\\g<0>", _name_in_git(target))
    return f"# Added by specproxy install\n/{pattern}\n"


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
    if draft.target.scope != "project" or not draft.target.settings.is_relative_to(repository):
        return None
    found = _git(repository, "rev-parse", "--git-path", "info/exclude")
    return repository / found if found else None


def ignore_settings(draft: Draft, *, or_refuse: bool = False) -> None:
    """Plan to have git ignore the settings file, unless it does already.

    Raises:
        UserError: git tracks the file, and `or_refuse` is set.
    """
    settings = draft.target.settings
    repository = draft.target.claude_paths.repository
    exclude = _exclude_file(draft)
    if not exclude or not draft.will_exist(settings):
        return
    name = _name_in_git(draft.target)
    if _git(repository, "ls-files", "--", name):
        problem = f"git tracks {settings}, so your hooks would be committed"
        if or_refuse:
            # Codex has no personal file for a project's hooks, so a tracked one is the team's.
            untrack = "" if draft.target.client == CODEX else f"run `git rm --cached {name}`, or "
            raise UserError(f"{problem}: {untrack}install with --scope user")
        draft.notes.append(f"Mind that {problem}.")
    elif _git(repository, "check-ignore", "--", name) is None:
        before = read_text(exclude)
        head = before.removesuffix("\n") + "\n" if before else ""
        draft.add_config_change(Change(exclude, before, head + _exclude_lines(draft.target)))


def stop_ignoring_settings(draft: Draft) -> None:
    """Plan to take our lines out again, unless they still cover Claude Code's personal settings."""
    if draft.target.client != CODEX and draft.will_exist(draft.target.settings):
        return
    exclude = _exclude_file(draft)
    if exclude and (before := read_text(exclude)):
        draft.add_config_change(Change(exclude, before, before.replace(_exclude_lines(draft.target), "")))
