import pytest

from mcp_specproxy.calls import Call, Guess
from mcp_specproxy.config.root import Config
from mcp_specproxy.context import CallEnded, SpeculationEnded, UserPrompt
from mcp_specproxy.predict.interface import Prediction
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.replay.format import Session
from mcp_specproxy.replay.replay import Replay
from mcp_specproxy.replay.timeline import Subject
from tests.prediction.agent import SERVER, tool
from tests.prediction.shop import TOOLS, browsing, call

DECLARED = {"servers": {SERVER: {"tools": {"alpha": "full", "beta": "full"}}}}


class Scripted:
    """Guesses `beta` with these values once, at the start."""

    name = "scripted"

    def __init__(self, *values, latency=0.0):
        self.seen, self._latency = [], latency
        self._guesses = [
            Guess(Call(SERVER, "beta", {"x": x}), 0.9 - n / 100, self.name) for n, x in enumerate(values)
        ]

    def observe(self, context):
        self.seen.append(context)

    def predict(self):
        return self._guesses if len(self.seen) == 1 else []

    def consider(self, standing, effort):
        pass

    def long_shot_share(self):
        return 1.0

    def ask(self):
        return (Prediction(self._guesses, input_tokens=10), self._latency) if len(self.seen) == 1 else None

    def finish(self):
        pass


def play(sessions, *predictors, config=DECLARED, knowledge=None, slow=None, **options):
    subject = Subject.of(SERVER, Config.model_validate(config), {SERVER: TOOLS, "other": [tool("look")]})
    replay = Replay(subject, knowledge, **options)
    for events in sessions:
        replay.play(Session(events=events), predictors, slow)
    return replay.tally.report()


def picked(report, *names):
    return tuple(report[name] for name in names)


@pytest.mark.parametrize(("keys", "hits"), [({"x": "fuzzy"}, 1), ({}, 0)])
def test_a_replay_matches_similar_texts_as_the_live_proxy_does(keys, hits):
    config = {"servers": {SERVER: {"tools": {"beta": {"mode": "full", "keys": keys}}}}}
    events = [call("beta", x="kubernetes ingress", event={"think_s": 2, "tool_s": 1})]
    assert play([events], Scripted("ingress kubernetes"), config=config)["hits"] == hits


def test_hits_waste_and_time_are_counted_from_the_recorded_timings():
    events = [
        call("beta", x="a", event={"think_s": 2, "tool_s": 3}),
        call("change", event={"think_s": 4, "tool_s": 1}),
    ]
    report = play([events], Scripted("wrong", "a"))
    assert picked(report, "calls", "eligible", "hits", "launched", "unused") == (2, 1, 1, 2, 1)
    assert picked(report, "hidden_s", "wasted_s", "task_s", "saved_share", "perfect_share") == (
        2,
        3,
        10,
        0.2,
        0.2,
    )
    assert picked(report["tools"]["beta"], "top1_accuracy", "top3_accuracy") == (0, 1)


def test_calls_of_one_turn_save_their_time_once():
    report = play([[call("beta", x=x, event={"turn": 1}) for x in "ab"]], Scripted("a", "b"))
    assert picked(report, "hits", "hidden_s", "saved_s", "perfect_s", "assumed_timings") == (
        2,
        1,
        0.5,
        0.5,
        2,
    )


@pytest.mark.parametrize(
    ("between", "hits"),
    [
        (call("alpha"), 1),
        (call("change"), 0),
        (call("alpha", event={"think_s": 60}), 0),
        (call("look", event={"server": "other"}), 1),
        (call("anything", event={"server": "unknown"}), 0),
        ({"type": "action", "tool": "Read", "writes": False}, 1),
        ({"type": "action", "tool": "Edit"}, 0),
    ],
)
def test_a_speculation_outlives_reads_but_no_write_and_not_its_ttl(between, hits):
    assert play([[between, call("beta", x="a")]], Scripted("a"))["hits"] == hits


def test_an_error_is_no_hit():
    failing = call("beta", x="a") | {"result": {"content": [], "isError": True}}
    assert picked(play([[failing]], Scripted("a")), "hits", "unused") == (0, 1)


def test_a_predictor_sees_a_result_only_when_the_client_does():
    play([[{"type": "user", "text": "hello"}, call("beta", x="a")]], spy := Scripted("a"), prompts=False)
    assert not [context for context in spy.seen if isinstance(context, SpeculationEnded | UserPrompt)]
    assert [context.at for context in spy.seen if isinstance(context, CallEnded)] == [3.5]


def test_it_learns_as_it_goes_and_probation_costs_the_first_hits():
    sessions = [browsing(number) for number in range(10)]
    declared = play(sessions, knowledge=Knowledge())
    unconfigured = play(sessions, knowledge=Knowledge(), config={})
    assert 12 <= declared["hits"] < 20
    assert unconfigured["misses"]["probation"] == declared["hits"] - unconfigured["hits"] == 4


@pytest.mark.parametrize(("latency", "hits", "late"), [(1, 1, 0), (4, 0, 1)])
def test_a_slow_predictor_counts_only_if_it_answers_within_the_window(latency, hits, late):
    report = play([[call("beta", x="a")]], slow=Scripted("a", latency=latency))
    assert (report["hits"], *picked(report["model"], "late", "input_tokens")) == (hits, late, 10)


class Insisting(Scripted):
    def predict(self):
        return self._guesses


@pytest.mark.parametrize(
    ("before", "think_s", "sees_agent", "miss"),
    [
        (call("alpha"), 3, False, None),
        (call("alpha"), 8, True, None),
        (call("alpha"), 8, False, "unseen"),
        (call("beta", x="a"), 3, True, "repeat"),
        (call("change", x="a"), 3, True, "late_write"),
    ],
)
def test_a_replay_keeps_the_rules_for_fresh_answers(before, think_s, sees_agent, miss):
    replay = Replay(Subject.of(SERVER, Config.model_validate(DECLARED), {SERVER: TOOLS}), None)
    events = [before, call("beta", x="a", event={"think_s": think_s})]
    replay.play(Session(events=events, sees_agent=sees_agent), [Insisting("a")])
    assert replay.tally.report()["misses"].keys() - {"not_guessed", "policy"} == {miss} - {None}
    # The first of two equal calls is a hit.
    assert replay.tally.report()["hits"] == (miss in (None, "repeat"))


@pytest.mark.parametrize(("error", "hits"), [("429: rate limit exceeded", 0), ("not found", 1)])
def test_a_recorded_rate_limit_stops_the_guessing_as_a_live_one_does(error, hits):
    class AfterAResult(Scripted):
        def predict(self):
            return self._guesses if isinstance(self.seen[-1], CallEnded) else []

    refusal = {"content": [{"type": "text", "text": error}], "isError": True}
    events = [
        call("alpha", event={"think_s": 1, "tool_s": 1, "result": refusal}),
        call("beta", x="a", event={"think_s": 2, "tool_s": 1}),
    ]
    assert play([events], AfterAResult("a"))["hits"] == hits
