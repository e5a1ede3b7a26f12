"""The folder that runs work on: what a fork of it must hold, and what else must stay unchanged."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pathspec import GitIgnoreSpec

from specproxy_sandbox import repository
from specproxy_sandbox.errors import Unavailable
from specproxy_sandbox.paths import NOT_FILES, ancestors, configured_path, outermost, within
from specproxy_sandbox.snapshot import Difference, Snapshot, is_folder


@dataclass(frozen=True, slots=True)
class Survey:
    """One scan of a workspace: what a fork must copy, and what is only watched for changes."""

    trees: list[str]
    """What is copied: the work tree around the workspace, and the git folders that it keeps elsewhere."""
    files: Snapshot
    inputs: list[str]
    """What is only watched: the paths that the user listed, and those that symlinks lead out to."""
    input_files: Snapshot


class Workspace:
    """The user's project folder, with the settings for what to copy, watch and ignore in it."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        ignore: Sequence[str] = (),
        inputs: Iterable[str] = (),
        excluded: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        """`ignore` is in the syntax of .gitignore. `excluded` folders are neither copied nor watched.

        Raises:
            Unavailable: `path` is no folder, or a pattern is malformed.
        """
        self.given = os.path.abspath(path)
        self.path = os.path.realpath(path)
        if not os.path.isdir(self.path) or self.path == "/":
            raise Unavailable(f"the workspace {self.given} is not a project folder")
        self.root = repository.top_level(self.path)
        self.excluded = frozenset(
            folder for folder in map(os.path.realpath, excluded) if not within(self.path, folder)
        )
        self.inputs = [configured_path(self.path, path) for path in inputs]
        self._real_inputs = [os.path.realpath(path) for path in self.inputs]
        try:
            self._ignore = GitIgnoreSpec.from_lines(ignore)
        except ValueError as error:
            raise Unavailable(f"`ignore` has a malformed pattern: {error}") from error

    def ignores(self, path: str, *, folder: bool = False) -> bool:
        """Whether `path` matches `ignore`, so that a change to it makes no run stale."""
        if not self._ignore.patterns or not path.startswith(self.path + "/"):
            return False
        relative = path[len(self.path) + 1 :]
        names = [f"{relative}/" if folder else relative, *(f"{above}/" for above in ancestors(relative))]
        return any(map(self._ignore.match_file, names))

    def ignores_change(self, change: Difference) -> bool:
        return self.ignores(change.path, folder=is_folder(change.new or change.old))

    def survey(self) -> Survey:
        """Scan the workspace, its git folders and its inputs as they are now."""
        files = Snapshot(skipped=self.excluded).scan(self.root)
        git_folders = (folder for tree in files.work_trees for folder in repository.git_folders(tree))
        trees = outermost([self.root, *git_folders])
        files.scan(*(tree for tree in trees if tree != self.root))
        outside = [*self._real_inputs, *self._outside_link_targets(files.links, trees)]
        inputs = outermost(path for path in outside if not within(path, *trees, *NOT_FILES))
        return Survey(trees, files, inputs, Snapshot(skipped=self.excluded.union(trees)).scan(*inputs))

    def _outside_link_targets(self, links: Iterable[str], trees: Sequence[str]) -> Iterator[str]:
        for link in links:
            try:
                target = os.path.normpath(os.path.join(os.path.dirname(link), os.readlink(link)))
            except OSError:
                continue
            if not within(target, *trees, *NOT_FILES) and not self.ignores(link, folder=True):
                yield from (target, os.path.realpath(link))
