"""Two runs of pytest from the same state, of which the second is served after the first has really run."""

import pytest

from specproxy_sandbox.backends.interface import Command
from specproxy_sandbox.capture import capture
from specproxy_sandbox.run import Run
from tests.sandbox.conftest import backend, home  # noqa: F401
from tests.sandbox.loop import environment, make_project, run
from tests.sandbox.projects import Sandbox, only, tree


def two_suites(folder, settings):
    make_project(folder)
    (folder / "pytest.ini").write_text(f"[pytest]\n{settings}\n")
    (folder / "test_a.py").write_text("def test_mended(): assert 0\n")
    (folder / "test_b.py").write_text("def test_mended(): assert 0\n")
    run(["pytest"], folder)
    for name in "ab":
        (folder / f"test_{name}.py").write_text("def test_mended(): pass\ndef test_new(): assert 0\n")
    return folder


@only("bubblewrap")
@pytest.mark.parametrize(("settings", "options"), [("", []), ("", ["--ff"]), ("addopts = --lf", [])])
def test_the_notes_are_merged_unless_an_option_uses_them(backend, home, tmp_path, settings, options):  # noqa: F811
    project, twin = two_suites(tmp_path / "project", settings), two_suites(tmp_path / "twin", settings)
    sandbox, second = Sandbox(backend, home, project), ["pytest", "test_b.py", *options]
    ahead = Run(backend, fork := sandbox.pool.acquire(), Command(second, str(project), environment()), [])
    try:
        capture(ahead)
        run(["pytest", "test_a.py"], project)
        assert bool(ahead.why_stale()) == bool(settings or options)
        if not ahead.why_stale():
            ahead.promote()
            run(["pytest", "test_a.py"], twin)
            run(second, twin)
            assert tree(project / ".pytest_cache") == tree(twin / ".pytest_cache")
    finally:
        fork.release()


@only("bubblewrap")
@pytest.mark.parametrize(
    ("name", "settings", "options"),
    [
        (".pytest.toml", 'addopts = ["--lf"]', []),
        ("ci.ini", "addopts = --lf", ["-c", "ci.ini"]),
        ("ci.ini", "addopts = --lf", ["-qcci.ini"]),
        ("ci.ini", "addopts = --lf", ["--config-file=ci.ini"]),
    ],
)
def test_such_an_option_counts_in_any_settings_file(backend, home, tmp_path, name, settings, options):  # noqa: F811
    project = two_suites(tmp_path / "project", "")
    (project / "pytest.ini").unlink()
    (project / name).write_text(f"[pytest]\n{settings}\n")
    fork = Sandbox(backend, home, project).pool.acquire()
    try:
        ahead = Run(backend, fork, Command(["pytest", *options], str(project), environment()), [])
        capture(ahead)
        assert not ahead.why_stale()
        run(["pytest", "test_a.py", *options], project)
        assert ahead.why_stale()
    finally:
        fork.release()
