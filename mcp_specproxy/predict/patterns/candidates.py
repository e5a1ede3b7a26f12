"""Finding the candidates for one parameter: the values that it might take now, each with its features."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from mcp_specproxy.predict.patterns.columns import Column
from mcp_specproxy.predict.patterns.evidence import Evidence
from mcp_specproxy.predict.patterns.knowledge import Knowledge, value_digest
from mcp_specproxy.predict.patterns.parameters import MAX_CHOICES, Parameter, name_match
from mcp_specproxy.predict.patterns.provenance import EVERY_CALL
from mcp_specproxy.predict.patterns.text import (
    VALUE_MARK,
    count_bucket,
    fill_template,
    form_of,
    name_words,
    share_bucket,
)

# The candidates "left out" and "none of these". In practice no real argument starts with a NUL.
ABSENT = "\0absent"
UNKNOWN = "\0unknown"

MAX_SOURCES = 7
MAX_CANDIDATES = 50
# The share of the candidates that the best source may fill.
SOURCE_SHARE = 0.65
MAX_OCCURRENCES = 8
MAX_CONSTANTS = 8
MAX_TEMPLATES = 3
MAX_FILLINGS = 8

# A parameter counts as stable once it has kept its value this many times for each change.
STABLE_ODDS = 20
MIN_RANK = 0.02
MIN_COPIED_SHARE = 0.05
_NAME_MATCH_RANK = {"same": 1, "qualified": 1, "loose": 0.2}
# A required parameter, or a query, tries these even before anything has been learned.
_DEFAULT_PROMPT_PATHS = ("prompt id", "prompt code", "prompt quote", "prompt bold", "prompt title")


@dataclass(slots=True)
class CandidateValue:
    """A possible value for a parameter: its features, and the columns that it was seen in."""

    features: list[str]
    occurrences: list[tuple[Column, str]] = field(default_factory=list)

    @property
    def seen_in(self) -> list[Column]:
        """Where this session has seen what it is made of. A stored template is from other sessions."""
        return [] if "template" in self.features else [column for column, _ in self.occurrences]


def _rank_sources(parameter: Parameter, evidence: Evidence, knowledge: Knowledge) -> dict[str, float]:
    """Rank the session's paths as sources for a parameter, by past use and by name. Best first."""
    own = knowledge.counted(f"sources {parameter.full_name}")
    same_name = knowledge.counted(f"sources {parameter.name}")
    total = sum(own.values()) + 1
    same_name_total = sum(same_name.values()) + 1
    ranks = dict.fromkeys(
        _DEFAULT_PROMPT_PATHS if parameter.required or parameter.is_free_text else (),
        _NAME_MATCH_RANK["loose"] / total,
    )
    ranks |= {
        path: _NAME_MATCH_RANK[match] / total for path, match in evidence.matching_paths(parameter).items()
    }
    for counts, scale in ((own, 1 / total), (same_name, 0.3 / same_name_total)):
        for path, count in counts.items():
            ranks[path] = ranks.get(path, 0) + scale * count
    present = [path for path in ranks if ranks[path] > MIN_RANK and path in evidence.history.columns]
    if parameter.is_free_text:
        present = [path for path in present if not path.startswith("result") or _is_copied(own, path)]
    return {path: ranks[path] for path in sorted(present, key=lambda path: -ranks[path])[:MAX_SOURCES]}


def _is_copied(sources: Mapping[str, float], path: str) -> bool:
    """Whether the client has taken values from this path more often than chance would explain."""
    return sources.get(path, 0) > max(1, MIN_COPIED_SHARE * sum(sources.values()))


