"""Inputs that are not plain files of the project: other processes, bytecode, shared memory and caches."""

import os
import shutil
import subprocess
import sys

import pytest

from specproxy_sandbox.backend_choice import choose
from specproxy_sandbox.backends.interface import Confinement
from specproxy_sandbox.errors import RunRefused, Unusable
from specproxy_sandbox.view import measure, status_of
from tests.sandbox.loop import TOOLS
from tests.sandbox.projects import Sandbox, only, python, sh, tree, working_backend
from tests.support.programs import missing

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="runs are observed only on Linux")
PYTHON = os.path.realpath(sys.executable)


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, monkeypatch):
    return working_backend(request.param, monkeypatch)


@pytest.mark.parametrize(
    "code",
    [
        "os.listdir('/proc')",
        "os.path.exists('/proc/{pid}')",
        "open('/proc/{pid}/cmdline')",
        "open('/proc/net/tcp')",
        "open('/proc/locks')",
        "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 4)",
    ],
)
def test_a_run_that_looks_at_other_processes_is_not_served(sandbox, workspace, code):
    with pytest.raises(RunRefused, match="other processes"):
        sandbox.output(python(workspace, f"import os, socket; {code.format(pid=os.getpid())}"))


def test_a_run_may_read_its_own_entries_and_the_hardware(sandbox):
    script = (
        "sleep 9 & cat /proc/$!/stat /proc/$$/status /proc/self/mounts /proc/meminfo /proc/sys/vm/swappiness"
    )
    with sandbox.ahead(f"{script} /sys/devices/system/cpu/online && kill $!") as (run, outcome):
        assert (outcome.status, run.why_stale()) == (0, None)


def test_a_run_may_list_processes_to_find_its_own_children(sandbox):
    if not shutil.which("pgrep"):
        pytest.skip("pgrep is not installed")
    assert sandbox.output("sleep 9 & pgrep -P $$ | grep -cx $!; kill $!") == "1\n"
    for line in ("pgrep sleep", "pgrep -P 1"):
        with pytest.raises(RunRefused, match="other processes"):
            sandbox.output(line)


def test_a_setting_of_the_kernel_is_compared_by_its_content():
    path = "/proc/sys/kernel/random/uuid"
    assert measure("stamp", path, status_of(path)) != measure("stamp", path, status_of(path))


def compile_as(workspace, old, new):
    """Leave bytecode of `old` beside the source `new`, both with the same time."""
    for text in (old, new):
        (workspace / "lib.py").write_text(f"STATE = '{text}'\n")
        os.utime(workspace / "lib.py", (1e9, 1e9))
        if text == old:
            sh(workspace, f"{PYTHON} -S -c 'import lib'")


@pytest.mark.parametrize("place", [".", "../library"])
def test_removing_bytecode_that_a_run_loaded_makes_it_stale(sandbox, workspace, place):
    (workspace / place).mkdir(exist_ok=True)
    compile_as(workspace / place, "buggy", "fixed")
    with sandbox.ahead(f"cd {place}; {PYTHON} -S -c 'import lib; print(lib.STATE)'") as (run, outcome):
        assert (outcome.stdout, not run.why_stale()) == (b"buggy\n", True)
        next((workspace / place / "__pycache__").iterdir()).unlink()
        assert run.why_stale()


@pytest.mark.parametrize("has_bytecode", [True, False])
def test_bytecode_that_both_runs_make_spoils_neither(sandbox, workspace, has_bytecode):
    compile_as(workspace, "old", "newer")
    if not has_bytecode:
        shutil.rmtree(workspace / "__pycache__")
    with sandbox.ahead(script := f"{PYTHON} -S -c 'import lib; print(lib.STATE)'") as (run, outcome):
        sh(workspace, script)
        run.promote()
    assert outcome.stdout == sh(workspace, script).stdout == b"newer\n"


def test_a_run_may_share_memory_only_with_itself(sandbox, workspace):
    own = "import multiprocessing as m; m.Lock(); m.Array('i', 9); print('made')"
    assert sandbox.promoted(python(workspace, own)).stdout == b"made\n"
    name = f"/dev/shm/psm_specproxy{os.getpid()}"
    with sandbox.ahead(f"test -e {name}") as (run, _), open(name, "w"):
        try:
            assert name in run.why_stale()
        finally:
            os.unlink(name)


@pytest.mark.integration
def test_a_report_that_names_a_tmp_path_is_not_served(sandbox, workspace):
    if not (TOOLS / "pytest").exists():
        missing("tests/install/sandbox")
    (workspace / "test_it.py").write_text("def test_it(tmp_path): print(tmp_path)\n")
    with pytest.raises(Unusable, match=r"pytest-\d+/test_it0"):
        sandbox.output(f"{TOOLS}/pytest -qs", env={"PATH": f"{TOOLS}:/bin"})


