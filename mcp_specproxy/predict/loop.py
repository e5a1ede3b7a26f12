"""A conversation's predictors, the loop that runs them in a thread, and the saving of what they learn."""

import math
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import anyio

from mcp_specproxy.calls import Guess
from mcp_specproxy.clock import now
from mcp_specproxy.context import Context, SpeculationEnded, ToolsListed
from mcp_specproxy.core.connection import Connection
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Observer
from mcp_specproxy.core.services import Services
from mcp_specproxy.core.yielding import give_way
from mcp_specproxy.engine.records import PredictionRecord
from mcp_specproxy.errors import survive
from mcp_specproxy.policy.decision import AllowedGuess
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.predict.interface import Predictor
from mcp_specproxy.predict.proposal import Proposal, propose
from mcp_specproxy.redaction import load_rules

if TYPE_CHECKING:
    from mcp_specproxy.predict.patterns.predictor import PatternPredictor

# If predictors fall this far behind, the oldest context is lost.
MAX_BACKLOG = 64
# Where no guess could pay, context is only learned from, in batches that seldom compete with the relay.
IDLE_BATCH_S = 0.5
# Saving waits for a lull, but not for ever: a proxy can be killed at any moment.
LULL_S = 0.05
SAVE_EVERY_S = 1.0
SAVE_AT_LATEST_S = 5.0

Result = TypeVar("Result")
CurrentPolicy: TypeAlias = Callable[[], Policy]
OpenPredictors: TypeAlias = Callable[[CurrentPolicy, str], Sequence[Predictor]]
"""Makes a conversation's predictors, given its user. It is called in a thread, so it may read the store."""


def make_predictors(policy: CurrentPolicy, patterns: "PatternPredictor | None") -> list[Predictor]:
    """The predictors of one session, live or replayed: rules, reruns for a sandbox, and patterns."""
    from mcp_specproxy.predict.rerun import RerunPredictor
    from mcp_specproxy.predict.rules import RulePredictor

    server = policy().server
    rules = RulePredictor(
        server, lambda: policy().settings.rules, lambda call: policy().decide(call).key, patterns
    )
    if patterns:
        patterns.expected_by_rules = rules.expected
    predictors: list[Predictor] = [rules]
    if policy().settings.uses_sandbox:
        predictors.append(
            RerunPredictor(lambda call: call.server == server and policy().decide(call).mode == "sandbox")
        )
    return [patterns, *predictors] if patterns else predictors


def stored_predictors(services: Services, policy: CurrentPolicy, user: str) -> list[Predictor]:
    """The usual predictors, with the patterns in the store; or, if that fails, with none learned."""
    from mcp_specproxy.predict.patterns.storage import open_patterns

    load_rules()
    server = policy().server
    scope = services.scope
    patterns = None
    with survive("the store"):
        patterns = open_patterns(
            services.store.open(),
            scope,
            server,
            share=services.share_patterns,
            keeps_values=services.config.statistics.keeps_values,
            user=user,
            policy=policy,
        )
    return make_predictors(policy, patterns or open_patterns(None, scope, server, user=user, policy=policy))


class Learning:
    """What the prediction loops of one connection share: one thread at a time, and the saving of patterns.

    More threads would finish no sooner, and each would take the interpreter from the event loop in its turn.
    """

    def __init__(self, connection: Connection, open_predictors: OpenPredictors) -> None:
        """Starts to save now and then, and has the connection save once more as it closes."""
        self._open_predictors = open_predictors
        self._exchange = connection.exchange_experience
        self._thread = anyio.CapacityLimiter(1)
        self._in_use = threading.Lock()
        self._recalling = anyio.Lock()
        self._has_recalled = False
        self._latest: Sequence[Predictor] = ()
        """Predictors of one name share what they learn, so saving any one of them saves it all."""
        self._news = anyio.Event()
        self._saved_at = -math.inf
        connection.start_task("saving patterns", self._keep_saving)
        connection.at_close.append(self._save_at_close)

    async def open(self, policy: CurrentPolicy, user: str) -> Sequence[Predictor]:
        """The predictors for one more conversation."""
        predictors = await self.in_thread(self._open_predictors, policy, user)
        async with self._recalling:
            if not self._has_recalled:
                await self._exchange()
                self._has_recalled = True
        return predictors

    async def in_thread(self, work: Callable[..., Result], *arguments: object) -> Result:
        """Use predictors. A thread that waits for a locked store is left behind when the session ends."""

        def alone() -> Result:
            with self._in_use:
                return work(*arguments)

        return await anyio.to_thread.run_sync(alone, abandon_on_cancel=True, limiter=self._thread)

    def learned(self, predictors: Sequence[Predictor]) -> None:
        self._latest = predictors
        self._news.set()

    async def _keep_saving(self) -> None:
        while True:
            await self._news.wait()
            self._news = anyio.Event()
            with anyio.move_on_after(max(LULL_S, self._saved_at + SAVE_EVERY_S - now())):
                await self._news.wait()
            if not self._news.is_set() or now() - self._saved_at > SAVE_AT_LATEST_S:
                await self._save()

    async def _save_at_close(self) -> None:
        if self._latest:
            await self._save()

    async def _save(self) -> None:
        def save(predictors: Sequence[Predictor]) -> None:
            for predictor in predictors:
                with survive("saving patterns"):
                    predictor.save()

        await self.in_thread(save, self._latest)
        await self._exchange()
        self._saved_at = now()


