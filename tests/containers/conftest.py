"""The engines to test on: the stand-in under both names, and a real Docker or Podman where one answers."""

import os
import shutil
import subprocess
from functools import cache

import pytest

from tests.containers.serving import IMAGE
from tests.containers.stand_in import StandIn
from tests.sandbox.loop import TOOLS
from tests.sandbox.projects import repository, working_backend
from tests.support.programs import ROOT, missing, program


class RealEngine:
    def __init__(self, name, workspace):
        self.name = name
        self._workspace = workspace

    def running(self):
        """The containers that have this test's workspace."""
        listing = [self.name, "ps", f"--filter=volume={self._workspace}", "--format={{.Names}}"]
        return subprocess.run(listing, capture_output=True, text=True, check=True).stdout.split()


@cache
def _has_image(name):
    """Builds it as the manual says. False where no engine answers."""
    if not shutil.which(name) or subprocess.run([name, "version"], capture_output=True).returncode:
        return False
    packages = "PACKAGES=pytest mcp-shell-server"
    build = [name, "build", "-t", IMAGE, "-f", "sandbox/Containerfile", "--build-arg", packages, "sandbox"]
    subprocess.run(build, cwd=ROOT, check=True)
    return True


@pytest.fixture(params=["docker", "real docker", "real podman"])
def engine(request, tmp_path, workspace, monkeypatch):
    *is_real, name = request.param.split()
    if is_real:
        if not _has_image(name):
            pytest.skip(f"no {name} engine runs here")
        yield RealEngine(name, workspace)
        return
    working_backend("bubblewrap", monkeypatch)
    if not (TOOLS / "pytest").exists():
        missing("tests/install/sandbox")
    stand_in = StandIn(tmp_path / "engine", name, IMAGE, program("bwrap"), TOOLS)
    monkeypatch.setenv("PATH", str(stand_in.bin), prepend=os.pathsep)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    yield stand_in
    stand_in.close()


@pytest.fixture
def workspace(tmp_path):
    folder = repository(tmp_path.resolve() / "home" / "my project")
    shutil.copy(ROOT / "tests/sandbox/shell_server.py", folder)
    return folder


def pytest_collection_modifyitems(items):
    for item in items:
        if "[real " in item.name:
            # The first one builds the image.
            item.add_marker(pytest.mark.timeout(900))
