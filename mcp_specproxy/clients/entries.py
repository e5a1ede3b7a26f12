"""One server's entry in a client's config, with and without the proxy in front of it."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.clients.catalog import CLAUDE_DESKTOP, CODEX, VSCODE
from mcp_specproxy.wire.process import SERVER_VARIABLE

RECEIVER = "specproxy"
"""The name of our own server, which has no tools: hooks report to it, and it runs shell commands ahead."""
RECEIVER_ARGUMENTS = ("exec", "--serve")
CHECKS_FLAG = "--checks"
# A header's value reaches the proxy in its environment, since any user can read a command line.
HEADER_VARIABLE = "SPECPROXY_HEADER_"
_SPECPROXY_PROGRAM = re.compile(r"(^|[/\\])(mcp[-_])?specproxy(\.exe|[@=][^/\\]*)?$", re.IGNORECASE)
_BEARER = re.compile(r"Authorization: Bearer \$\{(\w+)\}")
_HEADER_FIELDS = ("headers", "http_headers", "env_http_headers")
_CREDENTIAL_FIELDS = (*_HEADER_FIELDS, "bearer_token_env_var")
_REMOTE_FIELDS = ("url", *_CREDENTIAL_FIELDS)
# Settings that the client itself carries out, and that a wrapper cannot take over.
_DONE_BY_CLIENT = ("oauth", "auth", "scopes", "headersHelper", "sandboxEnabled")
# Codex refuses its whole config if a stdio entry has a setting for remote ones, and adds such settings often.
# So a remote entry is wrapped only if all else in it is known to suit both kinds.
_CODEX_SHARED_FIELDS = frozenset(
    {"name", "enabled", "required", "startup_timeout_sec", "startup_timeout_ms", "startup_readiness"}
    | {"tool_timeout_sec", "tool_input_schema_max_bytes", "supports_parallel_tool_calls", "omit_tools_from"}
    | {"enabled_tools", "disabled_tools", "default_tools_approval_mode", "tools"}
)
# Codex passes a server only the variables that are listed. Without these, a proxy would use another config,
# store and way to the network than the user's other proxies and commands.
_CODEX_PASSED_ON = (
    *("SPECPROXY_CONFIG", "SPECPROXY_STATE_DIR", "CODEX_HOME"),
    *("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
)
# An entry's values for these would change the proxy's own interpreter.
_AFFECTS_PROXY = re.compile(r"(?i)PYTHON\w*|(LD|DYLD)_\w+")
_TYPES = ("stdio", "http", "streamable-http", "sse")


@dataclass(frozen=True, slots=True)
class Wrapping:
    """A wrapped server's command line, split into `LAUNCHER wrap FLAGS -- COMMAND`."""

    launcher: list[str]
    flags: list[str]
    command: list[str]

    def values(self, flag: str) -> list[str]:
        """Every value given for `flag`, as `--flag value` or `--flag=value`."""
        words = []
        for word in self.flags:
            words += word.split("=", 1) if word.startswith("--") else [word]
        return [value for name, value in pairwise(words) if name == flag]

    def value(self, flag: str) -> str | None:
        """The last value given for `flag`."""
        return next(reversed(self.values(flag)), None)


def command_line(entry: Any) -> list[str] | None:
    """An entry's `command` and `args` as one list. None if it has no command, or a malformed one."""
    if not isinstance(entry, dict) or not isinstance(entry.get("args", []), list):
        return None
    words: list[Any] = [entry.get("command"), *entry.get("args", [])]
    return words if all(isinstance(word, str) for word in words) else None


def wrapping_of(entry: Any) -> Wrapping | None:
    """The parts of an entry's `specproxy wrap` command. None if the server is not wrapped."""
    return parse_wrapping(command_line(entry) or [])


def parse_wrapping(words: list[str]) -> Wrapping | None:
    """The parts of a `specproxy wrap` command line. None for any other command."""
    for at in range(1, len(words)):
        if words[at] == "wrap" and _SPECPROXY_PROGRAM.search(words[at - 1]):
            end = words.index("--", at) if "--" in words[at:] else len(words)
            return Wrapping(words[:at], words[at + 1 : end], words[end + 1 :])
    return None


