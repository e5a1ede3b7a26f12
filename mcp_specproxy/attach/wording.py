"""What may be attached to a reply, and how it is worded."""

import json
import re
import unicodedata
from collections.abc import Sequence

from mcp_specproxy.calls import ABRIDGED, Call, JsonObject, as_object, result_text
from mcp_specproxy.config.servers import Behaviour
from mcp_specproxy.context import CallEnded, CallStarted
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.policy.decision import Decision
from mcp_specproxy.policy.policy import Policy

# Text that has either phrase, however it is spelled, could pass for the line that names an attachment.
_FRAMING = re.compile("specproxy|currentresultof")
BESIDE_STRUCTURED = "if your client shows text beside it, set `attachments: {beside_structured: true}`"


def room_beside(result: JsonObject, decision: Decision, policy: Policy) -> int:
    """How many characters may be attached to a real call's result."""
    settings = policy.settings.attachments
    if decision.writes or decision.failed(result) or not isinstance(result.get("content"), list):
        return 0
    if ABRIDGED in result or (result.get("structuredContent") is not None and not settings.beside_structured):
        return 0
    text = result_text(result)
    room = min(settings.size, policy.facts.longest_result or settings.size) - len(text)
    return room if room > 0 and not imitates_framing(text) else 0


def attachable_text(call: Call, result: JsonObject | None) -> str | None:
    """A result's text, if it is all text, and nothing in it or its call could pass for our own words."""
    if not result or result.get("isError") or ABRIDGED in result:
        return None
    blocks = result.get("content")
    if not isinstance(blocks, list) or any(as_object(block).get("type") != "text" for block in blocks):
        return None
    text = shown_text(result)
    if not text or not call.tool.isprintable() or imitates_framing(f"{_arguments(call)} {call.tool} {text}"):
        return None
    return text


def with_structured_content(tools: Sequence[JsonObject], settings: Behaviour) -> list[str]:
    """The tools whose replies get no attachments although the config asks for some."""
    if not settings.attaches or settings.attachments.beside_structured:
        return []
    return [tool["name"] for tool in tools if tool.get("outputSchema")]


def shown_text(result: JsonObject) -> str:
    """A result's text; or, if it has only structured content, that as JSON."""
    if result.get("content") or "structuredContent" not in result:
        return result_text(result)
    return json.dumps(result["structuredContent"], ensure_ascii=False)


def length_of(speculation: SpeculativeCall) -> int:
    """The length of the text that a finished speculation would attach."""
    return len(shown_text(speculation.result or {}))


def as_context(at: float, call_id: int, speculation: SpeculativeCall) -> tuple[CallStarted, CallEnded]:
    """An attached result as predictors see it: a call that the client has not sent, but has the result of."""
    call = speculation.allowed.guess.call
    return CallStarted(at, call_id, call, writes=False, is_attached=True), CallEnded(
        at, call_id, call, speculation.result
    )


def imitates_framing(text: str) -> bool:
    letters = re.sub("[^a-z]", "", unicodedata.normalize("NFKD", text).casefold())
    return _FRAMING.search(letters) is not None


def attachment(speculation: SpeculativeCall, mark: str, now: float) -> str:
    """One attachment: its result's text as it came, between two lines that bear the session's mark."""
    guess = speculation.allowed.guess
    source = guess.source if guess.source and _is_plain_name(guess.source) else "an earlier result"
    heading = (
        f"current result of {guess.call.tool} {_arguments(guess.call)}; "
        f"follows from {source}; {now - speculation.started:.0f} s old"
    )
    return f"[specproxy {mark}: {heading}]\n{shown_text(speculation.result or {})}\n[specproxy {mark}: end]"


def _is_plain_name(name: str) -> bool:
    """Another server's tool could have any name."""
    return re.fullmatch(r"[\w ./-]{1,128}", name) is not None


def _arguments(call: Call) -> str:
    """On one line, whatever they hold."""
    readable = json.dumps(call.arguments, ensure_ascii=False)
    return readable if readable.isprintable() else json.dumps(call.arguments)
