"""Throws reads, writes, guesses, cancellations, failures and delays at the engine.

The server is a dict. It applies a call at any moment between its sending and its reply. So a direct
connection could give a read any value that the item had between the real call's arrival and its answer.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from mcp_specproxy.calls import Call, Guess, Reply
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.engine.freshness import Freshness
from mcp_specproxy.engine.late_writes import LateWrites
from mcp_specproxy.engine.pauses import UsualPauses
from mcp_specproxy.engine.records import CallRecord, SpeculationRecord
from mcp_specproxy.engine.states import Compare, Forward, Launch, Match, Release, Serve
from mcp_specproxy.policy.policy import Policy
from tests.support.scripted import TOOLS

TTL = 10
SETTINGS = ServerSettings(ttl=TTL, min_duration=0, tools={"get": "full"}, limits={"concurrent": 3, "held": 2})
ITEMS, PICK = st.sampled_from("ab"), st.integers(0, 7)
# `echo` is known only by its annotation, and so goes through probation.
READS = st.sampled_from(["get", "get", "get", "echo"])
FAILS = st.sampled_from([False, False, False, True])
# Seconds for one of the model's turns.
THOUGHTS = st.sampled_from([3.0, 3.5, 3.9])
TURNS = settings(max_examples=40, stateful_step_count=30)
RUNS = settings(max_examples=150, stateful_step_count=60)


@dataclass(eq=False)
class Flight:
    call: Call
    speculation: object = None
    call_id: int | None = None
    result: dict | None = None


@dataclass
class Waiting:
    call: Call
    possible: set = field(default_factory=set)
    overtaken: bool = False


class World(RuleBasedStateMachine):
    """The engine, the server, and the check of each answer."""

    engine_type = Engine

    def __init__(self):
        super().__init__()
        self.policy = Policy("s", SETTINGS, TOOLS)
        self.engine = self.engine_type(self.policy, seed=0)
        # The scheduler's caution would only leave fewer speculations to go wrong.
        scheduler = self.engine.pool.scheduler
        scheduler.serial, scheduler.pays, scheduler.record.load.effort = (
            (lambda _: False),
            (lambda _: True),
            (lambda _: 1),
        )
        self.now, self.values, self.calls = 0.0, Counter(), 0
        self.flights, self.waiting, self.launched, self.served = [], {}, set(), set()

    def guess(self, guesses):
        guessed = [Guess(Call("s", tool, {"id": item}), 1.0, "test") for tool, item in guesses]
        self.engine.propose(self.now, {"test": self.policy.candidates(guessed)})
        self.carry_out()

    def server_catches_up(self):
        while self.flights:
            self.server_replies(0, fails=False)

    def server_replies(self, pick, fails):
        self.now += 0.001
        self.apply(flight := self.flights.pop(pick % len(self.flights)))
        result = {"isError": True} if fails else flight.result
        if flight.speculation:
            self.engine.replied(self.now, flight.speculation, Reply(result, size=10))
        elif flight.call_id in self.waiting:
            self.answer(flight.call_id, result)
        self.carry_out()

    @invariant()
    def limits_hold(self):
        unclaimed = [s for s in self.engine.pool.speculations.values() if s.claim is None]
        assert sum(s.ended is None for s in unclaimed) <= 3
        assert sum(s.ended is not None for s in unclaimed) <= 2

    def teardown(self):
        self.engine.suspend(self.now, "closed")
        self.carry_out()
        self.server_catches_up()
        assert not self.waiting, "a real call got no answer"
        assert not self.launched, "a speculation was never released"

    def start(self, call):
        self.calls += 1
        self.waiting[self.calls] = Waiting(call, {self.values[call.arguments["id"]]})
        decision = self.policy.decide(call)
        self.engine.real_call(
            self.now, self.calls, call, decision, self.engine.matcher.find(self.now, decision)
        )
        self.carry_out()

    def change(self, item):
        self.values[item] += 1
        for waiting in self.waiting.values():
            if waiting.call.arguments["id"] == item:
                waiting.possible.add(self.values[item])

    def apply(self, flight):
        if flight.result is None:
            item = flight.call.arguments["id"]
            if flight.call.tool == "set":
                self.change(item)
            flight.result = {"call": flight.call.tool + item, "value": self.values[item]}

    def answer(self, call_id, result):
        waiting = self.waiting.pop(call_id)
        if not result.get("isError"):
            assert result["call"] == waiting.call.tool + waiting.call.arguments["id"], "another call's answer"
            assert result["value"] in waiting.possible, "a stale answer"
        self.engine.real_ended(self.now, call_id, result)

    def carry_out(self):
        for command in self.engine.commands():
            match command:
                case Launch(speculation):
                    assert speculation.allowed.sends.tool != "set", "a write was run ahead"
                    self.launched.add(speculation)
                    self.flights.append(Flight(speculation.allowed.sends, speculation))
                    self.engine.sent(self.now, speculation)
                case Release(speculation):
                    self.launched.remove(speculation)
                case Forward(call_id):
                    assert all(flight.call_id != call_id for flight in self.flights), "sent twice"
                    self.flights.append(Flight(self.waiting[call_id].call, call_id=call_id))
                case Serve(call_id, Match(speculation)):
                    assert speculation not in self.served, "served twice"
                    assert self.now - speculation.ended <= TTL, "served past its TTL"
                    assert not speculation.result.get("isError") or self.waiting[call_id].overtaken
                    self.served.add(speculation)
                    self.answer(call_id, speculation.result)
                case Compare(speculation, real):
                    self.engine.trust.compared(self.now, speculation, speculation.result == real)
                case CallRecord(miss=miss):
                    self.seen[miss or "hit"] += 1
                case SpeculationRecord(loss=loss):
                    self.seen[loss] += 1


class Session(World):
    """Anything may happen at any moment, but the proxy sees every write, and each lands before its reply."""

    seen = Counter()  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.engine.pool.freshness.set_sight(True)
        # What keeps guesses from a record that was just read or written would hide a broken barrier.
        self.engine.pool.freshness.was_asked = lambda _: False
        self.engine.pool.freshness.doubt_about_call = lambda *_: None

    @rule(guesses=st.lists(st.tuples(READS | st.just("set"), ITEMS), min_size=1, max_size=4))
    def predictor_guesses(self, guesses):
        self.guess(guesses)

    @precondition(lambda self: self.flights)
    @rule()
    def server_answers_all(self):
        self.server_catches_up()

    @precondition(lambda self: self.flights)
    @rule(pick=PICK, fails=FAILS)
    def server_answers_one(self, pick, fails):
        self.server_replies(pick, fails)

    @rule(tool=READS, item=ITEMS, fails=FAILS, then=st.sampled_from(["read", "write", "wait"]))
    def guess_and_get_a_reply(self, tool, item, fails, then):
        """Single steps alone seldom line up into a hit."""
        self.guess([(tool, item)])
        if self.flights:
            self.server_replies(len(self.flights) - 1, fails)
        if then == "write":
            self.write(item, at_once=True)
        elif then == "wait":
            self.time_passes(TTL + 1, ticks=False)
        self.read(tool, item)

    @rule(item=ITEMS)
    def join_and_cancel(self, item):
        self.guess([("get", item)])
        self.read("get", item)
        if self.waiting:
            self.client_cancels(len(self.waiting) - 1)

    @rule(tool=READS, item=ITEMS)
    def read(self, tool, item):
        self.start(Call("s", tool, {"id": item}))

    @rule(item=ITEMS, at_once=st.booleans())
    def write(self, item, at_once):
        for waiting in self.waiting.values():
            waiting.overtaken = True
        self.start(Call("s", "set", {"id": item}))
        if at_once:
            self.server_replies(len(self.flights) - 1, fails=False)

    @rule(item=ITEMS)
    def another_proxy_writes(self, item):
        self.change(item)
        for waiting in self.waiting.values():
            waiting.overtaken = True
        self.engine.barrier(self.now)
        self.carry_out()

    @precondition(lambda self: self.flights)
    @rule(pick=PICK)
    def server_works(self, pick):
        self.apply(self.flights[pick % len(self.flights)])

    @precondition(lambda self: self.waiting)
    @rule(pick=PICK)
    def client_cancels(self, pick):
        call_id = list(self.waiting)[pick % len(self.waiting)]
        # The live session keeps a cancelled write open until the server is done, so here it takes effect now.
        for flight in self.flights:
            if flight.call_id == call_id:
                self.apply(flight)
        del self.waiting[call_id]
        self.engine.real_ended(self.now, call_id, None, cancelled=True)
        self.carry_out()

    @rule(seconds=st.sampled_from([0.01, 1, TTL + 1]), ticks=st.booleans())
    def time_passes(self, seconds, ticks):
        self.now += seconds
        if ticks:
            self.engine.tick(self.now)
            self.carry_out()


class Agent(World):
    """An agent that takes turns, and whose world changes in ways that no barrier shows."""

    seen = Counter()  # noqa: RUF012

    @initialize()
    def begin(self):
        self.items, self.asked = map("item{}".format, itertools.count()), []

    @rule(tool=READS, thought=THOUGHTS)
    def opens_a_record(self, tool, thought):
        item = self.guessed(tool, next(self.items))
        self.think(thought)
        self.call(tool, item)

    @precondition(lambda self: self.asked)
    @rule(pick=PICK, thought=THOUGHTS)
    def polls(self, pick, thought):
        tool, item = self.asked[pick % len(self.asked)]
        self.change(self.guessed(tool, item))
        self.think(thought)
        self.call(tool, item)

    @rule(thought=THOUGHTS, reads_another_first=st.booleans())
    def writes_unseen(self, thought, reads_another_first):
        tool = "get"
        items = [self.guessed(tool, next(self.items)) for _ in range(1 + reads_another_first)]
        self.think(thought)
        for item in items:
            self.change(item)
        self.think(thought)
        for item in items:
            self.call(tool, item)

    @rule(tool=READS, thought=THOUGHTS)
    def writes_and_it_lands_late(self, tool, thought):
        self.think(thought)
        self.call("set", item := next(self.items))
        self.guessed(tool, item)
        self.think(thought / 2)
        self.change(item)
        self.think(thought / 2)
        self.call(tool, item)

    @rule(tool=READS, thought=THOUGHTS)
    def user_acts_and_speaks(self, tool, thought):
        self.change(item := self.guessed(tool, next(self.items)))
        self.engine.prompted(self.now)
        self.think(thought)
        self.call(tool, item)

    def guessed(self, tool, item):
        self.guess([(tool, item)])
        self.server_catches_up()
        return item

    def think(self, seconds):
        self.now += seconds
        self.engine.tick(self.now)
        self.carry_out()

    def call(self, tool, item):
        self.start(Call("s", tool, {"id": item}))
        self.server_catches_up()
        self.asked += [(tool, item)] * (tool != "set")


def test_every_answer_is_one_that_a_direct_connection_could_give():
    run_state_machine_as_test(Session, settings=RUNS)
    assert {"hit", "barrier", "expired", "failed", "cancelled", "probation"} <= Session.seen.keys()
    assert Session.seen["hit"] > 20


def test_the_machine_finds_a_stale_answer_once_the_barrier_is_removed():
    class WithoutBarrier(Engine):
        def barrier(self, now, write=None):
            for real in self.pool.real_calls.values():
                real.overtaken = True

    class Unsafe(Session):
        engine_type = WithoutBarrier

        def teardown(self):
            pass

    until_found = settings(RUNS, max_examples=2000, phases=[Phase.generate], report_multiple_bugs=False)
    with pytest.raises(AssertionError, match="a stale answer"):
        run_state_machine_as_test(Unsafe, settings=until_found)


def test_an_agent_that_polls_writes_unseen_and_has_writes_land_late_gets_no_old_answer():
    run_state_machine_as_test(Agent, settings=TURNS)
    assert {"hit", "repeat", "unseen", "late_write", "typing"} <= Agent.seen.keys()
    assert Agent.seen["hit"] > 50


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (Freshness, "was_asked", lambda *_: False),
        (LateWrites, "may_change", lambda *_: False),
        (UsualPauses, "longest_single_turn", lambda *_: TTL),
        (Engine, "prompted", lambda *_: None),
    ],
)
def test_the_agent_finds_a_stale_answer_once_a_rule_is_removed(monkeypatch, owner, name, broken):
    monkeypatch.setattr(owner, name, broken)
    monkeypatch.setattr(Agent, "teardown", lambda _: None)
    monkeypatch.setattr(Agent, "seen", Counter())
    with pytest.raises(AssertionError, match="a stale answer"):
        run_state_machine_as_test(
            Agent, settings=settings(TURNS, phases=[Phase.generate], report_multiple_bugs=False)
        )
