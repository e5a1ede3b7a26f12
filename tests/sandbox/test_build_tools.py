"""Real package managers, whose caches a run writes and whose outputs have random names."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.sandbox.projects import Sandbox, every_trace, only

pytestmark = pytest.mark.integration


def directly(script, folder, env):
    done = subprocess.run(["sh", "-c", script], cwd=folder, env=env, capture_output=True, check=True)
    return done.stdout, done.stderr


def with_program(name, home):
    if not (program := shutil.which(name)):
        pytest.skip(f"{name} is not installed")
    home.mkdir()
    return {"HOME": str(home), "PATH": f"{os.path.dirname(program)}:/usr/bin:/bin"}


@only("bubblewrap", "landlock")
def test_uv_run_is_served_with_no_rebuild_and_leaves_the_real_cache_alone(backend, home, tmp_path):
    env = with_program("uv", tmp_path / "user") | {"UV_PYTHON": os.path.realpath(sys.executable)}
    (project := tmp_path / "my shop").mkdir()
    directly("uv init -q --package --vcs none --name shop && uv sync -q --offline", project, env)
    sandbox, expected = Sandbox(backend, home, project), directly("uv run shop", project, env)
    before = every_trace(tmp_path / "user")
    outcome = sandbox.promoted("uv run shop", env=env)
    assert (outcome.stdout, outcome.stderr) == expected
    assert every_trace(tmp_path / "user") == before

    (project / "pyproject.toml").touch()
    assert b"Installed 1 package" in sandbox.promoted("uv run --offline shop", env=env).stderr


@only("bubblewrap")
def test_cargo_passes_probation_and_finds_a_promoted_build_fresh(backend, home, tmp_path):
    env = with_program("cargo", tmp_path / "user") | {"RUSTUP_HOME": os.path.expanduser("~/.rustup")}
    project, test = tmp_path / "shop", "cargo test --lib"
    directly(f"cargo new --lib shop; cd shop; echo 'fn main() {{}}' > build.rs; {test}", tmp_path, env)
    sandbox = Sandbox(backend, home, project)
    directly("echo '// one' >> src/lib.rs", project, env)
    with sandbox.ahead(test, env=env) as (run, _):
        directly(test, project, env)
        assert run.differing_paths() == []
    directly("echo '// two' >> src/lib.rs", project, env)
    assert b"Compiling shop" in sandbox.promoted(test, env=env).stderr
    assert b"Compiling" not in directly(test, project, env)[1]
