"""A second edit within one tick of the file clock keeps a file's times, and must still be seen."""

import time

import pytest

from specproxy_sandbox.errors import Stale
from specproxy_sandbox.observing.lookup import Lookup
from specproxy_sandbox.snapshot import Stamp, outlast_tick
from specproxy_sandbox.view import View, measure, status_of
from tests.sandbox.projects import Sandbox, only
from tests.support.coarse_times import SECOND, keep_whole_seconds, start_of_a_second


@pytest.fixture
def rate(tmp_path, monkeypatch):
    """A file outside the workspace, whose times are whole seconds."""
    folder = tmp_path / "coarse"
    folder.mkdir()
    keep_whole_seconds(monkeypatch, lambda: [folder, *folder.iterdir()])
    return folder / "rate"


def write_early_in_a_second(file, text):
    start_of_a_second()
    file.write_text(text)


def test_a_file_that_a_run_read_outside_its_fork(rate):
    entries = []
    lookup = Lookup(View({}), "", None, lambda *entry: entries.append(entry))
    write_early_in_a_second(rate, "1")

    lookup.depend(lookup.find(0, str(rate), follow=True), "stamp")
    rate.write_text("2")

    assert entries[-1][:3] == ("outside", "stamp", str(rate))
    assert entries[-1][3] != measure("stamp", str(rate), status_of(str(rate)))


def test_a_file_that_is_copied_into_a_private_cache(rate, tmp_path):
    private = tmp_path / "private"
    private.mkdir()
    lookup = Lookup(
        View({str(private): ("cache", str(rate.parent))}, fill_caches=True), "", None, lambda *_: None
    )
    write_early_in_a_second(rate, "1")

    copy = lookup.find(0, f"{private}/rate", follow=True)
    rate.write_text("2")

    assert (private / "rate").read_text() == "1"
    assert copy.status.st_mtime_ns != rate.stat().st_mtime_ns


def test_a_newer_file_with_finer_times_does_not_shorten_the_wait(monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "time_ns", lambda: 100 * SECOND + SECOND // 2)

    outlast_tick([Stamp(0, changed=100 * SECOND), None, Stamp(0, changed=100 * SECOND + 1)])

    assert slept == [pytest.approx(1.5, abs=0.02)]


@only("worktree-unobserved")
@pytest.mark.parametrize("listed", ["../coarse", "../coarse/rate"])
def test_an_input_of_a_run_that_is_not_observed(backend, home, workspace, rate, listed):
    (workspace.parent / "fine").mkdir()
    sandbox = Sandbox(backend, home, workspace, inputs=[listed, "../fine"])
    write_early_in_a_second(rate, "1")
    (workspace.parent / "fine" / "newer").touch()
    with sandbox.levelled() as run:
        assert not run.why_stale()
        rate.write_text("2")
        assert run.why_stale()


@only("worktree-unobserved")
def test_another_proxys_promotion_after_the_check(sandbox, workspace, monkeypatch):
    with sandbox.ahead("touch src/one") as (one, _), sandbox.ahead("touch src/other") as (other, _):
        assert not one.why_stale()
        start_of_a_second()
        (workspace / "lock").touch()
        (workspace / "lock").unlink()
        keep_whole_seconds(monkeypatch, lambda: [workspace])
        assert not other.why_stale()
        one.promote(just_checked=True)
        with pytest.raises(Stale, match="src/one changed"):
            other.promote(just_checked=True)


@only("worktree")
def test_a_fork_that_another_proxy_has_used_meanwhile(backend, home, workspace, sandbox, monkeypatch):
    other = Sandbox(backend, home, workspace)
    sandbox.output("true")
    keep_whole_seconds(monkeypatch, home.iterdir)
    start_of_a_second()
    assert sandbox.output("cat c.txt") == "three\n"

    other.output("echo other > c.txt")

    assert sandbox.output("cat c.txt") == "three\n"
