import json
import os
import subprocess

import pytest

from mcp_specproxy.predict.model.providers import ollama
from tests.observe.commands import as_json
from tests.observe.jaeger import running_jaeger, traces
from tests.support.programs import ROOT, SPECPROXY, program
from tests.support.wire import eventually


def demo(*flags, cwd=None, **env):
    command = [*SPECPROXY, "demo", *flags]
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo_earns_hits_and_jaeger_shows_them(tmp_path, page):
    with running_jaeger() as (url, variables):
        pace = ["--think-s=0.12", "--tool-s=0.12", "--tasks=8"]
        figures = json.loads(demo(*pace, "--json", "--state-dir", tmp_path / "state", **variables))
        assert figures["same_answers"] and figures["hits"] > 0
        assert figures["unused"] == figures["extra_upstream_calls"] == as_json(tmp_path, "stats")["unused"]

        def calls():
            return [
                s for t in traces(url) for s in t["spans"] if s["operationName"].startswith("tools/call ")
            ]

        eventually(lambda: len(calls()) == figures["calls"])
        tags = [{tag["key"]: tag["value"] for tag in span["tags"]} for span in calls()]
        assert sum(one["specproxy.outcome"] == "hit" for one in tags) == figures["hits"]
        page.goto(f"{url}/trace/{calls()[0]['traceID']}")
        page.get_by_text("speculate get_").first.click()
        page.get_by_text("specproxy.wasted_time").first.wait_for(state="attached")


def test_the_demo_draws_both_timelines_even_in_ascii_and_imports_nothing_from_its_folder(tmp_path):
    for module in ("queue", "anyio", "mcp_specproxy"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('imported from the folder')")
    printed = demo("--tasks=1", "--think-s=0.05", "--tool-s=0.05", cwd=tmp_path, PYTHONIOENCODING="ascii")
    lanes = [line for line in printed.splitlines() if line.startswith(("direct ", "specproxy "))]
    assert len(lanes) == 4 and all("." in lane and lane.endswith(" s") for lane in lanes)
    assert "#" in lanes[0] and "all 4 are the same as direct" in printed


@pytest.mark.integration
def test_the_compose_file_is_valid_with_pinned_images_and_ports_on_loopback():
    command = [program("docker-compose"), "--profile=*", "config", "--format=json"]
    services = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout)[
        "services"
    ]
    assert {port["host_ip"] for one in services.values() for port in one.get("ports", ())} == {"127.0.0.1"}
    assert all(one["image"].partition(":")[2][0].isdigit() for one in services.values() if "image" in one)
    assert services["demo"]["environment"]["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://jaeger:4318"
    server = services["ollama"]
    assert server["profiles"] == services["ollama-pull"]["profiles"] == ["gpu"]
    assert server["ports"][0]["published"] == str(ollama.PORT)
    assert server["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    assert f"ollama/{services['ollama-pull']['command'][1]}`" in (ROOT / "docker-compose.yml").read_text()
