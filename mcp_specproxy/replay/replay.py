"""Learning from recorded sessions, and playing them to the engine and predictors on a virtual clock.

A trace has results only for the calls that were made. To show a predictor a speculation's result would tell
it which guesses come true, so replay shows it none, and makes no guesses from speculated results.
"""

import asyncio
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Protocol, runtime_checkable

from mcp_specproxy.attach.attacher import Attacher
from mcp_specproxy.attach.wording import as_context, attachment, length_of, room_beside, shown_text
from mcp_specproxy.calls import Call, Guess, JsonObject
from mcp_specproxy.config.models import DEFAULT_MONEY_PER_DAY, SpeculatorSettings
from mcp_specproxy.context import CallEnded, CallStarted, Context, UserPrompt
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.engine.records import PredictionRecord
from mcp_specproxy.engine.timings import PRIOR_WINDOW_S
from mcp_specproxy.errors import warn_once
from mcp_specproxy.policy.probation import Verdict
from mcp_specproxy.predict.interface import Prediction, Predictor
from mcp_specproxy.predict.loop import make_predictors
from mcp_specproxy.predict.model.answers import Outcomes
from mcp_specproxy.predict.model.predictor import ModelPredictor
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.predictor import PatternPredictor
from mcp_specproxy.replay.format import ActionEvent, CallEvent, Session, UserEvent
from mcp_specproxy.replay.simulation import (
    RecordedUpstream,
    StandIns,
    VirtualDriver,
    perfect_savings,
    task_time,
)
from mcp_specproxy.replay.tally import Tally
from mcp_specproxy.replay.timeline import (
    Batch,
    Subject,
    action_of,
    call_of,
    contexts,
    duration,
    pause_before,
    turns,
)


def learn(
    subject: Subject,
    sessions: Iterable[Session],
    knowledge: Knowledge,
    *,
    prompts: bool = True,
) -> Knowledge:
    """Add to `knowledge`, in memory, what a live proxy would have learned from these sessions."""
    for session in sessions:
        predictor = PatternPredictor(subject.server, knowledge)
        predictor.observe(subject.listing)
        in_flight = 0
        for context in contexts(session, subject.server, subject.writes):
            if isinstance(context, UserPrompt) and not prompts:
                continue
            # Probabilities are calibrated on the predictor's own guesses.
            if not in_flight:
                predictor.predict()
            predictor.observe(context)
            in_flight += isinstance(context, CallStarted) - isinstance(context, CallEnded)
        predictor.predict()
        predictor.finish()
    return knowledge


@dataclass(slots=True)
class ModelBudget:
    """The real money that a replay's requests to models may still cost."""

    money: float = DEFAULT_MONEY_PER_DAY


class TimedModel:
    """The model predictor in a replay. Its answers take as long on the virtual clock as they really took."""

    def __init__(
        self, model: ModelPredictor, loop: asyncio.Runner, latency_s: float | None, budget: ModelBudget
    ) -> None:
        self.name = model.name
        self._budget = budget
        self._model = model
        self._loop = loop
        self._latency_s = latency_s
        self._effort = 1.0

    def observe(self, context: Context) -> None:
        self._model.observe(context)

    def consider(self, standing: Sequence[Guess], effort: float) -> None:
        self._model.consider(standing)
        self._effort = effort

    def ask(self) -> tuple[Prediction, float] | None:
        if not self._model.ready():
            return None
        if self._loop.run(self._model.ceiling(self._effort)) > self._budget.money:
            warn_once(
                "speculator", "budget.money_per_day has no room, so the replay goes on without the model"
            )
            return None
        began = time.monotonic()
        prediction = self._loop.run(self._model.predict(self._effort))
        self._budget.money = max(0.0, self._budget.money - prediction.cost)
        return prediction, time.monotonic() - began if self._latency_s is None else self._latency_s


@contextmanager
def timed_model(
    server: str,
    settings: Sequence[SpeculatorSettings],
    latency_s: float | None = None,
    outcomes: Outcomes | None = None,
    budget: ModelBudget | None = None,
) -> Iterator[TimedModel]:
    """For one session. `latency_s` replaces the time that each answer really took.

    Give all sessions the same `outcomes` and `budget`, as a store would.
    """
    with asyncio.Runner() as loop:
        model = ModelPredictor(server, settings, outcomes=outcomes)
        try:
            yield TimedModel(model, loop, latency_s, budget or ModelBudget())
        finally:
            loop.run(model.aclose())


class TimedPredictor(Protocol):
    """A slow predictor that is asked at once, and says how long its answer would have taken."""

    name: str

    def observe(self, context: Context) -> None: ...

    def ask(self) -> tuple[Prediction, float] | None: ...


@runtime_checkable
class _Considers(Protocol):
    """A `TimedPredictor` that is told the quick predictors' guesses, and its effort, before it is asked."""

    def consider(self, standing: Sequence[Guess], effort: float) -> None: ...


