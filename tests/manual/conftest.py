import os
import sys

import pytest

from tests.support.programs import program


@pytest.fixture
def programs_on_path(tmp_path, monkeypatch):
    """Puts `specproxy` on the PATH, and a `uvx` that starts an installed server and downloads nothing."""
    uvx = tmp_path / "uvx"
    uvx.write_text('#!/bin/sh\nexec "$@"\n')
    uvx.chmod(0o755)
    folders = [tmp_path, os.path.dirname(sys.executable), os.path.dirname(program("mcp-server-fetch"))]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)), prepend=os.pathsep)
