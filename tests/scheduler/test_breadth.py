"""How widely the scheduler guesses: how unlikely a guess may be, and how many run at once."""

import pytest

from tests.engine.simulation import Simulation


def accustomed(seconds, think):
    """A run that has seen how long its tool and its agent take."""
    run = Simulation(seconds)
    for step in range(30):
        run.guess({step: 0.9})
        run.wait(think)
        run.call(step)
    run.launched.clear()
    return run


@pytest.mark.parametrize(
    ("seconds", "think", "launches"),
    [(0.5, 3.5, False), (3.5, 3.5, True), (0.5, 0.5, True), (1.5, 0.5, True)],
)
def test_a_long_shot_runs_where_tools_take_much_of_the_time_and_not_for_a_record_of_hits(
    seconds, think, launches
):
    run = accustomed(seconds, think)
    run.guess({"long shot": 0.08})
    assert bool(run.launched) == launches


@pytest.mark.parametrize(("seconds", "launches"), [(0.5, False), (10, True)])
def test_a_guess_for_a_later_turn_waits_unless_one_pause_cannot_hide_it(seconds, launches):
    run = accustomed(seconds, 3.5)
    run.guess({"later": 0.3}, next_turn_share=0.0)
    assert bool(run.launched) == launches


def test_a_guess_that_a_prompt_cancelled_starts_again_once_the_server_is_free():
    run = Simulation(0.5)
    run.guess({"a": 0.3})
    run.wait(0.1)
    run.engine.prompted(run.now)
    run.guess({"a": 0.3})
    run.wait(3)
    assert run.launched == ["a", "a"]
    assert run.call("a").miss is None


@pytest.mark.parametrize(
    ("server", "chance", "width"),
    [({}, 0.8, 12), ({}, 0.25, 4), ({"limits": {"concurrent": 4}}, 0.8, 4), ({"crowding": 0.2}, 0.8, 4)],
)
def test_a_likely_batch_runs_wider_while_the_server_keeps_up(server, chance, width):
    run = Simulation(3, **server)
    run.call("warm")
    for batch in range(4):
        items, before = [f"{batch} {n}" for n in range(12)], len(run.launched)
        run.guess(dict.fromkeys(items, chance))
        at_once = len(run.launched) - before
        run.wait(20)
        for item in items:
            run.call(item)
    assert at_once <= width if run.crowding else at_once == width
