"""The library as a guest in a process: its config, its statistics and spans, and what it leaves alone."""

import asyncio
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from mcp_specproxy import SpecProxy
from mcp_specproxy.reports.summary import summarize
from mcp_specproxy.store.database import opened_store
from mcp_specproxy.store.ledger import Selection
from tests.library.running import CONFIG, guesses, run_ahead, settle, who

pytestmark = pytest.mark.anyio


async def read(number: int):
    await asyncio.sleep(0.02)
    return who()


async def test_stats_and_the_applications_tracer_see_hits_and_waste(tmp_path):
    provider, exported = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exported))
    async with SpecProxy("shop", config=CONFIG, state_dir=tmp_path, tracer_provider=provider) as proxy:
        tool = proxy.tool(read_only=True, price=0.5)(read)
        with provider.get_tracer("app").start_as_current_span("request") as request:
            async with proxy.conversation("c1") as conversation:
                await run_ahead(proxy, conversation, "read", number=1)
                await run_ahead(proxy, conversation, "read", number=2)
                assert await tool(1) == "guess"
                await settle()
    spans = [span for span in exported.get_finished_spans() if " read" in span.name]
    assert {span.parent.span_id for span in spans} == {request.get_span_context().span_id}
    outcomes = sorted((span.name, span.attributes["specproxy.outcome"], len(span.links)) for span in spans)
    assert outcomes == [
        ("speculate read (used)", "hit", 1),
        ("speculate read (wasted)", "unused", 0),
        ("tools/call read (hit)", "hit", 1),
    ]
    with opened_store(tmp_path) as database:
        total = summarize(database, Selection(0, "shop", None)).real.total
    assert (total.calls, total.hits, total.unused, total.wasted_cost) == (1, 1, 1, 0.5)


async def test_each_prompt_has_a_root_with_totals_and_the_applications_meter_gets_the_metrics(tmp_path):
    tracer, exported = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    tracer.add_span_processor(SimpleSpanProcessor(exported))
    meter = MeterProvider([reader := InMemoryMetricReader()], shutdown_on_exit=False)
    async with SpecProxy(
        config=CONFIG, state_dir=tmp_path, tracer_provider=tracer, meter_provider=meter
    ) as proxy:
        tool = proxy.tool(read_only=True, price=0.5)(read)
        async with proxy.conversation("c1") as conversation:
            for number in 1, 3:
                conversation.prompt(f"Read {number}")
                await run_ahead(proxy, conversation, "read", number=number)
                await run_ahead(proxy, conversation, "read", number=number + 1)
                assert await tool(number) == "guess"
                await settle()
    roots = [span for span in exported.get_finished_spans() if span.parent is None]
    assert [(root.name, root.attributes["specproxy.cost"]) for root in roots] == [("prompt", 0.5)] * 2
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    metrics = {metric.name: metric.data.data_points for metric in scope.metrics}
    assert [point.value for point in metrics["specproxy.step_hit_rate"]] == [1]
    assert sum(point.value for point in metrics["specproxy.wasted_cost"]) == 1


async def test_the_config_goes_before_the_decorator(tmp_path):
    (path := tmp_path / "config.yaml").write_bytes(
        b"\xef\xbb\xbfservers:\r\n  Python: {tools: {'r*': never}}\r\n"
    )
    async with SpecProxy(config=path, state_dir=tmp_path) as proxy, proxy.conversation() as conversation:
        tool = proxy.tool(read_only=True)(read)
        conversation.expect("read", {"number": 1})
        await asyncio.sleep(0.1)
        assert guesses(proxy) == [] and await tool(1) == "real"


GUEST = """
import asyncio, logging, signal, sys, threading
import mcp_specproxy
assert not {"pydantic", "anyio", "sqlalchemy"} & sys.modules.keys()
def handlers():
    return [signal.getsignal(one) for one in signal.Signals], logging.root.handlers[:], threading.excepthook
def no_process(event, _):
    assert event not in ("subprocess.Popen", "os.fork", "os.posix_spawn")
sys.addaudithook(no_process)
before = handlers()
with mcp_specproxy.SpecProxy() as proxy, proxy.conversation() as conversation:
    conversation.prompt("Add 1")
    assert proxy.tool(read_only=True, name="add")(lambda number: number + 1)(1) == 2
    assert handlers() == before
    assert not logging.getLogger("specproxy").handlers and not logging.getLogger("opentelemetry").handlers
"""


def test_it_imports_quickly_and_starts_no_process_handler_or_logging(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    done = subprocess.run([sys.executable, "-W", "error", "-c", GUEST], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


async def test_every_span_ends_however_many_calls_overlap(tmp_path, monkeypatch):
    monkeypatch.setattr("mcp_specproxy.telemetry.tracing.REMEMBERED", 2)
    started = []

    class Starts(SpanProcessor):
        def on_start(self, span, parent_context=None):
            started.append(span)

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(Starts())
    async with SpecProxy("shop", config=CONFIG, state_dir=tmp_path, tracer_provider=provider) as proxy:
        tool = proxy.tool(read_only=True)(read)
        async with proxy.conversation("c1"):
            await asyncio.gather(*map(tool, range(5)))
            await settle()
    calls = [span for span in started if span.name == "tools/call read"]
    assert [span.is_recording() for span in calls] == [False] * 5
