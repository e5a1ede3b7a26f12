"""The `path` rule. It never resolves a symlink, whose target can change between a guess and its call."""

import os
import re

from specproxy_canonicalizers.rules.interface import Context, Rewrite, choice, each_text

# Some servers expand these and some do not: a home folder, a variable, a URL, a drive on another system.
_EXPANDABLE = re.compile(r"^~|[$%\0]|^[A-Za-z][A-Za-z0-9+.-]*:" if os.name != "nt" else r"^~|[$%\0]|://")


def path(context: Context, dots: str = "checked") -> Rewrite:
    """Make paths absolute. `dots: textual` is for a server that removes `..` before it opens a path."""
    textual = choice("dots", dots, "checked", "textual") == "textual" or os.name == "nt"
    return each_text(lambda text: absolute_path(text, context.workspace, textual) or text)


def absolute_path(text: str, workspace: str | None, textual: bool = False) -> str | None:
    """The plainest absolute spelling, or None where servers differ on what the text means."""
    if not text or _EXPANDABLE.search(text):
        return None
    if not os.path.isabs(text):
        # A server with several roots may try a path that leaves one of them against the next.
        if workspace is None or (textual and os.path.normpath(text).split(os.sep)[0] == os.pardir):
            return None
        text = os.path.join(workspace, text)
    plain = os.path.normpath(text)
    return plain if textual or plain == text or _safe_to_normalize(text) else None


def _safe_to_normalize(text: str) -> bool:
    """Whether normalising keeps a path's meaning: `link/..` is the target's parent, and `file/` an error."""
    parts = text.split("/")
    for index, part in enumerate(parts):
        if part == "..":
            before = os.path.normpath("/".join(parts[:index]) or "/")
            if os.path.islink(before) or not os.path.isdir(before):
                return False
    return parts[-1] not in ("", ".") or os.path.isdir(text)
