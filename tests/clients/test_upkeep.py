"""`install`'s offers, `doctor`, `pause`, `resume` and `forget`."""

import json
import sqlite3
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from mcp_specproxy.state import pause_file
from mcp_specproxy.store.database import FILE_NAME, open_store
from mcp_specproxy.store.experience import Experience, exchange
from tests.clients.claude_code import SHOP, write_json
from tests.support.programs import program

CLIENT = ["--client", "claude-code", "--scope", "project"]


def add_servers(user, **more):
    shop = {"command": sys.executable, "args": [str(SHOP), "${SHOP_LOG:-shop.log}"]}
    write_json(user.project / ".mcp.json", {"mcpServers": {"shop": shop, **more}})


def findings(user):
    return {(finding["part"], finding["status"]): finding for finding in user.report("doctor")["findings"]}


def test_install_offers_to_name_the_reads_that_no_rule_of_the_users_restricts(user):
    add_servers(user)
    write_json(user.claude / "settings.json", {"permissions": {"deny": ["mcp__shop__get_invoice"]}})

    said = user.specproxy("install", *CLIENT, typed="y\nn\ny\ny\n").stdout

    assert "read-only tools: get_order, get_invoice, read.note, get_card" in said
    named = yaml.safe_load(user.config.read_text())["servers"]["shop"]["tools"]
    assert named == {"get_order": {}, "read.note": {}}
    assert not (user.project / ".claude").exists()
    assert not (user.project / "shop.log").exists()


def test_yes_alone_adds_the_hooks_but_names_no_tools(user):
    add_servers(user)
    said = user.specproxy("install", *CLIENT, "--yes").stdout
    assert "--name-tools" in said and not user.config.read_text()
    events = json.loads((user.project / ".claude/settings.local.json").read_text())["hooks"]
    assert events.keys() == {"UserPromptSubmit", "PostToolUse", "PostToolUseFailure", "Stop"}
    assert events["UserPromptSubmit"][0]["hooks"][0]["input"]["tools"] == "reported"


def test_hooks_are_added_once_and_follow_which_servers_are_wrapped(user):
    add_servers(user, other={"command": "other"})
    settings = user.project / ".claude" / "settings.local.json"
    write_json(settings, {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}]}})
    original = settings.read_bytes()
    extras = ["--yes", "--hooks", "--exec", "pytest *"]

    user.specproxy("install", *CLIENT, *extras)
    assert user.report("install", *CLIENT, *extras)["changes"] == []
    assert "mcp__other__" in settings.read_text() and sys.prefix not in settings.read_text()
    user.specproxy("uninstall", *CLIENT, "--yes", "--server", "other")
    assert "mcp__other__" not in settings.read_text() and "mcp__shop__" in settings.read_text()
    user.specproxy("uninstall", *CLIENT, "--yes")

    assert settings.read_bytes() == original
    assert not (user.claude / ".claude.json").exists()


@pytest.mark.parametrize(
    ("sandbox", "said"),
    [
        ("{backend: worktree, observe: false}", "To change that: remove `observe: false`"),
        ("{backend: landlock, observe: false}", "For now, nothing is run ahead in a sandbox"),
    ],
)
def test_install_says_what_keeps_commands_from_running_ahead(user, sandbox, said):
    user.config.write_text(f"defaults: {{sandbox: {sandbox}}}")
    notes = user.report("install", *CLIENT, "--exec", "pytest *")["notes"]
    assert any(said in note for note in notes), notes


def test_a_wrong_option_is_refused_before_anything_is_written(user):
    add_servers(user)
    before = (user.project / ".mcp.json").read_text()
    assert "needs a shell" in user.specproxy("install", *CLIENT, "--yes", "--exec", "a | b").stderr
    assert "lists no commands" in user.specproxy("install", *CLIENT, "--yes", "--exec").stderr
    assert (user.project / ".mcp.json").read_text() == before


def test_doctor_starts_each_wrapped_server_and_gives_each_problem_its_fix(user):
    add_servers(user, gone={"command": "no-such-server"}, secret={"command": "a", "args": ["${UNSET}"]})
    user.specproxy("install", *CLIENT, "--yes", "--hooks")
    (user.claude / ".claude.json").unlink()
    user.config.write_text("exec: {commands: pytest}\ndefaults: {sandbox: {backend: worktree}}")
    (user.state / FILE_NAME).write_text("not a database, but long enough to be read as one's header")
    user.specproxy("pause")

    found = findings(user)

    assert "4 of its 5 tools" in found["shop in claude-code", "ok"]["detail"]
    assert "--name-tools" in found["shop in claude-code", "warning"]["fix"]
    assert "install no-such-server" in found["gone in claude-code", "problem"]["fix"]
    assert "${UNSET}" in found["secret in claude-code", "warning"]["detail"]
    assert "--hooks" in found["hooks", "problem"]["fix"]
    assert "--exec" in found["hooks", "warning"]["fix"]
    assert "specproxy forget" in found["store", "problem"]["fix"]
    assert "specproxy resume" in found["speculation", "warning"]["fix"]
    assert "worktree" in found["sandbox", "warning"]["detail"]
    assert not (user.project / "shop.log").exists()


