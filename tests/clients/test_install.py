import json
import shutil
import stat
import tomllib

import pytest

from mcp_specproxy.clients.catalog import CLIENTS, SCOPES, Target
from mcp_specproxy.clients.editing import document, jsonc
from mcp_specproxy.errors import UserError
from tests.clients.claude_code import write_json

JSON = """\
// Café's servers
{
\t"KEY": {
\t\t"files": {
\t\t\t"command": "npx", // pinned below
\t\t\t"args": [
\t\t\t\t"-y", /* quiet */
\t\t\t\t"${env:HOME}/my files",
\t\t\t],
\t\t\t"env": {"TOKEN": "${TOKEN:-none}"}
\t\t},

\t\t"bare": {"command": "/opt/my tools/bare"}
\t},
\t"other": "https://example.com//x"
}
"""
TOML = """\
model = "m"  # Café's choice

[mcp_servers.files]
command = "npx" # pinned below
args = [
    "-y", # quiet
    '${env:HOME}/my files',
]

[mcp_servers.files.env]
TOKEN = "${TOKEN:-none}"

[mcp_servers."bare"]
command = "/opt/my tools/bare"

# the next part
[other]
x = 1
"""
TARGETS = [(c, s) for c in CLIENTS for s in SCOPES if (c, s) != ("claude-desktop", "project")]
SAVED_AS = {
    "plain": lambda text: text,
    "by Notepad": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "without a last line end": str.rstrip,
}


class Config:
    def __init__(self, user, client="cursor", scope="project"):
        self.user, self.flags = user, ["--client", client, "--scope", scope]
        listed = Target.here(client, scope).server_lists[0]
        self.path, self.key = listed.path, listed.keys[0]
        self.sample = TOML if client == "codex" else JSON.replace("KEY", self.key)
        self.path.parent.mkdir(parents=True, exist_ok=True)

    @property
    def text(self):
        return self.path.read_bytes().decode()

    def save(self, text):
        self.path.write_bytes(text.encode())
        return text

    @property
    def servers(self):
        loads = tomllib.loads if self.path.suffix == ".toml" else jsonc.loads
        return loads(self.text.removeprefix("\ufeff"))[self.key]

    def install(self, *flags):
        return self.user.specproxy("install", *self.flags, "--yes", *flags)

    def uninstall(self, *flags):
        return self.user.specproxy("uninstall", *self.flags, "--yes", *flags)


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize(("client", "scope"), TARGETS)
def test_servers_are_wrapped_once_under_their_names_and_the_same_bytes_come_back(user, client, scope, saved):
    config = Config(user, client, scope)
    original = config.save(SAVED_AS[saved](config.sample))

    assert config.install().returncode == 0

    installed, files = config.text, config.servers["files"]
    flags = ["--withhold-env", ",".join(files["env_vars"])] if client == "codex" else []
    assert files["args"] == ["wrap", "--name", "files", *flags, "--", "npx", "-y", "${env:HOME}/my files"]
    assert files["env"] == {"TOKEN": "${TOKEN:-none}"}
    assert config.servers["bare"]["args"][-2:] == ["--", "/opt/my tools/bare"]
    assert files["command"] == ("specproxy" if scope == "project" else shutil.which("specproxy"))
    assert all(comment in installed for comment in ("Café's", "pinned below", "quiet"))
    assert installed.count("\r\n") == (installed.count("\n") if saved == "by Notepad" else 0)
    assert client != "codex" or "# the next part[other]" in "".join(installed.splitlines())
    assert installed[0] == original[0]
    assert "Nothing to change" in config.install().stdout
    assert config.text == installed

    assert config.uninstall().returncode == 0
    assert config.text == original
    assert not list(user.state.rglob("*.json"))


