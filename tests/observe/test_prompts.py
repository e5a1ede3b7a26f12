"""One prompt is one trace, whichever of a client's proxies take part."""

import json
import subprocess
import sys
import time

from filelock import FileLock
from pytest import approx

from mcp_specproxy.core.core import SAME_PROMPT_S
from mcp_specproxy.telemetry.roots import FOLDER, Root, SharedRoots
from tests.observe.collector import over_http
from tests.observe.commands import as_json, output
from tests.support.scripted import Scripted
from tests.support.wire import eventually


def test_each_prompt_has_one_trace_over_two_proxies_with_their_totals_on_its_root(tmp_path):
    server = Scripted(tmp_path, seconds=0.05)
    with over_http() as collector:
        options = {"settings": {"price": 0.00001}, "env": {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}}
        with server.proxied(name="a", **options) as a, server.proxied(name="b", **options) as b:
            for turn in "12":
                time.sleep(SAME_PROMPT_S)
                a.call("specproxy_observe", event="UserPromptSubmit", prompt="go on")
                eventually(lambda: len(members(tmp_path)) == 2)
                for client, item in (a, f"a{turn}"), (b, f"b{turn}"):
                    server.prefetch(client, f"unwanted {item}")
                    server.prefetch(client, item)
                    client.call("get", id=item)
                time.sleep(SAME_PROMPT_S)
                b.call("specproxy_observe", event="UserPromptSubmit", prompt="go on", tools="reported")
                b.call("echo", text="after the same prompt was heard late")
                a.call("specproxy_observe", event="Stop")
                eventually(lambda turn=turn: len(collector.named("prompt")) == int(turn))
    roots = collector.named("prompt")
    for root in roots:
        spans = [span for span in collector.spans if span.parent == root.id]
        assert {span.trace for span in spans} == {root.trace}
        hits = [span.about for span in spans if span.name == "tools/call get (hit)"]
        wasted = [span.about for span in spans if span.name == "speculate get (wasted)"]
        assert sorted(about["specproxy.server"] for about in hits) == ["a", "b"] and len(wasted) >= 2
        for total, name, parts in (
            ("hidden_latency", "hidden_latency", hits),
            ("wasted_time", "wasted_time", wasted),
            ("cost", "wasted_cost", wasted),
        ):
            assert root.about[f"specproxy.{total}"] == approx(sum(p[f"specproxy.{name}"] for p in parts)) != 0
    assert roots[0].trace != roots[1].trace and not list((tmp_path / "state" / FOLDER).glob("*.json"))
    guesses = [span for span in collector.spans if span.name.startswith("speculate ")]
    assert len(guesses) == as_json(tmp_path, "stats")["launched"]
    output(tmp_path, "report", "--output", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text().count('class="conversation"') == 1


def members(folder):
    """Those that are in the latest open trace."""
    with FileLock(folder / "state" / FOLDER / "lock"):
        files = list((folder / "state" / FOLDER).glob("*.json"))
        return json.loads(files[0].read_text())[-1]["members"] if files else {}


def root(number, prompt="", at=0.0):
    return Root(number, number, True, at, at, prompt)


def worked(joined, seconds):
    joined.totals["specproxy.hidden_latency"] = seconds
    return joined


def test_the_last_to_leave_writes_the_root_in_whatever_order_a_repeated_prompt_is_heard(tmp_path):
    a, b = (SharedRoots(tmp_path, "c", name) for name in "ab")
    first = [a.join(root(1, "yes")), b.join(root(2, "yes"))]
    assert a.leave(worked(first[0], 1.0)) == []
    assert a.join(root(3, "yes", at=5)).trace == 3
    (span,) = b.leave(worked(first[1], 2.0))
    assert (span.name, span.place.trace, span.attributes) == ("prompt", 1, {"specproxy.hidden_latency": 3})
    assert b.join(root(4, "yes", at=5)).trace == 3
    assert SharedRoots(tmp_path, "c", "late").join(root(5, at=9)).trace == 3
    assert SharedRoots(tmp_path, "other", "a").join(root(6, "yes")).trace == 6


def test_a_killed_proxy_does_not_keep_the_root_from_being_written(tmp_path):
    own = SharedRoots(tmp_path, "c", "a")
    joined = own.join(root(1))
    code = "import sys, pathlib; from mcp_specproxy.telemetry.roots import *; "
    code += "assert SharedRoots(pathlib.Path(sys.argv[1]), 'c', 'b').join(Root(2, 2, True, 0, 0)).trace == 1"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert [span.name for span in own.leave(worked(joined, 1.0))] == ["burst"]


def test_a_proxy_that_cannot_get_the_lock_makes_a_trace_of_its_own(tmp_path):
    SharedRoots(tmp_path, "c", "a").join(root(1))
    own = SharedRoots(tmp_path, "c", "b")
    with FileLock(tmp_path / FOLDER / "lock"):
        joined = own.join(root(2))
    assert [span.place.trace for span in own.leave(worked(joined, 1.0))] == [2]
