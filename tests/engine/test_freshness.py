"""The rules for results that no witness covers: repeats, late writes, prompts and long pauses."""

import json

import pytest

from mcp_specproxy.calls import Call
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.context import STOP_EVENT, CallEnded, CallStarted, ClientAction
from mcp_specproxy.engine.late_writes import LateWrites
from mcp_specproxy.engine.pauses import Pause, UsualPauses
from mcp_specproxy.engine.track_record import TrackRecord
from mcp_specproxy.policy.policy import Policy
from tests.engine.simulation import Simulation
from tests.support.scripted_server import text

REPOSITORY = {"owner": "acme", "repo": "shop"}
READ = Policy("s", ServerSettings()).decide(Call("s", "any", {}))


def after_pause(simulation, item, seconds):
    """Why a guessed read misses that comes after this pause, or None."""
    simulation.guess({item: 1})
    simulation.wait(seconds)
    return simulation.call(item).miss


def used_to(seconds, sees_agent=False):
    simulation = Simulation(0.2, sees_agent=sees_agent)
    simulation.call("first")
    assert [after_pause(simulation, f"usual{n}", seconds) for n in range(3)] == [None] * 3
    return simulation


def action(simulation, tool, given, event="PostToolUse"):
    simulation.engine.saw(simulation.now, ClientAction(simulation.now, event, tool, given, None, bool(tool)))


def test_a_repeated_call_is_not_guessed_even_after_a_write_and_a_long_time():
    simulation = Simulation()
    simulation.call("job")
    simulation.call("other", "set")
    simulation.wait(100)
    assert after_pause(simulation, "job", 1) == "repeat"
    assert simulation.launched == []


def test_a_repeated_call_that_the_model_has_streamed_starts_at_once():
    simulation = Simulation(sees_agent=False)
    simulation.call("job")
    simulation.wait(20)
    simulation.guess({"job": 1})
    simulation.guess({"job": 1}, is_certain=True)
    simulation.wait(0.3)
    assert simulation.call("job").miss is None


def test_a_witness_that_proves_incomplete_does_not_cover_a_repeat():
    simulation = Simulation(
        rule={"mode": "full", "witness": {"kind": "file", "path": "/x", "complete": True}}
    )
    simulation.call("job")
    assert after_pause(simulation, "job", 1) == "repeat"


@pytest.mark.parametrize(("seconds", "miss"), [(1.4, None), (1.6, "unseen")])
def test_a_pause_of_over_one_and_a_half_usual_ones_may_hide_an_action(seconds, miss):
    assert after_pause(used_to(1), "next", seconds) == miss


def test_an_agent_that_is_seen_may_pause_for_as_long_as_the_ttl():
    assert after_pause(used_to(1, sees_agent=True), "next", 20) is None


def test_reads_in_between_do_not_make_up_for_a_long_pause():
    simulation = used_to(1)
    simulation.guess({"next": 1})
    simulation.wait(2)
    simulation.call("another")
    assert simulation.call("next").miss == "unseen"


def test_a_guess_lasts_through_several_usual_pauses_and_slow_calls_to_another_server():
    simulation = used_to(1)
    simulation.guess({"next": 1})
    for number in range(3):
        simulation.wait(1)
        call = Call("other", "search", {})
        simulation.engine.saw(simulation.now, CallStarted(simulation.now, -number, call, False))
        simulation.wait(5)
        simulation.engine.saw(simulation.now, CallEnded(simulation.now, -number, call, text("found")))
    simulation.wait(1)
    assert simulation.call("next").miss is None


@pytest.mark.parametrize(("agrees", "last"), [(True, None), (False, "unseen")])
def test_long_pauses_become_the_usual_ones_only_if_they_hide_nothing(agrees, last):
    simulation = used_to(1)
    simulation.agrees = agrees
    misses = [after_pause(simulation, f"slow{n}", 2) for n in range(20)]
    assert (misses[0], misses[-1]) == ("unseen", last)


def test_the_time_in_which_an_unseen_user_types_never_becomes_the_usual_pause():
    simulation = used_to(1)
    for number in range(10):
        simulation.wait(60)
        simulation.call(f"task{number}")
    assert after_pause(simulation, "next", 12) == "unseen"


def test_nothing_is_launched_once_a_pause_is_too_long():
    simulation = used_to(1)
    simulation.wait(2)
    assert after_pause(simulation, "next", 0.1) == "unseen"
    assert "next" not in simulation.launched


def test_a_later_session_knows_the_usual_pauses():
    later = TrackRecord()
    later.recall(json.loads(json.dumps(used_to(1).engine.record.experience())))
    assert later.pauses.longest_single_turn("get") == pytest.approx(1.5)


@pytest.mark.parametrize(
    ("tool", "seconds", "longest"), [("get", 0.4, 0.6), ("list", 0.4, 1.5), ("list", 2, 3)]
)
def test_a_sessions_own_pauses_outrank_those_of_earlier_ones(tool, seconds, longest):
    pauses = UsualPauses()
    pauses.recall({"get": [1.0] * 15})
    pauses.note(Pause(tool, seconds, may_hide_action=False))
    assert pauses.longest_single_turn("get") == pytest.approx(longest)


