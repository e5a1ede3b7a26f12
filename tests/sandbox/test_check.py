"""What a run is taken to depend on where nothing observes it."""

import os

import pytest

from specproxy_sandbox.errors import RunRefused, Unavailable
from tests.sandbox.projects import Sandbox, every_trace, only, sh

pytestmark = only("worktree-unobserved")


@pytest.mark.parametrize(
    "edit",
    [
        "cp -p c.txt ../saved; echo THREE > c.txt; touch -r ../saved c.txt",
        "echo more >> build/out.txt",
        "touch src/new",
        "rm notes.txt",
        "mv src lib",
        "mkdir empty",
        "chmod +x c.txt",
        "chmod 700 src",
        "ln -sf src/b.txt link",
        "git add notes.txt",
        "git commit -qm next",
        "git branch other",
    ],
)
def test_any_change_that_could_matter_blocks_promotion(sandbox, workspace, edit):
    (workspace / "link").symlink_to("src/a.txt")
    with sandbox.ahead("touch result") as (run, _):
        assert not run.why_stale()
        sh(workspace, edit)
        before = every_trace(workspace)
        assert run.why_stale()
        with pytest.raises(RunRefused, match="changed after the fork"):
            run.promote()
    assert every_trace(workspace) == before


def test_a_run_outlives_commands_that_only_look(sandbox, workspace):
    os.utime(workspace / "c.txt", (1, 1))
    with sandbox.ahead("git status; touch result") as (run, _):
        index = (workspace / ".git/index").read_bytes()
        sh(workspace, "git status; git diff; cat src/*; touch lock; rm lock")
        assert (workspace / ".git/index").read_bytes() != index
        run.promote()
    assert (workspace / "result").exists()


def test_listed_paths_do_not_block_and_keep_the_users_version(backend, home, workspace):
    sandbox = Sandbox(backend, home, workspace, ignore=["build/", "*.log"])
    with sandbox.ahead("cat build/out.txt; echo run | tee build/out.txt build/new > result") as (
        run,
        outcome,
    ):
        sh(workspace, "echo user > build/out.txt; touch src/server.log")
        run.promote()
    assert outcome.stdout == b"ignored\n"
    assert sh(workspace, "cat build/out.txt build/new result").stdout == b"user\nrun\nrun\n"


def test_a_malformed_ignore_pattern_is_named(backend, home, workspace):
    with pytest.raises(Unavailable, match="malformed"):
        Sandbox(backend, home, workspace, ignore=["!"])


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        ("touch linked/new", "a symlink leads there"),
        ("touch listed/new", "it is listed under inputs"),
        ("echo 2 > settings.ini", "the command names it"),
        ("touch env/bin/tool", "it is on PATH"),
        ("mkdir env/lib/python3.11/site-packages/new-1.0.dist-info", "a package was installed"),
        ("echo 2 > library/package/code.py", "it is installed from its source"),
    ],
)
def test_a_change_outside_the_workspace_blocks_where_the_run_may_read_it(backend, home, workspace, edit, why):
    around = workspace.parent
    sh(
        around,
        """mkdir -p linked listed library/package env/bin env/lib/python3.11/site-packages
        touch settings.ini library/package/code.py; ln -s ../linked project/link
        echo $PWD/library > env/lib/python3.11/site-packages/library.pth""",
    )
    sandbox = Sandbox(backend, home, workspace, inputs=["../listed"])
    with sandbox.ahead(f"cat {around}/settings.ini", env={"PATH": f"{around}/env/bin:/bin"}) as (run, _):
        sh(around, "touch unrelated")
        assert not run.why_stale()
        sh(around, edit)
        assert run.why_stale(), why
        with pytest.raises(RunRefused):
            run.promote()


@pytest.mark.parametrize(("real", "differing"), [("date > result", []), ("touch other", ["other", "result"])])
def test_a_real_run_is_compared_by_the_paths_that_it_changed(sandbox, workspace, real, differing):
    with sandbox.ahead("echo ahead > result") as (run, _):
        sh(workspace, real)
        assert run.differing_paths() == [f"{workspace}/{name}" for name in differing]


@pytest.mark.parametrize(
    "script", ["cd ../other; make", "make -C {around}/other", "make > {around}/other/log"]
)
def test_a_guess_that_names_a_folder_or_output_elsewhere_is_not_run(backend, home, workspace, script):
    (workspace.parent / "other").mkdir()
    script = script.format(around=workspace.parent)
    with (
        pytest.raises(RunRefused, match="outside the workspace"),
        Sandbox(backend, home, workspace).levelled(script),
    ):
        pass
    with Sandbox(backend, home, workspace, inputs=["../other"]).levelled(script + " URL=/api/users") as run:
        assert not run.why_stale()


def test_a_check_made_for_the_real_call_does_not_cover_another_proxys_promotion(sandbox, workspace):
    with sandbox.ahead("touch one") as (one, _), sandbox.ahead("touch other") as (other, _):
        assert not one.why_stale()
        assert not other.why_stale()
        one.promote(just_checked=True)
        with pytest.raises(RunRefused, match="changed after the fork"):
            other.promote(just_checked=True)
