import pytest

from tests.sandbox.projects import Sandbox, repository, working_backend


@pytest.fixture(params=["worktree", "bubblewrap", "landlock"])
def backend(request, monkeypatch):
    return working_backend(request.param, monkeypatch)


@pytest.fixture
def workspace(tmp_path):
    return repository(tmp_path / "project")


@pytest.fixture
def home(tmp_path):
    return tmp_path / "forks"


@pytest.fixture
def sandbox(backend, home, workspace):
    return Sandbox(backend, home, workspace)
