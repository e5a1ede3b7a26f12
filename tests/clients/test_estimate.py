import json
import os

import pytest

from mcp_specproxy.config.root import StatisticsSettings
from mcp_specproxy.store.database import opened_store
from mcp_specproxy.store.entries import HIT, Entry
from mcp_specproxy.store.ledger import write_entries
from tests.clients.claude_code import write_json
from tests.clients.transcript import TranscriptWriter

SESSIONS = 14


def write_sessions(user, *, journal):
    for number in range(SESSIONS):
        writer = TranscriptWriter(start=1000 * number)
        order, invoice = f"A-{7919 * (number + 1)}", f"INV-{104729 * (number + 1)}"
        writer.prompt(f"Where is my order {order}?")
        writer.call("mcp__shop__get_order", {"order_id": order}, json.dumps({"invoice_id": invoice}))
        writer.call("mcp__shop__get_invoice", {"invoice_id": invoice}, "paid")
        writer.call("mcp__quick__look", {"at": order}, tool_s=0.004)
        refund = writer.use("mcp__shop__refund", {"order_id": order}, 2)
        if journal:
            writer.row("call-started", toolUseId=refund)
        writer.result(refund, "done", 3)
        # File names are not in order of time.
        writer.save(user.claude / "projects" / "my-project" / f"{number * 5 % SESSIONS}.jsonl")


def test_each_server_gets_its_figures_and_a_verdict_and_nothing_is_stored(user):
    write_sessions(user, journal=True)

    servers = user.report("estimate")["servers"]

    shop = servers["shop"]
    assert (shop["calls"], shop["eligible"], shop["waited_s"]) == (3 * SESSIONS, 2 * SESSIONS, 5 * SESSIONS)
    assert shop["perfect_s"] == pytest.approx(2 * SESSIONS)
    assert shop["perfect_s"] / 2 < shop["saved_s"] < shop["perfect_s"]
    assert shop["wasted_s"] > 0
    assert [(tool["tool"], tool["waited_s"]) for tool in shop["held_back"]] == [("refund", 3 * SESSIONS)]
    assert (shop["verdict"], servers["quick"]["verdict"]) == ("worth wrapping", "not worth wrapping")
    assert user.specproxy("estimate").stdout.endswith("--name-tools --server shop\n")
    assert not user.state.exists()


def test_a_tool_counts_as_a_read_by_config_or_tool_list_and_never_by_its_name(user):
    write_sessions(user, journal=False)
    shop = user.report("estimate")["servers"]["shop"]
    assert (shop["saved_s"], shop["verdict"]) == (0, "depends on which tools are read-only")
    assert shop["saved_if_reads_s"] > 0

    listed = [{"name": name, "annotations": {"readOnlyHint": True}} for name in ("get_order", "get_invoice")]
    write_json(user.root / "tools.json", {"tools": listed})
    by_list = user.report("estimate", "--tools", f"shop={user.root / 'tools.json'}")
    user.config.write_text("servers: {shop: {tools: {'get_*': full}}}")
    by_config = user.report("estimate")

    assert by_list["eligible"] == by_config["eligible"] == 2 * SESSIONS
    assert by_config["servers"]["shop"]["verdict"] == "worth wrapping"


def test_a_server_whose_every_call_waited_for_permission_is_not_called_worthless(user):
    writer = TranscriptWriter()
    writer.call("mcp__shop__get", {}, tool_s=9, permissionDecision={"source": "user_temporary"})
    shop = user.report("estimate", writer.save(user.root / "a.jsonl"))["servers"]["shop"]
    assert (shop["waited_s"], shop["untimed"]) == (0, 1)
    assert shop["verdict"].startswith("not timed")


def test_a_known_server_is_recognised_by_its_command(user):
    write_json(
        user.project / ".mcp.json", {"mcpServers": {"my.vcs": {"command": "uvx", "args": ["mcp-server-git"]}}}
    )
    writer = TranscriptWriter()
    for tool in ("git_status", "git_commit"):
        writer.call(f"mcp__my_vcs__{tool}", {"repo_path": "."})
    report = user.report("estimate", writer.save(user.root / "one session.jsonl"))
    assert report["servers"]["my.vcs"]["eligible"] == 1


