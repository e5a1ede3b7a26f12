"""Which commands the engine gives for each order of events."""

from operator import attrgetter

import pytest

from mcp_specproxy.calls import Branch, Call, Guess, Reply
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.engine.records import SpeculationRecord
from mcp_specproxy.engine.states import Compare, Forward, Join, Launch, Serve
from mcp_specproxy.policy.probation import Verdict
from tests.engine.simulation import Simulation
from tests.policy.building import policy_of

GOOD, BAD = {"content": []}, {"content": [], "isError": True}
ON_PROBATION = "{mode: full, probation: 1}"


class Bench:
    """An engine whose `get` has the given rule. `send` is a write."""

    def __init__(self, rule="full", more=""):
        self.policy = policy_of(f"{{min_duration: 0, recheck: 0, tools: {{get: {rule}}}, {more}}}")
        self.engine, self.now, self.seen = Engine(self.policy, seed=0), 0.0, []

    def tell(self, event, *arguments, **options):
        """Report an event, and return the commands that follow, by name. A loss stands for its record."""
        self.now += 0.01
        attrgetter(event)(self.engine)(self.now, *arguments, **options)
        self.seen = list(self.engine.commands())
        return [
            command.loss or "served" if isinstance(command, SpeculationRecord) else type(command)
            for command in self.seen
            if isinstance(command, Launch | Forward | Join | Serve | Compare | Verdict | SpeculationRecord)
        ]

    def propose(self, *numbers, **details):
        guesses = [Guess(Call("s", "get", {"n": number}), 1, "test", **details) for number in numbers]
        return self.tell("propose", {"test": self.policy.candidates(guesses)})

    def running(self, number=1, *, witnessed=False, **details):
        assert self.propose(number, **details) == [Launch]
        speculation = self.seen[0].speculation
        self.tell("sent", speculation, witnessed=witnessed)
        return speculation

    def held(self, number=1, **options):
        speculation = self.running(number, **options)
        self.tell("replied", speculation, Reply(GOOD))
        return speculation

    def call(self, call_id=1, tool="get", number=1):
        decision = self.policy.decide(call := Call("s", tool, {"n": number}))
        return self.tell("real_call", call_id, call, decision, self.engine.matcher.find(self.now, decision))


def test_a_call_joins_a_running_speculation_and_is_served_when_that_ends():
    bench = Bench()
    speculation = bench.running()
    assert bench.call() == [Join]
    assert bench.tell("replied", speculation, Reply(GOOD)) == [Serve]
    assert bench.tell("real_ended", 1, GOOD) == ["served"]


@pytest.mark.parametrize(
    ("rule", "overtaken", "expected"),
    [
        ("full", False, [Forward, "failed"]),
        ("full", True, [Serve]),
        ("sandbox", True, [Forward, "failed"]),
    ],
)
def test_a_joined_failure_is_served_only_where_running_it_again_would_pass_a_write(rule, overtaken, expected):
    bench = Bench(f"{{mode: {rule}, probation: 0}}")
    speculation = bench.running()
    bench.call()
    if overtaken:
        bench.call(2, "send")
    assert bench.tell("replied", speculation, Reply(BAD)) == expected


@pytest.mark.parametrize("real_ends_first", [False, True])
@pytest.mark.parametrize("agrees", [True, False, None])
def test_probation_compares_once_both_have_ended(real_ends_first, agrees):
    bench = Bench(ON_PROBATION)
    speculation = bench.running()
    assert bench.call() == [Forward]
    ends = [("replied", speculation, Reply(GOOD)), ("real_ended", 1, GOOD)][:: -1 if real_ends_first else 1]
    assert [bench.tell(*end) for end in ends] == [[], [Compare]]
    assert bench.tell("trust.compared", speculation, agrees) == ["probation"] + [Verdict] * (
        agrees is not None
    )
    assert bool(bench.engine.pool.probation.failure(bench.now, speculation.decision)) == (agrees is False)
    if agrees:
        bench.held(2)
        assert bench.call(2, number=2) == [Join, Serve]


def test_a_real_call_with_no_result_ends_its_probation_without_a_verdict():
    bench = Bench(ON_PROBATION)
    bench.held()
    bench.call()
    assert bench.tell("real_ended", 1, None) == ["probation"]


def test_a_write_spoils_a_comparison_but_not_a_witnessed_result():
    bench = Bench(ON_PROBATION)
    bench.held(1, witnessed=True)
    bench.held(2, witnessed=True)
    bench.call(number=1)
    assert bench.tell("barrier") == ["barrier"]
    assert [one.allowed.guess.call.arguments for one in bench.engine.pool.speculations.values()] == [{"n": 2}]


@pytest.mark.parametrize(("witnessed", "expected"), [(True, [Join, Serve]), (False, ["expired", Forward])])
def test_only_a_witnessed_result_outlives_the_ttl(witnessed, expected):
    bench = Bench()
    bench.held(witnessed=witnessed)
    bench.now += 600
    assert bench.call() == expected


def test_another_proxys_write_drops_what_is_held_and_stops_launches_until_it_ends():
    bench = Bench()
    bench.held(1)
    bench.held(2, witnessed=True)
    assert bench.tell("suspend", "barrier") == ["barrier"]
    assert bench.propose(3) == []
    assert bench.call(number=2) == ["barrier", Forward]
    bench.tell("suspend", None)
    assert bench.propose(3) == [Launch]