def is_receiver(name: str, entry: Any) -> bool:
    """Whether this entry is our own server, `RECEIVER`."""
    return name == RECEIVER and RECEIVER_ARGUMENTS in pairwise(command_line(entry) or [])


def receiver_entry(words: Sequence[str], client: str) -> JsonObject:
    """The entry of our own server. It must find the same state folder as the proxies that it reports to."""
    if client == CODEX:
        return _with_command({}, words) | {"env_vars": list(_CODEX_PASSED_ON)}
    return _with_command({"type": "stdio"}, words)


def why_not_wrappable(entry: Any, client: str) -> str | None:
    """Why the server would not work as before behind the proxy. None if it would."""
    if not isinstance(entry, dict):
        return "its entry is not an object"
    if field := next((field for field in _DONE_BY_CLIENT if entry.get(field)), None):
        return f"the client applies its {field!r} setting, which a wrapper cannot take over"
    if as_object(entry.get("dev")).get("debug"):
        return "the client debugs it, which needs `node` or `python` as the command"
    reason = _why_not_for_codex(entry) if client == CODEX else None
    if reason:
        return reason
    if entry.get("type", "stdio") not in _TYPES:
        return f"its type {entry['type']!r} is not one that the proxy speaks"
    if not all(isinstance(entry.get(field, {}), dict) for field in ("env", *_HEADER_FIELDS)):
        return "its environment or headers are not an object"
    if "url" in entry and "command" not in entry:
        if client == CLAUDE_DESKTOP or not str(entry["url"]).startswith(("http://", "https://", "${")):
            return "its URL is not one that this client reaches over HTTP"
        return None
    words = command_line(entry)
    if not words or not words[0]:
        return "it has no `command` with a list of strings for `args`, and no `url`"
    if re.match(r"[\w.-]+ ", words[0]):
        return "its `command` holds arguments: move them to `args`"
    return None


def _why_not_for_codex(entry: JsonObject) -> str | None:
    if any(entry.get(field, "local") != "local" for field in ("environment_id", "experimental_environment")):
        return "Codex starts it in another environment, where specproxy may be missing"
    if not isinstance(entry.get("env_vars", []), list):
        return "its `env_vars` are not a list"
    others = entry.keys() - {*_REMOTE_FIELDS, *_CODEX_SHARED_FIELDS}
    if others and "command" not in entry:
        return f"the client applies its {min(others)!r} setting, which a wrapper cannot take over"
    return None


def may_need_login(entry: JsonObject) -> bool:
    """Whether this is a remote server without headers, which may rely on the client's OAuth login."""
    return "command" not in entry and not any(entry.get(field) for field in _CREDENTIAL_FIELDS)


def _with_command(entry: JsonObject, words: Sequence[str]) -> JsonObject:
    launched = {**entry, "command": words[0], "args": list(words[1:])}
    return launched if words[1:] else _without(launched, "args")


def _with_variables(entry: JsonObject, rename: Callable[[str], str]) -> JsonObject:
    """The entry with its variables renamed. One without a value is to be unset, which needs its own name."""
    env = {
        name if value is None else rename(name): value for name, value in as_object(entry.get("env")).items()
    }
    return {**entry, "env": env} if env else entry


def _without(entry: JsonObject, *fields: str) -> JsonObject:
    return {field: value for field, value in entry.items() if field not in fields}


def wrapped(
    entry: JsonObject, name: str, client: str, launcher: Sequence[str], flags: Sequence[str]
) -> JsonObject:
    """The entry with `specproxy wrap` in front of its command or URL."""
    # On its own, a name that starts with a dash would be taken for a flag.
    named = [f"--name={name}"] if name.startswith("-") else ["--name", name]
    start = [*launcher, "wrap", *named, *flags]
    if command := command_line(entry):
        return _wrapped_command(entry, client, start, command)
    return _wrapped_url(entry, client, start)


