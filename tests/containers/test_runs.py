"""A guess in a container, step by step and with no proxy."""

import os
import subprocess
from contextlib import ExitStack, closing

import pytest

from specproxy_sandbox.backends.interface import Command, Confinement
from specproxy_sandbox.container_server import ContainerRun, ServerContainers
from specproxy_sandbox.containers.backend import Container
from specproxy_sandbox.containers.private_files import PrivateCopy
from specproxy_sandbox.errors import RunRefused, Stale
from specproxy_sandbox.pool import Pool, sweep
from specproxy_sandbox.process import Process
from specproxy_sandbox.workspace import Workspace
from tests.containers.serving import IMAGE, on, on_every_engine
from tests.sandbox.projects import Sandbox, sh, tree
from tests.support.wire import eventually


@pytest.fixture
def copy(tmp_path):
    """Of a folder `real`, which has a few files."""
    (tmp_path / "real").mkdir()
    sh(tmp_path / "real", "mkdir a; echo 1 > a/changed; echo 2 > a/removed; ln -s /etc link")
    copy = PrivateCopy(str(tmp_path / "real"), tmp_path / "copy")
    copy.sync()
    return copy


CHANGES = "echo 3 >> a/changed; rm a/removed; mkdir -p b/.git; echo 4 > b/.git/new"


def test_private_files_are_promoted_whole_or_not_at_all(copy, tmp_path):
    before = tree(tmp_path / "real", without=())
    sh(copy.path, CHANGES)
    copy.collect()
    with pytest.raises(Stale, match="the workspace"), copy.promoting():
        raise Stale("the workspace has changed")
    assert tree(tmp_path / "real", without=()) == before
    copy.sync()
    assert tree(copy.path, without=()) == before
    sh(copy.path, CHANGES)
    copy.collect()
    with copy.promoting():
        pass
    assert tree(tmp_path / "real", without=()) == tree(copy.path, without=()) != before


def test_a_change_in_the_real_servers_private_files_makes_a_guess_stale(copy, tmp_path):
    assert copy.why_stale() is None
    sh(tmp_path / "real", "echo 5 > a/changed")
    with pytest.raises(Stale, match=r"^/a/changed changed in the real server"), copy.promoting():
        pass


@pytest.mark.integration
@on_every_engine
def test_a_server_that_holds_a_replaced_file_open_is_not_used(engine, tmp_path, workspace):
    script = "exec 3>>/tmp/log; echo started >&3; touch ready; exec cat"
    command = Command(["sh", "-c", script], str(workspace), {})
    forked = Workspace(workspace)
    backend = Container(engine.name, Confinement(image=IMAGE))
    with ExitStack() as stack:
        server = stack.enter_context(closing(ServerContainers(backend, command, forked, tmp_path / "forks")))
        real, _ = server.launch_real()
        stack.enter_context(subprocess.Popen(real.argv, env=real.env, stdin=subprocess.PIPE))
        eventually((workspace / "ready").exists)
        (workspace / "ready").unlink()
        fork = Pool(tmp_path / "forks", forked, relocated=False).acquire()
        stack.callback(fork.release)
        stdin, held = os.pipe()
        stack.callback(os.close, held)
        with open(stdin), open(os.devnull, "wb") as null:
            launch = ContainerRun(server, fork, command, []).launch
            process = Process(fork, launch, (stdin, null.fileno(), null.fileno()))
        stack.callback(process.close)
        eventually(lambda: os.path.exists(f"{fork.prefix}{workspace}/ready"))
        with pytest.raises(Stale, match="/tmp/log has changed since the server opened it"):
            ContainerRun(server, fork, command, []).note_state(process)


@pytest.mark.integration
def test_status_125_is_never_a_result(engine, tmp_path, workspace):
    backend = Container(engine.name, Confinement(image=IMAGE))
    command = Command(["sh"], str(workspace), {})
    with closing(ServerContainers(backend, command, Workspace(workspace), tmp_path / "forks")) as server:
        sandbox = Sandbox(server, tmp_path / "forks", workspace)
        assert sandbox.promoted("exit 124").status == 124
        with pytest.raises(RunRefused, match="the container engine failed"):
            sandbox.promoted("touch made; exit 125")
    assert not (workspace / "made").exists()


@pytest.mark.integration
def test_any_name_and_value_of_a_variable_arrives(engine, tmp_path, workspace, monkeypatch):
    monkeypatch.setenv("INHERITED", "from the proxy")
    env = {"INHERITED": "from the proxy", "QUOTED": "a'b\"\n$(touch made) `c`", "a.b-'$c": " d ", "EMPTY": ""}
    backend = Container(engine.name, Confinement(image=IMAGE))
    command = Command(["env", "-0"], str(workspace), env)
    with closing(ServerContainers(backend, command, Workspace(workspace), tmp_path / "forks")) as server:
        real, _ = server.launch_real()
        done = subprocess.run(real.argv, env=real.env, capture_output=True, text=True)
    inside = dict(entry.partition("=")[::2] for entry in done.stdout.split("\0"))
    assert env.items() <= inside.items()
    assert not [name for name in inside if name.startswith("SPECPROXY_")]
    assert inside["HOME"] == "/tmp/home"


@pytest.mark.integration
@on("docker")
def test_a_dead_servers_private_files_are_swept_and_a_living_ones_are_not(engine, tmp_path, workspace):
    backend = Container("docker", Confinement(image=IMAGE))
    command = Command(["cat"], str(workspace), {})
    with closing(ServerContainers(backend, command, Workspace(workspace), tmp_path / "forks")):
        (living,) = (tmp_path / "forks").iterdir()
        (dead := tmp_path / "forks/server-dead").mkdir()
        for folder in (living, dead):
            os.utime(folder, (0, living.stat().st_mtime - 120))
        sweep(tmp_path / "forks")
        assert (living.exists(), dead.exists()) == (True, False)
    assert not living.exists()
