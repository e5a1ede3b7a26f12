"""The records that recent writes have changed.

A write can take effect after its reply, as with a replica or a search index. A guess that started at once
would then read the old state, where the real call, a turn later, reads the new one. Nothing says which record
a call is about, so that is inferred from its values, erring towards a match.
"""

import math
import re
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from mcp_specproxy.calls import Call, JsonObject, result_text
from mcp_specproxy.engine.pauses import SHORTEST_TURN_S
from mcp_specproxy.policy.decision import Decision

MAX_WRITES = 128
# Ids are short, and come early. These bound the work that a large argument or result causes.
MAX_VALUES = 200
MAX_VALUE_CHARS = 500
MAX_RESULT_CHARS = 2000
# A value names no record if over half of the latest calls have it, and at least this many.
CALLS_KEPT = 16
LEAST_SHARING = 3

_TOKEN = re.compile(r"[^\W_]+(?:[-_.][^\W_]+)*")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_ID_WORDS = frozenset(
    {
        "id",
        "ids",
        "uuid",
        "guid",
        "key",
        "number",
        "sha",
        "path",
        "paths",
        "url",
        "urls",
        "uri",
        "name",
        "slug",
    }
)
_LIST_WORDS = frozenset({"list", "search", "find", "query", "count", "all"})


@dataclass(eq=False)
class _Write:
    at: float
    server: str | None
    decision: Decision | None
    text: str

    @cached_property
    def mentions(self) -> frozenset[str]:
        return frozenset(_tokens(self.text))


class LateWrites:
    """One conversation's writes that may not have taken effect yet."""

    def __init__(self) -> None:
        self._writes: deque[_Write] = deque(maxlen=MAX_WRITES)
        self._calls: deque[Call] = deque(maxlen=CALLS_KEPT)
        self._last_call = -math.inf
        self._shared: set[str] | None = None

    def wrote(
        self, now: float, server: str | None, given: Any, result: JsonObject | None, decision: Decision | None
    ) -> None:
        """A write has ended. The client's own tools have no `server`, and other servers no `decision`."""
        texts = [text for _, text in _values(given)]
        # The id of a record that the write has made is only in its result.
        texts.append(result_text(result or {})[:MAX_RESULT_CHARS])
        self._writes.append(_Write(now, server, decision, "\n".join(texts)))

    def called(self, now: float, call: Call) -> None:
        self._last_call = now
        self._calls.append(call)
        self._shared = None

    def was_read(self, started: float, call: Call) -> None:
        """A real read has its answer. A write at its record, in an earlier turn, is taken to have landed."""
        if not self._writes:
            return
        own = self._own_ids(call)
        for write in list(self._writes):
            if started - write.at > SHORTEST_TURN_S and own and own <= write.mentions:
                self._writes.remove(write)

    def may_change(self, now: float, ttl: float, call: Call, decision: Decision) -> bool:
        """Whether a write of the last `ttl` seconds may yet change this read's answer."""
        while self._writes and now - self._writes[0].at >= ttl:
            self._writes.popleft()
        writes = [
            write for write in self._writes if write.decision is None or write.decision.bears_on(decision)
        ]
        if not writes:
            return False
        own = self._own_ids(call)
        names = _names(call.arguments) - self._shared_names()
        if not own:
            # A conversation may be about one record, whose id is then in most of its calls.
            names |= _ids(call)
        if any(not names.isdisjoint(write.mentions) for write in writes):
            return True
        # A list or search can hold any record. It waits until the agent itself could have asked for it.
        is_list = not own or not _LIST_WORDS.isdisjoint(_words(call.tool))
        return is_list and any(
            write.server == call.server and self._last_call - write.at <= SHORTEST_TURN_S for write in writes
        )

    def _own_ids(self, call: Call) -> set[str]:
        return _ids(call) - self._shared_names()

    def _shared_names(self) -> set[str]:
        """The values that most calls have, such as an owner and a repository."""
        if self._shared is None:
            counts = Counter(name for call in self._calls for name in _names(call.arguments))
            least = max(LEAST_SHARING, len(self._calls) // 2 + 1)
            self._shared = {name for name, count in counts.items() if count >= least}
        return self._shared


def _values(arguments: Any) -> Iterator[tuple[str, str]]:
    """The first texts and numbers in a JSON value, outermost first, each with its argument's name."""
    queue = deque([("", arguments)])
    for _ in range(MAX_VALUES):
        if not queue:
            return
        name, value = queue.popleft()
        if isinstance(value, dict):
            queue += islice(value.items(), MAX_VALUES)
        elif isinstance(value, list):
            queue += ((name, item) for item in value[:MAX_VALUES])
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            yield name, str(value)[:MAX_VALUE_CHARS]


def _tokens(text: str) -> list[str]:
    """The words and ids in a text, spelled so that `#007` equals `7`, and a UUID its form without dashes."""
    found = _TOKEN.findall(text.casefold())
    return [token.removesuffix(".0").replace("-", "").lstrip("0") for token in found]


def _names(arguments: JsonObject) -> set[str]:
    """The last token of each value, which in a path or URL is the part that names the record."""
    return {token for _, text in _values(arguments) for token in _tokens(text)[-1:]}


def _ids(call: Call) -> set[str]:
    """The `_names` of the arguments that are called like an id, or like the thing that the tool gets."""
    kinds = _ID_WORDS.union(_words(call.tool)[-1:])
    given = (text for name, text in _values(call.arguments) if not kinds.isdisjoint(_words(name)[-1:]))
    return {token for text in given for token in _tokens(text)[-1:]}


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]
