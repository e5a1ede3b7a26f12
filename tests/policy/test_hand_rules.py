from mcp_specproxy.calls import Call
from mcp_specproxy.config.tools import HandRule
from mcp_specproxy.context import CallEnded, CallStarted, UserPrompt
from mcp_specproxy.predict.rules import RulePredictor

READ_LISTED = {
    "after": "list",
    "call": "read",
    "each": r"matches(text, '(\w+)\.txt')",
    "take": {"name": "item"},
}


def predictor_of(**changes):
    return RulePredictor("s", lambda: [HandRule(**{**READ_LISTED, "limit": 2, **changes})], key=repr)


def call(predictor, tool, writes=False, **arguments):
    made = Call("s", tool, arguments)
    predictor.observe(CallStarted(0, 1, made, writes))
    predictor.observe(CallEnded(0, 1, made, {"content": [{"text": "aa.txt bb.txt cc.txt"}]}))
    return [guess.call.arguments["name"] for guess in predictor.predict()]


def test_guesses_stand_over_reads_until_they_come_true_or_a_write_comes():
    predictor = predictor_of()
    assert call(predictor, "list") == ["aa", "bb"]
    assert call(predictor, "read", name="aa") == ["bb"]
    assert call(predictor, "save", writes=True) == []


def test_an_item_that_the_user_names_goes_first_and_one_already_read_goes_last():
    predictor = predictor_of()
    predictor.observe(UserPrompt(0, "What is in CC?"))
    call(predictor, "read", name="aa")
    assert call(predictor, "list") == ["cc", "bb"]


def test_a_rule_that_does_not_fit_is_logged_and_guesses_nothing(caplog):
    assert call(predictor_of(after="broken", each="matches(text, '(')"), "broken") == []
    assert "not a regular expression" in caplog.text
