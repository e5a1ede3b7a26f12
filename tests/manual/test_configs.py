"""Each config in the manual, saved as it stands, does what the text beside it says."""

import json
import tomllib

import pytest

from mcp_specproxy.cli.doctor.models import check_models
from mcp_specproxy.config.load import load_config
from mcp_specproxy.policy.decision import ASKS_BY_DEFAULT, Facts
from mcp_specproxy.policy.policy import Policy
from specproxy_canonicalizers import Canonicalizer
from tests.manual.pages import example
from tests.policy.building import allowed
from tests.speculator.scripted import ScriptedServer, answer
from tests.support.scripted_server import text
from tests.support.starting import specproxy

READS = ["search", "get_item", "get_order", "get_card", "list_orders", "list_shops"]
OTHERS = ["get_clock", "deploy", "request", "execute_sql", "grep_docs", "log_event", "cancel_order"]
PARAMETERS = {"id": {"type": "string"}, "order_id": {"type": "string"}, "validate_only": {"type": "boolean"}}
TOOLS = [
    {"name": name, "inputSchema": {"properties": PARAMETERS}, "annotations": {"readOnlyHint": name in READS}}
    for name in READS + OTHERS
]


@pytest.fixture(autouse=True)
def in_a_folder_with_a_tool_list(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tools.json").write_text(json.dumps({"tools": TOOLS}))


def saved(content, name="specproxy.yaml"):
    with open(name, "w", encoding="utf-8") as file:
        file.write(content)
    return name


def report_of(command, config, *arguments, server="shop"):
    flags = ["--json", "--config", saved(config), "--name", server, "--tools", "tools.json"]
    return json.loads(specproxy(command, *flags, *arguments, check=True).stdout)


def explained(title, tool, server="shop", **arguments):
    return report_of("explain", example(title), tool, json.dumps(arguments), server=server)


def call(tool, result="", think_s=2, **arguments):
    event = {"type": "call", "tool": tool, "arguments": arguments, "think_s": think_s}
    return event | {"result": text(json.dumps(result))}


def replayed(config, calls, *flags):
    events = [event | {"turn": turn} for turn, event in enumerate(calls)]
    return report_of(
        "replay", config, saved(json.dumps({"id": "1", "events": events}), "trace.jsonl"), *flags
    )


def search(*ids, **arguments):
    return call("search", {"items": [{"id": item} for item in ids]}, **arguments)


def test_modes():
    def mode_and_barrier(tool, **arguments):
        report = explained("modes", tool, **arguments)
        return report["mode"], report["barrier"]

    assert explained("modes", "get_item")["ttl_s"] == 10
    assert mode_and_barrier("list_shops") == ("full", False)
    assert mode_and_barrier("get_clock") == ("never", False)
    assert mode_and_barrier("deploy") == ("dry_run", True)
    assert explained("modes", "deploy")["sends"] == {"validate_only": True}
    assert mode_and_barrier("request", method="GET", url="https://a.example.com/") == ("full", False)
    assert mode_and_barrier("request", method="POST", url="https://a.example.com/") == ("never", True)
    assert mode_and_barrier("request", method="GET", url="https://example.org/") == ("never", True)


def test_keys():
    def key(query, city, request_id):
        return explained("keys", "search", query=query, city=city, request_id=request_id)["key"]

    assert key("Red  Lamp", "NYC", 1) == key("red lamp", "New York City", 2) != key("red lamp", "Boston", 2)


def test_a_rule_by_hand_fetches_the_first_two_items():
    report = replayed(example("rule by hand"), [search("a", "b", "c"), call("list_shops")], "--no-patterns")
    assert report["launched"] == 2
    calls = [search("a", "b", "c"), call("get_item", id="b")]
    assert replayed(example("rule by hand"), calls, "--no-patterns")["hits"] == 1


def test_with_sees_agent_a_long_pause_keeps_a_guess():
    calls = [search("a"), call("get_item", think_s=20, id="a")]
    assert replayed(example("rule by hand"), calls)["misses"].get("unseen") == 1
    assert replayed(example("rule by hand") + example("sees the agent"), calls)["hits"] == 1


def test_a_price_and_a_rate_limit_hold_guesses_back():
    def launched(probability, earlier_searches):
        rule = {"after": "list_shops", "call": "search", "arguments": {"id": "x"}, "probability": probability}
        searches = [call("search", think_s=1, id=str(number)) for number in range(earlier_searches)]
        calls = [*searches, call("list_shops"), call("get_clock")]
        return replayed(f"{example('budgets')}    rules: {json.dumps(rule)}", calls, "--no-patterns")[
            "launched"
        ]

    assert [launched(1, 5), launched(0.6, 5), launched(1, 16)] == [1, 0, 0]
    config = load_config(saved(example("budgets")))
    assert (config.budget.money_per_day, config.server("shop").budget.calls_per_minute) == (2, 20)


@pytest.mark.parametrize(
    ("write", "hits"),
    [
        (call("log_event"), 1),
        (call("cancel_order", order_id="B"), 1),
        (call("cancel_order", order_id="A"), 0),
    ],
)
def test_a_write_discards_only_what_it_invalidates(write, hits):
    # With only one guess, which is made before the write.
    more = """\
      get_order: full
    rules: {after: list_shops, call: get_order, arguments: {order_id: A}, probability: 1}
"""
    calls = [call("list_shops"), write, call("get_order", think_s=0.001, order_id="A")]
    report = replayed(example("invalidates") + more, calls, "--no-patterns")
    assert (report["hits"], report["unused"]) == (hits, 1 - hits)


@pytest.mark.parametrize(("tool", "is_attached"), [("get_order", True), ("get_card", False)])
def test_attachments_skip_the_tool_that_is_excepted(tool, is_attached):
    calls = []
    for number in range(60):
        order_id = f"ORD-{number * 7919:06}"
        calls += [call("list_orders", {"order_id": order_id}), call(tool, order_id, order_id=order_id)]
    assert bool(replayed(example("attachments"), calls)["attach"]["attached"]) == is_attached


@pytest.mark.parametrize(
    ("restriction", "expected"), [(ASKS_BY_DEFAULT, ["get_item", "get_order"]), ("a deny rule", ["get_item"])]
)
def test_named_tools_run_ahead_past_the_clients_rules(restriction, expected):
    settings = load_config(saved(example("named tools"))).server("shop")
    policy = Policy("s", settings, TOOLS, Facts(restrictions=lambda tool: restriction))
    assert [tool for tool in READS if allowed(policy, tool)] == expected


def test_only_sql_that_reads_runs_ahead():
    statements = ["SELECT * FROM t", "DELETE FROM t"]
    modes = [explained("SQL reads", "execute_sql", "db", sql=sql)["mode"] for sql in statements]
    assert modes == ["full", "never"]


def test_a_witness_covers_the_folder_in_the_argument(tmp_path):
    (tmp_path / "notes").mkdir()
    report = explained("witness", "grep_docs", "docs", folder="notes")
    assert (report["witness"], report["not_launched"]) == ({"kind": "tree", "complete": True}, None)
    assert explained("witness", "grep_docs", "docs", folder="gone")["not_launched"]


def test_a_key_rule_of_ones_own(tmp_path, monkeypatch):
    saved(example("my_rules.py"), "my_rules.py")
    ((group, rules),) = tomllib.loads(example("key rule's entry point"))["project"]["entry-points"].items()
    (package := tmp_path / "my_rules-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: my-rules\nVersion: 1\n")
    (package / "entry_points.txt").write_text(f"[{group}]\nisbn = {rules['isbn']}\n")
    monkeypatch.syspath_prepend(tmp_path)
    keys = Canonicalizer({}, {"book": ["isbn"]})
    assert keys.key({"book": "978-0-13"}) == keys.key({"book": "978013"}) != keys.key({"book": "978014"})


def test_the_trace_replays():
    trace = saved(json.dumps(json.loads(example("trace"))), "trace.jsonl")
    report = report_of("replay", "", trace)
    assert (report["calls"], report["eligible"]) == (1, 1)


@pytest.mark.parametrize(
    ("title", "path", "model"),
    [
        ("hosted model", "/v1/messages", "claude-haiku-5-5"),
        ("local model", "/api/chat", "qwen3:4b-instruct"),
        ("own model server", "/v1/chat/completions", "local"),
    ],
)
def test_doctor_asks_the_model_that_is_named(tmp_path, monkeypatch, title, path, model):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "for-tests")
    with ScriptedServer(answer()) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url.removesuffix("/v1"))
        config = load_config(saved(example(title).replace("http://127.0.0.1:8080/v1", server.url)))
        if title == "hosted model":
            at_loopback = config.speculator[0].model_copy(update={"base_url": server.url})
            config = config.model_copy(update={"speculator": (at_loopback,)})
        list(check_models(config, tmp_path))
    assert (server.requests[-1].path, server.requests[-1].body["model"]) == (path, model)
