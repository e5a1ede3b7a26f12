"""`install --checks`, the client's rules for commands, and what the user is told."""

import json
import subprocess

import pytest

from mcp_specproxy.checks.shell.classify import spellings
from mcp_specproxy.clients.claude_code.flags import ClientFlags
from mcp_specproxy.clients.claude_code.rules import PermissionRules
from mcp_specproxy.clients.claude_paths import ClaudePaths
from mcp_specproxy.sandboxed.setup import sandbox_home
from specproxy_sandbox.pool import Pool
from specproxy_sandbox.workspace import Workspace
from tests.checks.coding import INSTALL
from tests.clients.claude_code import write_json
from tests.sandbox.conftest import backend, workspace  # noqa: F401
from tests.sandbox.loop import FINISHED, environment, script_loop
from tests.sandbox.projects import only, repository, tree
from tests.support.wire import eventually

WHERE = INSTALL[1:5]


def test_it_is_one_question_on_one_screen_and_leaves_nothing_for_git(user):
    user.run(["git", "init", "-q"])
    write_json(user.project / ".mcp.json", {"mcpServers": {"other": {"command": "other"}}})
    status, before = user.run(["git", "status", "--short"]).stdout, tree(user.project)

    shown = user.specproxy("install", *WHERE, "--checks", typed="y\n").stdout
    assert (shown.count("[y/N]"), len(shown.splitlines()) < 20) == (1, True)
    assert user.run(["git", "status", "--short"]).stdout == status
    assert user.specproxy(*INSTALL).stdout.endswith("Nothing to change.\n")
    assert "checks" in [finding["part"] for finding in user.report("doctor")["findings"]]

    assert user.specproxy("uninstall", *WHERE, "--yes").returncode == 0
    assert tree(user.project) == before


def test_uninstall_removes_this_projects_copies_once_nothing_uses_them(user):
    user.specproxy(*INSTALL)
    home = sandbox_home(user.state)
    for project in (user.project, repository(user.root / "other")):
        (project / ".env").write_text("KEY=1")
        fork = Pool(home, Workspace(project), relocated=False).acquire()
        fork.sync()
        fork.release()

    user.specproxy("uninstall", *WHERE, "--dry-run")
    user.specproxy("uninstall", "--client", "cursor", "--scope", "project", "--yes")
    assert len(list(home.rglob(".env"))) == 2
    assert "Removed the copies" in user.specproxy("uninstall", *WHERE, "--yes").stdout
    assert [path.parent.name for path in home.rglob(".env")] == ["other"]
    user.specproxy("uninstall", "--client", "claude-code", "--scope", "user", "--yes")
    assert list(home.glob("fork-*")) == []


def test_a_tracked_settings_file_is_refused(user):
    write_json(user.project / ".claude/settings.local.json", {})
    user.run(["sh", "-c", "git init -q && git add -f ."])
    done = user.specproxy(*INSTALL)
    assert (done.returncode, "git rm --cached" in done.stderr) == (2, True)
    assert not (user.claude / ".claude.json").exists()


def test_checks_and_listed_commands_can_be_installed_in_either_order(user):
    user.specproxy("install", *WHERE, "--yes", "--exec", "pytest *")
    user.specproxy(*INSTALL)
    user.specproxy("install", *WHERE, "--yes", "--exec", "make test")
    [hook] = json.loads((user.project / ".claude/settings.local.json").read_text())["hooks"]["SessionStart"]
    assert "route.sh" in str(hook)
    assert "pytest" in user.config.read_text() and "make test" in user.config.read_text()
    assert not [one for one in user.report("doctor")["findings"] if one["part"] == "hooks" and one["fix"]]


def restriction(user, command, *, is_listed=False):
    rules = PermissionRules(ClaudePaths.find(user.environ, user.project), ClientFlags())
    return rules.command_restriction(spellings(command.split()), {}, is_listed=is_listed)


@pytest.mark.parametrize("kind", ["deny", "ask"])
@pytest.mark.parametrize(
    ("rule", "applies"),
    [
        *(
            (rule, True)
            for rule in ("Bash", "*", "Bash(*)", "Bash(uv run:*)", "Bash(pytest *)", "Bash(* a[1].py)")
        ),
        *(
            (rule, False)
            for rule in ("Read", "Bash(pytest)", "Bash(py:*)", "Bash(git push *)", "Bash(* a?1?.py)")
        ),
    ],
)
def test_a_rule_binds_listed_and_learned_commands(user, kind, rule, applies):
    write_json(user.claude / "settings.json", {"permissions": {kind: [rule]}})
    assert bool(restriction(user, "uv run .venv/bin/pytest a[1].py", is_listed=True)) == applies


def test_the_clients_sandbox_stops_all_and_a_plugins_hook_stops_learned_commands(user):
    plugin = user.root / "plugin"
    write_json(plugin / "hooks/hooks.json", {"hooks": {"PreToolUse": [{"matcher": "Edit|Bash"}]}})
    write_json(
        user.claude / "plugins/installed_plugins.json", {"plugins": {"p@m": [{"installPath": str(plugin)}]}}
    )
    assert restriction(user, "pytest") is None
    write_json(user.claude / "settings.json", {"enabledPlugins": {"p@m": True}})
    assert (str(plugin) in restriction(user, "pytest"), restriction(user, "pytest", is_listed=True)) == (
        True,
        None,
    )
    write_json(user.claude / "settings.json", {"sandbox": {"enabled": True}})
    assert "own sandbox" in restriction(user, "pytest", is_listed=True)
    assert "own sandbox" in user.specproxy(*INSTALL).stdout


def test_the_advice_of_explain_works_as_typed(user):
    write_json(tools := user.root / "tools.json", [{"name": "get", "inputSchema": {"type": "object"}}])
    asking = ("explain", "--name", "web", "--tools", tools, "get", '{"url": "http://localhost:3000/a?b=[1]"}')
    settings = {}
    for _ in range(2):
        settings |= json.loads(user.report(*asking)["fix"].removeprefix("servers: "))["web"]
        write_json(user.config, {"servers": {"web": settings}})
    report = user.report(*asking)
    assert (report["mode"], report["not_launched"], report["fix"]) == ("full", None, None)


@only("bubblewrap")
def test_a_long_command_in_one_repository_holds_up_no_run_in_another(backend, tmp_path, workspace, user):  # noqa: F811
    script, other = "sleep 0.1; cat shop.py", repository(tmp_path / "other")
    (workspace / "shop.py").touch()
    with (
        script_loop(tmp_path, workspace, "exec", backend.name) as agent,
        script_loop(tmp_path, other, "exec", backend.name) as busy,
    ):
        agent.shell(script)
        waiting = busy.exec_command("sh", "-c", "echo; read line")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(waiting, cwd=other, env=environment(), **pipes) as running:
            running.stdout.readline()
            with agent.until(FINISHED):
                agent.edit(1)
            agent.shell(script)
        assert agent.outcomes() == ["not_guessed", "hit"]
    line = user.specproxy("stats", "--line", "--state-dir", agent.state).stdout
    assert line.startswith("specproxy: saved ") and "1 of 3 hit" in line and line.count("\n") == 1


@only("bubblewrap")
def test_a_guarded_address_is_reported_as_such(backend, tmp_path, workspace, user):  # noqa: F811
    with script_loop(tmp_path, workspace, "mcp", backend.name) as agent:
        agent.shell("echo http://localhost:3000/")
        [cause] = eventually(lambda: user.report("stats", "--state-dir", agent.state)["causes"])
    assert (cause["miss"], "allow_addresses" in cause["detail"]) == ("guarded", True)
