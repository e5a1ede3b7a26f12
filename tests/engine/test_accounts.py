"""What the engine says that it saved and wasted, and why it missed."""

from pytest import approx

from mcp_specproxy.calls import Branch
from tests.engine.simulation import Simulation


def test_hidden_latency_is_the_head_start_or_the_whole_duration():
    run = Simulation(seconds=2)
    for item, think, hidden in (("a", 0.5, 0.5), ("b", 5, 2)):
        run.guess({item: 1})
        run.wait(think)
        assert run.call(item).hidden_s == approx(hidden)


def test_calls_issued_together_save_only_what_the_slowest_saves():
    run = Simulation()
    run.call("timed")
    run.guess({"a": 1, "b": 1})
    run.wait(3)
    run.begin("a"), run.begin("b")
    assert [sum(getattr(call, part) for call in run.calls) for part in ("hidden_s", "saved_s")] == approx(
        [1, 0.5]
    )
    run.guess({"c": 1})
    run.wait(3)
    run.begin("c"), run.call("not guessed")
    assert sum(call.saved_s for call in run.calls[3:]) == approx(0, abs=1e-6)


def test_a_cancelled_speculation_counts_as_waste_for_the_time_that_it_ran():
    run = Simulation(seconds=2, price=0.001)
    run.guess({"a": 1})
    run.wait(0.5)
    run.call("a", "set")
    (record,) = run.speculations
    assert (record.loss, record.wasted_s, record.wasted_cost) == ("barrier", approx(0.5), 0.001)


def test_each_miss_has_its_reason():
    run = Simulation(ttl=5, eagerness="cautious")
    run.guess({"old": 0.9, "unlikely": 0.01})
    run.wait(6)
    assert [run.call(item).miss for item in ("old", "unlikely", "new")] == [
        "expired",
        "not_worth",
        "not_guessed",
    ]
    run.wait(3)
    run.guess({"a": 1, "b": 1})
    assert run.call("a", "set").miss == "policy"
    assert [run.call(item).miss for item in ("a", "b")] == ["late_write", "barrier"]


def test_the_wrong_branch_is_pruned_when_the_slow_call_returns():
    run = Simulation(seconds=2)
    run.call("timed")
    slow = run.begin("slow")
    run.wait(1)
    run.guess({"after success": 0.9}, branch=Branch(slow, succeeds=True))
    run.guess({"after failure": 0.9}, "other", branch=Branch(slow, succeeds=False))
    run.finish()
    assert [(s.guess.call.arguments["id"], s.loss) for s in run.speculations] == [("after failure", "pruned")]
    assert run.call("after success").hidden_s == approx(1)


def test_shadow_mode_counts_what_would_have_been_hidden():
    run = Simulation(shadow=True)
    run.guess({"a": 1, "b": 1})
    run.wait(0.2)
    record = run.call("a")
    run.call("a", "set")
    assert (run.launched, record.miss, record.hidden_s) == ([], "shadow", approx(0.2))
    assert [(s.shadow, s.loss) for s in run.speculations] == [(True, None), (True, "barrier")]


def test_a_hung_speculation_gives_up_its_place():
    run = Simulation(seconds=1000, limits={"concurrent": 1, "timeout": 5})
    run.guess({"a": 1, "b": 0.99})
    assert run.launched == ["a"]
    run.wait(6)
    assert (run.launched, run.speculations[0].loss) == (["a", "b"], "timeout")
