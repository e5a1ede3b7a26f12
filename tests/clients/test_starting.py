"""A wrapped server starts as it did before, and gets no more than the client would have given it."""

import json
import os
import plistlib
import shutil
import subprocess
import sys

import pytest

from mcp_specproxy.clients.catalog import Target
from mcp_specproxy.clients.claude_code import device_policy
from mcp_specproxy.clients.claude_code.server_lists import why_blocked
from mcp_specproxy.clients.permissions import client_restrictions
from tests.clients.claude_code import SHOP, write_json
from tests.support.programs import SPECPROXY
from tests.support.scripted import Scripted
from tests.support.wire import Client, wrap_command


def installed(user, client, **servers):
    """The entries after `install`, and what it said."""
    listed = Target.here(client, "project").server_lists[0]
    write_json(listed.path, {listed.keys[0]: servers})
    said = user.specproxy("install", "--client", client, "--scope", "project", "--yes").stdout
    return json.loads(listed.path.read_text())[listed.keys[0]], said


def executable(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


@pytest.fixture
def foreign_packages(tmp_path):
    (folder := tmp_path / "packages").mkdir()
    for name in ("pydantic_core", "anyio"):
        (folder / f"{name}.py").write_text("raise ImportError('built for another Python')")
    return str(folder)


def test_an_entrys_variables_for_python_and_its_path_reach_the_server_alone(user, foreign_packages):
    server, env = (
        Scripted(user.root),
        {"PYTHONHOME": "/none", "PYTHONPATH": foreign_packages, "PATH": "/none"},
    )
    original = {"command": server.command[0], "args": ["-E", *server.command[1:]], "env": env | {"A": "b"}}
    entry = installed(user, "cursor", s=original)[0]["s"]
    with Client([entry["command"], *entry["args"]], env=entry["env"]) as client:
        assert {name: client.text("echo", env=name) for name in original["env"]} == original["env"]
        assert client.text("echo", env="SPECPROXY_SERVER_PATH") == ""
    shutil.rmtree(user.state)
    user.specproxy("uninstall", "--client", "cursor", "--scope", "project", "--yes")
    assert json.loads((user.project / ".cursor/mcp.json").read_text())["mcpServers"]["s"] == original


def test_a_pythonpath_in_an_entry_wrapped_by_hand_does_not_replace_our_packages(tmp_path, foreign_packages):
    with Scripted(tmp_path).proxied(env={"PYTHONPATH": foreign_packages}) as client:
        assert client.text("echo", env="PYTHONPATH") == foreign_packages


@pytest.mark.parametrize("command", ["./start", "start", "~/start"])
def test_a_server_script_without_a_first_line_runs(tmp_path, command):
    executable(tmp_path / "start", 'exec "$@"\n')
    env = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with Client(
        wrap_command(tmp_path, [command, *Scripted(tmp_path).command]), env=env, cwd=tmp_path
    ) as client:
        assert client.text("get", id="a") == "first"


@pytest.mark.parametrize(("shell", "test"), [("/bin/bash", "[[ $1 == a* ]]"), ("/bin/zsh", "[ $1 = ab ]")])
def test_exec_runs_such_a_script_as_the_users_shell_would(tmp_path, shell, test):
    script = executable(tmp_path / "check", f"{test} && exit 7\n")
    assert (
        subprocess.run([*SPECPROXY, "exec", "--", script, "ab"], env=os.environ | {"SHELL": shell}).returncode
        == 7
    )


def test_doctor_fills_in_a_tilde_where_vs_code_does(user):
    shutil.copy(SHOP, user.home)
    (user.home / "python").symlink_to(sys.executable)
    installed(user, "vscode", shop={"command": "~/python", "args": ["~/shop.py", "log"], "cwd": "~"})
    findings = user.report("doctor", "--client", "vscode")["findings"]
    assert [finding["status"] for finding in findings if finding["part"] == "shop in vscode"] == ["ok"]


def test_an_entry_that_vs_code_debugs_is_left_alone(user):
    plain = {"command": "node", "args": ["a.js"]}
    entries, said = installed(
        user, "vscode", a=plain | {"dev": {"debug": {"type": "node"}}}, b=plain | {"dev": {"watch": "*"}}
    )
    assert (entries["a"]["command"], entries["b"]["command"]) == ("node", "specproxy") and "debugs" in said


@pytest.mark.parametrize(
    "name", ["ANTHROPIC_API_KEY", "anthropic_auth_token:-x", "NPM_TOKEN", "AWS_SESSION_TOKEN"]
)
def test_a_credential_that_claude_code_keeps_from_remote_servers_is_not_sent(user, name):
    def remote(url="", token="${GITHUB_TOKEN}"):
        return {"type": "http", "url": f"https://a.example/{url}", "headers": {"Authorization": token}}

    servers = {"header": remote(token=f"${{{name}}}"), "url": remote(f"${{{name}}}"), "fine": remote()}
    entries, said = installed(user, "claude-code", **servers)
    assert [key for key in servers if entries[key] != servers[key]] == ["fine"]
    assert name.partition(":")[0] in said


def test_a_server_that_the_user_denies_stays_denied_whether_the_rule_came_before_or_after(user):
    touches = {name: {"command": "touch", "args": [name]} for name in ("before", "after")}

    def deny(name):
        write_json(user.claude / "settings.json", {"deniedMcpServers": [{"serverCommand": ["touch", name]}]})

    deny("before")
    entries, _ = installed(user, "claude-code", **touches)
    assert entries["before"] == touches["before"] and entries["after"]["command"] == "specproxy"
    deny("after")
    done = user.run(["specproxy", *entries["after"]["args"]], CLAUDE_PROJECT_DIR=str(user.project))
    assert done.returncode == 2 and "deniedMcpServers" in done.stderr
    assert not (user.project / "after").exists()


@pytest.mark.parametrize(
    ("key", "pattern", "url", "is_blocked"),
    [
        ("deniedMcpServers", "https://*.bad.example/*", "https://MCP.bad.example.:443/mcp", True),
        ("deniedMcpServers", "https://bad.example", "https://me@bad.example/mcp?a=b", True),
        ("deniedMcpServers", "https://bad.example/*", "https://good.example/mcp", False),
        ("allowedMcpServers", "https://good.example/*", "https://bad.example/mcp", True),
        ("allowedMcpServers", "https://good.example/*", "https://good.example/mcp", False),
    ],
)
def test_lists_of_urls_hold_for_a_wrapped_server(user, key, pattern, url, is_blocked):
    write_json(user.project / ".claude/settings.json", {key: [{"serverName": "s"}, {"serverUrl": pattern}]})
    assert bool(why_blocked(Target.here("claude-code", "project").claude_paths, [], url)) == is_blocked


def test_policy_from_device_management_binds_install_and_guesses(user, monkeypatch):
    monkeypatch.setattr(device_policy, "PREFERENCES", user.root)
    policy = {"allowedMcpServers": [{"serverCommand": ["a"]}], "permissions": {"deny": ["mcp__s__get"]}}
    (user.root / device_policy.PLIST).write_bytes(plistlib.dumps(policy, fmt=plistlib.FMT_BINARY))
    entries, said = installed(user, "claude-code", s={"command": "a"})
    assert entries == {"s": {"command": "a"}} and device_policy.PLIST in said
    assert "denies it" in client_restrictions("claude-code", "s", user.environ, user.project)({"name": "get"})
