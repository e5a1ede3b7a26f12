"""Which profile `replay` and `learn` apply to a recording whose tools match no fingerprint."""

import json
import subprocess
import sys

import pytest

from mcp_specproxy.config.root import Config
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.replay.timeline import Subject
from tests.policy.building import allowed, policy_of

NOTION = ["API-retrieve-a-page", "API-get-block-children"]


def listed(names, **fields):
    return [{"name": name, "inputSchema": {"type": "object"}, **fields} for name in names]


@pytest.mark.parametrize(
    ("server", "entry", "tools", "profile"),
    [
        ("notion", {}, NOTION, "notion"),
        ("Notion-work", {}, NOTION, "notion"),
        ("wiki", {"command": "npx", "args": ["@notionhq/notion-mcp-server"]}, NOTION, "notion"),
        ("code", {"url": "https://api.githubcopilot.com/mcp/"}, ["get_me"], "github"),
        ("github", {}, ["get_me"], "github"),
        ("postgres", {}, ["list_schemas"], "postgres"),
        ("postgres", {}, ["query"], "postgres-reference"),
        ("server", {}, NOTION, None),
        ("notion", {"profile": False}, NOTION, None),
        ("notion", {}, ["another_servers_tool"], None),
        ("code", {"command": "/home/me/github/tracker"}, ["get_me"], None),
    ],
)
def test_a_recorded_server_gets_the_profile_that_its_names_suggest(server, entry, tools, profile):
    subject = Subject.of(server, Config(servers={server: entry}), {server: listed(tools)})
    assert subject.profile == subject.attaching().profile == profile


def test_a_live_server_of_another_release_gets_the_rules_but_no_mode():
    unhinted = policy_of(tools=listed(NOTION), facts=Facts("Notion API"))
    hinted = policy_of(tools=listed(NOTION, annotations={"readOnlyHint": True}), facts=Facts("Notion API"))
    assert {rule.call for rule in hinted.settings.rules} == set(NOTION) & {
        rule.call for rule in hinted.sources.profile.rules
    }
    assert allowed(hinted, "API-get-block-children", block_id="a").decision.comparisons == 2
    assert allowed(unhinted, "API-get-block-children", block_id="a") is None


@pytest.fixture
def run(tmp_path):
    page = {"content": [{"type": "text", "text": json.dumps({"object": "page", "id": "a"})}]}
    events = [
        {"type": "call", "tool": NOTION[0], "arguments": {"page_id": "a"}, "result": page},
        {"type": "call", "tool": NOTION[1], "arguments": {"block_id": "a"}, "result": {"content": []}},
    ]
    (tmp_path / "trace.jsonl").write_text(json.dumps({"id": "1", "events": events}))
    (tmp_path / "tools.json").write_text(json.dumps({"tools": listed(NOTION)}))

    def run(command, *flags):
        words = [sys.executable, "-m", "mcp_specproxy", command, "trace.jsonl", "--tools", "tools.json"]
        words += ["--state-dir", "state", *flags]
        return subprocess.run(words, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    return run


@pytest.mark.parametrize(("server", "profile", "hits"), [("notion", "notion", 1), ("server", None, 0)])
def test_replay_hits_by_the_named_profiles_rules(run, server, profile, hits):
    report = json.loads(run("replay", "--name", server, "--json"))
    assert (report["profile"], report["hits"]) == (profile, hits)


@pytest.mark.parametrize("command", ["replay", "learn"])
def test_the_output_names_the_profile(run, command):
    assert "The notion profile was applied by name" in run(command, "--name", "notion")
