import json
from random import Random

import pytest

from mcp_specproxy.policy.probation import RETRY_AFTER_S, Probation, same_answer
from tests.policy.building import TOOLS, decide, policy_of

GET = decide(policy_of(), "get")


def text(value):
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


def test_two_passes_vouch_for_results_of_about_the_age_that_was_checked():
    probation = Probation(Random(0))
    for _ in range(2):
        assert probation.must_compare(0, GET, age=2, recheck=0)
        probation.passed(0, GET, age=2)
    assert not probation.must_compare(0, GET, age=5, recheck=0)
    assert probation.must_compare(0, GET, age=20, recheck=0)
    assert probation.must_compare(0, GET, age=5, recheck=1)


def test_trust_lapses_when_the_definition_changes():
    probation = Probation(Random(0))
    probation.recall([probation.passed(0, GET, 1), probation.passed(0, GET, 1)])
    changed = decide(policy_of(tools=[{**TOOLS[0], "description": "new"}]), "get")
    assert probation.must_compare(0, changed, age=0, recheck=0)


def test_a_failure_is_remembered_by_a_later_session_and_forgiven_much_later():
    later = Probation(Random(0))
    later.recall([Probation(Random(0)).failed(0, GET, "it differed")])
    later.passed(1, GET, age=0)
    assert later.failure(60, GET) == "it differed"
    assert later.failure(RETRY_AFTER_S + 1, GET) is None


def test_two_answers_to_one_call_contradict_each_other_unless_a_write_came_between():
    probation = Probation(Random(0))
    assert not probation.contradicts(GET, text(1))
    probation.forget_answers()
    assert not probation.contradicts(GET, text(2))
    assert probation.contradicts(GET, text(3))


def test_volatile_fields_are_left_out_of_the_comparison_inside_json_text_too():
    one, other = text({"n": 1, "request_id": "a"}), text({"n": 1, "request_id": "b"})
    assert not same_answer(one, other, ())
    assert same_answer(one, other, ["request_*"])
    assert not same_answer(one, text({"n": 2, "request_id": "a"}), ["request_*"])


def test_a_stored_failure_outranks_a_later_pass_until_it_expires():
    decision = decide(policy_of(), "get")
    failure = Probation(Random(0)).failed(0, decision, "why")
    for passed_at, expected in ((10, "why"), (10**6, None)):
        probation = Probation(Random(0))
        probation.passed(passed_at, decision, 0)
        probation.recall([failure])
        assert probation.failure(20, decision) == expected


@pytest.mark.parametrize(("rule", "is_error"), [("full", False), ("sandbox", False), ("{}", True)])
def test_declared_reads_sandboxed_runs_and_errors_may_differ_from_call_to_call(rule, is_error):
    probation, decision = Probation(Random(0)), decide(policy_of(f"tools: {{get: {rule}}}"), "get")
    assert not any(probation.contradicts(decision, text(n) | {"isError": is_error}) for n in "12")


def test_a_declared_read_is_not_checked_for_its_age():
    assert not Probation(Random(0)).must_compare(0, decide(policy_of("tools: {get: full}"), "get"), 20, 0)
