import json
import socket

import pytest

from mcp_specproxy.cli import main
from mcp_specproxy.config.load import load_config
from mcp_specproxy.config.location import user_config
from mcp_specproxy.policy.policy import Policy
from tests.policy.building import decide
from tests.support.programs import program
from tests.support.scripted import TOOLS, Scripted

ODD = {
    "name": 'a: "b"\n#\U0001f600\x85*',
    "description": "x\nget: full\u2028y",
    "annotations": {"readOnlyHint": True},
}


def test_init_writes_a_config_that_loads_and_leaves_doubtful_tools_at_never(tmp_path):
    server, path = Scripted(tmp_path), tmp_path / "new" / "config.yaml"
    server.offer(tools := [*TOOLS, ODD])
    command = [*server.command, "${NOT_A_VARIABLE}", "no", "1.10"]
    assert main(["init", "--name", "s", "--output", str(path), "--", *command]) == 0
    settings = load_config(path).server("s")
    policy = Policy("s", settings, tools)
    assert settings.argv == command
    assert policy.eligible == {"list", "get", "echo", ODD["name"]}
    assert decide(policy, "get").comparisons == 2
    assert "clock: {mode: never, read_only: true}" in path.read_text()
    assert server.received("tools/call") == []


def test_init_keeps_an_existing_file(tmp_path, capsys):
    (path := tmp_path / "config.yaml").write_text("mine")
    assert main(["init", "-o", str(path), "--", *Scripted(tmp_path).command]) == 2
    assert "exists" in capsys.readouterr().err
    assert path.read_text() == "mine"


@pytest.mark.integration
def test_init_leaves_a_profiles_tools_to_the_profile(tmp_path, capsys):
    assert main(["init", "--json", "--name", "s", "--", program("mcp-server-filesystem"), str(tmp_path)]) == 0
    report = json.loads(capsys.readouterr().out)
    (path := tmp_path / "config.yaml").write_text(report["config"])
    assert report["profile"] == "filesystem"
    assert load_config(path).server("s").tools == {}


def test_init_says_why_it_cannot_reach_a_server(capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert main(["init", "--url", f"http://127.0.0.1:{deaf.getsockname()[1]}/mcp"]) == 2
    assert "connection" in capsys.readouterr().err


@pytest.fixture
def explain(tmp_path, capsys):
    (path := tmp_path / "config.yaml").write_text(
        "servers:\n  s:\n    tools:\n"
        "      get: {keys: {id: [whitespace, case]}}\n"
        "      set: {mode: full, when: {sql: {sql: read}}}\n"
    )

    def run(*words):
        status = main(["explain", "--config", str(path), *words])
        return getattr(capsys.readouterr(), "err" if status else "out")

    return run


def test_explain_shows_the_mode_its_rule_and_each_step_of_the_key(tmp_path, explain):
    report = json.loads(explain("get", '{"id": " A "}', "--json", "--", *Scripted(tmp_path).command))
    assert (report["mode"], report["reason"]) == ("full", "the server's readOnlyHint")
    steps = [(step["rule"], step["arguments"]["id"]) for step in report["steps"]]
    assert steps == [("schema", " A "), ("whitespace", "A"), ("case", "a")]
    assert report["key"] == 'get {"id":"a"}'


def test_explain_says_why_a_condition_fails_and_why_a_guess_would_not_be_launched(explain):
    assert "it calls nextval()" in explain("set", json.dumps({"sql": "SELECT nextval('s')"}))
    assert "a path to a secret file" in explain("set", json.dumps({"sql": "SELECT 1", "file": ".env"}))


@pytest.mark.parametrize("arguments", ["{id: 1}", "[]"])
def test_explain_refuses_arguments_that_are_no_json_object(explain, arguments):
    assert "ARGS" in explain("get", arguments)


def test_explain_needs_no_name_only_where_the_users_config_has_one_server(capsys):
    def explained(servers, *flags):
        user_config().parent.mkdir(parents=True, exist_ok=True)
        user_config().write_text(json.dumps({"servers": servers}))
        status = main(["explain", "get", "{}", *flags])
        return getattr(capsys.readouterr(), "err" if status else "out")

    shop = {"shop": {"tools": {"get": "full"}}}
    assert "get of shop" in explained(shop)
    assert "a server in the config: shop\n" in explained(shop, "--name", "shopp")
    assert "a server in the config: shop, wiki\n" in explained(shop | {"wiki": {}})


def test_explain_suggests_the_tool_that_was_meant(tmp_path, explain):
    assert "not in the tool list; did you mean `clock`?" in explain(
        "clok", "{}", "--", *Scripted(tmp_path).command
    )