class CandidateSearch:
    """Collects one parameter's candidates in `found`, keyed by their text.

    `room` is the most that are taken from the session's columns. Constants and templates come on top.
    """

    def __init__(self, parameter: Parameter, evidence: Evidence, knowledge: Knowledge, room: int) -> None:
        self._parameter = parameter
        self._room = room
        self._evidence = evidence
        self._history = evidence.history
        self._knowledge = knowledge
        self._origins: dict[str, str] = {}
        last_call = self._history.latest.get(parameter.tool)
        self._previous = last_call.arguments.get(parameter.name, ABSENT) if last_call else None
        """The argument in the tool's last call; None if the tool has not been called."""
        self.found: dict[str, CandidateValue] = {}
        if parameter.is_position:
            self._add_seen(dict.fromkeys(evidence.newest_result_paths, 1))
            self._add("0", "constant")
        elif self._is_stable():
            self._add_seen({f"argument {parameter.name}": 1})
        else:
            self._add_seen(_rank_sources(parameter, evidence, knowledge))
            self._add_constants()
            self._add_templates()
        self._add_value_features()
        self._add_placeholders()

    def _is_stable(self) -> bool:
        """Whether the parameter has been given already, and usually stays the same through a session."""
        changes = self._knowledge.counted(f"changes {self._parameter.name}")
        steady = changes.get("kept", 0) > STABLE_ODDS * (changes.get("changed", 0) + 0.5)
        return steady and self._history.last_given(self._parameter.name) is not None

    def _add(self, text: str, *features: str) -> CandidateValue | None:
        """Add features to a candidate, which may be new. None if the parameter cannot take this value."""
        if text not in self.found:
            if text == self._parameter.default or self._parameter.parse(text) is None:
                return None
            if text.upper() in ("ID", "IDS"):
                return None
            self.found[text] = CandidateValue([])
        self.found[text].features += features
        return self.found[text]

    def _values_at(self, path: str, limit: int) -> Iterator[tuple[Column, str]]:
        for column in self._history.columns.get(path, ()):
            shortlist = self._evidence.shortlist(column)
            yield from ((column, text) for text in shortlist)
            limit -= len(shortlist)
            if limit <= 0:
                return

    def _add_seen(self, ranks: dict[str, float]) -> None:
        """Add the values that the session has seen at these paths, more from those that rank higher."""
        counts = self._knowledge.counted(f"sources {self._parameter.full_name}")
        total = sum(counts.values()) + 1
        best = max(ranks.values(), default=0)
        for path, rank in ranks.items():
            source_feature = f"source share {share_bucket(counts.get(path, 0) / total)}"
            limit = math.ceil(SOURCE_SHARE * self._room * (rank / best) ** 0.5)
            for column, text in self._values_at(path, limit):
                if text not in self.found and len(self.found) >= self._room:
                    continue
                candidate = self._add(text) if self._is_suggested(column, text) else None
                if candidate is not None and len(candidate.occurrences) < MAX_OCCURRENCES:
                    if all(seen.kind != column.kind for seen, _ in candidate.occurrences):
                        candidate.features += [*self._occurrence_features(column, text), source_feature]
                    candidate.features.append(path)
                    candidate.occurrences.append((column, text))

    def _is_suggested(self, column: Column, text: str) -> bool:
        """Whether a value may be meant for the parameter. Texts are full of numbers, so those need a sign."""
        parameter = self._parameter
        if parameter.is_position and column.clock < self._history.clock:
            return False
        if column.kind == "argument" or not (parameter.is_optional_number or parameter.is_position):
            return True
        match = name_match(parameter, column.path, column.origin)
        if match in ("same", "qualified") or (match and "next" in name_words(column.path)):
            return True
        is_learned = _is_copied(self._knowledge.counted(f"sources {parameter.full_name}"), column.path)
        if column.kind == "prompt":
            return is_learned or parameter.words[-1] in column.values[text].type_words
        # All the numbers in a plain text have one path, so a habit says nothing about the next of them.
        if is_learned and not column.path.endswith("numbers"):
            return True
        line = " ".join(column.values[text].fields.values())
        return re.search(rf"{re.escape(parameter.name)}\D{{1,8}}{re.escape(text)}\b", line) is not None

    def _occurrence_features(self, column: Column, text: str) -> list[str]:
        features = [*self._evidence.occurrence_features(column, text)]
        features.append(f"{column.kind} kinship {name_match(self._parameter, column.path, column.origin)}")
        if column.kind == "result":
            features.append(self._origin_feature(column.origin))
        if column.origin in self._parameter.named_tools:
            features.append("from the tool that it names")
        record = column.values[text]
        if self._parameter.topic_words & record.type_words:
            features.append(f"{column.kind} of the sort")
        tool_words = name_words(self._parameter.tool)
        for key, state in record.categories.items():
            # As `has_children` bears on `get_children`.
            if state in ("true", "false", "0") and name_words(key)[-1:] == tool_words[-1:]:
                features.append(f"has what the tool gets {state == 'true'}")
        return features

    def _origin_feature(self, tool: str) -> str:
        """A feature for how often this tool's results were the parameter's source.

        Links in a page have the same path as those in a search result, but are followed less often.
        """
        if tool not in self._origins:
            counts = self._knowledge.counted(f"origins {self._parameter.full_name}")
            usual = share_bucket((counts.get(tool, 0) + 0.1) / (sum(counts.values()) + 0.3))
            self._origins[tool] = f"origin share {usual}"
        return self._origins[tool]

    def _add_constants(self) -> None:
        """Add values from earlier sessions, the schema's choices, and the tool's previous argument."""
        parameter = self._parameter
        known = self._knowledge.literals_for(f"values {parameter.full_name}", self._history.user)
        cues = set(self._history.cues)
        ranked = sorted(known, key=lambda literal: (-len(cues.intersection(literal.cues)), -literal.sessions))
        for text in [literal.text for literal in ranked if literal.text is not None][:MAX_CONSTANTS]:
            self._add(text, "constant")
        flags = ["true", "false"] if "boolean" in parameter.types else []
        for text in list(parameter.choices)[:MAX_CHOICES] or flags:
            self._add(text, "choice")
        if self._previous is not None and self._previous != ABSENT:
            self._add(self._previous)

    def _add_templates(self) -> None:
        """Add known templates, filled from the paths that have filled them before."""
        full_name = self._parameter.full_name
        of_session = self._history.templates.get(full_name, ())
        literals = self._knowledge.literals_for(f"templates {full_name}", self._history.user)
        literals.sort(key=lambda literal: -literal.sessions)
        stored = [literal.text for literal in literals if literal.text][:MAX_TEMPLATES]
        for template in dict.fromkeys([*of_session, *stored]):
            self._add_fillings(template, "template of the session" if template in of_session else "template")

    def _add_fillings(self, template: str, kind_feature: str) -> None:
        """Add a template filled with the values at the two paths that have filled it most often."""
        name = f"template {VALUE_MARK}{value_digest(template)}"
        counts = self._knowledge.counted(f"fillers {self._parameter.full_name}")
        fillers = sorted((key for key in counts if key.startswith(name)), key=lambda key: -counts[key])
        for filler in fillers[:2]:
            for column, text in self._values_at(filler.removeprefix(f"{name} "), MAX_FILLINGS):
                filled = fill_template(template, text)
                if filled in self.found:
                    continue
                if candidate := self._add(filled):
                    candidate.features += [
                        *self._occurrence_features(column, text),
                        *self._evidence.value_features(text)[1:],
                        name,
                        filler,
                        kind_feature,
                    ]
                    candidate.occurrences.append((column, text))

    def _add_value_features(self) -> None:
        """Give each candidate the features of its value, wherever that was found."""
        parameter = self._parameter
        history = self._history
        forms = self._knowledge.counted(f"forms {parameter.full_name}")
        known = self._knowledge.literals.get(f"values {parameter.full_name}", {})
        seen = sum(forms.values())
        sessions = sum(literal.sessions for literal in known.values())
        task_cue, step_cue = history.cues
        for text, candidate in self.found.items():
            features = candidate.features
            features += self._evidence.value_features(text)
            if seen:
                features.append(f"form share {share_bucket(forms.get(form_of(text), 0) / seen)}")
            if clock := history.uses.get(text, {}).get((parameter.tool, parameter.name)):
                features.append("taken before a write" if clock < history.last_write else "taken")
            if parameter.words[-1] == "id" and (" " in text or text.isalpha()):
                features.append("a word for an id")
            if text == self._previous:
                features.append("as before")
            digest = value_digest(text)
            if literal := known.get(digest):
                share = share_bucket(literal.sessions / (sessions + 1))
                features.append(f"literal {share} {bool(candidate.occurrences)}")
                features.append(f"cues {task_cue in literal.cues} {step_cue in literal.cues}")
                if literal.text is not None or literal.sessions > 1:
                    features.append(f"is {VALUE_MARK}{digest}")
            if not candidate.occurrences:
                features.append("unseen")
            candidate.features = list(dict.fromkeys(features))

    def _add_placeholders(self) -> None:
        """Add the candidate "none of these", and for an optional parameter "left out"."""
        parameter = self._parameter
        self.found[UNKNOWN] = CandidateValue(["unknown", f"unknown among {count_bucket(len(self.found))}"])
        if parameter.required:
            return
        if self._previous is None:
            repetition = "absent first"
        elif self._previous == ABSENT:
            repetition = "absent again"
        else:
            repetition = "absent for once"
        given = self._knowledge.counted(f"given {parameter.tool}")
        usual = given.get(parameter.name, 0) / (given.get(EVERY_CALL, 0) + 0.3)
        features = ["absent", repetition, f"given {share_bucket(usual)}"]
        if self._previous is None and self._history.last_given(parameter.name) is not None:
            features.append("absent though given lately")
        self.found[ABSENT] = CandidateValue(features)