class Replay:
    """Sessions are played one after another. Timings and verdicts carry over, as they do through a store."""

    def __init__(
        self,
        subject: Subject,
        knowledge: Knowledge | None,
        *,
        prompts: bool = True,
        price: float | None = None,
    ) -> None:
        """`knowledge` grows as sessions are played. Without it, the pattern predictor is left out.

        `price` replaces that of the config's eagerness.
        """
        self.subject = subject
        self._knowledge = knowledge
        self._prompts = prompts
        self._price = price
        self.tally = Tally()
        self._now = 0.0
        self._experience: JsonObject = {}
        self._verdicts: list[Verdict] = []
        self._stand_ins = StandIns() if subject.policy.settings.attaches else None

    def play(
        self, session: Session, others: Sequence[Predictor] | None = None, slow: TimedPredictor | None = None
    ) -> None:
        """`others` must be new, and replace those that a live proxy has beside the pattern predictor."""
        server = self.subject.server
        knowledge = self._knowledge
        patterns = PatternPredictor(server, knowledge) if knowledge else None
        if others is None:
            predictors: Sequence[Predictor] = make_predictors(lambda: self.subject.policy, patterns)
        else:
            predictors = [*others, patterns] if patterns else others
        script = turns(session)
        engine = Engine(self.subject.policy, seed=self.tally.sessions)
        attacher = Attacher(engine)
        engine.pool.scheduler.price = self._price
        engine.record.recall(self._experience)
        engine.pool.probation.recall(self._verdicts)
        engine.pool.freshness.set_sight(session.sees_agent)
        upstream = RecordedUpstream(self.subject, script, self._stand_ins)
        driver = VirtualDriver(engine, upstream, self.tally, self._now)
        client = _Client(self, driver, attacher, upstream, predictors, slow)
        for turn in script:
            if isinstance(turn, Batch):
                client.take_turn(turn)
                continue
            client.pause(pause_before(turn))
            if isinstance(turn, ActionEvent):
                client.act(turn)
            else:
                client.prompt(turn, is_shown=self._prompts)
        # The model writes its last answer, and what is launched meanwhile is waste.
        client.pause(PRIOR_WINDOW_S)
        driver.close()
        for predictor in predictors:
            predictor.finish()
        self._now = driver.now
        self._experience = engine.record.experience()
        self._verdicts += driver.verdicts
        if self._stand_ins:
            self._stand_ins.note(script)
        self.tally.sessions += 1
        self.tally.task_s += task_time(script)
        for tool, seconds in perfect_savings(self.subject, script):
            self.tally.hindsight[tool].perfect_s += seconds


