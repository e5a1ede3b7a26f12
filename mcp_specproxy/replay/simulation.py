"""The world of a replay: a virtual clock, and an upstream that answers from the trace."""

import heapq
import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median
from typing import Protocol

from mcp_specproxy.attach.habits import PRIOR_CHARS
from mcp_specproxy.attach.wording import shown_text
from mcp_specproxy.calls import Call, JsonObject, Reply
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.engine.records import CallRecord, SpeculationRecord
from mcp_specproxy.engine.states import Command, Compare, Forward, Launch, Serve, SpeculativeCall
from mcp_specproxy.engine.timings import PRIOR_DURATION_S
from mcp_specproxy.policy.probation import Verdict, same_answer
from mcp_specproxy.replay.format import ActionEvent, CallEvent, UserEvent
from mcp_specproxy.replay.tally import Tally
from mcp_specproxy.replay.timeline import Batch, Subject, Turn, call_of, duration, pause_before
from mcp_specproxy.telemetry.entries import EntryBuilder

STAND_INS = 101
_UNRECORDED: JsonObject = {"content": []}
_UNKNOWN_TOOLS: JsonObject = {"content": [{"type": "text", "text": "." * int(PRIOR_CHARS)}]}


class SimulatedServer(Protocol):
    """What speculations are sent to in a replay."""

    def answer(self, call: Call) -> tuple[JsonObject | None, float]:
        """The result, and the seconds that it takes."""
        ...


