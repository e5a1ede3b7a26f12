"""The loop that asks a model for guesses, when the scheduler and the budgets allow it."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import anyio
from anyio.abc import TaskGroup

from mcp_specproxy.calls import Guess
from mcp_specproxy.clock import now
from mcp_specproxy.context import CallEnded, CallStarted, Context, ToolsListed, UserPrompt
from mcp_specproxy.core.core import Core
from mcp_specproxy.core.interfaces import Observer, Refused
from mcp_specproxy.engine.records import PredictionRecord, Timing
from mcp_specproxy.errors import surviving, warn_once
from mcp_specproxy.predict.interface import Prediction
from mcp_specproxy.predict.model.predictor import ModelPredictor, Publish
from mcp_specproxy.predict.proposal import Proposal, propose

# Calls of one batch arrive within milliseconds, and a request that is cancelled at once is still paid for.
SETTLE_S = 0.02
# While a call runs, the model is asked only if that call is known to be slow, or proves so.
SLOW_CALL_S = 1.0
OUT_OF_MONEY = "it is not asked while the daily budget has no room for a request; see budget.money_per_day"


class ModelLoop(Observer):
    """Asks the configured models when the session goes quiet, and cancels the request when it moves on."""

    def __init__(self, core: Core, standing: Callable[[], Awaitable[Sequence[Guess]]]) -> None:
        """`standing` waits for the quick predictors' guesses."""
        self._core = core
        self._standing = standing
        self._services = core.connection.services
        self._server = core.connection.server
        self._model = ModelPredictor(
            self._server,
            self._services.config.speculator,
            key=lambda call: core.policy.decide(call).key,
            outcomes=core.engine.record.model_outcomes,
        )
        self._news = anyio.Event()
        self._request = anyio.CancelScope()
        self._timing: Timing = ""
        self._is_overdue = False
        self._has_ended = False

    def saw(self, context: Context) -> None:
        self._model.observe(context)
        # A call's end cancels too: what was asked while it ran rests on an imagined result.
        own_call = isinstance(context, CallStarted | CallEnded) and context.call.server == self._server
        if own_call and isinstance(context, CallStarted) and not self._request.cancel_called:
            self._timing = self._timing or "late"
        if own_call or isinstance(context, UserPrompt | ToolsListed):
            self._request.cancel()
        # The quick predictors' guesses are out before the model is asked.
        share = 1.0 if self._has_ended or self._is_overdue else self._model.long_shot_share()
        self._core.engine.pool.guesses.defer_to(self._model.name, share)
        self._news.set()

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                while True:
                    await self._news.wait()
                    self._news = anyio.Event()
                    with anyio.move_on_after(self._quiet_s()):
                        await self._news.wait()
                    if not self._news.is_set():
                        with anyio.CancelScope() as self._request:
                            await self._ask_or_step_aside(partial(self._publish, tasks, self._request))
        finally:
            self._has_ended = True
            with anyio.CancelScope(shield=True):
                await self._model.aclose()

    def _quiet_s(self) -> float:
        """For how long nothing must happen before the model is asked."""
        engine = self._core.engine
        in_flight = [
            engine.record.timings.duration(real.decision.subject) for real in engine.pool.real_calls.values()
        ]
        return SLOW_CALL_S if in_flight and max(in_flight) < SLOW_CALL_S else SETTLE_S

    async def _ask_or_step_aside(self, publish: Publish) -> None:
        """Ask the model if that is allowed. Otherwise the long shots that have waited for it may go."""
        core = self._core
        self._model.consider(await self._standing())
        if self._model.ready():
            await core.driver.synchronize()
        effort = core.engine.launcher.effort(now(), self._model.name)
        if effort and self._model.ready():
            async with anyio.create_task_group() as timer:
                timer.start_soon(self._stop_waiting)
                try:
                    await self._ask(effort, publish)
                except Refused:
                    warn_once("speculator", OUT_OF_MONEY)
                    effort = 0.0
                timer.cancel_scope.cancel()
        await self._leave_long_shots(self._model.long_shot_share() if effort else 1.0)

    async def _stop_waiting(self) -> None:
        """Let the long shots go when the answer is overdue, for as long as the request lasts."""
        await anyio.sleep(self._core.engine.record.timings.patience())
        self._is_overdue = True
        try:
            await self._leave_long_shots(1.0)
            await anyio.sleep_forever()
        finally:
            self._is_overdue = False

    async def _leave_long_shots(self, share: float) -> None:
        core = self._core
        if core.engine.pool.guesses.defer_to(self._model.name, share):
            await core.driver.synchronize()
            core.driver.report(core.engine.tick)

    async def _ask(self, effort: float, publish: Publish) -> None:
        def publish_early(guesses: Sequence[Guess]) -> None:
            self._timing = "answered"
            publish(guesses)

        self._timing = ""
        ceiling = await self._model.ceiling(effort)
        async with self._services.spending(self._core.policy, calls=0, money=ceiling, longest_s=0) as bill:
            started = now()
            answer = Prediction()
            try:
                answer = await self._model.predict(effort, publish_early)
                self._timing = answer.timing
                publish(answer.guesses)
            finally:
                # A request that was cancelled has used tokens too.
                rest = self._model.take_usage()
                bill.money = answer.cost + rest.cost
                models = self._services.config.speculator
                record = PredictionRecord(
                    predictor=self._model.name,
                    started=started,
                    ended=now(),
                    guesses=len(answer.guesses),
                    input_tokens=answer.input_tokens + rest.input_tokens,
                    output_tokens=answer.output_tokens + rest.output_tokens,
                    cost=bill.money,
                    timing=self._timing,
                    model=", ".join(settings.model for settings in models),
                    provider=", ".join(dict.fromkeys(settings.provider for settings in models)),
                )
                self._core.driver.report(self._core.engine.predicted, record)

    def _publish(self, tasks: TaskGroup, request: anyio.CancelScope, guesses: Sequence[Guess]) -> None:
        async def filter_and_propose() -> None:
            policy = self._core.policy
            allowed = await anyio.to_thread.run_sync(policy.candidates, guesses)
            proposal = Proposal(policy, {self._model.name: allowed})
            await propose(self._core, proposal, lambda: not request.cancel_called)

        tasks.start_soon(surviving, "the model predictor", filter_and_propose)
