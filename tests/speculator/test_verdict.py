"""What `stats` and `doctor` say of a model's timing and worth."""

import time
from dataclasses import replace

import pytest

from mcp_specproxy.cli.doctor.command import diagnose
from mcp_specproxy.config.root import StatisticsSettings
from mcp_specproxy.reports.summary import summarize
from mcp_specproxy.store.database import opened_store
from mcp_specproxy.store.entries import HIT, Entry
from mcp_specproxy.store.ledger import Selection, write_entries
from tests.observe.commands import as_json, output
from tests.speculator.scripted import HANG, ScriptedServer, answer
from tests.speculator.session import ITEM, scripted_session
from tests.support.databases import *  # noqa: F403


def entry(kind, **fields):
    return replace(Entry("", "one", "s", False, kind, time.time(), time.time()), **fields)


def requests(count, timing="answered", money=0.0):
    return [entry("prediction", predictor="model", outcome=timing, tokens=1000, money=money)] * count


def hit(number=1, predictor="model", **both):
    return [
        entry("speculation", number=7 + number, partner=number, outcome=HIT, predictor=predictor, **both),
        entry("call", number=number, partner=7 + number, outcome=HIT, hidden_s=2, **both),
    ]


UNUSED = entry("speculation", predictor="model", outcome="expired", wasted_s=1)


@pytest.mark.parametrize(
    ("entries", "verdict"),
    [
        (requests(3, "late") + requests(3), "too_late"),
        (requests(3, "late") + requests(20, ""), "too_late"),
        (requests(2, "late"), "unknown"),
        (requests(3, "late") + requests(9) + hit(), "pays"),
        (requests(10, "") + hit(), "pays"),
        (requests(10) + hit(shadow=True), "pays"),
        (requests(10) + hit(predictor="patterns"), "does_not_pay"),
        (requests(10, money=0.01) + hit(), "does_not_pay"),
        (requests(10) + hit() + [UNUSED] * 20, "does_not_pay"),
    ],
)
def test_a_model_is_judged_by_its_timing_and_by_its_own_hits(database, entries, verdict):
    write_entries(database, entries, StatisticsSettings())
    assert summarize(database, Selection()).model.verdict == verdict


def test_a_models_hits_are_not_confused_with_those_of_other_sessions_or_servers(database):
    others = hit(predictor="patterns", session="two") + hit(2, server="other")
    write_entries(database, requests(1) + hit() + others, StatisticsSettings())
    model = summarize(database, Selection(server="s")).model
    assert (model.hits, model.hidden_s) == (1, 2)


@pytest.mark.parametrize(
    ("entries", "status", "words"),
    [
        (requests(4, "late"), "warning", "its answers come too late: 4 of 4"),
        (requests(12), "warning", "it does not pay for its tokens: 12 requests (12000 tokens"),
        (requests(12) + hit(), "ok", "it pays for its tokens"),
    ],
)
def test_stats_and_doctor_say_it_plainly(tmp_path, entries, status, words):
    with opened_store(tmp_path / "state") as store:
        write_entries(store, entries, StatisticsSettings())
    assert words in output(tmp_path, "stats")
    with ScriptedServer(answer(ITEM)) as model:
        config = tmp_path / "config.yaml"
        config.write_text(f"speculator: {{provider: openai, base_url: '{model.url}', model: m}}")
        findings = list(diagnose(str(config), tmp_path / "state", []))
    [finding] = [finding for finding in findings if words in finding.detail]
    assert (finding.part, finding.status, bool(finding.fix)) == ("model", status, status == "warning")


def test_nothing_is_said_of_a_model_that_was_never_asked(tmp_path):
    assert "Model" not in output(tmp_path, "stats")
    assert as_json(tmp_path, "stats")["model"] is None


@pytest.mark.anyio
async def test_a_request_that_times_out_is_late():
    async with scripted_session(HANG, timeout=0.05) as (session, _):
        assert (await session.model.predict(1)).timing == "late"
