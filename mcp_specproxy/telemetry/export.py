"""Exporting spans and metrics through the OpenTelemetry SDK, with private providers."""

import logging
import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from importlib.metadata import entry_points
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Meter, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from mcp_specproxy.errors import UserError, logger
from mcp_specproxy.telemetry.metrics import (
    EXPORTED,
    HIT_RATES,
    OUTCOME,
    Instrument,
    Instruments,
    Metric,
    labels_of,
)
from mcp_specproxy.telemetry.otel import encodable, end_span, nanoseconds, span_context
from mcp_specproxy.telemetry.settings import Signal, exporter_names, is_configured
from mcp_specproxy.telemetry.spans import Attributes, Place, Span, new_id
from mcp_specproxy.version import __version__

# Well under the 4 MB that a gRPC collector takes, also with arguments and results.
SPANS_PER_REQUEST = 256
# How long `doctor` waits for a collector. The exporters would retry for ten seconds.
CHECK_TIMEOUT_S = "3"
_KINDS = {"call": trace.SpanKind.SERVER, "speculation": trace.SpanKind.CLIENT}


def _instrument(meter: Meter, metric: Metric) -> Instrument:
    if metric.buckets:
        return meter.create_histogram(
            metric.name, metric.unit, metric.meaning, explicit_bucket_boundaries_advisory=metric.buckets
        ).record
    return meter.create_counter(metric.name, metric.unit, metric.meaning).add


class _HitRate:
    """A gauge of the share of hits since the process started."""

    def __init__(self, meter: Meter, metric: Metric) -> None:
        self._metric = metric
        self._tries: Counter[tuple[tuple[str, str | float], ...]] = Counter()
        self._hits = self._tries.copy()
        meter.create_observable_gauge(metric.name, [self._observe], metric.unit, metric.meaning)

    def count(self, attributes: Attributes) -> None:
        if attributes["specproxy.eligible"]:
            labels = tuple(labels_of(self._metric, attributes).items())
            self._tries[labels] += 1
            if attributes[OUTCOME] == "hit":
                self._hits[labels] += 1

    def _observe(self, _: CallbackOptions) -> Iterable[Observation]:
        tries = self._tries.copy()
        return [Observation(self._hits[labels] / count, dict(labels)) for labels, count in tries.items()]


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
        self._provider = TracerProvider(resource=resource, id_generator=self._ids, shutdown_on_exit=False)
        self._provider.add_span_processor(self._finished)
        self._tracer = self._provider.get_tracer("specproxy", __version__)
        readers = [
            exporter if isinstance(exporter, MetricReader) else PeriodicExportingMetricReader(exporter)
            for exporter in _exporters("metrics")
        ]
        self._meters = MeterProvider(readers, resource, shutdown_on_exit=False)
        meter = self._meters.get_meter("specproxy", __version__)
        self._instruments = Instruments(EXPORTED, partial(_instrument, meter))
        self._hit_rates = {role: _HitRate(meter, metric) for role, metric in HIT_RATES.items()}

    def samples(self, trace_id: int) -> bool:
        """Whether the configured sampler keeps the trace with this id."""
        decision = self._provider.sampler.should_sample(Context(), trace_id, "burst").decision
        return decision is Decision.RECORD_AND_SAMPLE

    def prepare(self, spans: Sequence[Span]) -> list[ReadableSpan]:
        """Count the spans in the metrics, and return the sampled ones as the SDK's spans."""
        for span in spans:
            for name, value in span.attributes.items():
                if isinstance(value, str):
                    span.attributes[name] = encodable(value)
            self._count(span)
            if self._exporters and (span.ended > span.started or span.role != "window"):
                self._trace(span)
        finished = self._finished.spans
        self._finished.spans = []
        return finished

    def send(self, spans: Sequence[ReadableSpan]) -> str | None:
        """Send spans to every exporter, and return what went wrong, if anything."""
        problem = None
        for exporter in self._exporters:
            try:
                for start in range(0, len(spans), SPANS_PER_REQUEST):
                    if exporter.export(spans[start : start + SPANS_PER_REQUEST]) != SpanExportResult.SUCCESS:
                        problem = self._sdk_log.last
                        break
            except OSError as error:
                problem = str(error)
        return problem

    def flush_metrics(self) -> None:
        self._meters.force_flush()

    def _count(self, span: Span) -> None:
        if span.role == "call":
            self._instruments.count_call(span.attributes, span.ended - span.started)
        elif span.role == "speculation":
            self._instruments.count_speculation(span.attributes)
        elif span.role == "prediction":
            self._instruments.count_prediction(span.attributes)
        if hit_rate := self._hit_rates.get(span.role):
            hit_rate.count(span.attributes)

    def _trace(self, span: Span) -> None:
        place = span.place
        context = Context()
        if place.parent is not None:
            parent = trace.NonRecordingSpan(span_context(place, place.parent))
            context = trace.set_span_in_context(parent, context)
        self._ids.place = place
        kind = _KINDS.get(span.role, trace.SpanKind.INTERNAL)
        name = encodable(span.name)
        end_span(self._tracer.start_span(name, context, kind, start_time=nanoseconds(span.started)), span)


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
    spans = exporter.prepare([Span("burst", "specproxy doctor", place, at, at)])
    if not spans:
        return True, "no span was tried: traces are off, or the sampler dropped it"
    if problem := exporter.send(spans):
        return False, f"a span was not delivered: {problem}"
    return True, f"a span was delivered by {', '.join(exporter_names('traces'))}"
