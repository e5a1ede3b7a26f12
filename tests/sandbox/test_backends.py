import os
import sys
from dataclasses import replace

import pytest

from mcp_specproxy.config.sandbox import SandboxConfig
from mcp_specproxy.errors import UserError
from mcp_specproxy.sandboxed.setup import describe_backend, proven_backend
from specproxy_sandbox.backend_choice import choose
from specproxy_sandbox.backends.interface import Confinement
from specproxy_sandbox.backends.seatbelt import Seatbelt
from specproxy_sandbox.errors import Unavailable
from specproxy_sandbox.process import Process
from tests.sandbox.projects import Sandbox
from tests.support.programs import program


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


RUN_UNCONFINED = 'while [ "$1" != -- ]; do shift; done; shift; exec "$@"'


def test_a_back_end_that_does_not_confine_fails_its_proof(tmp_path, monkeypatch):
    stand_in(tmp_path, "sandbox-exec", RUN_UNCONFINED, monkeypatch)
    with pytest.raises(Unavailable, match="seatbelt back end failed its proof: a run wrote outside"):
        choose("seatbelt", Confinement())


@pytest.mark.integration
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
