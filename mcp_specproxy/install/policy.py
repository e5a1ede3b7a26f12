"""Additions to the user's specproxy config, with its comments and layout kept."""

import io
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import anyio
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.util import load_yaml_guess_indent

from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_code.rules import PermissionRules
from mcp_specproxy.clients.editing.document import Change, keeping_line_ends, read_text
from mcp_specproxy.config.parsing import new_parser
from mcp_specproxy.config.values import setting_name
from mcp_specproxy.errors import UserError
from mcp_specproxy.install.draft import Draft
from mcp_specproxy.install.servers import chosen_servers, probe_server
from mcp_specproxy.policy.decision import ASKS_BY_DEFAULT

# Wider than any line, so that none is folded.
LINE_WIDTH = 10**6


def _key_as_written(section: Any, name: str) -> Any:
    return next((key for key in section if setting_name(key) == name), name)


def _subsection(section: Any, key: Any) -> Any:
    if section.get(key) is None:
        section[key] = CommentedMap()
    return section[key]


def _edited(text: str, edit: Callable[[Any], None]) -> str:
    """YAML text after `edit` has changed its data, with its comments, quotes and indentation kept."""
    yaml = new_parser("rt")
    yaml.preserve_quotes = True
    yaml.width = LINE_WIDTH
    data = yaml.load(text)
    # A file of comments alone has no node for them to hang on.
    head = "" if data is not None or not text else text.removesuffix("\n") + "\n"
    yaml.explicit_start = data is not None and re.search(r"^---", text, re.MULTILINE) is not None
    step = re.search(r"^( +)[^\s#-]", text, re.MULTILINE)
    _, indent, offset = load_yaml_guess_indent(text, yaml=new_parser("rt"))
    yaml.indent(
        mapping=len(step[1]) if step else 2,
        sequence=4 if offset is None else indent,
        offset=2 if offset is None else offset,
    )
    data = CommentedMap() if data is None else data
    unedited = repr(data)
    edit(data)
    if repr(data) == unedited:
        return text
    written = io.StringIO()
    yaml.dump(data, written)
    return head + written.getvalue()


def _change(path: Path, edit: Callable[[Any], None]) -> Change:
    before = read_text(path)
    return Change(path, before, keeping_line_ends(before or "", lambda text: _edited(text, edit)) or before)


def add_tool_names(path: Path, tools: Mapping[str, Sequence[str]]) -> Change:
    """The edit of the config that names `tools`, by server, so that they may run ahead unasked.

    Each gets an empty rule, which leaves its mode and its probation as they were.
    """

    def edit(data: Any) -> None:
        for server, names in tools.items():
            section = _subsection(_subsection(data, _key_as_written(data, "servers")), server)
            rules = _subsection(section, _key_as_written(section, "tools"))
            for name in names:
                rules.setdefault(name, CommentedMap())

    return _change(path, edit)


def add_exec_commands(path: Path, commands: Sequence[Sequence[str]]) -> Change:
    """The edit of the config that appends `commands` to `exec.commands`."""

    def edit(data: Any) -> None:
        for words in commands:
            section = _subsection(data, _key_as_written(data, "exec"))
            key = _key_as_written(section, "commands")
            listed = section.get(key)
            if not isinstance(listed, list):
                section[key] = CommentedSeq([] if listed is None else [listed])
            section[key].append(" ".join(word if word == "*" else shlex.quote(word) for word in words))

    return _change(path, edit)


def name_tools(draft: Draft, names: Sequence[str]) -> None:
    """Plan to name, in the config, the read-only tools that Claude Code asks about only by default.

    Each wrapped server is started once, for its tool list. A tool that one of the user's rules restricts is
    never named.
    """
    rules = PermissionRules(draft.target.claude_paths, ClientFlags())
    wanted: dict[Path, dict[str, list[str]]] = defaultdict(dict)
    for server in chosen_servers(draft.target, names):
        if not server.wrapping:
            continue
        try:
            probed = anyio.run(probe_server, server.program())
        except UserError as error:
            draft.notes.append(f"{server.name}: its tools are not known: {error}.")
            continue
        restrictions = {tool["name"]: rules.restriction(server.name, tool) for tool in probed.eligible}
        draft.notes.append(f"{server.name} has the read-only tools: {', '.join(restrictions) or 'none'}.")
        for tool, restriction in restrictions.items():
            if restriction == ASKS_BY_DEFAULT:
                wanted[probed.config].setdefault(probed.policy.server, []).append(tool)
            elif restriction:
                draft.notes.append(f"  {tool} is not named: {restriction}.")
    for path, tools in wanted.items():
        draft.add_config_change(add_tool_names(path, tools))
