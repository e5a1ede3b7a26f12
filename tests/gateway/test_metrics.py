"""The page at /metrics has the names and labels that the docs give."""

from unittest.mock import Mock

import pytest

from mcp_specproxy.calls import Call
from mcp_specproxy.engine.records import CallRecord, PredictionRecord, SpeculationRecord
from mcp_specproxy.gateway.metrics import MetricsObserver, MetricsPage
from mcp_specproxy.policy.decision import UNLISTED


def call(tool, *, miss=None, hidden_s=0.0, reason="config"):
    return CallRecord(
        1,
        Call("notes", tool, {}),
        Mock(reason=reason),
        0,
        0.25,
        miss,
        None,
        hidden_s,
        hidden_s,
        0,
        "ok",
        False,
    )


def speculation(loss):
    guess = Mock(call=Call("notes", "read", {}), probability=0.5)
    return SpeculationRecord(1, guess, Mock(price=0.5), None, 0, 3, 4, loss, None, False)


@pytest.mark.anyio
async def test_records_are_counted_under_the_documented_names():
    page = MetricsPage()
    observer = MetricsObserver(page, "a", "notes")
    observer.record(call("read", hidden_s=2))
    observer.record(call("made up", miss="policy", reason=UNLISTED))
    for loss in None, "shown", "expired":
        observer.record(speculation(loss))
    observer.record(PredictionRecord("model", 0, 1, 1, cost=0.125))
    await observer.aclose()
    lines = page.render().decode().replace('server="notes",tenant="a"', "…").splitlines()
    assert {
        'specproxy_calls_total{outcome="hit",…} 1.0',
        'specproxy_calls_total{outcome="policy",…} 1.0',
        'specproxy_tool_calls_total{outcome="hit",…,tool="read"} 1.0',
        'specproxy_tool_calls_total{outcome="miss",…,tool="(unlisted)"} 1.0',
        'specproxy_call_seconds_sum{outcome="miss",…} 0.25',
        "specproxy_hidden_seconds_total{…} 2.0",
        'specproxy_tool_hidden_seconds_total{…,tool="read"} 2.0',
        'specproxy_speculations_total{outcome="served",…} 1.0',
        'specproxy_speculations_total{outcome="attached",…} 1.0',
        'specproxy_speculations_total{outcome="expired",…} 1.0',
        "specproxy_wasted_seconds_total{…} 3.0",
        'specproxy_tool_unused_speculations_total{…,tool="read"} 1.0',
        'specproxy_tool_wasted_seconds_total{…,tool="read"} 3.0',
        'specproxy_tool_wasted_money_total{…,tool="read"} 0.5',
        "specproxy_speculator_money_total{…} 0.125",
        "specproxy_conversation_saved_seconds_sum{…} 2.0",
    } <= set(lines)
