"""The agent of a replay, which repeats a recorded session's turns and shows them to the predictors."""

import itertools
import time
from collections.abc import Sequence
from functools import partial

from mcp_specproxy.attach.announcement import mark_for
from mcp_specproxy.attach.attacher import Attacher
from mcp_specproxy.attach.wording import as_context, attachment, length_of, room_beside, shown_text
from mcp_specproxy.calls import Call, Guess
from mcp_specproxy.context import CallEnded, CallStarted, Context, UserPrompt
from mcp_specproxy.engine.records import PredictionRecord
from mcp_specproxy.predict.interface import Predictor
from mcp_specproxy.replay.format import ActionEvent, CallEvent, UserEvent
from mcp_specproxy.replay.simulation import (
    RecordedUpstream,
    VirtualDriver,
)
from mcp_specproxy.replay.tally import Tally
from mcp_specproxy.replay.timed_model import TimedPredictor
from mcp_specproxy.replay.timeline import (
    Batch,
    Subject,
    action_of,
    call_of,
    duration,
    pause_before,
)


class RecordedAgent:
    """Acts out one session."""

    def __init__(
        self,
        subject: Subject,
        tally: Tally,
        driver: VirtualDriver,
        attacher: Attacher,
        upstream: RecordedUpstream,
        predictors: Sequence[Predictor],
        slow: TimedPredictor | None,
    ) -> None:
        self._subject = subject
        self._tally = tally
        self._driver = driver
        self._engine = driver.engine
        self._attacher = attacher
        self._upstream = upstream
        self._predictors = predictors
        self._slow = slow
        self._guesses: dict[str, Sequence[Guess]] = {}
        self._ids = itertools.count()
        self._in_flight = 0
        self._foreign_writes = 0
        self._attached: dict[str, int] = {}
        """By key, the length of each result that was shown since the last write, and is yet to be used."""
        self._tell(self._subject.listing)
        self._guess()

    def pause(self, seconds: float) -> None:
        if seconds and self._slow:
            self._ask(self._slow, seconds)
            if self._defer_to(self._slow):
                self._engine.tick(self._driver.now)
        self._driver.wait(seconds)

    def _defer_to(self, slow: TimedPredictor) -> bool:
        """Have long shots wait for a model that may be asked. Returns whether any need wait no longer."""
        is_asked = self._engine.launcher.effort(self._driver.now, slow.name)
        return self._engine.pool.guesses.defer_to(slow.name, slow.long_shot_share() if is_asked else 1.0)

    def _ask(self, slow: TimedPredictor, window_s: float) -> None:
        """Ask as the live proxy would: if the scheduler allows it, and at a cost to the model's account."""
        now = self._driver.now
        use = self._tally.model
        effort = self._engine.launcher.effort(now, slow.name)
        if not effort:
            return
        quick = (guess for name, theirs in self._guesses.items() if name != slow.name for guess in theirs)
        slow.consider([allowed.guess for allowed in self._subject.policy.candidates(quick)], effort)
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
        record = PredictionRecord(
            predictor=slow.name,
            started=now,
            ended=now + min(latency, window_s),
            guesses=len(prediction.guesses),
            input_tokens=prediction.input_tokens,
            output_tokens=prediction.output_tokens,
            cost=prediction.cost,
        )
        self._engine.predicted(now, record)
        patience = self._engine.record.timings.patience()
        if patience < min(latency, window_s):
            self._driver.after(patience, partial(self._stop_waiting, slow))
        if latency < window_s:
            self._driver.after(latency, partial(self._propose, {slow.name: prediction.guesses}))

    def _stop_waiting(self, slow: TimedPredictor) -> None:
        """Let the long shots go, since the model's answer is overdue."""
        self._engine.pool.guesses.defer_to(slow.name, 1.0)
        self._engine.tick(self._driver.now)

    def prompt(self, event: UserEvent, *, is_shown: bool) -> None:
        if not is_shown:
            # A proxy that is not told of prompts cannot take a long pause for a harmless one.
            self._engine.pool.freshness.set_sight(False)
            return
        self._engine.prompted(self._driver.now)
        self._react(UserPrompt(self._driver.now, event.text))
        self._attach(self._subject.policy.settings.attachments.size)

    def act(self, event: ActionEvent) -> None:
        if event.writes:
            self._begin_foreign_write()
        self._driver.wait(duration(event))
        if event.writes:
            self._end_foreign_write()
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
        whole_s = max(map(duration, turn.calls))
        if not left:
            attaching.turns_skipped += 1
            attaching.saved_s += whole_s + pause_before(turn)
            return
        attaching.saved_s += whole_s - max(map(duration, left))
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
                if not driver.advance(hold.worth_until):
                    driver.wait(hold.worth_until - driver.now)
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
            attaching.added_chars += len(attachment(speculation, mark_for(), driver.now))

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
            if foreign and writes:
                self._end_foreign_write()
            ended = CallEnded(self._driver.now, call_id, call, event.result)
            if foreign:
                self._engine.saw(ended.at, ended)
            self._react(ended)

        if foreign:
            self._engine.saw(started.at, started)
            if writes:
                self._begin_foreign_write()
            self._driver.after(duration(event), answered)
        else:
            self._tally.assumed_timings += event.tool_s is None
            self._driver.call(call_id, call, event, answered)
            self._upstream.barriers += writes

    def _begin_foreign_write(self) -> None:
        self._attached.clear()
        self._foreign_writes += 1
        self._upstream.barriers += 1
        self._engine.suspend(self._driver.now, "barrier")

    def _end_foreign_write(self) -> None:
        self._attached.clear()
        self._foreign_writes -= 1
        self._engine.suspend(self._driver.now, "barrier" if self._foreign_writes else None)

    def _score(self, events: Sequence[CallEvent]) -> None:
        policy = self._subject.policy
        standing = sorted(itertools.chain(*self._guesses.values()), key=lambda guess: -guess.probability)
        likeliest = list(dict.fromkeys(policy.decide(guess.call).key for guess in standing[:6]))
        for event in events:
            call = call_of(event, policy.server)
            decision = policy.decide(call) if call.server == policy.server else None
            if decision and decision.eligible:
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
        if self._slow:
            self._defer_to(self._slow)
        candidates = {name: self._subject.policy.candidates(theirs) for name, theirs in guesses.items()}
        self._engine.propose(self._driver.now, candidates)
