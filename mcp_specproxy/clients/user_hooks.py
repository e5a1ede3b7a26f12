"""The hooks that a user or a plugin has given a client, and the tools on which they run.

Claude Code and Codex write hooks and plugins in the same form.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mcp_specproxy.calls import OBSERVE_TOOL, as_list, as_object
from mcp_specproxy.clients.entries import RECEIVER
from mcp_specproxy.clients.json_files import JsonFiles, one_or_many
from mcp_specproxy.regexes import find_all

BEFORE_TOOL = "PreToolUse"
AFTER_TOOL = "PostToolUse"
SHELL_MARK = "# specproxy exec"
"""Ends the command of our own shell hook."""


@dataclass(frozen=True, slots=True)
class Hook:
    """One hook that runs before or after a tool. With only an origin, one that might refuse any call."""

    origin: str
    event: str = BEFORE_TOOL
    matcher: str = "*"
    condition: str = ""
    """The permission rule in its `if`. Only Claude Code has those."""
    in_background: bool = False

    @property
    def may_refuse(self) -> bool:
        return self.event == BEFORE_TOOL and not self.in_background

    def matches(self, tool: str) -> bool:
        """Whether its matcher, a list of names or a regular expression, takes in this tool."""
        if re.fullmatch(r"[\w|, -]+", self.matcher):
            return tool in re.split(r"[|, ]+", self.matcher)
        try:
            return self.matcher == "*" or bool(find_all(self.matcher, tool, 1))
        except ValueError:
            # The client's regular expressions are of another dialect.
            return True


def tool_hooks(origin: str, events: Any) -> Iterator[Hook]:
    """The hooks on tools in a `hooks` object, apart from ours."""
    for event in (BEFORE_TOOL, AFTER_TOOL):
        for group in map(as_object, as_list(as_object(events).get(event))):
            matcher = str(group.get("matcher") or "*")
            handlers = group.get("hooks")
            if not isinstance(handlers, list):
                # The client cannot load this group, but its author meant it.
                yield Hook(origin, event, matcher)
                continue
            for handler in map(as_object, handlers):
                if not is_our_hook(handler):
                    condition = str(handler.get("if") or "").strip()
                    yield Hook(origin, event, matcher, condition, handler.get("async") is True)


def plugin_hooks(folder: Path, manifests: Sequence[str], files: JsonFiles) -> Iterator[Hook]:
    """The hooks of the plugin in `folder`: those in the usual file, and those that its manifests declare."""
    yield from declared_hooks(str(folder), "hooks/hooks.json", folder, files)
    for name in manifests:
        manifest = folder / name
        yield from declared_hooks(str(manifest), files.read(manifest).get("hooks"), folder, files)


def declared_hooks(origin: str, declared: Any, folder: Path, files: JsonFiles) -> Iterator[Hook]:
    """The hooks in a manifest's `hooks`: the name of a file in `folder`, the hooks themselves, or a list."""
    for item in one_or_many(declared):
        if isinstance(item, str):
            yield from _hooks_in_document(str(folder / item), files.read(folder / item))
        else:
            yield from _hooks_in_document(origin, item)


def _hooks_in_document(origin: str, document: Any) -> Iterator[Hook]:
    document = as_object(document)
    yield from tool_hooks(origin, document.get("hooks", document))
    if document.get("modules"):
        # A module registers its hooks in code.
        yield Hook(origin)


def is_our_hook(hook: Any) -> bool:
    """Whether `install` has added this hook."""
    return isinstance(hook, dict) and (
        (hook.get("server"), hook.get("tool")) == (RECEIVER, OBSERVE_TOOL)
        or str(hook.get("command")).endswith(SHELL_MARK)
    )
