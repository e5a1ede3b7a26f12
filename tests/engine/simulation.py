"""The engine against a modelled server, on a virtual clock."""

import heapq
import itertools
from functools import partial

from mcp_specproxy.attach.attacher import Attacher
from mcp_specproxy.calls import Call, Guess, Reply
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.engine.records import CallRecord, SpeculationRecord
from mcp_specproxy.engine.states import Compare, Forward, Launch, Serve
from mcp_specproxy.policy.policy import Policy
from tests.support.scripted import TOOLS

RESULT = {"content": []}


def get(item):
    return Call("s", "get", {"id": str(item)})


class Simulation:
    """`crowding` is how much longer a call takes for each other one that the server is working on."""

    def __init__(self, seconds=0.5, *, serial=False, crowding=0.0, shadow=False, rule="full", **settings):
        settings = {"sees_agent": True} | settings
        self.policy = Policy("s", ServerSettings(tools={"get": rule}, **settings), TOOLS)
        self.engine = Engine(self.policy, seed=0, shadow=shadow)
        self.attacher = Attacher(self.engine)
        self.seconds, self.serial, self.crowding = seconds, serial, crowding
        self.now, self.size = 0.0, 10
        self.agrees = True
        self.launched, self.calls, self.speculations = [], [], []
        self._ends, self._events, self._order, self._ids = [], [], itertools.count(), itertools.count(1)

    def guess(self, chances, predictor="test", **details):
        guesses = [Guess(get(item), chance, predictor, **details) for item, chance in chances.items()]
        self.engine.propose(self.now, {predictor: self.policy.candidates(guesses)})
        self.carry_out()

    def begin(self, item, tool="get"):
        call, call_id = Call("s", tool, {"id": str(item)}), next(self._ids)
        decision = self.policy.decide(call)
        self.engine.real_call(self.now, call_id, call, decision, self.engine.matcher.find(self.now, decision))
        self.carry_out()
        return call_id

    def finish(self):
        while self.engine.pool.real_calls:
            self.wait(self._events[0][0] - self.now)
        return self.calls[-1]

    def call(self, item, tool="get"):
        self.begin(item, tool)
        return self.finish()

    def wait(self, seconds):
        until = self.now + seconds + 1e-9
        while True:
            reply, deadline = self._events[0][0] if self._events else until + 1, self.engine.deadline()
            if deadline is not None and deadline < min(reply, until):
                self.now = deadline
                self.engine.tick(self.now)
            elif reply <= until:
                self.now, _, event = heapq.heappop(self._events)
                event(self.now)
            else:
                break
            self.carry_out()
        self.now = until

    def _send(self, on_reply):
        self._ends = [end for end in self._ends if end > self.now]
        start = max([self.now, *self._ends]) if self.serial else self.now
        self._ends.append(start + self.seconds * (1 + self.crowding * len(self._ends)))
        heapq.heappush(self._events, (self._ends[-1], next(self._order), on_reply))

    def carry_out(self):
        engine = self.engine
        for command in engine.commands():
            match command:
                case Launch(speculation):
                    self.launched.append(speculation.allowed.sends.arguments["id"])
                    engine.sent(self.now, speculation)
                    self._send(
                        partial(engine.replied, speculation=speculation, reply=Reply(RESULT, size=self.size))
                    )
                case Forward(call_id):
                    self._send(partial(engine.real_ended, call_id=call_id, result=RESULT))
                case Serve(call_id):
                    engine.real_ended(self.now, call_id, RESULT)
                case Compare(speculation):
                    engine.trust.compared(self.now, speculation, self.agrees)
                case CallRecord():
                    self.calls.append(command)
                case SpeculationRecord():
                    self.speculations.append(command)
