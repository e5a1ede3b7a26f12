"""Which of the host's folders a container sees. Each has the same path there as on the host."""

import csv
import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from specproxy_sandbox import repository
from specproxy_sandbox.paths import outermost, within
from specproxy_sandbox.workspace import Workspace

MountKind: TypeAlias = Literal["workspace", "input", "writable", "private"]


@dataclass(frozen=True, slots=True)
class Mount:
    """A file or folder at `target` in a container."""

    kind: MountKind
    path: str
    """Its real path on the host, where `target` may be that of a symlink to it."""
    target: str


class Mounts:
    """The workspace, the `inputs` and `writable` paths that exist, and private home and temporary folders."""

    def __init__(
        self, workspace: Workspace, inputs: Sequence[str], writable: Sequence[str], home: str
    ) -> None:
        self.workspace = workspace
        self.trees = outermost([workspace.root, *repository.git_folders(workspace.root)])
        named: dict[str, MountKind] = {
            **dict.fromkeys(inputs, "input"),
            **dict.fromkeys(writable, "writable"),
            **dict.fromkeys([*self.trees, workspace.given], "workspace"),
        }
        self._by_target = {tree: Mount("workspace", tree, tree) for tree in self.trees}
        real_paths = {path: os.path.realpath(path) for path in named if os.path.exists(path)}
        for path, real in real_paths.items():
            if not within(real, *self.trees):
                self._by_target[real] = Mount(named[path], real, real)
        # A symlink that no mount brings along is replaced by a second mount.
        for path, real in real_paths.items():
            if not self._shows(path):
                kind = "workspace" if within(real, *self.trees) else named[path]
                self._by_target[path] = Mount(kind, real, path)
        self.host_paths = [mount.path for mount in self._by_target.values()]
        """All that a container sees of the host."""
        self._private = [folder for folder in ("/tmp", "/var/tmp", home) if not self._shows(folder)]
        for folder in outermost(self._private):
            self._by_target[folder] = Mount("private", folder, folder)

    def _shows(self, path: str) -> bool:
        return within(path, *self._by_target)

    def options(self, workspace_prefix: str, private_prefix: str) -> list[str]:
        """The `--mount` options, where the workspace and the private folders lie below these prefixes."""
        prefixes = {"workspace": workspace_prefix, "private": private_prefix}
        return [
            _option(prefixes.get(mount.kind, "") + mount.path, target, read_only=mount.kind == "input")
            for target, mount in sorted(self._by_target.items())
        ]

    def private_paths(self) -> Iterator[tuple[str, bool]]:
        """The private folders and the mount points in them, each with whether it is a folder.

        They must exist before a container starts. Docker would make them as root, which the user cannot undo.
        """
        yield from ((folder, True) for folder in self._private)
        for mount in self._by_target.values():
            if mount.kind != "private" and within(mount.target, *self._private):
                yield mount.target, os.path.isdir(mount.path)


def _option(source: str, target: str, *, read_only: bool) -> str:
    """The engines read the option as a CSV row, which lets a path hold a comma."""
    row = io.StringIO()
    cells = ["type=bind", f"source={source}", f"target={target}", *(["readonly"] if read_only else [])]
    csv.writer(row, lineterminator="").writerow(cells)
    return f"--mount={row.getvalue()}"