def _wrapped_command(entry: JsonObject, client: str, start: list[str], command: list[str]) -> JsonObject:
    if client == CODEX:
        listed = entry.get("env_vars", [])
        theirs = {*entry.get("env", {}), *(as_object(item).get("name", str(item)) for item in listed)}
        if ours := [variable for variable in _CODEX_PASSED_ON if variable not in theirs]:
            entry = {**entry, "env_vars": [*listed, *ours]}
            start = [*start, "--withhold-env", ",".join(ours)]
    # A bare `specproxy` is looked for on the entry's PATH. VS Code alone adds that to its own.
    hides_us = not os.path.isabs(start[0]) and client != VSCODE

    def renamed(variable: str) -> str:
        moves = _AFFECTS_PROXY.fullmatch(variable) or (hides_us and variable == "PATH")
        return SERVER_VARIABLE + variable if moves else variable

    return _with_command(_with_variables(entry, renamed), [*start, "--", *command])


def _wrapped_url(entry: JsonObject, client: str, start: list[str]) -> JsonObject:
    words = [*start, "--url", entry["url"]]
    if entry.get("type") == "sse":
        words += ["--transport", "sse"]
    header_values = {}
    for number, (header, value) in enumerate(entry.get(_headers_field(client), {}).items(), 1):
        variable = f"{HEADER_VARIABLE}{number}"
        words += ["--header-env", f"{header}={variable}"]
        header_values[variable] = value
    passed_on = []
    for header, variable in entry.get("env_http_headers", {}).items():
        words += ["--header-env", f"{header}={variable}"]
        passed_on.append(variable)
    if token := entry.get("bearer_token_env_var"):
        words += ["--header", f"Authorization: Bearer ${{{token}}}"]
        passed_on.append(token)

    local = _with_command(_without(entry, *_REMOTE_FIELDS), words)
    if "type" in entry:
        local["type"] = "stdio"
    if header_values:
        local["env"] = {**entry.get("env", {}), **header_values}
    if client == CODEX:
        local["env_vars"] = list(dict.fromkeys([*passed_on, *_CODEX_PASSED_ON]))
    return local


def _headers_field(client: str) -> str:
    return "http_headers" if client == CODEX else "headers"


def unwrapped(entry: JsonObject, wrapping: Wrapping, client: str) -> JsonObject:
    """The entry as it was before `wrapped`, rebuilt from its `specproxy wrap` command."""
    if not wrapping.command:
        return _unwrapped_url(entry, wrapping, client)
    entry = _with_variables(entry, lambda name: name.removeprefix(SERVER_VARIABLE))
    ours = wrapping.value("--withhold-env")
    listed = entry.get("env_vars")
    if ours and isinstance(listed, list):
        theirs = [item for item in listed if item not in ours.split(",")]
        entry = {**entry, "env_vars": theirs} if theirs else _without(entry, "env_vars")
    return _with_command(entry, wrapping.command)


def _unwrapped_url(entry: JsonObject, wrapping: Wrapping, client: str) -> JsonObject:
    env = dict(entry.get("env", {}))
    headers = {}
    inherited = {}
    token = None
    for given in wrapping.values("--header-env"):
        header, _, variable = given.partition("=")
        if variable in env:
            headers[header] = env.pop(variable)
        elif client == CODEX:
            inherited[header] = variable
        else:
            headers[header] = f"${{{variable}}}"
    for given in wrapping.values("--header"):
        bearer = _BEARER.fullmatch(given)
        if client == CODEX and bearer:
            token = bearer[1]
        else:
            header, _, value = given.partition(":")
            headers[header] = value.strip()

    remote = _without(entry, "command", "args", "env", "env_vars")
    if "type" in entry:
        remote["type"] = wrapping.value("--transport") or "http"
    restored = {
        "url": wrapping.value("--url"),
        _headers_field(client): headers,
        "env_http_headers": inherited,
        "bearer_token_env_var": token,
        "env": env,
    }
    return remote | {field: value for field, value in restored.items() if value}
