"""Asking a real model during a replay, whose clock is virtual."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from mcp_specproxy.calls import Guess
from mcp_specproxy.config.models import DEFAULT_MONEY_PER_DAY, SpeculatorSettings
from mcp_specproxy.context import Context
from mcp_specproxy.errors import warn_once
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.predict.interface import Prediction
from mcp_specproxy.predict.model.agreement import Outcomes
from mcp_specproxy.predict.model.predictor import ModelPredictor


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
        self._is_out_of_money = False

    def observe(self, context: Context) -> None:
        self._model.observe(context)

    def consider(self, standing: Sequence[Guess], effort: float) -> None:
        self._model.consider(standing)
        self._effort = effort

    def long_shot_share(self) -> float:
        return 1.0 if self._is_out_of_money else self._model.long_shot_share()

    def ask(self) -> tuple[Prediction, float] | None:
        if not self._model.ready():
            return None
        self._is_out_of_money = self._loop.run(self._model.ceiling(self._effort)) > self._budget.money
        if self._is_out_of_money:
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
    policy: Policy,
    settings: Sequence[SpeculatorSettings],
    latency_s: float | None = None,
    outcomes: Outcomes | None = None,
    budget: ModelBudget | None = None,
) -> Iterator[TimedModel]:
    """For one session. `latency_s` replaces the time that each answer really took.

    Give all sessions the same `outcomes` and `budget`, as a store would.
    """
    with asyncio.Runner() as loop:
        model = ModelPredictor(
            policy.server, settings, lambda call: policy.decide(call).key, outcomes=outcomes
        )
        try:
            yield TimedModel(model, loop, latency_s, budget or ModelBudget())
        finally:
            loop.run(model.aclose())


class TimedPredictor(Protocol):
    """A slow predictor that is asked at once, and says how long its answer would have taken."""

    name: str

    def observe(self, context: Context) -> None: ...

    def consider(self, standing: Sequence[Guess], effort: float) -> None:
        """Take the quick predictors' guesses, and the effort to spend, before it is asked."""

    def long_shot_share(self) -> float:
        """The share of their probability that the quick predictors' long shots keep while it is asked."""
        return 1.0

    def ask(self) -> tuple[Prediction, float] | None: ...
