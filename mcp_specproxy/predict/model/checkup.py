"""Two small requests that show whether a configured model works. Nothing of a session is sent."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from mcp_specproxy.config.models import DEFAULT_MONEY_PER_DAY, SpeculatorSettings
from mcp_specproxy.context import ToolsListed
from mcp_specproxy.predict.model.answers import calls_in
from mcp_specproxy.predict.model.catalog import PromptCatalog
from mcp_specproxy.predict.model.connection import RequestFailed, is_local
from mcp_specproxy.predict.model.prices import Prices, Tokens
from mcp_specproxy.predict.model.prompt import ChatTurn, Moment, Question
from mcp_specproxy.predict.model.providers import ollama
from mcp_specproxy.predict.model.speculator import Speculator, Usage
from mcp_specproxy.redaction import Redactor

# A session's request is larger than the checkup's. With its tools, it is about as long as a full view.
BYTES_PER_TOKEN = 4
TOKENS_PER_CALL = 40

_SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
_TOOLS = ToolsListed([{"name": "get_order", "inputSchema": _SCHEMA}], frozenset(["get_order"]))


@dataclass(frozen=True, slots=True)
class Checkup:
    """Whether a model works, and a line about it for `specproxy doctor`."""

    detail: str
    fix: str | None = None
    """None if it works."""
    answer_s: float = 0.0
    money: float = 0.0
    """The usual price of asking it once in a session, with all its samples and with nothing cached."""

    @property
    def ok(self) -> bool:
        return self.fix is None


async def check_model(settings: SpeculatorSettings, money_per_day: float = DEFAULT_MONEY_PER_DAY) -> Checkup:
    """Ask a model canned questions, and see whether it answers with a call."""
    redact = Redactor(variables=[settings.api_key_env])
    speculator = Speculator(settings, Usage())
    where = f"{settings.model} at {speculator.base_url}"
    catalog = PromptCatalog(_TOOLS, redact)
    question = _question(catalog, "A-1042")
    try:
        prices = await speculator.prices()
        if await speculator.max_cost(settings.view_size) > money_per_day:
            return Checkup(
                f"{where} is never asked: one request can cost more than money_per_day",
                "raise budget.money_per_day, lower view_size, or use a cheaper model",
            )
        # The first request is not timed, since it may load the model, be refused, or compile the schema.
        await speculator.ask(_question(catalog, "B-7315"))
        started = time.monotonic()
        text = await speculator.ask(question)
        answer_s = time.monotonic() - started
    except RequestFailed as failure:
        return Checkup(f"{where}: {redact(failure.reason)}", failure.fix)
    finally:
        await speculator.connection.aclose()
    if not any(calls_in(text)):
        return Checkup(f"{where} answered without a call", "use a model that is trained to call tools")
    notes = _notes(speculator, question, prices, money_per_day)
    usual = Tokens(input=settings.view_size // BYTES_PER_TOKEN, output=settings.calls * TOKENS_PER_CALL)
    return Checkup(
        "; ".join([f"{where} guessed a call in {answer_s:.1f} s", *notes]),
        answer_s=answer_s,
        money=settings.samples * prices.cost(usual),
    )


def _question(catalog: PromptCatalog, order: str) -> Question:
    turns = [ChatTurn("user", f"User: Where is my order {order}?")]
    return Question.build(catalog, turns, Moment.THINKING, 1)


def _notes(speculator: Speculator, question: Question, prices: Prices, money_per_day: float) -> Iterator[str]:
    settings = speculator.settings
    if settings.constrain and not speculator.is_constrained(question):
        yield "it refuses constrained output"
    if settings.provider != "ollama" and urlsplit(speculator.base_url).port == ollama.PORT:
        yield "if this is Ollama, set `provider: ollama`, which loads the model and sizes its context"
    if not is_local(speculator.base_url):
        yield f"it is sent calls{''.join(f', {part}' for part in settings.share)}"
    if prices.input or prices.output:
        yield (
            f"a million tokens cost {prices.input:g} in and {prices.output:g} out, "
            f"up to {money_per_day:g} a day"
        )
