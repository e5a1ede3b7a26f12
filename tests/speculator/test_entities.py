"""A model and the patterns that name one entity in two ways."""

import json

from tests.prediction.agent import tool
from tests.prediction.shop import call
from tests.speculator.scripted import ScriptedServer, answer
from tests.support.starting import specproxy

TIMES = {"think_s": 5, "tool_s": 3}
EVENTS = [
    {"type": "user", "text": "What is the weather in NYC when I get there?"},
    call("get_trip", {"city": "New York City"}, event=TIMES),
    call("get_weather", {"high": 20}, event=TIMES, city="NYC"),
]
SETTINGS = {
    "aliases": {"city": {"New York City": ["NYC"]}},
    "tools": {
        "get_trip": {"mode": "never", "read_only": True},
        "get_weather": {"mode": "full", "keys": {"city": ["case", {"entity": "city"}]}},
    },
}


def replay(folder, config, *flags):
    files = {
        "tools.json": {"tools": [tool("get_trip"), tool("get_weather", "city")]},
        "trace.jsonl": {"events": EVENTS},
        "config.yaml": {"servers": {"travel": SETTINGS}, **config},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    arguments = "replay --name travel --config config.yaml --tools tools.json --json trace.jsonl"
    return json.loads(specproxy(*arguments.split(), *flags, cwd=folder, check=True).stdout)


def test_an_alias_from_the_model_and_a_name_from_a_result_are_one_speculation_and_one_hit(tmp_path):
    with ScriptedServer(answer(("get_weather", {"city": "NYC"}))) as model:
        speculator = {"provider": "openai", "base_url": model.url, "model": "m"}
        report = replay(tmp_path, {"speculator": speculator}, "--model-latency", "1")
    assert model.requests
    assert (report["launched"], report["hits"]) == (1, 1)


def test_the_patterns_alone_make_that_one_hit_too(tmp_path):
    report = replay(tmp_path, {})
    assert (report["launched"], report["hits"]) == (1, 1)
