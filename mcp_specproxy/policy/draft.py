"""The commented starting config that `specproxy init` writes from a server's tool list."""

import json
import re
import textwrap
from dataclasses import dataclass

from mcp_specproxy.calls import Call, JsonObject, as_object
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.policy.profiles import fingerprint

_RULE_FOR_FORMAT = {"uri": "url", "url": "url", "uuid": "uuid", "date-time": "datetime"}
_HEADER = """\
# A starting policy for specproxy. Read it before you use it: a mode given here outranks the client's own
# permission rules. `full` runs a tool ahead of its call; `never` does not, and counts the call as a write
# unless it is `read_only`. A rule with a `fingerprint` lapses if the server changes that tool.
# `specproxy explain --config FILE --name SERVER TOOL ARGS` shows what a call gets.
"""


@dataclass(frozen=True, slots=True)
class DraftedRule:
    """The mode that `init` suggests for one tool, and why."""

    tool: str
    fingerprint: str
    mode: str
    reason: str
    rule: JsonObject | None
    """The rule to write. None where a profile decides, as a rule would outrank its conditions."""


def propose(policy: Policy, tool: JsonObject) -> DraftedRule:
    """Suggest a mode for one tool. `policy` must have been built without any config."""
    name = tool["name"]
    digest = fingerprint(tool)
    decision = policy.decide(Call(policy.server, name, {}))
    if any(clause.rule.mode for clause in policy.tool(name).clauses):
        return DraftedRule(name, digest, decision.mode, decision.reason, None)
    if decision.writes:
        return DraftedRule(name, digest, "never", decision.reason, {"mode": "never"})
    if not decision.eligible:
        return DraftedRule(name, digest, "never", decision.reason, {"mode": "never", "read_only": True})
    rule = {"mode": "full", "probation": policy.settings.probation, "fingerprint": digest}
    return DraftedRule(name, digest, "full", decision.reason, rule)


def draft(policy: Policy, url: str | None) -> str:
    """The text of a config file with a proposal for each of the server's tools."""
    lines = ["servers:", f"  {_yaml_key(policy.server)}:"]
    if program := policy.facts.program:
        lines += [
            f"    command: {_yaml_value(program.argv[0])}",
            f"    args: {_yaml_value(program.argv[1:])}",
        ]
    elif url:
        lines.append(f"    url: {_yaml_value(url)}")
    if profile := policy.sources.profile:
        lines.append(f"    # The {profile.name} profile applies. It was checked against {profile.checked}.")
    lines.append("    tools:")
    for tool in {tool["name"]: tool for tool in policy.tools}.values():
        lines += [f"      {line}" for line in _tool_lines(policy, tool)]
    return _HEADER + "\n".join(lines) + "\n"


def _tool_lines(policy: Policy, tool: JsonObject) -> list[str]:
    proposal = propose(policy, tool)
    key = _yaml_key(tool["name"])
    if proposal.rule is None:
        return [f"# {key}: {proposal.mode}, by {proposal.reason}"]
    about = "".join(c if c.isprintable() else " " for c in str(tool.get("description") or ""))
    notes = [textwrap.shorten(about, 96, placeholder="..."), f"Why {proposal.mode}: {proposal.reason}."]
    if tool["name"] in policy.sources.changed:
        notes.append("It has changed since the profile was checked.")
    arguments = as_object(as_object(tool.get("inputSchema")).get("properties"))
    if "sql" in arguments:
        notes.append("To run PostgreSQL reads ahead: {mode: full, when: {sql: {sql: read}}}")
    formats = {name: _RULE_FOR_FORMAT.get(str(as_object(s).get("format"))) for name, s in arguments.items()}
    keys = {name: rule for name, rule in formats.items() if rule}
    if proposal.mode == "full" and keys:
        notes.append(f"If the server takes other spellings alike, add `keys: {_yaml_value(keys)}`")
    return [*(f"# {note}" for note in notes if note), f"{key}: {_yaml_value(proposal.rule)}"]


def _yaml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII) else _quoted(name)


def _yaml_value(value: object) -> str:
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{_yaml_key(name)}: {_yaml_value(item)}" for name, item in value.items()) + "}"
        )
    if isinstance(value, tuple):
        return "[" + ", ".join(map(_yaml_value, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if value in ("full", "never"):
        return value
    # Not every bare word is text to YAML, and `${X}` would be read as a variable.
    return _quoted(re.sub(r"\$(?=\{[A-Za-z_]\w*(:-[^}]*)?\})", "$$", value))


def _quoted(text: str) -> str:
    """A YAML string in double quotes. YAML has JSON's escapes, except for surrogate pairs."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in json.dumps(text, ensure_ascii=False))
