"""The page at /metrics: `telemetry/metrics.py`'s table, kept with Prometheus's client."""

from collections.abc import Callable, Iterator, Mapping

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from mcp_specproxy.attach.records import AttachmentRecord, loss_name
from mcp_specproxy.core.interfaces import Observer
from mcp_specproxy.engine.records import CallRecord, PredictionRecord, Record, SpeculationRecord
from mcp_specproxy.policy.decision import UNLISTED
from mcp_specproxy.telemetry import metrics as table
from mcp_specproxy.telemetry.spans import (
    Attributes,
    call_attributes,
    prediction_attributes,
    speculation_attributes,
)

CONTENT_TYPE = prometheus.CONTENT_TYPE_LATEST
_LABEL_NAMES = {
    table.TENANT: "tenant",
    table.SERVER: "server",
    table.TOOL: "tool",
    table.OUTCOME: "outcome",
    table.REASON: "outcome",
    table.STATUS: "status",
}


class MetricsPage(Collector):
    """The metrics of one replica. No label's value may be one that a client can make up."""

    def __init__(self) -> None:
        self._registry = prometheus.CollectorRegistry()
        self._gauges: dict[str, Callable[[], Mapping[str, float]]] = {}
        self.instruments = table.Instruments(table.SCRAPED, self._instrument)
        self._registry.register(self)
        prometheus.ProcessCollector(registry=self._registry)

    def watch(self, **gauges: Callable[[], Mapping[str, float]]) -> None:
        """Read these gauges at each scrape. Each gives its values by label."""
        self._gauges |= gauges

    def count_request(self, tenant: str, server: str, status: int, post_s: float | None) -> None:
        """Count an HTTP request. `post_s` is the time that it took, if it was a POST and was not refused."""
        labels: Attributes = {table.TENANT: tenant, table.SERVER: server, table.STATUS: status}
        self.instruments.count("request", labels)
        if post_s is not None:
            self.instruments.count("post", labels | {table.SECONDS: post_s})

    def render(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, read in self._gauges.items():
            meaning, label = table.SCRAPED_GAUGES[name]
            family = GaugeMetricFamily(f"specproxy_{name}", meaning, labels=[label])
            for key, value in read().items():
                family.add_metric([key], value)
            yield family

    def _instrument(self, metric: table.Metric) -> table.Instrument:
        name = f"specproxy_{metric.name}"
        names = [_LABEL_NAMES[label] for label in metric.labels]
        if metric.buckets:
            histogram = prometheus.Histogram(
                name, metric.meaning, names, buckets=metric.buckets, registry=self._registry
            )
            return lambda amount, labels: histogram.labels(*labels.values()).observe(amount)
        counter = prometheus.Counter(name, metric.meaning, names, registry=self._registry)
        return lambda amount, labels: counter.labels(*labels.values()).inc(amount)


class MetricsObserver(Observer):
    """Counts the records of one conversation with one server."""

    def __init__(self, page: MetricsPage, tenant: str, server: str) -> None:
        self._instruments = page.instruments
        self._route: Attributes = {table.TENANT: tenant, table.SERVER: server}
        self._net_saved_s: float | None = None

    def record(self, record: Record) -> None:
        if isinstance(record, CallRecord):
            attributes = self._route | call_attributes(record) | {table.REASON: record.miss or "hit"}
            if record.decision.reason == UNLISTED:
                attributes[table.TOOL] = "(unlisted)"
            table.count_call(self._instruments.count, attributes, record.ended - record.started)
            self._net_saved_s = (self._net_saved_s or 0.0) + record.saved_s - record.slowed_s
        elif isinstance(record, AttachmentRecord):
            self._net_saved_s = (self._net_saved_s or 0.0) + record.saved_s - record.waited_s
        elif isinstance(record, SpeculationRecord):
            attributes = self._route | speculation_attributes(record)
            attributes[table.TOOL] = record.guess.call.tool
            attributes[table.REASON] = loss_name(record) or "served"
            table.count_speculation(self._instruments.count, attributes)
        elif isinstance(record, PredictionRecord) and record.cost:
            table.count_model_request(self._instruments.count, self._route | prediction_attributes(record))

    async def aclose(self) -> None:
        if self._net_saved_s is not None:
            self._instruments.count("conversation", self._route | {table.SECONDS: self._net_saved_s})
