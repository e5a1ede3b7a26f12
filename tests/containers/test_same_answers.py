"""A hit in a container answers as a miss does."""

import json
import os
import shutil
import socket

import pytest

from tests.containers.serving import IMAGE, SLOW, hit, on, on_every_engine, serving
from tests.containers.stand_in import WARNING
from tests.sandbox.loop import FINISHED, script_loop
from tests.sandbox.projects import working_backend
from tests.support.wire import eventually

pytestmark = pytest.mark.integration

FACTS = """
import getpass, json, os, shutil, socket, sys
with socket.socket() as probe:
    is_reached = probe.connect_ex(("127.0.0.1", int(os.environ["SERVICE"]))) == 0
print(json.dumps({
    "python": sys.version,
    "server": bool(shutil.which("mcp-shell-server")),
    "host's file": os.path.exists(os.environ["BESIDE"]),
    "service": is_reached,
    "user": getpass.getuser(),
    "writable": [os.access(os.path.expanduser(path), os.W_OK) for path in (".", "~", "/tmp", "/var/tmp")],
    "folder": os.getcwd(),
    "environment": {name: value for name, value in os.environ.items() if name != "CALLS"},
}))
"""


def test_both_see_the_image_and_not_the_host(engine, tmp_path, workspace, monkeypatch):
    for name in ("USER", "LOGNAME", "LNAME", "USERNAME"):
        monkeypatch.delenv(name, raising=False)
    (workspace / "facts.py").write_text(FACTS)
    (beside := workspace.with_name("beside")).touch()
    script = SLOW + "python3 facts.py"
    with socket.create_server(("127.0.0.1", 0)) as service:
        # With no network, a database's address is no reason to keep a command from running ahead.
        env = {"SERVICE": service.getsockname()[1], "BESIDE": str(beside), "DB": "postgres://localhost:1/a"}
        with serving(engine, tmp_path, workspace, env=env) as agent:
            status, missed = agent.shell(script)
            assert hit(agent, script) == missed
    facts = json.loads(missed)
    assert (status, facts["server"], facts["host's file"], facts["service"]) == (0, True, False, False)
    assert (facts["user"], facts["writable"], facts["folder"]) == ("user", [True] * 4, str(workspace))
    assert WARNING not in missed


def test_the_home_and_temporary_folders_pass_between_real_calls_and_served_guesses(
    engine, tmp_path, workspace
):
    name = f"specproxy-{os.urandom(4).hex()}"
    files = f"~/{name} /tmp/{name}"
    script = SLOW + f"echo run | tee -a {files} >/dev/null; cat {files}"
    with serving(engine, tmp_path, workspace) as agent:
        agent.shell(script)
        agent.shell(f"echo real | tee -a {files}")
        with agent.until(FINISHED):
            agent.edit(1)
        # The second edit discards the first guess, of which nothing may last.
        assert hit(agent, script, 2).split() == ["run", "real", "run"] * 2
        assert agent.shell(f"cat {files}")[1].split() == ["run", "real", "run"] * 2
    assert not os.path.exists(f"/tmp/{name}")
    assert not os.path.exists(os.path.expanduser(f"~/{name}"))


@on("docker")
def test_with_a_network_both_reach_the_host(engine, tmp_path, workspace, monkeypatch):
    # The engine's address is no sign that a command uses a service. This test's name would be one.
    monkeypatch.setenv("DOCKER_HOST", "unix:///run/user/1000/docker.sock")
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    with socket.create_server(("127.0.0.1", 0)) as service:
        code = f"import socket; print(socket.socket().connect_ex({service.getsockname()}))"
        (workspace / "reach.py").write_text(code)
        script = SLOW + "python3 reach.py"
        with serving(engine, tmp_path, workspace, network=True) as agent:
            assert agent.shell(script)[1] == hit(agent, script) == "0\n"


@on_every_engine
def test_a_run_that_leaves_a_process_is_not_served_nor_any_while_the_real_server_has_one(
    engine, tmp_path, workspace
):
    (workspace / "waiter").write_text("until [ -e go ]; do sleep 0.02; done; touch late")
    (workspace / "check").write_text("")
    script = SLOW + "sh check"
    with serving(engine, tmp_path, workspace) as agent:
        agent.shell(script)
        (workspace / "check").write_text("sh waiter >/dev/null 2>&1 &")
        with agent.until("the run left a process running"):
            agent.edit(1)
        agent.shell(script)
        (workspace / "check").write_text("echo alone")
        with agent.until("the real server has a process running"):
            agent.edit(2)
        agent.shell(script)
        assert "hit" not in agent.outcomes()
        (workspace / "go").touch()
        eventually((workspace / "late").exists)
        assert hit(agent, script, 3) == "alone\n"


@on_every_engine
def test_a_real_server_that_has_changed_its_directory_is_not_stood_in_for(engine, tmp_path, workspace):
    with serving(engine, tmp_path, workspace) as agent:
        agent.shell(SLOW + "pwd")
        agent.client.call("cd", path="src")
        with agent.until("the server has changed its directory"):
            agent.edit(1)
        assert agent.shell(SLOW + "pwd") == (0, f"{workspace}/src\n")


def test_inputs_and_writable_folders_are_the_hosts_until_one_is_replaced(engine, tmp_path, workspace):
    data, cache, settings = (workspace.with_name(name) for name in ("data", "cache", "settings"))
    data.mkdir()
    cache.mkdir()
    (data / "a").write_text("a ")
    (data / "b").write_text("b")
    settings.symlink_to(data / "b")
    (workspace / "check").write_text("cat ../data/a ../settings; touch ../cache/made; ! touch ../data/c 2>&-")
    script = SLOW + "sh check"
    paths = {"inputs": ["../data", "../settings", "../missing"], "writable": ["../cache"]}
    with serving(engine, tmp_path, workspace, **paths) as agent:
        assert agent.shell(script) == (0, "a b")
        assert hit(agent, script) == "a b"
        shutil.move(data, data.with_name("old"))
        shutil.copytree(data.with_name("old"), data)
        with agent.until("was replaced after the server started"):
            agent.edit(2)
    assert (cache / "made").exists()


@on("docker")
def test_guesses_keep_the_servers_image_when_its_name_is_built_again(engine, tmp_path, workspace):
    script = SLOW + "echo $IMAGE_ID"
    with serving(engine, tmp_path, workspace) as agent:
        agent.shell(script)
        engine.images[IMAGE] = "sha256:second"
        # A discarded guess makes the next one start a new container.
        with agent.until(FINISHED):
            agent.edit(1)
        assert hit(agent, script, 2) == "sha256:first\n"


@on("docker")
def test_a_command_of_the_agents_shell_runs_ahead_on_the_host(engine, tmp_path, workspace, monkeypatch):
    working_backend("bubblewrap", monkeypatch)
    script = SLOW + "test -e /etc/passwd && echo on the host"
    with script_loop(tmp_path, workspace, "exec", "docker", image=IMAGE) as agent:
        agent.shell(script)
        assert hit(agent, script) == "on the host\n"
    assert engine.requests == []
