"""Where the tests find specproxy and the real programs that `tests/servers/install` brings."""

import os
import shutil
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SERVERS = ROOT / "tests" / "servers"
SPECPROXY = [sys.executable, "-P", "-m", "mcp_specproxy"]
_FOLDERS = [
    SERVERS / "node_modules" / ".bin",
    SERVERS / ".venv" / "bin",
    *sorted((ROOT / ".tools").glob("*/bin")),
]


def missing(what):
    """Skip the test; in CI, where everything is installed, fail it."""
    (pytest.fail if os.environ.get("SPECPROXY_TESTS_NEED_ALL") else pytest.skip)(f"{what} is not installed")


def program(name):
    found = shutil.which(name, path=os.pathsep.join([*map(str, _FOLDERS), os.environ["PATH"]]))
    return found or missing(name)


def codex():
    found = sorted(SERVERS.glob("node_modules/@openai/codex-*/vendor/*/bin/codex"))
    return str(found[0]) if found else missing("Codex")


def claude_code():
    found = sorted(SERVERS.glob("node_modules/@anthropic-ai/claude-code-*/claude"))
    return str(found[0]) if found else missing("Claude Code")
