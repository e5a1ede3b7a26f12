"""What a command uses outside the workspace, as far as that can be known without running it.

It tells a sandbox what not to hide. Where runs cannot be observed, it also stands in for their record:
a run outlives the agent's other commands. So `pip install` into an environment elsewhere, or an edit of a
library that is installed from its source, must make it stale just as an edit of the workspace does.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from specproxy_sandbox.backends.interface import Command
from specproxy_sandbox.paths import NOT_FILES, outermost, within
from specproxy_sandbox.snapshot import Stamp, outlast_tick

_PATH = re.compile(r"""(?:^|(?<=[\s='"<>:,]))(?:~?/|\.\.(?![\w.]))[^\s'"<>:,;|&()]*""")
_ON_A_LINE_OR_QUOTED = re.compile(r"""^/.*\S|(?<=['"])/[^'"\n]+""", re.MULTILINE)
# An install or a removal changes these.
_PACKAGES = ("lib/python*/*-packages", "lib/node_modules", "conda-meta")
_SYSTEM = ("/var/lib/dpkg", "/var/lib/rpm", "/var/lib/pacman/local", "/usr/lib/python3/dist-packages")
_SERVICE = re.compile(
    r"\b(postgres(ql)?|mysql|mariadb|rediss?|mongodb|amqps?|nats|kafka)(\+\w+)?://|\b(PG|MYSQL_|REDIS_|DB_)(HOST|PORT)="
    r"|\b(localhost|127\.0\.0\.1):\d+|[\w/.-]{0,100}\.sock\b|\b(docker|podman|kubectl|psql)\b"
)
# A desktop sets these for every command, and they name sockets and local ports.
_SET_FOR_EVERYONE = re.compile(
    r"(?i).*(proxy|path|_sock|socket|_ipc|_address|_endpoint|_base_url).*|(vscode|claude)_.*"
)


def sign_of_a_service(command: Command, texts: Iterable[str]) -> str | None:
    """What suggests that a command talks to a database or another server, in words that quote no secret."""
    places = [("the command", text) for text in (*command.argv, *texts)]
    places += [
        (f"${name}", f"{name}={value}")
        for name, value in command.env.items()
        if not _SET_FOR_EVERYONE.fullmatch(name)
    ]
    for file in (f"{command.cwd}/{name}" for name in (".env", ".env.test")):
        if os.path.isfile(file):
            places.append((file, Path(file).read_text(errors="replace")))
    for place, text in places:
        if found := _SERVICE.search(text):
            return f"{place} has {found[0]!r}"
    return None


class OutsideInputs:
    """Watches what a command may read outside the workspace: programs, packages and named files."""

    def __init__(
        self,
        command: Command,
        texts: Iterable[str],
        trees: Sequence[str],
        *,
        watch: bool,
        visible: Sequence[str],
    ) -> None:
        """`texts` are a call's arguments, in which paths are looked for. `trees` are watched elsewhere.

        `visible` is what the command can see of this machine. Without `watch`, only `reads` is of use.
        """
        self._trees = trees
        self._visible = visible
        self.named = self._outside(_paths_in(texts, command.cwd))
        """The paths outside the workspace that the call names."""
        programs = _program_folders(command, self.named)
        prefixes = [os.path.dirname(folder) for folder in programs if os.path.basename(folder) == "bin"]
        local = [f"{folder}/{name}" for folder in {*trees, command.cwd} for name in (".venv", "venv")]
        packages = [
            found
            for prefix in {*prefixes, *local}
            for pattern in _PACKAGES
            for found in _glob(prefix, pattern)
        ]
        python_path = filter(None, command.env.get("PYTHONPATH", "").split(os.pathsep))
        sources = [*(os.path.join(command.cwd, path) for path in python_path), *_editable_sources(packages)]
        self._sources = outermost(self._outside(sources))
        self._watched = self._outside([*programs, *packages, *self.named, *_SYSTEM])
        given = [word for word in command.argv if os.path.isabs(word)]
        beside = [*prefixes, *given, *map(os.path.dirname, filter(os.path.isfile, given))]
        home = command.env.get("HOME", "/")
        self.reads = self._outside([*beside, command.cwd, home, *self._watched, *self._sources])
        """What a sandbox must not hide."""
        self._stamps = self._read() if watch else {}
        outlast_tick(self._stamps.values())

    def changes(self) -> list[str]:
        """The watched paths that have changed since this object was made."""
        now = self._read()
        return sorted(
            path for path in now.keys() | self._stamps.keys() if now.get(path) != self._stamps.get(path)
        )

    def _outside(self, paths: Iterable[str]) -> list[str]:
        absolute = {os.path.normpath(path) for path in paths} - {"/"}
        return sorted(path for path in absolute if self._is_outside(os.path.realpath(path)))

    def _is_outside(self, real_path: str) -> bool:
        return within(real_path, *self._visible) and not within(real_path, *self._trees, *NOT_FILES)

    def _read(self) -> dict[str, Stamp | None]:
        modules = (module for folder in self._sources for module in self._modules(folder))
        return {path: _stamp(path) for path in [*self._watched, *modules]}

    def _modules(self, root: str) -> Iterator[str]:
        yield from filter(os.path.isfile, [root, f"{root}.py"])
        for folder, folders, files in os.walk(root):
            importable = (name for name in folders if name.isidentifier() and name != "node_modules")
            folders[:] = [name for name in importable if f"{folder}/{name}" not in self._trees]
            yield from (f"{folder}/{name}" for name in files if name.endswith((".py", ".so", ".pyi")))


def _paths_in(texts: Iterable[str], cwd: str) -> Iterator[str]:
    for text in (text.replace("\0", " ") for text in texts):
        whole = text.partition("=")[2] if text.startswith("-") else text
        words = [whole] if _PATH.match(whole) and os.path.exists(whole) else _PATH.findall(text)
        for word in words:
            path = os.path.normpath(os.path.join(cwd, os.path.expanduser(word)))
            # An output need not exist yet. But a word such as /api/users is no path at all.
            may_be_made = not word.startswith(".") and os.path.dirname(path) != "/"
            if os.path.exists(path) or (may_be_made and os.path.isdir(os.path.dirname(path))):
                yield path


def _program_folders(command: Command, named: Sequence[str]) -> list[str]:
    # A server may hand its commands another search path than its own.
    others = [value.split(os.pathsep) for name, value in command.env.items() if name.endswith("_PATH")]
    likely = [*chain(*others), *map(os.path.dirname, [command.argv[0], *named])]
    folders = [*os.get_exec_path(command.env), *(folder for folder in likely if folder.endswith("bin"))]
    return [os.path.normpath(os.path.join(command.cwd, folder)) for folder in folders]


def _glob(folder: str, pattern: str) -> list[str]:
    return glob.glob(f"{glob.escape(folder)}/{pattern}")


def _editable_sources(packages: Iterable[str]) -> Iterator[str]:
    for folder in packages:
        for file in filter(os.path.isfile, [*_glob(folder, "*.pth"), *_glob(folder, "__editable__*.py")]):
            yield from _ON_A_LINE_OR_QUOTED.findall(os.fsdecode(Path(file).read_bytes()))


def _stamp(path: str) -> Stamp | None:
    """The stamp of a watched path.

    Unlike in a snapshot, links are followed, and a folder's times stand for its list of names.
    """
    try:
        found = os.stat(path)
    except OSError:
        return None
    return Stamp(found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
