"""`stats` fits one screen, and its advice is safe and new."""

import pytest
import yaml

from mcp_specproxy.config.root import Config
from mcp_specproxy.policy.decision import UNDECLARED
from mcp_specproxy.reports.summary import summarize
from mcp_specproxy.store.database import opened_store
from mcp_specproxy.store.entries import HIT
from mcp_specproxy.store.ledger import Selection, write_entries
from tests.clients.conftest import user  # noqa: F401
from tests.observe.commands import output
from tests.observe.test_ledger import KEEP, entry

GAINING = entry(outcome=HIT, saved_s=9.0)
LOSING = [entry(outcome="not_guessed", slowed_s=4.0), entry("speculation", outcome="closed", wasted_s=2.0)]
UNKNOWN_TOOL = {"outcome": "policy", "mode": "never", "reason": UNDECLARED}


def advised(folder, entries, config=None):
    with opened_store(folder / "state") as database:
        write_entries(database, entries, KEEP)
        advice = summarize(database, Selection(), config).real.advice
    return advice and advice.setting


@pytest.mark.parametrize(
    ("entries", "setting"),
    [
        ([GAINING, entry(outcome="not_worth", missed_s=5.0)], "{eagerness: eager}"),
        ([*LOSING, entry(outcome="not_worth", missed_s=50.0)], "{serial: true}"),
        ([entry(**UNKNOWN_TOOL, missed_s=50.0)], '{tools: {"get": {mode: full}}}'),
        ([entry(outcome="expired", missed_s=3.0, tool='a: "b"')], '{tools: {"a: \\"b\\"": {ttl: 300s}}}'),
    ],
)
def test_advice_is_valid_config_and_is_not_given_again_once_followed(tmp_path, entries, setting):
    line = advised(tmp_path, [*entries, entry(outcome="not_guessed", missed_s=90.0)])
    assert line == f'servers: {{"s": {setting}}}'
    assert advised(tmp_path, entries, Config.model_validate(yaml.safe_load(line))) is None


@pytest.mark.parametrize(
    "miss",
    [
        {"outcome": "policy", "mode": "never", "reason": "the config's rule for get"},
        UNKNOWN_TOOL | {"tool": "delete_order"},
        {"outcome": "stale", "mode": "sandbox", "command": "`pytest`", "detail": "shop.py changed"},
        {"outcome": "timeout", "mode": "sandbox", "command": "`pytest`"},
        *({"outcome": outcome} for outcome in ("probation", "unseen", "distrusted", "serial", "busy")),
    ],
)
def test_nothing_is_advised_that_could_change_an_answer_or_is_the_default(tmp_path, miss):
    assert advised(tmp_path, [GAINING, entry(missed_s=50.0, **miss)]) is None
    printed = output(tmp_path, "stats", "--details")
    assert "To do" not in printed and "fix:" not in printed


def test_stats_fit_one_screen_however_much_has_happened(tmp_path):
    misses = [
        entry(server=f"s{n % 20}", tool=f"t{n}", outcome="not_guessed", detail=f"cause {n}", missed_s=n)
        for n in range(100)
    ]
    advised(tmp_path, [*misses, *LOSING])
    lines = output(tmp_path, "stats").splitlines()
    assert len(lines) <= 24 and lines[0].startswith("Lost 4.0 s net")
    assert any(line.split()[:3] == ["13", "more", "61"] for line in lines)
    assert "Missed once: s19 t99: not guessed: cause 99." in lines
    assert "never asked for" in output(tmp_path, "stats", "--details")
    assert "never asked for" in output(tmp_path, "log")


def test_with_nothing_recorded_stats_do_not_advise_what_is_installed(user):  # noqa: F811
    assert "specproxy install" in user.specproxy("stats").stdout
    user.specproxy("install", "--client", "claude-code", "--scope", "project", "--yes", "--checks")
    assert "specproxy install" not in user.specproxy("stats").stdout
    assert "match --name" in user.specproxy("stats", "--since", "1h").stdout


@pytest.mark.parametrize(
    ("hit_tool", "hit_at", "is_shown"), [("get", 10, False), ("get", -10, True), ("list", 10, True)]
)
def test_a_guard_is_not_named_once_its_tool_has_hit(tmp_path, hit_tool, hit_at, is_shown):
    miss = entry(outcome="guarded", detail="it carries a private URL", missed_s=5.0)
    hit = entry(outcome=HIT, tool=hit_tool, started=miss.started + hit_at)
    with opened_store(tmp_path / "state") as database:
        write_entries(database, [miss, hit], KEEP)
    assert ("a private URL" in output(tmp_path, "stats")) == is_shown
