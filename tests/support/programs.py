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

in_quick_test = False
"""Whether a test without the `integration` mark is running. `tests/conftest.py` sets it."""


def only_in_integration_tests(what):
    if in_quick_test:
        pytest.fail(f"a test that needs {what} must be marked `integration`")


def missing(what):
    """Skip the test; in CI, where everything is installed, fail it."""
    (pytest.fail if os.environ.get("SPECPROXY_TESTS_NEED_ALL") else pytest.skip)(f"{what} is not installed")


def program(name):
    only_in_integration_tests(name)
    found = shutil.which(name, path=os.pathsep.join([*map(str, _FOLDERS), os.environ["PATH"]]))
    return found or missing(name)


def codex():
    only_in_integration_tests("Codex")
    found = sorted(SERVERS.glob("node_modules/@openai/codex-*/vendor/*/bin/codex"))
    return str(found[0]) if found else missing("Codex")


def claude_code():
    only_in_integration_tests("Claude Code")
    found = sorted(SERVERS.glob("node_modules/@anthropic-ai/claude-code-*/claude"))
    return str(found[0]) if found else missing("Claude Code")
