"""Setting a model up in one line, and what `doctor` then says of it."""

import json
import time

import jsonschema
import pytest

from mcp_specproxy.cli.doctor.command import diagnose
from mcp_specproxy.cli.doctor.models import check_prospects
from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.root import Config, StatisticsSettings, json_schema
from mcp_specproxy.engine.pauses import Pause
from mcp_specproxy.engine.scheduler import Scheduler
from mcp_specproxy.engine.track_record import TrackRecord
from mcp_specproxy.errors import UserError
from mcp_specproxy.predict.model.checkup import Checkup, check_model
from mcp_specproxy.reports.model_prospects import Prospects, ServerTimes, recorded_times
from mcp_specproxy.store.entries import Entry
from mcp_specproxy.store.experience import Experience, exchange
from mcp_specproxy.store.ledger import write_entries
from tests.speculator.asking import refusal
from tests.speculator.scripted import HANG, Reply, ScriptedServer, answer
from tests.speculator.session import ITEM, settings
from tests.support.databases import *  # noqa: F403

PRICES = {"input_price": 1, "output_price": 5}
SHOP = ServerTimes(3.0, {"search": 8.0, "get_item": 1.0, "ping": 0.002})


def config_file(folder, speculator):
    path = folder / "config.yaml"
    path.write_text(f"speculator: {speculator}\n")
    return str(path)


@pytest.mark.parametrize(
    ("written", "models"),
    [
        ("anthropic/claude-haiku-5-5", [("anthropic", "claude-haiku-5-5")]),
        ("Ollama/hf.co/Org/Name:Q4", [("ollama", "hf.co/Org/Name:Q4")]),
        (
            ["ollama/qwen3:4b", {"Model": "openai/a/b", "samples": 2}],
            [("ollama", "qwen3:4b"), ("openai", "a/b")],
        ),
        ({"provider": "openai", "model": "openai/gpt-oss-20b"}, [("openai", "openai/gpt-oss-20b")]),
    ],
)
def test_one_line_names_a_provider_and_its_model(tmp_path, written, models):
    config = load_config(config_file(tmp_path, json.dumps(written)))
    assert [(model.provider, model.model) for model in config.speculator] == models


@pytest.mark.parametrize("written", ["ollama/m", ["ollama/m", {"model": "openai/m"}]])
def test_editors_accept_the_short_forms(written):
    jsonschema.validate({"speculator": written}, json_schema())


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("claude-haiku-5-5", "as PROVIDER/NAME"),
        ("ollama/", "as PROVIDER/NAME"),
        ("true", "as PROVIDER/NAME"),
        ("http://127.0.0.1:8080/v1", "as PROVIDER/NAME"),
        ("{model: local}", "as PROVIDER/NAME"),
        (
            "[ollama/m, Qwen/Qwen3-4B]",
            "'Qwen' is not a provider; the valid ones are openai, anthropic, ollama",
        ),
        ("{provider: openai}", "`model` is missing"),
    ],
)
def test_a_line_that_names_no_model_is_refused_with_its_cause(tmp_path, written, cause):
    with pytest.raises(UserError, match=rf"config\.yaml.*speculator.*{cause}"):
        load_config(config_file(tmp_path, written))


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("reply", "options", "detail", "fix"),
    [
        ("Let me think", {}, "without a call", "trained to call tools"),
        (Reply({"choices": [{"message": {}, "finish_reason": "length"}]}), {}, "on thinking", "max_tokens"),
        (refusal("no model m", 404), {}, "no model m", "correct the model's name"),
        (refusal("no model m", 404), {"provider": "ollama"}, "no model m", "ollama pull m"),
        (refusal("no key", 401), {}, "no key", "api_key_env"),
        (refusal("slow down", 429), {}, "slow down", "rate limits"),
        (refusal("overloaded", 529), {}, "overloaded", "try again later"),
        (refusal("what is top_q?"), {"extra_body": {"top_q": 1}}, "top_q", "extra_body"),
        (Reply(b"<html>"), {}, "not JSON", "base_url"),
        (HANG, {"timeout": 0.05}, "no answer within", "raise timeout"),
        ("", {"api_key_env": "UNSET_KEY", **PRICES}, "holds no API key", "set UNSET_KEY"),
        ("", {"api_key_env": "UNSET_KEY"}, "its prices are unknown", "set input_price and output_price"),
        ("", {"input_price": 1000}, "can cost more than money_per_day", "raise budget.money_per_day"),
    ],
)
async def test_the_checkup_says_what_is_wrong_and_what_to_do(reply, options, detail, fix):
    with ScriptedServer(reply) as server:
        checkup = await check_model(settings(server.url, **options))
    assert detail in checkup.detail
    assert fix in checkup.fix


