import pytest

from mcp_specproxy.calls import Call
from mcp_specproxy.config.tools import HandRule
from mcp_specproxy.context import CallEnded, CallStarted, UserPrompt
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.predictor import PatternPredictor
from mcp_specproxy.predict.rules import RulePredictor

READ_LISTED = {
    "after": "list",
    "call": "read",
    "each": r"matches(text, '(\w+)\.txt')",
    "take": {"name": "item"},
}


def predictor_of(knowledge=None, **changes):
    rule = HandRule(**{**READ_LISTED, "limit": 2, **changes})
    return RulePredictor("s", lambda: [rule], repr, knowledge and PatternPredictor("s", knowledge))


def call(predictor, tool, writes=False, **arguments):
    made = Call("s", tool, arguments)
    predictor.observe(CallStarted(0, 1, made, writes))
    predictor.observe(CallEnded(0, 1, made, {"content": [{"text": "aa.txt bb.txt cc.txt"}]}))
    return [guess.call.arguments["name"] for guess in predictor.predict()]


def test_guesses_stand_over_reads_until_they_come_true_or_a_write_comes():
    predictor = predictor_of()
    assert call(predictor, "list") == ["aa", "bb"]
    assert call(predictor, "read", name="aa") == ["bb", "cc"], "the next item moves up"
    assert call(predictor, "save", writes=True) == []


def test_an_item_that_the_user_names_goes_first_and_one_already_read_goes_last():
    predictor = predictor_of()
    predictor.observe(UserPrompt(0, "What is in CC?"))
    call(predictor, "read", name="aa")
    assert call(predictor, "list") == ["cc", "bb"]


def test_a_rule_that_does_not_fit_is_logged_and_guesses_nothing(caplog):
    assert call(predictor_of(after="broken", each="matches(text, '(')"), "broken") == []
    assert "not a regular expression" in caplog.text


def test_decay_lowers_each_further_item():
    predictor = predictor_of(probability=0.6, decay=0.5, limit=3)
    call(predictor, "list")
    assert [guess.probability for guess in predictor.predict()] == pytest.approx([0.6, 0.3, 0.15])


@pytest.mark.parametrize(
    ("probability", "reads", "least", "most"),
    [(0.5, [], 0, 0.12), (0.5, ["aa", "bb", "cc"], 0.6, 1), (1, [], 1, 1)],
    ids=["never right", "always right", "certain"],
)
def test_a_rule_is_corrected_by_its_record_in_earlier_sessions(probability, reads, least, most):
    knowledge = Knowledge()
    for _ in range(12):
        predictor = predictor_of(knowledge, probability=probability)
        call(predictor, "list")
        first = predictor.predict()[0]
        for name in reads:
            call(predictor, "read", name=name)
        predictor.finish()
    assert least <= first.probability <= most
