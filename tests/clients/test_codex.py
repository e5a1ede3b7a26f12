"""The real Codex on a config that `install` has edited, and the rules of Codex that bind guesses."""

import json
import sys
import tomllib

import pytest
import tomlkit

from mcp_specproxy.clients import codex as codex_rules
from mcp_specproxy.clients import codex_config
from mcp_specproxy.policy.decision import ASKS_BY_DEFAULT
from tests.clients.claude_code import turn
from tests.support.programs import codex, program
from tests.support.repository import make_repository

CLIENT = ["--client", "codex", "--scope", "user", "--yes"]
MODEL = [
    *("-c", "model=m", "-c", "model_provider=scripted"),
    *("-c", 'model_providers.scripted={name="scripted", base_url="@URL/v1", wire_api="responses"}'),
]
READ = {"name": "get", "annotations": {"readOnlyHint": True}}


def configure(user, **servers):
    (path := user.home / ".codex/config.toml").parent.mkdir(exist_ok=True)
    path.write_text(tomlkit.dumps({"mcp_servers": servers}))
    return path


@pytest.mark.integration
def test_codex_gets_a_hit_with_no_yaml_and_neither_disabled_tools_nor_our_variables_reach_the_server(user):
    repository, asked, seen = (
        make_repository(user.root / "repository"),
        user.root / "asked",
        user.root / "env",
    )
    (repository / "README.md").write_text("changed")
    # Both files are appended to: the proxy starts a second instance once it finds this server serial.
    watched = ["-c", 'env >> "$1"; tee -a "$0" | "$2"', str(asked), str(seen), program("mcp-server-git")]
    entry = {"command": "sh", "args": watched, "required": True, "startup_timeout_sec": 60}
    configure(user, git=entry | {"disabled_tools": ["git_diff_unstaged"], "env_vars": ["XDG_CACHE_HOME"]})
    user.config.unlink()
    environ = {"SPECPROXY_CONFIG": "", "XDG_CONFIG_HOME": str(user.home), "XDG_CACHE_HOME": str(user.root)}
    assert user.run(["specproxy", "install", *CLIENT], **environ).returncode == 0
    where = {"repo_path": str(repository)}
    turns = [
        turn("mcp__git.git_status", where),
        turn("mcp__git.git_log", where, until=[str(asked), '"git_log"'], think_s=0.5),
    ]

    session = user.scripted(
        [codex(), *MODEL, "exec", "--skip-git-repo-check", "--json", "hi"], turns, **environ
    )

    assert "Commit history" in json.dumps(session.requests[-1]["input"][-1])
    calls = [
        one for one in map(json.loads, asked.read_text().splitlines()) if one.get("method") == "tools/call"
    ]
    made = [(call["params"].get("name"), str(call["id"]).startswith("specproxy-")) for call in calls]
    assert ("git_log", True) in made and ("git_log", False) not in made
    assert len({call["params"]["_meta"]["x-codex-turn-metadata"]["thread_id"] for call in calls}) == 1
    assert "git_diff_unstaged" not in dict(made)
    assert "XDG_CACHE_HOME=" in seen.read_text() and "XDG_CONFIG_HOME=" not in seen.read_text()
    assert list(user.state.glob("*.db"))


@pytest.mark.integration
def test_codex_accepts_its_config_whatever_a_remote_entry_had(user):
    remote = {"url": "https://a.example/mcp", "bearer_token_env_var": "T"}
    servers = {
        "plain": remote
        | {"tool_timeout_sec": 5, "enabled_tools": ["a"], "tools": {"a": {"approval_mode": "prompt"}}},
        "resource": remote | {"oauth_resource": "https://a.example"},
        "helper": remote | {"http_headers_helper": "print-headers"},
    }
    path = configure(user, **servers)
    said = user.specproxy("install", *CLIENT).stdout

    listed = user.offline([codex(), "mcp", "list", "--json"])

    assert listed.returncode == 0, listed.stderr
    kinds = {server["name"]: server["transport"]["type"] for server in json.loads(listed.stdout)}
    assert kinds.pop("specproxy") == "stdio"
    assert kinds == {"plain": "stdio", "resource": "streamable_http", "helper": "streamable_http"}
    assert "'oauth_resource'" in said and "'http_headers_helper'" in said
    assert tomllib.loads(path.read_text())["mcp_servers"]["helper"] == servers["helper"]


@pytest.mark.parametrize(
    ("settings", "flags", "tool", "said"),
    [
        ({}, [], READ, None),
        ({"disabled_tools": ["get"]}, ["--yolo"], READ, "disabled"),
        ({"enabled_tools": ["other"]}, [], READ, "disabled"),
        ({}, ["-c", 'mcp_servers.shop.disabled_tools=["get"]'], READ, "the flag -c"),
        ({"default_tools_approval_mode": "prompt"}, [], READ, "would ask first"),
        (
            {"default_tools_approval_mode": "prompt", "tools": {"get": {"approval_mode": "auto"}}},
            [],
            READ,
            None,
        ),
        ({}, [], {"name": "get"}, ASKS_BY_DEFAULT),
        ({"tools": {"get": {"approval_mode": "approve"}}}, [], {"name": "get"}, None),
    ],
)
def test_a_tool_that_codex_would_not_call_unasked_is_restricted(user, settings, flags, tool, said):
    argv = ["wrap", "--name", "another", "--", sys.executable]
    configure(
        user, shop={"command": "specproxy", "args": argv, **settings}, another={"disabled_tools": ["get"]}
    )
    found = codex_rules.CodexRules("another", argv, user.environ, [user.project], flags).restriction(tool)
    assert said in found if said else found is None


def test_a_projects_rules_hold_in_its_folders_and_a_damaged_file_restricts_all(user):
    (path := user.project / ".codex/config.toml").parent.mkdir()
    for text, said in (
        ('\ufeff[mcp_servers.s]\r\ndisabled_tools = ["get"]', "disabled"),
        ("[", "cannot be read"),
    ):
        path.write_text(text)
        assert said in codex_rules.CodexRules("s", [], user.environ, [user.project / "src"], []).restriction(
            READ
        )


def test_servers_that_an_administrator_lists_are_left_alone(user, monkeypatch):
    monkeypatch.setattr(codex_config, "SYSTEM", user.root)
    (user.root / "requirements.toml").write_text('[mcp_servers.a]\nidentity = {command = "a"}')
    path = configure(user, a={"command": "a"})
    assert "requirements.toml" in user.specproxy("install", *CLIENT).stdout
    assert "specproxy" not in path.read_text()
