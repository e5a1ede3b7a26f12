import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from mcp_specproxy.config.sandbox import SandboxConfig
from mcp_specproxy.errors import UserError
from mcp_specproxy.runtime.executors.sandbox_setup import describe_backend, proven_backend
from specproxy_sandbox.backends.choice import choose
from specproxy_sandbox.backends.container import Container
from specproxy_sandbox.backends.interface import Confinement
from specproxy_sandbox.backends.seatbelt import Seatbelt
from specproxy_sandbox.errors import Unavailable
from specproxy_sandbox.process import Process
from tests.sandbox.projects import Sandbox
from tests.support.programs import ROOT, program

IMAGE = "specproxy-sandbox-test"


def prove(config):
    return describe_backend(proven_backend(config), config)


def test_the_proof_says_whether_a_back_end_confines(backend):
    ending = (
        "but the kernel confines nothing"
        if backend.name == "worktree"
        else "and confines writes and connections"
    )
    assert prove(SandboxConfig(backend=backend.name)) == f"{backend.name}: forks and promotes, {ending}"


def stand_in(folder, name, script, monkeypatch):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)


def test_an_engine_that_does_not_answer_is_named_with_its_reason(tmp_path, monkeypatch):
    stand_in(tmp_path, "docker", "echo Cannot connect to the daemon >&2; exit 1", monkeypatch)
    with pytest.raises(UserError, match=r"start docker.*Cannot connect to the daemon"):
        prove(SandboxConfig(backend="docker", image=IMAGE))


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_container_is_confined_and_secrets_stay_out_of_its_command_line(
    engine, home, tmp_path, monkeypatch
):
    stand_in(tmp_path, engine, "", monkeypatch)
    workspace = tmp_path / "a,b"
    workspace.mkdir()
    sandbox = Sandbox(Container(engine, Confinement(image=IMAGE)), home, workspace)
    with sandbox.levelled("make", env={"TOKEN": "secret"}) as run:
        argv = run.launch.command.argv
    assert f'--mount=type=bind,"source={run.fork.prefix}{workspace}","target={workspace}"' in argv
    assert {"--read-only", "--network=none", "--cap-drop=ALL", "--env=TOKEN"} <= set(argv)
    assert argv[-4:] == [IMAGE, "sh", "-c", "make"]
    assert "secret" not in " ".join(argv)
    assert f"--name={run.launch.stop[-1]}" in argv


RUN_UNCONFINED = 'while [ "$1" != -- ]; do shift; done; shift; exec "$@"'


def test_a_back_end_that_does_not_confine_fails_its_proof(tmp_path, monkeypatch):
    stand_in(tmp_path, "sandbox-exec", RUN_UNCONFINED, monkeypatch)
    with pytest.raises(Unavailable, match="seatbelt back end failed its proof: a run wrote outside"):
        choose("seatbelt", Confinement())


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
def test_a_back_end_that_lets_a_connection_pass_fails_its_proof(tmp_path, monkeypatch):
    stand_in(tmp_path, "bwrap", f'a=$1; shift; exec {program("bwrap")} "$a" --share-net "$@"', monkeypatch)
    monkeypatch.setattr(Process, "__init__", _without_network_watch(Process.__init__))
    with pytest.raises(Unavailable, match="a run connected"):
        choose("bubblewrap", Confinement(observe=False))


def _without_network_watch(start):
    return lambda self, fork, launch, *rest: start(self, fork, replace(launch, watch_network=False), *rest)


def test_auto_never_falls_back_on_a_back_end_that_confines_nothing(tmp_path, monkeypatch):
    for name in ("bwrap", "sandbox-exec"):
        stand_in(tmp_path, name, "echo not permitted >&2; exit 1", monkeypatch)
    if sys.platform == "linux":
        assert choose("auto", Confinement()).name == "landlock"
    with pytest.raises(UserError, match=r"nothing is run ahead.*not permitted"):
        prove(SandboxConfig(observe=False))


def test_seatbelt_gets_paths_as_parameters_and_not_in_its_profile(home, tmp_path, monkeypatch):
    stand_in(tmp_path, "sandbox-exec", "", monkeypatch)
    workspace = tmp_path / 'a") (allow default'
    workspace.mkdir()
    with Sandbox(Seatbelt(Confinement()), home, workspace).levelled("make") as run:
        argv = list(run.launch.command.argv)
    profile = argv[argv.index("-p") + 1]
    assert (f"P0={workspace}" in argv, str(tmp_path) in profile) == (True, False)
    assert '(deny file-read-data (subpath (param "P0"))' in profile
    assert "(deny network* " in profile
    assert '(deny network-bind (local ip6 "localhost:*"))' in profile
    assert "  )" not in profile, "a rule without a path would hold for every file"
    env = run.launch.command.env
    assert (env["GOCACHE"], env["TMPPREFIX"]) == (f"{run.fork.folder}/go-build", f"{env['TMPDIR']}/zsh")
    assert profile.count("(") == profile.count(")")


@pytest.mark.timeout(900)
@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_real_engine_forks_confines_and_promotes(engine, home, workspace):
    sockets = [Path("/var/run/docker.sock"), Path.home() / ".docker/run/docker.sock"]
    has_daemon = "DOCKER_HOST" in os.environ or any(path.is_socket() for path in sockets)
    if not shutil.which(engine) or (engine == "docker" and not has_daemon):
        pytest.skip(f"no {engine} engine runs here")
    folder = ROOT / "sandbox"
    subprocess.run([engine, "build", "-t", IMAGE, "-f", folder / "Containerfile", folder], check=True)
    assert prove(SandboxConfig(backend=engine, image=IMAGE)).endswith("and connections")
    (workspace / "test_it.py").write_text("def test_red():\n    assert False\n")
    outcome = Sandbox(choose(engine, Confinement(image=IMAGE)), home, workspace).promoted("pytest -q")
    assert outcome.status == 1
    assert (workspace / ".pytest_cache/v/cache/lastfailed").exists()
