"""The scheduler's choices, on a virtual clock."""

import pytest

from mcp_specproxy.engine.load import Load
from mcp_specproxy.engine.timings import Slowdown
from tests.engine.simulation import Simulation


def settled(think=3.5, **arguments):
    """A session in which durations and windows have been learned."""
    run = Simulation(**arguments)
    for item in range(3):
        run.wait(think)
        run.call(f"warm {item}")
    return run


@pytest.mark.parametrize(
    ("seconds", "chance", "settings", "launches"),
    [
        (0.002, 1.0, {}, False),
        (0.002, 1.0, {"min_duration": 0}, True),
        (0.5, 0.08, {}, False),
        (20, 0.08, {}, True),
        (0.5, 0.3, {}, True),
        (0.5, 0.3, {"eagerness": "cautious"}, False),
        (0.5, 0.08, {"eagerness": "eager"}, True),
        (0.5, 0.3, {"price": 0.05}, False),
    ],
)
def test_a_guess_is_launched_where_its_saving_outweighs_its_cost(seconds, chance, settings, launches):
    run = settled(seconds=seconds, **settings)
    run.guess({"a": chance})
    assert bool(run.launched) == launches


def test_nothing_is_launched_into_a_window_too_short_to_save_anything():
    run = settled(think=0.001)
    run.guess({"a": 0.9})
    assert run.launched == []
    run.wait(1)
    assert run.launched == ["a"], "this pause proved long"


@pytest.mark.parametrize("think", [0.2, 3.5])
@pytest.mark.parametrize("serial", [False, True])
def test_overlapping_calls_show_whether_a_server_takes_one_at_a_time(serial, think):
    run = settled(think, serial=serial)
    run.guess({"a": 0.6, "b": 0.6})
    run.wait(3.5)
    assert run.engine.record.contention.serial(run.now) is serial


def test_one_misleading_overlap_is_soon_put_right():
    run = settled(think=0.7, serial=True)
    run.guess({"a": 0.9, "b": 0.9})
    run.wait(2)
    assert run.engine.pool.scheduler.serial(run.now)
    run.serial = False
    for step in range(60):
        run.guess({step: 0.9, f"or {step}": 0.6})
        run.wait(1)
        run.call(step)
    assert run.engine.pool.scheduler.serial(run.now) is False


def test_a_server_declared_serial_is_never_probed():
    run = settled()
    run.engine.pool.scheduler.settings = run.policy.settings.model_copy(update={"serial": True})
    run.guess({"a": 1, "b": 0.9})
    assert run.launched == ["a"]


def test_a_serial_server_gets_only_what_ends_inside_the_window():
    run = settled(think=1.2, serial=True)
    for step in range(20):
        run.guess({f"{step} {rank}": 0.5 - rank / 100 for rank in range(4)})
        run.wait(1.2)
        run.call(f"{step} 0" if step % 2 else f"{step} unexpected")
    assert sum(call.slowed_s for call in run.calls[5:]) == 0
    assert sum(call.miss is None for call in run.calls) == 10


def test_a_serial_server_with_no_think_time_loses_under_two_percent_to_wrong_guesses():
    run = Simulation(serial=True)
    for step in range(100):
        run.guess({f"wrong {step} {rank}": 0.4 for rank in range(3)} if step else {})
        run.wait(0.001)
        run.begin(step)
        run.guess({f"also wrong {step}": 0.4})
        run.finish()
    assert run.now < 1.02 * 100 * 0.501


def test_effort_steps_down_as_real_calls_slow_and_comes_back_only_after_a_rest():
    load, efforts = Load(), []
    for now in range(12):
        load.saved(now, 1)
        load.saw(now, Slowdown(usual=0.5, actual=1.0))
        efforts.append(load.effort(now))
    assert list(dict.fromkeys(efforts)) == [1, 0.5, 0.25, 0]
    assert (load.effort(15), load.depth(15)) == (0, 0)
    recovery = [load.effort(now) for now in range(600, 6000, 600)]
    assert recovery == sorted(recovery) and recovery[-1] == 1


def test_a_slowdown_between_the_two_thresholds_changes_nothing():
    load = Load()
    for now in range(100):
        load.saved(now, 1)
        load.saw(now, Slowdown(usual=0.5, actual=0.6))
        assert load.effort(now) == 1


def test_wrong_guesses_that_crowd_the_server_are_soon_given_up():
    run = settled(think=0.4, crowding=0.5)
    for step in range(100):
        run.guess({f"{step} {rank}": 0.5 for rank in range(5)})
        run.wait(0.4)
        run.call(step)
    assert run.engine.record.timings.duration("get") == pytest.approx(0.5)
    assert sum(call.ended - call.started - 0.5 for call in run.calls) < 0.02 * run.now


def test_a_predictor_that_does_not_pay_is_rarely_asked_but_not_never():
    run, asked = settled(), {"good": [], "bad": []}
    for step in range(600):
        for predictor, item in (("good", step), ("bad", f"wrong {step}")):
            asked[predictor].append(bool(run.engine.pool.scheduler.effort(run.now, predictor)))
            run.guess({item: 0.5} if asked[predictor][-1] else {}, predictor)
        run.wait(3.5)
        run.call(step)
        run.call(step, "set")
    assert all(asked["good"])
    assert 0 < sum(asked["bad"][100:]) < 0.25 * 500


def test_under_the_memory_cap_the_least_likely_result_goes_first():
    run = settled(limits={"memory": 25})
    run.guess({"likely": 0.9, "unlikely": 0.3, "fair": 0.6})
    run.wait(1)
    assert [run.call(item).miss for item in ("likely", "fair", "unlikely")] == [None, None, "evicted"]


def test_a_likely_guess_outlasts_a_long_pause_and_an_unlikely_one_lapses():
    run = settled(ttl=30)
    run.guess({"likely": 0.9, "unlikely": 0.25})
    run.wait(80)
    assert sorted(run.launched) == ["likely"] * 3 + ["unlikely"]
    assert run.call("likely").miss is None


def test_a_rate_limit_stops_speculation_for_the_time_asked_and_longer_the_next_time():
    run = settled()
    for wait in (10, 40):
        run.engine.record.rate_limited(run.now, 10)
        run.wait(wait - 1)
        run.guess({wait: 1})
        assert str(wait) not in run.launched
        run.wait(2)
        run.guess({wait: 1})
        assert str(wait) in run.launched


def test_a_later_session_starts_from_what_an_earlier_one_learned():
    later = Simulation()
    later.engine.record.recall(settled(seconds=0.002).engine.record.experience())
    later.guess({"a": 1})
    assert later.launched == []


@pytest.mark.parametrize(("real_s", "slowed_s"), [(2.0, 0.0), (2.2, 0.2), (3.0, 0.5)])
def test_a_call_on_probation_is_slowed_only_beyond_its_guesss_time_and_while_that_ran(real_s, slowed_s):
    run = Simulation(rule={"mode": "full", "probation": 2})
    for item in range(5):
        run.wait(5)
        run.call(item)
    run.seconds = 2.0
    run.guess({"slow": 1.0})
    run.wait(1.5)
    run.seconds = real_s
    call = run.call("slow")
    assert call.miss == "probation" and call.slowed_s == pytest.approx(slowed_s)
