"""The table of all metrics, and the counting of the engine's records into it.

A metric is defined by the attributes of spans. `meters.py` makes OpenTelemetry's instruments from `EXPORTED`,
and the gateway makes Prometheus's from `SCRAPED`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, cast

from mcp_specproxy.calls import Reply
from mcp_specproxy.core.interfaces import Observer
from mcp_specproxy.engine.accounting import TOGETHER_S
from mcp_specproxy.engine.records import CallRecord, PredictionRecord, Record, SpeculationRecord
from mcp_specproxy.telemetry.spans import (
    Attributes,
    call_attributes,
    prediction_attributes,
    speculation_attributes,
)

SERVER = "specproxy.server"
TENANT = "specproxy.tenant"
TOOL = "gen_ai.tool.name"
OUTCOME = "specproxy.outcome"
REASON = "specproxy.reason"
PREDICTOR = "specproxy.predictor"
HIDDEN = "specproxy.hidden_latency"
SLOWDOWN = "specproxy.slowdown"
WASTED = "specproxy.wasted_time"
WASTED_COST = "specproxy.wasted_cost"
COST = "specproxy.cost"
# No span has these. Whoever counts an event adds them.
SECONDS = "seconds"
STATUS = "status"
TOKENS = "tokens"
TOKEN_TYPE = "gen_ai.token.type"

# The boundaries that the MCP conventions advise.
MCP_BUCKETS_S = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300)
CALL_BUCKETS_S = (0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
SAVING_BUCKETS_S = (-10, -1, -0.1, 0, 0.1, 0.5, 1, 2.5, 5, 10, 30, 60)
# From an answer that was ready to a test run.
POST_BUCKETS_S = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


@dataclass(frozen=True, slots=True)
class Metric:
    """One row of the table."""

    name: str
    meaning: str
    labels: Sequence[str]
    """The attributes that tell its series apart."""
    amount: str | None = None
    """The attribute that is measured. With None, events are counted."""
    unit: str = "s"
    buckets: Sequence[float] = ()
    """With these it is a histogram, and otherwise a counter."""


Event: TypeAlias = Literal[
    "call",
    "read",
    "hit",
    "window",
    "window_hit",
    "upstream_request",
    "speculation",
    "unused",
    "model_request",
    "tokens",
    "conversation",
    "request",
    "post",
]
Count: TypeAlias = Callable[[Event, Attributes], None]
MetricTable: TypeAlias = Mapping[Event, Sequence[Metric]]
Instrument: TypeAlias = Callable[[float, Attributes], object]
"""Takes an amount and its labels."""


@dataclass(frozen=True, slots=True)
class HitRate:
    """A gauge of how often one event comes for each time that another does."""

    metric: Metric
    tried: Event
    hit: Event


_BY_OWNER = (SERVER, TENANT, "specproxy.shadow")
_BY_TOOL = (*_BY_OWNER, TOOL)
_BY_METHOD = (*_BY_TOOL, "mcp.method.name", "error.type")
_BY_OUTCOME = (*_BY_TOOL, OUTCOME, REASON)
_BY_GUESS = (*_BY_OUTCOME, PREDICTOR)
_BY_MODEL = (*_BY_OWNER, PREDICTOR)

EXPORTED: MetricTable = {
    "call": [
        Metric("specproxy.calls", "Real calls.", _BY_OUTCOME, unit="{call}"),
        Metric(
            "mcp.server.operation.duration",
            "Real calls, as the client saw them.",
            _BY_METHOD,
            SECONDS,
            buckets=MCP_BUCKETS_S,
        ),
        Metric("specproxy.slowdown", "Time added to a real call.", _BY_TOOL, SLOWDOWN, buckets=MCP_BUCKETS_S),
    ],
    "hit": [Metric("specproxy.hidden_latency", "Latency hidden.", _BY_TOOL, HIDDEN, buckets=MCP_BUCKETS_S)],
    "upstream_request": [
        Metric(
            "mcp.client.operation.duration",
            "Real calls and speculations, as the server answered them.",
            _BY_METHOD,
            SECONDS,
            buckets=MCP_BUCKETS_S,
        )
    ],
    "speculation": [
        Metric("specproxy.speculations", "Settled speculations.", _BY_GUESS, unit="{call}"),
        Metric("specproxy.wasted_time", "Upstream time of unused speculations.", _BY_GUESS, WASTED),
        Metric("specproxy.wasted_cost", "Price of unused speculations.", _BY_GUESS, WASTED_COST, unit="1"),
    ],
    "model_request": [Metric("specproxy.model_cost", "A model's cost.", _BY_MODEL, COST, unit="1")],
    "tokens": [Metric("specproxy.tokens", "A model's tokens.", (*_BY_MODEL, TOKEN_TYPE), TOKENS, "{token}")],
}
HIT_RATES = (
    HitRate(
        Metric("specproxy.step_hit_rate", "Hits per eligible real call.", _BY_OWNER, unit="1"), "read", "hit"
    ),
    HitRate(
        Metric("specproxy.window_hit_rate", "Windows that ended in a hit.", _BY_OWNER, unit="1"),
        "window",
        "window_hit",
    ),
)

_ROUTE = (TENANT, SERVER)
SCRAPED: MetricTable = {
    "call": [
        Metric("calls", "Real calls: `hit`, or why not", (*_ROUTE, REASON)),
        Metric("tool_calls", "Real calls: `hit` or `miss`", (*_ROUTE, TOOL, OUTCOME)),
        Metric("call_seconds", "Time to answer a call", (*_ROUTE, OUTCOME), SECONDS, buckets=CALL_BUCKETS_S),
    ],
    "hit": [
        Metric("hidden_seconds", "Latency that hits hid", _ROUTE, HIDDEN),
        Metric("tool_hidden_seconds", "Latency that hits hid", (*_ROUTE, TOOL), HIDDEN),
    ],
    "speculation": [
        Metric("speculations", "Speculations: `served`, or why not", (*_ROUTE, REASON)),
        Metric("wasted_seconds", "Upstream time of unused speculations", _ROUTE, WASTED),
    ],
    "unused": [
        Metric("tool_unused_speculations", "Speculations that were not served", (*_ROUTE, TOOL)),
        Metric("tool_wasted_seconds", "Upstream time of unused speculations", (*_ROUTE, TOOL), WASTED),
        Metric("tool_wasted_money", "The price of unused speculations", (*_ROUTE, TOOL), WASTED_COST),
    ],
    "model_request": [Metric("speculator_money", "The price of asking a model for guesses", _ROUTE, COST)],
    "conversation": [
        Metric("conversation_saved_seconds", "Net time saved", _ROUTE, SECONDS, buckets=SAVING_BUCKETS_S)
    ],
    "request": [Metric("http_requests", "Requests to MCP endpoints", (*_ROUTE, STATUS))],
    "post": [Metric("http_post_seconds", "Time to answer a POST", [SERVER], SECONDS, buckets=POST_BUCKETS_S)],
}
SCRAPED_GAUGES = {
    "sessions": ("Open sessions", "tenant"),
    "requests_in_flight": ("Unanswered requests", "tenant"),
    "conversations": ("Open ones, once for each server", "tenant"),
    "upstream_failing": ("Tenants for whom it is backing off", "server"),
    "store": ("1 for the state that the store is in", "state"),
    "load": ("1 for the state that the replica is in", "state"),
}
"""By name, the meaning and the label of each gauge of a replica's state."""


