"""The real Codex with the hooks that `install` adds."""

import json
import sys

import pytest
import tomlkit

from mcp_specproxy.clients.hooks import context_of
from tests.clients.claude_code import SHOP, turn
from tests.clients.test_codex import MODEL, configure
from tests.support.programs import codex

# Codex spells this name `my_shop` in its tools' names.
NOTE_AFTER_ORDER = """\
servers:
  my-shop:
    min_duration: 0
    sees_agent: true  # so that only the hook can show the write
    tools: {read.note: full}
    rules: [{after: get_order, call: read.note, arguments: {name: note.txt}, probability: 1}]
"""
# Asks Codex for its hooks, as its own /hooks screen does.
LIST_HOOKS = """\
import json, subprocess, sys
with subprocess.Popen([sys.argv[1], "app-server"], stdin=-1, stdout=-1, text=True) as server:
    client = {"clientInfo": {"name": "test", "version": "1"}}
    for number, (method, params) in enumerate([("initialize", client), ("hooks/list", {})]):
        print(json.dumps({"id": number, "method": method, "params": params}), file=server.stdin, flush=True)
        reply = next(reply for reply in map(json.loads, server.stdout) if reply.get("id") == number)
    print(json.dumps(reply["result"]["data"][0]))
"""
PATCH = "*** Begin Patch\n*** Add File: note.txt\n+the new note\n*** End Patch"
TOOL_S = 0.2
MOST_SESSIONS = 6


class Shop:
    """Codex with one wrapped server, and what has reached that."""

    def __init__(self, user, scope="user"):
        self.user = user
        self.log = user.root / "shop.log"
        self.log.touch()
        self.flags = ["--client", "codex", "--scope", scope, "--yes"]
        entry = {"command": sys.executable, "args": [str(SHOP), str(self.log), str(TOOL_S)], "required": True}
        self.config = configure(user, **{"my-shop": entry})
        if scope == "project":
            (user.project / ".codex").mkdir()
            self.config.rename(user.project / ".codex/config.toml")
            self.config.write_text(
                tomlkit.dumps({"projects": {str(user.project): {"trust_level": "trusted"}}})
            )
        self.said = user.specproxy("install", *self.flags).stdout

    def trust_hooks(self):
        """Record what Codex records when the user trusts the hooks."""
        done = self.user.offline([sys.executable, "-c", LIST_HOOKS, codex()])
        assert done.returncode == 0, done.stderr
        listed = json.loads(done.stdout)
        assert (len(listed["hooks"]), listed["warnings"]) == (3, [])
        state = {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in listed["hooks"]}
        self.config.write_text(self.config.read_text() + tomlkit.dumps({"hooks": {"state": state}}))

    def session(self, prompt, turns):
        """Returns what the model was last sent."""
        command = [codex(), *MODEL, "exec", "--skip-git-repo-check", "--json", "--yolo", prompt]
        return self.user.scripted(command, turns).requests[-1]

    def arrivals(self, tool, value):
        """For each call of the tool with this argument, whether it was the client's own."""
        calls = [call for call in map(json.loads, self.log.read_text().splitlines()) if call["name"] == tool]
        return ["itemId" in call["_meta"] for call in calls if value in call["arguments"].values()]

    def hooks_finding(self):
        findings = self.user.report("doctor", "--client", "codex")["findings"]
        assert [finding for finding in findings if finding["status"] == "problem"] == []
        return next(finding for finding in findings if finding["part"] == "hooks in codex")


@pytest.mark.integration
@pytest.mark.parametrize(
    ("scope", "command"),
    [
        ("user", "printf 'the new note' > note.txt; exit 1"),
        ("project", f"apply_patch <<'EOF'\n{PATCH}\nEOF"),
    ],
    ids=["shell", "apply_patch"],
)
def test_a_write_in_the_shell_between_a_guess_and_its_read_is_seen(user, scope, command):
    shop = Shop(user, scope)
    shop.trust_hooks()
    user.config.write_text(NOTE_AFTER_ORDER)
    (user.project / "note.txt").write_text("the old note")
    turns = [
        turn("mcp__my_shop.get_order", {"order_id": "A-1234"}),
        turn("functions.exec_command", {"cmd": command}, until=[str(shop.log), "note.txt"], think_s=TOOL_S),
        turn("mcp__my_shop.read_note", {"name": "note.txt"}),
    ]

    request = shop.session("Update the note", turns)

    assert shop.arrivals("read.note", "note.txt")[0] is False
    assert "the new note" in json.dumps(request["input"][-1])
    assert "specproxy" not in json.dumps(request).replace(str(user.root), "")


@pytest.mark.integration
def test_a_prompt_leads_to_a_hit_once_a_call_has_shown_what_a_guess_must_carry(user):
    shop = Shop(user)
    shop.trust_hooks()
    user.config.write_text("servers: {my-shop: {sees_agent: true, tools: {get_order: full}}}")

    for number in range(MOST_SESSIONS):
        order = f"B-{5000 + 371 * number}"
        # The first two sessions only teach the habit.
        thinking = {"until": [str(shop.log), order]} if number >= 2 else {}
        turns = [
            turn("mcp__my_shop.get_card", {"order_id": "none"}, think_s=1),
            turn("mcp__my_shop.get_order", {"order_id": order}, think_s=TOOL_S, **thinking),
        ]
        request = shop.session(f"Where is my order {order}?", turns)
        assert f"INV-{order[-4:]}" in json.dumps(request["input"][-1])
        if shop.arrivals("get_order", order) == [False]:
            break

    assert shop.arrivals("get_order", order) == [False]
    metas = [json.loads(line)["_meta"] for line in shop.log.read_text().splitlines()]
    assert all(meta["x-codex-turn-metadata"]["model"] == "m" for meta in metas)


@pytest.mark.integration
def test_install_and_doctor_say_what_codex_needs_before_it_runs_the_hooks(user):
    shop = Shop(user)
    assert "/hooks" in shop.said and "/hooks" in shop.hooks_finding()["fix"]
    shop.trust_hooks()
    assert shop.hooks_finding()["status"] == "ok"
    shop.config.write_text(shop.config.read_text() + "[features]\nhooks = false\n")
    assert "switched off" in shop.hooks_finding()["detail"]


@pytest.mark.parametrize(("client", "is_wrapped"), [({"client": "codex"}, True), ({}, False)])
def test_only_codex_spells_a_servers_hyphen_as_an_underscore(client, is_wrapped):
    report = {"event": "PostToolUse", "tool": "mcp__my_shop__get_order", **client}
    assert (context_of(report, 0, ["my-shop"]) is None) is is_wrapped