class _Client:
    """Acts out one session."""

    def __init__(
        self,
        replay: Replay,
        driver: VirtualDriver,
        attacher: Attacher,
        upstream: RecordedUpstream,
        predictors: Sequence[Predictor],
        slow: TimedPredictor | None,
    ) -> None:
        self._subject = replay.subject
        self._tally = replay.tally
        self._driver = driver
        self._engine = driver.engine
        self._attacher = attacher
        self._upstream = upstream
        self._predictors = predictors
        self._slow = slow
        self._guesses: dict[str, Sequence[Guess]] = {}
        self._ids = itertools.count()
        self._in_flight = self._foreign_writes = 0
        self._attached: dict[str, int] = {}
        """By key, the length of each result that was shown since the last write, and is yet to be used."""
        self._tell(self._subject.listing)
        self._guess()

    def pause(self, seconds: float) -> None:
        if seconds and self._slow:
            self._ask(self._slow, seconds)
        self._driver.wait(seconds)

    def _ask(self, slow: TimedPredictor, window_s: float) -> None:
        """Ask as the live proxy would: if the scheduler allows it, and at a cost to the model's account."""
        now = self._driver.now
        use = self._tally.model
        effort = self._engine.launcher.effort(now, slow.name)
        if not effort:
            return
        if isinstance(slow, _Considers):
            quick = (guess for name, theirs in self._guesses.items() if name != slow.name for guess in theirs)
            slow.consider([one.guess for one in self._subject.policy.candidates(quick)], effort)
        answer = slow.ask()
        if not answer:
            return
        prediction, latency = answer
        use.requests += 1
        use.late += latency >= window_s
        use.input_tokens += prediction.input_tokens
        use.output_tokens += prediction.output_tokens
        use.cost += prediction.cost
        use.latency_s += latency
        spent = prediction.input_tokens, prediction.output_tokens, prediction.cost
        ended = now + min(latency, window_s)
        self._engine.predicted(now, PredictionRecord(slow.name, now, ended, len(prediction.guesses), *spent))
        if latency < window_s:
            self._driver.after(latency, partial(self._propose, {slow.name: prediction.guesses}))

    def prompt(self, event: UserEvent, *, is_shown: bool) -> None:
        if not is_shown:
            # A proxy that is not told of prompts cannot take a long pause for a harmless one.
            self._engine.pool.freshness.set_sight(False)
            return
        self._engine.prompted(self._driver.now)
        self._react(UserPrompt(self._driver.now, event.text))
        self._attach(self._subject.policy.settings.attachments.size)

    def act(self, event: ActionEvent) -> None:
        self._foreign_write(event.writes, +1)
        self._driver.wait(duration(event))
        self._foreign_write(event.writes, -1)
        action = action_of(event, self._driver.now)
        self._engine.saw(self._driver.now, action)
        self._react(action)

    def take_turn(self, turn: Batch) -> None:
        """The agent is assumed to use what it was shown, and to skip a turn that asks for nothing else."""
        policy = self._subject.policy
        attaching = self._tally.attaching
        left = []
        for event in turn.calls:
            call = call_of(event, policy.server)
            attaching.result_chars += len(shown_text(event.result or {}))
            if self._subject.writes(call):
                self._attached.clear()
            key = policy.decide(call).key if self._attached and call.server == policy.server else ""
            chars = self._attached.pop(key, None)
            if chars is None:
                left.append(event)
            else:
                attaching.used += 1
                attaching.added_chars -= chars
        attaching.turns += 1
        attaching.saved_s += max(map(duration, turn.calls)) - max(
            map(duration, left), default=-pause_before(turn)
        )
        if not left:
            attaching.turns_skipped += 1
            return
        self.pause(pause_before(turn))
        self.call(left)
        last = max(reversed(left), key=duration)
        call = call_of(last, policy.server)
        result = last.result
        if policy.settings.attaches and call.server == policy.server and result:
            self._attach(room_beside(result, policy.decide(call), policy))

    def _attach(self, room: int) -> None:
        driver = self._driver
        attacher = self._attacher
        hold = attacher.hold(driver.now, room)
        if hold is None:
            return
        while True:
            attacher.plan(driver.now, hold)
            while not attacher.is_ready(hold):
                if not driver.advance(hold.deadline):
                    driver.wait(hold.deadline - driver.now)
                    break
            taken = attacher.take(driver.now, hold)
            if not taken:
                break
            for speculation in taken:
                for context in as_context(driver.now, next(self._ids), speculation):
                    self._tell(context)
            self._guess()
        attaching = self._tally.attaching
        attaching.saved_s -= driver.now - hold.began
        for speculation in attacher.release(driver.now, hold):
            length = length_of(speculation)
            self._attached[speculation.decision.key] = length
            attaching.attached += 1
            attaching.added_chars += length + len(attachment(speculation.allowed.guess.call, ""))

    def call(self, events: Sequence[CallEvent]) -> None:
        self._score(events)
        self._guesses = {}
        for event in events:
            self._start(next(self._ids), call_of(event, self._subject.server), event)
        # Answers from speculations come first: a live predictor would not get to guess before them.
        self._driver.wait(0)
        if self._in_flight:
            self._guess()
        while self._in_flight:
            self._driver.advance()

    def _start(self, call_id: int, call: Call, event: CallEvent) -> None:
        writes = self._subject.writes(call)
        foreign = call.server != self._subject.server
        self._in_flight += 1
        started = CallStarted(self._driver.now, call_id, call, writes)
        self._tell(started)

        def answered() -> None:
            self._in_flight -= 1
            self._foreign_write(foreign and writes, -1)
            ended = CallEnded(self._driver.now, call_id, call, event.result)
            if foreign:
                self._engine.saw(ended.at, ended)
            self._react(ended)

        if foreign:
            self._engine.saw(started.at, started)
            self._foreign_write(writes, +1)
            self._driver.after(duration(event), answered)
        else:
            self._tally.assumed_timings += event.tool_s is None
            self._driver.call(call_id, call, event, answered)
            self._upstream.barriers += writes

    def _foreign_write(self, writes: bool, change: int) -> None:
        if writes:
            self._attached.clear()
            self._foreign_writes += change
            self._upstream.barriers += change > 0
            self._engine.suspend(self._driver.now, "barrier" if self._foreign_writes else None)

    def _score(self, events: Sequence[CallEvent]) -> None:
        policy = self._subject.policy
        standing = sorted(itertools.chain(*self._guesses.values()), key=lambda guess: -guess.probability)
        likeliest = list(dict.fromkeys(policy.decide(guess.call).key for guess in standing[:6]))
        for event in events:
            call = call_of(event, policy.server)
            if call.server == policy.server and (decision := policy.decide(call)).eligible:
                self._tally.hindsight[call.tool].top1 += decision.key in likeliest[:1]
                self._tally.hindsight[call.tool].top3 += decision.key in likeliest[:3]

    def _tell(self, context: Context) -> None:
        for predictor in self._predictors:
            predictor.observe(context)
        if self._slow:
            self._slow.observe(context)

    def _react(self, context: Context) -> None:
        began = time.thread_time()
        self._tell(context)
        guesses = {predictor.name: predictor.predict() for predictor in self._predictors}
        self._tally.guess_times_s.append(time.thread_time() - began)
        self._propose(guesses)

    def _guess(self) -> None:
        self._propose({predictor.name: predictor.predict() for predictor in self._predictors})

    def _propose(self, guesses: dict[str, Sequence[Guess]]) -> None:
        self._guesses |= guesses
        candidates = {name: self._subject.policy.candidates(theirs) for name, theirs in guesses.items()}
        self._engine.propose(self._driver.now, candidates)
