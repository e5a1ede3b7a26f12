"""The introduction, step by step, with the real fetch server and a real Jaeger; and the GitHub workflow."""

import json
import re
import subprocess
import sys

import pytest

from tests.manual.pages import example
from tests.observe import collector
from tests.observe.jaeger import running_jaeger, traces
from tests.support.programs import ROOT, program
from tests.support.starting import specproxy
from tests.support.wire import eventually

pytestmark = pytest.mark.integration


@pytest.fixture
def run_agent(tmp_path, monkeypatch, programs_on_path):
    """Runs `agent.py` under a policy, and returns the statistics."""
    monkeypatch.chdir(tmp_path)

    def run(policy):
        (tmp_path / "specproxy.yaml").write_text(policy)
        printed = subprocess.check_output([sys.executable, "-c", example("agent.py")], text=True)
        assert printed.count("/article/") == 6
        return json.loads(specproxy("stats", "--json").stdout)

    return run


def test_nothing_runs_ahead_without_the_policy_and_explain_says_why(run_agent):
    stats = run_agent("")
    assert (stats["calls"], stats["launched"]) == (9, 0)
    call = ["--config", "specproxy.yaml", "--name", "fetch", "fetch", '{"url": "http://127.0.0.1/article/1"}']
    said = specproxy("explain", *call, "--", "uvx", "mcp-server-fetch").stdout
    assert example("why not") in said


def test_the_policy_gives_hits_which_jaeger_and_any_collector_show(run_agent):
    with running_jaeger() as (url, variables), collector.over_http() as otlp:
        zipkin = re.sub(r"http:\S+", variables["OTEL_EXPORTER_ZIPKIN_ENDPOINT"], example("spans by Zipkin"))
        assert run_agent(example("first policy") + zipkin)["hits"] > 0
        (trace,) = eventually(lambda: traces(url))
        shown = {
            (trace["processes"][s["processID"]]["serviceName"], s["operationName"]) for s in trace["spans"]
        }
        assert shown >= {
            ("specproxy.hidden", "tools/call fetch (hit)"),
            ("specproxy.hidden", "speculate fetch (used)"),
            ("specproxy.wasted", "speculate fetch (wasted)"),
        }
        run_agent(example("first policy") + re.sub(r"http:\S+", otlp.url, example("spans to Jaeger")))
        assert otlp.named("tools/call fetch (hit)") and not otlp.metrics


def test_the_github_workflow_is_valid():
    workflows = (ROOT / ".github/workflows").iterdir()
    done = subprocess.run([program("actionlint"), *workflows], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