@pytest.mark.parametrize("saved", SAVED_AS)
@pytest.mark.parametrize("client", ["vscode", "codex"])
@pytest.mark.parametrize("in_a_clone", [False, True])
def test_after_later_edits_only_ours_is_removed(user, client, saved, in_a_clone):
    config = Config(user, client)
    original = config.save(SAVED_AS[saved](config.sample))
    config.install()
    config.save(config.text.replace("my files", "new files").replace("Café", "Tea"))
    if in_a_clone:
        shutil.rmtree(user.state)

    config.uninstall()

    assert config.text == original.replace("my files", "new files").replace("Café", "Tea")
    assert "Nothing to change" in config.uninstall().stdout


def test_servers_can_be_wrapped_and_unwrapped_one_by_one(user):
    config = Config(user)
    original = config.save(config.sample)
    config.install("--server", "bare")
    assert config.servers["files"]["command"] == "npx"
    config.install()
    config.uninstall("--server", "bare")
    assert [entry["command"] for entry in config.servers.values()] == ["specproxy", "/opt/my tools/bare"]
    config.uninstall()
    assert config.text == original
    assert "did you mean 'files'" in config.install("--server", "file").stderr


def test_a_server_that_the_user_wrapped_by_hand_stays_wrapped(user):
    config = Config(user)
    mine = {"command": "uvx", "args": ["mcp-specproxy@0.1", "wrap", "--", "a"]}
    write_json(config.path, {"mcpServers": {"mine": mine, "new": {"command": "b", "args": []}}})
    config.install()
    config.save(config.text + "\n")
    config.uninstall()
    assert config.servers == {"mine": mine, "new": {"command": "b", "args": []}}


@pytest.mark.parametrize(("typed", "status"), [("y\n", 0), ("n\n", 1), ("", 1)])
def test_install_shows_a_diff_and_asks(user, typed, status):
    config = Config(user)
    original = config.save(config.sample)
    done = user.specproxy("install", *config.flags, typed=typed)
    assert done.returncode == status
    assert '"command": "specproxy", // pinned below' in done.stdout
    assert (config.text == original) == bool(status)


def test_a_dry_run_and_json_without_yes_write_nothing(user):
    config = Config(user)
    original = config.save(config.sample)
    assert "Nothing was written" in config.install("--dry-run").stdout
    assert [change["written"] for change in user.report("install", *config.flags)["changes"]] == [False]
    assert config.text == original


@pytest.mark.parametrize(
    ("client", "content", "reason"),
    [
        ("cursor", b'{\n"mcpServers": {"a": {"command": "a"}', "line 2"),
        ("cursor", b"[]", "one object"),
        ("cursor", b'{"mcpServers": ["a"]}', "'mcpServers' should be an object"),
        ("cursor", "{}".encode("utf-16"), "not UTF-8"),
        ("codex", b"[mcp_servers.a]\ncommand = a\n", "line 2"),
    ],
)
def test_a_file_that_does_not_parse_is_left_alone_with_the_reason(user, client, content, reason):
    config = Config(user, client)
    config.path.write_bytes(content)
    for done in (config.install(), config.uninstall()):
        assert done.returncode == 2
        assert str(config.path) in done.stderr and reason in done.stderr
    assert config.path.read_bytes() == content


def test_a_shared_file_gets_no_path_of_this_machine(user):
    config = Config(user)
    original = config.save(config.sample)
    (user.project / "policy.yaml").touch()
    assert "outside the project" in config.install("--config", user.config).stderr
    assert config.text == original
    config.install("--config", "policy.yaml")
    assert "${workspaceFolder}/policy.yaml" in config.servers["files"]["args"]
    assert str(user.root) not in config.text


def test_a_remote_servers_token_stays_off_the_command_line(user):
    config = Config(user, "vscode")
    remote = {
        "type": "sse",
        "url": "https://a.example/sse",
        "headers": {"Authorization": "Bearer ${input:t}"},
    }
    write_json(config.path, {"servers": {"remote": remote}})
    config.install()
    entry = config.servers["remote"]
    assert entry["type"] == "stdio" and entry["env"] == {"SPECPROXY_HEADER_1": "Bearer ${input:t}"}
    assert entry["args"][3:] == [
        *("--url", "https://a.example/sse", "--transport", "sse"),
        *("--header-env", "Authorization=SPECPROXY_HEADER_1"),
    ]
    shutil.rmtree(user.state)
    config.uninstall()
    assert config.servers == {"remote": remote}


