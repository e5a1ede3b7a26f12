"""Combining tools and arguments into guesses, and giving each its chance of coming true."""

import heapq
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from mcp_specproxy.calls import PROMPT, JsonObject, texts_in
from mcp_specproxy.predict.patterns.arguments import ArgumentModel, Binding, Choice
from mcp_specproxy.predict.patterns.candidates import ABSENT
from mcp_specproxy.predict.patterns.columns import Column
from mcp_specproxy.predict.patterns.evidence import Evidence
from mcp_specproxy.predict.patterns.history import History
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.next_tool import NextToolModel, context_features
from mcp_specproxy.predict.patterns.parameters import GuessableTool
from mcp_specproxy.predict.patterns.text import count_bucket, name_words, share_bucket
from mcp_specproxy.predict.patterns.traits import (
    SessionScores,
    argument_traits,
    call_traits,
    source_of,
    tool_traits,
)
from mcp_specproxy.predict.patterns.weights import Tables, sigmoid

# For the two tables: any tool, and this tool.
PRIOR_PRECISIONS = (40.0, 55.0)
TIMING_PRECISIONS = (20.0, 6.0)
# The features that chose the arguments have been weighed once already, so here they count for less.
DETAIL_AMOUNT = 0.5
SITUATION_AMOUNT = 2
# An argument this certain is in nearly every guess, so its features do not tell them apart.
CERTAIN = 0.9
# The softmax gives weak arguments almost no chance of being next, but they may still come a few calls later.
SMOOTHING = 0.05

# A guess is a habit if it is this likely to be the very next call. A habit's counts start with one
# exception, and each real one counts for several.
LEAST_HABIT = 0.5
PRIOR_EXCEPTIONS = 1
EXCEPTION_WEIGHT = 8

MAX_TOOLS_TRIED = 6
MIN_TOOL_PROBABILITY = 0.04
MIN_NEXT_PROBABILITY = 0.004
MAX_GUESSES = 20
# A number in an optional parameter with one of these words says how much to return, and not what.
AMOUNT_WORDS = frozenset({"limit", "size", "count", "max", "page", "per", "top", "depth", "length", "offset"})
MAX_AMOUNT_DIGITS = 6


@dataclass(frozen=True, slots=True)
class _RawGuess:
    """A tool and its arguments, with the two models' probabilities that this is the very next call."""

    tool: GuessableTool
    binding: Binding
    p_tool: float
    """The probability that the tool comes next."""
    p_arguments: float
    """The probability of these arguments, if it does."""
    p_best_arguments: float
    is_first_of_a_new_tool: bool = False
    """It is the likeliest guess among the tools that have never been called."""

    @property
    def p_next(self) -> float:
        return self.p_tool * self.p_arguments


@dataclass(frozen=True, slots=True)
class CalibratedGuess:
    """A guess with its probability of coming true within the horizon, and the features behind that."""

    tool: str
    arguments: JsonObject
    key: str
    features: dict[str, float]
    probability: float
    source: str | None
    """See `Guess.source`."""
    traits: dict[str, float]
    kinds: tuple[str, str]
    """What it has in common with other guesses of the session. See `SessionScores`."""
    timing_features: dict[str, float]
    next_turn_share: float
    """The chance that it comes true in the very next turn, if at all. It follows from `timing_features`."""
    habit: str | None
    """For a guess that is likelier than not to be the very next call: its tool and situation."""


@dataclass(frozen=True, slots=True)
class RuleVerdict:
    """What hand-written rules make of the session. A value that they have passed over is seldom used."""

    keys: set[str] = field(default_factory=set)
    """Of the calls that they expect."""
    sources: set[str] = field(default_factory=set)
    """The tools from whose results they took those calls."""


