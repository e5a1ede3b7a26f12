"""Which keys of a request's `_meta` last from call to call, and which only label one call.

A speculation carries the lasting keys, and answers only a call that has the same values for them.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.syntax import matches_any
from mcp_specproxy.redaction import Redactor

META = "io.modelcontextprotocol/"
# These differ from call to call, and do not change the answer. Without `logLevel` a request causes no logs.
_PER_CALL_META = (
    "progresstoken",
    "traceparent",
    "tracestate",
    "baggage",
    f"{META}loglevel",
    "claudecode/*",
    "vscode.*",
    "x-codex-*",
    "itemid",
    *(f"*{kind}id" for kind in ("request", "response", "call", "tooluse", "turn", "thread", "trace", "span")),
)
# Past these limits a key is taken to last, which can only cost hits.
MAX_KEYS, MAX_VALUES, MAX_CHARS = 32, 20_000, 200

_IDENTITY = re.compile(
    r"(?i)user|usr|tenant|session|sess[_-]|account|acct|customer|cust[_-]|client|member|owner|actor|subject"
    r"|principal|identity|login|e-?mail|team|workspace|project|conversation|role|scope|auth|token|secret|passw"
    r"|credential|cookie|bearer|jwt|signature|key|(?<![a-z])(?:org|uid|sid|sub|cus)|organi[sz]ation|\w@\w"
)
_PERSONAL_NAME = re.compile(r"[^\W\d_]{3,15}(?:[ ._-][^\W\d_]{2,15}){0,3}")


class MetaKeys:
    """Sorts a client's `_meta` keys, and learns which unknown ones label a single call.

    An unknown key is left out once it has had two values, as long as none repeats or looks like an identity.
    """

    def __init__(self, ignored: Sequence[str] = ()) -> None:
        self.repeated: set[str] = set()
        """Unknown keys of which a value has come twice. They last for good."""
        self._ignored = ignored
        self._is_known_label: dict[str, bool] = {}
        self._values: dict[str, set[int] | None] = {}
        """By unknown key: hashes of its values so far, or None once it is taken to last."""
        self._redact: Redactor | None = None

    @property
    def learned(self) -> tuple[str, ...]:
        """The unknown keys that are left out for now."""
        return tuple(sorted(filter(self._is_learned, self._values)))

    def lasting(self, meta: JsonObject, *, is_call: bool) -> JsonObject:
        """The lasting part of a request's `_meta`. Only the values that come with calls are learned from."""
        unknown = {key: value for key, value in meta.items() if not self._labels_a_call(key)}
        for key, value in unknown.items() if is_call else ():
            self._note(key, value)
        return {key: value for key, value in unknown.items() if not self._is_learned(key)}

    def _labels_a_call(self, key: str) -> bool:
        if (known := self._is_known_label.get(key)) is None:
            folded = key.lower().replace("_", "")
            known = matches_any(folded, _PER_CALL_META) or matches_any(key, self._ignored)
            if len(self._is_known_label) < MAX_KEYS:
                self._is_known_label[key] = known
        return known

    def _is_learned(self, key: str) -> bool:
        return len(self._values.get(key) or ()) > 1 and key not in self.repeated

    def _note(self, key: str, value: Any) -> None:
        if key not in self._values and len(self._values) < MAX_KEYS:
            may_label = len(key) <= MAX_CHARS and not key.startswith(META) and not _IDENTITY.search(key)
            self._values[key] = set() if may_label else None
        if (seen := self._values.get(key)) is None:
            return
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        if hash(text) in seen:
            self.repeated.add(key)
        seen.add(hash(text))
        if key in self.repeated or len(seen) > MAX_VALUES or self._may_identify(text):
            self._values[key] = None

    def _may_identify(self, text: str) -> bool:
        if len(text) > MAX_CHARS or _PERSONAL_NAME.fullmatch(text):
            return True
        # Letters at random spell short words now and then, so only whole parts of a value are looked at.
        words = " ".join(f"{part}_" for part in re.findall(r"(?<![^\W_])[A-Za-z@]{1,16}\d*(?![^\W_])", text))
        self._redact = self._redact or Redactor()
        return "@" in text or _IDENTITY.search(words) is not None or self._redact(text) != text
