"""Codex's config files and flags: which it loads, and whether they let hooks run."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mcp_specproxy.calls import JsonObject, as_object
from mcp_specproxy.clients.catalog import codex_home
from mcp_specproxy.clients.json_files import value_at
from mcp_specproxy.clients.locating import repository_of

SYSTEM = Path("/etc/codex")


@dataclass(frozen=True, slots=True)
class CodexLayer:
    """The settings in one file or flag."""

    origin: str
    data: JsonObject
    folder: Path | None = None
    """Where the `hooks.json` that goes with it would be."""
    is_managed: bool = False
    is_trusted: bool = True
    """Codex skips the files of a project until the user trusts it."""

    def table(self, *keys: str) -> JsonObject:
        return as_object(value_at(self.data, *keys))


class CodexConfig:
    """The settings of a Codex that was started with `flags`, in one of `folders`."""

    def __init__(self, environ: Mapping[str, str], folders: Sequence[Path], flags: Sequence[str]) -> None:
        self.unreadable: str | None = None
        self.home = codex_home(environ)
        self.own = self._load(self.home / "config.toml")
        self.requirements = self._load(SYSTEM / "requirements.toml", is_managed=True)
        profiles = _values(flags, "-p", "--profile")
        self.layers = [
            self._load(SYSTEM / "config.toml", is_managed=True),
            self.own,
            *(self._load(self.home / f"{profile}.config.toml") for profile in profiles),
            *(
                self._load(place / ".codex/config.toml", is_trusted=self.trusts(place))
                for place in self._projects(folders)
            ),
            *_flag_layers(flags),
            self._load(SYSTEM / "managed_config.toml", is_managed=True),
            self.requirements,
        ]
        """In rising order of authority."""

    @property
    def loaded(self) -> list[CodexLayer]:
        return [layer for layer in self.layers if layer.is_trusted]

    def trusts(self, folder: Path) -> bool:
        """Whether the user has trusted this folder, or else its repository."""
        for place in (folder, repository_of(folder)):
            if level := self.own.table("projects", str(place)).get("trust_level"):
                return bool(level == "trusted")
        return False

    def why_hooks_are_off(self, layers: Sequence[CodexLayer], *, is_managed: bool = False) -> str | None:
        """Why Codex, with these of the layers, runs none of the user's hooks, or of the administrator's."""
        if self.requirements.data.get("allow_managed_hooks_only") and not is_managed:
            return f"{self.requirements.origin} sets `allow_managed_hooks_only`"
        for layer in reversed(layers):
            features = layer.table("features")
            is_on = features.get("hooks", features.get("codex_hooks"))
            if is_on is not None:
                return None if is_on else f"{layer.origin} has them switched off under `[features]`"
        return None

    def _projects(self, folders: Sequence[Path]) -> list[Path]:
        """The folders that may have a project's files, outermost first.

        In a git worktree, Codex takes the hooks from the main checkout.
        """
        places: list[Path] = []
        for folder in folders:
            places += [*reversed(folder.parents), repository_of(folder), folder]
        return [place for place in dict.fromkeys(places) if place / ".codex" != self.home]

    def _load(self, path: Path, *, is_managed: bool = False, is_trusted: bool = True) -> CodexLayer:
        data = {}
        try:
            data = tomllib.loads(path.read_text("utf-8-sig"))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except (OSError, ValueError) as error:
            self.unreadable = f"the rules in {path} cannot be read ({error})"
        return CodexLayer(str(path), data, path.parent, is_managed, is_trusted)


def listing_requirements() -> str | None:
    """The administrator's file that lists the allowed servers, if there is one."""
    requirements = CodexConfig({}, [], []).requirements
    return requirements.origin if "mcp_servers" in requirements.data else None


def _flag_layers(flags: Sequence[str]) -> Iterator[CodexLayer]:
    for given in _values(flags, "-c", "--config"):
        yield CodexLayer(f"the flag -c {given}", _override(given))
    for flag, is_on in (("--enable", True), ("--disable", False)):
        for feature in _values(flags, flag):
            yield CodexLayer(f"the flag {flag}", {"features": {feature: is_on}})


def _values(flags: Sequence[str], *spellings: str) -> Iterator[str]:
    """The values of one flag, whether given as `--flag value`, `--flag=value` or `-fvalue`."""
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        for spelling in spellings:
            if flag == spelling:
                yield following
            elif flag.startswith(f"{spelling}=" if spelling.startswith("--") else spelling):
                yield flag.removeprefix(spelling).removeprefix("=")


def _override(given: str) -> JsonObject:
    """The settings in `-c key=value`. A value that is not TOML stands for itself."""
    key, _, value = given.partition("=")
    for text in (given, f"{key}={value!r}"):
        with suppress(ValueError):
            return tomllib.loads(text)
    return {}
