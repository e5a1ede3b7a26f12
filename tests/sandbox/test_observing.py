"""What an observed run depends on, and what ends it."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile

import pytest

from specproxy_sandbox.backend_choice import choose
from specproxy_sandbox.backends.interface import Confinement
from specproxy_sandbox.errors import RunRefused, Stale
from specproxy_sandbox.observing import harmless
from tests.sandbox.loop import TOOLS
from tests.sandbox.projects import Sandbox, every_trace, only, python, sh, working_backend
from tests.support.programs import ROOT, missing

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="runs are observed only on Linux")
fcntl = pytest.importorskip("fcntl")


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request, monkeypatch):
    """An observed `worktree` is `landlock` without the kernel's rules."""
    return working_backend(request.param, monkeypatch)


AROUND = """mkdir -p lib/deep other; echo 1 > lib/rate; echo 2 > other/rate; echo 3 > lib/deep/file
ln -s lib hop; ln -s hop/rate chain; ln -s ../chain project/link; ln -s src project/inner
printf '#!/bin/sh\\necho 1' > lib/tool
printf "#!$PWD/lib/tool" > project/script; chmod +x lib/tool project/script"""


@pytest.mark.parametrize(
    ("script", "edit", "named"),
    [
        ("cat c.txt", "cp -p c.txt ../saved; echo THREE > c.txt; touch -r ../saved c.txt", "c.txt"),
        ("cat build/out.txt", "rm -r build", "build"),
        ("test -e src/new", "touch src/new", "src/new"),
        ("test -e no/such/file", "mkdir -p no/such", "no"),
        ("ls src", "touch src/new", "src/new"),
        ("ls", "rmdir empty || mkdir empty", "empty"),
        ("test -x c.txt", "chmod +x c.txt", "c.txt"),
        ("test c.txt -nt notes.txt", "touch c.txt", "c.txt"),
        ("find src -maxdepth 0 -newer c.txt", "touch src", "src"),
        ("cd src; cat < ./a.txt", "echo new > src/a.txt", "src/a.txt"),
        ("cat /proc/self/cwd/c.txt", "echo new > c.txt", "c.txt"),
        ("cat inner/a.txt", "ln -sfn build inner", "inner"),
        ("mv src away; cat away/a.txt; mv away src", "echo new > src/a.txt", "src/a.txt"),
        ("echo more >> notes.txt", "echo mine >> notes.txt", "notes.txt"),
        ("git log --oneline", "git commit -qm next", "refs/heads/main"),
        ("cat ../lib/rate", "echo 2 > ../lib/rate", "lib/rate"),
        ("cat $AROUND/lib/deep/file", "rm ../lib/deep/file", "lib/deep/file"),
        ("test -e ../lib/flag", "touch ../lib/flag", "lib/flag"),
        ("test -e ../flag", "touch ../flag", "flag"),
        ("ls ../lib", "touch ../lib/new", "lib"),
        ("cat link", "echo 2 > ../lib/rate", "lib/rate"),
        ("cat link", "ln -sfn other ../hop", "hop"),
        ("./script", "echo 'echo 2' >> ../lib/tool", "lib/tool"),
    ],
)
def test_a_run_is_stale_once_anything_that_it_looked_at_changes(sandbox, workspace, script, edit, named):
    sh(workspace.parent, AROUND)
    env = {"AROUND": str(workspace.parent)}
    with sandbox.ahead(f"touch result; {script}", env=env) as (run, outcome):
        assert "No such" not in outcome.stderr.decode()
        sh(workspace, "echo new > .gitignore; echo new > ../other/rate")
        assert run.why_stale() is None
        sh(workspace, edit)
        before = every_trace(workspace)
        with pytest.raises(Stale, match=f"/{named} changed"):
            run.promote()
    assert every_trace(workspace) == before


@pytest.mark.integration
@pytest.mark.parametrize(("test", "served"), [("pass", True), ("os.path.getsize('app.log')", False)])
def test_pytest_walking_past_a_growing_log_does_not_depend_on_it(sandbox, workspace, test, served):
    if not (TOOLS / "pytest").exists():
        missing("tests/install/sandbox")
    (workspace / "test_it.py").write_text(f"import os\ndef test_it(tmp_path): {test}\n")
    (workspace / "app.log").write_text("started\n")
    with sandbox.ahead(f"{TOOLS}/pytest -q", env={"PATH": f"{TOOLS}:/bin"}) as (run, outcome):
        sh(workspace, "echo more >> app.log; echo more >> notes.txt")
        assert (outcome.status, not run.why_stale()) == (0, served)


