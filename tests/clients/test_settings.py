"""Claude Code's settings, hooks and plugins: what stops a guess, compared with what the real client does."""

import json
import shlex
import sys

import pytest

from mcp_specproxy.checks.shell.classify import spellings
from mcp_specproxy.cli.doctor.hooks import check_hooks
from mcp_specproxy.clients import claude_paths
from mcp_specproxy.clients.catalog import Target
from mcp_specproxy.clients.servers import servers_in_use
from mcp_specproxy.config.root import Config
from mcp_specproxy.install.steps import Installation
from tests.clients.claude_code import SHOP, turn, write_json
from tests.clients.test_permissions import rules_of
from tests.support.programs import claude_code

ORDER = {"name": "get_order"}
SANDBOX_ON = {"sandbox": {"enabled": True}}
SANDBOX_OFF = {"sandbox": {"enabled": False}}
HOOKS_ON = {"disableAllHooks": False}
HOOKS_OFF = {"disableAllHooks": True}
PLUGIN_ON = {"enabledPlugins": {"p@m": True}}
PLUGIN_OFF = {"enabledPlugins": {"p@m": False}}
INSTALL = ("install", "--client", "claude-code", "--scope", "project", "--yes")


@pytest.fixture(autouse=True)
def managed_folder(user, monkeypatch):
    monkeypatch.setattr(claude_paths, "MANAGED", user.root / "managed")


def file_of(user, source):
    return {
        "user": user.claude / "settings.json",
        "project": user.project / ".claude/settings.json",
        "local": user.project / ".claude/settings.local.json",
        "managed": user.root / "managed/managed-settings.json",
        "drop-in": user.root / "managed/managed-settings.d/a.json",
        "managed servers": user.root / "managed/managed-mcp.json",
        "remote": user.claude / "remote-settings.json",
    }[source]


def configure(user, settings):
    """Add settings to the files, by source. Returns the flags that give those of the source `flag`."""
    for source in settings.keys() - {"flag"}:
        path = file_of(user, source)
        write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | settings[source])
    return ["--settings", json.dumps(settings["flag"])] if "flag" in settings else []


def noting(user, name, **fields):
    """A hook that leaves a file of this name."""
    return {"type": "command", "command": shlex.join(["touch", str(user.root / f"ran {name}")]), **fields}


def has_run(user, name):
    return (user.root / f"ran {name}").exists()


def guard(*hooks, matcher="Bash"):
    return {"hooks": {"PreToolUse": [{"matcher": matcher, "hooks": list(hooks)}]}}


def stops(rules, command="pytest -q", **variables):
    return rules.command_restriction(spellings(command.split()), variables, is_listed=False)


@pytest.mark.integration
def test_a_hooks_condition_stops_exactly_the_calls_on_which_the_real_client_runs_it(user):
    conditions = [
        *("Bash(git commit *)", "Bash(git:*)", "Bash(py:*)", "Bash(pytest)", "Bash(PYTEST *)", "Edit(*.py)"),
        *("", "Bash", "Bash(*)", "Bash(pytest *)", "Bash(pytest:*)", "Bash(py*)", "Bash(* -q)"),
        *("Bash(CI=1 *)", "Bash(CI=2 *)", "Bash(git *)|Bash(pytest *)", "command matches 'pytest'"),
        *("mcp__shop__get_order", "mcp__shop__get_order(*)", "mcp__shop__get_invoice"),
    ]
    hooks = [noting(user, number, **{"if": condition}) for number, condition in enumerate(conditions)]
    configure(user, {"user": guard(*hooks, matcher="*")})
    shop = {"mcpServers": {"shop": {"command": sys.executable, "args": [str(SHOP), str(user.root / "log")]}}}
    turns = [
        turn("Bash", {"command": "cd . && CI=1 pytest -q 2>&1 | tail -3"}),
        turn("mcp__shop__get_order", {"order_id": "x"}),
    ]
    user.session("hi", turns, "--mcp-config", json.dumps(shop))

    def is_stopped(hook):
        configure(user, {"user": guard(hook, matcher="*")})
        rules = rules_of(user, "--allowedTools", "mcp__shop")
        return bool(stops(rules, CI="1") or rules.restriction("shop", ORDER))

    ran = [condition for number, condition in enumerate(conditions) if has_run(user, number)]
    assert [hook["if"] for hook in hooks if is_stopped(hook)] == ran
    assert len(ran) == 10


