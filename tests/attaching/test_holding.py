"""What a reply is held for, and how long."""

import pytest

from mcp_specproxy.attach.choice import Hold
from mcp_specproxy.attach.holding import time_for_predictors
from tests.engine.simulation import Simulation


def held_on_a_serial_server(items, wait):
    """A client that hardly pauses, and a tool that takes half a second."""
    run = Simulation(serial=True, attach=True, attachments={"control": 0, "wait": wait})
    run.engine.pool.scheduler.settings = run.policy.settings.model_copy(update={"serial": True})
    for item in range(3):
        run.wait(0.001)
        run.call(item)
    hold = run.attacher.hold(run.now, 32_000)
    run.guess(dict.fromkeys(items, 1.0), source="list")
    assert run.launched == []
    run.attacher.plan(run.now, hold)
    run.carry_out()
    assert run.launched == [items[0]]
    run.wait(wait - 0.01)
    return run


def test_a_serial_server_works_through_the_guesses_that_a_reply_is_held_for():
    assert held_on_a_serial_server("ab", wait=2).launched == ["a", "b"]


def test_a_serial_server_gets_no_guess_that_would_outlast_the_hold():
    assert held_on_a_serial_server("abc", wait=1.2).launched == ["a", "b"]


def test_slow_predictors_never_hold_a_reply_past_its_wait():
    assert time_for_predictors(Hold(0, 0.02, 32_000), at=0) == 0.02
    assert time_for_predictors(Hold(0, 2, 32_000), at=1.9) == pytest.approx(0.1)


def test_predictors_get_a_small_share_of_a_long_wait():
    assert 100 < time_for_predictors(Hold(0, 3600, 32_000), at=0) < 360


def waits(*, is_wanted):
    """Whether each reply would be held for a likely page that takes 1.7 s."""
    run = Simulation(seconds=1.7, attach=True, attachments={"control": 0})
    run.call("timed")
    held = []
    for page in range(14):
        run.wait(3.5)
        run.call(page, "list")
        hold = run.attacher.hold(run.now, 32_000)
        run.guess({page: 0.9}, source="list")
        run.attacher.plan(run.now, hold)
        run.carry_out()
        held.append(bool(hold.wanted))
        run.attacher.release(run.now, hold)
        if is_wanted:
            run.wait(3.5)
            run.call(page)
    return held


def test_a_reply_waits_long_only_once_withheld_results_have_been_asked_for():
    assert not any(waits(is_wanted=False))
    wanted = waits(is_wanted=True)
    assert not wanted[0] and all(wanted[3:])


def test_a_result_that_is_later_than_expected_is_waited_for_only_as_long_as_it_is_worth():
    run = Simulation(seconds=1.7, attach=True, attachments={"control": 0})
    hold = run.attacher.hold(run.now, 32_000)
    run.guess({"never timed": 0.9}, source="list")
    run.attacher.plan(run.now, hold)
    assert hold.wanted and 0.5 < hold.worth_until < 1.2


@pytest.mark.parametrize(("calls_seen", "is_wanted"), [(5, False), (500, True)])
def test_a_new_server_is_learned_before_its_guesses_are_attached(calls_seen, is_wanted):
    run = Simulation(attach=True, attachments={"control": 0.0001})
    hold = run.attacher.hold(run.now, 32_000)
    run.guess({"a": 0.9}, source="list", calls_seen=calls_seen)
    run.attacher.plan(run.now, hold)
    assert bool(hold.wanted) == is_wanted
