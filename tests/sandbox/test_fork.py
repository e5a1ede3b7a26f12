import os
import shutil
from pathlib import Path

import pytest

from specproxy_sandbox import snapshot
from specproxy_sandbox.errors import RunRefused, Unavailable
from specproxy_sandbox.pool import sweep
from tests.sandbox.projects import Sandbox, every_trace, only, repository, sh, tree

GIT_VIEW = (
    "git diff-index --name-status HEAD; git status --short --ignored; git diff; git stash list; git log"
)


def test_a_fork_has_staged_dirty_untracked_and_ignored_files(sandbox, workspace):
    script = f"pwd; cat src/* notes.txt build/out.txt; {GIT_VIEW}"
    assert sandbox.output(script) == sh(workspace, script).stdout.decode()


def test_a_fork_keeps_modification_times_so_that_build_tools_agree(sandbox, workspace):
    os.utime(workspace / "c.txt", ns=(1, 1_234_567_891_234))
    with sandbox.levelled() as run:
        assert os.stat(f"{run.fork.prefix}{workspace}/c.txt").st_mtime_ns == 1_234_567_891_234


def test_a_discarded_guess_leaves_no_trace_in_the_workspace_or_the_next_fork(sandbox, workspace):
    before = every_trace(workspace)
    vandal = """git stash -q; git checkout -qb other; git commit -q --allow-empty -m guess; git gc -q
        mkdir -p .git/hooks; echo exit > .git/hooks/pre-commit; rm -r src; echo x > c.txt
        mkdir -p new/locked; touch new/locked/x; chmod 0 new/locked; chmod 500 build"""
    with pytest.raises(RunRefused), sandbox.ahead(vandal):
        pass
    assert every_trace(workspace) == before
    with sandbox.levelled() as run:
        assert tree(f"{run.fork.prefix}{workspace}", without=["index"]) == tree(workspace, without=["index"])


@only("worktree")
def test_a_warm_fork_copies_only_what_changed(sandbox, workspace, monkeypatch):
    sandbox.output("echo guess > src/a.txt")
    (workspace / "c.txt").write_text("edited")
    copied, copy = [], shutil.copy2
    monkeypatch.setattr(shutil, "copy2", lambda *paths, **how: (copied.append(paths[0]), copy(*paths, **how)))
    assert sandbox.output("cat c.txt src/a.txt") == "editedstaged\n"
    assert copied == [f"{workspace}/c.txt", f"{workspace}/src/a.txt"]


@only("worktree-unobserved")
def test_a_file_that_is_edited_while_it_is_copied_is_copied_again(sandbox, workspace, monkeypatch):
    copy, edits = shutil.copy2, ["late"]

    def copy_then_edit(source, *rest, **how):
        copy(source, *rest, **how)
        if source.endswith("c.txt") and edits:
            Path(source).write_text(edits.pop())

    monkeypatch.setattr(shutil, "copy2", copy_then_edit)
    assert sandbox.output("cat c.txt") == "late"


@pytest.mark.parametrize("by_the_guess", [True, False])
def test_levelling_never_follows_a_folder_that_became_a_symlink(sandbox, workspace, tmp_path, by_the_guess):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "a.txt").write_text("mine")
    swap = 'rm -r src; ln -s "$TARGET" src'
    sandbox.output(swap if by_the_guess else "true", env={"TARGET": str(outside)})
    if not by_the_guess:
        sh(workspace, f"TARGET={outside}; {swap}")
    assert sandbox.output("cat src/a.txt") == (workspace / "src/a.txt").read_text()
    assert tree(outside) == {"a.txt": ("-rw-r--r--", b"mine")}


def test_a_workspace_need_not_be_a_repository_and_may_have_odd_names(backend, home, tmp_path):
    workspace = tmp_path / "my projé"
    workspace.mkdir()
    (workspace / "line\nbreak").write_text("x")
    os.mkfifo(workspace / "pipe")
    Sandbox(backend, home, workspace).promoted("cat line* > copy; pwd > where")
    assert (workspace / "copy").read_text() == "x"
    assert (workspace / "where").read_text() == f"{workspace}\n"


