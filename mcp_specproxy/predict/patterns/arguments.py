"""Choosing a call's arguments one after another, each by a softmax over its candidates."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from mcp_specproxy.predict.patterns.candidates import (
    ABSENT,
    MAX_CANDIDATES,
    UNKNOWN,
    CandidateSearch,
    CandidateValue,
)
from mcp_specproxy.predict.patterns.evidence import Evidence
from mcp_specproxy.predict.patterns.history import History
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.parameters import GuessableTool, Parameter
from mcp_specproxy.predict.patterns.provenance import EVERY_CALL
from mcp_specproxy.predict.patterns.text import name_words
from mcp_specproxy.predict.patterns.weights import Tables

BEAM_WIDTH = 16
MAX_SCORE = 100
LEAST_ROOM = 4
# A rare parameter is left out unsearched if its values together would come to only a few times the floor.
RARE_SHARE = 0.25
RARE_FLOORS = 3
# Learning skips what would barely move a weight.
NEGLIGIBLE_PROBABILITY = 1e-3
MIN_GRADIENT = 0.02
# For the four tables: any parameter, any with this name, this tool's, and that in this situation.
PRIOR_PRECISIONS = (10.0, 14.0, 6.0, 14.0)


@dataclass(frozen=True, slots=True)
class Choice:
    """The candidate that was chosen for one parameter."""

    parameter: Parameter
    text: str
    candidate: CandidateValue
    probability: float
    ratio_to_best: float
    """Its probability divided by that of the best candidate."""
    joint_features: list[str]
    """The features that relate it to the arguments chosen before it."""


Binding = tuple[Choice, ...]
"""The choices for a call's parameters so far."""


class ScoredCandidates:
    """The candidates of one parameter at one moment, scored."""

    def __init__(
        self,
        parameter: Parameter,
        candidates: dict[str, CandidateValue],
        knowledge: Knowledge,
        history: History,
    ) -> None:
        self._history = history
        self.parameter = parameter
        self.candidates = candidates
        names = (
            "value",
            f"value {parameter.name}",
            f"value {parameter.full_name}",
            f"value {parameter.full_name} after {history.situation}",
        )
        self.tables: Tables = list(zip(names, PRIOR_PRECISIONS, strict=True))
        self._scorer = knowledge.weights.scorer(self.tables)
        scores = {text: self._scorer.score(c.features) for text, c in candidates.items()}
        top = max(scores.values())
        self._odds = {text: math.exp(max(score - top, -MAX_SCORE)) for text, score in scores.items()}
        self._constants = [
            text for text, c in candidates.items() if "choice" in c.features or "constant" in c.features
        ]
        self._joint_cache: dict[tuple[str, str], dict[str, set[str]]] = {}

    def rank(self, bound: Binding) -> tuple[dict[str, float], dict[str, list[str]]]:
        """Each candidate's probability given the arguments so far, and its features that depend on them."""
        joint: dict[str, list[str]] = defaultdict(list)
        for choice in bound:
            for text, features in self._joint_features(choice).items():
                joint[text] += sorted(features)
        for text in self._in_one_record(bound):
            joint[text].append("in one record with all")
        odds = dict(self._odds)
        for text, features_of_text in joint.items():
            score = self._scorer.score(features_of_text)
            odds[text] *= math.exp(max(-MAX_SCORE, min(score, MAX_SCORE)))
        total = sum(odds.values())
        return {text: odd / total for text, odd in odds.items()}, joint

    def _in_one_record(self, bound: Binding) -> set[str]:
        """The candidates that share a record with the last two arguments, each under its own name."""
        given = {c.parameter.name: c.text for c in bound if c.text not in (ABSENT, UNKNOWN)}
        if len(given) < 2:
            return set()
        pair = dict(list(given.items())[-2:]).items()
        return {
            record[self.parameter.name]
            for record in self._history.records.get(self.parameter.name, ())
            if pair <= record.items()
        } & self.candidates.keys()

    def _joint_features(self, choice: Choice) -> dict[str, set[str]]:
        """By candidate, the features that relate it to one earlier choice, such as sharing a record."""
        key = choice.parameter.name, choice.text
        if key not in self._joint_cache:
            joint: dict[str, set[str]] = defaultdict(set)
            for text, feature in chain(self._relations_by_value(choice), self._relations_by_place(choice)):
                if text in self.candidates:
                    joint[text].add(feature)
            self._joint_cache[key] = joint
        return self._joint_cache[key]

    def _relations_by_value(self, choice: Choice) -> Iterator[tuple[str, str]]:
        """Yield values, each with a feature that relates it to the value of an earlier choice."""
        name = self.parameter.name
        other = choice.parameter.name
        if not choice.parameter.required:
            yield ABSENT, f"absent {'like' if choice.text == ABSENT else 'unlike'} {other}"
        if choice.text != ABSENT:
            yield choice.text, "equals another"
        if previous := self._history.latest.get(self.parameter.tool):
            if choice.text == previous.arguments.get(name):
                yield previous.arguments.get(other, ABSENT), "swapped"
            is_kept = choice.text == previous.arguments.get(other, ABSENT)
            yield previous.arguments.get(name, ABSENT), f"as before, {other} too {is_kept}"
        for fields in self._history.records.get(name, ()):
            if fields.get(other) == choice.text:
                yield fields[name], "in one record"
        for text, candidate in self.candidates.items():
            for column, _ in candidate.occurrences:
                if column.kind == "result" and other in column.arguments:
                    is_same = column.arguments[other] == choice.text
                    yield text, f"found with the same {is_same}"
                    if self.parameter.is_position and not is_same:
                        yield text, "a position in something else"
                    break

    def _relations_by_place(self, choice: Choice) -> Iterator[tuple[str, str]]:
        """Yield values, each with a feature that says how it stood beside an earlier choice's value."""
        for column, text in choice.candidate.occurrences:
            record = column.values[text]
            own_key = column.path.rpartition(".")[2].rpartition(" ")[2]
            for key, sibling in record.fields.items():
                if sibling in self.candidates and sibling != text:
                    is_fitting = name_words(key)[-1:] == self.parameter.words[-1:]
                    yield sibling, f"{column.kind} sibling {is_fitting}"
                    yield sibling, f"{column.kind} {key} beside {own_key} as {choice.parameter.name}"
            if column.kind == "prompt":
                for constant in self._constants:
                    if record.type_words.intersection(name_words(constant)):
                        yield constant, "written beside it"
            else:
                given = column.arguments.get(self.parameter.name, ABSENT)
                yield given, f"{column.kind} of a call with it {given == ABSENT}"