def test_a_test_command_gains_only_the_time_between_an_edit_and_its_run(user):
    writer = TranscriptWriter()
    for _ in range(6):
        writer.call("Edit", {"file_path": "a.py"}, tool_s=0.01)
        writer.call("Bash", {"command": "cd app && pytest -q 2>&1 | tail -5"}, think_s=3.3, tool_s=10)
    writer.call("Bash", {"command": "git push"}, tool_s=4)
    writer.row("a-new-kind")
    path = writer.save(user.root / "a.jsonl")

    report = user.report("estimate", path)

    (tests,) = report["shell"]
    assert (tests["command"], tests["runs"], tests["hits"]) == ("pytest -q", 6, 4)
    assert tests["saved_s"] == pytest.approx(4 * (3.3 - 0.6 - 0.05 * 10) - 6 * 0.05, abs=0.01)
    assert report["built_in"]["Bash"] == {"calls": 7, "waited_s": 64}
    assert "Skipped: 1 unknown rows" in user.specproxy("estimate", path).stdout


def test_a_session_with_hits_reads_as_it_would_have_gone_without_the_proxy(user):
    hits = []

    def session(hidden_s):
        writer = TranscriptWriter()

        def call(name, arguments, **about):
            writer.call(name, arguments, think_s=3.3, tool_s=10 - hidden_s)
            times = writer.clock - 10 + hidden_s + 0.02, writer.clock - 0.02
            hits.append(Entry("", "s", "any", False, "call", *times, outcome=HIT, hidden_s=hidden_s, **about))

        for _ in range(6):
            writer.call("Edit", {"file_path": "a.py"}, tool_s=0.01)
            call("Bash", {"command": "pytest -q"}, command="`pytest -q` in /work")
            call("mcp__shop__get_order", {}, tool="get.order")
        return writer.save(user.root / "a.jsonl")

    plain = user.report("estimate", session(hidden_s=0))
    hits.clear()
    path = session(hidden_s=9.75)
    with opened_store(user.state) as database:
        write_entries(database, hits, StatisticsSettings())
    proxied = user.report("estimate", path)
    assert proxied["servers"]["shop"]["waited_s"] == pytest.approx(60)
    assert proxied["checks"] == pytest.approx(plain["checks"], abs=0.01) and plain["checks"]["saved_s"] > 0


def test_a_quick_server_is_worth_wrapping_for_its_attachments_and_is_not_installed_twice(user):
    for number in range(3 * SESSIONS):
        writer = TranscriptWriter(start=1000 * number)
        invoice = f"INV-{104729 * (number + 1)}"
        writer.call("mcp__shop__get_order", {}, json.dumps({"invoice_id": invoice}), tool_s=0.02)
        writer.call("mcp__shop__get_invoice", {"invoice_id": invoice}, "paid", tool_s=0.02)
        writer.save(user.claude / "projects" / "p" / f"{number}.jsonl")
    user.config.write_text("servers: {shop: {tools: {'get_*': full}}}")
    assert user.report("estimate")["servers"]["shop"]["verdict"] == "worth wrapping with `attach: true`"
    printed = user.specproxy("estimate").stdout
    assert "--server shop" in printed and 'servers: {"shop": {"attach": true}}' in printed

    user.config.write_text("servers: {shop: {attach: true, tools: {'get_*': full}}}")
    wrapped = {"command": "specproxy", "args": ["wrap", "--name", "shop", "--", "shop"]}
    write_json(user.project / ".mcp.json", {"mcpServers": {"shop": wrapped}})
    assert "All that is worth having is installed" in user.specproxy("estimate").stdout


def test_only_the_latest_transcripts_are_read_unless_more_are_asked_for(user, monkeypatch):
    monkeypatch.setattr("mcp_specproxy.cli.estimate.USES_BY_DEFAULT", 1)
    for age, tool in enumerate(("Grep", "Read")):
        writer = TranscriptWriter()
        writer.call(tool, {})
        os.utime(writer.save(user.claude / "projects" / f"{9 - age}.jsonl"), (100 - age, 100 - age))
    latest = user.report("estimate")
    assert (list(latest["built_in"]), latest["older_files"]) == (["Grep"], 1)
    assert len(user.report("estimate", user.claude / "projects")["built_in"]) == 2


def test_the_lack_of_sessions_is_an_error_that_says_where_it_looked(user):
    assert str(user.claude / "projects") in user.specproxy("estimate").stderr
    writer = TranscriptWriter()
    writer.prompt("hi")
    os.utime(writer.save(user.claude / "projects" / "old.jsonl"), (0, 0))
    assert "no Claude Code session" in user.specproxy("estimate", "--days", "7").stderr
