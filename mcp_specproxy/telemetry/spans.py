"""Spans as plain values, and their attributes."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from mcp_specproxy.attach.records import AttachmentRecord, loss_name
from mcp_specproxy.calls import JsonObject
from mcp_specproxy.engine.records import CallRecord, PredictionRecord, SpeculationRecord

_TRACEPARENT = re.compile(r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")

Attributes: TypeAlias = dict[str, str | bool | int | float]
Role: TypeAlias = Literal["call", "speculation", "prediction", "stage", "window", "root", "attachment"]

# A root span has the sums of these over its trace.
_SUMMED = ("hidden_latency", "saved_time", "slowdown", "wasted_time", "wasted_cost", "cost")
_OUTCOMES_IN_NAMES = {"hit": "used", "attached": "attached", "unused": "wasted"}


@dataclass(frozen=True, slots=True)
class Place:
    """A span's position in a trace: the ids of the trace, the span and its parent."""

    trace: int
    span: int
    parent: int | None
    sampled: bool
    state: str = ""

    @classmethod
    def of_client(cls, meta: JsonObject) -> "Place | None":
        """The client's span, from the `traceparent` in a request's `_meta`. None if absent or invalid."""
        found = _TRACEPARENT.fullmatch(str(meta.get("traceparent")).strip())
        if not found or (found[1] == "00" and found[5]):
            return None
        trace, span, flags = (int(part, 16) for part in found.group(2, 3, 4))
        state = meta.get("tracestate")
        place = cls(trace, span, None, bool(flags & 1), state if isinstance(state, str) else "")
        return place if trace and span else None

    def child(self) -> "Place":
        return Place(self.trace, new_id(64), self.span, self.sampled, self.state)

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace:032x}-{self.span:016x}-{self.sampled:02x}"


def new_id(bits: int) -> int:
    return secrets.randbits(bits) or 1


@dataclass(slots=True)
class Span:
    """A span as plain data, which needs no OpenTelemetry SDK."""

    role: Role
    name: str
    place: Place
    started: float
    ended: float
    attributes: Attributes = field(default_factory=dict)
    links: list[Place] = field(default_factory=list)
    content: dict[str, JsonObject] = field(default_factory=dict)
    """Attributes that are still to be cut short and cleared of secrets."""
    events: list[tuple[str, float, Attributes]] = field(default_factory=list)
    """Each has a name and a time."""


def totals_of(attributes: Attributes) -> dict[str, float]:
    """What a span with these attributes adds to its root's. There, the cost includes that of waste."""
    totals = {f"specproxy.{name}": float(attributes.get(f"specproxy.{name}", 0.0)) for name in _SUMMED}
    totals["specproxy.cost"] += totals["specproxy.wasted_cost"]
    return totals


def add_totals(totals: dict[str, float], more: Mapping[str, float]) -> None:
    for name, amount in more.items():
        totals[name] = totals.get(name, 0.0) + amount


def root_span(
    place: Place, started: float, ended: float, totals: Mapping[str, float], *, has_prompt: bool
) -> Span:
    return Span("root", "prompt" if has_prompt else "burst", place, started, ended, dict(totals))


def call_name(record: CallRecord) -> str:
    return f"tools/call {record.call.tool}" + (" (hit)" if record.counts_as_hit else "")


def speculation_name(tool: str, attributes: Attributes) -> str:
    return f"speculate {tool} ({_OUTCOMES_IN_NAMES[str(attributes['specproxy.outcome'])]})"


def _tool_call(tool: str) -> Attributes:
    return {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": tool,
    }


def call_attributes(record: CallRecord) -> Attributes:
    hit = record.counts_as_hit
    attributes = _tool_call(record.call.tool) | {
        "specproxy.mode": record.decision.mode,
        "specproxy.rule": record.decision.reason,
        "specproxy.eligible": record.decision.eligible,
        "specproxy.outcome": "hit" if hit else "miss",
        "specproxy.hidden_latency": record.hidden_s,
        "specproxy.saved_time": record.saved_s,
        "specproxy.slowdown": record.slowed_s,
    }
    if not hit:
        attributes["specproxy.reason"] = str(record.miss)
    if record.unsure_s:
        attributes["specproxy.unsure_time"] = record.unsure_s
    if record.speculation_id is not None:
        attributes["specproxy.speculation.id"] = record.speculation_id
    if record.lossy:
        attributes["specproxy.lossy"] = True
    if record.status != "ok":
        attributes["error.type"] = record.status
    return attributes


def speculation_attributes(record: SpeculationRecord) -> Attributes:
    attributes = _tool_call(record.sends.tool) if record.sends else {"mcp.method.name": "tools/list"}
    attributes |= {
        "specproxy.speculation.id": record.speculation_id,
        "specproxy.mode": record.decision.mode,
        "specproxy.predictor": record.guess.predictor,
        "specproxy.probability": float(record.guess.probability),
        "specproxy.depth": record.guess.depth,
        "specproxy.outcome": {None: "hit", "attached": "attached"}.get(loss_name(record), "unused"),
        "specproxy.held_time": record.settled - record.ended,
        "specproxy.wasted_time": record.wasted_s,
        "specproxy.wasted_cost": float(record.wasted_cost),
    }
    if reason := loss_name(record):
        attributes["specproxy.reason"] = reason
    if record.loss in ("failed", "timeout"):
        attributes["error.type"] = record.loss
    return attributes


def attachment_attributes(record: AttachmentRecord) -> Attributes:
    return {
        "specproxy.outcome": "withheld" if record.is_withheld else "attached",
        "specproxy.attachments": len(record.tools),
        "specproxy.tokens_added": record.tokens,
        "specproxy.turns_asked": record.turns,
        "specproxy.saved_time": record.saved_s,
        "specproxy.slowdown": record.waited_s,
    }


def prediction_attributes(record: PredictionRecord) -> Attributes:
    attributes: Attributes = {"specproxy.predictor": record.predictor, "specproxy.guesses": record.guesses}
    if record.model or record.cost:
        attributes |= {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": record.provider,
            "gen_ai.request.model": record.model,
            "gen_ai.usage.input_tokens": record.input_tokens,
            "gen_ai.usage.output_tokens": record.output_tokens,
            "specproxy.cost": float(record.cost),
        }
    return attributes
