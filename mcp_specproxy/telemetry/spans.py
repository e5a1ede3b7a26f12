"""Spans as plain values, their attributes, and how they are grouped into traces."""

import math
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.engine.accounting import TOGETHER_S
from mcp_specproxy.engine.records import AttachmentRecord, CallRecord, PredictionRecord, SpeculationRecord

# Longer than a model thinks, and shorter than most breaks.
IDLE_S = 60.0
# A waterfall of more rows cannot be read.
MAX_SPANS = 300
_TRACEPARENT = re.compile(r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")

Attributes: TypeAlias = dict[str, str | bool | int | float]
Role: TypeAlias = Literal["call", "speculation", "prediction", "stage", "window", "burst", "attachment"]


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
        "specproxy.outcome": {None: "hit", "attached": "attached"}.get(record.loss, "unused"),
        "specproxy.held_time": record.settled - record.ended,
        "specproxy.wasted_time": record.wasted_s,
        "specproxy.wasted_cost": float(record.wasted_cost),
    }
    if record.loss:
        attributes["specproxy.reason"] = record.loss
    if record.loss in ("failed", "timeout"):
        attributes["error.type"] = record.loss
    return attributes


def attachment_attributes(record: AttachmentRecord) -> Attributes:
    return {
        "specproxy.outcome": "withheld" if record.is_withheld else "attached",
        "specproxy.attachments": len(record.tools),
        "specproxy.tokens_added": record.tokens,
        "specproxy.turns_asked": record.turns,
    }


def prediction_attributes(record: PredictionRecord) -> Attributes:
    attributes: Attributes = {"specproxy.predictor": record.predictor, "specproxy.guesses": record.guesses}
    if record.input_tokens or record.cost:
        attributes |= {
            "gen_ai.usage.input_tokens": record.input_tokens,
            "gen_ai.usage.output_tokens": record.output_tokens,
            "specproxy.cost": float(record.cost),
        }
    return attributes


class Bursts:
    """Groups one conversation's spans into traces, and emits the `burst` and `window` spans.

    A burst is a stretch of work with a trace of its own. It ends at a user's prompt, after `IDLE_S` of quiet,
    or at `MAX_SPANS`. A call that brings the client's trace context goes into the client's trace instead.
    """

    def __init__(
        self,
        name: str,
        emit: Callable[[Span], None],
        samples: Callable[[int], bool],
        trace: Callable[[], int | None] = lambda: None,
    ) -> None:
        """If `trace` gives an id, all bursts go into that one trace."""
        self._name = name
        self._emit = emit
        self._samples = samples
        self._trace = trace
        self._root: Span | None = None
        self._window: Span | None = None
        self._client: Place | None = None
        self._spans = self._in_flight = 0
        self._active = self._quiet_since = self._last_arrival = -math.inf

    def place(self, at: float) -> Place:
        """The position for a new span: beside the client's latest call, or else in the current burst."""
        self._active = max(self._active, at)
        self._spans = self._spans + 1
        if self._client:
            return self._client.child()
        if self._root and self._trace() not in (None, self._root.place.trace):
            self._end_trace()
        if self._root is None:
            trace = self._trace() or new_id(128)
            self._root = Span(
                "burst", self._name, Place(trace, new_id(64), None, self._samples(trace)), at, at
            )
        self._root.started = min(self._root.started, at)
        return self._root.place.child()

    def extend(self, until: float) -> None:
        """Make the current burst last at least until this time."""
        self._active = max(self._active, until)

    def prompted(self, at: float) -> None:
        """End the burst at a user's prompt, unless a call is in flight."""
        if not self._in_flight:
            self.close()
            self._quiet_since = at

    def call_arrived(self, at: float, client: Place | None) -> Place:
        """Return the position for a real call's span. The first call of a turn also ends a window."""
        together = self._in_flight or at - self._last_arrival <= TOGETHER_S
        if not together:
            self._end_window()
            if self._spans > MAX_SPANS:
                self._end_trace()
        self._client = client
        if not together:
            started = self._quiet_since if at - self._quiet_since < IDLE_S else at
            outcome: Attributes = {"specproxy.outcome": "miss", "specproxy.eligible": False}
            self._window = Span("window", "window", self.place(started), started, at, outcome)
        self._in_flight = self._in_flight + 1
        self._last_arrival = at
        return self.place(at)

    def call_ended(self, at: float, *, eligible: bool, hit: bool) -> None:
        self._in_flight = self._in_flight - 1
        self._quiet_since = at
        if self._window and eligible:
            self._window.attributes["specproxy.eligible"] = True
        if self._window and hit:
            self._window.attributes["specproxy.outcome"] = "hit"

    def close_if_idle(self, now: float) -> None:
        if not self._in_flight and now - self._active >= IDLE_S:
            self.close()

    def close(self) -> None:
        self._end_window()
        self._end_trace()

    def _end_window(self) -> None:
        if self._window:
            self._emit(self._window)
        self._window = None

    def _end_trace(self) -> None:
        if self._root:
            self._root.ended = self._active
            self._emit(self._root)
        self._root = None
        self._client = None
        self._spans = 0
