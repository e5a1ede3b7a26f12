import os
import select
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from mcp_specproxy.config.sandbox import SandboxConfig
from mcp_specproxy.errors import UserError
from mcp_specproxy.sandboxed.setup import proven_backend
from specproxy_sandbox import capture
from specproxy_sandbox.backend_choice import choose
from specproxy_sandbox.backends.interface import Confinement
from specproxy_sandbox.capture import Outcome, Setting
from specproxy_sandbox.errors import RunRefused
from specproxy_sandbox.process import Process
from tests.sandbox.projects import Sandbox, only, python
from tests.support.programs import ROOT

CONNECT = "import socket, sys; s = socket.socket({family}); print(s.connect_ex({address!r}) == 0)"


def test_output_and_status_are_kept_as_they_are(sandbox):
    script = r"printf 'a\377'; printf b >&2; printf c; umask; exit 3"
    assert sandbox.promoted(script, setting=Setting(umask=0o27)) == Outcome(3, b"a\xffc0027\n", b"b")
    assert sandbox.promoted(script, setting=Setting(merged=True, umask=0)) == Outcome(
        3, b"a\xffbc0000\n", b""
    )


def test_a_command_that_reads_piped_input_is_refused(sandbox):
    assert sandbox.output("echo fine", setting=Setting(piped_input=True)) == "fine\n"
    with pytest.raises(RunRefused, match="standard input"):
        sandbox.output("cat", setting=Setting(piped_input=True))


def test_endless_output_is_refused(sandbox, monkeypatch):
    monkeypatch.setattr(capture, "MAX_OUTPUT_BYTES", 1000)
    with pytest.raises(RunRefused, match="more than 1,000 bytes"):
        sandbox.output("yes")


def test_a_run_that_leaves_a_daemon_is_refused_and_the_daemon_ended(sandbox, workspace):
    with pytest.raises(RunRefused, match="left a process running"):
        sandbox.output(python(workspace, "import os, time\nif not os.fork(): os.setsid(); time.sleep(100)"))
    # The lock on the fork is free only once all its processes have gone.
    with sandbox.levelled() as run:
        assert run.fork.folder.name.endswith("-0")


def test_no_process_outlives_a_killed_proxy(backend, home, workspace):
    proxy_code = f"""
import time
from pathlib import Path
from specproxy_sandbox.backend_choice import choose, Confinement
from specproxy_sandbox.process import Process
from tests.sandbox.projects import Sandbox
sandbox = Sandbox(choose({backend.name!r}, Confinement()), Path({str(home)!r}), {str(workspace)!r})
with sandbox.levelled("setsid sleep 100 & echo started; sleep 100") as run:
    process = Process(run.fork, run.launch, (0, 1, 2))
    time.sleep(100)"""
    with subprocess.Popen([sys.executable, "-c", proxy_code], cwd=ROOT, stdout=subprocess.PIPE) as proxy:
        assert proxy.stdout.readline() == b"started\n"
        proxy.kill()
        assert select.select([proxy.stdout], [], [], 30)[0], "a process still holds the pipe"
        assert proxy.stdout.read() == b""


@pytest.mark.skipif(sys.platform != "linux", reason="disk priority is Linux's")
def test_a_run_gives_way_until_it_is_joined(sandbox):
    def priorities(process):
        members = [psutil.Process(pid) for pid in process.members()]
        sessions = [Path(f"/proc/{member.pid}/autogroup") for member in members]
        session_niceness = {session.read_text().split()[-1] for session in sessions if session.exists()}
        return {(member.nice(), member.ionice().ioclass) for member in members}, session_niceness - {"0"}

    reading, writing = os.pipe()
    with sandbox.levelled("sleep 100 & echo; wait") as run, open(reading) as output, open(writing):
        process = Process(run.fork, run.launch, (0, writing, 2))
        output.readline()
        low = priorities(process)
        process.hurry()
        joined = priorities(process)
        process.close()
    assert {disk for _, disk in low[0]} == {psutil.IOPRIO_CLASS_BE}
    assert joined == ({(os.nice(0), psutil.IOPRIO_CLASS_NONE)}, set())


@only("bubblewrap", "bubblewrap-unobserved", "landlock")
def test_a_run_writes_only_the_fork_and_the_listed_folders(backend, home, workspace, tmp_path):
    outside, cache = tmp_path / "outside", tmp_path / "cache"
    outside.mkdir()
    cache.mkdir()
    (workspace / "out").symlink_to(outside)
    sandbox = Sandbox(
        choose(backend.name, Confinement(writable=[str(cache)], observe=backend.observes)), home, workspace
    )
    with pytest.raises(RunRefused, match="/new"):
        sandbox.promoted("touch out/new")
    sandbox.promoted("touch ../cache/entry")
    assert (os.listdir(outside), os.listdir(cache)) == ([], ["entry"])


@only("bubblewrap-unobserved")
def test_bubblewrap_hides_a_socket_even_in_a_folder_that_the_run_can_read(
    backend, home, workspace, tmp_path_factory
):
    folder = tmp_path_factory.mktemp("s")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "s"))
        listener.listen()
        script = python(workspace, CONNECT.format(family="socket.AF_UNIX", address=str(folder / "s")))
        assert (
            Sandbox(choose("worktree", Confinement(observe=False)), home, workspace).output(script)
            == "True\n"
        )
        assert Sandbox(backend, home, workspace, inputs=[str(folder)]).output(script) == "False\n"


@only("bubblewrap-unobserved")
def test_a_run_that_needs_the_network_is_refused_unless_that_is_allowed(sandbox, home, workspace):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        script = python(workspace, CONNECT.format(family="", address=listener.getsockname()))
        with pytest.raises(RunRefused, match="tried to use the network"):
            sandbox.output(script)
        allowed = Sandbox(choose("bubblewrap", Confinement(network=True, observe=False)), home, workspace)
        assert allowed.output(script) == "True\n"


@only("bubblewrap-unobserved")
def test_a_run_may_talk_to_a_server_of_its_own(sandbox, workspace):
    code = """from socket import *
with create_server(('127.0.0.1', 0)) as own, create_connection(own.getsockname()): print(1)"""
    assert sandbox.output(python(workspace, code)) == "1\n"


@pytest.mark.parametrize("name", ["bubblewrap", "docker", "podman"])
def test_a_named_back_end_that_is_missing_is_never_replaced(name, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="on PATH"):
        proven_backend(SandboxConfig(backend=name, image="any"))


@only("bubblewrap")
def test_bubblewrap_is_the_default_where_it_works(backend):
    assert choose("auto", Confinement()).name == "bubblewrap"


@only("bubblewrap-unobserved")
@pytest.mark.parametrize(
    ("script", "env", "named"),
    [
        ("make", {"DATABASE_URL": "postgres://user:secret@db/app"}, r"\$DATABASE_URL has 'postgres://'$"),
        ("curl localhost:8080", {}, "localhost:8080"),
        ("docker compose run tests", {}, "docker"),
    ],
)
def test_an_unobserved_command_that_may_use_a_service_is_not_run(sandbox, script, env, named):
    assert sandbox.output("echo 1", env={"SSH_AUTH_SOCK": "/run/agent.sock", "http_proxy": "localhost:3128"})
    with pytest.raises(RunRefused, match=named), sandbox.levelled(script, env):
        pass
