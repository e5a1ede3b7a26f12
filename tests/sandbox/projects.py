"""Workspaces to test on, and a way to run a shell script ahead in one."""

import os
import stat
import subprocess
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from specproxy_sandbox.backend_choice import choose
from specproxy_sandbox.backends.interface import Command, Confinement
from specproxy_sandbox.capture import capture
from specproxy_sandbox.errors import Unavailable
from specproxy_sandbox.pool import Pool
from specproxy_sandbox.run import Run
from specproxy_sandbox.workspace import Workspace
from tests.support.programs import missing, program

ENV = {
    "PATH": "/usr/bin:/bin",
    "LC_ALL": "C",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.com" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_DATE": "2026-01-01T00:00:00Z" for role in ("AUTHOR", "COMMITTER")},
}


def sh(folder, script, check=True):
    return subprocess.run(
        ["sh", "-c", script], cwd=folder, env=ENV, stdin=subprocess.DEVNULL, capture_output=True, check=check
    )


def repository(folder):
    """One with committed, staged, dirty, untracked and ignored files."""
    folder.mkdir(parents=True)
    sh(
        folder,
        """set -e; git init -q -b main --template=; mkdir src build
        echo build > .gitignore; echo one > src/a.txt; echo two > src/b.txt; echo three > c.txt
        git add .; git commit -qm first
        echo staged > src/a.txt; git add src/a.txt; echo dirty > src/b.txt
        echo untracked > notes.txt; echo ignored > build/out.txt""",
    )
    return folder


def tree(root, without=(".git",)):
    """Every path's mode, and its bytes or its link's target."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name not in without]
        for path in (Path(folder, name) for name in [*folders, *files] if name not in without):
            mode = path.lstat().st_mode
            content = (
                os.readlink(path) if path.is_symlink() else path.read_bytes() if path.is_file() else None
            )
            found[str(path.relative_to(root))] = (stat.filemode(mode), content)
    return found


def every_trace(root):
    """As `tree`, with git's files, and with the times that even an undone change would move."""
    paths = [Path(root), *Path(root).rglob("*")]
    return tree(root, without=()), {path: path.lstat().st_ctime_ns for path in paths}


class Sandbox:
    def __init__(self, backend, home, workspace, max_disk=10**9, **options):
        self.backend = backend
        self.workspace = workspace
        self.pool = Pool(home, Workspace(workspace, **options), backend.relocates, max_disk=max_disk)

    @contextmanager
    def levelled(self, script="true", env=None):
        fork = self.pool.acquire()
        try:
            command = Command(["sh", "-c", script], str(self.workspace), {**ENV, **(env or {})})
            yield Run(self.backend, fork, command, [script])
        finally:
            fork.release()

    @contextmanager
    def ahead(self, script, env=None, setting=None):
        with self.levelled(script, env) as run:
            yield run, capture(run, setting)

    def output(self, script, **options):
        with self.ahead(script, **options) as (_, outcome):
            return outcome.stdout.decode()

    def promoted(self, script, **options):
        with self.ahead(script, **options) as (run, outcome):
            run.promote()
            return outcome


@cache
def _proven(name, observe):
    return choose(name, Confinement(observe=observe))


def working_backend(wanted, monkeypatch):
    """A back end by name. With `-unobserved` after the name, it runs as where nothing can trace."""
    name, _, unobserved = wanted.partition("-")
    if name != "worktree" and sys.platform != "linux":
        pytest.skip(f"{name} is for Linux")
    if name == "bubblewrap":
        monkeypatch.setenv("PATH", os.path.dirname(program("bwrap")), prepend=os.pathsep)
    try:
        return _proven(name, not unobserved)
    except Unavailable as problem:
        missing(f"a working {name} back end ({problem})")


def python(workspace, code):
    """A script that runs this code."""
    (workspace / "script.py").write_text(code)
    return f"{os.path.realpath(sys.executable)} -S script.py"


def only(*names):
    """For a test that concerns some back ends, or none in particular."""
    return pytest.mark.parametrize("backend", names, indirect=True)
