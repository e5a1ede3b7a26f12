"""Whether a rule such as `Bash(npm test *)` covers a call. Permissions and a hook's `if` have such rules."""

import re
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase

from mcp_specproxy.clients.claude_code.tools import SHELL

_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(\S*) (?=\S)")


def covers_tool(rule: str, server_prefix: str, name: str) -> bool:
    """Whether a rule names an MCP tool or its server. One on some arguments covers the whole tool."""
    pattern = rule.partition("(")[0]
    return pattern == server_prefix or fnmatchcase(name, pattern)


def covers_command(rule: str, spellings: Collection[str], variables: Mapping[str, str]) -> bool:
    """Whether a rule such as `Bash`, `Bash(npm test:*)` or `Bash(git * main)` covers any of the spellings.

    A rule that starts with assignments, as in `Bash(CI=1 make *)`, needs those among the `variables`.
    """
    tool, _, pattern = rule.removesuffix(")").partition("(")
    if not fnmatchcase(SHELL, tool.strip()):
        return False
    pattern = " ".join(re.sub(r"\\([()])", r"\1", pattern).split())
    pattern = re.sub(r":\*$", " *", pattern)
    while assignment := _ASSIGNMENT.match(pattern):
        value = variables.get(assignment[1])
        if value is None or not fits(value, assignment[2].strip("'\"")):
            break
        pattern = pattern[assignment.end() :]
    if pattern.endswith(" *"):
        start = pattern.removesuffix(" *")
        patterns = [start, pattern, f"{start}:*"]
    else:
        patterns = [pattern or "*"]
    return any(fits(spelling, pattern) for spelling in spellings for pattern in patterns)


def fits(text: str, pattern: str) -> bool:
    """Match a pattern in which only `*` is special."""
    return fnmatchcase(text, re.sub(r"[?\[]", r"[\g<0>]", pattern))
