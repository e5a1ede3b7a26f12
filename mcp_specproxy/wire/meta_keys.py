"""Which parts of a request's `_meta` last from call to call, and which only trace one call.

A speculation carries the lasting parts, and answers only a call that has the same. A part lasts unless there
is evidence that it only traces: keeping one too many costs hits, and dropping one gives wrong answers.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.syntax import matches_any
from mcp_specproxy.errors import warn_once
from mcp_specproxy.redaction import default_redactor
from mcp_specproxy.wire.protocol import META

BAGGAGE = "baggage"
CODEX_TURN = "x-codex-turn-metadata"
# Without this key a request causes no logs.
LOG_LEVEL = f"{META}logLevel"
# Past these limits a key is taken to last, which can only cost hits.
MAX_KEYS = 64
MAX_VALUES = 20_000
MAX_CHARS = 200
# A lasting key with this many values and no repeat is worth telling the user about.
VALUES_BEFORE_ADVICE = 8

# This matches a whole `plain_name`, so `requestId` traces a call and `pullRequestId` does not.
_TRACING = re.compile(
    r"progresstoken"
    # Trace context: W3C's, Zipkin's, Jaeger's, Amazon's, Google's, LangSmith's, Datadog's and Sentry's.
    r"|traceparent|tracestate|b3|xb3(?:traceid|spanid|parentspanid|sampled|flags)"
    r"|ubertraceid|xamzntraceid|xcloudtracecontext|langsmithtrace"
    r"|xdatadog(?:traceid|parentid|samplingpriority)"
    r"|sentry(?:trace|traceid|sampled|samplerate|samplerand|transaction|replayid)"
    r"|sentry(?:publickey|orgid|release|environment)|sampled|samplingpriority"
    # The ids of a call, of the model's response, and of the turn that they belong to.
    r"|(?:x|http|vscode)?(?:request|response|toolcall|tooluse|turn|trace|span|parentspan|correlation)id"
    r"|turnstartedatunixms"
)
# From another client these may name a telephone call or an article in a shop, which a repeat then shows.
_TRACING_IN_CODEX = ("callId", "itemId")

_LABEL_NAME = re.compile(
    r"(?i)(?:^|[/.])(?:x[-_]?)?"
    r"(?:(?:request|req|call|tool|use|item|step|span|trace|turn|invocation|correlation|operation|op|rpc"
    r"|nonce|sequence|seq|attempt|label)[-_.]?){1,3}(?:id|ref|no|number|count|counter|index|tag)?$"
)
_RANDOM_ID = re.compile(
    r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|(?<![a-z0-9])(?!\d{8}T\d{4})(?=[a-z]*\d)(?=\d*[a-z])[a-z0-9]{16,}"
)
# A version's id can be as random as a call's, and changes the answer only when the data has changed.
_STATE_NAME = re.compile(
    r"(?i)version|revision|snapshot|commit|checkpoint|cursor|etag|hash|digest|state|transaction|branch"
    r"|as[-_]?of|(?<![a-z])(?:rev|ref|sha|head|txn?|at|since)(?![a-z])"
)
_IDENTITY = re.compile(
    r"(?i)user|usr|tenant|session|sess[_-]|account|acct|customer|cust[_-]|client|member|owner|actor|subject"
    r"|principal|identity|login|e-?mail|team|workspace|project|conversation|thread|role|scope|auth|token"
    r"|secret|passw|credential|cookie|bearer|jwt|signature|key|(?<![a-z])(?:org|uid|sid|sub|cus)"
    r"|organi[sz]ation|\w@\w"
)
_PERSONAL_NAME = re.compile(r"[^\W\d_]{3,15}(?:[ ._-][^\W\d_]{2,15}){0,3}")


def plain_name(key: str) -> str:
    """A key without its prefix, capitals and punctuation: `acme/Thread_ID` gives `threadid`."""
    return key.rpartition("/")[2].lower().replace("_", "").replace("-", "").replace(".", "")


def only_traces(name: str) -> bool:
    """Whether a `_meta` key, a member of baggage or a header is known by its name only to trace a call."""
    return name == LOG_LEVEL or _TRACING.fullmatch(plain_name(name)) is not None


def filtered_baggage(baggage: str, keeps: Callable[[str, str], bool]) -> str:
    """W3C baggage with the members that `keeps` accepts by name and value, in one order and spacing."""
    members = []
    for member in baggage.split(","):
        name, equals, rest = member.partition("=")
        name = name.strip()
        value = ";".join(part.strip() for part in rest.split(";"))
        if (name or equals) and keeps(name, value):
            members.append((name, name + equals + value))
    # Members of one name keep their order, since a server takes either the first or the last.
    members.sort(key=lambda member: member[0])
    return ",".join(text for _, text in members)


class MetaKeys:
    """Sorts the parts of a client's `_meta`, and learns which unknown ones label a single call.

    An unknown key is left out if its name or its values are like a label's, and no value has come twice. The
    members of baggage and of Codex's metadata count as keys, named like `baggage/user.role`.
    """

    def __init__(self, ignored: Sequence[str] = ()) -> None:
        self.repeated: set[str] = set()
        """Keys that were like labels until a value came twice. They last for good."""
        self._ignored = ignored
        self._is_known_label: dict[str, bool] = {}
        self._values: dict[str, set[int] | None] = {}
        """By unknown key: hashes of its values so far, or None once there is no more to learn from them."""
        self._like_labels: set[str] = set()
        self._learned: set[str] = set()

    @property
    def learned(self) -> tuple[str, ...]:
        """The unknown keys that are left out for now."""
        return tuple(sorted(self._learned - self.repeated))

    def lasting(self, meta: JsonObject, *, is_call: bool) -> JsonObject:
        """The lasting part of a request's `_meta`. Only the values that come with calls are learned from."""
        lasting = {}
        for key, value in meta.items():
            if self._labels_a_call(key) or (key in _TRACING_IN_CODEX and CODEX_TURN in meta):
                continue
            if key in (BAGGAGE, CODEX_TURN) and isinstance(value, str | dict):
                if members := self._lasting_members(key, value, is_call):
                    lasting[key] = members
            elif self._lasts(key, value, is_call):
                lasting[key] = value
        return lasting

    def _lasting_members(self, key: str, members: str | JsonObject, is_call: bool) -> str | JsonObject:
        def keeps(name: str, value: Any) -> bool:
            name = f"{key}/{name}"
            return not self._labels_a_call(name) and self._lasts(name, value, is_call)

        if isinstance(members, dict):
            return {name: value for name, value in members.items() if keeps(name, value)}
        return filtered_baggage(members, keeps) if key == BAGGAGE else members

    def _labels_a_call(self, key: str) -> bool:
        known = self._is_known_label.get(key)
        if known is None:
            known = only_traces(key) or matches_any(key, self._ignored)
            if len(self._is_known_label) < MAX_KEYS:
                self._is_known_label[key] = known
        return known

    def _lasts(self, key: str, value: Any, is_call: bool) -> bool:
        if is_call and self._is_watched(key):
            self._note(key, value if isinstance(value, str) else json.dumps(value, sort_keys=True))
        return key not in self._learned or key in self.repeated

    def _is_watched(self, key: str) -> bool:
        if key not in self._values and len(self._values) < MAX_KEYS:
            may_label = len(key) <= MAX_CHARS and not key.startswith(META) and not _IDENTITY.search(key)
            self._values[key] = set() if may_label else None
        return self._values.get(key) is not None

    def _note(self, key: str, text: str) -> None:
        seen = self._values[key]
        assert seen is not None
        if not seen and _is_like_a_label(key, text):
            self._like_labels.add(key)
        is_like_a_label = key in self._like_labels
        is_repeat = hash(text) in seen
        seen.add(hash(text))
        if is_repeat and is_like_a_label:
            self.repeated.add(key)
        if is_repeat or key in self.repeated or len(seen) > MAX_VALUES or self._may_identify(text):
            self._values[key] = None
            self._learned.discard(key)
        elif is_like_a_label and (len(seen) > 1 or key in _TRACING_IN_CODEX):
            self._learned.add(key)
        elif len(seen) >= VALUES_BEFORE_ADVICE:
            self._values[key] = None
            advice = "if it cannot change an answer, list it under `ignore_meta`"
            warn_once(f"`_meta` key {key!r}", f"is new in each call, so no guess answers one; {advice}")

    def _may_identify(self, text: str) -> bool:
        if len(text) > MAX_CHARS or _PERSONAL_NAME.fullmatch(text):
            return True
        # Letters at random spell short words now and then, so only whole parts of a value are looked at.
        words = " ".join(f"{part}_" for part in re.findall(r"(?<![^\W_])[A-Za-z@]{1,16}\d*(?![^\W_])", text))
        return "@" in text or _IDENTITY.search(words) is not None or default_redactor()(text) != text


def _is_like_a_label(key: str, text: str) -> bool:
    """Whether a key's name says that it labels a call, or its value is random and stands for no state.

    Being new in each call is not enough. So is a time, a locale or a record's number, and a guess without one
    may pass any number of checks before it gets another answer.
    """
    if _LABEL_NAME.search(key):
        return True
    return len(text) <= MAX_CHARS and bool(_RANDOM_ID.search(text)) and not _STATE_NAME.search(key)
