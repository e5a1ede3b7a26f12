"""Requests to one configured model, in OpenAI's or Anthropic's format, and what they cost."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, Protocol

from anyio.to_thread import run_sync

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.models import SpeculatorSettings
from mcp_specproxy.predict.model.catalog import fits_limits
from mcp_specproxy.predict.model.connection import ModelClient, NotRun, RequestFailed, api_key
from mcp_specproxy.predict.model.prices import Prices, Tokens, prices_of
from mcp_specproxy.predict.model.prompt import Question

# A server's first sample is its likeliest; the others must differ for agreement to mean anything.
LATER_SAMPLE_TEMPERATURE = 0.8
BAD_REQUEST_STATUSES = (400, 422)

_MALFORMED = (LookupError, TypeError, AttributeError, ValueError)
# Anthropic refuses a schema with more than these, over all its parts.
MAX_OPTIONAL_FIELDS = 24
MAX_UNIONS = 16


class Unpriced(NotRun):
    """A request that is not sent, since no budget could limit what it costs."""


class Provider(Protocol):
    """The format of one model API.

    `text` and `tokens` raise one of the `_MALFORMED` errors for a reply in another format.
    """

    base_url: str
    key_variable: str
    path: str
    constraint_field: str
    """The request field that holds the answer's schema."""

    def headers(self, key: str | None) -> dict[str, str]: ...

    def body(self, question: Question) -> JsonObject: ...

    def text(self, reply: Any) -> str: ...

    def tokens(self, reply: Any) -> Tokens: ...


class OpenAI:
    """The Chat Completions API, which local servers speak too."""

    base_url = "https://api.openai.com/v1"
    key_variable = "OPENAI_API_KEY"
    path = "/chat/completions"
    constraint_field = "response_format"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def body(self, question: Question) -> JsonObject:
        # Some chat templates refuse two turns of one role in a row.
        turns = [
            {"role": role, "content": "\n".join(turn.text for turn in run)}
            for role, run in groupby(question.turns, lambda turn: turn.role)
        ]
        # Not `strict`, which forbids optional arguments. Local servers enforce the schema all the same.
        schema = {"name": "next_calls", "schema": question.schema}
        return {
            "messages": [{"role": "system", "content": question.instructions}, *turns],
            "response_format": {"type": "json_schema", "json_schema": schema},
        }

    def text(self, reply: Any) -> str:
        return str(reply["choices"][0]["message"]["content"] or "")

    def tokens(self, reply: Any) -> Tokens:
        usage = reply["usage"]
        total = _token_count(usage["prompt_tokens"])
        details = usage.get("prompt_tokens_details") or {}
        read = min(total, _token_count(details.get("cached_tokens") or 0))
        written = min(total - read, _token_count(details.get("cache_write_tokens") or 0))
        return Tokens(total - read - written, read, written, _token_count(usage["completion_tokens"]))


class Anthropic:
    """The Messages API."""

    base_url = "https://api.anthropic.com/v1"
    key_variable = "ANTHROPIC_API_KEY"
    path = "/messages"
    constraint_field = "output_config"

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}

    def body(self, question: Question) -> JsonObject:
        cached = {"cache_control": {"type": "ephemeral"}}
        last_cached = question.turns[-2] if len(question.turns) > 1 else None
        turns = [
            {
                "role": role,
                "content": [
                    {"type": "text", "text": t.text, **(cached if t is last_cached else {})} for t in run
                ],
            }
            for role, run in groupby(question.turns, lambda turn: turn.role)
        ]
        # Anthropic's grammars cannot count an array's items.
        fields = question.schema["properties"]
        calls = {"type": "array", "items": fields["calls"]["items"]}
        schema = {**question.schema, "properties": {**fields, "calls": calls}}
        # Leaving optional arguments out would forbid calls that use them. The prompt describes them all.
        fits = fits_limits(schema, MAX_OPTIONAL_FIELDS, MAX_UNIONS)
        return {
            "system": [{"type": "text", "text": question.instructions, **cached}],
            "messages": turns,
            **({"output_config": {"format": {"type": "json_schema", "schema": schema}}} if fits else {}),
        }

    def text(self, reply: Any) -> str:
        return "".join(block["text"] for block in reply["content"] if block["type"] == "text")

    def tokens(self, reply: Any) -> Tokens:
        usage = reply["usage"]
        return Tokens(
            _token_count(usage["input_tokens"]),
            _token_count(usage.get("cache_read_input_tokens") or 0),
            _token_count(usage.get("cache_creation_input_tokens") or 0),
            _token_count(usage["output_tokens"]),
        )


