"""How widely the scheduler guesses, as the server's record changes."""

from random import Random

import pytest

from tests.engine.simulation import Simulation


def unused_per_read(hit_rate, reads=200, **settings):
    """Each read has ten doubtful guesses before it, and one more that is right at this rate."""
    run, chance = Simulation(**settings), Random(0)
    for step in range(reads):
        doubtful = {f"{step} {n}": 0.22 - 0.02 * n for n in range(10)}
        run.guess(doubtful | ({step: 0.9} if chance.random() < hit_rate else {}))
        run.wait(3.5)
        run.call(step)
        run.call("", tool="set")
    return sum(record.loss is not None for record in run.speculations) / reads


def test_waste_stays_under_one_call_for_each_read_and_far_under_where_nothing_hits():
    assert 0.7 < unused_per_read(0.8) < 1
    assert unused_per_read(0) < 0.3


@pytest.mark.parametrize("chance", [0.3, 0.4, 0.5])
@pytest.mark.parametrize("writes", [True, False])
def test_guesses_that_keep_their_probability_and_never_hit_are_held_to_the_allowance(chance, writes):
    """With no write, a guess is found to be wasted only long after its launch."""
    run, reads = Simulation(0.005, min_duration=0), 300
    run.call("warm")
    for step in range(reads):
        run.guess({f"{step} {n}": chance for n in range(4)})
        run.wait(0.5)
        run.call(step)
        if writes:
            run.call("", tool="set")
    assert 0.1 < len(run.launched) / reads < 0.3


@pytest.mark.parametrize(
    ("settings", "launches"), [({}, True), ({"price": 1e-9}, False), ({"eagerness": "cautious"}, False)]
)
def test_a_record_of_hits_pays_for_long_shots_unless_they_cost_money(settings, launches):
    run = Simulation(**settings)
    for step in range(30):
        run.guess({step: 0.9})
        run.wait(3.5)
        run.call(step)
    later = Simulation(**settings)
    later.engine.record.recall(run.engine.record.experience())
    later.guess({"long shot": 0.1})
    assert bool(later.launched) == launches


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
