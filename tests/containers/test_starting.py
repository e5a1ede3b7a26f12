"""Starting and ending a server in a container, and what the user is told when it cannot start."""

import json
import os
import re
import subprocess
import sys

import pytest

from mcp_specproxy.cli.doctor.sandboxes import check_sandboxes
from mcp_specproxy.config.root import Config
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.wire.process import program_for
from tests.containers.serving import IMAGE, SLOW, hit, on, serving, shell_server
from tests.containers.stand_in import FORBIDDEN, STOPPED
from tests.manual.pages import example
from tests.support.programs import SPECPROXY
from tests.support.starting import specproxy
from tests.support.wire import Client, eventually


def config_file(folder, config):
    (path := folder / "config.yaml").write_text(json.dumps(config))
    return path


@pytest.mark.integration
@on("docker")
def test_the_engine_keeps_the_proxys_environment_and_the_server_gets_its_own(
    engine, tmp_path, workspace, monkeypatch
):
    for name in ("DOCKER_HOST", "JAVA_HOME", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, "/the/proxy")
    own = {"HOME": "/elsewhere", "DOCKER_CONFIG": "/the/server", "TOKEN": "top-secret"}
    script = SLOW + "echo $HOME $DOCKER_CONFIG $TOKEN $JAVA_HOME $PATH $DOCKER_HOST"
    expected = "/elsewhere /the/server top-secret /opt/java /sbin:/usr/bin:/bin\n"
    with serving(engine, tmp_path, workspace, env=own) as agent:
        assert agent.shell(script)[1] == hit(agent, script) == expected
    eventually(lambda: not engine.running())
    for argv, env in engine.requests:
        assert [env.get(name) for name in own] == [os.environ["HOME"], "/the/proxy", None]
        assert "top-secret" not in " ".join(argv)


@pytest.mark.integration
@on("docker")
def test_the_real_instance_differs_from_a_guess_only_in_priority_and_copies(engine, tmp_path, workspace):
    with serving(engine, tmp_path, workspace) as agent:
        agent.shell(SLOW)
        hit(agent, SLOW)
    real, *_, guess = engine.runs()
    assert f"--mount=type=bind,source={workspace},target={workspace}" in real
    real, guess = ([re.sub(r"source=[^,]*|--name=.*", "", word) for word in run] for run in (real, guess))
    guess.remove("--cpu-shares=110")
    assert real == guess


@pytest.mark.integration
def test_no_container_outlives_a_killed_proxy(engine, tmp_path, workspace):
    (workspace / "stubborn").write_text('trap "" TERM HUP; python3 -S shell_server.py .; sleep 600')
    server = shell_server(engine, workspace) | {"command": "sh", "args": ["stubborn"]}
    config = config_file(tmp_path, {"servers": {"shell": server}})
    with Client([*SPECPROXY, "wrap", "--config", config, "--name=shell"], cwd=workspace) as client:
        eventually(lambda: len(engine.running()) == 2)
        client.process.kill()
    eventually(lambda: not engine.running())


@pytest.mark.integration
@on("docker")
@pytest.mark.parametrize(
    ("refusal", "cause", "fix"),
    [
        (STOPPED, "docker is not running", "systemctl start docker"),
        (FORBIDDEN, "you may not open docker's socket", "usermod -aG docker"),
        (None, f"docker does not have the image {IMAGE}", f"docker build -t {IMAGE}"),
    ],
    ids=["stopped", "forbidden", "no image"],
)
def test_wrap_and_doctor_name_the_cause_and_the_fix(engine, tmp_path, workspace, refusal, cause, fix):
    engine.refusal = refusal
    engine.images.clear()
    server = shell_server(engine, workspace) | {"command": "touch", "args": [str(tmp_path / "started")]}
    config = {"servers": {"shell": server}}
    done = specproxy("wrap", "--name=shell", "--config", config_file(tmp_path, config))
    assert (done.returncode, cause in done.stderr, fix in done.stderr) == (2, True, True)
    assert not (tmp_path / "started").exists()
    (finding,) = check_sandboxes(Config.model_validate(config))
    assert (finding.status, cause in finding.detail, fix in finding.fix) == ("problem", True, True)


