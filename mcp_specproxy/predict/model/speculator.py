"""Requests to one configured model, and what they cost."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from anyio.to_thread import run_sync

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.models import SpeculatorSettings
from mcp_specproxy.predict.model.advice import fix_for, fix_for_cut_off
from mcp_specproxy.predict.model.answers import calls_in
from mcp_specproxy.predict.model.connection import ModelClient, NotRun, RequestFailed, api_key
from mcp_specproxy.predict.model.loading import Loader, LoadRequest
from mcp_specproxy.predict.model.negotiation import Refusals, merged
from mcp_specproxy.predict.model.prices import Prices, Tokens, prices_of
from mcp_specproxy.predict.model.prompt import Question
from mcp_specproxy.predict.model.providers.anthropic import Anthropic
from mcp_specproxy.predict.model.providers.interface import MALFORMED, Provider
from mcp_specproxy.predict.model.providers.ollama import Ollama
from mcp_specproxy.predict.model.providers.openai import OpenAI

# A model that wrote nothing but thoughts will do so again, and each such request costs the most that one can.
ONLY_THOUGHTS_PAUSE_S = 60.0
# More than all the forms of a request. Conversations that negotiate at once can undo each other's steps.
MAX_ATTEMPTS = 16

PROVIDERS: dict[str, Callable[[SpeculatorSettings], Provider]] = {
    "openai": OpenAI,
    "anthropic": Anthropic,
    "ollama": Ollama,
}


class Unpriced(NotRun):
    """A request that is not sent, since no budget could limit what it costs."""


class CutOff(RequestFailed):
    """A reply that reached `max_tokens` before it held a call."""


@dataclass(slots=True)
class Usage:
    """Running totals of tokens and money."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0


@dataclass(frozen=True, slots=True)
class SharedState:
    """What all the conversations of a process know of one model's server."""

    refusals: Refusals = field(default_factory=Refusals)
    loader: Loader = field(default_factory=Loader)


@cache
def shared_state(base_url: str, settings_json: str) -> SharedState:
    """The one state for these settings. All of them count, since `extra_body` can cause a refusal."""
    return SharedState()


class Speculator:
    """One configured model. It sends questions, and adds what they cost to `usage`."""

    def __init__(
        self, settings: SpeculatorSettings, usage: Usage, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.settings = settings
        self._provider = PROVIDERS[settings.provider](settings)
        self.base_url = self._provider.base_url
        self.connection = ModelClient(self.base_url, clock)
        self._key_variable = settings.api_key_env or self._provider.key_variable
        self._shared = shared_state(self.base_url, settings.model_dump_json())
        self._usage = usage
        self._clock = clock
        self._prices: Prices | None = None

    def is_constrained(self, question: Question) -> bool:
        """Whether a request for this question would carry the answer's schema."""
        offer = self._shared.refusals.offer(self._provider.features(question, 0), self._clock())
        return any(feature.is_schema for feature, _ in offer.negotiable)

    def samples(self, effort: float) -> int:
        """How many requests to send at this effort."""
        return max(1, math.ceil(self.settings.samples * min(effort, 1)))

    async def prices(self) -> Prices:
        """The model's prices.

        Raises:
            Unpriced: it has an API key, and neither the config nor the table has its prices.
        """
        if self._prices is None:
            has_key = self._key_variable is not None
            self._prices = await run_sync(partial(prices_of, self.settings, self.base_url, has_key=has_key))
        if self._prices is None:
            raise Unpriced(
                "it is not asked, because it has an API key and its prices are unknown",
                fix="check its name; or set input_price and output_price, per million tokens "
                "(both 0 if it is free); or upgrade the package genai-prices",
            )
        return self._prices

    async def max_cost(self, input_tokens: int) -> float:
        """The most that one request with this much input costs."""
        try:
            prices = await self.prices()
        except Unpriced:
            return 0.0
        return prices.max_cost(input_tokens, self.settings.max_tokens)

    async def ask(self, question: Question, sample: int = 0) -> str:
        """Send a question, and return the model's text.

        Only a request that was refused, and so not billed, is sent again.

        Raises:
            RequestFailed: there is no answer; the connection is then paused.
        """
        try:
            await self.prices()
            await self._await_load()
            text = self._read(await self._negotiate(question, sample))
        except RequestFailed as failure:
            failure.fix = failure.fix or fix_for(failure, self.settings, self._key_variable)
            self.connection.pause(failure)
            raise
        self.connection.recovered()
        self._shared.loader.answered()
        return text

    async def _await_load(self) -> None:
        if body := self._provider.load_body():
            body = merged(body, self.settings.extra_body)
            request = LoadRequest(self.base_url, self._provider.path, self._headers(), body)
            await self._shared.loader.wait(request)

    async def _negotiate(self, question: Question, sample: int) -> Any:
        """Send a question in the best form that the server takes."""
        refusals = self._shared.refusals
        plain = self._provider.body(question, sample)
        features = self._provider.features(question, sample)
        attempts = 0
        while True:
            attempts += 1
            offer = refusals.offer(features, self._clock())
            body = merged(merged(plain, offer.fields), self.settings.extra_body)
            try:
                return await self._send(body, question)
            except NotRun as failure:
                if not refusals.note(offer, failure, self._clock()) or attempts == MAX_ATTEMPTS:
                    raise

    def _read(self, reply: Any) -> str:
        try:
            completion = self._provider.completion(reply)
        except MALFORMED:
            raise RequestFailed(f"the reply is not in the {self.settings.provider} format") from None
        if completion.is_cut_off and not any(calls_in(completion.text)):
            only_thoughts = not completion.text.strip() or "<think>" in completion.text
            spent_on = "on thinking" if only_thoughts else "before it had written a call"
            raise CutOff(
                f"it spent all {self.settings.max_tokens} tokens {spent_on}",
                retry_after=ONLY_THOUGHTS_PAUSE_S if only_thoughts else None,
                fix=fix_for_cut_off(self.settings),
            )
        return completion.text

    def _headers(self) -> dict[str, str]:
        return self._provider.headers(api_key(self._key_variable) if self._key_variable else None)

    async def _send(self, body: JsonObject, question: Question) -> Any:
        prices = await self.prices()
        headers = self._headers()
        await self.connection.open()
        reported: Tokens | None = None
        try:
            reply = await self.connection.post(self._provider.path, headers, body, self.settings.timeout)
        except NotRun:
            reported = Tokens()
            raise
        else:
            with suppress(*MALFORMED):
                reported = self._provider.tokens(reply)
            return reply
        finally:
            self._count(question, reported, prices)

    def _count(self, question: Question, reported: Tokens | None, prices: Prices) -> None:
        """Add a request to the usage. A cancelled one reports no tokens, and counts at its highest cost."""
        if reported is None:
            self._usage.input_tokens += question.max_input_tokens
            self._usage.output_tokens += self.settings.max_tokens
            self._usage.cost += prices.max_cost(question.max_input_tokens, self.settings.max_tokens)
        else:
            self._usage.input_tokens += reported.input + reported.cache_read + reported.cache_write
            self._usage.output_tokens += reported.output
            self._usage.cost += prices.cost(reported)
