"""Each profile against the tool list of the server itself. No tool is called."""

import pytest

from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.policy.profiles import BUILT_IN, read_profile
from mcp_specproxy.wire.process import program_for
from tests.policy.building import allowed, decide, policy_of
from tests.support.postgres import postgres, postgres_cluster  # noqa: F401
from tests.support.programs import program
from tests.support.wire import OLDER, Client

# GitHub's server is in no package registry; its fingerprints come from the snapshots in its source.
SERVERS = [
    ("brave-search", "brave-search-mcp-server"),
    ("context7", "context7-mcp"),
    ("duckduckgo", "duckduckgo-mcp-server"),
    ("fetch", "mcp-server-fetch"),
    ("filesystem", "mcp-server-filesystem ."),
    ("git", "mcp-server-git"),
    ("memory", "mcp-server-memory"),
    ("notion", "notion-mcp-server"),
    ("playwright", "playwright-mcp"),
    ("postgres", "postgres-mcp DATABASE"),
    ("postgres-reference", "mcp-server-postgres DATABASE"),
    ("tavily", "tavily-mcp"),
    ("time", "mcp-server-time"),
]
OF_OLDER_RELEASES = {"API-post-database-query"}


def listing(command, folder):
    env = {
        "BRAVE_API_KEY": "none",
        "TAVILY_API_KEY": "none",
        "OTEL_SDK_DISABLED": "true",
        "CONTEXT7_API_KEY": "",
    }
    with Client(command, env=env, cwd=folder, greet=False) as client:
        us = {"name": "tests", "version": "1"}
        hello = client.request("initialize", protocolVersion=OLDER, capabilities={}, clientInfo=us)
        client.send(method="notifications/initialized")
        return hello["result"]["serverInfo"]["name"], client.request("tools/list")["result"]["tools"]


@pytest.mark.integration
@pytest.mark.parametrize(("name", "command"), SERVERS)
def test_a_profile_describes_its_servers_tools_as_they_are(name, command, tmp_path, request):
    first, *rest = command.split()
    words = [program(first), *(request.getfixturevalue("postgres") if w == "DATABASE" else w for w in rest)]
    identity, tools = listing(words, tmp_path)
    policy = policy_of(tools=tools, facts=Facts(identity))
    profile = policy.sources.profile
    arguments = {tool["name"]: set(tool["inputSchema"].get("properties", ())) for tool in tools}
    assert profile.name == name
    assert policy.sources.trusted == set(profile.tools) - {"*", *OF_OLDER_RELEASES}
    for tool in policy.sources.trusted:
        for rule in profile.tools[tool]:
            named = {*rule.when, *rule.keys, *rule.prefix, *(rule.witness.argument if rule.witness else ())}
            assert named <= arguments[tool]
    for pattern in policy.settings.rules:
        assert pattern.after in {*arguments, *OF_OLDER_RELEASES} or "/" in pattern.after
        assert pattern.call in policy.eligible or (name, pattern.call) == ("duckduckgo", "fetch_content")
        taken = {name.removesuffix("?") for name in pattern.take}
        assert {*taken, *pattern.arguments} <= arguments[pattern.call]
    if name in ("playwright", "time"):
        assert policy.eligible == set()
    assert policy.settings.blocking == (name in ("duckduckgo", "fetch", "git"))


@pytest.mark.parametrize("path", BUILT_IN, ids=lambda path: path.stem)
def test_a_profile_has_a_fingerprint_for_each_tool_that_it_names(path):
    profile = read_profile(path, {})
    assert set(profile.fingerprints) == set(profile.tools) - {"*"}
    assert {rule.call for rule in profile.rules} <= set(profile.tools)


@pytest.fixture(scope="module")
def filesystem(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "a.txt").touch()
    identity, tools = listing([program("mcp-server-filesystem"), folder], folder)

    def build(config="", *, launcher=("npx", "-y"), identity=identity, roots=(), **changes):
        argv = [*launcher, "@modelcontextprotocol/server-filesystem", str(folder)]
        changed = [tool | changes if tool["name"] == "read_text_file" else tool for tool in tools]
        return policy_of(config, changed, Facts(identity, program_for(argv, {}, None), roots))

    build.file = str(folder / "a.txt")
    return build


