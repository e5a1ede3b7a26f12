import json

import pytest

from tests.speculator.scripted import ScriptedServer, answer
from tests.speculator.session import SEARCH, TOOLS
from tests.support.starting import specproxy

PROMPT = {"type": "user", "text": "I want a lamp, in red"}


def call(tool, arguments, text=""):
    result = {"content": [{"type": "text", "text": text}]}
    return {"type": "call", "tool": tool, "arguments": arguments, "result": result}


def replay(folder, model, events, *, latency=1, rules=(), sessions=1, money_per_day=None):
    files = {
        "tools.json": {"tools": TOOLS.tools},
        "trace.jsonl": {"events": events},
        "config.yaml": {
            "servers": {"shop": {"tools": {"search": "full", "get_item": "full"}, "rules": rules}},
            "speculator": {"provider": "openai", "base_url": model.url, "model": "m", "output_price": 5},
            "budget": {"money_per_day": money_per_day},
        },
    }
    for name, content in files.items():
        (folder / name).write_text(f"{json.dumps(content)}\n" * (sessions if name == "trace.jsonl" else 1))
    flags = f"--name shop --config config.yaml --tools tools.json --no-patterns --model-latency {latency}"
    return json.loads(
        specproxy("replay", *flags.split(), "--json", "trace.jsonl", cwd=folder, check=True).stdout
    )


@pytest.mark.parametrize(("latency", "hits", "late"), [(1, 1, False), (60, 0, True)])
def test_replay_counts_a_models_guess_only_if_it_comes_in_time(tmp_path, latency, hits, late):
    with ScriptedServer(answer(SEARCH)) as model:
        report = replay(tmp_path, model, [PROMPT, call(*SEARCH)], latency=latency)
    assert report["hits"] == report["top1"] == hits
    assert bool(report["model"]["late"]) == late
    assert report["model"]["cost"] == pytest.approx(len(model.requests) * 50 * 5 / 1e6)


OPEN_EACH = {"after": "search", "call": "get_item", "each": "result", "take": {"item_id": "item"}}
OPENS_SECOND = [call(*SEARCH, '["a-1", "b-2", "c-3"]'), call("get_item", {"item_id": "b-2"})]


def second_item_once(request):
    is_due = "search returned" in request.body["messages"][-1]["content"]
    return answer(("get_item", {"item_id": "b-2"})) if is_due else answer()


def test_long_shots_that_the_model_passes_over_are_not_launched(tmp_path):
    with ScriptedServer(second_item_once) as model:
        report = replay(tmp_path, model, OPENS_SECOND, rules=[OPEN_EACH | {"probability": 0.3}])
    assert (report["hits"], report["unused"]) == (1, 0)


def test_long_shots_soon_stop_waiting_for_a_useless_model(tmp_path):
    rules = [OPEN_EACH | {"probability": 0.3}]
    with ScriptedServer(answer()) as model:
        report = replay(tmp_path, model, OPENS_SECOND, rules=rules, sessions=12)
    assert report["hits"] >= 9


@pytest.mark.parametrize("latency", [3.4, 60])
def test_a_late_model_costs_no_hit_even_in_a_first_session(tmp_path, latency):
    with ScriptedServer(answer()) as model:
        report = replay(
            tmp_path, model, OPENS_SECOND, rules=[OPEN_EACH | {"probability": 0.3}], latency=latency
        )
    assert report["hits"] == 1


def test_a_models_first_guess_at_a_quick_tool_is_launched(tmp_path):
    events = [event | {"tool_s": 0.2} for event in (call("get_item", {"item_id": "z-9"}), *OPENS_SECOND)]
    with ScriptedServer(second_item_once) as model:
        assert replay(tmp_path, model, events)["hits"] == 1


def test_a_replay_spends_no_more_than_a_days_budget(tmp_path):
    with ScriptedServer(answer(SEARCH)) as model:
        report = replay(tmp_path, model, [PROMPT, call(*SEARCH)], sessions=10, money_per_day=0.0026)
    # A request may cost 0.002, and does cost 0.00025.
    assert len(model.requests) == report["model"]["requests"] == 3


def test_replay_stops_asking_a_model_that_does_not_pay(tmp_path):
    with ScriptedServer(answer()) as model:
        report = replay(tmp_path, model, [PROMPT, call(*SEARCH)], sessions=100)
    assert 0 < report["model"]["requests"] < 100