@pytest.mark.integration
@on("docker")
def test_doctor_says_that_the_shell_uses_auto(engine):
    config = {"defaults": {"sandbox": {"backend": "docker", "image": IMAGE}}}
    for learns, commands in ((True, []), (False, ["pytest"])):
        findings = check_sandboxes(
            Config.model_validate(config | {"exec": {"commands": commands}}), learns=learns
        )
        note, proof, *_ = (finding.detail for finding in findings)
        assert "use `backend: auto`, not docker" in note
        assert proof.startswith("bubblewrap: forks")
    assert engine.requests == []


@pytest.mark.integration
@on("docker")
def test_only_a_server_with_a_sandboxed_tool_is_put_in_the_image(engine, tmp_path, workspace):
    server = shell_server(engine, workspace)
    plain = {"command": sys.executable, "args": server["args"]}
    defaults = {"sandbox": server["sandbox"]}
    config = config_file(tmp_path, {"defaults": defaults, "servers": {"plain": plain, "shell": server}})
    for name, runs in (("plain", 0), ("shell", 1)):
        done = specproxy("init", "--name", name, "--config", config, "--json", cwd=workspace)
        assert [tool["tool"] for tool in json.loads(done.stdout)["tools"]] == ["run", "cd"]
        assert len(engine.runs()) == runs


@pytest.mark.integration
@on("docker")
def test_a_server_without_a_workspace_does_not_start(engine, tmp_path, workspace):
    config = config_file(tmp_path, {"servers": {"s": shell_server(engine, workspace) | {"workspace": None}}})
    assert "set its `workspace`" in specproxy("wrap", "--name=s", "--config", config).stderr


@pytest.mark.integration
def test_a_gateway_starts_the_server_in_the_image_and_removes_its_files(engine, tmp_path, workspace):
    config = config_file(tmp_path, {"servers": {"shell": shell_server(engine, workspace)}})
    state = tmp_path / "state"
    with Client([*SPECPROXY, "serve", "--stdio", "--config", config, "--state-dir", state]) as client:
        tool = next(tool["name"] for tool in client.tools if tool["name"].endswith("run"))
        assert client.text(tool, command="command -v mcp-shell-server >/dev/null && pwd") == f"{workspace}\n"
        assert list(state.glob("sandboxes/server-*/real"))
    assert not list(state.glob("sandboxes/server-*/real"))
    eventually(lambda: not engine.running())


def test_a_profile_does_not_take_the_hosts_files_for_those_of_a_server_in_a_container(tmp_path):
    tools = [{"name": "git_status"}]
    facts = Facts("mcp-git", program_for(["mcp-server-git"], {}, str(tmp_path)))
    for backend, is_local in (("auto", True), ("docker", False)):
        settings = {"sandbox": {"backend": backend, "image": IMAGE}, "tools": {"test": {"mode": "sandbox"}}}
        policy = Policy("git", ServerSettings.model_validate(settings), tools, facts)
        assert policy.sources.location.local == is_local


@pytest.mark.integration
def test_the_manuals_example_hits(engine, tmp_path, monkeypatch):
    (project := tmp_path / "example").mkdir()
    (project / "test_slow.py").write_text(example("test_slow.py"))
    (project / "specproxy.yaml").write_text(
        example("container").replace("docker, image: specproxy-sandbox", f"{engine.name}, image: {IMAGE}")
    )
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.chdir(project)
    said = specproxy("doctor", "--config", "specproxy.yaml", "--client", "cursor").stdout
    for line in example("container doctor").splitlines():
        assert line.replace("docker", engine.name) in said

    def hits():
        subprocess.run([sys.executable, "-c", example("editor.py")], check=True)
        return json.loads(specproxy("stats", "--json").stdout)["hits"]

    # On a busy machine the second instance may not be up when the agent has thought.
    assert any(hits() for _ in range(3))