def test_jests_cache_is_an_input(sandbox, tmp_path):
    sh(tmp_path, "mkdir -p tmp/jest_0; echo stale > tmp/jest_0/entry")
    script = "cd $TMPDIR/jest_0; cat entry; echo 1 > other"
    with sandbox.ahead(script, env={"TMPDIR": f"{tmp_path}/tmp"}) as (run, outcome):
        assert (outcome.stdout, not run.why_stale()) == (b"stale\n", True)
        shutil.rmtree(tmp_path / "tmp/jest_0")
        assert run.why_stale()


@pytest.mark.parametrize(("title", "is_fresh"), [("npm test", True), ("ls", False)])
def test_npms_logs_count_for_any_program_but_npm(sandbox, tmp_path, title, is_fresh):
    sh(tmp_path, "mkdir -p user/.npm/_logs")
    script = f"""bash -c 'exec -a "{title}" ls ${{npm_config_cache:-~/.npm}}/_logs'"""
    with sandbox.ahead(script, env={"HOME": f"{tmp_path}/user"}) as (run, outcome):
        sh(tmp_path, "touch user/.npm/_logs/2026-debug-0.log")
        assert (outcome.status, not run.why_stale()) == (0, is_fresh)


@pytest.mark.parametrize(
    ("backend", "overlays"),
    [("bubblewrap", True), ("bubblewrap", False), ("landlock", False)],
    indirect=["backend"],
)
def test_only_a_served_run_adds_its_entries_to_the_real_cache(backend, home, workspace, tmp_path, overlays):
    backend = choose(backend.name, Confinement())
    if not overlays:
        backend._overlays = lambda caches: False
    (cache := tmp_path / "user/.cache").mkdir(parents=True)
    entry, log = f"go-build/aa/{'a' * 64}-d", "_logs/1-debug-0.log"
    script = f"cd ${{XDG_CACHE_HOME:-~/.cache}}; mkdir -p go-build/aa _logs; echo 1 | tee {entry} {log} other"
    sandbox, env = Sandbox(backend, home, workspace), {"HOME": f"{tmp_path}/user"}
    sandbox.output(script, env=env)
    assert tree(cache) == {}
    with sandbox.ahead(script, env=env) as (run, _):
        run.promote()
    carried = {path: content for path, (_, content) in tree(cache).items() if content}
    assert carried == dict.fromkeys([log] if backend.relocates else [entry, log], b"1\n")
    assert run.loses_cache == backend.relocates


@only("bubblewrap")
@pytest.mark.parametrize(("script", "is_fresh"), [("vitest run", True), ("vitest run --bail 1", False)])
def test_vitests_notes_are_merged_unless_the_order_of_tests_matters(sandbox, workspace, script, is_fresh):
    notes = workspace / "node_modules/.vite/vitest/da39/results.json"
    sh(workspace, f"mkdir -p {notes.parent} node_modules/vitest/dist; touch node_modules/vitest/dist/cli.js")
    (workspace / "package.json").write_text(f'{{"scripts": {{"test": "{script}"}}}}')
    notes.write_text('{"results":[["a",1],["b",1]]}')
    read = f"cat package.json node_modules/vitest/dist/cli.js {notes}"
    with sandbox.ahead(f"""{read}; echo '{{"results":[["a",2],["b",1]]}}' > {notes}""") as (run, _):
        notes.write_text('{"results":[["a",1],["b",3]]}')
        assert (not run.why_stale()) == is_fresh
        if is_fresh:
            run.promote()
            assert notes.read_text() == '{"results":[["a",2],["b",3]]}'


@only("landlock")
@pytest.mark.parametrize(
    ("script", "differs"),
    [
        ("pwd | gzip -n > build/out", True),
        ("pwd | base64 -w0 > build/out", True),
        ("cat c.txt | gzip -n > build/out", False),
        ("(pwd; date +%N; seq 99 | base64) > build/out", False),
    ],
)
def test_probation_compares_files_that_could_hide_the_forks_path(sandbox, workspace, script, differs):
    with sandbox.ahead(script) as (run, _):
        sh(workspace, script)
        assert run.encoded == [f"{workspace}/build/out"]
        assert bool(run.differing_contents()) == differs


@only("landlock")
@pytest.mark.parametrize("target", ["out", "/dev/stdout"])
def test_the_forks_path_in_another_spelling_is_never_served(sandbox, target):
    with pytest.raises(RunRefused, match="in another spelling"):
        sandbox.output(f"pwd | sed s,/,%2F,g > {target}")


def links_around(home, workspace):
    found = subprocess.run(["find", home, "-type", "l"], capture_output=True, text=True).stdout.split("\n")
    return [link for link in found if link and f"{workspace}/" not in link]


@only("landlock")
def test_a_fork_stands_among_symlinks_only_while_a_command_runs(sandbox, home, workspace):
    (workspace.parent / "neighbour").write_text("there")
    with sandbox.levelled():
        assert links_around(home, workspace) == []
    with sandbox.ahead("cat ../neighbour") as (_, outcome):
        assert (outcome.stdout, links_around(home, workspace)) == (b"there", [])
    with pytest.raises(RunRefused):
        sandbox.output("echo > ../neighbour")
    assert links_around(home, workspace) == []
