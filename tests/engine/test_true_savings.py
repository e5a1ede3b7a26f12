"""A saving is counted from what the call would have taken without the proxy."""

from random import Random

import pytest
from pytest import approx

from mcp_specproxy.calls import Call
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.engine.baseline import Baseline, Run
from mcp_specproxy.policy.differences import nearest_difference
from mcp_specproxy.policy.policy import Policy
from tests.engine.simulation import Simulation


def net(calls):
    return sum(call.saved_s - call.slowed_s for call in calls)


def noted(baseline, seconds, crowd=0.0, is_apart=False):
    run = Run("tool", 0, is_real=False, is_apart=is_apart, seconds=seconds, shared_s=crowd * seconds)
    baseline.note(run)
    return baseline.alone_s(run)


@pytest.mark.parametrize(("think_s", "gained_s"), [(10, 2), (3, 1), (1, -1)])
def test_a_guess_that_its_neighbour_has_slowed_is_credited_the_calls_usual_time(think_s, gained_s):
    run = Simulation(seconds=2, crowding=1)
    run.call("timed")
    run.guess({"wrong": 1, "right": 0.99})
    run.wait(think_s)
    assert run.launched == ["wrong", "right"]
    assert net([run.call("right")]) == approx(gained_s)


def test_where_a_tool_has_never_run_alone_only_its_fair_share_is_claimed():
    run = Simulation(seconds=2)
    run.guess({"a": 1, "b": 1})
    run.wait(5)
    hit = run.call("a")
    assert (hit.hidden_s, hit.unsure_s) == approx((1, 1))


def test_a_real_call_behind_a_wrong_guess_loses_the_wait():
    run = Simulation(seconds=2, serial=True)
    run.call("timed")
    run.guess({"wrong": 1})
    run.wait(0.5)
    assert net([run.call("other")]) == approx(-1.5)


def test_what_relaying_and_a_witness_cost_is_taken_off():
    run = Simulation()
    call = Call("s", "get", {"id": "a"})
    run.engine.real_call(run.now, 1, call, run.policy.decide(call), None, overhead_s=0.04)
    run.carry_out()
    assert net([run.finish()]) == approx(-0.04)


@pytest.mark.parametrize("growth", [0, 0.3, 1])
@pytest.mark.parametrize("share_alone", [0, 0.3])
def test_times_that_vary_add_up_to_the_truth_whatever_a_crowd_does_to_them(growth, share_alone):
    true_s = claimed_s = 0
    for seed in range(10):
        draw, baseline = Random(seed), Baseline()
        for _ in range(100):
            seconds = draw.lognormvariate(0, 0.4)
            crowd = 0 if draw.random() < share_alone else draw.uniform(0.2, 3)
            if alone := noted(baseline, seconds * (1 + growth * crowd), crowd):
                true_s += seconds
                claimed_s += alone
    assert claimed_s == approx(true_s, rel=0.12)


def test_neither_a_cold_first_run_nor_a_slow_sandbox_passes_for_the_usual_time():
    baseline = Baseline()
    noted(baseline, 20)
    noted(baseline, 3)
    assert noted(baseline, 9, is_apart=True) == 3
    later = Baseline()
    later.recall(baseline.experience())
    assert noted(later, 9, is_apart=True) == 3
    assert noted(later, 2, is_apart=True) == 2


@pytest.mark.parametrize(
    ("asked", "names"),
    [
        ({"repo": "r", "revision": "c"}, "`revision`"),
        ({"repo": "R", "revision": "c", "depth": 3}, "`revision`"),
        ({"repo": "other", "revision": "a", "ann@example.com": 1}, "`repo`"),
    ],
)
def test_a_miss_names_the_arguments_in_which_the_nearest_guess_differed_and_not_its_spellings(asked, names):
    properties = {"repo": {"type": "string"}, "revision": {"type": "string"}, "depth": {"default": 3}}
    tools = [{"name": "show", "inputSchema": {"type": "object", "properties": properties}}]
    policy = Policy("s", ServerSettings(tools={"show": {"mode": "full", "keys": {"repo": "case"}}}), tools)
    guesses = [Call("s", "show", {"repo": repo, "revision": rev}) for repo, rev in ("ra", "xb")]
    said = nearest_difference(policy, Call("s", "show", asked), guesses)
    assert said == f"the nearest guess differed in {names}"