class ArgumentModel:
    """Ranks and learns arguments at one moment of a session."""

    def __init__(self, evidence: Evidence, knowledge: Knowledge) -> None:
        self._evidence = evidence
        self._knowledge = knowledge

    def _parameters(self, tool: GuessableTool) -> list[Parameter]:
        """The parameters to choose. An optional one counts once the client has given it, or its namesake."""
        history = self._evidence.history
        counted = self._knowledge.counted
        given = [
            p
            for p in tool.parameters
            if p.required or counted(f"sources {p.full_name}") or history.last_given(p.name)
        ]
        return sorted(given, key=lambda parameter: not (parameter.required or parameter.is_free_text))

    def _given_share(self, parameter: Parameter) -> float:
        """How often the client gives an optional parameter; always, if it has in this session."""
        if self._evidence.history.last_given(parameter.name) is not None:
            return 1
        given = self._knowledge.counted(f"given {parameter.tool}")
        return given.get(parameter.name, 0) / (given.get(EVERY_CALL, 0) + 1)

    def _score(self, parameter: Parameter, room: int = MAX_CANDIDATES) -> ScoredCandidates:
        found = CandidateSearch(parameter, self._evidence, self._knowledge, room).found
        return ScoredCandidates(parameter, found, self._knowledge, self._evidence.history)

    def best(self, tool: GuessableTool, floor: float) -> list[tuple[float, Binding]]:
        """The likeliest whole bindings, by beam search, best first. Those below `floor` are dropped."""
        beam: list[tuple[float, Binding]] = [(1.0, ())]
        for parameter in self._parameters(tool):
            share = 1 if parameter.required else self._given_share(parameter)
            best_so_far = beam[0][0]
            if share < RARE_SHARE and best_so_far * share < RARE_FLOORS * floor:
                beam = [(so_far * (1 - share), bound) for so_far, bound in beam]
                continue
            # Only so many values can pass the floor, so a long shot gets a short search.
            room = int(best_so_far * share / floor) + LEAST_ROOM
            scored = self._score(parameter, min(MAX_CANDIDATES, room))
            grown = []
            for so_far, bound in beam:
                probabilities, joint = scored.rank(bound)
                del probabilities[UNKNOWN]
                top = max(probabilities.values(), default=0)
                for text, p in probabilities.items():
                    if so_far * p >= floor:
                        choice = Choice(parameter, text, scored.candidates[text], p, p / top, joint[text])
                        grown.append((so_far * p, (*bound, choice)))
            beam = heapq.nlargest(BEAM_WIDTH, grown, key=lambda entry: entry[0])
            if not beam:
                break
        return beam

    def learn(self, tool: GuessableTool, texts: dict[str, str]) -> None:
        """Move the weights toward the arguments that the client gave."""
        bound: Binding = ()
        for parameter in self._parameters(tool):
            scored = self._score(parameter)
            text = texts.get(parameter.name, ABSENT)
            chosen = text if text in scored.candidates else UNKNOWN
            probabilities, joint = scored.rank(bound)
            self._reinforce(scored, chosen, probabilities, joint)
            choice = Choice(
                parameter,
                text,
                scored.candidates[chosen],
                probability=probabilities[chosen],
                ratio_to_best=1,
                joint_features=joint[chosen],
            )
            bound = (*bound, choice)

    def _reinforce(
        self,
        scored: ScoredCandidates,
        chosen: str,
        probabilities: dict[str, float],
        joint: dict[str, list[str]],
    ) -> None:
        """Raise the odds of the chosen candidate against the others."""
        rest = 1 - probabilities[chosen]
        if rest <= NEGLIGIBLE_PROBABILITY:
            return
        gradient: dict[str, float] = defaultdict(float)
        for text, probability in probabilities.items():
            amount = 1 if text == chosen else -probability / rest
            if abs(amount) > NEGLIGIBLE_PROBABILITY:
                for feature in scored.candidates[text].features + joint[text]:
                    gradient[feature] += amount
        notable = {feature: amount for feature, amount in gradient.items() if abs(amount) > MIN_GRADIENT}
        log_odds = math.log(max(probabilities[chosen], 1e-9) / rest)
        self._knowledge.weights.update(scored.tables, notable, log_odds)