@pytest.mark.integration
def test_make_runs_again_after_a_touch(sandbox, workspace):
    if not shutil.which("make"):
        missing("make")
    (workspace / "Makefile").write_text("out: c.txt\n\tcp c.txt out\n")
    assert sandbox.promoted("make").stdout == b"cp c.txt out\n"
    with sandbox.ahead("make") as (run, outcome):
        assert (b"up to date" in outcome.stdout, not run.why_stale()) == (True, True)
        sh(workspace, "touch c.txt")
        assert run.why_stale() == f"{workspace}/c.txt changed after the fork"


def test_a_run_in_flight_is_stale_for_what_the_last_one_read(sandbox, workspace):
    with sandbox.levelled("cat c.txt") as run:
        sh(workspace, "echo new > notes.txt")
        assert run.why_stale()
    sandbox.output("cat c.txt")
    with sandbox.levelled("cat c.txt") as run:
        sh(workspace, "echo newer > notes.txt")
        assert not run.why_stale()
        sh(workspace, "echo new > c.txt")
        assert run.why_stale()


@pytest.mark.parametrize(
    "script",
    [
        "echo x > ../lib/rate",
        "echo x > link",
        "rm -f ../lib/rate",
        "chmod 600 ../lib/rate",
        "mv c.txt ../lib/rate",
        "ln ../lib/rate mine",
        "flock ../lib/rate true",
    ],
)
def test_a_run_is_ended_before_it_changes_or_locks_anything_outside(sandbox, workspace, script):
    sh(workspace.parent, AROUND)
    before = every_trace(workspace.parent / "lib")
    with pytest.raises(RunRefused, match=f"{workspace.parent}/lib/rate"):
        sandbox.output(f"{script} 2> /dev/null; sleep 100")
    assert every_trace(workspace.parent / "lib") == before


@only("landlock")
def test_the_kernel_blocks_a_write_that_the_tracer_lets_pass(sandbox):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        assert sandbox.output(f"mkdir {folder}/__pycache__ 2> /dev/null || echo blocked") == "blocked\n"


@only("landlock")
@pytest.mark.parametrize("served", [True, False])
def test_a_run_that_ignores_tmpdir_keeps_its_random_names_only_if_it_is_served(sandbox, served):
    with sandbox.ahead("d=$(mktemp -d -p /tmp); touch $d/file; echo $d") as (run, outcome):
        if served:
            run.promote()
    folder = outcome.stdout.decode().strip()
    assert os.path.exists(f"{folder}/file") == served
    shutil.rmtree(folder, ignore_errors=True)
    with pytest.raises(RunRefused, match=f"writes {folder}"):
        sandbox.output(f"mkdir {folder}")


@only("landlock", "worktree")
@pytest.mark.parametrize("action", ["cat", "touch"])
def test_a_relocated_run_cannot_reach_the_real_workspace(sandbox, workspace, action):
    (workspace.parent / "settings").write_text(f"{workspace}/c.txt")
    with pytest.raises(RunRefused, match=f"left its fork .*{workspace}/c.txt"):
        sandbox.output(f"{action} $(cat ../settings)")


@only("landlock")
def test_a_neighbour_that_becomes_part_of_the_fork_is_copied_and_not_written_through(sandbox, workspace):
    sh(workspace, "mkdir -p ../elsewhere")
    sandbox.output("true")
    sh(workspace, "git init -q --separate-git-dir ../elsewhere/git")
    before = every_trace(workspace.parent / "elsewhere")
    assert sandbox.output("git log --format=%s") == "first\n"
    assert every_trace(workspace.parent / "elsewhere") == before


@only("bubblewrap")
def test_a_hidden_file_is_named_and_shown_to_the_next_run(sandbox, tmp_path_factory):
    if not str(hidden := tmp_path_factory.mktemp("hidden")).startswith("/tmp/"):
        pytest.skip("only /tmp is hidden")
    (hidden / "data").write_text("data")
    script = {"script": 'cat "$DATA" || echo skipped', "env": {"DATA": f"{hidden}/data"}}
    with pytest.raises(RunRefused, match=f"{hidden}, which the sandbox hides"):
        sandbox.output(**script)
    assert sandbox.output(**script) == "data"


