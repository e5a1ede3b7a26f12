"""A guess as a row of numbers that name no tool, field or value, so that they mean the same on any server.

Their weights are fitted across servers by `benchmarks/fit_weights.py`, and kept in `fitted.json`.
"""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from mcp_specproxy.bounded import remember
from mcp_specproxy.predict.patterns.arguments import Binding, Choice
from mcp_specproxy.predict.patterns.candidates import ABSENT
from mcp_specproxy.predict.patterns.documents import MAX_ITEMS
from mcp_specproxy.predict.patterns.history import History
from mcp_specproxy.predict.patterns.knowledge import Knowledge, value_digest
from mcp_specproxy.predict.patterns.next_tool import task_features

# Of an argument's features: those that end in a bucket's number, and those that are only present.
_GRADED = (
    *("age", "newer", "size", "place", "unused", "ahead", "walked", "source share", "origin share"),
    *("form share", "mentions", "overlap", "name overlap", "named in words", "used ago", "literal"),
)
_PRESENT = (
    *("in last prompt", "in earlier prompt", "linked", "taken", "taken before a write", "as before"),
    *("kinship same", "kinship qualified", "kinship loose", "of the sort", "like the last used True"),
    *("like the last used False", "ahead no", "last", "named in the last prompt", "in the newest result too"),
    *("asked for", "unseen", "template", "template of the session", "cues True True", "cues True False"),
    *("cues False True", "in one record", "in one record with all", "swapped", "written beside it"),
    *("sibling True", "equals another", "in a write", "in the last write"),
)
_KINDS = ("result", "argument", "prompt")

MAX_KINDS = 512
# Per outcome, so that about the last hundred count.
MEMORY = 0.99


class SessionScores:
    """How many guesses of each kind have come true in this session, beside how many were expected to."""

    def __init__(self) -> None:
        self._scores: dict[str, tuple[float, float]] = {}

    def note(self, kinds: Sequence[str], probability: float, *, came_true: bool) -> None:
        for kind in kinds:
            true, expected = self._scores.get(kind, (0, 0))
            score = MEMORY * true + (1 if came_true else 0), MEMORY * expected + probability
            remember(self._scores, kind, score, MAX_KINDS)

    def traits(self, kinds: Sequence[str]) -> dict[str, float]:
        """By how much guesses of these kinds have beaten their probabilities, as logarithms."""
        scores = (self._scores.get(kind, (0, 0)) for kind in kinds)
        return {
            f"beats expectation by {name}": math.log((true + 1) / (expected + 1))
            for name, (true, expected) in zip(("source", "odds"), scores, strict=True)
        }


def tool_traits(tool: str, history: History, knowledge: Knowledge) -> dict[str, float]:
    """The traits that all guesses of this tool share at this moment."""
    last = history.last
    latest = history.latest.get(tool)
    return {
        "base": 1,
        "tool follows": _share(knowledge.counted(f"after {history.situation}"), tool),
        "tool follows itself": _share(knowledge.counted(f"after {tool}"), tool),
        "steps": math.log1p(history.clock),
        "steps since a write": math.log1p(history.clock - max(history.last_write, 0)),
        "after a write": last.writes,
        "after a failure": last.failed,
        "after a prompt": history.prompts_since_step > 0,
        "after this tool": last.name == tool,
        "streak": math.log1p(history.streak),
        "items returned": math.log1p(min(last.items, MAX_ITEMS)),
        "times called": math.log1p(history.times_called.get(tool, 0)),
        "tool called lately": 1 / (1 + history.clock - latest.clock) if latest else 0,
        "task is known": history.task_is_known,
    } | dict.fromkeys(task_features(tool, history, knowledge), 1)


def call_traits(tool: str, key: str, history: History, knowledge: Knowledge) -> dict[str, float]:
    """Whether earlier sessions made this very call, and did so in the same task or at the same point."""
    known = knowledge.literals.get(f"calls {tool}", {}).get(value_digest(value_digest(key)))
    if known is None or key in history.called_at:
        return {}
    places = zip(("in this task", "after this call", "at this point"), history.call_cues, strict=True)
    return {"known call": 1} | {f"known call {name}": cue in known.cues for name, cue in places}


def argument_traits(binding: Binding) -> dict[str, float]:
    """The traits of a guess's arguments, mostly those of the one that says most about it."""
    given = [choice for choice in binding if choice.text != ABSENT]
    traits: dict[str, float] = {
        "optional arguments": min(3, sum(not choice.parameter.required for choice in given)),
        "unseen arguments": min(3, sum(not choice.candidate.occurrences for choice in given)),
        "free text": any(choice.parameter.is_free_text for choice in given),
    }
    if choice := _main_choice(binding):
        traits |= {f"from a {column.kind}": 1 for column, _ in choice.candidate.occurrences}
        # Of two features for one trait, the first counts.
        for feature in reversed(choice.candidate.features + choice.joint_features):
            if trait := _trait(feature):
                name, amount = trait
                traits[name] = amount
    return traits


def source_of(binding: Binding) -> str:
    """Which parameters a guess gives, and the path of its main argument."""
    main = _main_choice(binding)
    path = main.candidate.occurrences[0][0].path if main and main.candidate.occurrences else ""
    return " ".join([*(choice.parameter.name for choice in binding if choice.text != ABSENT), path])


def _main_choice(binding: Binding) -> Choice | None:
    """The least certain argument, with a preference for one that was seen in the session."""
    return min(
        (choice for choice in binding if choice.text != ABSENT),
        key=lambda choice: choice.probability + (0 if choice.candidate.occurrences else 0.5),
        default=None,
    )


@lru_cache(maxsize=8192)
def _trait(feature: str) -> tuple[str, float] | None:
    """The trait that an argument's feature stands for, with its amount; None if it stands for none.

    Buckets count from one, since a trait that is missing is zero.
    """
    kind, _, rest = feature.partition(" ")
    feature = rest if kind in _KINDS else feature
    if feature in _PRESENT:
        return feature, 1
    for name in _GRADED:
        bucket = feature.removeprefix(f"{name} ")[:1]
        if feature.startswith(f"{name} ") and bucket.isdecimal():
            return name, int(bucket) + 1
    return None


def _share(counts: Mapping[str, float], name: str) -> float:
    return (counts.get(name, 0) + 0.2) / (sum(counts.values()) + 1)
