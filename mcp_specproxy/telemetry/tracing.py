"""The one writer of spans. A speculation's span ends when its fate is known, with its true times."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from mcp_specproxy.attach.records import AttachmentRecord
from mcp_specproxy.calls import JsonObject, Reply
from mcp_specproxy.clock import now
from mcp_specproxy.core.interfaces import Caller, Observer
from mcp_specproxy.engine.records import CallRecord, Loss, PredictionRecord, Record, SpeculationRecord
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.store.entries import PENDING
from mcp_specproxy.telemetry.entries import as_pending
from mcp_specproxy.telemetry.settings import captures_content
from mcp_specproxy.telemetry.spans import (
    Attributes,
    Place,
    Role,
    Span,
    attachment_attributes,
    call_attributes,
    call_name,
    prediction_attributes,
    speculation_attributes,
    speculation_name,
)

# A call and its speculation link to each other, and either can end first, so this many ended ones are kept.
REMEMBERED = 512
SANDBOX_STAGES = {"prepare": "sandbox fork", "promote": "sandbox promotion"}


class Traces(Observer, ABC):
    """Where one conversation's spans go: it gives each its place in a trace, and takes it when it ends."""

    propagates = False
    """Whether requests to the server are to carry the trace context."""
    on_trace_end: Callable[[], None]
    """Set by the writer. It is called while there is still time to add spans."""

    @abstractmethod
    def start(self, name: str, at: float) -> Place: ...

    def start_call(self, name: str, at: float, meta: JsonObject) -> Place:
        """`start` for a real call. Its `meta` may name the client's own span."""
        return self.start(name, at)

    @abstractmethod
    def end(self, span: Span) -> None: ...


@dataclass(slots=True)
class _Started:
    """What is known of a span before its record comes."""

    place: Place
    attributes: Attributes = field(default_factory=dict)
    prediction: PredictionRecord | None = None
    """The quick round that led to it."""
    links: list[Place] = field(default_factory=list)
    result: JsonObject | None = None
    is_written: bool = False


class _SpanTable(dict[int, _Started]):
    """By number, every open span and the latest ended ones."""

    def __init__(self) -> None:
        self._ended: deque[int] = deque()

    def note_end(self, number: int) -> None:
        self._ended.append(number)
        if len(self._ended) > REMEMBERED:
            self.pop(self._ended.popleft(), None)


