import json
import socket

import pytest

from mcp_specproxy.telemetry.export import check_collector
from mcp_specproxy.telemetry.settings import exporter_names
from mcp_specproxy.telemetry.spans import Place
from mcp_specproxy.wire.message import Message
from tests.observe.collector import over_grpc, over_http
from tests.observe.commands import as_json
from tests.observe.conftest import SECRET
from tests.support.scripted import Scripted
from tests.support.wire import STATELESS, eventually

TRACE, PARENT = "1" * 32, "2" * 16
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


def test_a_burst_is_one_trace_in_which_a_hit_and_its_speculation_link_to_each_other(session):
    collector = session.collector
    (burst,), call = collector.named("burst"), collector.named("tools/call get (hit)")[0]
    speculation = next(span for span in collector.spans if span.id in call.links)
    assert {span.trace for span in collector.spans} == {burst.trace}
    assert all(burst.started <= span.started and span.ended <= burst.ended for span in collector.spans)
    assert call.parent == speculation.parent == burst.id
    assert speculation.started < call.started and call.id in speculation.links
    assert speculation.events["predict"]["specproxy.predictor"] == "rules"
    assert not any(span.name.startswith("predict") for span in collector.spans)
    assert call.about["mcp.session.id"] == speculation.about["mcp.session.id"]
    conventions = {"mcp.method.name": "tools/call", "gen_ai.tool.name": "get", "specproxy.outcome": "hit"}
    conventions["network.transport"] = "pipe"
    assert call.about.items() >= conventions.items()
    assert speculation.about.items() >= conventions.items()
    assert (speculation.about["specproxy.predictor"], speculation.about["specproxy.probability"]) == (
        "rules",
        1,
    )


def test_hits_used_guesses_and_wasted_ones_differ_in_name_and_in_the_service_that_colours_them(session):
    looks = {(span.name, span.service) for span in session.collector.spans if " get" in span.name}
    assert looks == {
        ("tools/call get", "specproxy"),
        ("tools/call get (hit)", "specproxy.hidden"),
        ("speculate get (used)", "specproxy.hidden"),
        ("speculate get (wasted)", "specproxy.wasted"),
    }


def test_a_miss_and_a_failure_say_why(session):
    missed, failed = session.collector.named("tools/call get")
    assert (missed.about["specproxy.reason"], missed.failed) == ("not_guessed", False)
    assert (failed.about["error.type"], failed.failed) == ("tool_error", True)


def test_the_upstream_is_told_the_span_of_every_call(session):
    told = [call["params"]["_meta"]["traceparent"] for call in session.server.received("tools/call")]
    assert set(told) <= {f"00-{span.trace}-{span.id}-01" for span in session.collector.spans}
    assert len(set(told)) == len(told)


def test_a_clients_trace_goes_on_over_grpc_with_content_when_asked(tmp_path):
    server, meta = Scripted(tmp_path), {"traceparent": TRACEPARENT, "tracestate": "a=b"}
    with over_grpc() as collector:
        env = {
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
            "OTEL_SERVICE_NAME": "mine",
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "true",
        }
        with server.proxied(env=env, era=STATELESS) as client:
            client.meta |= meta
            client.call("echo", text=f"hello {SECRET} ")
            server.prefetch(client, "a")
            client.meta["traceparent"] = TRACEPARENT[:-1] + "0"
            client.call("say")
            client.meta |= meta
            client.call("get", id="z")
            eventually(lambda: collector.named("tools/call get"))
    (echo,), upstream = collector.named("tools/call echo"), server.calls("echo")[0]["params"]["_meta"]
    assert (echo.trace, echo.parent, echo.service) == (TRACE, PARENT, "mine")
    assert (upstream["traceparent"], upstream["tracestate"]) == (f"00-{TRACE}-{echo.id}-01", "a=b")
    assert server.guesses()[0]["params"]["_meta"]["traceparent"].startswith(f"00-{TRACE}-")
    assert json.loads(echo.about["gen_ai.tool.call.arguments"]) == {"text": "hello [redacted] "}
    assert "hello [redacted]" in echo.about["gen_ai.tool.call.result"]
    assert echo.about["mcp.protocol.version"] == STATELESS
    assert not collector.named("tools/call say")