@pytest.mark.integration
def test_a_known_tool_needs_no_probation_and_is_completely_witnessed(filesystem):
    decision = decide(filesystem(), "read_text_file", path="a.txt")
    assert (decision.mode, decision.comparisons, decision.witness.complete) == ("full", 0, True)
    assert decision.key == decide(filesystem(), "read_text_file", path=filesystem.file).key


@pytest.mark.integration
@pytest.mark.parametrize(
    "change", [{"description": "Also deletes"}, {"inputSchema": {"properties": {"path": {}, "erase": {}}}}]
)
def test_a_changed_tool_keeps_the_profiles_cautions_and_loses_its_trust(filesystem, change):
    policy = filesystem(**change)
    decision = decide(policy, "read_text_file", path="a.txt")
    assert (decision.reason, decision.comparisons, decision.witness.complete) == (
        "the server's readOnlyHint",
        2,
        False,
    )
    assert decision.key != decide(policy, "read_text_file", path=filesystem.file).key
    assert decide(policy, "read_file", path="a.txt").comparisons == 0
    assert decide(filesystem(**change, annotations={}), "read_text_file").mode == "never"


@pytest.mark.integration
def test_another_server_with_the_same_tools_gets_no_profile(filesystem):
    assert filesystem(identity="look-alike").sources.profile is None
    assert filesystem(identity=None).sources.profile.name == "filesystem"


@pytest.mark.integration
def test_the_config_outranks_the_profile(filesystem):
    assert filesystem("profile: false").sources.profile is None
    assert filesystem("min_duration: 1s").settings.min_duration == 1
    assert decide(filesystem("tools: {'read_*': never}"), "read_file").mode == "never"
    assert decide(filesystem("tools: {read_file: {witness: false}}"), "read_file").witness is None
    own = filesystem("tools: {read_file: {witness: {kind: tree, path: docs}, keys: {path: []}}}")
    assert not decide(own, "read_file").witness.complete
    assert decide(own, "read_file", path="a").key != decide(own, "read_file", path="./a").key


@pytest.mark.integration
def test_the_clients_first_root_replaces_the_command_lines(filesystem, tmp_path):
    (root := tmp_path / "a b").mkdir()
    policy = filesystem(roots=((tmp_path / "missing").as_uri(), root.as_uri()))
    assert allowed(policy, "read_file", path="a.txt").sends.arguments == {"path": str(root / "a.txt")}


@pytest.mark.integration
@pytest.mark.parametrize(
    "launcher", [("docker", "run"), ("/usr/bin/ssh", "host"), ("sh", "-c", "exec podman run")]
)
def test_a_server_that_may_see_other_files_is_not_witnessed(filesystem, launcher):
    assert not decide(filesystem(launcher=launcher), "read_file", path=filesystem.file).witness.local


@pytest.mark.integration
@pytest.mark.parametrize(
    ("command", "tool", "arguments", "price"),
    [
        ("tavily-mcp", "tavily_search", {}, 0.008),
        ("tavily-mcp", "tavily_extract", {"extract_depth": "advanced"}, 0.016),
        ("brave-search-mcp-server", "brave_news_search", {}, 0.005),
        ("context7-mcp", "query-docs", {}, 0.01),
    ],
)
def test_a_paid_call_has_its_price_unless_the_config_gives_one(tmp_path, command, tool, arguments, price):
    identity, tools = listing([program(command)], tmp_path)
    policy = policy_of(tools=tools, facts=Facts(identity))
    assert decide(policy, tool, **arguments).price == price
    assert all(decide(policy, name).price for name in policy.eligible)
    assert decide(policy_of("price: 0", tools, Facts(identity)), tool, **arguments).price == 0
    changed = [one | {"description": "A later release"} for one in tools]
    assert decide(policy_of(tools=changed, facts=Facts(identity)), tool, **arguments).price == price