def test_a_sandboxed_run_is_served_during_another_proxys_write_as_it_checks_for_itself():
    bench = Bench("{mode: sandbox, probation: 0}")
    bench.held()
    bench.tell("suspend", "barrier")
    assert bench.call() == [Join, Serve]


def test_nothing_is_launched_during_a_write_of_our_own():
    bench = Bench()
    bench.call(tool="send")
    assert bench.propose(1) == []


def test_a_new_policy_drops_even_witnessed_results():
    bench = Bench()
    bench.held(witnessed=True)
    assert bench.tell("set_policy", bench.policy) == ["tools_changed"]


@pytest.mark.parametrize("write_between", [False, True])
def test_two_answers_to_one_call_cost_a_tool_its_trust_unless_a_write_overlapped(write_between):
    bench = Bench(ON_PROBATION)
    bench.call(1)
    if write_between:
        bench.tell("barrier")
    bench.tell("real_ended", 1, GOOD)
    bench.call(2)
    other = {"content": [{"type": "text", "text": "other"}]}
    assert bench.tell("real_ended", 2, other) == [Verdict] * (not write_between)


@pytest.mark.parametrize(("result", "pruned"), [(GOOD, []), (BAD, ["pruned"]), (None, ["pruned"])])
def test_a_guess_that_counted_on_success_goes_when_the_call_fails(result, pruned):
    bench = Bench()
    bench.call(number=9)
    bench.running(branch=Branch(1, succeeds=True))
    assert bench.tell("real_ended", 1, result) == pruned
    assert bench.tell("tick") == []


def test_a_request_for_input_drops_the_speculations_that_no_call_has_joined():
    bench = Bench()
    joined = bench.running(1)
    bench.running(2)
    bench.propose(3)
    bench.call()
    assert len(bench.engine.pool.at_the_server()) == 2
    assert bench.tell("trust.input_requested") == ["needs_input", Verdict]
    assert list(bench.engine.pool.speculations.values()) == [joined]


def test_the_end_of_one_speculation_makes_room_for_the_next():
    bench = Bench(more="limits: {concurrent: 1}")
    assert bench.propose(1, 2) == [Launch]
    bench.tell("sent", first := bench.seen[0].speculation)
    assert bench.tell("replied", first, Reply(GOOD)) == [Launch]


@pytest.mark.parametrize("event", ["call", "prompt"])
def test_guesses_lapse_with_the_next_call_or_prompt(event):
    bench = Bench()
    bench.tell("suspend", "barrier")
    bench.propose(1)
    bench.call(number=2) if event == "call" else bench.tell("prompted")
    bench.tell("suspend", None)
    assert bench.tell("tick") == []


def test_a_protocol_error_is_not_served():
    bench = Bench()
    assert bench.tell("replied", bench.running(), Reply(None, {"code": 1})) == ["failed"]


def test_a_request_for_input_during_a_write_is_not_blamed_on_a_guess():
    bench = Bench()
    bench.running(witnessed=True)
    bench.call(tool="send")
    assert bench.tell("trust.input_requested") == ["needs_input"]


LIMITED = {"content": [{"type": "text", "text": "429 Too Many Requests"}], "isError": True}


@pytest.mark.parametrize(
    "reply",
    [Reply(LIMITED), Reply({"resultType": "input_required"}, is_final=False), Reply(None, {"code": 1})],
)
@pytest.mark.parametrize("overtaken", [False, True])
def test_whatever_its_reply_a_joined_read_is_not_sent_after_a_later_write(reply, overtaken):
    bench = Bench()
    speculation = bench.running()
    bench.call()
    if overtaken:
        bench.call(2, "send")
    assert bench.tell("replied", speculation, reply)[0] == (Serve if overtaken else Forward)


def test_a_read_that_joined_on_a_second_instance_is_sent_before_a_later_write():
    bench = Bench()
    bench.engine.record.second_instance = True
    bench.running()
    bench.call()
    bench.call(2, "send")
    assert [command.call_id for command in bench.seen if isinstance(command, Forward)] == [1, 2]


def test_a_speculation_under_a_guard_is_served_when_it_has_ended_but_never_joined():
    bench = Bench("{mode: full, prefix: {n: guard}}")
    bench.running()
    assert bench.call() == ["late", Forward]
    bench.tell("real_ended", 1, GOOD)
    bench.held(2)
    assert bench.call(2, number=2) == [Join, Serve]


@pytest.mark.parametrize(("asleep", "later", "served"), [(31, 0, False), (20, 11, False), (20, 9, True)])
def test_time_asleep_with_a_speculation_in_flight_counts_against_its_ttl(asleep, later, served):
    bench = Bench(more="sees_agent: true")
    speculation = bench.running()
    bench.now += asleep
    bench.tell("woke", asleep)
    bench.tell("replied", speculation, Reply(GOOD))
    bench.now += later
    assert (Serve in bench.call()) == served


def test_a_tools_quick_commands_do_not_stop_the_guessing_of_its_sandboxed_ones():
    rule = {"mode": "sandbox", "when": {"id": ["tests"]}}
    simulation = Simulation(0.001, rule=rule, trust_annotations=False)
    for _ in range(5):
        simulation.call("ls")
    assert simulation.engine.launcher.could_pay()
