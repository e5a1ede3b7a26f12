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
