"""The predictor that asks models for the next calls, and turns their agreement into guesses."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import anyio
from anyio.to_thread import run_sync

from mcp_specproxy.calls import Branch, Call, Guess
from mcp_specproxy.config.models import SpeculatorSettings
from mcp_specproxy.context import (
    STOP_EVENT,
    CallEnded,
    CallStarted,
    ClientAction,
    Context,
    SpeculationEnded,
    ToolsListed,
    UserPrompt,
)
from mcp_specproxy.engine.guesses import LONG_SHOT
from mcp_specproxy.engine.records import Timing
from mcp_specproxy.errors import survive, warn_once
from mcp_specproxy.predict.interface import Prediction
from mcp_specproxy.predict.model.agreement import Kind, Outcomes
from mcp_specproxy.predict.model.catalog import PromptCatalog
from mcp_specproxy.predict.model.connection import RequestFailed, TimedOut
from mcp_specproxy.predict.model.prompt import Moment, Question, SessionView, max_input_tokens
from mcp_specproxy.predict.model.reader import Answer, SessionReader
from mcp_specproxy.predict.model.speculator import Speculator, Unpriced, Usage
from mcp_specproxy.redaction import Redactor

Publish: TypeAlias = Callable[[Sequence[Guess]], None]


@dataclass(slots=True)
class _Round:
    """The requests of one `predict`."""

    moment: Moment
    catalog: PromptCatalog
    branch: Branch | None
    publish: Publish | None
    standing: Sequence[Guess]
    bases: dict[str, float] = field(default_factory=dict)
    unanswered: int = 0
    timing: Timing = ""
    answers: list[Answer] = field(default_factory=list)
    guesses: Sequence[Guess] = ()


class ModelPredictor:
    """A slow predictor that asks language models about the calls that the quick predictors are unsure of."""

    name = "model"

    def __init__(
        self,
        server: str,
        models: Sequence[SpeculatorSettings],
        key: Callable[[Call], str],
        clock: Callable[[], float] = time.monotonic,
        outcomes: Outcomes | None = None,
    ) -> None:
        """`key` gives the policy's key of a call. `outcomes` has how earlier answers did, and is added to."""
        self._server = server
        self._usage = Usage()
        self._speculators = [Speculator(settings, self._usage, clock) for settings in models]
        keys = [settings.api_key_env for settings in models]
        self._redact = Redactor([pattern for settings in models for pattern in settings.redact], keys)
        views = [SessionView(server, settings, self._redact) for settings in models]
        self._reader = SessionReader(server, views, key, {} if outcomes is None else outcomes)
        self._standing: Sequence[Guess] = ()
        self._listed = ToolsListed((), frozenset())
        self._catalog: PromptCatalog | None = None
        self._running: list[int] = []
        self._user_typing = False
        self._has_just_written = False
        self._saw_last_event = False
        self._events = 0
        self._events_answered = 0

    def observe(self, context: Context) -> None:
        if isinstance(context, SpeculationEnded):
            return
        if isinstance(context, ToolsListed):
            self._listed = context
            return
        self._reader.receive(context)
        self._user_typing = isinstance(context, ClientAction) and context.event == STOP_EVENT
        if isinstance(context, UserPrompt | CallStarted | ClientAction):
            self._has_just_written = not isinstance(context, UserPrompt) and context.writes
        match context:
            case CallStarted(call=call) if call.server == self._server:
                self._running.append(context.call_id)
            case CallEnded(call=call) if call.server == self._server:
                self._running = [call_id for call_id in self._running if call_id != context.call_id]
        self._saw_last_event = any(self._is_relevant(context, model.settings) for model in self._speculators)
        if self._saw_last_event:
            self._events += 1
            self._standing = ()

    def _is_relevant(self, context: Context, settings: SpeculatorSettings) -> bool:
        """Whether an event changes what this model would be asked."""
        match context:
            case CallStarted(call=call):
                return call.server == self._server
            case CallEnded(call=call):
                return call.server == self._server or "other_servers" in settings.share
            case ClientAction():
                return self._user_typing or "client_actions" in settings.share
        return "prompts" in settings.share

    def consider(self, guesses: Iterable[Guess]) -> None:
        """Take the quick predictors' guesses, which decide what is asked. They must have seen every event."""
        # One that rests on a speculated result is about a later window.
        self._standing = [guess for guess in guesses if self._running or not guess.depth]

    def ready(self) -> bool:
        """Whether `predict` would send a request."""
        return self._events > self._events_answered and self._is_wanted()

    def long_shot_share(self) -> float:
        """The share of their probability that the quick predictors' long shots keep, if the models are asked.

        An answer that names such a call restores it. The share is near 1 for a model that is bad or late.
        """
        return self._reader.passed_over_share if self._saw_last_event and self._is_wanted() else 1.0

    def _is_wanted(self) -> bool:
        """Whether the models have anything to add. A write is mostly followed by another, or by the end."""
        is_sure = any(guess.probability >= LONG_SHOT for guess in self._standing)
        return not is_sure and not self._has_just_written and any(map(self._can_ask, self._speculators))

    async def ceiling(self, effort: float) -> float:
        """The most money that `predict(effort)` can cost, until the tools change."""
        catalog = await self._current_catalog()
        total = 0.0
        for speculator in self._speculators:
            tokens = max_input_tokens(catalog, speculator.settings.view_size, speculator.settings.calls)
            total += speculator.samples(effort) * await speculator.max_cost(tokens)
        return total

    def take_usage(self) -> Prediction:
        """Return and reset the usage that no `Prediction` has reported: that of cancelled requests."""
        usage = self._usage
        taken = Prediction((), usage.input_tokens, usage.output_tokens, usage.cost)
        usage.input_tokens = 0
        usage.output_tokens = 0
        usage.cost = 0.0
        return taken

    async def predict(self, effort: float, publish: Publish | None = None) -> Prediction:
        """Ask the models for guesses, with `effort` in (0, 1] scaling the samples.

        `publish` gets the guesses so far whenever an answer comes while others are still awaited.
        """
        branch = Branch(self._running[-1], succeeds=True) if self._running else None
        round_ = _Round(self._moment(), await self._current_catalog(), branch, publish, self._standing)
        events = self._events
        if self.ready():
            with survive("speculator"):
                await self._ask_all(round_, effort)
            self._events_answered = max(self._events_answered, events)
        return replace(self.take_usage(), guesses=round_.guesses, timing=round_.timing)

    async def _ask_all(self, round_: _Round, effort: float) -> None:
        questions = await run_sync(self._prepare, round_)
        async with anyio.create_task_group() as requests:
            for speculator, question in questions.items():
                if self._can_ask(speculator):
                    for sample in range(speculator.samples(effort)):
                        round_.unanswered += 1
                        requests.start_soon(self._ask, round_, speculator, question, sample)

    def _prepare(self, round_: _Round) -> dict[Speculator, Question]:
        """The question for each model that has anything to go on. Called in a thread."""
        catalog = round_.catalog
        views = self._reader.catch_up(catalog)
        round_.bases = self._reader.begin_round(round_.standing)
        return {
            speculator: Question.build(catalog, turns, round_.moment, speculator.settings.calls)
            for speculator, turns in zip(self._speculators, views, strict=True)
            if turns and catalog.parameters
        }

    async def _ask(self, round_: _Round, speculator: Speculator, question: Question, sample: int) -> None:
        try:
            text = await speculator.ask(question, sample)
        except RequestFailed as failure:
            round_.unanswered -= 1
            if isinstance(failure, TimedOut):
                round_.timing = round_.timing or "late"
            part = f"speculator {speculator.settings.model} at {speculator.base_url}"
            outlook = "" if isinstance(failure, Unpriced) else "; it is asked again after a pause"
            warn_once(part, self._redact(str(failure)) + outlook, kind=type(failure).__name__)
            return
        limit = speculator.settings.calls
        depth = 0 if round_.moment is Moment.THINKING else 1
        kind: Kind = "ahead" if depth else "new"
        answer = await run_sync(self._reader.parse_answer, text, limit, question, round_.catalog, kind)
        round_.answers.append(answer)
        round_.unanswered -= 1
        round_.timing = "answered"
        rated = self._reader.rate(round_.answers, round_.bases)
        round_.guesses = [Guess(call, p, self.name, round_.branch, depth) for call, p in rated]
        if round_.publish and round_.unanswered:
            round_.publish(round_.guesses)

    def _moment(self) -> Moment:
        if self._running:
            return Moment.CALL_RUNNING
        return Moment.USER_TYPING if self._user_typing else Moment.THINKING

    def _can_ask(self, speculator: Speculator) -> bool:
        wanted = speculator.settings.look_ahead or self._moment() is Moment.THINKING
        return wanted and bool(self._listed.eligible) and not speculator.connection.paused

    async def _current_catalog(self) -> PromptCatalog:
        while self._catalog is None or self._catalog.listed is not self._listed:
            self._catalog = await run_sync(PromptCatalog, self._listed, self._redact)
        return self._catalog

    async def aclose(self) -> None:
        with survive("speculator"):
            await run_sync(self._reader.finish)
        for speculator in self._speculators:
            await speculator.connection.aclose()
