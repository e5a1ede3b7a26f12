"""Finding out from a server's refusals which form of a request it takes. No I/O."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from mcp_specproxy.bounded import remember
from mcp_specproxy.calls import JsonObject
from mcp_specproxy.predict.model.connection import RequestFailed

BAD_REQUEST_STATUSES = (400, 422)
# A refusal that names no field may have had a passing cause, so what was left out is tried again.
SUSPICION_S = 600.0
# Each list of tools has a schema of its own.
MAX_REFUSALS = 1000

# Such a message may name `max_tokens`, and a request without its schema may fit. Neither was refused.
_FULL_CONTEXT = re.compile(r"context[ _](?:length|size|window|limit)|(?:prompt|input) is too long", re.I)
# What is left out, in turn, while refusals name no field: the schema, the other features, or both.
_SUSPECTS = (set[str](), {"schema"}, {"extra"}, {"schema", "extra"})


@dataclass(frozen=True, slots=True)
class Feature:
    """Something that a request asks for, and that some servers refuse or spell differently."""

    name: str
    """Refusals are remembered under this."""
    mention: str
    """A regular expression for the words by which a refusal names it."""
    forms: Sequence[JsonObject]
    """The fields that ask for it, best first. The last is empty if a request can do without."""
    is_schema: bool = False

    @property
    def group(self) -> str:
        if self.forms[-1]:
            return "needed"
        return "schema" if self.is_schema else "extra"


@dataclass(frozen=True, slots=True)
class Offer:
    """One attempt at a request: its features, and the index of the form that each has."""

    features: Sequence[Feature]
    indexes: Sequence[int]
    suspicion: int

    @property
    def fields(self) -> JsonObject:
        forms = (feature.forms[index] for feature, index in zip(self.features, self.indexes, strict=True))
        return reduce(merged, forms, {})

    @property
    def negotiable(self) -> list[tuple[Feature, int]]:
        """The features that have another form to try, each with the index of its present one."""
        pairs = zip(self.features, self.indexes, strict=True)
        return [(feature, index) for feature, index in pairs if index + 1 < len(feature.forms)]


class Refusals:
    """What one model's server has refused.

    Each refusal is noted as it comes, because the next attempt may well be cancelled.
    """

    def __init__(self) -> None:
        self._forms_refused: dict[str, int] = {}
        self._suspicion = 0
        self._suspicion_ends = -math.inf

    def offer(self, features: Sequence[Feature], now: float) -> Offer:
        """The best form of a request that has not been refused."""
        if now >= self._suspicion_ends:
            self._suspicion = 0
        indexes = []
        for feature in features:
            if feature.group in _SUSPECTS[self._suspicion]:
                indexes.append(len(feature.forms) - 1)
            else:
                indexes.append(self._forms_refused.get(feature.name, 0))
        return Offer(features, indexes, self._suspicion)

    def note(self, offer: Offer, failure: RequestFailed, now: float) -> bool:
        """Learn from an offer's failure. Returns whether there is another form to try."""
        if is_context_full(failure):
            return False
        if blamed := _blamed(offer, failure):
            feature, index = blamed
            # Requests that were sent together are refused together.
            count = max(index + 1, self._forms_refused.get(feature.name, 0))
            remember(self._forms_refused, feature.name, count, MAX_REFUSALS)
            return True
        if failure.status not in BAD_REQUEST_STATUSES:
            return False
        groups = {feature.group for feature in offer.features}
        untried = range(offer.suspicion + 1, len(_SUSPECTS))
        self._suspicion = next((number for number in untried if _SUSPECTS[number] <= groups), 0)
        self._suspicion_ends = now + SUSPICION_S
        return self._suspicion > 0


def is_context_full(failure: RequestFailed) -> bool:
    """Whether a request was refused because it is too long for the model."""
    return failure.status is not None and _FULL_CONTEXT.search(failure.reason) is not None


def _blamed(offer: Offer, failure: RequestFailed) -> tuple[Feature, int] | None:
    """The feature that a refusal names first. Those that it names later are its advice."""
    named = {}
    for feature, index in offer.negotiable:
        # Ollama answers 500 to a schema that it cannot compile.
        is_refusal = failure.status in BAD_REQUEST_STATUSES or (feature.is_schema and failure.status == 500)
        found = re.search(feature.mention, failure.reason, re.I)
        if is_refusal and found:
            named[found.start()] = feature, index
    return named[min(named)] if named else None


def merged(base: JsonObject, changes: JsonObject) -> JsonObject:
    """Merge objects at every depth. A null removes a field, and an object of another `type` replaces one."""
    result = dict(base)
    for name, value in changes.items():
        old = result.get(name)
        if value is None:
            result.pop(name, None)
        elif isinstance(old, dict) and isinstance(value, dict) and _keeps_type(old, value):
            result[name] = merged(old, value)
        else:
            result[name] = value
    return result


def _keeps_type(old: JsonObject, new: JsonObject) -> bool:
    return "type" not in old or "type" not in new or old["type"] == new["type"]
