"""Running ahead stops where it does not pay, and is tried again seldom."""

import json
from pathlib import Path

import pytest

from mcp_specproxy.checks.prediction import payoff
from mcp_specproxy.checks.prediction.knowledge import CheckKnowledge
from mcp_specproxy.store.checks import load_checks, save_checks
from mcp_specproxy.store.database import opened_store
from tests.checks.coding import Coder
from tests.checks.test_predictor import Agent
from tests.clients.transcript import TranscriptWriter


def test_a_command_that_only_wastes_is_neither_guessed_nor_watched_and_the_others_go_on():
    agent = Agent()
    agent.run("pytest")
    agent.run("mypy")
    agent.knowledge.settle(["mypy"], 200, 0)
    agent.knowledge.settle(["pytest", "-q"], 1, 110)
    assert agent.edit() == ["mypy"]
    assert (agent.predictor.watches(["pytest"]), agent.predictor.watches(["mypy"])) == (False, True)


def test_each_rest_is_twice_as_long_as_the_last():
    agent, rests = Agent(), []
    agent.run("pytest")
    for _ in range(3):
        agent.knowledge.settle(["pytest"], 0, 200)
        agent = Agent(CheckKnowledge(json.loads(json.dumps(agent.knowledge.as_json()))))
        rests.append(0)
        while not agent.predictor.watches(["pytest"]):
            assert agent.edit() == agent.act("Bash", command="ls") == []
            agent.act("Bash", command="timeout 9 pytest | tail")
            rests[-1] += 1
    assert rests == [payoff.FIRST_REST_RUNS * times for times in (1, 2, 4)]


@pytest.mark.parametrize(("edits", "seconds", "kept"), [(False, 6, 2), (True, 13, 5), (True, 10, 8)])
def test_what_a_later_run_pays_back_is_no_saving(edits, seconds, kept):
    agent = Agent()
    agent.run("go test", seconds=10)
    agent.knowledge.settle(["go", "test"], 8, 0)
    agent.knowledge.payoff.lost_cache("go test", 8)
    if edits:
        agent.edit()
    agent.run("go test", seconds=seconds)
    assert agent.knowledge.payoff.commands["go test"].saved_s == kept


@pytest.mark.parametrize(("chance", "guessed"), [(0.03, []), (0.05, ["pytest"])])
def test_no_guess_runs_at_three_percent_even_while_waste_is_cheap(chance, guessed):
    agent = Agent()
    agent.run("pytest")
    agent.knowledge.when.of = lambda features: chance
    agent.knowledge.which.of = lambda features: 1.0
    assert agent.edit() == guessed


def estimate(user, *, pause_s, command, rounds, seconds=20):
    writer = TranscriptWriter()
    for number in range(rounds):
        writer.call("Edit", {"file_path": "/work/shop/a.py"}, tool_s=0.1)
        writer.result(writer.use("Bash", {"command": command.format(number)}, after_s=pause_s), "ok", seconds)
    writer.rows = [row | {"cwd": "/work/shop"} for row in writer.rows]
    return user.report("estimate", writer.save(user.root / "session.jsonl"))["checks"]


@pytest.mark.parametrize(("pause_s", "saves"), [(15, True), (90, False)])
def test_the_estimate_keeps_a_run_through_long_thought_but_not_past_the_ttl(user, pause_s, saves):
    assert (estimate(user, pause_s=pause_s, command="pytest", rounds=8)["saved_s"] > 60) == saves


def test_a_result_does_not_expire_while_probation_waits_for_the_real_run(user):
    assert estimate(user, pause_s=60, command="pytest", rounds=5, seconds=50)["saved_s"] == pytest.approx(
        150, abs=1
    )


def test_a_long_history_without_a_hit_wastes_under_five_minutes(user):
    figures = estimate(user, pause_s=15, command="pytest -k new{}", rounds=600)
    assert 0 < figures["wasted_s"] < 300 + 4 * figures["saved_s"]


@pytest.mark.integration
def test_a_resting_projects_shell_is_left_alone_and_stats_says_so(user):
    coder = Coder(user, {"test.sh": "#!/bin/sh\n"}, "test.sh", prepare="chmod +x test.sh")
    owner = {"scope": "", "server": "exec", "project": str(user.project)}
    knowledge = CheckKnowledge()
    knowledge.ran(".", ("./test.sh",), None, 5)
    knowledge.settle(["./test.sh"], 2, 400)
    with opened_store(user.state, None) as database:
        save_checks(database, owner, knowledge.as_json())

    look = "./test.sh; ls /tmp/specproxy-shell-0/$CLAUDE_PID"
    assert coder.session([coder.read(), coder.run(look)]) == ["ask"]
    assert coder.outcomes() == []
    [line] = [line for line in user.specproxy("stats").stdout.splitlines() if "did not pay" in line]
    assert f"all checks in {user.project} (saved 2.0 s, wasted 6.7 min" in line
    with opened_store(user.state, None) as database:
        assert (
            CheckKnowledge(load_checks(database, owner)).payoff.project.rest_runs
            == payoff.FIRST_REST_RUNS - 1
        )


def test_what_an_earlier_release_learned_opens_with_full_credit():
    saved = json.loads(Path(__file__).with_name("knowledge_4d61164.json").read_text())
    knowledge = CheckKnowledge(saved)
    assert json.loads(json.dumps(knowledge.as_json())).items() >= saved.items()
    assert knowledge.payoff.project.credit_s == payoff.PROJECT_LEARNING_S
    assert Agent(knowledge).edit() == ["make check"]
