"""Replies that report a rate limit, and limits that are known beforehand."""

import json

import pytest

from mcp_specproxy.calls import Call
from mcp_specproxy.config.servers import ServerSettings
from mcp_specproxy.engine.rate_limits import wait_asked
from mcp_specproxy.policy.decision import Facts
from mcp_specproxy.policy.policy import Policy
from mcp_specproxy.wire.message import Message
from mcp_specproxy.wire.process import Program
from mcp_specproxy.wire.protocol import reply_of
from tests.engine.simulation import Simulation
from tests.policy.building import decide, policy_of

NOTION = {"status": 429, "object": "error", "code": "rate_limited", "message": "You have been rate limited."}


def said(text, is_error=True):
    return {"result": {"content": [{"type": "text", "text": text}], "isError": is_error}}


@pytest.mark.parametrize(
    ("reply", "wait"),
    [
        ({"error": {"code": -32603, "message": "x", "data": {"httpStatus": 429, "retryAfter": 7.5}}}, 7.5),
        (said("API rate limit exceeded"), 60),
        (said("Too many requests. Try again in 2 minutes."), 120),
        (said('{"code": "rate_limited", "retry_after": 3}'), 3),
        (said("rate limit: retry after 250ms"), 0.25),
        (said("RateLimitError: slow down"), 60),
        (said(json.dumps(NOTION), is_error=False), 60),
        (said("You have made many searches.\nRetry after: 42s\n\nContinuation options:", is_error=False), 42),
        (said("ENOENT: no such file, open 'src/rate_limit.py'"), None),
        (said("cannot read docs/rate-limits/index.md or ratelimit.go"), None),
        (said('relation "rate_limits" does not exist'), None),
        (said("ImportError: cannot import name RateLimiter from too_many_requests.py"), None),
        (said("no such issue: 429"), None),
        (said("An article on rate limits", is_error=False), None),
    ],
)
def test_a_rate_limit_reply_is_recognised_with_its_wait(reply, wait):
    asked = wait_asked(reply_of(Message.of(id=1, **reply)))
    assert (asked and asked.seconds) == wait


def test_an_error_that_repeats_the_calls_own_words_is_no_rate_limit():
    reply = reply_of(Message.of(id=1, **said("There is no page called API rate limit exceeded")))
    assert wait_asked(reply, Call("s", "get", {"title": "API rate limit exceeded"})) is None
    assert wait_asked(reply, Call("s", "get", {"title": "API"}))


def test_a_rate_limit_is_recognised_in_an_error_that_only_the_tools_rule_knows():
    reply = reply_of(Message.of(id=1, **said("Sorry: too many requests", is_error=False)))
    assert wait_asked(reply) is None
    assert wait_asked(reply, decision=decide(policy_of("tools: {get: {failure: Sorry}}"), "get"))


def limited():
    return Simulation(seconds=0.1, rule={"mode": "full", "rate_limit": {"calls": 20}}, ttl=600)


def test_wrong_guesses_take_a_quarter_of_a_known_limit_in_any_minute():
    run = limited()
    for second in range(90):
        run.guess({f"wrong {second}": 1})
        run.wait(1)
        assert len(run.launched) == (min(second + 1, 5) if second < 60 else 5 + min(second - 59, 5))


def test_hits_are_no_waste_and_guessing_stops_once_half_of_a_limit_is_used():
    run = limited()
    for number in range(14):
        run.guess({number: 1})
        run.wait(1)
        run.call(number)
    assert [call.miss for call in run.calls] == [None] * 10 + ["rate_limit"] * 4


@pytest.mark.parametrize(
    ("flags", "env", "calls"),
    [
        ((), {}, [20]),
        ((), {"DDG_FETCH_RPM": "8"}, [8]),
        ((), {"DDG_FETCH_RPM": "many"}, [20]),
        (("--fetch-rpm=60", "--fetch-host-rpm", "6"), {"DDG_FETCH_RPM": "8"}, [60, 6]),
    ],
)
def test_a_profiles_limit_follows_the_servers_own_flags_and_variables(flags, env, calls):
    facts = Facts("ddg-search", Program(("duckduckgo-mcp-server", *flags), env, "/"))
    policy = Policy("s", ServerSettings(), [{"name": "fetch_content"}], facts)
    assert [limit.calls for limit in decide(policy, "fetch_content").rate_limits] == calls


def test_tavilys_unmarked_errors_are_failures_and_its_results_are_not():
    decision = decide(
        Policy("s", ServerSettings(), [{"name": "tavily_search"}], Facts("tavily-mcp")), "tavily_search"
    )
    refusal = said("You have reached the daily keyless limit.\n\nContinuation options:", is_error=False)
    assert decision.failed(refusal["result"])
    assert wait_asked(reply_of(Message.of(id=1, **refusal)), decision=decision)
    assert not decision.failed(
        said("Detailed Results:\n\nTitle: Rate limit exceeded", is_error=False)["result"]
    )
