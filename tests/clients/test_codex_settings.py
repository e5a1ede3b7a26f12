"""The hooks of Codex's user that stop guesses, and the settings that keep ours from running."""

import json
import sys

import pytest
import tomlkit

from mcp_specproxy.clients import codex_config
from mcp_specproxy.clients.catalog import Target
from mcp_specproxy.clients.codex import CodexRules
from mcp_specproxy.install.hooks import obstacle_to_hooks
from tests.clients.claude_code import SHOP, turn, write_json
from tests.clients.test_codex import MODEL, configure
from tests.clients.test_settings import guard, has_run, noting
from tests.support.programs import codex

NOTE = {"name": "read.note", "annotations": {"readOnlyHint": True}}
GUARD = guard({"type": "command", "command": "exit 2"}, matcher="mcp__.*")
OWN = "home é/.codex/"
PROJECT = "my project/.codex/"
PLUGIN = OWN + "plugins/cache/m/p/1.0/"
HOOKS_ON = {"features": {"hooks": True}}
HOOKS_OFF = {"features": {"hooks": False}}
MANAGED_ONLY = {"allow_managed_hooks_only": True}


@pytest.fixture(autouse=True)
def system_folder(user, monkeypatch):
    monkeypatch.setattr(codex_config, "SYSTEM", user.root / "etc")


def write_files(user, files):
    for name, content in files.items():
        (path := user.root / name).parent.mkdir(parents=True, exist_ok=True)
        dumps = tomlkit.dumps if name.endswith(".toml") else json.dumps
        path.write_text(content if isinstance(content, str) else dumps(content))


def restriction(user, *flags):
    return CodexRules("my-shop", [], user.environ, [user.project], flags).restriction(NOTE)


@pytest.mark.integration
def test_a_hook_stops_a_guess_exactly_where_the_real_codex_runs_it(user):
    name = "mcp__my_shop__read_note"
    matchers = [
        "",
        "*",
        name,
        f"Bash|{name}",
        "read_.*",
        "Bash",
        "read_note",
        "mcp__my-shop__.*",
        name.upper(),
    ]
    # Codex knows no `if`.
    guards = [
        guard(noting(user, number, **{"if": "Bash(git *)"}), matcher=matcher)
        for number, matcher in enumerate(matchers)
    ]
    entry = {"command": sys.executable, "args": [str(SHOP), str(user.root / "log")], "required": True}
    hooks = configure(user, **{"my-shop": entry}).with_name("hooks.json")
    write_json(hooks, {"hooks": {"PreToolUse": [each["hooks"]["PreToolUse"][0] for each in guards]}})
    flags = ["--skip-git-repo-check", "--json", "--dangerously-bypass-hook-trust"]
    # Its analytics wait five seconds for the network.
    flags += ["-c", "analytics.enabled=false", "--disable", "plugins", "--disable", "shell_snapshot"]
    user.scripted(
        [codex(), *MODEL, "exec", *flags, "hi"], [turn("mcp__my_shop.read_note", {"name": SHOP.as_posix()})]
    )

    stopping = []
    for matcher, settings in zip(matchers, guards, strict=True):
        write_json(hooks, settings)
        if restriction(user):
            stopping.append(matcher)
    ran = [matcher for number, matcher in enumerate(matchers) if has_run(user, number)]
    assert stopping == ran == matchers[:5]


@pytest.mark.parametrize(
    ("files", "flags", "holds"),
    [
        ({OWN + "config.toml": GUARD}, [], True),
        ({PROJECT + "config.toml": GUARD}, [], True),
        ({PROJECT + "hooks.json": GUARD}, [], True),
        ({"etc/requirements.toml": GUARD | MANAGED_ONLY}, [], True),
        ({OWN + "hooks.json": GUARD, "etc/requirements.toml": MANAGED_ONLY}, [], False),
        ({OWN + "hooks.json": {"hooks": {"PostToolUse": GUARD["hooks"]["PreToolUse"]}}}, [], False),
        ({OWN + "config.toml": GUARD | HOOKS_OFF}, [], False),
        ({OWN + "config.toml": GUARD | HOOKS_OFF}, ["--enable", "hooks"], True),
        ({OWN + "config.toml": GUARD}, ["--disable=hooks"], False),
        ({OWN + "config.toml": GUARD}, ["-c", "features.codex_hooks=false"], False),
        ({OWN + "config.toml": GUARD | HOOKS_OFF, PROJECT + "config.toml": HOOKS_ON}, [], True),
        # The project is not trusted.
        ({OWN + "config.toml": GUARD, PROJECT + "config.toml": HOOKS_OFF}, [], True),
        ({PLUGIN + "hooks/hooks.json": GUARD}, [], True),
        ({PLUGIN + "a.json": GUARD, PLUGIN + ".codex-plugin/plugin.json": {"hooks": "./a.json"}}, [], True),
        ({PLUGIN + ".claude-plugin/plugin.json": {"hooks": GUARD}}, [], True),
        ({PLUGIN + "hooks/hooks.json": GUARD}, ["-c", 'plugins."p@m".enabled=false'], False),
    ],
)
def test_a_hook_holds_wherever_it_is_written_unless_it_is_switched_off(user, files, flags, holds):
    write_files(user, files)
    assert bool(restriction(user, *flags)) is holds


@pytest.mark.parametrize(
    ("scope", "files", "cause"),
    [
        ("user", {OWN + "config.toml": HOOKS_OFF}, "switched off"),
        ("user", {OWN + "config.toml": HOOKS_ON, "etc/requirements.toml": HOOKS_OFF}, "requirements.toml"),
        ("user", {"etc/requirements.toml": MANAGED_ONLY}, "allow_managed_hooks_only"),
        ("user", {"etc/requirements.toml": {"mcp_servers": {}}}, "does not list their server"),
        ("user", {OWN + "hooks.json": "\ufeff{}"}, "a BOM"),
        ("user", {OWN + "hooks.json": {"$schema": "a"}}, "unknown key `$schema`"),
        ("project", {}, "not trusted"),
    ],
)
def test_install_and_doctor_name_what_keeps_our_hooks_from_running(user, scope, files, cause):
    write_files(user, files)
    assert (
        cause in user.specproxy("install", "--client", "codex", "--scope", scope, "--yes", "--hooks").stdout
    )
    assert cause in obstacle_to_hooks(Target.here("codex", "project"))[0]
