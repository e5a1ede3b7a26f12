"""Rate limits: keeping within those that are known, and recognising a reply that reports one."""

import json
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeAlias

from mcp_specproxy.calls import Call, Reply, result_text, texts_in
from mcp_specproxy.policy.decision import Decision

# Of a known limit, unused speculations may take this share. None starts once all calls have taken the second.
WASTED_SHARE = 0.25
BUSY_SHARE = 0.5

# Most limits are counted by the minute.
UNSTATED_WAIT_S = 60.0
LONGEST_WAIT_S = 24 * 3600.0
TEXT_SEARCHED = 2000
# A refused read may have lost its turn to a guess that was sent this recently.
QUOTA_WINDOW_S = 60.0
# A refused read is sent again for at most this long: clients give up on a call after about a minute.
RETRIES_FOR_S = 30.0
# Where the server names no wait, its limit may be by the hour.
BLIND_RETRIES_FOR_S = 4.0
FIRST_RETRY_S = 0.25

# The words must stand alone, since an error may name a file or a table such as `rate_limit.py`.
_LIMITED = re.compile(
    r"(?i)(?<![/\\-])(?:"
    r"\brate[ -]?limit(?:s|ed|ing)?|rate[_-]?limit[_-]?(?:ed|exceeded|reached|error|exception)"
    r"|too[ _]?many[ _]?requests|quota[ _]?exceeded|(?:status|code|http|error)\W{0,4}429"
    r"|(?:usage|hourly|daily|monthly|keyless) (?:limit|cap)"
    r")(?![\w/-]|\.\w)"
)
_WAIT = re.compile(
    r"(?i)(?:retry[ _-]?(?:after|in)|try again (?:after|in))[a-z_]{0,12}"
    r"\W{0,4}(\d{1,9}(?:\.\d+)?)\s*(ms|mil|m|h)?"
)
_UNITS = {"ms": 0.001, "mil": 0.001, "m": 60.0, "h": 3600.0}
# How servers pass on their API's refusal without `isError`: its JSON, or a message with a line for the wait.
_UNMARKED_REFUSAL = re.compile(
    r'\A\{(?=[^{]*"status": ?429\b)(?=[^{]*"code": ?"rate_limit)|\A(?s:.{1,500})\nRetry after: \d+s(?:\n|\Z)'
)


CallsSent: TypeAlias = dict[tuple[str, float], dict[Hashable, tuple[float, bool]]]
"""By limit and then by call: when it was sent, and whether the client asked for it."""


class Allowance:
    """Counts the calls under each known limit, so that speculations leave room for real calls."""

    def __init__(self, sent: CallsSent | None = None) -> None:
        """Connections that draw on one quota share `sent`, and each numbers its own calls."""
        self._sent = {} if sent is None else sent

    def spend(self, now: float, decision: Decision, call: Hashable, *, asked_for: bool) -> None:
        for limit in decision.rate_limits:
            self._recent(now, limit.group, limit.per)[self, call] = now, asked_for

    def was_asked_for(self, call: Hashable) -> None:
        """A speculation has been served, so it took no more than its real call would have."""
        for sent in self._sent.values():
            if (self, call) in sent:
                sent[self, call] = sent[self, call][0], True

    def refund(self, call: Hashable) -> None:
        for sent in self._sent.values():
            sent.pop((self, call), None)

    def has_room(self, now: float, decision: Decision) -> bool:
        """Whether one more speculation may start."""
        for limit in decision.rate_limits:
            asked_for = [asked for _, asked in self._recent(now, limit.group, limit.per).values()]
            wasted = asked_for.count(False) + 1
            spent = len(asked_for) + 1
            if wasted > WASTED_SHARE * limit.calls or spent > BUSY_SHARE * limit.calls:
                return False
        return True

    def _recent(self, now: float, group: str, seconds: float) -> dict[Hashable, tuple[float, bool]]:
        sent = self._sent.setdefault((group, seconds), {})
        while sent:
            oldest = next(iter(sent))
            if now - sent[oldest][0] < seconds:
                break
            del sent[oldest]
        return sent


@dataclass(frozen=True, slots=True)
class Wait:
    """How long a rate limit asks its caller to wait."""

    seconds: float
    is_stated: bool
    """False if the reply named no time, so that `seconds` is an assumption."""


def wait_asked(reply: Reply, call: Call | None = None, decision: Decision | None = None) -> Wait | None:
    """The wait, if this is a rate-limit reply. MCP has no code for one, so servers say it in many ways.

    Words that only repeat the arguments of `call` do not count. `decision` knows errors without `isError`.
    """
    text = _refusal_text(reply, call, decision)
    if text is None:
        return None
    stated = _WAIT.search(text)
    if not stated:
        return Wait(UNSTATED_WAIT_S, is_stated=False)
    unit_s = _UNITS[stated[2].lower()] if stated[2] else 1.0
    return Wait(min(LONGEST_WAIT_S, float(stated[1]) * unit_s), is_stated=True)


def _refusal_text(reply: Reply, call: Call | None, decision: Decision | None) -> str | None:
    """The text of a reply that reports a rate limit, or None for any other reply."""
    result = reply.result
    if result is None:
        text = json.dumps(reply.error)[:TEXT_SEARCHED]
    else:
        text = result_text(result)[:TEXT_SEARCHED]
        if _UNMARKED_REFUSAL.match(text):
            return text
        if not result.get("isError") and not (decision and decision.failed(result)):
            return None
        text += f" {result.get('structuredContent')} {result.get('_meta')}"[:TEXT_SEARCHED]
    if not _LIMITED.search(text):
        return None
    for given in texts_in(call.arguments if call else None):
        if len(given) <= len(text) and _LIMITED.search(given):
            text = text.replace(given, " ")
    return text if _LIMITED.search(text) else None


def retry_delay(wait: Wait | None, tries: int, elapsed: float) -> float | None:
    """The pause before a refused read is sent again, after `tries` retries; or None to pass the reply on."""
    if wait is None:
        return None
    delay = max(FIRST_RETRY_S * 2.0**tries, wait.seconds if wait.is_stated else 0.0)
    return delay if elapsed + delay <= (RETRIES_FOR_S if wait.is_stated else BLIND_RETRIES_FOR_S) else None
