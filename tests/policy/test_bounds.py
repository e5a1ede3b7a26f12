"""Inputs that would take hours without a bound. A test that hangs is ended by its time limit."""

import json

import pytest

from mcp_specproxy.calls import Call
from mcp_specproxy.clients.editing import jsonc
from mcp_specproxy.config.syntax import expand
from mcp_specproxy.config.tools import HandRule
from mcp_specproxy.context import CallEnded
from mcp_specproxy.predict.patterns import documents
from mcp_specproxy.predict.patterns.parameters import GuessableTool
from mcp_specproxy.predict.rules import RulePredictor
from mcp_specproxy.redaction import REDACTED, Redactor
from specproxy_canonicalizers import Canonicalizer
from specproxy_canonicalizers.sql.reads import why_not_a_read
from tests.policy.building import allowed, decide, policy_of
from tests.prediction.agent import result

BACKTRACKS, BAIT = "(a|a|aa)+$", "a" * 80 + "!"


def with_schema(schema, rule="full"):
    return policy_of(f"tools: {{t: {rule}}}", [{"name": "t", "inputSchema": schema}])


def doubling(keyword, last):
    """Sixty definitions, each of which refers twice to the next."""
    definitions = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(60)}
    return {"properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": definitions | {"d60": last}}


def test_sql_that_the_parser_would_backtrack_over_is_no_read():
    assert "too long" in why_not_a_read("select 1 from t " + "join u " * 60)
    assert (
        why_not_a_read("select 1 from t " + "".join(f"join u{n} on u{n}.a = t.a " for n in range(60))) is None
    )


@pytest.mark.parametrize("mode", ["full", "never"])
def test_a_call_whose_condition_cannot_be_checked_in_time_is_a_write(mode):
    policy = policy_of(f"tools: {{get: [{{mode: {mode}, when: {{q: {{regex: '{BACKTRACKS}'}}}}}}, full]}}")
    decision = decide(policy, "get", q=BAIT)
    assert (decision.mode, decision.writes) == ("never", True) and "takes too long" in decision.reason
    assert decide(policy, "get", q="aa").mode == mode


def test_a_result_whose_failure_pattern_takes_too_long_is_not_served():
    assert decide(policy_of(f"tools: {{get: {{failure: '{BACKTRACKS}'}}}}"), "get").failed(result(BAIT))


def test_a_rule_whose_pattern_takes_too_long_guesses_nothing():
    rule = HandRule(after="get", call="get", each=f"matches(text, '{BACKTRACKS}')", take={"n": "item"})
    predictor = RulePredictor("s", lambda: [rule], key=repr)
    predictor.observe(CallEnded(0, 1, Call("s", "get", {}), result(BAIT)))
    assert predictor.predict() == []


def test_a_text_that_cannot_be_searched_for_secrets_in_time_is_withheld_whole():
    assert Redactor([BACKTRACKS])(BAIT) == REDACTED


@pytest.mark.parametrize(
    "schema", [doubling("allOf", {}), doubling("anyOf", {"type": "null"}), doubling("oneOf", {})]
)
def test_a_schema_whose_references_multiply_allows_no_guess(schema):
    policy = with_schema(schema)
    assert decide(policy, "t", a=1).key == 't {"a":1}'
    assert allowed(policy, "t", a=1) is None
    assert not GuessableTool({"name": "t", "inputSchema": schema}).accepts({"a": 1})


def test_a_schema_with_exponentially_many_shapes_gives_keys_but_fails_every_condition():
    def reference(number):
        return {"$ref": f"#/$defs/d{number}"}

    definitions = {
        f"d{n}": {"properties": {"a": reference(n + 1), "b": reference(n + 1)}} for n in range(1, 60)
    }
    first = {"properties": {"a": {"allOf": [reference(0), reference(1)]}, "b": reference(0)}}
    schema = reference(0) | {"$defs": definitions | {"d0": first, "d60": {}}}
    assert Canonicalizer(schema).key({"b": 1, "a": 2}) == '{"a":2,"b":1}'
    assert decide(with_schema(schema, "{mode: full, when: {a: {absent: true}}}"), "t").mode == "never"


def test_a_schemas_patterns_are_matched_without_backtracking():
    schema = {"properties": {"a": {"pattern": f"^{BACKTRACKS}"}}, "patternProperties": {BACKTRACKS: {}}}
    assert allowed(with_schema(schema), "t", a=BAIT) is None
    assert allowed(with_schema(schema), "t", a="aa", **{BAIT: 1})


def test_defaults_do_not_inflate_the_key_of_a_long_list():
    keys = Canonicalizer({"properties": {"a": {"items": {"properties": {"b": {"default": "x" * 1000}}}}}})
    assert len(keys.key({"a": [{}] * 50_000})) < 200_000
    assert keys.key({"a": [{}]}) == keys.key({"a": [{"b": "x" * 1000}]})


def test_a_python_literal_that_is_cut_off_in_a_string_of_quotes_keeps_what_came_before(monkeypatch):
    monkeypatch.setattr(documents, "MAX_LITERAL_CHARS", 290_000)
    assert documents.parse_embedded(str([{"id": 1, "body": "\"'" * 200_000}])) == [{"id": 1}]


def test_config_text_without_an_end_is_read_in_one_pass():
    assert expand("${a:-" * 300_000, {}) == "${a:-" * 300_000
    for text in ('"' + '\\"' * 500_000, "/* " * 500_000):
        with pytest.raises(json.JSONDecodeError):
            jsonc.loads(text)