def likely_guesses(
    tools: Mapping[str, GuessableTool],
    evidence: Evidence,
    knowledge: Knowledge,
    scores: SessionScores,
    ruled: RuleVerdict,
) -> list[CalibratedGuess]:
    """The likeliest next calls that fit their tools' schemas."""
    history = evidence.history
    likeliest = _likeliest_next_calls(tools, evidence, knowledge)
    shared = {name: tool_traits(name, history, knowledge) for name in {raw.tool.name for raw in likeliest}}
    ranks: Counter[str] = Counter()
    guesses = []
    for raw in likeliest:
        arguments = _values(raw.binding, knowledge)
        if raw.tool.accepts(arguments):
            traits = shared[raw.tool.name] | {"rank in its tool": math.log1p(ranks[raw.tool.name])}
            ranks[raw.tool.name] += 1
            guesses.append(_calibrate(raw, arguments, traits, history, knowledge, scores, ruled))
    return guesses


def _likeliest_next_calls(
    tools: Mapping[str, GuessableTool], evidence: Evidence, knowledge: Knowledge
) -> list[_RawGuess]:
    """Combine the likeliest tools with their likeliest arguments, best first."""
    by_tool = NextToolModel(tools, evidence, knowledge).probabilities()
    arguments = ArgumentModel(evidence, knowledge)
    guesses = []
    for name in heapq.nlargest(MAX_TOOLS_TRIED, by_tool, key=by_tool.__getitem__):
        p_tool = by_tool[name]
        if p_tool >= MIN_TOOL_PROBABILITY:
            beam = arguments.best(tools[name], MIN_NEXT_PROBABILITY / p_tool)
            guesses += [
                _RawGuess(tools[name], binding, p_tool, p_arguments=p, p_best_arguments=beam[0][0])
                for p, binding in beam
            ]
    best = heapq.nlargest(MAX_GUESSES, guesses, key=lambda raw: raw.p_next)
    first_new = next((raw for raw in best if raw.tool.name not in knowledge.counted("calls")), None)
    return [replace(raw, is_first_of_a_new_tool=True) if raw is first_new else raw for raw in best]


def _calibrate(
    raw: _RawGuess,
    arguments: JsonObject,
    traits: dict[str, float],
    history: History,
    knowledge: Knowledge,
    scores: SessionScores,
    ruled: RuleVerdict,
) -> CalibratedGuess:
    """Give a guess its probability of coming true within the horizon. `traits` is added to."""
    tool = raw.tool
    key = tool.key(arguments)
    made_at = history.called_at.get(key)
    if made_at is None:
        repeat = "new"
    elif made_at <= history.last_write:
        repeat = "made before a write"
    else:
        repeat = "made"

    kinds = f"{tool.name} {source_of(raw.binding)} {repeat}", str(share_bucket(raw.p_next))
    traits |= argument_traits(raw.binding)
    traits |= call_traits(tool.name, key, history, knowledge)
    traits |= scores.traits(kinds)
    traits |= {
        repeat: 1,
        "sureness": -math.log(1.02 - raw.p_next),
        "best argument odds": math.log(raw.p_best_arguments),
    }

    features = _call_features(raw, repeat, history)
    if made_at is not None:
        features[f"{repeat} ago {count_bucket(history.clock - made_at)}"] = 1
    origins = {
        column.origin
        for choice in raw.binding
        for column, _ in choice.candidate.occurrences
        if column.kind == "result"
    }
    if raw.is_first_of_a_new_tool:
        features["likeliest, of a new tool"] = 2
    if key in ruled.keys:
        features["rules expect it"] = 2
    elif origins & ruled.sources:
        features["rules expect others"] = 2
    features["fitted"] = knowledge.weights.fitted_score(traits)
    probability = sigmoid(knowledge.weights.scorer(call_tables(tool.name)).dot(features))

    habit = None
    if made_at is None and raw.p_next > LEAST_HABIT:
        habit = f"{tool.name} after {history.situation} {count_bucket(history.streak)}"
        probability = max(probability, _habit_share(habit, knowledge))
    timing_features = {
        "always": 1,
        "next call's share": math.log(min(1.0, raw.p_next / probability)),
        f"after {history.situation}": 1,
    }
    return CalibratedGuess(
        tool=tool.name,
        arguments=arguments,
        key=key,
        features=features,
        probability=probability,
        source=_source(raw.binding, arguments, tool, history),
        traits=traits,
        kinds=kinds,
        timing_features=timing_features,
        next_turn_share=sigmoid(knowledge.weights.scorer(timing_tables(tool.name)).dot(timing_features)),
        habit=habit,
    )


