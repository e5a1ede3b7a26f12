"""The metrics of hits, waste and savings that /metrics shows."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from mcp_specproxy.core.observers import Observer
from mcp_specproxy.engine.records import CallRecord, PredictionRecord, Record, SpeculationRecord
from mcp_specproxy.policy.decision import UNLISTED

CALL_BUCKETS_S = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
SAVING_BUCKETS_S = (-10, -1, -0.1, 0, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60)


class Counters:
    """The metrics of all tenants and servers."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"specproxy_{name}", meaning, ["tenant", "server", *labels], registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            names = ["tenant", "server", *labels]
            return Histogram(f"specproxy_{name}", meaning, names, buckets=buckets, registry=registry)

        self.calls = counter("calls", "Real calls: `hit`, or why not", "outcome")
        self.speculations = counter("speculations", "Speculations: `served`, or why not", "outcome")
        self.hidden = counter("hidden_seconds", "Latency that hits hid")
        self.wasted = counter("wasted_seconds", "Upstream time of unused speculations")
        self.latency = histogram("call_seconds", "Time to answer a real call", CALL_BUCKETS_S, "outcome")
        self.tool_calls = counter("tool_calls", "Real calls: `hit` or `miss`", "tool", "outcome")
        self.tool_hidden = counter("tool_hidden_seconds", "Latency that hits hid", "tool")
        self.tool_unused = counter("tool_unused_speculations", "Speculations that were not served", "tool")
        self.tool_wasted = counter("tool_wasted_seconds", "Upstream time of unused speculations", "tool")
        self.tool_money = counter("tool_wasted_money", "The price of unused speculations", "tool")
        self.model_money = counter("speculator_money", "The price of asking a model for guesses")
        self.net_saved = histogram(
            "conversation_saved_seconds", "A conversation's time saved, less time lost", SAVING_BUCKETS_S
        )


class Tally(Observer):
    """Adds the records of one conversation with one server to the metrics."""

    def __init__(self, counters: Counters, tenant: str, server: str) -> None:
        self._counters = counters
        self._labels = (tenant, server)
        self._net_saved: float | None = None

    def record(self, record: Record) -> None:
        counters = self._counters
        labels = self._labels
        if isinstance(record, CallRecord):
            # A client must not be able to add series by making up names.
            tool = "(unlisted)" if record.decision.reason == UNLISTED else record.call.tool
            outcome = "miss" if record.miss else "hit"
            counters.calls.labels(*labels, record.miss or "hit").inc()
            counters.tool_calls.labels(*labels, tool, outcome).inc()
            counters.latency.labels(*labels, outcome).observe(record.ended - record.started)
            if record.hidden_s > 0:
                counters.hidden.labels(*labels).inc(record.hidden_s)
                counters.tool_hidden.labels(*labels, tool).inc(record.hidden_s)
            self._net_saved = (self._net_saved or 0.0) + record.saved_s - record.slowed_s
        elif isinstance(record, SpeculationRecord):
            tool = record.guess.call.tool
            wasted = max(0.0, record.wasted_s)
            counters.speculations.labels(*labels, record.loss or "served").inc()
            counters.wasted.labels(*labels).inc(wasted)
            if record.loss not in (None, "attached"):
                counters.tool_unused.labels(*labels, tool).inc()
                counters.tool_wasted.labels(*labels, tool).inc(wasted)
                counters.tool_money.labels(*labels, tool).inc(record.wasted_cost)
        elif isinstance(record, PredictionRecord) and record.cost:
            counters.model_money.labels(*labels).inc(record.cost)

    async def aclose(self) -> None:
        if self._net_saved is not None:
            self._counters.net_saved.labels(*self._labels).observe(self._net_saved)
