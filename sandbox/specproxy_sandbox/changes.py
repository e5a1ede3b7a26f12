"""What a run has changed in its fork: finding the changes, refusing some, and promoting the rest."""

import stat
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from specproxy_sandbox import repository
from specproxy_sandbox.errors import RunRefused, Stale
from specproxy_sandbox.fork import Fork
from specproxy_sandbox.journal import Answer
from specproxy_sandbox.observing.harmless import is_bytecode
from specproxy_sandbox.paths import within
from specproxy_sandbox.promotion import promoting, require_unshared
from specproxy_sandbox.snapshot import Difference, Stamp, is_file, is_folder, same_file


def collect_changes(fork: Fork) -> list[Difference]:
    """What the run changed. Each difference has the workspace's stamp as `old`, and the fork's as `new`.

    Raises:
        RunRefused: some change cannot be promoted.
    """
    changes = [
        Difference(path, fork.survey.files.stamp(path), new)
        for path, old, new in fork.inside_changes()
        if (not new or fork.promotes(path))
        and not fork.only_refreshed(path, fork.prefix)
        and not _only_linked(fork, path, old, new)
    ]
    for path, _, new in changes:
        if problem := _why_not_promotable(fork, path, new):
            raise RunRefused(f"the run changed {path}, {problem}")
        if fork.relocation and is_file(new):
            fork.relocation.needs_mapping(path, fork.prefix + path)
    return changes


def _only_linked(fork: Fork, path: str, old: Stamp | None, new: Stamp | None) -> bool:
    """Whether a file's change time has moved only because the run gave it another name."""
    if not fork.record:
        return False
    return same_file(old, new) and set(fork.record.writes.get(path, ())) == {"linked"}


def _why_not_promotable(fork: Fork, path: str, new: Stamp | None) -> str | None:
    if repository.is_git_state(path):
        return "which is git's own state"
    if not within(path, fork.workspace.path) or within(path, *fork.workspace.excluded):
        return "which is outside the workspace"
    if new and stat.S_IFMT(new.mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
        return "which is a socket, pipe or device"
    if new and is_folder(new) and ~new.mode & stat.S_IRWXU:
        return "a folder that its owner cannot use"
    return None


def check_writes(fork: Fork) -> None:
    """Raises RunRefused if an observed run has already written into a file that cannot be replaced."""
    if not fork.record:
        return
    for path, hows in fork.record.writes.copy().items():
        if hows[:1] != ["changed"]:
            continue
        synced = fork.synced_stamp(path)
        if synced and is_file(Stamp.at(path)) and synced != Stamp.at(fork.prefix + path):
            require_unshared(path)


def promote_changes(
    fork: Fork,
    changes: Sequence[Difference],
    *,
    why_stale: Callable[[], str | None],
    alongside: AbstractContextManager[None],
    answer: Answer | None,
) -> None:
    """Lock the workspace, ask `why_stale`, and apply all of `changes` or none.

    `alongside` is entered after that check, and left when the changes have been applied or undone. `answer`
    is kept with them.

    Raises:
        RunRefused: nothing was applied.
    """
    with fork.journal.turn():
        if why := why_stale():
            raise Stale(why)
        kept = [change for change in changes if not _users_version_stays(fork, change)]
        replaced, linked = _replaced_and_linked(fork, kept)
        promotion = promoting(
            kept,
            fork.prefix,
            fork.journal,
            relocation=fork.relocation,
            replaced=replaced,
            linked=linked,
            answer=answer,
        )
        with alongside, promotion as commit:
            commit()
    if fork.record:
        fork.record.claimed.clear()


def _users_version_stays(fork: Fork, change: Difference) -> bool:
    """Whether the path does not matter, and the user has written it too."""
    does_not_matter = fork.workspace.ignores_change(change) or is_bytecode(change.path)
    return does_not_matter and Stamp.at(change.path) != change.old


def _replaced_and_linked(fork: Fork, changes: Sequence[Difference]) -> tuple[set[str] | None, dict[int, str]]:
    """The `replaced` and `linked` of `promoting`, as far as the run's record shows them."""
    if not fork.record:
        return None, {}
    changed = {change.path for change in changes}
    replaced = set()
    linked = {}
    for path, hows in fork.record.writes.items():
        first = next((how for how in hows if how != "linked"), None)
        if first == "replaced":
            replaced.add(path)
        elif first is None and path not in changed:
            stamp = Stamp.at(fork.prefix + path)
            if stamp:
                linked[stamp.inode] = path
    return replaced, linked