@pytest.mark.anyio
async def test_the_checkup_prices_a_sessions_request_and_notes_a_refused_schema():
    with ScriptedServer(refusal("no response_format here"), answer(ITEM)) as server:
        checkup = await check_model(settings(server.url, samples=2, view_size=8000, calls=1, **PRICES))
    assert checkup.ok
    assert "refuses constrained output" in checkup.detail
    assert checkup.money == pytest.approx(2 * (2000 + 40 * 5) / 1e6)


def test_doctor_finds_ollama_from_one_line_and_says_what_would_pay(tmp_path, monkeypatch):
    with ScriptedServer(answer(ITEM)) as server:
        monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.server_port}")
        findings = list(diagnose(config_file(tmp_path, "ollama/m:4b"), tmp_path / "state", []))
    works, pays = [finding for finding in findings if finding.part == "model"]
    assert "guessed a call" in works.detail
    assert pays.detail.startswith("no tool has been timed yet; m:4b")


def test_only_the_times_of_tools_that_may_run_ahead_are_weighed(database):
    record = TrackRecord()
    for tool, seconds, pause in (("search", 2.0, 1.0), ("search", 4.0, 2.0), ("delete_item", 9.0, 6.0)):
        record.timings.took(tool, seconds)
        record.pauses.note(Pause(tool, pause, may_hide_action=False))
    for server in ("shop", "unused"):
        exchange(database, "", server, Experience(learned=record.experience()))
    calls = [
        Entry(
            "", "one", "shop", False, "call", time.time(), time.time(), tool=tool, eligible=tool == "search"
        )
        for tool in ("search", "delete_item")
    ]
    write_entries(database, calls, StatisticsSettings())
    assert recorded_times(database) == {"shop": ServerTimes(2.0, {"search": 3.0})}


def test_a_hit_saves_the_tools_time_or_the_rest_of_the_pause_at_the_schedulers_price():
    behaviour = Config().defaults
    prospects = Prospects.of(SHOP, behaviour, 0.5, 0.001)
    assert prospects.savings == {"search": 2.5, "get_item": 1.0}
    assert prospects.request_s == Scheduler(behaviour, TrackRecord()).cost(0.5, 0.001)


@pytest.mark.parametrize(
    ("times", "answer_s", "money", "status", "words"),
    [
        (SHOP, 0.5, 0, "ok", "on shop, m can pay for search (a hit saves 2.5 s"),
        (SHOP, 0.5, 0, "ok", "too quick to pay: ping"),
        (SHOP, 3.2, 0, "warning", "use a faster model"),
        (SHOP, 0.5, 1, "warning", "use a cheaper model"),
        (ServerTimes(3.0, {"ping": 0.002}), 0.5, 0, "off", "no read has taken over"),
        (None, 0.5, 0, "ok", "can pay for tools that take over"),
        (None, 20, 0, "warning", "use a faster model"),
    ],
)
def test_doctor_says_for_which_tools_a_model_can_pay(times, answer_s, money, status, words):
    checkup = Checkup("", answer_s=answer_s, money=money)
    [finding] = check_prospects("m", checkup, Config(), {"shop": times} if times else {})
    assert finding.status == status
    assert words in f"{finding.detail} {finding.fix}"
