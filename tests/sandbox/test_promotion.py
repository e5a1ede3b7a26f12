import errno
import hashlib
import itertools
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from specproxy_sandbox import steps
from specproxy_sandbox.changes import collect_changes
from specproxy_sandbox.errors import RunRefused
from specproxy_sandbox.journal import STAGING, Journal, recover
from tests.sandbox.killing import kill_before_change
from tests.sandbox.projects import Sandbox, only, repository, sh, tree

EVERY_KIND = """set -e
echo changed > src/a.txt; rm src/b.txt; chmod 755 notes.txt; chmod 750 src; ln -s src/a.txt link
rm c.txt; mkdir -p c.txt/empty; echo new > c.txt/new; rm -r build; echo file > build"""


@pytest.fixture
def directly(tmp_path):
    twin = repository(tmp_path / "twin")
    sh(twin, EVERY_KIND)
    return tree(twin)


def test_promotion_leaves_the_tree_that_a_direct_run_leaves(sandbox, workspace, directly):
    sandbox.promoted(EVERY_KIND)
    assert tree(workspace) == directly


def killed_at(number, work):
    """Do `work` in a child that is killed before its nth call to the file system. Returns whether it was."""
    if child := os.fork():
        status = os.waitpid(child, 0)[1]
        assert status in (0, signal.SIGKILL)
        return bool(status)
    try:
        kill_before_change(number)
        work()
        os._exit(0)
    finally:
        os._exit(1)


@only("worktree")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("user_edits", [False, True])
@pytest.mark.integration
def test_a_kill_at_any_step_leaves_all_or_nothing_and_later_edits_stay(
    backend, home, tmp_path, directly, user_edits
):
    ends = []
    for number in itertools.count():
        workspace = tmp_path / f"project{number}"
        sh(tmp_path, f"mkdir {workspace}; cd {workspace}; mkdir src build; echo build > .gitignore")
        sh(workspace, "touch src/a.txt src/b.txt c.txt build/out.txt; echo untracked > notes.txt")
        before, after = tree(workspace), dict(directly)
        with Sandbox(backend, home, workspace).levelled() as run:
            sh(f"{run.fork.prefix}{workspace}", EVERY_KIND)
            run.changes = collect_changes(run.fork)
            killed = killed_at(number, run.promote)
        if user_edits:
            sh(workspace, "echo mine | tee src/a.txt src/b.txt > src/own.txt")
            for expected, name in itertools.product([before, after], ["a", "b", "own"]):
                expected[f"src/{name}.txt"] = ("-rw-r--r--", b"mine\n")
        # The recovery is killed too, a little later each time.
        attempts = itertools.count(number % 7, step=7)
        while killed_at(next(attempts), lambda: recover(home)):
            pass
        ends.append([before, after].index(tree(workspace)))
        assert not list(home.glob("journals/*.json"))
        if not killed:
            break
    assert ends == sorted(ends)
    assert ends.count(0) > 25
    assert ends.count(1) > 5


@only("worktree")
@pytest.mark.parametrize("failing_step", [0, 4, 9])
def test_a_promotion_that_fails_half_way_is_undone(sandbox, workspace, monkeypatch, failing_step):
    before, apply, numbers = tree(workspace), steps.apply, itertools.count()

    def full_disk(*arguments):
        if next(numbers) == failing_step:
            raise OSError(errno.ENOSPC, "No space left on device")
        apply(*arguments)

    monkeypatch.setattr(steps, "apply", full_disk)
    with pytest.raises(RunRefused, match="No space left"):
        sandbox.promoted(EVERY_KIND)
    assert tree(workspace) == before


@only("worktree")
@pytest.mark.parametrize("edit", ["echo mine > src/a.txt", "mv src ../outside; ln -s ../outside src"])
def test_a_change_made_after_the_check_is_neither_overwritten_nor_followed(
    sandbox, workspace, monkeypatch, edit
):
    apply, expected = steps.apply, []

    def edit_first(*arguments):
        if not expected:
            sh(workspace, edit)
            expected.append(tree(workspace.parent, without=(".git", STAGING, "forks")))
        apply(*arguments)

    monkeypatch.setattr(steps, "apply", edit_first)
    with pytest.raises(RunRefused):
        sandbox.promoted("echo run | tee c.txt src/a.txt src/new.txt")
    assert [tree(workspace.parent, without=(".git", "forks"))] == expected


@only("worktree")
def test_of_two_proxies_that_promote_at_once_one_is_refused(backend, workspace, tmp_path):
    both_ready = threading.Barrier(2)

    def proxy(name):
        script = f"ls; for n in $(seq 50); do echo {name} > {name}$n; done"
        with Sandbox(backend, tmp_path / name, workspace).ahead(script) as (run, _):
            both_ready.wait()
            run.promote()

    with ThreadPoolExecutor() as threads:
        errors = [job.exception() for job in [threads.submit(proxy, name) for name in ("x", "y")]]
    assert sorted(isinstance(error, RunRefused) for error in errors) == [False, True]
    assert sorted(len(list(workspace.glob(f"{name}*"))) for name in ("x", "y")) == [0, 50]


@only("worktree")
def test_a_staging_folder_that_is_not_ours_is_left_alone(sandbox, workspace):
    sh(workspace, f"mkdir {STAGING}; touch {STAGING}/0.old")
    with pytest.raises(RunRefused, match="another state folder"):
        sandbox.promoted("touch new")
    assert (workspace / STAGING / "0.old").exists()


