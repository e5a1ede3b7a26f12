import json
import subprocess
import sys

import pytest

from mcp_specproxy.clients.claude_code.consent import NEEDS_USER
from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_code.rules import PermissionRules
from mcp_specproxy.clients.claude_paths import ClaudePaths
from mcp_specproxy.clients.permissions import client_restrictions
from mcp_specproxy.policy.decision import ASKS_BY_DEFAULT
from tests.clients.claude_code import SHOP, turn, write_json
from tests.support.coarse_times import keep_whole_seconds, start_of_a_second

TOOLS = {
    "get_order": {"name": "get_order"},
    "get_invoice": {"name": "get_invoice"},
    "read_note": {"name": "read.note"},
    "get_card": {"name": "get_card", "_meta": {NEEDS_USER: True}},
}
USER, PROJECT, LOCAL = "~/settings.json", ".claude/settings.json", ".claude/settings.local.json"
SHOP_ = "mcp__my_shop"
CASES = {
    "allow one and a glob": (
        {USER: {"allow": [f"{SHOP_}__read_note"]}, LOCAL: {"allow": [f"{SHOP_}__get_o*", "mcp__*"]}},
        [],
        {"read.note", "get_order"},
    ),
    "deny and ask beat allow": (
        {USER: {"deny": [f"{SHOP_}__get_order"]}, PROJECT: {"ask": [f"{SHOP_}__read_note"]}},
        ["--allowedTools", SHOP_],
        {"get_invoice"},
    ),
    "an untrusted project grants nothing": ({PROJECT: {"allow": [SHOP_]}}, [], set()),
    "flags deny": (
        {USER: {"allow": [f"{SHOP_}__*"]}},
        ["--disallowed-tools", f"Bash(a b),{SHOP_}__get_invoice"],
        {"get_order", "read.note"},
    ),
}


def rules_of(user, *flags):
    return PermissionRules(ClaudePaths.find(user.environ, user.project), ClientFlags(flags))


@pytest.mark.integration
@pytest.mark.parametrize("case", CASES)
def test_a_tool_is_unrestricted_exactly_where_the_real_client_calls_it_without_asking(user, case):
    settings, flags, expected = CASES[case]
    for name, permissions in settings.items():
        write_json(user.project / name.replace("~", str(user.claude)), {"permissions": permissions})
    log = user.root / "shop.log"
    log.touch()
    (user.project / "x").touch()
    shop = {"mcpServers": {"my.shop": {"command": sys.executable, "args": [str(SHOP), str(log)]}}}
    turns = [turn(f"{SHOP_}__{name}", {"order_id": "x", "invoice_id": "x", "name": "x"}) for name in TOOLS]

    user.session("hi", turns, "--mcp-config", json.dumps(shop), "--permission-mode", "default", *flags)

    rules = rules_of(user, *flags)
    assert {json.loads(line)["name"] for line in log.read_text().splitlines()} == expected
    assert {tool["name"] for tool in TOOLS.values() if not rules.restriction("my.shop", tool)} == expected


def test_an_edit_of_the_settings_applies_to_the_next_guess(user):
    restriction = client_restrictions("claude-code", "shop", user.environ, user.project)
    assert restriction(TOOLS["get_order"]) == ASKS_BY_DEFAULT
    write_json(user.project / PROJECT, {"permissions": {"allow": ["mcp__shop"]}})
    user.trust_project()
    assert restriction(TOOLS["get_order"]) is None
    (user.project / LOCAL).write_bytes(
        b'\xef\xbb\xbf// no\r\n{"permissions": {"deny": ["mcp__shop__get_*",]}}'
    )
    assert "denies it" in restriction(TOOLS["get_order"])
    (user.project / LOCAL).write_text('{"permissions": {"de')
    assert "cannot be read" in restriction(TOOLS["get_order"])


