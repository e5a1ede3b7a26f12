"""Statistics, the log, the report, spans and metrics tell the story that the server's own log tells."""

import json
from collections import Counter

from pytest import approx

from mcp_specproxy.reports.text import duration
from tests.observe.commands import as_json, output
from tests.observe.conftest import MARKUP, PRICE, SECRET

CALLS = 10


def guessed(server):
    return [call for call in server.received("tools/call") if str(call["id"]).startswith("specproxy-")]


def test_stats_count_what_the_server_saw(session):
    stats, own = as_json(session.folder, "stats"), guessed(session.server)
    assert (stats["calls"], stats["hits"]) == (CALLS, 2)
    assert stats["launched"] == len(own)
    assert stats["unused"] == len(session.server.received("tools/call")) - CALLS >= 2
    assert stats["misses"]["policy"] == 6
    assert stats["losses"]["barrier"] and stats["losses"]["closed"]
    assert stats["servers"]["s"]["tools"]["get"]["hits"] == 2
    assert stats["money"] == approx(PRICE * stats["servers"]["s"]["tools"]["get"]["unused"])
    assert stats["hidden_s"] + stats["unsure_s"] >= 0.05 and stats["wasted_s"] >= 0.1


def test_the_log_lists_each_call_that_the_proxy_made_and_no_secret(session):
    def as_text(tool, arguments):
        return json.dumps([tool, arguments]).replace(SECRET, "[redacted]")

    listed = as_json(session.folder, "log")
    sent = [as_text(call["params"]["name"], call["params"]["arguments"]) for call in guessed(session.server)]
    assert Counter(as_text(entry["tool"], entry["arguments"]) for entry in listed) == Counter(sent)
    assert [entry["arguments"] for entry in listed if entry["outcome"] == "hit"] == [{"id": "a"}, {"id": "b"}]
    assert len(output(session.folder, "log").splitlines()) == len(sent)
    assert len(as_json(session.folder, "log", "--last", 1)) == 1


def test_names_and_arguments_cannot_steer_the_terminal(session, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    for command in ["stats", "--details"], ["log"]:
        printed = output(session.folder, *command)
        assert "[bold]" in printed and "\x1b" not in printed


def test_spans_and_metrics_add_up_to_the_statistics(session):
    stats, collector = as_json(session.folder, "stats"), session.collector
    calls = [span.about for span in collector.spans if span.name.startswith("tools/call ")]
    own = [span.about for span in collector.spans if span.name.startswith("speculate ")]
    assert (len(calls), len(own)) == (stats["calls"], stats["launched"])
    for spans, name, figure in (
        (calls, "specproxy.hidden_latency", "hidden_s"),
        (calls, "specproxy.slowdown", "slowed_s"),
        (own, "specproxy.wasted_time", "wasted_s"),
        (own, "specproxy.wasted_cost", "wasted_cost"),
    ):
        assert sum(about[name] for about in spans) == approx(stats[figure], abs=1e-6)
        assert collector.total(name) == approx(stats[figure], abs=1e-6)
    (root,) = collector.named("burst")
    totals = [root.about[f"specproxy.{name}"] for name in ("hidden_latency", "wasted_time", "cost")]
    assert totals == approx([stats["hidden_s"], stats["wasted_s"], stats["money"]], abs=1e-6)
    assert collector.total("specproxy.calls") == stats["calls"]
    sent = sum(point.count for point in collector.metrics["mcp.client.operation.duration"])
    assert sent == len(session.server.received("tools/call"))
    assert collector.total("specproxy.step_hit_rate") == approx(stats["hit_rate"], abs=1e-5)
    assert 0 < collector.total("specproxy.window_hit_rate") <= 1


def test_the_report_shows_the_same_figures_and_keeps_markup_as_text(session, page, tmp_path):
    stats, requests = as_json(session.folder, "report", "--output", tmp_path / "report.html"), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("#hits") == f"2 of {stats['eligible']}"
    assert page.inner_text("#unused") == str(stats["unused"])
    assert page.inner_text("#saved") == duration(stats["net_saved_s"])
    assert page.locator(".bar.hit").count() == page.locator(".bar.used").count() == 2
    assert page.locator(".bar.unused").count() == stats["unused"]
    used, hit = (page.locator(f".bar.{look}").first.bounding_box() for look in ("used", "hit"))
    assert used["x"] < hit["x"]
    assert page.inner_text(".axis span >> nth=0") == "0 s" and page.locator(".axis span").count() > 2
    for column in 1, 3, 4, 5:
        tools, total = (page.locator(f".tools .{row} td:nth-of-type({column})") for row in ("tool", "total"))
        amounts = [float(cell.removesuffix(" s")) for cell in tools.all_inner_texts()]
        assert sum(amounts) == approx(float(total.inner_text().removesuffix(" s")), abs=0.005 * len(amounts))
    page.click("summary")
    assert MARKUP.replace("\x1b", "\\x1b") in page.inner_text(".tools")
    assert "onerror" in page.inner_text("details code >> text=[redacted]")
    assert page.locator("img, script").count() == 0
    assert page.title() == "specproxy report" and requests == [page.url]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_nothing_keeps_a_real_calls_arguments_or_a_secret(session):
    stored = b"".join(path.read_bytes() for path in (session.folder / "state").glob("*.db"))
    for private in (b"a private value", SECRET.encode()):
        assert private not in session.collector.bodies
    assert b"a private value" not in stored
    assert SECRET not in output(session.folder, "log", "--json")
