"""The config's `telemetry` section: `OTEL_*` variables for the proxy, whichever client starts it."""

import json
import re

import pytest

from tests.gateway.running import serving
from tests.manual.pages import example
from tests.observe import collector
from tests.remote.peer import text
from tests.support.starting import specproxy

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"


@pytest.fixture
def otlp():
    with collector.over_http() as running:
        yield running


def doctor(folder, config):
    (path := folder / "config.yaml").write_text(config)
    said = json.loads(
        specproxy("doctor", "--json", "--config", path, "--client", "cursor", cwd=folder).stdout
    )
    return {finding["part"]: finding for finding in said["findings"]}


def test_a_proxy_sends_spans_and_its_server_does_not_get_the_variables(server, otlp):
    with server.proxied(config={"telemetry": {ENDPOINT.lower(): otlp.url}}) as client:
        assert client.text("echo", env=ENDPOINT, text="unset") == "unset"
    assert otlp.named("tools/call echo")


@pytest.mark.anyio
async def test_the_same_holds_for_a_gateway(server, otlp, tmp_path):
    command, *args = server.command
    config = {"servers": {"s": {"command": command, "args": args}}, "telemetry": {ENDPOINT: otlp.url}}
    with serving(tmp_path, config) as gateway:
        async with gateway.client("s") as peer:
            assert text(await peer.call("echo", env=ENDPOINT, text="unset")) == "unset"
        await gateway.reload(config | {"telemetry": {}})
        async with gateway.client("s") as peer:
            assert text(await peer.call("echo", env=ENDPOINT, text="unset")) == "unset"
        assert gateway.said("a change of telemetry takes a restart")
    assert otlp.named("tools/call echo")


def test_the_environment_wins(server, otlp):
    config = {"telemetry": {ENDPOINT: otlp.url, "OTEL_SERVICE_NAME": "from-config"}}
    with server.proxied(config=config, env={"OTEL_SERVICE_NAME": "from-environment"}) as client:
        client.call("echo")
    assert [span.service for span in otlp.named("tools/call echo")] == ["from-environment"]


def test_doctor_sends_a_span_by_the_guides_config(tmp_path, otlp):
    config = re.sub(r"http:\S+", otlp.url, example("spans from every proxy"))
    assert doctor(tmp_path, config)["telemetry"]["status"] == "ok"
    assert otlp.named("specproxy doctor")


@pytest.mark.parametrize(
    ("written", "part", "cause"),
    [
        ("{endpoint: x}", "config", "'endpoint' is not a variable of OpenTelemetry"),
        ('{OTEL_SERVICE_NAME: "a\\0"}', "config", "null character"),
        ('{OTEL_SERVICE_NAME: "${NOT_SET_HERE}"}', "telemetry", "NOT_SET_HERE"),
    ],
)
def test_a_wrong_section_is_refused_with_its_cause(tmp_path, written, part, cause):
    finding = doctor(tmp_path, f"telemetry: {written}")[part]
    assert finding["status"] == "problem" and cause in finding["detail"]
