"""The loop that asks a model for guesses, when the scheduler and the budgets allow it."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import anyio
from anyio.abc import TaskGroup

from mcp_specproxy.calls import Guess
from mcp_specproxy.context import (
    CallEnded,
    CallStarted,
    Context,
    Prediction,
    Timing,
    ToolsListed,
    UserPrompt,
)
from mcp_specproxy.core.observers import Observer
from mcp_specproxy.core.services import Refused, Services, now
from mcp_specproxy.engine.records import PredictionRecord
from mcp_specproxy.errors import surviving, warn_once
from mcp_specproxy.predict.loop import CurrentPolicy, Proposal, Propose
from mcp_specproxy.predict.model.answers import Outcomes
from mcp_specproxy.predict.model.predictor import ModelPredictor

# Calls of one batch arrive within milliseconds, and a request that is cancelled at once is still paid for.
SETTLE_S = 0.02
# While a call runs, the model is asked only if that call is known to be slow, or proves so.
SLOW_CALL_S = 1.0
OUT_OF_MONEY = "it is not asked while the daily budget has no room for a request; see budget.money_per_day"


class ModelLoop(Observer):
    """Asks the configured models when the session goes quiet, and cancels the request when it moves on."""

    def __init__(
        self,
        services: Services,
        outcomes: Outcomes,
        *,
        policy: CurrentPolicy,
        standing: Callable[[], Awaitable[Sequence[Guess]]],
        usual_wait: Callable[[], float | None],
        effort: Callable[[str], Awaitable[float]],
        propose: Propose,
        account: Callable[[PredictionRecord], None],
    ) -> None:
        """`standing` waits for the quick predictors' guesses. `usual_wait` is for the real calls in flight.

        `effort` says how hard to ask, from 0 to 1.
        """
        self._standing = standing
        self._services = services
        self._policy = policy
        self._usual_wait = usual_wait
        self._effort = effort
        self._propose = propose
        self._account = account
        self._server = policy().server
        self._model = ModelPredictor(self._server, services.config.speculator, outcomes=outcomes)
        self._news = anyio.Event()
        self._request = anyio.CancelScope()
        self._timing: Timing = ""

    def saw(self, context: Context) -> None:
        self._model.observe(context)
        # A call's end cancels too: what was asked while it ran rests on an imagined result.
        own_call = isinstance(context, CallStarted | CallEnded) and context.call.server == self._server
        if own_call and isinstance(context, CallStarted) and not self._request.cancel_called:
            self._timing = self._timing or "late"
        if own_call or isinstance(context, UserPrompt | ToolsListed):
            self._request.cancel()
        self._news.set()

    async def run(self) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                while True:
                    await self._news.wait()
                    self._news, wait = anyio.Event(), self._usual_wait()
                    with anyio.move_on_after(
                        SLOW_CALL_S if wait is not None and wait < SLOW_CALL_S else SETTLE_S
                    ):
                        await self._news.wait()
                    if not self._news.is_set():
                        with anyio.CancelScope() as self._request:
                            try:
                                await self._ask(partial(self._publish, tasks, self._request))
                            except Refused:
                                warn_once("speculator", OUT_OF_MONEY)
        finally:
            with anyio.CancelScope(shield=True):
                await self._model.aclose()

    async def _ask(self, publish: Callable[[Sequence[Guess]], None]) -> None:
        def publish_early(guesses: Sequence[Guess]) -> None:
            self._timing = "answered"
            publish(guesses)

        self._timing = ""
        self._model.consider(await self._standing())
        if not self._model.ready() or not (effort := await self._effort(self._model.name)):
            return
        ceiling = await self._model.ceiling(effort)
        async with self._services.spending(self._policy(), calls=0, money=ceiling, longest_s=0) as bill:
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
                tokens = answer.input_tokens + rest.input_tokens, answer.output_tokens + rest.output_tokens
                name, guesses = self._model.name, len(answer.guesses)
                self._account(
                    PredictionRecord(name, started, now(), guesses, *tokens, bill.money, self._timing)
                )

    def _publish(self, tasks: TaskGroup, request: anyio.CancelScope, guesses: Sequence[Guess]) -> None:
        async def propose() -> None:
            policy = self._policy()
            allowed = await anyio.to_thread.run_sync(policy.candidates, guesses)
            await self._propose(
                Proposal(policy, {self._model.name: allowed}), lambda: not request.cancel_called
            )

        tasks.start_soon(surviving, "the model predictor", propose)