def _habit_share(habit: str, knowledge: Knowledge) -> float:
    """The share of a habit's guesses that have come true, with its exceptions weighed heavily.

    Weights approach certainty slowly. Counts show sooner that a habit has next to no exception. That adds no
    hits, but a result is attached only if its guess is nearly certain.
    """
    outcomes = knowledge.counted(f"habit {habit}")
    right = outcomes.get("right", 0)
    return right / (right + EXCEPTION_WEIGHT * outcomes.get("wrong", 0) + PRIOR_EXCEPTIONS)


def _call_features(raw: _RawGuess, repeat: str, history: History) -> dict[str, float]:
    """The features of a whole call: its uncertain arguments', the moment's, and the two models' odds."""
    details = []
    for choice in raw.binding:
        is_uncertain = choice.probability < CERTAIN or len(raw.binding) == 1
        if is_uncertain and choice.candidate.occurrences:
            details += choice.candidate.features + choice.joint_features
    return dict.fromkeys([*details, *context_features(history)[1:]], DETAIL_AMOUNT) | {
        "base": 1,
        repeat: 2,
        # The other two models say what the next call is, but not whether a prompt comes before it.
        f"just after {history.situation}": SITUATION_AMOUNT,
        "tool odds": math.log(raw.p_tool) / 2,
        "argument odds": math.log(raw.p_arguments + SMOOTHING * raw.p_best_arguments) / 2,
        "lead": sum(math.log(choice.ratio_to_best) for choice in raw.binding) / 2,
        f"next {share_bucket(raw.p_next)}": 1,
    }


def _source(binding: Binding, arguments: JsonObject, tool: GuessableTool, history: History) -> str | None:
    """What a guess follows from; None if it names something that has not come up since the latest prompt."""
    columns: list[Column] = []
    for choice in binding:
        if _identifies_nothing(choice, arguments, tool, history):
            continue
        found = history.since_prompt(choice.candidate.seen_in, choice.text)
        if not found:
            return None
        columns.append(found)
    if not columns:
        return PROMPT if history.prompts_since_step else history.last.name
    newest = max(columns, key=lambda column: (column.kind != "argument", column.clock))
    return PROMPT if newest.kind == "prompt" else newest.origin


def _identifies_nothing(choice: Choice, arguments: JsonObject, tool: GuessableTool, history: History) -> bool:
    parameter = choice.parameter
    if choice.text in (ABSENT, "true", "false", *parameter.choices):
        return True
    if parameter.required:
        return False
    if any(map(str.isdigit, choice.text)):
        is_amount = choice.text.isdecimal() and len(choice.text) <= MAX_AMOUNT_DIGITS
        return is_amount and not AMOUNT_WORDS.isdisjoint(parameter.words)
    # An option that is put in the server's own words, such as a kind of object to filter by.
    words = {word for text in texts_in(arguments.get(parameter.name)) for word in name_words(text)}
    return words - history.vocabulary <= tool.own_words


def _values(binding: Binding, knowledge: Knowledge) -> JsonObject:
    """A binding's texts as the arguments of a call."""
    values = {}
    for choice in binding:
        if choice.text == ABSENT:
            continue
        types = knowledge.counted(f"types {choice.parameter.full_name}")
        prefer_json = types.get("json", 0) > types.get("text", 0)
        if value := choice.parameter.parse(choice.text, prefer_json):
            values[choice.parameter.name] = value[0]
    return values


def call_tables(tool: str) -> Tables:
    """The tables of weights that calibrate the guesses of a tool."""
    return list(zip(("call", f"call {tool}"), PRIOR_PRECISIONS, strict=True))


def timing_tables(tool: str) -> Tables:
    """The tables of weights that say how soon the guesses of a tool come true."""
    return list(zip(("timing", f"timing {tool}"), TIMING_PRECISIONS, strict=True))