def test_doctor_passes_a_fresh_set_up_and_fails_a_wrong_config_with_its_line(user):
    assert user.specproxy("doctor").returncode == 0
    user.config.write_text("\nserver: {}")
    done = user.specproxy("doctor")
    assert done.returncode == 1
    assert "did you mean `servers`" in done.stdout


def test_doctor_starts_the_servers_that_only_the_config_describes(user):
    user.config.write_text(json.dumps({"servers": {"broken": {"command": "false"}}}))
    assert "exited with status 1" in findings(user)["broken", "problem"]["detail"]


def test_doctor_names_what_a_servers_policy_misspells(user, server):
    command, *args = server.command
    tools = {
        "gett": "never",
        "g*": {"keys": {"any": "case"}},
        "get": {"keys": {"ids": "case", "id.x": "case"}},
    }
    rules = [
        {"after": "lists", "call": "get", "take": {"id?": "text"}},
        {"after": "web/search", "call": "zzz"},
    ]
    entry = {"command": command, "args": args, "tools": tools, "rules": rules}
    user.config.write_text(
        json.dumps({"defaults": {"tools": {"elsewhere": "full"}}, "servers": {"s": entry}})
    )
    found = user.report("doctor")["findings"]
    assert [
        finding["detail"] for finding in found if (finding["part"], finding["status"]) == ("s", "warning")
    ] == [
        "`tools` names `gett`, but there is no such tool; did you mean `get`?",
        "`keys` names `ids`, but get has no such argument; did you mean `id`?",
        "`after` names `lists`, but there is no such tool; did you mean `list`?",
        "`call` names `zzz`, but there is no such tool",
    ]


@pytest.mark.integration
def test_doctor_does_not_advise_marking_reads_that_a_profile_rules_out(user):
    user.config.write_text(json.dumps({"servers": {"time": {"command": program("mcp-server-time")}}}))
    finding = findings(user)["time", "off"]
    assert "the time profile" in finding["detail"] and finding["fix"] is None


def test_doctor_reports_a_model_and_a_collector_that_refuse(user, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as refusing:
        threading.Thread(target=refusing.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{refusing.server_port}"
        user.config.write_text(f"speculator: {{provider: openai, base_url: '{address}/v1', model: m}}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", address)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "1")
        found = findings(user)
        refusing.shutdown()
    assert address in found["model", "problem"]["detail"]
    assert "OTEL_" in found["telemetry", "problem"]["fix"]


def test_an_installed_remote_server_still_gets_its_header(user, monkeypatch):
    heard = []

    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(self.headers["X-Key"])
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        remote = {
            "type": "http",
            "url": f"http://127.0.0.1:{server.server_port}",
            "headers": {"X-Key": "k ${KEY}"},
        }
        write_json(user.project / ".mcp.json", {"mcpServers": {"remote": remote}})
        monkeypatch.setenv("KEY", "$ecret")
        user.specproxy("install", *CLIENT, "--yes")
        found = findings(user)
        server.shutdown()
    assert set(heard) == {"k $ecret"}
    assert "specproxy login remote" in found["remote in claude-code", "problem"]["fix"]


def test_pause_and_resume_switch_the_file_that_proxies_watch(user):
    assert user.report("pause") == {"paused": True} and pause_file(user.state).exists()
    assert user.report("resume") == user.report("resume") == {"paused": False}
    assert not pause_file(user.state).exists()


def test_forget_erases_one_server_or_all_and_leaves_no_trace_in_the_file(user):
    database = open_store(user.state)
    for server in ("shop", "mail"):
        exchange(database, "", server, Experience(learned={f"private-{server}": 1}))
    database.dispose()
    store = user.state / FILE_NAME

    assert user.report("forget", "--name", "shop")["erased"]["experience"] == 1
    assert b"private-shop" not in store.read_bytes() and b"private-mail" in store.read_bytes()
    user.specproxy("forget")

    assert b"private-" not in store.read_bytes()
    with closing(sqlite3.connect(store)) as connection:
        assert connection.execute("SELECT * FROM alembic_version").fetchall()


def test_forget_removes_a_damaged_store(user):
    user.state.mkdir()
    (user.state / FILE_NAME).write_text("damaged " * 100)
    assert user.specproxy("forget").returncode == 0
    assert ("store", "ok") in findings(user)
