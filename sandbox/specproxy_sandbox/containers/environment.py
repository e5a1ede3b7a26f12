"""The variables that a container gets, and how they reach it."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# These name places on the host, or its engine.
_HOST_ONLY = frozenset({"PATH", "SHELL", "TMPDIR", "XDG_RUNTIME_DIR", "DOCKER_HOST", "CONTAINER_HOST"})
_SPARE_HOME = "/tmp/home"
_SHELL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def container_environment(wanted: Mapping[str, str], image: Mapping[str, str]) -> dict[str, str]:
    """The variables to set over the `image`'s own, for a command whose environment is `wanted` on the host.

    Where the image has a path in a variable, such as JAVA_HOME, the host's path is left out. A value that was
    set for this command, and not just inherited, is always kept.
    """
    places = _HOST_ONLY.union(name for name, value in image.items() if value.startswith("/"))
    env = {
        name: value for name, value in wanted.items() if name not in places or value != os.environ.get(name)
    }
    home = os.path.normpath(wanted.get("HOME", "/"))
    env["HOME"] = home if os.path.isabs(home) and home != "/" else _SPARE_HOME
    # The image has no name for the user's id, and programs then go by these.
    env["USER"] = env.get("USER") or env.get("LOGNAME") or "user"
    env["LOGNAME"] = env.get("LOGNAME") or env["USER"]
    return env


@dataclass(frozen=True, slots=True)
class Handover:
    """How one `run` command gives a container its variables."""

    options: Sequence[str]
    engine_environment: Mapping[str, str]
    before_command: Sequence[str]
    """The words to put between the image and its command."""


def hand_over(env: Mapping[str, str]) -> Handover:
    """Pass `env` with no secret on the command line, and no change to a variable that the engine may read.

    `--env=NAME` copies a variable of the engine's command. One that this process does not have with the same
    value travels under another name, and a shell in the container renames it.
    """
    options = []
    aliases: dict[str, str] = {}
    script = []
    for name, value in sorted(env.items()):
        if name in ("HOME", "USER", "LOGNAME"):
            options.append(f"--env={name}={value}")
        elif value == os.environ.get(name) and _SHELL_NAME.fullmatch(name):
            options.append(f"--env={name}")
        else:
            alias = f"SPECPROXY_VALUE_{len(aliases)}"
            aliases[alias] = value
            options.append(f"--env={alias}")
            script.append(f"{_assignment(name, alias)}; unset {alias}; ")
    shell = ["sh", "-c", "".join(script) + 'exec "$@"', "sh"] if script else []
    return Handover(options, {**os.environ, **aliases}, shell)


def _assignment(name: str, alias: str) -> str:
    if _SHELL_NAME.fullmatch(name):
        return f'export {name}="${alias}"'
    # A shell cannot export a name such as `server.port`.
    return f'set -- env -- {shlex.quote(name)}="${alias}" "$@"'
