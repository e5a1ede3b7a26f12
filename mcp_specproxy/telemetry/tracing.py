"""One conversation's spans. A speculation's is made when its fate is known, with its true times."""

from collections.abc import Callable
from dataclasses import dataclass, field

import anyio

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import JsonObject, Reply
from mcp_specproxy.context import Context, UserPrompt
from mcp_specproxy.core.caller import Caller
from mcp_specproxy.core.observers import Observer
from mcp_specproxy.core.services import Services, now
from mcp_specproxy.engine.records import (
    AttachmentRecord,
    CallRecord,
    PredictionRecord,
    Record,
    SpeculationRecord,
)
from mcp_specproxy.engine.states import Speculation
from mcp_specproxy.identity import Identity, digest
from mcp_specproxy.telemetry.outbox import Outbox
from mcp_specproxy.telemetry.settings import captures_content, exporter_names
from mcp_specproxy.telemetry.spans import (
    IDLE_S,
    Attributes,
    Bursts,
    Place,
    Span,
    attachment_attributes,
    call_attributes,
    prediction_attributes,
    speculation_attributes,
)

# A call and its speculation link to each other, and either can end first, so both are remembered a while.
REMEMBERED = 512
SANDBOX_STAGES = {"prepare": "sandbox fork", "promote": "sandbox promotion"}


@dataclass(slots=True)
class _Known:
    place: Place
    attributes: Attributes = field(default_factory=dict)
    links: list[Place] = field(default_factory=list)
    result: JsonObject | None = None


class Tracing(Observer):
    """Makes a span of each call, speculation and prediction, and passes on the trace context."""

    def __init__(
        self,
        services: Services,
        server: str,
        session: str,
        outbox: Outbox,
        identity: Callable[[], Identity],
        about_connection: Callable[[], dict[str, str]],
    ) -> None:
        self._about_connection = about_connection
        self._outbox = outbox
        self._identity = identity
        self._scope = services.scope
        self._common: Attributes = {"specproxy.server": server, "specproxy.session.id": session}
        if services.scope:
            self._common["specproxy.tenant"] = services.scope
        if services.shadow:
            self._common["specproxy.shadow"] = True
        self._bursts = Bursts(f"burst {server}", self._emit, self._outbox.samples, self._trace)
        self._calls: dict[int, _Known] = {}
        self._speculations: dict[int, _Known] = {}
        self._predictions: dict[str, Place] = {}
        self._captures = captures_content()
        self._propagates = bool(exporter_names("traces"))

    def call_started(self, call_id: int, at: float, caller: Caller) -> JsonObject:
        place = self._bursts.call_arrived(at, Place.of_client(caller.meta))
        remember(self._calls, call_id, _Known(place, {"jsonrpc.request.id": str(caller.id)}), REMEMBERED)
        self._predictions.clear()
        return {"traceparent": place.traceparent} if self._propagates else {}

    def answered(self, call_id: int, reply: Reply) -> None:
        if known := self._calls.get(call_id):
            known.result = reply.result if self._captures else None
            code = (reply.error or {}).get("code")
            if code is not None:
                known.attributes |= {"error.type": str(code), "rpc.response.status_code": str(code)}

    def sending(self, speculation: Speculation) -> JsonObject:
        known = self._speculation(speculation.id, speculation.started)
        if cause := self._predictions.get(speculation.allowed.guess.predictor):
            known.links.append(cause)
        state = {"tracestate": known.place.state} if known.place.state else {}
        return {"traceparent": known.place.traceparent, **state} if self._propagates else {}

    def stage(self, speculation: Speculation, name: str, started: float, ended: float) -> None:
        if speculation.sandboxed:
            own = self._speculation(speculation.id, started).place
            call = self._calls.get(speculation.claim.id) if speculation.claim else None
            place, links = (call.place.child(), [own]) if call else (self._bursts.place(started), [own])
            about: Attributes = {"specproxy.speculation.id": speculation.id}
            self._emit(Span("stage", SANDBOX_STAGES[name], place, started, ended, about, links))

    def saw(self, context: Context) -> None:
        if isinstance(context, UserPrompt):
            self._bursts.prompted(context.at)

    def record(self, record: Record) -> None:
        if isinstance(record, CallRecord):
            self._call_ended(record)
        elif isinstance(record, SpeculationRecord):
            self._speculation_settled(record)
        elif isinstance(record, AttachmentRecord):
            place = self._bursts.place(record.started)
            ended = record.started + record.waited_s
            self._emit(
                Span("attachment", "attach", place, record.started, ended, attachment_attributes(record))
            )
        elif isinstance(record, PredictionRecord) and (record.guesses or record.input_tokens):
            place = self._predictions[record.predictor] = self._bursts.place(record.started)
            about = prediction_attributes(record)
            self._emit(
                Span("prediction", f"predict {record.predictor}", place, record.started, record.ended, about)
            )

    async def run(self) -> None:
        while True:
            await anyio.sleep(IDLE_S / 6)
            self._bursts.close_if_idle(now())

    async def aclose(self) -> None:
        self._bursts.close()

    def _trace(self) -> int | None:
        """A named conversation's trace id, which every proxy that serves it arrives at by itself."""
        identity = self._identity()
        return int(digest(self._scope, identity.key), 16) if identity.is_named else None

    def _call_ended(self, record: CallRecord) -> None:
        hit = record.counts_as_hit
        self._bursts.call_ended(record.ended, eligible=record.decision.eligible, hit=hit)
        known = self._calls.get(record.call_id) or _Known(self._bursts.place(record.started))
        about = call_attributes(record) | known.attributes
        name = f"tools/call {record.call.tool}"
        span = Span("call", name, known.place, record.started, record.ended, about)
        if record.speculation_id is not None:
            span.links.append(self._speculation(record.speculation_id, record.started).place)
        if self._captures:
            span.content["gen_ai.tool.call.arguments"] = record.call.arguments
        if known.result is not None:
            span.content["gen_ai.tool.call.result"], known.result = known.result, None
        self._emit(span)

    def _speculation_settled(self, record: SpeculationRecord) -> None:
        known = self._speculation(record.speculation_id, record.started)
        about = speculation_attributes(record)
        name = f"speculate {record.guess.call.tool}"
        span = Span("speculation", name, known.place, record.started, record.ended, about, known.links)
        if call := self._calls.get(record.call_id or 0):
            span.links.append(call.place)
        if self._captures and record.sends:
            span.content["gen_ai.tool.call.arguments"] = record.sends.arguments
        self._emit(span)

    def _speculation(self, number: int, at: float) -> _Known:
        if number not in self._speculations:
            remember(self._speculations, number, _Known(self._bursts.place(at)), REMEMBERED)
        return self._speculations[number]

    def _emit(self, span: Span) -> None:
        span.attributes |= self._common
        identity = self._identity()
        if identity.is_named:
            span.attributes["gen_ai.conversation.id"] = identity.name
        if "mcp.method.name" in span.attributes:
            span.attributes |= self._about_connection()
        self._bursts.extend(span.ended)
        self._outbox.add(span)