PROVIDERS: dict[str, Provider] = {"openai": OpenAI(), "anthropic": Anthropic()}


def _token_count(value: Any) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**32:
        raise ValueError("not a count of tokens")
    return value


@dataclass(slots=True)
class Usage:
    """Running totals of tokens and money."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0


class Speculator:
    """One configured model. It sends questions, and adds what they cost to `usage`."""

    def __init__(
        self, settings: SpeculatorSettings, usage: Usage, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.settings = settings
        self._provider = PROVIDERS[settings.provider]
        self.base_url = settings.base_url or self._provider.base_url
        self.connection = ModelClient(self.base_url, clock)
        # A provider's usual key goes to that provider alone.
        hosted = self.base_url == self._provider.base_url
        self._key_variable = settings.api_key_env or (self._provider.key_variable if hosted else None)
        self._usage = usage
        self._prices: Prices | None = None
        self._refused: frozenset[str] = frozenset(
            [] if settings.constrain else [self._provider.constraint_field]
        )

    @property
    def constrained(self) -> bool:
        """Whether requests carry a schema for the answer."""
        return self._provider.constraint_field not in self._refused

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
                "it is not asked, because it has an API key and its prices are unknown; "
                "set input_price and output_price, per million tokens, or set both to 0 if it is free"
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
            reply = await self._negotiate(question, sample)
            try:
                text = self._provider.text(reply)
            except _MALFORMED:
                raise RequestFailed(f"the reply is not in the {self.settings.provider} format") from None
        except RequestFailed as failure:
            self.connection.pause(failure)
            raise
        self.connection.recovered()
        return text

    async def _negotiate(self, question: Question, sample: int) -> Any:
        """Send a question, leaving out the fields that the server refuses, now and from then on."""
        refused = self._refused
        while True:
            body = self._body(question, sample, refused)
            try:
                reply = await self._send(body, question)
            except NotRun as failure:
                if failure.status not in BAD_REQUEST_STATUSES:
                    raise
                named = [field for field in ("max_tokens", "temperature") if field in str(failure)]
                suspects = [
                    f for f in (*named, self._provider.constraint_field) if f in body and f not in refused
                ]
                if not suspects:
                    raise
                refused |= {suspects[0]}
            else:
                # Remembered only on success, as a refusal may have another cause, such as a full context.
                self._refused |= refused
                return reply

    def _body(self, question: Question, sample: int, refused: frozenset[str]) -> JsonObject:
        settings = self.settings
        body = {"model": settings.model, "max_tokens": settings.max_tokens, **self._provider.body(question)}
        if settings.temperature is not None:
            body["temperature"] = settings.temperature
        elif settings.provider == "openai":
            body["temperature"] = LATER_SAMPLE_TEMPERATURE if sample else 0
        if "max_tokens" in refused:
            # The newer name, which OpenAI's reasoning models need and Ollama ignores.
            body["max_completion_tokens"] = settings.max_tokens
        return {field: value for field, value in body.items() if field not in refused} | settings.extra_body

    async def _send(self, body: JsonObject, question: Question) -> Any:
        prices = await self.prices()
        headers = self._provider.headers(api_key(self._key_variable) if self._key_variable else None)
        await self.connection.open()
        reported: Tokens | None = None
        try:
            reply = await self.connection.post(self._provider.path, headers, body, self.settings.timeout)
        except NotRun:
            reported = Tokens()
            raise
        else:
            with suppress(*_MALFORMED):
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
