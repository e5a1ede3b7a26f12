"""Reading a model's answers: the calls that they name, and a probability for each."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.predict.model.digest import CUT, compact
from mcp_specproxy.redaction import REDACTED
from specproxy_canonicalizers import EntityIndex

# Each attempt to parse an object can read the rest of the text, so their number is bounded.
MAX_OBJECTS_TRIED = 64
MIN_LINK_SCORE = 0.8

Kind: TypeAlias = Literal["new", "repeat", "invented", "ahead", "chosen"]
"""A guess is new, repeats a call, has a made-up value, looks past what is still to come, or is a choice."""
Outcomes: TypeAlias = dict[str, tuple[float, float]]
"""By `Kind`: the hits beyond those that the quick predictors expected, and a perfect model's."""

# Hits per unit of agreement before anything is known. Small models often echo the call that was just made,
# or fill an argument with a placeholder.
PRIOR_RELIABILITY: dict[Kind, float] = {
    "new": 0.6,
    "repeat": 0.1,
    "invented": 0.1,
    "ahead": 0.35,
    "chosen": 0.4,
}
PRIOR_WEIGHT = 2.0
# Per outcome, so that about the last hundred count, and another model is soon judged on its own.
MEMORY = 0.99
# Counted as extra samples that disagree, so that one sample does not look as sure as five that agree.
DISSENTING_SAMPLES = 0.5
MAX_PROBABILITY = 0.95
# A guess that none of this many calls has matched is a miss.
CALLS_UNTIL_MISS = 4
MAX_CALLS_REMEMBERED = 256

_CALL_START = re.compile(r'\{\s*"(?:tool|name|arguments)"\s*:')
_ID_PARAMETER = re.compile(r"(?:^|[_-])(?:id|uuid|ID)s?$|[a-z](?:Id|ID)s?$")


def _reject_constant(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_decode = json.JSONDecoder(parse_constant=_reject_constant).raw_decode


def calls_in(text: str) -> Iterator[tuple[str, JsonObject]]:
    """Find every whole call in a model's answer, even among prose, in a code fence, or before a cut."""
    text = text.rpartition("</think>")[2]
    position = 0
    for _ in range(MAX_OBJECTS_TRIED):
        found = _CALL_START.search(text, position)
        if not found:
            return
        try:
            call, position = _decode(text, found.start())
        except (ValueError, RecursionError):
            position = found.end()
            continue
        tool = call.get("tool", call.get("name"))
        arguments = call.get("arguments", {})
        if isinstance(tool, str) and isinstance(arguments, dict) and not _copies_a_mark(arguments):
            yield tool, arguments


def _copies_a_mark(arguments: JsonObject) -> bool:
    """Whether the model copied a mark for redacted or cut text. The agent saw the real text."""
    text = compact(arguments)
    return REDACTED in text or CUT in text


def is_invented(arguments: JsonObject, session: str) -> bool:
    """Whether some argument shares no word with `session`, the lower-case text that the model saw.

    A newly worded query shares at least one.
    """
    phrases = [value.casefold().split() for value in arguments.values() if isinstance(value, str)]
    return any(words and not any(word in session for word in words) for words in phrases)


def link_names_to_ids(arguments: JsonObject, entities: EntityIndex) -> JsonObject:
    """Replace a name with its entity's id, wherever the model wrote one for an id parameter."""
    return {
        name: _identifier(value, entities) if _ID_PARAMETER.search(name) else value
        for name, value in arguments.items()
    }


def _identifier(value: Any, entities: EntityIndex) -> Any:
    if isinstance(value, list):
        return [_identifier(item, entities) if isinstance(item, str) else item for item in value]
    if not isinstance(value, str):
        return value
    links = [link for link in entities.link(value) if link.score >= MIN_LINK_SCORE]
    if not links or any(str(link.entity.id) == value for link in links):
        return value
    # `skills-42` mentions the thing called Skills, and may well be the id of another.
    best = links[0].entity
    is_name = " " in value or value.isalpha() or value.casefold() in map(str.casefold, best.names)
    return best.id if is_name else value


@dataclass(slots=True)
class _PendingGuess:
    kind: Kind
    agreement: float
    base: float
    calls_left: int = CALLS_UNTIL_MISS


class Agreement:
    """Turns the votes of several answers into probabilities, and learns how reliable each `Kind` is.

    Calls are identified by their keys. `outcomes` is added to, and may be shared with other conversations.
    """

    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes = outcomes
        self._pending: dict[str, _PendingGuess] = {}
        self._recent_calls: list[str] = []

    def reliability(self, kind: Kind) -> float:
        """The share of the doubt about a call that full agreement on it removes."""
        gained, possible = self._outcomes.get(kind, (0.0, 0.0))
        return max(0.0, PRIOR_RELIABILITY[kind] * PRIOR_WEIGHT + gained) / (PRIOR_WEIGHT + possible)

    def rate(
        self, answers: Sequence[Sequence[str]], kinds: Mapping[str, Kind], bases: Mapping[str, float]
    ) -> dict[str, float]:
        """Give a probability to each call that the answers make likelier, likeliest first.

        Each answer lists its calls in rank order. `bases` has the quick predictors' probabilities.
        """
        votes: dict[str, float] = {}
        for answer in answers:
            for rank, key in enumerate(answer, 1):
                votes[key] = votes.get(key, 0) + 1 / rank
        rated = {}
        for key, vote in votes.items():
            kind: Kind = "repeat" if key in self._recent_calls and kinds[key] != "chosen" else kinds[key]
            agreement = vote / (len(answers) + DISSENTING_SAMPLES)
            base = bases.get(key, 0.0)
            self._pending[key] = _PendingGuess(kind, agreement, base)
            raised = min(base + (1 - base) * agreement * self.reliability(kind), MAX_PROBABILITY)
            if raised > base:
                rated[key] = raised
        return dict(sorted(rated.items(), key=lambda item: -item[1]))

    def called(self, key: str) -> None:
        """Record a real call: a hit for its own guess, and one call closer to a miss for the others."""
        self._recent_calls = [*self._recent_calls[-MAX_CALLS_REMEMBERED:], key]
        for guessed, pending in list(self._pending.items()):
            pending.calls_left -= 1
            if guessed == key or not pending.calls_left:
                self._settle(guessed, hit=guessed == key)

    def barrier(self) -> None:
        """Record a write or the session's end, which makes every pending guess a miss."""
        self._recent_calls = []
        for key in list(self._pending):
            self._settle(key, hit=False)

    def _settle(self, key: str, *, hit: bool) -> None:
        pending = self._pending.pop(key)
        gained, possible = self._outcomes.get(pending.kind, (0.0, 0.0))
        self._outcomes[pending.kind] = (
            gained * MEMORY + (1 if hit else 0) - pending.base,
            possible * MEMORY + pending.agreement * (1 - pending.base),
        )