class StandIns:
    """Results for wrong guesses that are attached: a recording lacks them, but they cost text and mislead."""

    def __init__(self) -> None:
        self._results: dict[str, deque[JsonObject]] = defaultdict(lambda: deque(maxlen=STAND_INS))

    def note(self, turns: Sequence[Turn]) -> None:
        for event in _events(turns):
            if isinstance(event, CallEvent) and event.result and not event.result.get("isError"):
                self._results[event.tool].append(event.result)

    def typical(self, tool: str) -> JsonObject:
        """The tool's recent result of median size."""
        results = sorted(self._results[tool], key=lambda result: len(shown_text(result)))
        return results[len(results) // 2] if results else _UNKNOWN_TOOLS


class RecordedUpstream:
    """Answers a speculation as the trace answers that call between the same two barriers."""

    def __init__(self, subject: Subject, turns: Sequence[Turn], stand_ins: "StandIns | None" = None) -> None:
        """A call that the trace does not have gets an empty result, or else one of the `stand_ins`."""
        self._subject = subject
        self._stand_ins = stand_ins
        self._answers: dict[tuple[int, str], CallEvent] = {}
        self.barriers = 0
        """How many have been played so far."""
        durations = defaultdict(list)
        barriers = 0
        # A call's key depends on the entities that the results before it have shown.
        policy = subject.policy.for_conversation(None)
        for event in _events(turns):
            if isinstance(event, ActionEvent):
                barriers += event.writes
            elif isinstance(event, CallEvent):
                call = call_of(event, subject.server)
                if call.server == subject.server:
                    self._answers.setdefault((barriers, policy.decide(call).key), event)
                    policy.observe_recorded(call, event.result)
                    durations[call.tool].append(duration(event))
                barriers += subject.writes(call)
        self._usual = {tool: median(seconds) for tool, seconds in durations.items()}

    def answer(self, call: Call) -> tuple[JsonObject | None, float]:
        event = self._answers.get((self.barriers, self._subject.policy.decide(call).key))
        if event is None:
            stand_in = self._stand_ins.typical(call.tool) if self._stand_ins else _UNRECORDED
            return stand_in, self._usual.get(call.tool, PRIOR_DURATION_S)
        return event.result, duration(event)


def _events(turns: Sequence[Turn]) -> Iterator[UserEvent | ActionEvent | CallEvent]:
    for turn in turns:
        if isinstance(turn, Batch):
            yield from turn.calls
        else:
            yield turn


def task_time(turns: Sequence[Turn]) -> float:
    return sum(pause_before(turn) + _length(turn) for turn in turns if not isinstance(turn, UserEvent))


def _length(turn: Batch | ActionEvent) -> float:
    return max(map(duration, turn.calls)) if isinstance(turn, Batch) else duration(turn)


def perfect_savings(subject: Subject, turns: Sequence[Turn]) -> Iterator[tuple[str, float]]:
    """For each turn, its slowest tool and the seconds that a guesser who knows the future would save."""
    since_barrier = 0.0
    for turn in turns:
        since_barrier += pause_before(turn)
        if isinstance(turn, ActionEvent):
            since_barrier = 0.0 if turn.writes else since_barrier + duration(turn)
        elif isinstance(turn, Batch):
            left = 0.0
            written = False
            for event in turn.calls:
                call = call_of(event, subject.server)
                ahead = not written and call.server == subject.server and subject.policy.decide(call).eligible
                left = max(left, duration(event) - (since_barrier if ahead else 0))
                written |= subject.writes(call)
            if left < _length(turn):
                yield max(turn.calls, key=duration).tool, _length(turn) - left
            since_barrier = 0.0 if written else since_barrier + left


class VirtualDriver:
    """Carries out the engine's commands on a virtual clock, as the core does on the real one."""

    def __init__(self, engine: Engine, upstream: SimulatedServer, tally: Tally, now: float) -> None:
        self.engine = engine
        engine.record.baseline.is_exact = True
        self.now = now
        self.verdicts: list[Verdict] = []
        self.speculations: list[SpeculationRecord] = []
        self._upstream = upstream
        self._tally = tally
        self._entries = EntryBuilder("", "", engine.pool.policy.server, str, shadow=False, arguments=False)
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()
        self._waiting: dict[int, tuple[CallEvent, Callable[[], None]]] = {}

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self.now + seconds, next(self._order), action))

    def wait(self, seconds: float) -> None:
        end = self.now + seconds
        while self.advance(end):
            pass
        self.now = end

    def advance(self, limit: float = math.inf) -> bool:
        """Let the next thing happen, if it is due by `limit`."""
        self._obey()
        planned = self._agenda[0][0] if self._agenda else math.inf
        deadline = self.engine.deadline()
        due = planned if deadline is None else min(planned, deadline)
        if due > limit or due == math.inf:
            return False
        self.now = max(self.now, due)
        if due == planned:
            heapq.heappop(self._agenda)[2]()
        else:
            self.engine.tick(self.now)
        self._obey()
        return True

    def call(self, call_id: int, call: Call, event: CallEvent, answered: Callable[[], None]) -> None:
        decision = self.engine.pool.policy.decide(call)
        self._waiting[call_id] = event, answered
        match = self.engine.matcher.find(self.now, decision)
        self.engine.real_call(self.now, call_id, call, decision, match)
        self._obey()

    def close(self) -> None:
        self.engine.suspend(self.now, "closed")
        self._obey()

    def _obey(self) -> None:
        for command in self.engine.commands():
            self._carry_out(command)

    def _carry_out(self, command: Command) -> None:
        match command:
            case Launch(speculation):
                result, seconds = self._upstream.answer(speculation.allowed.guess.call)
                self.engine.sent(self.now, speculation)
                reply = Reply(result, size=len(str(result)))
                self.after(seconds, lambda: self.engine.replied(self.now, speculation, reply))
            case Forward(call_id):
                self.after(duration(self._waiting[call_id][0]), partial(self._replied, call_id))
            case Serve(call_id):
                self.after(0, partial(self._answer, call_id))
            case Compare(speculation, real):
                self.engine.trust.compared(self.now, speculation, _agrees(speculation, real))
            case CallRecord():
                self._tally.add(command.call.tool, self._entries.call(command))
            case SpeculationRecord():
                self.speculations.append(command)
                self._tally.add(command.guess.call.tool, self._entries.speculation(command))
            case Verdict():
                self.verdicts.append(command)

    def _replied(self, call_id: int) -> None:
        """A recorded refusal counts as a rate limit. What a second try would have got is not known."""
        event, _ = self._waiting[call_id]
        self.engine.real_replied(self.now, call_id, Reply(event.result), can_repeat=False)
        self._answer(call_id)

    def _answer(self, call_id: int) -> None:
        event, answered = self._waiting.pop(call_id)
        self.engine.real_ended(self.now, call_id, event.result)
        policy = self.engine.pool.policy
        policy.observe_recorded(call_of(event, policy.server), event.result)
        answered()


def _agrees(speculation: SpeculativeCall, real: JsonObject) -> bool | None:
    """None for a near match: a trace does not say what the server would have answered to the guess."""
    if speculation.claim and speculation.claim.decision.key != speculation.decision.key:
        return None
    return same_answer(speculation.result or {}, real, speculation.decision.volatile)
