import itertools
import json
import signal
import subprocess
import time
from dataclasses import replace

import pytest

from mcp_specproxy.cli import main
from mcp_specproxy.config.root import StatisticsSettings
from mcp_specproxy.reports.summary import summarize
from mcp_specproxy.reports.timelines import timelines
from mcp_specproxy.store.entries import HIT, PENDING, Entry
from mcp_specproxy.store.ledger import Selection, latest_conversations, proxy_calls, write_entries
from mcp_specproxy.telemetry.batches import Batches
from tests.observe.commands import as_json, output
from tests.support.databases import *  # noqa: F403
from tests.support.programs import SPECPROXY
from tests.support.scripted import Scripted
from tests.support.starting import start
from tests.support.wire import eventually

KEEP = StatisticsSettings()


def entry(kind="call", ago=0, **fields):
    at = time.time() - ago
    return replace(
        Entry("", "one", "s", False, kind, at, at + 1, tool="get", mode="full", eligible=True), **fields
    )


def test_an_outcome_replaces_its_pending_entry_and_a_follower_sees_both(database):
    write_entries(database, [entry("speculation", number=1, outcome=PENDING)], KEEP)
    (seen,) = proxy_calls(database, Selection())
    write_entries(database, [entry("speculation", number=1, outcome=HIT)], KEEP)
    for after in (0, seen):
        assert [one.outcome for one in proxy_calls(database, Selection(), after=after).values()] == [HIT]


def test_entries_are_bounded_by_age_and_by_number(database):
    retention = StatisticsSettings(keep="1h", max_entries=3)
    write_entries(database, [*(entry(number=n) for n in range(5)), entry(ago=7200)], retention)
    assert [one.number for one in latest_conversations(database, Selection(), 1)] == [3, 4]


def test_shadow_mode_tenants_servers_and_times_are_kept_apart(database):
    hit = entry(outcome=HIT, saved_s=2.0, slowed_s=0.5, tool="odd\0\ud800")
    others = [
        replace(hit, shadow=True),
        replace(hit, scope="a", server="T"),
        entry(ago=9000, outcome="policy"),
    ]
    write_entries(database, [hit, *others, entry("prediction", predictor="model", tokens=7, money=0.5)], KEEP)
    everything = json.loads(json.dumps(summarize(database, Selection()).as_json()))
    assert (everything["calls"], everything["net_saved_s"], everything["shadow"]["hits"]) == (3, 3.0, 1)
    assert (everything["model_requests"], everything["tokens"], everything["money"]) == (1, 7, 0.5)
    for selection, calls in (
        (Selection(scope="a"), 1),
        (Selection(server="t"), 1),
        (Selection(time.time() - 60), 2),
    ):
        assert summarize(database, selection).real.total.calls == calls


def test_a_long_pause_is_cut_short_on_the_timeline():
    (line,) = timelines([entry(ago=3600), entry()])
    assert [round(bar.width) for bar in line.bars] == [8, 8] and len(line.breaks) == 1
    assert (line.ticks[0], line.ticks[-1][1]) == ((0, 0), pytest.approx(3600, abs=1))
    assert line.bars[1].left + line.bars[1].width == pytest.approx(100)


@pytest.mark.anyio
@pytest.mark.breaks("a test")
async def test_a_batch_that_fails_is_tried_again_in_order():
    taken, failures = [], [OSError("away")]

    def handle(batch):
        if failures:
            raise failures.pop()
        taken.extend(batch)

    batches = Batches("a test", handle)
    for number in range(3):
        batches.add(number)
    await batches.drain()
    assert taken == [0, 1, 2]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_right_after_a_call_loses_nothing(tmp_path, number):
    server = Scripted(tmp_path)
    with server.proxied() as client:
        server.prefetch(client, "a")
        client.call("get", id="a")
        client.process.send_signal(number)
        client.process.wait(60)
    stats = as_json(tmp_path, "stats")
    assert (stats["calls"], stats["hits"], stats["pending"]) == (2, 1, 0)


def test_the_log_follows_and_keeps_the_calls_of_a_killed_proxy(tmp_path):
    server = Scripted(tmp_path)
    command = [*SPECPROXY, "log", "--follow", "--json", "--state-dir", tmp_path / "state"]
    with start(command, stdout=subprocess.PIPE) as log:
        try:
            with server.proxied() as client:
                server.prefetch(client, "a")
                followed = json.loads(log.stdout.readline())
                client.process.kill()
        finally:
            log.kill()
    assert (followed["tool"], followed["outcome"], *followed["arguments"]) == ("get", PENDING, "id")
    assert as_json(tmp_path, "stats")["unused"] >= 1


def test_shadow_mode_claims_no_real_saving(tmp_path):
    server = Scripted(tmp_path, seconds=0.02)
    with server.proxied(flags=["--shadow"]) as client:
        items = map(str, itertools.count())

        def would_have_hit():
            client.call("list", ids=[item := next(items)])
            as_json(tmp_path, "stats")
            client.call("get", id=item)
            return (as_json(tmp_path, "stats")["shadow"] or {}).get("hits")

        eventually(would_have_hit)
    assert as_json(tmp_path, "stats")["calls"] == 0 and as_json(tmp_path, "log") == []
    assert "would have saved" in output(tmp_path, "stats") and not server.guesses()


def test_an_empty_store_gives_zeros_and_a_page(tmp_path):
    stats = as_json(tmp_path, "report", "--output", tmp_path / "page.html")
    assert [
        stats[key] for key in ("calls", "eligible", "hits", "launched", "unused", "hidden_s", "wasted_s")
    ] == [0] * 7
    assert "No calls" in output(tmp_path, "stats") and "No calls" in (tmp_path / "page.html").read_text()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["report", "--output", "/dev/null/page.html"], "cannot write /dev/null/page.html"),
        (["log", "--last", "0"], "--last"),
        (["stats", "--state-dir", __file__], "not a folder"),
        (["demo", "--tasks", "0"], "--tasks"),
    ],
)
def test_bad_input_is_named(capsys, words, cause):
    assert main(words) == 2 and cause in capsys.readouterr().err


def test_a_damaged_store_is_named_and_left_alone(tmp_path, capsys):
    (tmp_path / "specproxy.db").write_bytes(b"not a database" * 99)
    assert main(["stats", "--state-dir", str(tmp_path)]) == 2
    assert "the store cannot be read" in capsys.readouterr().err
    assert (tmp_path / "specproxy.db").read_bytes() == b"not a database" * 99