class Instruments:
    """The metrics of one table, each with the instrument that `make` gives for it."""

    def __init__(self, table: MetricTable, make: Callable[[Metric], Instrument]) -> None:
        self._instruments = {
            event: [(metric, make(metric)) for metric in metrics] for event, metrics in table.items()
        }

    def count(self, event: Event, attributes: Attributes) -> None:
        for metric, instrument in self._instruments.get(event, ()):
            amount = cast(float, attributes[metric.amount]) if metric.amount else 1
            # A counter refuses to go down, as it would if the clock were set back.
            instrument(amount if metric.buckets else max(0, amount), labels_of(metric, attributes))


def count_call(count: Count, attributes: Attributes, seconds: float) -> None:
    count("call", attributes | {SECONDS: seconds})
    if attributes[OUTCOME] == "hit":
        count("hit", attributes)


def count_speculation(count: Count, attributes: Attributes) -> None:
    count("speculation", attributes)
    if attributes[OUTCOME] == "unused":
        count("unused", attributes)


def count_model_request(count: Count, attributes: Attributes) -> None:
    count("model_request", attributes)
    for kind in "input", "output":
        tokens = attributes[f"gen_ai.usage.{kind}_tokens"]
        count("tokens", attributes | {TOKENS: tokens, TOKEN_TYPE: kind})


class MetricsWriter(Observer):
    """Counts one conversation's records into the events of `EXPORTED` and `HIT_RATES`."""

    def __init__(self, count: Count, about: Callable[[], Attributes]) -> None:
        """`about` gives the attributes that all its events have."""
        self._count = count
        self._about = about
        self._turn_ends = -math.inf
        self._counted_in_turn: set[Event] = set()
        self._error_types: dict[int, str] = {}

    def answered(self, call_id: int, reply: Reply) -> None:
        if (code := (reply.error or {}).get("code")) is not None:
            self._error_types[call_id] = str(code)

    def record(self, record: Record) -> None:
        if isinstance(record, CallRecord):
            self._call_ended(record)
        elif isinstance(record, SpeculationRecord):
            attributes = self._about() | speculation_attributes(record)
            count_speculation(self._count, attributes)
            if not record.shadow:
                self._count("upstream_request", attributes | {SECONDS: record.ended - record.started})
        elif isinstance(record, PredictionRecord) and record.model:
            count_model_request(self._count, self._about() | prediction_attributes(record))

    def _call_ended(self, record: CallRecord) -> None:
        attributes = self._about() | call_attributes(record)
        if error_type := self._error_types.pop(record.call_id, None):
            attributes["error.type"] = error_type
        count_call(self._count, attributes, record.ended - record.started)
        if record.upstream_s is not None:
            self._count("upstream_request", attributes | {SECONDS: record.upstream_s})
        if record.started > self._turn_ends:
            self._counted_in_turn = set()
        self._turn_ends = max(self._turn_ends, record.ended, record.started + TOGETHER_S)
        if record.decision.eligible:
            self._count("read", attributes)
            self._count_once_a_turn("window", attributes)
        if record.counts_as_hit:
            self._count_once_a_turn("window_hit", attributes)

    def _count_once_a_turn(self, event: Event, attributes: Attributes) -> None:
        if event not in self._counted_in_turn:
            self._counted_in_turn.add(event)
            self._count(event, attributes)


def labels_of(metric: Metric, attributes: Attributes) -> Attributes:
    return {name: attributes[name] for name in metric.labels if name in attributes}