@pytest.mark.parametrize(("while_typing", "launches"), [(False, 2), (True, 1)])
def test_a_prompt_discards_a_guess_which_starts_again_if_it_is_still_likely(while_typing, launches):
    simulation = Simulation(while_typing=while_typing)
    simulation.guess({"next": 1})
    simulation.wait(10)
    simulation.engine.prompted(simulation.now)
    assert after_pause(simulation, "next", 1) is None
    assert simulation.launched == ["next"] * launches


@pytest.mark.parametrize("while_typing", [False, True])
def test_nothing_is_launched_and_no_model_is_asked_while_the_user_types(while_typing):
    simulation = Simulation(while_typing=while_typing)
    action(simulation, "", None, STOP_EVENT)
    simulation.guess({"next": 1})
    assert simulation.launched == ["next"] * while_typing
    assert simulation.engine.launcher.effort(simulation.now, "model") == while_typing


def test_a_written_record_is_not_guessed_until_the_ttl_has_passed():
    simulation = Simulation()
    simulation.call("BUG-1", "set")
    simulation.guess({"BUG-1": 1, "BUG-2": 1})
    assert simulation.launched == ["BUG-2"]
    simulation.wait(29)
    assert "BUG-1" not in simulation.launched
    simulation.wait(1)
    assert after_pause(simulation, "BUG-1", 1) is None


def test_a_shell_command_that_is_reported_late_discards_a_guess_at_the_record_it_names():
    simulation = Simulation()
    simulation.guess({"12": 1, "13": 1})
    action(simulation, "Bash", {"command": "gh issue close '#12'"})
    simulation.wait(1)
    assert [simulation.call(item).miss for item in ("12", "13")] == ["late_write", None]


def after_write(arguments, result="ok", earlier=()):
    writes = LateWrites()
    for given in (*earlier, arguments):
        writes.called(0, Call("s", "any", given))
    writes.wrote(1, "s", arguments, text(result), None)
    return writes


def is_held(writes, tool, arguments):
    return writes.may_change(2, 30, Call("s", tool, arguments), READ)


@pytest.mark.parametrize(
    ("written", "result", "read"),
    [
        ({"number": 12}, "ok", {"issue_id": "12"}),
        ({"id": "bug-7"}, "ok", {"key": "BUG-7"}),
        ({"page_id": "1a2b3c4d-5e6f"}, "ok", {"block_id": "1a2b3c4d5e6f"}),
        ({"files": [{"content": "x " * 10**5, "path": "src/a.py"}]}, "ok", {"path": "/work/src/a.py"}),
        ({"title": "new"}, '{"id": 31}', {"id": 31}),
        ({"sql": "UPDATE orders SET paid = true WHERE id = 5"}, "ok", {"order_id": 5}),
        ({"url": "https://shop.example/orders/5/cancel"}, "ok", {"order": 5}),
    ],
)
def test_a_record_is_recognised_however_the_write_names_it(written, result, read):
    writes = after_write(written, result)
    assert is_held(writes, "get_order", read)
    assert not is_held(writes, "get_order", dict.fromkeys(read, "9999"))


def test_values_that_most_calls_share_name_no_record():
    writes = after_write(REPOSITORY | {"number": 1}, earlier=[REPOSITORY, REPOSITORY | {"number": 5}])
    assert is_held(writes, "get_issue", REPOSITORY | {"number": 1})
    assert not is_held(writes, "get_issue", REPOSITORY | {"number": 2})


def test_the_one_record_that_a_conversation_is_about_is_still_a_record():
    writes = after_write({"issue_id": 7}, earlier=[{"issue_id": 7}] * 5)
    writes.called(1.5, Call("s", "get_user", {"id": "ann"}))
    assert is_held(writes, "get_comments", {"issue_id": 7})


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("get_settings", {}), ("get_issues", {"label": "ui"}), ("listTasks", {"board_id": 3})],
)
def test_a_list_may_hold_any_record_and_waits_for_the_agents_next_turn(tool, arguments):
    writes = after_write({"id": "BUG-1"})
    writes.called(1.01, Call("s", "get_user", {"id": "ann"}))
    assert is_held(writes, tool, arguments)
    writes.called(1.9, Call("s", "get_user", {"id": "bob"}))
    assert not is_held(writes, tool, arguments)


@pytest.mark.parametrize(
    ("started", "item", "held"), [(1.9, "BUG-1", False), (1.01, "BUG-1", True), (1.9, "BUG-2", True)]
)
def test_a_real_read_of_the_record_in_a_later_turn_frees_it(started, item, held):
    writes = after_write({"id": "BUG-1"})
    writes.was_read(started, Call("s", "get_issue", {"id": item}))
    assert is_held(writes, "get_comments", {"id": "BUG-1"}) == held
