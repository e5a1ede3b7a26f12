"""What to observe for a result that is taken from a git repository.

Git is asked only while the witness is made. Checking it starts no process.
"""

import os
import re
import subprocess

from mcp_specproxy.policy.witnesses import files
from mcp_specproxy.policy.witnesses.files import Unwitnessable, Witness

# These questions take milliseconds; a repository that needs longer is too large to witness.
GIT_TIMEOUT_S = 5
# A revision can name any other file in a git folder. These are observed only where they matter.
_SKIPPED = frozenset({"objects", "hooks", "lfs", "modules", "worktrees"})
_RULE_FILES = (".gitignore", ".gitattributes")
# The settings that name a program for the files with an attribute, such as `filter=lfs`.
_DRIVER = re.compile(r"(diff|filter)\.(.+)\.(?:command|textconv|clean|process)")


def history(witness: Witness, path: str) -> None:
    """Observe a repository's refs, its configuration and any operation in progress."""
    _repository(witness, path, with_index=False)


def work_tree(witness: Witness, path: str) -> None:
    """Observe a repository's history, its index and objects, and every file that git does not ignore."""
    _work_tree(witness, _repository(witness, path, with_index=True))


def work_tree_diff(witness: Witness, path: str) -> None:
    """As `work_tree`, for `git diff`, which locks and rewrites the index if a file has only been touched."""
    root = _repository(witness, path, with_index=True)
    _work_tree(witness, root)
    # The first goes by the index's cached times, and the second by content. Neither writes.
    seem_changed = set(_git(root, "diff-files", "--name-only", "--ignore-submodules", "-z"))
    if seem_changed and seem_changed - set(_git(root, "ls-files", "--modified", "-z")):
        raise Unwitnessable("git would rewrite its index, as a file has new times and the same content")


def _refuse_drivers(root: str, names: list[str]) -> None:
    """Refuse a work tree for which git would run another program, whose inputs and effects are unknown."""
    settings = _git(root, "config", "--list", "--name-only", "-z")
    if "diff.external" in settings or os.environ.get("GIT_EXTERNAL_DIFF"):
        raise Unwitnessable("git runs an external diff program")
    drivers = {found.groups() for found in map(_DRIVER.fullmatch, settings) if found}
    if not drivers:
        return
    # A staged removal is in a diff too. Before the first commit there is no HEAD, and git fails.
    committed = _git(root, "ls-tree", "-r", "--name-only", "-z", "HEAD", statuses=(0, 128))
    fields = _git(
        root, "check-attr", "--stdin", "-z", "diff", "filter", given="\0".join({*names, *committed})
    )
    if used := drivers & set(zip(fields[1::3], fields[2::3], strict=True)):
        raise Unwitnessable(f"git runs another program for the files with `{'='.join(min(used))}`")


def _work_tree(witness: Witness, root: str) -> None:
    """Observe the tracked files, and the names in each folder that is not ignored."""
    names = _git(root, "ls-files", "-z")
    _refuse_drivers(root, names)
    tracked = {os.path.join(root, name) for name in names}
    for path in tracked:
        witness.watch(path)
    level = [root]
    while level:
        found = dict(child for folder in level for child in files.children(witness, folder))
        found.pop(os.path.join(root, ".git"), None)
        for path in found:
            if os.path.basename(path) in _RULE_FILES:
                witness.watch(path)
        folders = [path for path, is_folder in found.items() if is_folder]
        ignored = _ignored(root, folders) - tracked
        level = []
        for path in folders:
            if path in ignored:
                continue
            has_git_folder = os.path.lexists(os.path.join(path, ".git"))
            if has_git_folder and _repository(witness, path, with_index=True) == path:
                _work_tree(witness, path)
            else:
                level.append(path)


def _repository(witness: Witness, path: str, with_index: bool) -> str:
    """Observe what git keeps for the repository at `path`, and return the root of its work tree."""
    witness.observe(os.path.lexists, os.path.join(path, ".git"))
    answer = _git(path, "rev-parse", "--show-toplevel", "--absolute-git-dir", "--git-common-dir")
    try:
        root, own, common = (os.path.realpath(os.path.join(path, line)) for line in answer[0].splitlines())
    except ValueError:
        raise Unwitnessable(f"git does not say where the repository of {path} is") from None
    pointer = witness.follow(os.path.join(root, ".git"))
    if os.path.isfile(pointer):
        witness.watch(pointer)
    others = [
        other for other, is_folder in files.children(witness, os.path.join(common, "worktrees")) if is_folder
    ]
    for folder in {own, common, *others}:
        # Even a command that changes nothing takes a lock here, which changes the folder's own stamp.
        witness.observe(_relevant_names, folder)
        for name in _relevant_names(folder):
            if name != "index" or (with_index and folder == own):
                files.tree(witness, witness.follow(os.path.join(folder, name)))
    if with_index:
        # A new object can make a short hash ambiguous, and a pruned one leaves its hash naming nothing.
        for folder, _ in files.children(witness, os.path.join(common, "objects")):
            witness.watch(folder)
    witness.watch(os.path.join(common, "objects", "info", "alternates"))
    # Abbreviated hashes grow with the number of packed objects.
    witness.watch(os.path.join(common, "objects", "pack"))
    for setting in _configuration_files(root):
        witness.watch(witness.follow(setting))
    return root


def _relevant_names(folder: str) -> frozenset[str]:
    """The entries of a git folder that matter, without lock files."""
    return frozenset(
        name for name in os.listdir(folder) if name not in _SKIPPED and not name.endswith(".lock")
    )


def _configuration_files(root: str) -> set[str]:
    """The configuration files that git reads, and those that it would read if they existed."""
    home = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    found = {os.path.join(home, "git", name) for name in ("config", "ignore", "attributes")}
    found |= {os.environ.get("GIT_CONFIG_GLOBAL") or "~/.gitconfig", "/etc/gitconfig", "/etc/gitattributes"}
    fields = _git(root, "config", "--list", "--show-origin", "-z")
    for origin, setting in zip(fields[::2], fields[1::2], strict=True):
        name, _, value = setting.partition("\n")
        source = origin.removeprefix("file:")
        if source != origin:
            found.add(source)
        if name in ("core.excludesfile", "core.attributesfile", "diff.orderfile") and value:
            found.add(value)
        elif name.startswith("include") and name.endswith(".path"):
            found.add(os.path.join(os.path.dirname(source), os.path.expanduser(value)))
    return {os.path.join(root, os.path.expanduser(path)) for path in found}


def _ignored(root: str, folders: list[str]) -> set[str]:
    # A leading `./` keeps a name that starts with a colon from being read as a pathspec.
    asked = {"." + folder[len(root) :]: folder for folder in folders}
    if not asked:
        return set()
    answer = _git(
        root, "check-ignore", "--no-index", "--stdin", "-z", given="\0".join(asked), statuses=(0, 1)
    )
    return {asked[name] for name in answer if name in asked}


def _git(folder: str, *arguments: str, given: str = "", statuses: tuple[int, ...] = (0,)) -> list[str]:
    """The command's output, split at NULs."""
    # A repository's configuration can name a program as its monitor, and a guess must not start it.
    command = ["git", "-C", folder, "-c", "core.fsmonitor=false", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, input=os.fsencode(given), capture_output=True, timeout=GIT_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unwitnessable(f"git cannot be asked: {error}") from None
    if done.returncode not in statuses:
        raise Unwitnessable(os.fsdecode(done.stderr).strip())
    output = os.fsdecode(done.stdout).removesuffix("\0")
    return output.split("\0") if output else []
