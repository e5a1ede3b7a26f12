import gc
import os
import re
import sys
from collections import defaultdict

import pytest
from hypothesis import settings
from mcp.client import stdio

from mcp_specproxy.faults import LOG_VARIABLE
from tests.support import programs, starting
from tests.support.scripted import Scripted

MAX_WORKERS = 8
INTEGRATION_FIXTURES = {"postgres_cluster", "page"}
# A test's quick variant runs on the first of these that it has. Only bubblewrap must be installed.
BACKENDS = ["landlock", "worktree", "worktree-unobserved", "bubblewrap", "bubblewrap-unobserved"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# The tests start the proxy many times over. With no cached bytecode, each start would compile its imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """With no path, run the quick suite in parallel. `-m` and `-n` choose otherwise."""
    if not config.option.file_or_dir:
        config.option.markexpr = config.option.markexpr or "not integration"
        is_worker = hasattr(config, "workerinput")
        if config.option.numprocesses is None and not is_worker and not config.option.usepdb:
            # One more than there are cores, since tests also wait.
            config.option.numprocesses = min((os.cpu_count() or 1) + 1, MAX_WORKERS)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector off the modules that the tests import, which are large and last."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as `integration` what takes a real program as a fixture, and every sandbox back end but one."""
    by_backend = defaultdict(dict)
    for item in items:
        if INTEGRATION_FIXTURES.intersection(item.fixturenames):
            item.add_marker("integration")
        if hasattr(item, "callspec") and (backend := item.callspec.params.get("backend")) in BACKENDS:
            rest = {name: value for name, value in item.callspec.params.items() if name != "backend"}
            by_backend[item.function, repr(rest)][backend] = item
    for variants in by_backend.values():
        first = min(variants, key=BACKENDS.index)
        for backend, item in variants.items():
            if backend != first or backend.startswith("bubblewrap"):
                item.add_marker("integration")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    programs.in_quick_test = not item.get_closest_marker("integration")


@pytest.fixture(scope="session", autouse=True)
def fork_server():
    starting.fork_server = starting.ForkServer() if hasattr(os, "fork") else None
    yield
    if starting.fork_server:
        starting.fork_server.close()


@pytest.fixture(autouse=True)
def cold_start_if_marked(request, monkeypatch):
    if request.node.get_closest_marker("cold_start"):
        monkeypatch.setattr(starting, "fork_server", None)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def server(tmp_path):
    return Scripted(tmp_path)


@pytest.fixture(autouse=True)
def isolated_from_the_developers_setup(tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("OTEL_", "CLAUDE_")) or name == "SPECPROXY_CONFIG":
            monkeypatch.delenv(name)
    monkeypatch.setenv("SPECPROXY_STATE_DIR", str(home / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "claude"))


@pytest.fixture(scope="session", autouse=True)
def fault_log(tmp_path_factory):
    """Every process that the tests start writes here what it has swallowed, even a shared one."""
    path = tmp_path_factory.mktemp("faults") / "log"
    path.touch()
    with pytest.MonkeyPatch.context() as patch, path.open(encoding="utf-8", errors="replace") as log:
        patch.setenv(LOG_VARIABLE, str(path))
        # The SDK's client passes on only the variables in this list.
        patch.setattr(stdio, "DEFAULT_INHERITED_ENV_VARS", [*stdio.DEFAULT_INHERITED_ENV_VARS, LOG_VARIABLE])
        yield log


@pytest.fixture(autouse=True)
def no_swallowed_exception(request, fault_log):
    """A test that breaks a part on purpose names it: `@pytest.mark.breaks("the store")`."""
    yield
    parts = tuple(f"{part}:" for mark in request.node.iter_markers("breaks") for part in mark.args)
    faults = re.split(r"^FAULT ", fault_log.read(), flags=re.MULTILINE)[1:]
    if unexpected := [fault for fault in faults if not fault.startswith(parts)]:
        pytest.fail(
            f"the proxy swallowed {len(unexpected)} exceptions. The first, in {unexpected[0]}", pytrace=False
        )