class SpanWriter(Observer):
    """Makes a span of each call, speculation and model's request, and passes on the trace context."""

    def __init__(self, traces: Traces) -> None:
        self._traces = traces
        self._calls = _SpanTable()
        self._speculations = _SpanTable()
        self._unsettled: dict[int, SpeculativeCall] = {}
        self._rounds: dict[str, PredictionRecord] = {}
        """By predictor, its latest round that gave guesses."""
        self._requests: dict[str, Place] = {}
        """The same for a model, whose rounds are spans."""
        self._captures = captures_content()
        traces.on_trace_end = self._write_unsettled

    def call_started(self, call_id: int, at: float, caller: Caller) -> JsonObject:
        place = self._traces.start_call(f"tools/call {caller.call.tool}", at, caller.meta)
        self._calls[call_id] = _Started(place, {"jsonrpc.request.id": str(caller.id)})
        self._rounds.clear()
        self._requests.clear()
        return {"traceparent": place.traceparent} if self._traces.propagates else {}

    def answered(self, call_id: int, reply: Reply) -> None:
        if started := self._calls.get(call_id):
            started.result = reply.result if self._captures else None
            code = (reply.error or {}).get("code")
            if code is not None:
                started.attributes |= {"error.type": str(code), "rpc.response.status_code": str(code)}

    def sending(self, speculation: SpeculativeCall) -> JsonObject:
        guess = speculation.allowed.guess
        started = self._speculation(speculation.id, guess.call.tool, speculation.started)
        self._unsettled[speculation.id] = speculation
        started.prediction = self._rounds.get(guess.predictor)
        if request := self._requests.get(guess.predictor):
            started.links.append(request)
        if not self._traces.propagates:
            return {}
        state = {"tracestate": started.place.state} if started.place.state else {}
        return {"traceparent": started.place.traceparent, **state}

    def stage(self, speculation: SpeculativeCall, name: str, started: float, ended: float) -> None:
        if speculation.sandboxed:
            own = self._speculation(speculation.id, speculation.allowed.guess.call.tool, started).place
            call = self._calls.get(speculation.claim.id) if speculation.claim else None
            place = call.place.child() if call else self._traces.start(SANDBOX_STAGES[name], started)
            attributes: Attributes = {"specproxy.speculation.id": speculation.id}
            self._traces.end(Span("stage", SANDBOX_STAGES[name], place, started, ended, attributes, [own]))

    def record(self, record: Record) -> None:
        if isinstance(record, CallRecord):
            self._call_ended(record)
        elif isinstance(record, SpeculationRecord):
            self._unsettled.pop(record.speculation_id, None)
            self._write_speculation(record, speculation_attributes(record))
            self._speculations.note_end(record.speculation_id)
        elif isinstance(record, AttachmentRecord):
            ended = record.started + record.waited_s
            self._write("attachment", "attach", record.started, ended, attachment_attributes(record))
        elif isinstance(record, PredictionRecord) and record.model:
            self._requests[record.predictor] = self._write(
                "prediction",
                f"chat {record.model}",
                record.started,
                record.ended,
                prediction_attributes(record),
            )
        elif isinstance(record, PredictionRecord) and record.guesses:
            self._rounds[record.predictor] = record

    def _write(self, role: Role, name: str, started: float, ended: float, attributes: Attributes) -> Place:
        """Write a span that is already over."""
        place = self._traces.start(name, started)
        self._traces.end(Span(role, name, place, started, ended, attributes))
        return place

    def _call_ended(self, record: CallRecord) -> None:
        name = call_name(record)
        started = self._calls.get(record.call_id) or _Started(self._traces.start(name, record.started))
        attributes = call_attributes(record) | started.attributes
        span = Span("call", name, started.place, record.started, record.ended, attributes)
        # Shadow mode sends nothing, so this may be the first that is heard of the speculation.
        number = record.speculation_id
        if number is not None and (number in self._speculations or record.miss == "shadow"):
            span.links.append(self._speculation(number, record.call.tool, record.started).place)
        if self._captures:
            span.content["gen_ai.tool.call.arguments"] = record.call.arguments
        if started.result is not None:
            span.content["gen_ai.tool.call.result"] = started.result
            started.result = None
        self._traces.end(span)
        self._calls.note_end(record.call_id)

    def _write_unsettled(self) -> None:
        """Write the guesses that nobody has asked for as waste. A witnessed one can be held for long."""
        for speculation in self._unsettled.values():
            if speculation.claim is None:
                loss: Loss = "shown" if speculation.was_shown else "closed"
                ended = speculation.ended or now()
                record = replace(as_pending(speculation), ended=ended, settled=now(), loss=loss)
                attributes = speculation_attributes(record)
                if not speculation.was_shown:
                    attributes["specproxy.reason"] = PENDING
                self._write_speculation(record, attributes)

    def _write_speculation(self, record: SpeculationRecord, attributes: Attributes) -> None:
        tool = record.guess.call.tool
        started = self._speculation(record.speculation_id, tool, record.started)
        if started.is_written:
            return
        started.is_written = True
        name = speculation_name(tool, attributes)
        span = Span("speculation", name, started.place, record.started, record.ended, attributes)
        span.links += started.links
        if round_ := started.prediction:
            about = prediction_attributes(round_) | {"specproxy.duration": round_.ended - round_.started}
            span.events.append(("predict", record.started, about))
        if call := self._calls.get(record.call_id or 0):
            span.links.append(call.place)
        if self._captures and record.sends:
            span.content["gen_ai.tool.call.arguments"] = record.sends.arguments
        self._traces.end(span)

    def _speculation(self, number: int, tool: str, at: float) -> _Started:
        """The span of this speculation, which is started if it is new."""
        if number not in self._speculations:
            place = self._traces.start(f"speculate {tool}", at)
            self._speculations[number] = _Started(place)
        return self._speculations[number]
