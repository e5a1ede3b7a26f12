"""Exporting spans and metrics through the OpenTelemetry SDK, with private providers."""

import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from mcp_specproxy.errors import UserError, logger
from mcp_specproxy.telemetry.meters import Meters
from mcp_specproxy.telemetry.otel import encodable, end_span, nanoseconds, span_context
from mcp_specproxy.telemetry.settings import Signal, exporter_names, is_configured
from mcp_specproxy.telemetry.spans import Place, Span, new_id
from mcp_specproxy.version import __version__

# Well under the 4 MB that a gRPC collector takes, also with arguments and results.
SPANS_PER_REQUEST = 256
# How long `doctor` waits for a collector. The exporters would retry for ten seconds.
CHECK_TIMEOUT_S = "3"
_KINDS = {
    "call": trace.SpanKind.SERVER,
    "speculation": trace.SpanKind.CLIENT,
    "prediction": trace.SpanKind.CLIENT,
}
# Jaeger colours a span by its service alone. So by their outcome, calls and guesses add this to its name.
_SERVICE_ENDINGS = {"hit": ".hidden", "attached": ".hidden", "unused": ".wasted"}


class Exporter:
    """Sends spans and metrics to the exporters that the `OTEL_*` variables name.

    Raises:
        UserError: the variables name an exporter that is not installed.
    """

    def __init__(self) -> None:
        self._sdk_log = _SdkLog()
        ours = Resource.create({"service.name": "specproxy", "service.version": __version__})
        resource = ours.merge(OTELResourceDetector().detect())
        self._exporters = _exporters("traces")
        self._ids = _GivenIds()
        self._finished = _FinishedSpans()
        service = str(resource.attributes["service.name"])
        self._providers = {
            ending: self._provider(resource.merge(Resource({"service.name": f"{service}{ending}"})))
            for ending in ("", *_SERVICE_ENDINGS.values())
        }
        readers = [
            exporter if isinstance(exporter, MetricReader) else PeriodicExportingMetricReader(exporter)
            for exporter in _exporters("metrics")
        ]
        self._meter_provider = MeterProvider(readers, resource, shutdown_on_exit=False)
        self.meters = Meters(self._meter_provider)

    def samples(self, trace_id: int) -> bool:
        """Whether the configured sampler keeps the trace with this id."""
        decision = self._providers[""].sampler.should_sample(Context(), trace_id, "burst").decision
        return decision is Decision.RECORD_AND_SAMPLE

    def prepare(self, spans: Sequence[Span]) -> list[ReadableSpan]:
        """The sampled ones among these spans, as the SDK's."""
        for span in spans if self._exporters else ():
            self._trace(span)
        finished = self._finished.spans
        self._finished.spans = []
        return finished

    def send(self, spans: Sequence[ReadableSpan]) -> str | None:
        """Send spans to every exporter, and return what went wrong, if anything."""
        problem = None
        for exporter in self._exporters:
            try:
                for request in _requests(spans):
                    if exporter.export(request) != SpanExportResult.SUCCESS:
                        problem = self._sdk_log.last
                        break
            except OSError as error:
                problem = str(error)
        return problem

    def flush_metrics(self) -> None:
        self._meter_provider.force_flush()

    def _provider(self, resource: Resource) -> TracerProvider:
        provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        provider.add_span_processor(self._finished)
        return provider

    def _trace(self, span: Span) -> None:
        place = span.place
        context = Context()
        if place.parent is not None:
            parent = trace.NonRecordingSpan(span_context(place, place.parent))
            context = trace.set_span_in_context(parent, context)
        self._ids.place = place
        kind = _KINDS.get(span.role, trace.SpanKind.INTERNAL)
        outcome = span.attributes.get("specproxy.outcome") if span.role in ("call", "speculation") else None
        tracer = self._providers[_SERVICE_ENDINGS.get(str(outcome), "")].get_tracer("specproxy", __version__)
        end_span(
            tracer.start_span(encodable(span.name), context, kind, start_time=nanoseconds(span.started)), span
        )


def _requests(spans: Sequence[ReadableSpan]) -> Iterator[Sequence[ReadableSpan]]:
    """The spans in parts. Each has one service, since Zipkin's exporter gives all that of the first."""
    by_service = defaultdict(list)
    for span in spans:
        by_service[span.resource.attributes["service.name"]].append(span)
    for own in by_service.values():
        for start in range(0, len(own), SPANS_PER_REQUEST):
            yield own[start : start + SPANS_PER_REQUEST]


def _exporters(signal: Signal) -> list[Any]:
    installed = entry_points(group=f"opentelemetry_{signal}_exporter")
    names = exporter_names(signal)
    for name in names:
        if name not in installed.names:
            raise UserError(
                f"there is no exporter {name} for {signal}, only {', '.join(sorted(installed.names))}"
            )
    return [installed[name].load()() for name in names]


class _GivenIds(IdGenerator):
    """Makes the SDK use the ids that a span already has."""

    place: Place

    def generate_span_id(self) -> int:
        return self.place.span

    def generate_trace_id(self) -> int:
        return self.place.trace


class _FinishedSpans(SpanProcessor):
    """Collects the sampled spans as the SDK ends them."""

    def __init__(self) -> None:
        self.spans: list[ReadableSpan] = []

    def on_end(self, span: ReadableSpan) -> None:
        if span.context and span.context.trace_flags.sampled:
            self.spans.append(span)


class _SdkLog(logging.Handler):
    """Takes over the SDK's log and keeps its last message.

    The SDK logs every failed try, which would flood the client's log.
    """

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.last = "the collector did not take them"
        theirs = logging.getLogger("opentelemetry")
        theirs.handlers = [self]
        theirs.propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        self.last = record.getMessage()
        logger.debug("OpenTelemetry: %s", self.last)


def check_collector() -> tuple[bool, str] | None:
    """Whether a collector takes a span, and one line about it. None where nothing is configured."""
    if not is_configured():
        return None

    for name in ("OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_ZIPKIN_TIMEOUT"):
        os.environ.setdefault(name, CHECK_TIMEOUT_S)
    try:
        exporter = Exporter()
    except (UserError, ValueError, OSError) as error:
        return False, str(error)
    at = time.time()
    place = Place(new_id(128), new_id(64), new_id(64), sampled=True)
    spans = exporter.prepare([Span("root", "specproxy doctor", place, at, at)])
    if not spans:
        return True, "no span was tried: traces are off, or the sampler dropped it"
    if problem := exporter.send(spans):
        return False, f"a span was not delivered: {problem}"
    return True, f"a span was delivered by {', '.join(exporter_names('traces'))}"