def test_a_workspace_known_by_a_symlink_is_forked_too(backend, home, workspace, tmp_path):
    (tmp_path / "alias").symlink_to(workspace)
    with Sandbox(backend, home, tmp_path / "alias").ahead(f"echo x > {tmp_path}/alias/new") as (run, _):
        assert not (workspace / "new").exists()
        run.promote()
    assert (workspace / "new").exists()


@pytest.mark.parametrize("layout", ["linked", "project/src", "project/library"])
def test_linked_worktrees_subfolders_and_submodules_have_private_git_state(
    backend, home, workspace, tmp_path, layout
):
    repository(tmp_path / "library")
    sh(
        workspace,
        "git -c protocol.file.allow=always submodule -q add ../library; git worktree add -q ../linked",
    )
    sandbox = Sandbox(backend, home, tmp_path / layout)
    assert sandbox.output(GIT_VIEW) == sh(tmp_path / layout, GIT_VIEW).stdout.decode()
    before = every_trace(workspace)
    with pytest.raises(RunRefused, match="git's own state"):
        sandbox.promoted("git commit -q --allow-empty -m guess")
    assert every_trace(workspace) == before


def test_an_editable_install_and_its_scripts_lead_to_the_fork(sandbox, workspace):
    (workspace / ".venv/bin").mkdir(parents=True)
    (workspace / ".venv/project.pth").write_text(f"{workspace}/src\n")
    (workspace / ".venv/bin/tool").write_text(f'#!/bin/sh\ntouch "$(cat {workspace}/.venv/*.pth)/made"\n')
    (workspace / ".venv/bin/tool").chmod(0o755)
    (workspace / "absolute").symlink_to(workspace / "src")
    with sandbox.ahead("tool; touch absolute/too", env={"PATH": f"{workspace}/.venv/bin:/bin"}) as (run, _):
        assert not run.why_stale()
        assert [change.path for change in run.changes] == [f"{workspace}/src/made", f"{workspace}/src/too"]


@only("worktree")
def test_forks_that_lie_inside_the_workspace_are_not_forked(backend, workspace):
    sandbox = Sandbox(backend, workspace / "state", workspace, excluded=[workspace / "state"])
    assert sandbox.promoted("ls; touch new").stdout == b"build\nc.txt\nnotes.txt\nsrc\n"
    assert (workspace / "new").exists()


@only("worktree")
def test_a_workspace_beyond_a_limit_is_refused_before_anything_is_copied(
    backend, home, workspace, monkeypatch
):
    with pytest.raises(Unavailable, match="max_disk"):
        Sandbox(backend, home, workspace, max_disk=10).output("true")
    monkeypatch.setattr(snapshot, "MAX_ENTRIES", 5)
    with pytest.raises(Unavailable, match="more than 5"):
        Sandbox(backend, home, workspace).output("true")
    assert not list(home.rglob("*.txt"))


@only("worktree")
def test_forks_are_limited_in_number_and_swept_when_unused(sandbox, home):
    held = [sandbox.pool.acquire() for _ in range(sandbox.pool.max_forks)]
    with pytest.raises(RunRefused, match="max_forks"):
        sandbox.pool.acquire()
    for fork in held:
        fork.sync()
    os.utime(held[0].folder, (0, 0))
    os.utime(held[1].folder, (0, 0))
    for fork in held[1:]:
        fork.release()
    sweep(home)
    assert [fork.folder.exists() for fork in held] == [True, False, True, True]
    held[0].release()


@only("worktree")
def test_a_fork_with_a_cut_off_baseline_is_copied_afresh(sandbox, home):
    sandbox.output("echo guess > c.txt; touch extra")
    (baseline,) = home.glob("*/baseline")
    baseline.write_bytes(baseline.read_bytes()[:100])
    assert sandbox.output("cat c.txt; ls") == "three\nbuild\nc.txt\nnotes.txt\nsrc\n"