def test_a_program_is_found_through_symlinks_in_the_temporary_folder(sandbox, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    sh(
        tools,
        "mkdir -p v1/bin; ln -s v1 hop; ln -s hop latest; echo 'echo hi' > v1/bin/hi; chmod +x v1/bin/hi",
    )
    assert sandbox.output("hi", env={"PATH": f"{tools}/latest/bin:/usr/bin:/bin"}) == "hi\n"


@pytest.fixture
def addresses(tmp_path, workspace):
    """A service on each kind of socket: its address from the workspace, and its listener."""
    places = {
        "port": ("127.0.0.1", 0),
        "file": "s",
        "in the workspace": "project/s",
        "abstract": f"\0{tmp_path}",
    }
    listeners = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        for kind, address in places.items():
            listeners[kind] = socket.socket(socket.AF_INET if kind == "port" else socket.AF_UNIX)
            listeners[kind].bind(address)
            listeners[kind].listen()
            listeners[kind].setblocking(False)
    yield (
        {**places, "port": listeners["port"].getsockname(), "file": "../s", "in the workspace": "s"},
        listeners,
    )
    for listener in listeners.values():
        listener.close()


def connecting(workspace, address):
    family = "" if isinstance(address, tuple) else "socket.AF_UNIX"
    return python(workspace, f"import socket; print(socket.socket({family}).connect_ex({address!r}) == 0)")


@pytest.mark.parametrize("kind", ["port", "file", "in the workspace", "abstract"])
def test_a_run_that_tries_a_service_is_ended_and_the_service_named(sandbox, workspace, addresses, kind):
    address, listener = (each[kind] for each in addresses)
    named = f"port {address[1]}" if kind == "port" else "@" if kind == "abstract" else r"/s\b"
    with pytest.raises(RunRefused, match=named):
        sandbox.output(connecting(workspace, address))
    with pytest.raises(BlockingIOError):
        listener.accept()


@pytest.mark.parametrize("kind", ["port", "file"])
def test_a_run_that_found_no_service_is_stale_once_one_starts(sandbox, workspace, kind, monkeypatch):
    monkeypatch.chdir(workspace)
    with socket.socket(socket.AF_INET if kind == "port" else socket.AF_UNIX) as service:
        if kind == "port":
            service.bind(("127.0.0.1", 0))
        address = service.getsockname() or "../s"
        with sandbox.ahead(connecting(workspace, address)) as (run, outcome):
            assert (outcome.stdout, not run.why_stale()) == (b"False\n", True)
            if kind == "file":
                service.bind(address)
            service.listen()
            assert run.why_stale()


def test_a_run_that_may_use_the_network_says_what_it_reached(backend, home, workspace, addresses):
    address = addresses[0]["port"]
    sandbox = Sandbox(choose(backend.name, Confinement(network=True)), home, workspace)
    with sandbox.ahead("true") as (run, _):
        assert run.unseen_state is None
    with sandbox.ahead(connecting(workspace, address)) as (run, outcome):
        assert (outcome.stdout, run.unseen_state) == (b"True\n", f"127.0.0.1 port {address[1]}")


def test_a_run_may_talk_to_servers_of_its_own(sandbox, workspace):
    code = """import os, tempfile
from socket import *
with create_server(('127.0.0.1', 0)) as own: address = own.getsockname()
with create_server(address) as own, create_connection(address): print(1)
with tempfile.TemporaryDirectory() as folder, create_server(folder + '/s', family=AF_UNIX):
    socket(AF_UNIX).connect(folder + '/s')"""
    assert sandbox.promoted(python(workspace, code)).stdout == b"1\n"


def test_a_run_never_holds_a_fixed_port_of_the_machine(sandbox, workspace):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    script = python(workspace, f"import socket; socket.create_server({address!r})")
    if sandbox.backend.relocates:
        with pytest.raises(RunRefused, match=f"listens on port {address[1]}"):
            sandbox.output(script)
        return
    with sandbox.ahead(script) as (run, _):
        assert not run.why_stale()
        with socket.create_server(address):
            assert f"port {address[1]}" in run.why_stale()


def test_a_run_is_stale_while_another_process_holds_a_lock_that_it_took(sandbox, workspace):
    with sandbox.ahead("flock -n c.txt true") as (run, _), open(workspace / "c.txt") as file:
        assert not run.why_stale()
        fcntl.flock(file, fcntl.LOCK_EX)
        assert run.why_stale() == f"another process has locked {workspace}/c.txt"


def test_a_run_signals_only_its_own_processes(sandbox):
    assert sandbox.output("sleep 100 & kill $!; wait; echo done") == "done\n"
    with subprocess.Popen(["sleep", "100"]) as other:
        try:
            with pytest.raises(RunRefused, match=f"signals process {other.pid}"):
                sandbox.output(f"kill {other.pid}")
            assert other.poll() is None
        finally:
            other.kill()


def test_signals_and_threads_work_as_they_do_directly(sandbox, workspace):
    code = """import os, signal, subprocess, threading
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
threads = [threading.Thread(target=lambda: [os.stat('c.txt') for _ in range(200)]) for _ in range(4)]
[thread.start() for thread in threads]; [os.stat('c.txt') for _ in range(500)]
[thread.join() for thread in threads]
signal.setitimer(signal.ITIMER_REAL, 0)
child = subprocess.Popen(['sleep', '100'])
child.send_signal(signal.SIGSTOP); print(os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1]))
child.send_signal(signal.SIGCONT); child.terminate(); print(child.wait())"""
    outcome = sandbox.promoted(python(workspace, code))
    assert (outcome.stdout, outcome.stderr) == (b"True\n-15\n", b"")


def test_a_debugger_in_the_run_is_named(sandbox, workspace):
    with pytest.raises(RunRefused, match="calls ptrace"):
        sandbox.output(python(workspace, "import ctypes; ctypes.CDLL(None).ptrace(0, 0, 0, 0)"))


@pytest.mark.parametrize(
    ("backend", "overlays"),
    [("bubblewrap", True), ("bubblewrap", False), ("landlock", False)],
    indirect=["backend"],
)
def test_a_run_has_its_own_copy_of_the_caches(backend, home, workspace, tmp_path, overlays):
    backend = choose(backend.name, Confinement(writable=[f"{tmp_path}/user/.cache/tool"]))
    if not overlays:
        backend._overlays = lambda caches: False
    sh(tmp_path, "mkdir -p user/.cache/tool; cd user/.cache/tool; echo 1 > count; touch lock gone")
    before = every_trace(tmp_path / "user")
    sandbox = Sandbox(backend, home, workspace)
    script = "cd ${XDG_CACHE_HOME:-~/.cache}/tool; echo 2 >> count; rm gone; flock -n lock cat count; ls; pwd"
    with open(tmp_path / "user/.cache/tool/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for _ in range(2):
            outcome = sandbox.promoted(script, env={"HOME": f"{tmp_path}/user"})
            assert outcome.stdout.decode().split() == [
                "1",
                "2",
                "count",
                "lock",
                f"{tmp_path}/user/.cache/tool",
            ]
    assert every_trace(tmp_path / "user") == before


def test_a_run_that_read_a_cache_is_stale_when_that_changes(sandbox, tmp_path):
    sh(tmp_path, "mkdir -p user/.cache; echo 1 > user/.cache/data")
    with sandbox.ahead("cat ${XDG_CACHE_HOME:-~/.cache}/data", env={"HOME": f"{tmp_path}/user"}) as (run, _):
        assert not run.why_stale()
        sh(tmp_path, "echo 22 > user/.cache/data")
        assert "user/.cache/data changed" in run.why_stale()


@only("bubblewrap")
def test_a_move_that_fails_only_across_the_sandboxs_mounts_is_not_served(sandbox, workspace):
    assert sandbox.promoted("f=$(mktemp); echo 1 > $f; mv $f moved").status == 0
    code = """import os, tempfile
try: os.rename(name := tempfile.mkstemp()[1], 'new')
except OSError: os.unlink(name)"""
    if os.stat("/tmp").st_dev == os.stat(workspace).st_dev:
        with pytest.raises(RunRefused, match=f"{workspace}/new, across"):
            sandbox.output(python(workspace, code))


def test_whatever_a_discarded_run_did_is_undone_without_a_scan_of_the_fork(sandbox, workspace):
    look = "find . -name .git -prune -o -printf '%p %m %y %n %l\\n' | sort; cat src/* c.txt"
    mess = """mv src lib; mkdir -p src/a.txt/x; ln c.txt hard; echo 1 >> hard
    rm -r build; ln -s lib build; chmod 0 lib"""
    with pytest.raises(RunRefused, match="cannot use"):
        sandbox.output(mess)
    assert sandbox.output(look) == sh(workspace, look).stdout.decode()


def test_a_users_files_with_similar_names_do_count():
    assert not any(map(harmless.is_harmless, ["/src/go/telemetry/a.go", "/dev/shm/data", "/process/a"]))
    assert not any(map(harmless.is_throwaway, ["jest_report.xml", "tsx-output", "pytest-output/a"]))


def test_the_docs_list_every_access_that_does_not_count():
    manual = (ROOT / "docs/reference/sandboxes.md").read_text()
    tables = [table for name, table in vars(harmless).items() if name.isupper() and isinstance(table, dict)]
    reasons = [reason for table in tables for reason in table.values()]
    assert [reason for reason in reasons if reason not in manual] == []
