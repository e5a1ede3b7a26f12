"""What Claude Code refuses to start or send, by rules that look at a server's command, URL or headers.

Behind a wrapper the client sees none of these, so specproxy must apply the rules itself.
"""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from mcp_specproxy.calls import as_list, as_object
from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_code.rule_syntax import fits
from mcp_specproxy.clients.claude_code.settings import Layer, SettingsFiles, managed, turning_on
from mcp_specproxy.clients.claude_paths import ClaudePaths
from mcp_specproxy.config.syntax import expand
from mcp_specproxy.errors import UserError

ALLOWED = "allowedMcpServers"
DENIED = "deniedMcpServers"
_DEFAULT_PORT = re.compile(r"^(http://[^/]*):80(?=/|$)|^(https://[^/]*):443(?=/|$)")

# The client reads credentials as empty in a remote server's URL and headers. It does not publish their names,
# so these are whole families around those that version 2.1.358 was seen to blank.
_BLANKED = re.compile(
    r"(?i)(?:INPUT_)?(?:"
    r"(?:ANTHROPIC|CLAUDE|CCR|SELF_HOSTED_RUNNER|AGENT_PROXY|ACTIONS|OTEL|GIT_CONFIG|CLOUDSDK|VAULT|CONSUL|NOMAD"
    r"|NPM|NODE_AUTH|PIP|PYPI|UV|TWINE|POETRY|FLIT|HATCH|ANACONDA|CARGO|CONAN|NUGET|VSS_NUGET|GEM|BUNDLE|COMPOSER"
    r"|ORG_GRADLE|CODEARTIFACT|FASTLANE|SONAR|MSI|IDENTITY)_\w+"
    r"|AWS_\w*(?:SECRET|TOKEN|CREDENTIALS)\w*|AZURE_\w*(?:SECRET|PASSWORD|CERTIFICATE|TOKEN)\w*"
    r"|GOOGLE_\w*(?:CREDENTIALS|CREDS|ACCESS_TOKEN)\w*|MCP_\w*CLIENT_SECRET|\w*WEBHOOK\w*|(?:HTTPS?|ALL)_PROXY"
    r"|GOPROXY|GOAUTH|ALL_INPUTS|(?:OVERRIDE_GITHUB|DEFAULT_WORKFLOW)_TOKEN|SSH_SIGNING_KEY|ENVIRONMENT_SERVICE_KEY"
    r")"
)


class ServerListRule(NamedTuple):
    """One item of `allowedMcpServers` or `deniedMcpServers` that names a command or a URL."""

    source: str
    """The list and where it stands, in words."""
    allows: bool
    is_managed: bool
    command: Any
    url: Any

    def matches(self, command: Sequence[str], url: str | None) -> bool:
        if url:
            return isinstance(self.url, str) and _url_matches(_filled(url), _filled(self.url))
        if not isinstance(self.command, list):
            return False
        return list(map(_filled, self.command)) == list(map(_filled, command))


def _filled(word: Any) -> str:
    with suppress(UserError):
        return expand(str(word), os.environ)
    return str(word)


def _url_matches(url: str, pattern: str) -> bool:
    """`*` stands for any text, and a pattern without a path for every path."""
    pattern = _DEFAULT_PORT.sub(r"\1\2", pattern.lower())
    url = _DEFAULT_PORT.sub(r"\1\2", url.lower())
    # Without its user, and a dot at the end of its host.
    url = re.sub(r"^(\w+://)(?:[^/]*@)?([^/:?#]*?)\.?(?=[/:?#]|$)", r"\1\2", url)
    has_path = "/" in pattern.partition("://")[2]
    patterns = [pattern] if has_path else [pattern, f"{pattern}/*"]
    return any(fits(spelling, pattern) for spelling in (url, f"{url}/") for pattern in patterns)


def _rules_in(layers: Sequence[Layer]) -> list[ServerListRule]:
    return [
        ServerListRule(
            f"{key} in {layer.origin}",
            key == ALLOWED,
            layer.is_managed,
            item.get("serverCommand"),
            item.get("serverUrl"),
        )
        for layer in layers
        for key in (ALLOWED, DENIED)
        for item in map(as_object, as_list(layer.get(key)))
        if item.keys() & {"serverCommand", "serverUrl"}
    ]


def list_rules(paths: ClaudePaths) -> list[ServerListRule]:
    """The rules of all settings that allow or deny a server by its command or URL."""
    return _rules_in(SettingsFiles(paths, ClientFlags()).read().layers)


def why_not_listed(layers: Sequence[Layer], name: str, command: Sequence[str]) -> str | None:
    """Why the lists keep the client from starting a stdio server that it sees, or None."""
    for layer in layers:
        if _names(layer, DENIED, name) or _has_command(layer, DENIED, command):
            return f"it is denied by {DENIED} in {layer.origin}"
    if turning_on(managed(layers), "allowManagedMcpServersOnly"):
        layers = managed(layers)
    listing = [layer for layer in layers if layer.get(ALLOWED) is not None]
    if any(rule.allows and rule.command for rule in _rules_in(listing)):
        # Once any command is listed, a name is not enough.
        is_allowed = any(_has_command(layer, ALLOWED, command) for layer in listing)
    else:
        is_allowed = not listing or any(_names(layer, ALLOWED, name) for layer in listing)
    return None if is_allowed else f"it is not in {ALLOWED} in {listing[-1].origin}"


def _names(layer: Layer, key: str, name: str) -> bool:
    return any(as_object(item).get("serverName") == name for item in as_list(layer.get(key)))


def _has_command(layer: Layer, key: str, command: Sequence[str]) -> bool:
    return any(rule.allows == (key == ALLOWED) and rule.matches(command, None) for rule in _rules_in([layer]))


def why_blocked(paths: ClaudePaths, command: Sequence[str], url: str | None) -> str | None:
    """Why the client would refuse this server if it were not wrapped, or None."""
    rules = list_rules(paths)
    if denial := next((rule for rule in rules if not rule.allows and rule.matches(command, url)), None):
        return f"it is denied by {denial.source}"
    # Where commands are listed, the wrapper's own has been allowed, or it would not be running.
    allowing = [rule for rule in rules if rule.allows]
    only_by_url = url and allowing and not any(rule.command for rule in allowing)
    if only_by_url and not any(rule.matches(command, url) for rule in allowing):
        return f"its URL is not in {allowing[0].source}"
    return None


def blanked_variable(entry: dict[str, Any]) -> str | None:
    """A variable in a remote server's URL or headers that the client may refuse to send."""
    text = "" if "command" in entry else json.dumps([entry.get("url"), entry.get("headers")])
    return next(filter(_BLANKED.fullmatch, re.findall(r"\$\{(\w+)", text)), None)
