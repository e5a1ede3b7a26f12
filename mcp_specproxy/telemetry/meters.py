"""OpenTelemetry's instruments for the table of metrics. It needs the API alone, not the SDK."""

from collections import Counter
from collections.abc import Iterable
from functools import partial

from opentelemetry.metrics import CallbackOptions, Meter, MeterProvider, Observation

from mcp_specproxy.telemetry.metrics import (
    EXPORTED,
    HIT_RATES,
    Event,
    HitRate,
    Instrument,
    Instruments,
    Metric,
    labels_of,
)
from mcp_specproxy.telemetry.otel import encodable_values
from mcp_specproxy.telemetry.spans import Attributes
from mcp_specproxy.version import __version__


class Meters:
    """Counts events into one provider's metrics."""

    def __init__(self, provider: MeterProvider) -> None:
        meter = provider.get_meter("specproxy", __version__)
        self._instruments = Instruments(EXPORTED, partial(_instrument, meter))
        self._hit_rates = [_HitRateGauge(meter, rate) for rate in HIT_RATES]

    def count(self, event: Event, attributes: Attributes) -> None:
        attributes = encodable_values(attributes)
        self._instruments.count(event, attributes)
        for gauge in self._hit_rates:
            gauge.count(event, attributes)


def _instrument(meter: Meter, metric: Metric) -> Instrument:
    if metric.buckets:
        return meter.create_histogram(
            metric.name, metric.unit, metric.meaning, explicit_bucket_boundaries_advisory=metric.buckets
        ).record
    return meter.create_counter(metric.name, metric.unit, metric.meaning).add


class _HitRateGauge:
    """The share of hits since the process started."""

    def __init__(self, meter: Meter, rate: HitRate) -> None:
        self._rate = rate
        self._tries: Counter[tuple[tuple[str, str | float], ...]] = Counter()
        self._hits = self._tries.copy()
        metric = rate.metric
        meter.create_observable_gauge(metric.name, [self._observe], metric.unit, metric.meaning)

    def count(self, event: Event, attributes: Attributes) -> None:
        if event in (self._rate.tried, self._rate.hit):
            counts = self._hits if event == self._rate.hit else self._tries
            counts[tuple(labels_of(self._rate.metric, attributes).items())] += 1

    def _observe(self, _: CallbackOptions) -> Iterable[Observation]:
        tries = self._tries.copy()
        return [Observation(self._hits[labels] / count, dict(labels)) for labels, count in tries.items()]
