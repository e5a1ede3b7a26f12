from dataclasses import replace

import pytest

from mcp_specproxy.calls import Call, Guess
from mcp_specproxy.engine.matching import NearSearch
from mcp_specproxy.engine.states import SpeculativeCall
from mcp_specproxy.policy.decision import ASKS_BY_DEFAULT, Facts
from mcp_specproxy.policy.profiles import FileLocation, fingerprint
from tests.policy.building import TOOLS, allowed, decide, policy_of


def test_without_a_config_only_a_hinted_tool_runs_ahead_and_on_probation():
    policy = policy_of()
    assert policy.eligible == {"get"}
    assert (decide(policy, "get").comparisons, decide(policy, "get").writes) == (2, False)
    assert decide(policy, "get_other").writes
    assert allowed(policy, "get_other") is None


@pytest.mark.parametrize(
    "config", ["trust_annotations: false", "tools: {get: never}", "tools: {get: {read_only: false}}"]
)
def test_the_config_outranks_a_hint(config):
    assert policy_of(config).eligible == set()
    assert decide(policy_of(config), "get").mode == "never"


def test_a_name_outranks_a_glob_and_a_longer_glob_a_shorter_one():
    policy = policy_of("tools: {'*': {mode: full, ttl: 5s}, 'get*': never, get: full}")
    assert [decide(policy, tool["name"]).mode for tool in TOOLS] == ["full", "never", "full"]
    assert (decide(policy, "get").ttl, decide(policy, "get").comparisons) == (5, 0)


def test_a_tool_that_is_not_listed_never_runs_ahead():
    assert decide(policy_of("tools: {'*': full}"), "unlisted").mode == "never"


def test_a_declared_read_that_is_not_run_ahead_is_no_barrier():
    assert not decide(policy_of("tools: {send: {mode: never, read_only: true}}"), "send").writes


@pytest.mark.parametrize(
    ("condition", "passes", "fails"),
    [
        ("[GET, HEAD]", "HEAD", "get"),
        ("1", 1, True),
        ("{glob: 'a*'}", ["ab", "ac"], ["ab", "b"]),
        ("{regex: 'a+'}", "aa", "aa\n"),
        ("{path: 'docs/*'}", "./docs/a.md", "docs/../.ssh/config"),
        ("{host: '*.example.com'}", "https://A.example.com/x", "https://a.example.com@other.org/"),
        ("{command: 'git status*'}", "git  status -s", "git status; rm x"),
        ("{glob: '*'}", "a", 1),
        ("{glob: '*'}", ["a"], []),
        ("{path: '*.md'}", "a/../b.md", "../b.md"),
        ("{host: '*'}", "http://example.com", 5),
        ("{host: example.com}", "https://example.com", "https://other.org\\@example.com/"),
        ("{host: example.com}", "https://example.com", "ftp://example.com/"),
        ("{command: 'git status*'}", "git status", "git push"),
        ("{command: 'git status *'}", "git status -s", "git status $(rm x)"),
        ("{sql: read}", "-- why\nSELECT 1", "SELECT 1; DROP TABLE t"),
    ],
)
def test_a_call_that_fails_its_condition_is_a_write_even_for_a_hinted_tool(condition, passes, fails):
    policy = policy_of(f"tools: {{get: {{mode: full, when: {{a.b: {condition}}}}}}}")
    assert decide(policy, "get", a={"b": passes}).mode == "full"
    assert decide(policy, "get", a={"b": fails}).writes
    assert decide(policy, "get").writes


def test_a_condition_can_ask_for_an_argument_to_be_absent():
    policy = policy_of("tools: {send: {mode: full, when: {dry: {absent: true}}}}")
    assert [decide(policy, "send", **given).mode for given in ({}, {"dry": None})] == ["full", "never"]


def test_a_guess_at_another_servers_tool_of_the_same_name_is_not_launched():
    assert policy_of().candidates([Guess(Call("other", "get", {}), 1, "test")]) == []


@pytest.mark.parametrize(("mode", "failed"), [("full", True), ("sandbox", False)])
def test_only_a_sandbox_may_serve_errors(mode, failed):
    decision = decide(policy_of(f"tools: {{get: {{mode: {mode}, serve_errors: true}}}}"), "get")
    assert decision.failed({"isError": True}) == failed


@pytest.mark.parametrize(
    ("rule", "timeout"),
    [("", None), ("when: {q: {sql: read}}", 5), ("when: {q: {sql: read}}, timeout: 9s", 9)],
)
def test_a_guessed_query_has_a_time_limit_of_its_own(rule, timeout):
    assert (
        decide(policy_of(f"tools: {{get: {{mode: full, {rule}}}}}"), "get", q="SELECT 1").timeout == timeout
    )


@pytest.mark.parametrize(("mode", "sent"), [("full", "x1"), ("sandbox", "1")])
def test_a_prefix_and_a_witness_are_for_reads_alone(mode, sent):
    rule = f"mode: {mode}, prefix: {{q: x}}, witness: {{kind: file, argument: q}}"
    guess = allowed(policy_of(f"tools: {{get: {{{rule}}}}}"), "get", q="1")
    assert (guess.sends.arguments["q"], bool(guess.decision.witness)) == (sent, mode == "full")


