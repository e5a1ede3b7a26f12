"""Where the library's spans and metrics go: to the application's own providers."""

from collections.abc import Callable
from contextvars import Context
from functools import cache
from typing import NamedTuple

from opentelemetry import context as otel
from opentelemetry import metrics, trace

from mcp_specproxy import context as events
from mcp_specproxy.telemetry.meters import Meters
from mcp_specproxy.telemetry.otel import end_span, nanoseconds
from mcp_specproxy.telemetry.spans import Place, Span, add_totals, root_span, totals_of
from mcp_specproxy.telemetry.subject import Subject
from mcp_specproxy.telemetry.tracing import Traces
from mcp_specproxy.version import __version__

# A function's call is no MCP request.
_MCP_ATTRIBUTES = ("mcp.method.name", "jsonrpc.request.id")

# A gauge can be registered only once with a provider, however many proxies use it.
_meters = cache(Meters)


class Providers(NamedTuple):
    """What the application has given. None stands for the global one."""

    tracer: trace.TracerProvider | None
    meter: metrics.MeterProvider | None


def tracer_of(provider: trace.TracerProvider | None) -> trace.Tracer | None:
    """The provider's tracer, or the global one's. None while the application has set up no tracing."""
    provider = provider or trace.get_tracer_provider()
    is_off = isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider)
    return None if is_off else provider.get_tracer("specproxy", __version__)


def meters_of(provider: metrics.MeterProvider | None) -> Meters | None:
    """The provider's instruments, or the global one's. None while the application has set up no metrics."""
    provider = provider or metrics.get_meter_provider()
    # The API's own providers are all placeholders, and one of them has no public name.
    is_off = type(provider).__module__.startswith(metrics.__name__)
    return None if is_off else _meters(provider)


class ApplicationTraces(Traces):
    """Puts spans under the application's current span; or, without one, under a root for each prompt."""

    def __init__(self, tracer: trace.Tracer, subject: Subject, context: Callable[[], Context]) -> None:
        """`context` gives the context variables of the conversation's latest call or prompt."""
        self._tracer = tracer
        self._subject = subject
        self._context = context
        self._root: trace.Span | None = None
        self._totals: dict[str, float] = {}
        self._open: dict[Place, trace.Span] = {}
        self._has_prompt = False
        self._last_end = 0.0

    def start(self, name: str, at: float) -> Place:
        parent = self._context().copy().run(otel.get_current)
        if not trace.get_current_span(parent).get_span_context().is_valid:
            self._root = self._root or self._start("prompt", parent, at)
            parent = trace.set_span_in_context(self._root, parent)
        started = self._start(name, parent, at)
        place = _place_of(started)
        self._open[place] = started
        self._last_end = max(self._last_end, at)
        return place

    def end(self, span: Span) -> None:
        for name in _MCP_ATTRIBUTES:
            span.attributes.pop(name, None)
        # Only the beginning of a function's value has been read.
        span.content.pop("gen_ai.tool.call.result", None)
        if started := self._open.pop(span.place, None):
            end_span(started, span, links_are_remote=False)
        if self._root:
            add_totals(self._totals, totals_of(span.attributes))
        self._last_end = max(self._last_end, span.ended)

    def saw(self, context: events.Context) -> None:
        if isinstance(context, events.UserPrompt):
            self._end_root()
            self._has_prompt = True

    async def aclose(self) -> None:
        self._end_root()

    def _end_root(self) -> None:
        if self._root:
            self.on_trace_end()
            place = _place_of(self._root)
            end_span(
                self._root, root_span(place, 0.0, self._last_end, self._totals, has_prompt=self._has_prompt)
            )
        self._root = None
        self._totals = {}

    def _start(self, name: str, parent: otel.Context, at: float) -> trace.Span:
        attributes = self._subject.attributes()
        return self._tracer.start_span(name, parent, attributes=attributes, start_time=nanoseconds(at))


def _place_of(span: trace.Span) -> Place:
    ids = span.get_span_context()
    return Place(ids.trace_id, ids.span_id, None, ids.trace_flags.sampled, ids.trace_state.to_header())
