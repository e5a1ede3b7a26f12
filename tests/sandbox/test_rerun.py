import itertools

from mcp_specproxy.calls import Call
from mcp_specproxy.context import CallEnded, CallStarted, ClientAction
from mcp_specproxy.predict.rerun import MAX_COMMANDS, RerunPredictor

IDS = itertools.count()


def guess_after(*steps):
    predictor = RerunPredictor(lambda call: call.tool == "run")
    for step in steps:
        if step in ("Edit", "Read"):
            predictor.observe(ClientAction(0, "PostToolUse", step, {}, None, writes=step == "Edit"))
            continue
        call, number = Call("s", "write" if step == "write" else "run", {"command": step}), next(IDS)
        predictor.observe(CallStarted(0, number, call, writes=True))
        predictor.observe(CallEnded(0.001 if step == "ls" else 5, number, call, {}))
    return [guess.call.arguments["command"] for guess in predictor.predict()]


def test_an_edit_by_the_client_or_a_server_calls_for_the_last_command():
    assert guess_after("test", "Edit") == ["test"]
    assert guess_after("test", "write", "Read") == ["test"]


def test_nothing_is_guessed_without_an_edit():
    assert guess_after("Edit") == []
    assert guess_after("test", "Read") == []
    assert guess_after("test", "Edit", "test", "test") == []


def test_it_follows_the_agent_to_a_narrower_command():
    assert guess_after(*["all", "Edit"] * 5, "all", "one", "Edit") == ["one"]


def test_a_quick_command_does_not_displace_the_tests():
    assert guess_after("test", "ls", "Edit") == ["test"]


def test_it_learns_that_the_tests_follow_the_linter():
    rounds = ["Edit", "lint", "test"] * 2
    assert guess_after(*rounds, "Edit") == ["lint"]
    assert guess_after(*rounds, "Edit", "lint") == ["test"]


def test_old_commands_are_forgotten():
    assert guess_after(*map(str, range(MAX_COMMANDS * 3)), "Edit") == [str(MAX_COMMANDS * 3 - 1)]
