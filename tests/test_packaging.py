"""The lock file suits any clone, and the demo runs when installed outside the checkout."""

import json
import os
import re
import subprocess

import pytest

from tests.support.programs import ROOT, missing, program


@pytest.mark.integration
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed(tmp_path, monkeypatch, source):
    # A new hard link changes the file in every other environment, and so spoils other tests' guessed runs.
    monkeypatch.setenv("UV_LINK_MODE", "copy")

    def uv(*words):
        subprocess.run([program("uv"), "--quiet", *words], cwd=tmp_path, check=True)

    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}" if (ROOT / ".git").exists() else missing("a git checkout")
    uv("venv", "--no-project", "venv")
    uv("pip", "install", "--python", "venv", package)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    demo = subprocess.check_output(["venv/bin/specproxy", "demo", "--json"], cwd=tmp_path, env=environment)
    assert json.loads(demo)["hits"] > 0


def test_the_lock_file_names_no_registry_but_pypi():
    hosts = set(re.findall(r'"\w+://([^/"]+)', (ROOT / "uv.lock").read_text()))
    assert hosts == {"pypi.org", "files.pythonhosted.org"}