def test_without_variables_nothing_of_opentelemetry_is_imported_and_requests_keep_their_bytes(tmp_path):
    server = Scripted(tmp_path)
    line = (
        '{"id": 77,  "jsonrpc":"2.0", "method":"tools/call", "params":{"name":"get","arguments":{"id":"a"}}}'
    )
    with server.proxied(env={"PYTHONPROFILEIMPORTTIME": "1"}) as client:
        client.write(line.encode())
        client.reply_to(77)
        eventually(lambda: as_json(tmp_path, "stats")["calls"])
        assert "mcp_specproxy.store.ledger" in client.stderr and "opentelemetry" not in client.stderr
    assert f"{line}\n" in [entry.get("raw") for entry in server.log()]


def test_a_collector_that_never_answers_holds_up_neither_calls_nor_the_end(tmp_path):
    server = Scripted(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with server.proxied(
            env={"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_TIMEOUT": "900"}
        ) as client:
            client.call("get", id="a")
            with silent.accept()[0]:
                assert client.text("get", id="b") == "first"
                client.process.stdin.close()
                assert client.process.wait(60) == 0
    assert as_json(tmp_path, "stats")["calls"] == 2


@pytest.mark.parametrize(
    "params",
    [
        '{"name":"t","arguments":{"x":0.10000000000000000000001}}',
        '{"name":"t","_meta":{ },"arguments":{"x":0.10000000000000000000001}}',
        '{"arguments":{"_meta":{"traceparent":"no"},"x":0.10000000000000000000001},"name":"t","_meta":{"a":1}}',
        '{"arguments":{"traceparent":"no","x":0.10000000000000000000001},"_meta":{"traceparent" : "old"}}',
    ],
)
def test_a_traceparent_is_put_in_without_touching_the_arguments(params):
    request = Message.parse(f'{{"id":1,"method":"tools/call","params": {params}}}'.encode())
    edited = request.with_value(TRACEPARENT, "params", "_meta", "traceparent")
    assert Message.parse(edited.raw).meta == {**request.meta, "traceparent": TRACEPARENT}
    assert edited.params["arguments"] == request.params["arguments"]
    assert b"0.10000000000000000000001" in edited.raw


@pytest.mark.parametrize(
    "bad", [None, 7, "", f"00-{'0' * 32}-{PARENT}-01", f"ff{TRACEPARENT[2:]}", f"{TRACEPARENT}-x"]
)
def test_a_malformed_traceparent_is_not_continued(bad):
    assert Place.of_client({"traceparent": bad}) is None


@pytest.mark.parametrize(
    ("variables", "traces", "metrics"),
    [
        ({"SERVICE_NAME": "x"}, [], []),
        ({"EXPORTER_OTLP_ENDPOINT": "http://h:4318"}, ["otlp_proto_http"], ["otlp_proto_http"]),
        ({"EXPORTER_OTLP_ENDPOINT": "http://h:4317/", "METRICS_EXPORTER": "None"}, ["otlp_proto_grpc"], []),
        ({"TRACES_EXPORTER": "Zipkin, console"}, ["zipkin_json", "console"], []),
        ({"TRACES_EXPORTER": "otlp", "SDK_DISABLED": "TRUE"}, [], []),
    ],
)
def test_the_standard_variables_choose_the_exporters(monkeypatch, variables, traces, metrics):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    assert (exporter_names("traces"), exporter_names("metrics")) == (traces, metrics)


def test_the_checkup_tells_a_live_collector_from_a_dead_one_and_from_a_wrong_name(monkeypatch):
    assert check_collector() is None
    for name in ("OTEL_EXPORTER_OTLP_TIMEOUT", "OTEL_EXPORTER_ZIPKIN_TIMEOUT"):
        monkeypatch.setenv(name, "1")
    with over_http() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{collector.url}/v1/traces")
        assert check_collector()[0] and collector.named("specproxy doctor")
    assert not check_collector()[0]
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "jeager")
    assert "no exporter jeager" in check_collector()[1]