def test_a_secret_file_is_guessed_only_where_the_config_allows_it():
    assert allowed(policy_of(), "get", path="app/.env") is None
    assert allowed(policy_of("allow_addresses: ['app/*']"), "get", path="app/.env")


@pytest.mark.parametrize(("local", "certain"), [(True, True), (True, False), (False, False)])
def test_a_profiles_witness_is_complete_only_where_the_servers_files_are_known(local, certain):
    policy = policy_of("tools: {get: {mode: full, witness: {kind: file, argument: q, complete: true}}}")
    policy.sources.location = FileLocation(local=local, certain=certain)
    tool = policy.tool("get")
    witness = tool.decide(replace(tool.ruling({}), witness_from_profile=True), {"q": "a"}).witness
    assert (witness.local, witness.complete) == (local, certain)


def test_a_condition_sees_the_schemas_default():
    assert decide(policy_of("tools: {send: {mode: full, when: {method: GET}}}"), "send").mode == "full"


def test_a_rule_that_is_pinned_to_a_definition_lapses_with_it():
    config = f"tools: {{send: {{mode: full, fingerprint: '{fingerprint(TOOLS[2])}'}}}}"
    assert decide(policy_of(config), "send").mode == "full"
    assert decide(policy_of(config, [{**TOOLS[2], "description": "Deletes too"}]), "send").mode == "never"


def test_a_dry_run_is_sent_only_with_arguments_that_the_tool_declares():
    config = "tools: {send: {mode: dry_run, dry_run: {%s: true}}}"
    assert allowed(policy_of(config % "dry"), "send", dry=False).sends.arguments == {"dry": True}
    assert allowed(policy_of(config % "preview"), "send") is None


def test_a_warm_up_may_only_make_a_call_that_could_run_ahead():
    config = "tools: {send: {mode: warmup, warmup: {tool: %s}}}"
    assert allowed(policy_of(config % "get"), "send").sends == Call("s", "get", {})
    assert allowed(policy_of(config % "get_other"), "send") is None


def test_a_guess_that_does_not_fit_the_schema_is_not_launched():
    assert allowed(policy_of(), "get", n=1)
    assert allowed(policy_of(), "get", n="one") is None


@pytest.mark.parametrize(
    ("restriction", "tools", "launched"),
    [
        (ASKS_BY_DEFAULT, "{}", False),
        (ASKS_BY_DEFAULT, "{get: {}}", True),
        ("a deny rule", "{get: {}}", False),
        ("a deny rule", "{'*': full}", False),
        ("a deny rule", "{get: full}", True),
    ],
)
def test_the_clients_permissions_bind_unless_the_config_names_the_tool(restriction, tools, launched):
    policy = policy_of(f"tools: {tools}", facts=Facts(restrictions=lambda tool: restriction))
    assert bool(allowed(policy, "get")) == launched


def test_an_error_in_plain_text_counts_as_a_failure_where_that_is_declared():
    declared = decide(policy_of("tools: {get: {failure: 'Error:'}}"), "get")
    assert not declared.failed({"content": [{"type": "text", "text": "no Error: here"}]})
    result = {"content": [{"type": "text", "text": "Error: no such row"}]}
    assert decide(policy_of("tools: {get: {failure: 'Error:'}}"), "get").failed(result)
    assert not decide(policy_of(), "get").failed(result)


def test_a_name_seen_in_a_result_shares_its_ids_key_until_a_write():
    policy = policy_of("tools: {get: {keys: {project: entity}}}")
    policy.observe({"structuredContent": {"id": "p1", "name": "Apollo"}}, writes=False)
    policy = policy.updated(TOOLS, Facts())
    assert decide(policy, "get", project="Apollo").key == decide(policy, "get", project="p1").key
    policy.observe({}, writes=True)
    assert decide(policy, "get", project="Apollo").key != decide(policy, "get", project="p1").key


def test_the_nearest_guess_of_the_same_tool_is_matched_but_never_a_sandboxed_one():
    policy = policy_of("tools: {'*': {mode: full, keys: {q: fuzzy}}, send: sandbox}")
    held = [
        allowed(policy, "get_other", q="kubernetes ingress"),
        allowed(policy, "get", q="kuberentes ingress"),
        allowed(policy, "get", q="ingress kubernetes"),
        allowed(policy, "send", q="ingress kubernetes"),
    ]
    running = [SpeculativeCall(number, guess, 0, 0, witnessed=False) for number, guess in enumerate(held)]
    [rule] = decide(policy, "get", q="kubernetes ingress").near
    assert NearSearch(rule, running).run().speculation is running[2]
    assert NearSearch(rule, [running[0], running[3]]).run() is None
    assert decide(policy, "send", q="kubernetes ingress").near == ()