def test_an_edit_that_keeps_the_files_size_and_times_applies_too(user, monkeypatch):
    restriction = client_restrictions("claude-code", "shop", user.environ, user.project)
    start_of_a_second()
    write_json(user.project / LOCAL, {"permissions": {"deny": ["mcp__shop__get_other"]}})
    keep_whole_seconds(monkeypatch, lambda: [user.project / LOCAL])
    assert restriction(TOOLS["get_order"]) == ASKS_BY_DEFAULT
    write_json(user.project / LOCAL, {"permissions": {"deny": ["mcp__shop__get_order"]}})
    assert "denies it" in restriction(TOOLS["get_order"])


def test_rules_apply_under_the_clients_name_for_the_server_whatever_the_proxy_is_called(user, monkeypatch):
    entry = {"command": "specproxy", "args": ["wrap", "--", "${SHOP:-shop-server}"]}
    write_json(user.project / ".mcp.json", {"mcpServers": {"shop": entry}})
    permissions = {"defaultMode": "bypassPermissions", "deny": ["mcp__shop__get_order"]}
    write_json(user.claude / "settings.json", {"permissions": permissions})
    monkeypatch.setattr(sys, "argv", ["/bin/specproxy", "wrap", "--", "shop-server"])
    restriction = client_restrictions("claude-code", "shop-server", user.environ, user.project)
    assert "denies it" in restriction(TOOLS["get_order"])
    assert restriction(TOOLS["get_invoice"]) is None


def test_a_cloned_project_cannot_switch_permission_prompts_off(user):
    write_json(
        user.project / LOCAL, {"permissions": {"allow": ["mcp__shop"], "defaultMode": "bypassPermissions"}}
    )
    for command in (["init", "-q"], ["add", "-f", LOCAL]):
        subprocess.run(["git", *command], check=True)
    assert rules_of(user).restriction("shop", TOOLS["get_order"]) == ASKS_BY_DEFAULT


@pytest.mark.integration
def test_a_worktree_has_the_local_rules_and_servers_of_its_main_checkout(user, monkeypatch):
    author = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    for command in (
        ["init"],
        [*author, "commit", "--allow-empty", "-m", "a"],
        ["worktree", "add", "../tree"],
    ):
        subprocess.run(["git", *command], check=True, capture_output=True)
    write_json(user.project / LOCAL, {"permissions": {"deny": ["mcp__shop"]}})
    user.project = user.root / "tree"
    monkeypatch.chdir(user.project)

    user.specproxy("install", "--client", "claude-code", "--scope", "project", "--yes", "--hooks")

    assert "denies it" in rules_of(user).restriction("shop", TOOLS["get_order"])
    assert {hook["outcome"] for hook in user.session("hi", []).hooks} == {"success"}


def test_a_hook_that_might_refuse_a_tool_restricts_it(user):
    write_json(
        user.project / PROJECT, {"hooks": {"PreToolUse": [{"matcher": "mcp__.*order"}, {"matcher": "Bash"}]}}
    )
    rules = rules_of(user, "--dangerously-skip-permissions")
    assert "PreToolUse hook" in rules.restriction("shop", TOOLS["get_order"])
    assert rules.restriction("shop", TOOLS["get_invoice"]) is None


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_plugins_hook_that_might_refuse_a_tool_restricts_it(user, is_installed):
    plugin = user.root / "plugin"
    write_json(plugin / "hooks/hooks.json", {"hooks": {"PreToolUse": [{"matcher": "mcp__shop__get_order"}]}})
    write_json(user.claude / "settings.json", {"enabledPlugins": {"p@m": True}})
    if is_installed:
        rules = rules_of(user, "--dangerously-skip-permissions")
        assert rules.restriction("shop", TOOLS["get_order"]) is None
        installed = {"plugins": {"p@m": [{"installPath": str(plugin)}]}}
        write_json(user.claude / "plugins/installed_plugins.json", installed)
    else:
        rules = rules_of(user, "--dangerously-skip-permissions", "--plugin-dir", "../plugin")
    assert "PreToolUse hook" in rules.restriction("shop", TOOLS["get_order"])
    assert rules.restriction("shop", TOOLS["get_invoice"]) is None


def test_other_clients_restrict_nothing(user):
    assert client_restrictions("cursor", "shop", user.environ, user.project)(TOOLS["get_order"]) is None
