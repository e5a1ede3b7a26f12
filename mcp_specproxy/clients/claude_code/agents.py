"""The hooks of the agent that a whole Claude Code session runs as, by `--agent` or the `agent` setting."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_code.settings import Settings
from mcp_specproxy.clients.claude_paths import ClaudePaths
from mcp_specproxy.clients.json_files import JsonFiles, decoded, value_at
from mcp_specproxy.clients.user_hooks import BEFORE_TOOL, Hook, tool_hooks

_FRONT_MATTER = re.compile(r"---\s(.*?)\n---", re.DOTALL)


def agent_hooks(settings: Settings, paths: ClaudePaths, flags: ClientFlags) -> Iterator[Hook]:
    """The hooks in each definition of the session's agent."""
    if named := flags.values("agent"):
        name = named[-1]
    elif layer := settings.may_turn_on("agent"):
        name = str(layer.get("agent"))
    else:
        return
    for given in flags.values("agents"):
        try:
            definitions = json.loads(given)
        except ValueError:
            definitions = JsonFiles().read(paths.project / given)
        yield from tool_hooks("--agents", value_at(definitions, name, "hooks"))
    for folder in paths.own_folders:
        for path in (folder / "agents").rglob("*.md"):
            with suppress(OSError):
                yield from _hooks_in_file(path, name)


def _hooks_in_file(path: Path, name: str) -> Iterator[Hook]:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    found = _FRONT_MATTER.match(decoded(path.read_bytes()))
    if not found or name not in found[1]:
        return
    try:
        definition = YAML(typ="safe", pure=True).load(found[1])
    except (YAMLError, ValueError):
        # The client repairs some front matter that is not YAML.
        if BEFORE_TOOL in found[1]:
            yield Hook(str(path))
        return
    if value_at(definition, "name") == name:
        yield from tool_hooks(str(path), value_at(definition, "hooks"))