def test_a_condition_for_one_kind_of_tool_leaves_the_other_alone(user):
    configure(user, {"user": guard(noting(user, "a", **{"if": "Bash(*)"}), matcher="*")})
    assert rules_of(user, "--allowedTools", "mcp__shop").restriction_or_hook("shop", ORDER) is None
    configure(user, {"user": guard(noting(user, "a", **{"if": "mcp__shop__get_order"}), matcher="*")})
    assert stops(rules_of(user)) is None


@pytest.mark.integration
def test_a_hook_in_the_background_cannot_refuse(user):
    configure(user, {"user": guard({"type": "command", "command": "exit 2", "async": True})})
    assert user.session("hi", [turn("Bash", {"command": "echo ran"})]).texts == ["ran"]
    assert stops(rules_of(user)) is None


@pytest.mark.integration
@pytest.mark.parametrize(
    ("settings", "flags", "runs"),
    [
        ({"project": HOOKS_OFF}, [], False),
        ({"user": HOOKS_OFF, "project": HOOKS_ON}, [], False),
        ({"user": HOOKS_OFF, "local": HOOKS_ON}, [], True),
        ({"local": HOOKS_OFF, "flag": HOOKS_ON}, [], True),
        ({"local": HOOKS_OFF | {"sandbox": False}}, [], True),
        ({"user": {"env": {"CLAUDE_CODE_SIMPLE": "1"}}}, [], False),
        ({"project": {"env": {"CLAUDE_CODE_SIMPLE": "1"}, "allowManagedHooksOnly": True}}, [], True),
        ({}, ["--setting-sources", "project,local"], False),
    ],
)
def test_the_users_hook_stops_a_check_only_where_the_real_client_runs_it(user, settings, flags, runs):
    configure(user, {"user": guard(noting(user, "guard"))})
    flags = [*flags, *configure(user, settings)]
    user.session("hi", [turn("Bash", {"command": "echo"})], *flags)
    assert (has_run(user, "guard"), bool(stops(rules_of(user, *flags)))) == (runs, runs)


@pytest.mark.parametrize(
    ("owner", "settings", "holds"),
    [
        ("managed", {"user": HOOKS_OFF}, True),
        ("managed", {"managed": {"allowManagedHooksOnly": True}}, True),
        ("managed", {"managed": HOOKS_OFF, "flag": HOOKS_ON}, False),
        ("user", {"managed": {"allowManagedHooksOnly": True}}, False),
        ("user", {"managed": {"strictPluginOnlyCustomization": ["hooks"]}}, False),
        ("user", {"managed": {"strictPluginOnlyCustomization": ["skills"]}}, True),
        ("user", {"local": HOOKS_OFF, "managed": HOOKS_ON}, True),
        ("user", {"managed": HOOKS_OFF, "drop-in": HOOKS_ON}, True),
        ("user", {"remote": HOOKS_OFF}, True),
        ("user", {"managed": HOOKS_OFF, "remote": {"model": "a"}}, True),
    ],
)
def test_an_administrator_decides_whose_hooks_run_and_doubt_keeps_the_guard(user, owner, settings, holds):
    configure(user, {owner: guard(noting(user, "guard"))})
    assert bool(stops(rules_of(user, *configure(user, settings)))) is holds


@pytest.mark.parametrize(
    ("settings", "is_on"),
    [
        ({"user": SANDBOX_ON, "project": SANDBOX_OFF}, False),
        ({"user": SANDBOX_OFF, "project": SANDBOX_ON}, True),
        ({"project": SANDBOX_ON, "local": SANDBOX_OFF}, False),
        ({"local": SANDBOX_ON, "flag": SANDBOX_OFF}, False),
        ({"flag": SANDBOX_OFF, "managed": SANDBOX_ON}, True),
        ({"local": SANDBOX_ON, "managed": SANDBOX_OFF}, False),
        ({"user": SANDBOX_ON, "local": {"sandbox": {"excludedCommands": ["git"]}}}, True),
        ({"user": SANDBOX_ON, "local": SANDBOX_OFF | {"permissions": []}}, True),
    ],
)
def test_the_settings_of_most_authority_decide_whether_the_sandbox_is_on(user, settings, is_on):
    assert bool(stops(rules_of(user, *configure(user, settings)))) is is_on


