"""Finding the config file, and the server in it that a command line means."""

import os
import re
from collections.abc import Sequence
from pathlib import Path, PurePath
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from mcp_specproxy.config.root import Config

_LAUNCHERS = re.compile(
    r"(npx|uvx?|pipx|bunx?|node|deno|python[\d.]*|docker|podman|env|cmd|run|exec|tool|/c)"
)


def user_config() -> Path:
    """The path of the user's own config, whether or not it exists."""
    import platformdirs

    return platformdirs.user_config_path("specproxy", appauthor=False) / "config.yaml"


def named_config(given: str | os.PathLike[str] | None) -> Path | None:
    """The file that `--config` or `SPECPROXY_CONFIG` names, if either does."""
    named = given or os.environ.get("SPECPROXY_CONFIG")
    return Path(named).expanduser() if named else None


def find_config(given: str | os.PathLike[str] | None = None) -> Path | None:
    """The file named by the flag or by `SPECPROXY_CONFIG`, or else the user's own if there is one."""
    if named := named_config(given):
        return named
    path = user_config()
    return path if path.exists() else None


def default_name(command: Sequence[str], url: str | None) -> str:
    """Derive a server's name from its command or URL. It is the same at each start, and holds no secret."""
    if url:
        return urlsplit(url).netloc.rpartition("@")[2]
    for word in command:
        name = re.sub(r"(@[^@]*|\.(py|[cm]?js|exe|cmd))$", "", PurePath(word).name)
        if name and not word.startswith("-") and "=" not in word and not _LAUNCHERS.fullmatch(name):
            return name
    return "server"


def server_name(config: "Config", command: Sequence[str], url: str | None, *, named_config: bool) -> str:
    """The server that a command line without `--name` means.

    That is the entry with this command or URL; else the only entry of a config that the user named; else the
    default name.
    """
    for name, server in config.servers.items():
        if (command and server.argv == list(command)) or (url and server.url == url):
            return name
    if named_config and len(config.servers) == 1:
        return next(iter(config.servers))
    return config.spelling(default_name(command, url))