class PredictionLoop(Observer):
    """Shows one conversation's context to its predictors, off the event loop, and proposes their guesses."""

    def __init__(self, core: Core, learning: Learning, processors: Callable[[], int] | None = None) -> None:
        """`processors` says how many sandboxed runs the machine has room for at the moment."""
        self._core = core
        self._wait_turn = core.connection.services.wait_turn
        self._learning = learning
        self._processors = processors
        self._predictors: Sequence[Predictor] = ()
        self._backlog: deque[Context] = deque(maxlen=MAX_BACKLOG)
        self._tools: ToolsListed | None = None
        self._news = anyio.Event()
        self._step = 0
        self._proposed = anyio.Event()
        self._guesses: Mapping[str, Sequence[AllowedGuess]] = {}

    def saw(self, context: Context) -> None:
        if isinstance(context, ToolsListed):
            self._tools = context
        elif self._core.policy.tools and not self._core.policy.eligible:
            return
        else:
            self._backlog.append(context)
        if not isinstance(context, SpeculationEnded):
            self._step += 1
            if self._proposed.is_set():
                self._proposed = anyio.Event()
        self._news.set()

    async def run(self) -> None:
        await self._news.wait()
        await self._wait_turn()
        self._predictors = await self._learning.open(lambda: self._core.policy, self._core.identity.user)
        while True:
            await self._news.wait()
            if not self._could_pay():
                await anyio.sleep(IDLE_BATCH_S)
            await self._wait_turn()
            await self._predict()
            self._learning.learned(self._predictors)

    async def aclose(self) -> None:
        def finish(batch: Sequence[Context]) -> None:
            self._think(batch, self._core.policy, False)
            for predictor in self._predictors:
                with survive(f"the {predictor.name} predictor"):
                    predictor.finish()

        if self._predictors:
            await self._learning.in_thread(finish, self._take())
            self._learning.learned(self._predictors)
            # Their histories would otherwise stay until the garbage collector's next full pass.
            self._predictors = ()

    def _could_pay(self) -> bool:
        return self._core.engine.launcher.could_pay()

    def _take(self) -> list[Context]:
        batch = [*([self._tools] if self._tools else []), *self._backlog]
        self._tools = None
        self._news = anyio.Event()
        self._backlog.clear()
        return batch

    async def _predict(self) -> None:
        step = self._step
        proposal = await self._learning.in_thread(
            self._think, self._take(), self._core.policy, self._could_pay()
        )
        if self._processors:
            self._core.engine.pool.scheduler.processors = self._processors()
        await propose(self._core, proposal, lambda: step == self._step)
        if step == self._step:
            self._guesses = proposal.guesses
            self._proposed.set()

    async def caught_up(self) -> None:
        """Return once the engine has the guesses that follow from all context so far."""
        await self._proposed.wait()

    async def standing(self) -> list[Guess]:
        """Wait for the guesses that follow from all context so far, and return them."""
        while not self._proposed.is_set():
            await self.caught_up()
        return [allowed.guess for theirs in self._guesses.values() for allowed in theirs]

    def _think(self, batch: Sequence[Context], policy: Policy, guesses_wanted: bool) -> Proposal:
        guesses: dict[str, Sequence[AllowedGuess]] = {predictor.name: () for predictor in self._predictors}
        records = []
        # Rules and patterns heed each other, so all must have seen the batch before any predicts.
        for context in batch:
            for predictor in self._predictors:
                with survive(f"the {predictor.name} predictor"):
                    predictor.observe(context)
            give_way()
        for predictor in self._predictors if guesses_wanted else ():
            name = predictor.name
            started = now()
            with survive(f"the {name} predictor"):
                guesses[name] = policy.candidates(predictor.predict())
                records.append(PredictionRecord(name, started, now(), len(guesses[name])))
        return Proposal(policy, guesses, records)


def model_loops(core: Core, quick: PredictionLoop) -> list[Observer]:
    """The loop that asks a model for guesses beyond the quick predictors', if the config names one."""
    if core.connection.services.config.speculator:
        with survive("the model predictor"):
            from mcp_specproxy.predict.model.loop import ModelLoop

            return [ModelLoop(core, quick.standing)]
    return []
