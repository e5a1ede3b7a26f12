"""One small request that shows whether a configured model works. Nothing of a session is sent."""

import time
from dataclasses import dataclass

from mcp_specproxy.config.models import DEFAULT_MONEY_PER_DAY, SpeculatorSettings
from mcp_specproxy.context import ToolsListed
from mcp_specproxy.predict.model.answers import calls_in
from mcp_specproxy.predict.model.catalog import PromptCatalog
from mcp_specproxy.predict.model.connection import RequestFailed, is_local
from mcp_specproxy.predict.model.prompt import ChatTurn, Moment, Question
from mcp_specproxy.predict.model.speculator import Speculator, Usage
from mcp_specproxy.redaction import Redactor

_SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
_TOOLS = ToolsListed([{"name": "get_order", "inputSchema": _SCHEMA}], frozenset(["get_order"]))
_TURNS = [ChatTurn("user", "User: Where is my order A-1042?")]


@dataclass(frozen=True, slots=True)
class Checkup:
    """Whether a model works, and a line about it for `specproxy doctor`."""

    ok: bool
    detail: str


async def check_model(settings: SpeculatorSettings, money_per_day: float = DEFAULT_MONEY_PER_DAY) -> Checkup:
    """Ask a model one canned question, and see whether it answers with a call."""
    redact = Redactor(variables=[settings.api_key_env])
    speculator = Speculator(settings, Usage())
    where = f"{settings.model} at {speculator.base_url}"
    question = Question.build(PromptCatalog(_TOOLS, redact), _TURNS, Moment.THINKING, 1)
    try:
        prices = await speculator.prices()
        if await speculator.max_cost(settings.view_size) > money_per_day:
            return Checkup(False, f"{where} is never asked: one request can cost more than money_per_day")
        await speculator.connection.open()
        started = time.monotonic()
        text = await speculator.ask(question)
    except RequestFailed as failure:
        return Checkup(False, f"{where}: {redact(str(failure))}")
    finally:
        await speculator.connection.aclose()
    if not any(calls_in(text)):
        return Checkup(False, f"{where} answered without a call; turn its reasoning off, or raise max_tokens")
    notes = [f"{where} guessed a call in {time.monotonic() - started:.1f} s"]
    if settings.constrain and not speculator.constrained:
        notes.append("it refuses constrained output")
    if not is_local(speculator.base_url):
        notes.append(f"it is sent calls{''.join(f', {part}' for part in settings.share)}")
    if prices.input or prices.output:
        notes.append(
            f"a million tokens cost {prices.input:g} in and {prices.output:g} out, "
            f"up to {money_per_day:g} a day"
        )
    return Checkup(True, "; ".join(notes))
