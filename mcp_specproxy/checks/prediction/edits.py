"""Whether something that the agent has done may have changed the project's sources."""

import posixpath
import re

from mcp_specproxy.calls import as_object
from mcp_specproxy.checks.shell import classify
from mcp_specproxy.checks.shell.lines import parse_line
from mcp_specproxy.context import ClientAction

_EDITORS = {"Edit", "Write", "MultiEdit", "NotebookEdit"}
_EDITING_NAME = re.compile(r"^(Task|Agent)$|(?i:(?<!todo)write|edit|replace|patch|insert|move|rename)")


def edits_project(action: ClientAction, workspace: str) -> bool:
    """Whether a use of one of the client's own tools may have changed the project's sources."""
    if action.tool in _EDITORS:
        return edited_path(action, workspace) is not None
    if action.tool == "Bash":
        parsed = parse_line(shell_line(action))
        return parsed is None or any(map(classify.may_edit, parsed.commands))
    return action.writes and is_named_an_editor(action.tool)


def is_named_an_editor(tool: str) -> bool:
    """Whether a tool's name says that it may change files."""
    return _EDITING_NAME.search(tool) is not None


def shell_line(action: ClientAction) -> str:
    """The line that the client's shell tool was given."""
    return str(as_object(action.input).get("command"))


def edited_path(action: ClientAction, workspace: str) -> str | None:
    """The file that a tool names, from the workspace. None if it lies outside."""
    given = as_object(action.input)
    return path_inside(workspace, str(given.get("file_path") or given.get("notebook_path") or "/"))


def path_inside(workspace: str, path: str) -> str | None:
    """A path from the workspace. None if it lies outside."""
    relative = posixpath.relpath(posixpath.join(workspace, path), workspace)
    return None if relative.partition("/")[0] in ("..", "~") else relative