def test_an_untrusted_project_can_switch_permission_prompts_back_on(user):
    configure(user, {"user": {"permissions": {"defaultMode": "bypassPermissions"}}})
    assert rules_of(user).restriction("shop", ORDER) is None
    configure(user, {"project": {"permissions": {"defaultMode": "default"}}})
    assert rules_of(user).restriction("shop", ORDER)


@pytest.mark.integration
def test_a_plugins_hooks_are_found_wherever_the_real_client_finds_them(user, monkeypatch):
    market = user.root / "market"

    def hooks_for(name):
        return guard(noting(user, name, **{"if": f"Bash({name})"}))

    def add_plugin(folder, **manifest):
        write_json(folder / ".claude-plugin/plugin.json", {"name": folder.name, **manifest})
        write_json(folder / ("own.json" if manifest else "hooks/hooks.json"), hooks_for(folder.name))

    add_plugin(market / "usual")
    add_plugin(market / "disabled")
    add_plugin(market / "named", hooks="./own.json")
    add_plugin(market / "listed", hooks=["./own.json", hooks_for("inline")["hooks"]])
    add_plugin(market / "unnamed", version="1.0.0")
    (market / "entry").mkdir()
    entries = [{"name": folder.name, "source": f"./{folder.name}"} for folder in market.iterdir()]
    next(entry for entry in entries if entry["name"] == "entry").update(hooks_for("entry"), strict=False)
    catalog = {"name": "m", "owner": {"name": "a"}, "plugins": entries}
    write_json(market / ".claude-plugin/marketplace.json", catalog)
    assert user.offline([claude_code(), "plugin", "marketplace", "add", market]).returncode == 0
    for folder in ("given/child", "variable"):
        add_plugin(user.root / folder)
    for name in ("skill", "unwanted"):
        add_plugin(user.claude / "skills" / name)
    user.environ["CLAUDE_CODE_PLUGIN_DIRS"] = str(user.root / "variable")
    monkeypatch.setenv("CLAUDE_CODE_PLUGIN_DIRS", str(user.root / "variable"))
    enabled = {f"{entry['name']}@m": True for entry in entries}
    switched_off = {"disabled@m": False, "unwanted@skills-dir": False}
    configure(user, {"user": {"enabledPlugins": enabled}, "project": {"enabledPlugins": switched_off}})
    loaded = ["usual", "named", "listed", "inline", "entry", "child", "variable", "skill"]
    names = [*loaded, "disabled", "unnamed", "unwanted"]
    flags = ["--plugin-dir", str(user.root / "given")]

    user.session("hi", [turn("Bash", {"command": "; ".join(names)})], *flags)

    rules = rules_of(user, *flags)
    assert [name for name in names if has_run(user, name)] == loaded
    assert [name for name in names if stops(rules, name)] == loaded


@pytest.mark.integration
@pytest.mark.parametrize("is_in_a_file", [True, False])
def test_the_hooks_of_the_agent_that_the_session_runs_as_hold(user, is_in_a_file):
    agent = {"description": "Takes care", "prompt": "Take care", **guard(noting(user, "guard"))}
    flags = []
    if is_in_a_file:
        (user.claude / "agents").mkdir()
        (user.claude / "agents/a.md").write_text(
            f"---\n{json.dumps(agent | {'name': 'careful'})}\n---\nHello"
        )
    else:
        flags = ["--agents", json.dumps({"careful": agent})]
    assert stops(rules_of(user, *flags)) is None
    configure(user, {"local": {"agent": "careful"}})
    user.session("hi", [turn("Bash", {"command": "echo"})], *flags)
    assert has_run(user, "guard") and stops(rules_of(user, *flags))


def install_plugin(user, hooks):
    write_json(user.root / "plugin/hooks/hooks.json", hooks)
    installed = {"plugins": {"p@m": [{"installPath": str(user.root / "plugin")}]}}
    write_json(user.claude / "plugins/installed_plugins.json", installed)


@pytest.mark.parametrize(
    ("settings", "holds"),
    [
        ({"user": PLUGIN_ON, "project": PLUGIN_OFF, "local": PLUGIN_ON}, True),
        ({"user": PLUGIN_ON | HOOKS_OFF}, False),
        ({"managed": PLUGIN_ON, "local": PLUGIN_OFF | HOOKS_OFF}, True),
        ({"user": PLUGIN_ON, "managed": {"strictPluginOnlyCustomization": True}}, True),
    ],
)
def test_a_plugins_hook_holds_while_the_plugin_and_its_hooks_are_on(user, settings, holds):
    install_plugin(user, guard(noting(user, "guard")))
    assert bool(stops(rules_of(user, *configure(user, settings)))) is holds


