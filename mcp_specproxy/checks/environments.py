"""What commands inherit from their shells, by digest, and the part of that which may be stored.

A later session needs a check's environment before any shell has shown it. So its differences from the proxy's
own are stored: the values that are plainly harmless, and of the others only the names.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mcp_specproxy import identity
from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.syntax import matches_any
from mcp_specproxy.redaction import keep_secret, secrets_in
from specproxy_sandbox.capture import Setting

MAX_ENVIRONMENTS = 128
# A shell sets these anew for each command, and Claude Code for each session.
VOLATILE = ("_", "OLDPWD", "SHLVL", "CLAUDE_CODE_*", "CLAUDE_PID", "CLAUDE_EFFORT")
_THE_FOLDER = "./."
# What clients and the scripts that activate an environment set.
_HARMLESS_NAMES = {"AI_AGENT", "PS1", "VIRTUAL_ENV_PROMPT", "CONDA_DEFAULT_ENV", "CONDA_PROMPT_MODIFIER"}
_HARMLESS_NAMES |= {"LANG", "LC_ALL", "LC_CTYPE", "TERM", "TZ", "GOOS", "GOARCH", "LOGNAME", "USER"}
_HARMLESS_VALUE = re.compile(
    r"(?i)\d{0,3}|true|false|yes|no|on|off|always|never|auto|full|test|testing|dev|development|production"
    r"|trace|debug|info|warn|warning|error|cat"
)


@dataclass(frozen=True, slots=True)
class Inheritance:
    """What a command inherits from its shell.

    It holds secrets, so a call carries only its digest, and no store, span or model ever sees it.
    """

    env: Mapping[str, str] = field(repr=False)
    setting: Setting
    """Whether the streams are merged is no part of the digest: one run can answer both ways."""

    @classmethod
    def of(cls, env: Mapping[str, str], setting: Setting, cwd: str) -> "Inheritance":
        """What a command in `cwd` inherits. A `PWD` that names it is left open, to match other folders."""
        return cls({**env, "PWD": _THE_FOLDER} if env.get("PWD") == cwd else env, setting)

    def env_in(self, cwd: str) -> dict[str, str]:
        """The variables for a command in this folder."""
        return {**self.env, "PWD": cwd} if self.env.get("PWD") == _THE_FOLDER else dict(self.env)


def is_harmless(name: str, value: str, cwd: str) -> bool:
    """Whether a variable's value is surely no secret: a switch, a path, or one that tools set."""
    if secrets_in({name: value}):
        return False
    is_there = [os.path.lexists(os.path.join(cwd, part)) for part in value.split(os.pathsep)]
    is_search_path = name.endswith("PATH") and any(is_there) and "://" not in value
    return (
        name in _HARMLESS_NAMES or bool(_HARMLESS_VALUE.fullmatch(value)) or all(is_there) or is_search_path
    )


class Environments:
    """The environments that this session has seen or rebuilt."""

    def __init__(self, ignored: Sequence[str]) -> None:
        """`ignored` has globs on the variables that are left out of a digest."""
        self._ignored = (*VOLATILE, *ignored)
        self._known: dict[str, Inheritance] = {}
        self.lacking: set[str] = set()
        """The variables for want of whose values a recipe could not be followed."""

    def add(self, inheritance: Inheritance) -> str:
        """Remember an environment, and return its digest."""
        setting = inheritance.setting
        key = identity.digest(
            sorted(self._lasting(inheritance.env).items()), setting.piped_input, setting.umask
        )
        if key not in self._known:
            keep_secret(secrets_in(inheritance.env))
        remember(self._known, key, inheritance, MAX_ENVIRONMENTS)
        return key

    def get(self, digest: str | None) -> Inheritance | None:
        return self._known.get(digest or "")

    def differences(self, first: Inheritance, second: Inheritance) -> list[str]:
        """The names of the variables that give two environments different digests."""
        unshared = self._lasting(first.env).items() ^ self._lasting(second.env).items()
        return sorted({name for name, _ in unshared})

    def recipe(self, inheritance: Inheritance, cwd: str) -> JsonObject:
        """How to make this environment from the proxy's own. A value that may be a secret is None."""
        env = self._lasting(inheritance.env)
        own = self._lasting(os.environ)
        changed = {name: value for name, value in env.items() if own.get(name) != value}
        return {
            "set": {
                name: value if is_harmless(name, value, cwd) else None for name, value in changed.items()
            },
            "unset": sorted(own.keys() - env.keys()),
            "piped_input": inheritance.setting.piped_input,
            "umask": inheritance.setting.umask,
        }

    def rebuild(self, recipe: JsonObject | None) -> str | None:
        """The digest of the environment that a recipe makes. None if it needs a value that was not stored."""
        if recipe is None:
            return None
        lacking = [name for name, value in recipe["set"].items() if value is None]
        if lacking:
            self.lacking.update(lacking)
            return None
        env = {name: value for name, value in os.environ.items() if name not in recipe["unset"]}
        setting = Setting(merged=True, piped_input=recipe["piped_input"], umask=recipe["umask"])
        return self.add(Inheritance(env | recipe["set"], setting))

    def _lasting(self, env: Mapping[str, str]) -> dict[str, str]:
        return {name: value for name, value in env.items() if not matches_any(name, self._ignored)}