@only("worktree")
@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("git add notes.txt", "git's own state"),
        ("git tag v1", "git's own state"),
        ("touch ../beside", "outside the workspace"),
        ("mkfifo pipe", "socket, pipe or device"),
        ("echo more >> hard", "hard links"),
        (r'printf "\0$PWD" > binary', "holds the fork's path"),
    ],
)
def test_what_cannot_be_promoted_is_refused_whole(sandbox, workspace, script, reason):
    os.link(workspace / "c.txt", workspace / "hard")
    before = tree(workspace, without=())
    with pytest.raises(RunRefused, match=reason):
        sandbox.promoted(f"touch also; {script}")
    assert tree(workspace, without=()) == before
    assert sandbox.output("ls . ..") == sh(workspace, "ls . ..").stdout.decode()


EVERY_BACKEND = only("bubblewrap", "bubblewrap-unobserved", "landlock")


@EVERY_BACKEND
def test_a_file_that_someone_has_open_is_not_replaced_under_them(sandbox, workspace):
    with open(workspace / "c.txt", "a"), pytest.raises(RunRefused, match=f"has {workspace}/c.txt open"):
        sandbox.promoted("echo more >> c.txt")
    sandbox.promoted("echo more >> c.txt")
    assert (workspace / "c.txt").read_text() == "three\nmore\n"


@pytest.mark.parametrize(
    ("script", "served"),
    [("rm c.txt; echo new > c.txt", True), ("echo new > n; mv n c.txt", True), ("mv c.txt c.old", False)],
)
def test_an_open_file_may_be_replaced_where_a_direct_run_would_replace_it(sandbox, workspace, script, served):
    with (
        open(workspace / "c.txt") as held,
        nullcontext() if served else pytest.raises(RunRefused, match="open"),
    ):
        sandbox.promoted(script)
        assert (held.read(), (workspace / "c.txt").read_text()) == ("three\n", "new\n")


def test_hard_links_are_made_and_removed_as_in_a_direct_run(sandbox, workspace):
    sandbox.promoted("echo new > one; ln one two; ln c.txt three")
    assert (workspace / "one").samefile(workspace / "two")
    assert (workspace / "c.txt").samefile(workspace / "three")
    sandbox.promoted("rm one two three; echo other > three")
    assert sh(workspace, "cat c.txt three one", check=False).stdout == b"three\nother\n"


@EVERY_BACKEND
def test_a_sparse_file_stays_sparse(sandbox, workspace):
    sandbox.promoted("truncate -s 50M big; echo end >> big")
    sandbox.promoted("echo more >> big")
    assert (workspace / "big").read_bytes() == bytes(50 * 2**20) + b"end\nmore\n"
    assert (workspace / "big").stat().st_blocks < 1000


@EVERY_BACKEND
def test_output_in_the_temporary_folder_is_carried_over_or_the_run_is_refused(sandbox, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    script = 'mkdir -p "$TMPDIR/report/a"; echo $TMPDIR | tee "$TMPDIR/report/a/index"'
    with sandbox.ahead(script, env={"TMPDIR": str(temporary)}) as (run, outcome):
        assert os.listdir(temporary) == []
        run.promote()
    assert outcome.stdout == (temporary / "report/a/index").read_bytes() == f"{temporary}\n".encode()
    with pytest.raises(RunRefused, match=f"{temporary}/report"):
        sandbox.promoted(script, env={"TMPDIR": str(temporary)})


def test_a_stale_run_leaves_nothing_in_the_temporary_folder(sandbox, workspace, tmp_path_factory):
    temporary = tmp_path_factory.mktemp("temporary")
    with sandbox.ahead('cp c.txt "$TMPDIR"', env={"TMPDIR": str(temporary)}) as (run, _):
        sh(workspace, "echo new > c.txt")
        with pytest.raises(RunRefused):
            run.promote()
    assert os.listdir(temporary) == []


@pytest.mark.parametrize(
    ("real", "differing"),
    [
        ("touch report-22.xml build/s-b2c server.log", []),
        ("touch build/s-b2c", ["report-1.xml"]),
        ("touch report-2.xml; echo new > c.txt", ["c.txt"]),
    ],
)
def test_probation_passes_over_build_products_numbers_and_others_files(sandbox, workspace, real, differing):
    with sandbox.ahead("cat c.txt; touch report-1.xml build/s-xyz") as (run, _):
        sh(workspace, real)
        assert run.differing_paths() == [f"{workspace}/{name}" for name in differing]


@only("worktree")
def test_a_damaged_journal_is_reported_and_the_replaced_files_are_kept(sandbox, workspace, home, caplog):
    Journal(home, str(workspace)).begin()
    next(home.glob("journals/*.json")).write_text("")
    recover(home)
    assert "is damaged" in caplog.text
    with pytest.raises(RunRefused, match="is damaged"):
        sandbox.promoted("touch new")
    assert (workspace / STAGING).is_dir()


def test_a_journal_in_the_released_format_is_undone(workspace, home):
    def stamp(path):
        found = path.lstat()
        return [found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]

    before = tree(workspace)
    old = stamp(workspace / "c.txt")
    sh(workspace, f"mkdir {STAGING}; mv c.txt {STAGING}/0.old; echo new > c.txt")
    taken = [["put", "c.txt", old, stamp(workspace / "c.txt")]]
    journal = home / "journals" / f"{hashlib.sha256(bytes(workspace)).hexdigest()[:16]}.json"
    journal.parent.mkdir(parents=True)
    journal.write_text(json.dumps({"workspace": str(workspace), "steps": taken}))
    recover(home)
    assert tree(workspace) == before
    assert not journal.exists()