def test_a_hook_that_a_plugin_gains_holds_for_the_rest_of_the_session(user):
    install_plugin(user, {})
    rules = rules_of(user, *configure(user, {"user": PLUGIN_ON}))
    assert stops(rules) is None
    write_json(user.root / "plugin/hooks/hooks.json", guard(noting(user, "guard")))
    assert stops(rules)
    configure(user, {"local": PLUGIN_OFF})
    assert stops(rules)


@pytest.mark.parametrize("flag", ["--plugin-dir=a.zip", "--plugin-url=a.zip", "--plugin-dir=../plugin"])
def test_a_plugin_whose_hooks_cannot_be_read_might_refuse_anything(user, flag):
    install_plugin(user, {"modules": ["./register.ts"]})
    assert "might refuse" in stops(rules_of(user, flag))


def warnings_about_hooks(user):
    """What `install --checks` prints, and the details of doctor's findings that are not well."""
    said = user.specproxy(*INSTALL, "--checks").stdout
    servers = servers_in_use(target := Target.here("claude-code", "project"))
    findings = check_hooks(target, servers, Config())
    return said, [finding.detail for finding in findings if finding.status != "ok"]


@pytest.fixture
def no_sandbox_probe(monkeypatch):
    monkeypatch.setattr(Installation, "_sandbox_notes", lambda *_, **__: [])


BY_NAME = [{"serverName": "specproxy"}]


@pytest.mark.usefixtures("no_sandbox_probe")
@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"user": HOOKS_OFF, "project": HOOKS_ON}, "disableAllHooks"),
        ({"user": HOOKS_OFF, "local": HOOKS_ON}, None),
        ({"managed": {"allowManagedHooksOnly": True}}, "allowManagedHooksOnly"),
        ({"managed": {"strictPluginOnlyCustomization": ["hooks"]}}, "strictPluginOnlyCustomization"),
        ({"managed": {"strictPluginOnlyCustomization": ["mcp"]}}, "strictPluginOnlyCustomization"),
        ({"user": {"env": {"CLAUDE_CODE_SAFE_MODE": "1"}}}, "CLAUDE_CODE_SAFE_MODE"),
        ({"local": {"sandbox": False}}, "`sandbox` has a value of the wrong type"),
        ({"local": {"hooks": {"PreToolUse": [{"matcher": "Edit", "command": "a"}]}}}, "lacks `hooks`"),
        ({"project": {"sandbox": False}}, None),
        ({"user": {"deniedMcpServers": BY_NAME}}, "deniedMcpServers"),
        ({"managed": {"allowedMcpServers": []}}, "allowedMcpServers"),
        ({"managed": {"allowedMcpServers": []}, "user": {"allowedMcpServers": BY_NAME}}, None),
        ({"user": {"allowedMcpServers": [*BY_NAME, {"serverCommand": ["a"]}]}}, "allowedMcpServers"),
        ({"managed servers": {"mcpServers": {}}}, "managed-mcp.json"),
    ],
)
def test_install_and_doctor_name_what_keeps_our_hooks_from_running(user, settings, cause):
    configure(user, settings)
    said, warnings = warnings_about_hooks(user)
    if cause:
        assert cause in said and "is answered ahead" not in said
        assert [cause in warning for warning in warnings] == [True, True]
    else:
        assert ("will not run" in said, warnings) == (False, [])


@pytest.mark.usefixtures("no_sandbox_probe")
def test_our_server_may_have_been_disabled_in_the_client(user):
    project = {str(user.project): {"disabledMcpServers": ["specproxy"]}}
    write_json(user.claude / ".claude.json", {"projects": project})
    said, warnings = warnings_about_hooks(user)
    assert "/mcp" in said and "disabledMcpServers" in warnings[0]


@pytest.mark.integration
def test_the_real_client_drops_our_hooks_with_a_file_that_has_a_comment_and_install_says_so(user):
    (path := file_of(user, "local")).parent.mkdir()
    path.write_text("// mine\n{}")
    assert "it has a comment" in user.specproxy(*INSTALL, "--hooks").stdout
    assert "specproxy_observe" in path.read_text()
    assert user.session("hi", [], "--strict-mcp-config").hooks == []