def test_codex_is_told_to_pass_on_the_variables_of_a_remote_server(user):
    config = Config(user, "codex")
    config.save(
        '[mcp_servers.r]\nurl = "https://a.example" # mine\nbearer_token_env_var = "T"\n'
        'env_http_headers = { X-Team = "TEAM" }\n[mcp_servers.r.http_headers]\nX-Region = "eu"\n'
        "# next\n[other]\n"
    )
    original = config.servers
    config.install()
    assert config.servers["r"].keys() == {"command", "args", "env", "env_vars"}
    assert "# mine" in config.text and config.text.endswith("# next\n[other]\n")
    assert config.servers["r"]["env_vars"][:2] == ["TEAM", "T"]
    assert {"XDG_CONFIG_HOME", "HTTPS_PROXY", "no_proxy"} < set(config.servers["r"]["env_vars"])
    shutil.rmtree(user.state)
    config.uninstall()
    assert config.servers == original


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"url": "https://a.example"}, "OAuth login"),
        ({"url": "https://a.example", "headersHelper": "x"}, "'headersHelper'"),
        ({"type": "ws", "url": "wss://a.example"}, "'ws'"),
        ({"url": "unix:///a.sock"}, "HTTP"),
        ({"command": "npx -y a"}, "move them to `args`"),
        ({"command": "a", "args": "b"}, "list of strings"),
        ("a comment", "not an object"),
    ],
)
def test_a_server_that_wrapping_would_break_is_left_alone(user, entry, reason):
    config = Config(user)
    write_json(config.path, {"mcpServers": {"odd": entry, "fine": {"command": "a"}}})
    assert reason in config.install().stdout
    assert config.servers["odd"] == entry and config.servers["fine"]["command"] == "specproxy"


def test_an_administrators_list_of_commands_is_not_evaded(user):
    config = Config(user, "claude-code")
    original = config.save(config.sample)
    write_json(user.claude / "remote-settings.json", {"deniedMcpServers": [{"serverCommand": ["npx"]}]})
    assert "deniedMcpServers" in config.install().stdout
    assert config.text == original


def test_claude_codes_scopes_share_one_file_and_are_undone_apart(user):
    config = Config(user, "claude-code", "user")
    local = {str(user.project): {"mcpServers": {"b": {"command": "b"}}}}
    original = config.save(json.dumps({"mcpServers": {"a": {"command": "a"}}, "projects": local}, indent=2))
    project = Config(user, "claude-code", "project")
    config.install()
    project.install()
    config.uninstall()
    assert config.servers == {"a": {"command": "a"}} and config.text.count('"wrap"') == 1
    project.uninstall()
    assert config.text == original


def test_a_linked_config_stays_a_link_and_keeps_its_mode(user):
    config, dotfile = Config(user), user.home / "dotfile.json"
    config.path.symlink_to(dotfile)
    config.save(config.sample)
    dotfile.chmod(0o640)
    config.install()
    assert config.path.is_symlink() and "specproxy" in dotfile.read_text()
    assert stat.S_IMODE(dotfile.stat().st_mode) == 0o640


def test_nothing_is_written_over_a_file_that_changed_while_the_user_read_the_diff(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    second.write_text("theirs")
    with pytest.raises(UserError, match="changed in the meantime"):
        document.apply_changes([document.Change(first, None, "ours"), document.Change(second, "old", "ours")])
    assert not first.exists() and second.read_text() == "theirs"


def test_a_write_that_fails_takes_back_the_earlier_ones(tmp_path):
    first = tmp_path / "first"
    first.write_text("old")
    with pytest.raises(UserError, match="nothing was changed"):
        document.apply_changes(
            [document.Change(first, "old", "new"), document.Change(first / "below", None, "new")]
        )
    assert first.read_text() == "old"
