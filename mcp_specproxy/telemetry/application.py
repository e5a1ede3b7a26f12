"""Where the library's spans go: to the application's own tracer provider."""

from collections.abc import Callable
from contextvars import Context

from opentelemetry import context as otel
from opentelemetry import trace

from mcp_specproxy.clock import now
from mcp_specproxy.telemetry.otel import end_span, nanoseconds
from mcp_specproxy.telemetry.spans import Attributes, Place, Span
from mcp_specproxy.telemetry.tracing import Traces
from mcp_specproxy.version import __version__

# A function's call is no MCP request.
_MCP_ATTRIBUTES = ("mcp.method.name", "jsonrpc.request.id")


def tracer_of(provider: trace.TracerProvider | None) -> trace.Tracer | None:
    """The provider's tracer, or the global one's. None while the application has set up no tracing."""
    provider = provider or trace.get_tracer_provider()
    is_off = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if is_off else provider.get_tracer("specproxy", __version__)


class ApplicationTraces(Traces):
    """Puts spans under the application's current span; or, without one, under one for the conversation."""

    def __init__(
        self, tracer: trace.Tracer, server: str, conversation: str, context: Callable[[], Context]
    ) -> None:
        """`context` gives the context variables of the conversation's latest call or prompt."""
        self._tracer = tracer
        self._context = context
        self._common: Attributes = {"specproxy.server": server, "gen_ai.conversation.id": conversation}
        self._root: trace.Span | None = None
        self._open: dict[Place, trace.Span] = {}
        self._last_end = now()

    def start(self, name: str, at: float) -> Place:
        parent = self._context().copy().run(otel.get_current)
        if not trace.get_current_span(parent).get_span_context().is_valid:
            self._root = self._root or self._start("conversation", parent, at)
            parent = trace.set_span_in_context(self._root, parent)
        started = self._start(name, parent, at)
        ids = started.get_span_context()
        place = Place(ids.trace_id, ids.span_id, None, ids.trace_flags.sampled, ids.trace_state.to_header())
        self._open[place] = started
        return place

    def end(self, span: Span) -> None:
        for name in _MCP_ATTRIBUTES:
            span.attributes.pop(name, None)
        # Only the beginning of a function's value has been read.
        span.content.pop("gen_ai.tool.call.result", None)
        if started := self._open.pop(span.place, None):
            end_span(started, span, links_are_remote=False)
        self._last_end = max(self._last_end, span.ended)

    async def aclose(self) -> None:
        if self._root:
            self._root.end(nanoseconds(self._last_end))

    def _start(self, name: str, parent: otel.Context, at: float) -> trace.Span:
        return self._tracer.start_span(name, parent, attributes=self._common, start_time=nanoseconds(at))
