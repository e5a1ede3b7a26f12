"""Built-in policies for well-known servers, and how a server is recognised."""

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.config.load import YamlDocument, validated
from mcp_specproxy.config.tools import HandRule, RateLimit, Regex, ToolRules
from mcp_specproxy.config.values import AnyCase, Names, OneOrMany, Seconds, Section

# Left out of a fingerprint: some servers write the user's settings, such as a time zone, into descriptions.
_PROSE = frozenset({"description", "title", "$schema", "x-mcp-header"})

# A word of a command line which shows that the server runs in a container or on another machine.
_NOT_LOCAL = re.compile(
    r"(?i)(^|[\s/\\;&])(docker|podman|nerdctl|container|kubectl|ssh|wsl|chroot|bwrap|distrobox|lima)(\.exe)?(\s|$)"
    r"|^(https?|wss?)://\S*$"
)
_CHANGES_FOLDER = re.compile(r"(--directory|--chdir|--cwd|--dir|--prefix|-C)(=.*)?")

BUILT_IN = sorted((Path(__file__).parent / "profile_data").glob("*.yaml"))


def fingerprint(tool: JsonObject) -> str:
    """A digest of the tool's name, description, hints and arguments."""
    hints = {name: hint for name, hint in as_object(tool.get("annotations")).items() if name != "title"}
    parts = [tool.get("name"), tool.get("description"), hints, _without_prose(tool.get("inputSchema"))]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def _without_prose(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {k: _without_prose(v) for k, v in schema.items() if not (k in _PROSE and isinstance(v, str))}
    return [_without_prose(item) for item in schema] if isinstance(schema, list) else schema


@dataclass(frozen=True, slots=True)
class FileLocation:
    """Where a server's files are, as far as its command line shows."""

    local: bool
    """Nothing says that the server runs on another machine or in a container."""
    certain: bool
    """The command line names the profile's own program, so its files are surely the ones seen here."""
    folder: str | None = None
    """Where relative paths start, if that is known."""


def locate_files(
    argv: Sequence[str], cwd: str | None, program: str | None, roots: Sequence[str] | None
) -> FileLocation:
    """Work out from a server's command line where its files are.

    `program` is the profile's pattern for the server's program. `roots` has the client's root URIs, or is
    None for a server that works from its current folder.
    """
    if not argv or any(map(_NOT_LOCAL.search, argv)):
        return FileLocation(local=False, certain=False)
    named = [index for index, word in enumerate(argv) if program and re.search(program, word)]
    if not named:
        return FileLocation(local=True, certain=False)
    # A word with a space in it may be a shell's whole script.
    moved = any(
        _CHANGES_FOLDER.fullmatch(word) or " " in os.path.basename(word) for word in argv[: named[-1] + 1]
    )
    start = None if moved else os.path.abspath(cwd or "")
    folder = start if roots is None else _first_root(roots, argv[named[0] + 1 :], start)
    return FileLocation(local=True, certain=True, folder=folder)


def _first_root(uris: Sequence[str], arguments: Sequence[str], start: str | None) -> str | None:
    """The first existing folder among the client's roots, or else among the command line's arguments."""
    for uri in uris:
        from urllib.request import url2pathname

        folder = url2pathname(urlsplit(uri).path)
        if os.path.isdir(folder):
            return os.path.realpath(folder)
    for folder in map(os.path.expanduser, arguments):
        if start is None and not os.path.isabs(folder):
            return None
        folder = os.path.normpath(os.path.join(start or "", folder))
        if os.path.isdir(folder):
            return folder
    return None


class Profile(Section):
    """The built-in policy for one well-known server, as read from `profile_data/`."""

    name: str = Field("", description="The name of its file.")
    server: str = Field(description="The name that the server gives itself.")
    checked: str = Field(description="The release that the profile was checked against.")
    program: Regex | None = Field(None, description="Finds the server's program on its command line.")
    paths_from: Annotated[Literal["cwd", "roots"], AnyCase] = "cwd"
    domain: Names = ()
    stateless: bool = False
    separate_instance: bool = False
    blocking: bool = False
    stop_after: Regex | None = None
    rate_limit: Annotated[tuple[RateLimit, ...], OneOrMany] = Field((), description="Over all its tools.")
    min_duration: Seconds | None = None
    tools: dict[str, ToolRules]
    rules: tuple[HandRule, ...] = Field((), description="The starting patterns.")
    fingerprints: dict[str, Names] = Field({}, description="Of each tool, as it was checked.")

    def vouches_for(self, tool: JsonObject) -> bool:
        """Whether a tool's definition is one that the profile was checked against."""
        return fingerprint(tool) in self.fingerprints.get(tool["name"], ())


def read_profile(path: Path, environ: Mapping[str, str]) -> Profile:
    """Read a profile's file, filling in its variables from `environ`, the server's environment."""
    return validated(Profile, YamlDocument(path, environ)).model_copy(update={"name": path.stem})


def choose_profile(
    identity: str | None, tools: Sequence[JsonObject], environ: Mapping[str, str]
) -> Profile | None:
    """Find a server's profile by its name, or by a tool's fingerprint if it has none, as in a replay."""
    if not tools:
        return None
    # Searching the text spares every start the parsing of all the other profiles.
    needles = list(map(fingerprint, tools)) if identity is None else [f"\nserver: {identity}\n"]
    for path in BUILT_IN:
        text = "\n" + path.read_text("utf-8")
        if any(needle in text for needle in needles):
            return read_profile(path, environ)
    return None


def named_profile(name: str, environ: Mapping[str, str]) -> Profile:
    """Read the built-in profile with this name."""
    return read_profile(next(path for path in BUILT_IN if path.stem == name), environ)


def likely_profile(names: Sequence[str], tools: Sequence[JsonObject]) -> str | None:
    """The profile that one of a server's `names` mentions, and that knows the most of its tools by name.

    Names prove nothing, so this is for recordings, never for a server that runs.
    """
    words = set(re.findall(r"[a-z0-9]+", " ".join(names).lower()))
    known_tools = {}
    for path in BUILT_IN:
        product = path.stem.partition("-")[0]
        if any(word.startswith(product) for word in words):
            globs = read_profile(path, {}).tools
            known = [tool for tool in tools if any(fnmatchcase(tool["name"], glob) for glob in globs)]
            if known:
                known_tools[path.stem] = len(known)
    return max(known_tools, key=known_tools.__getitem__, default=None)
