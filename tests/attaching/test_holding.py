"""What a reply is held for, and how long."""

import anyio
import pytest

from mcp_specproxy.attach.choice import Hold
from mcp_specproxy.attach.holding import Holding, Steps
from mcp_specproxy.core.services import now
from tests.engine.simulation import Simulation


def held_on_a_serial_server(items, wait):
    """A client that hardly pauses, and a tool that takes half a second."""
    run = Simulation(serial=True, attach=True, attachments={"control": 0, "wait": wait})
    run.engine.scheduler.settings = run.policy.settings.model_copy(update={"serial": True})
    for item in range(3):
        run.wait(0.001)
        run.call(item)
    hold = run.engine.hold(run.now, 32_000)
    run.guess(dict.fromkeys(items, 1.0), is_grounded=True)
    assert run.launched == []
    run.engine.plan(run.now, hold)
    run.carry_out()
    assert run.launched == [items[0]]
    run.wait(wait - 0.01)
    return run


def test_a_serial_server_works_through_the_guesses_that_a_reply_is_held_for():
    assert held_on_a_serial_server("ab", wait=2).launched == ["a", "b"]


def test_a_serial_server_gets_no_guess_that_would_outlast_the_hold():
    assert held_on_a_serial_server("abc", wait=1.2).launched == ["a", "b"]


async def time_given_to_predictors(wait):
    given = []

    async def predicted():
        given.append(anyio.current_effective_deadline() - anyio.current_time())

    began = now()
    steps = Steps(predicted, plan=lambda _: None, is_ready=lambda _: True, take=None)
    await Holding(Hold(began, began + wait, 32_000), None).gather(steps)
    return given[0]


@pytest.mark.anyio
async def test_slow_predictors_never_hold_a_reply_past_its_wait():
    assert await time_given_to_predictors(wait=0.02) <= 0.021


@pytest.mark.anyio
async def test_predictors_get_a_small_share_of_a_long_wait():
    assert 100 < await time_given_to_predictors(wait=3600) < 360
