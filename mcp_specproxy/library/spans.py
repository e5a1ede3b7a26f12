"""One conversation's spans, made by the application's own tracer provider."""

from collections.abc import Callable
from contextvars import Context

from opentelemetry import context as otel
from opentelemetry import trace

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.core.caller import Caller
from mcp_specproxy.core.observers import Observer
from mcp_specproxy.core.services import now
from mcp_specproxy.engine.records import (
    AttachmentRecord,
    CallRecord,
    PredictionRecord,
    Record,
    SpeculationRecord,
)
from mcp_specproxy.engine.states import Speculation
from mcp_specproxy.identity import Identity
from mcp_specproxy.store.entries import without_secrets
from mcp_specproxy.telemetry.settings import captures_content
from mcp_specproxy.telemetry.spans import (
    Attributes,
    attachment_attributes,
    call_attributes,
    prediction_attributes,
    speculation_attributes,
)
from mcp_specproxy.version import __version__


def tracer_of(provider: trace.TracerProvider | None) -> trace.Tracer | None:
    """None while the application has set up no tracing."""
    provider = provider or trace.get_tracer_provider()
    is_off = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if is_off else provider.get_tracer("specproxy", __version__)


class Spans(Observer):
    """Puts spans under the application's current span; or, without one, under one for the conversation."""

    def __init__(
        self, tracer: trace.Tracer, server: str, identity: Identity, context: Callable[[], Context]
    ) -> None:
        """`context` gives the context variables of the conversation's latest call or prompt."""
        self._tracer = tracer
        self._context = context
        self._common: Attributes = {"specproxy.server": server, "gen_ai.conversation.id": identity.name}
        self._root: trace.Span | None = None
        self._calls: dict[int, trace.Span] = {}
        self._speculations: dict[int, trace.Span] = {}
        self._last_end = now()

    def call_started(self, call_id: int, at: float, caller: Caller) -> JsonObject:
        self._calls[call_id] = self._start(f"tools/call {caller.call.tool}", at)
        return {}

    def sending(self, speculation: Speculation) -> JsonObject:
        name = f"speculate {speculation.allowed.guess.call.tool}"
        self._speculations[speculation.id] = self._start(name, speculation.started)
        return {}

    def record(self, record: Record) -> None:
        if isinstance(record, CallRecord) and (span := self._calls.pop(record.call_id, None)):
            if speculation := self._speculations.get(record.speculation_id or 0):
                span.add_link(speculation.get_span_context())
                speculation.add_link(span.get_span_context())
            self._end(span, call_attributes(record), record.ended, record.call.arguments)
        elif isinstance(record, SpeculationRecord) and (
            span := self._speculations.pop(record.speculation_id, None)
        ):
            self._end(span, speculation_attributes(record), record.ended, record.guess.call.arguments)
        elif isinstance(record, AttachmentRecord):
            span = self._start("attach", record.started)
            ended = record.started + record.waited_s
            self._end(span, attachment_attributes(record), ended, None)
        elif isinstance(record, PredictionRecord) and (record.guesses or record.input_tokens):
            span = self._start(f"predict {record.predictor}", record.started)
            self._end(span, prediction_attributes(record), record.ended, None)

    async def aclose(self) -> None:
        if self._root:
            self._root.end(int(self._last_end * 1e9))

    def _start(self, name: str, at: float) -> trace.Span:
        parent = self._context().copy().run(otel.get_current)
        if not trace.get_current_span(parent).get_span_context().is_valid:
            self._root = self._root or self._tracer.start_span(
                "conversation", parent, attributes=self._common, start_time=int(at * 1e9)
            )
            parent = trace.set_span_in_context(self._root, parent)
        return self._tracer.start_span(name, parent, attributes=self._common, start_time=int(at * 1e9))

    def _end(self, span: trace.Span, attributes: Attributes, at: float, arguments: JsonObject | None) -> None:
        attributes.pop("mcp.method.name", None)
        if arguments is not None and captures_content():
            attributes["gen_ai.tool.call.arguments"] = without_secrets(arguments)
        span.set_attributes(attributes)
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)
        span.end(int(at * 1e9))
        self._last_end = max(self._last_end, at)
