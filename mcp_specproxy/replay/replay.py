"""Learning from recorded sessions, and playing them to the engine and predictors on a virtual clock.

A trace has results only for the calls that were made. To show a predictor a speculation's result would tell
it which guesses come true, so replay shows it none, and makes no guesses from speculated results.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from mcp_specproxy.attach.attacher import Attacher
from mcp_specproxy.calls import JsonObject
from mcp_specproxy.context import CallEnded, CallStarted, UserPrompt
from mcp_specproxy.engine.engine import Engine
from mcp_specproxy.engine.timings import PRIOR_WINDOW_S
from mcp_specproxy.policy.probation import Verdict
from mcp_specproxy.predict.interface import Predictor
from mcp_specproxy.predict.loop import make_predictors
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.predictor import PatternPredictor
from mcp_specproxy.replay.agent import RecordedAgent
from mcp_specproxy.replay.format import ActionEvent, Session, UserEvent
from mcp_specproxy.replay.simulation import (
    RecordedUpstream,
    StandIns,
    VirtualDriver,
    perfect_savings,
    task_time,
)
from mcp_specproxy.replay.tally import Tally
from mcp_specproxy.replay.timed_model import TimedPredictor
from mcp_specproxy.replay.timeline import (
    Batch,
    Subject,
    contexts,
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
        _learn_from(session, _for_one_session(subject), knowledge, prompts=prompts)
    return knowledge


def _learn_from(session: Session, subject: Subject, knowledge: Knowledge, *, prompts: bool) -> None:
    patterns = PatternPredictor(subject.server, knowledge, policy=lambda: subject.policy)
    predictors = make_predictors(lambda: subject.policy, patterns)
    in_flight = 0
    for context in (subject.listing, *contexts(session, subject.server, subject.writes)):
        if isinstance(context, UserPrompt) and not prompts:
            continue
        if isinstance(context, CallStarted):
            in_flight += 1
        elif isinstance(context, CallEnded):
            in_flight -= 1
        for predictor in predictors:
            predictor.observe(context)
        # Probabilities are calibrated on a predictor's own guesses.
        for predictor in () if in_flight else predictors:
            predictor.predict()
        if isinstance(context, CallEnded):
            subject.policy.observe_recorded(context.call, context.result)
    for predictor in predictors:
        predictor.finish()


def _for_one_session(subject: Subject) -> Subject:
    """The subject with an index of entities of its own, as each live conversation has."""
    return replace(subject, policy=subject.policy.for_conversation(None))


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
        subject = _for_one_session(self.subject)
        knowledge = self._knowledge
        patterns = (
            PatternPredictor(subject.server, knowledge, policy=lambda: subject.policy) if knowledge else None
        )
        if others is None:
            predictors: Sequence[Predictor] = make_predictors(lambda: subject.policy, patterns)
        else:
            predictors = [*others, patterns] if patterns else others
        script = turns(session)
        engine = Engine(subject.policy, seed=self.tally.sessions)
        attacher = Attacher(engine)
        engine.pool.scheduler.price = self._price
        engine.record.recall(self._experience)
        engine.pool.probation.recall(self._verdicts)
        engine.pool.freshness.set_sight(session.sees_agent)
        upstream = RecordedUpstream(subject, script, self._stand_ins)
        driver = VirtualDriver(engine, upstream, self.tally, self._now)
        agent = RecordedAgent(subject, self.tally, driver, attacher, upstream, predictors, slow)
        for turn in script:
            if slow and isinstance(turn, UserEvent) and turn.think_s is None and turn is not script[0]:
                # The agent has answered the user in words, and a live proxy asks its model meanwhile.
                agent.pause(PRIOR_WINDOW_S)
            if isinstance(turn, Batch):
                agent.take_turn(turn)
                continue
            agent.pause(pause_before(turn))
            if isinstance(turn, ActionEvent):
                agent.act(turn)
            else:
                agent.prompt(turn, is_shown=self._prompts)
        # The model writes its last answer, and what is launched meanwhile is waste.
        agent.pause(PRIOR_WINDOW_S)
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
