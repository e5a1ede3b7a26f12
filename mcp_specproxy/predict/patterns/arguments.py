"""Choosing a call's arguments one after another, each by a softmax over its candidates."""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass

from mcp_specproxy.predict.patterns.candidates import (
    ABSENT,
    MAX_CANDIDATES,
    UNKNOWN,
    Candidate,
    CandidateSearch,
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
# For the four tables: any parameter, any with this name, this tool's, and that in this situation.
PRIOR_PRECISIONS = (10.0, 14.0, 6.0, 14.0)


@dataclass(frozen=True, slots=True)
class Choice:
    """The candidate that was chosen for one parameter."""

    parameter: Parameter
    text: str
    candidate: Candidate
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
        self, parameter: Parameter, candidates: dict[str, Candidate], knowledge: Knowledge, history: History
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
        odds = self._odds | {
            text: self._odds[text] * math.exp(max(-MAX_SCORE, min(self._scorer.score(f), MAX_SCORE)))
            for text, f in joint.items()
        }
        total = sum(odds.values())
        return {text: odd / total for text, odd in odds.items()}, joint

    def _in_one_record(self, bound: Binding) -> set[str]:
        """The values under this parameter's name in records that hold the last two arguments likewise."""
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
        other = choice.parameter.name
        if (other, choice.text) in self._joint_cache:
            return self._joint_cache[other, choice.text]
        joint: dict[str, set[str]] = defaultdict(set)
        if not choice.parameter.required:
            joint[ABSENT].add(f"absent {'like' if choice.text == ABSENT else 'unlike'} {other}")
        if choice.text != ABSENT:
            joint[choice.text].add("equals another")
        for column, text in choice.candidate.occurrences:
            record = column.values[text]
            own = column.path.rpartition(".")[2].rpartition(" ")[2]
            for key, sibling in record.fields.items():
                if sibling in self.candidates and sibling != text:
                    fitting = name_words(key)[-1:] == self.parameter.words[-1:]
                    joint[sibling] |= {
                        f"{column.kind} sibling {fitting}",
                        f"{column.kind} {key} beside {own} as {other}",
                    }
            if column.kind == "prompt":
                for option in self._constants:
                    if record.type_words.intersection(name_words(option)):
                        joint[option].add("written beside it")
            else:
                given = column.arguments.get(self.parameter.name, ABSENT)
                joint[given].add(f"{column.kind} of a call with it {given == ABSENT}")
        previous = self._history.latest.get(self.parameter.tool)
        if previous and choice.text == previous.arguments.get(self.parameter.name):
            joint[previous.arguments.get(other, ABSENT)].add("swapped")
        if previous:
            is_kept = choice.text == previous.arguments.get(other, ABSENT)
            joint[previous.arguments.get(self.parameter.name, ABSENT)].add(
                f"as before, {other} too {is_kept}"
            )
        for fields in self._history.records.get(self.parameter.name, ()):
            if fields.get(other) == choice.text:
                joint[fields[self.parameter.name]].add("in one record")
        for text, candidate in self.candidates.items():
            for column, _ in candidate.occurrences:
                if column.kind == "result" and other in column.arguments:
                    joint[text].add(f"found with the same {column.arguments[other] == choice.text}")
                    break
        found = {text: features for text, features in joint.items() if text in self.candidates}
        self._joint_cache[other, choice.text] = found
        return found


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
            if share < RARE_SHARE and beam[0][0] * share < RARE_FLOORS * floor:
                beam = [(so_far * (1 - share), bound) for so_far, bound in beam]
                continue
            # Only so many values can pass the floor, so a long shot gets a short search.
            scored = self._score(parameter, min(MAX_CANDIDATES, int(beam[0][0] * share / floor) + LEAST_ROOM))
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
            rest = 1 - probabilities[chosen]
            if rest > 1e-3:
                gradient: dict[str, float] = defaultdict(float)
                for other, p in probabilities.items():
                    amount = 1 if other == chosen else -p / rest
                    if abs(amount) > 1e-3:
                        for feature in scored.candidates[other].features + joint[other]:
                            gradient[feature] += amount
                log_odds = math.log(max(probabilities[chosen], 1e-9) / rest)
                self._knowledge.weights.update(
                    scored.tables, {f: x for f, x in gradient.items() if abs(x) > 0.02}, log_odds
                )
            bound += (
                Choice(parameter, text, scored.candidates[chosen], probabilities[chosen], 1, joint[chosen]),
            )
