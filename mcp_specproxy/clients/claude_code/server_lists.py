"""What Claude Code refuses to start or send, by rules that look at a server's command, URL or headers.

Behind a wrapper the client sees none of these, so specproxy must apply the rules itself.
"""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from mcp_specproxy.clients.claude_code.device_policy import device_policies
from mcp_specproxy.clients.claude_code.paths import ClaudePaths
from mcp_specproxy.config.syntax import expand
from mcp_specproxy.errors import UserError

ALLOWED, DENIED = "allowedMcpServers", "deniedMcpServers"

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


class Rule(NamedTuple):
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
        return isinstance(self.command, list) and list(map(_filled, self.command)) == list(
            map(_filled, command)
        )


def _filled(word: Any) -> str:
    with suppress(UserError):
        return expand(str(word), os.environ)
    return str(word)


def _url_matches(url: str, pattern: str) -> bool:
    """`*` stands for any text, and a pattern without a path for every path."""
    url, pattern = (
        re.sub(r"^(http://[^/]*):80(?=/|$)|^(https://[^/]*):443(?=/|$)", r"\1\2", text.lower())
        for text in (url, pattern)
    )
    url = re.sub(r"^(\w+://)(?:[^/]*@)?([^/:?#]*?)\.?(?=[/:?#]|$)", r"\1\2", url)
    glob = re.sub(r"[?\[]", r"[\g<0>]", pattern)
    globs = [glob, f"{glob}/*"] if "/" not in pattern.partition("://")[2] else [glob]
    return any(fnmatchcase(spelling, one) for spelling in (url, f"{url}/") for one in globs)


def _settings(paths: ClaudePaths) -> Iterator[tuple[str, bool, Any]]:
    """Each source's origin, whether it is managed, and its settings. The client skips one that is damaged."""
    managed = paths.managed_settings()
    for path in (*managed, *paths.own_settings()):
        with suppress(OSError, ValueError):
            if "McpServers" in (text := path.read_text("utf-8-sig")):
                from mcp_specproxy.clients.editing import jsonc

                yield str(path), path in managed, jsonc.loads(text)
    with suppress(OSError, ValueError):
        yield from ((origin, True, data) for origin, data in device_policies())


def list_rules(paths: ClaudePaths) -> list[Rule]:
    """The rules of all settings that allow or deny a server by its command or URL."""
    return [
        Rule(
            f"{key} in {origin}", key == ALLOWED, is_managed, item.get("serverCommand"), item.get("serverUrl")
        )
        for origin, is_managed, data in _settings(paths)
        for key in (ALLOWED, DENIED)
        if isinstance(data, dict) and isinstance(data.get(key), list)
        for item in data[key]
        if isinstance(item, dict) and item.keys() & {"serverCommand", "serverUrl"}
    ]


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
