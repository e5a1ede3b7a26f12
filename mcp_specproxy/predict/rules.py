"""The predictor for hand-written rules: after tool A, call tool B with a value from A's result."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import PurePath
from typing import Any

import jmespath
from jmespath.functions import Functions, signature

from mcp_specproxy.calls import Call, Guess, JsonObject, result_text
from mcp_specproxy.config.tools import HandRule
from mcp_specproxy.context import CallEnded, CallStarted, Context, UserPrompt
from mcp_specproxy.errors import warn_once
from mcp_specproxy.predict.patterns.knowledge import Knowledge, value_digest
from mcp_specproxy.predict.patterns.predictor import PatternPredictor
from mcp_specproxy.predict.patterns.text import spaced_words
from mcp_specproxy.regexes import find_all

NAME = "rules"
# A rule uses a few items, however long the result is.
MAX_MATCHES = 1000
# A guess is dropped once the client has made this many calls that no rule had guessed.
MAX_UNGUESSED_CALLS = 4
CALLS_REMEMBERED = 64
MAX_ITEMS_TRIED = 100
MAX_SERIES = 32
MAX_PROMPT_CHARS = 20_000
# Parsing more than this would hold up the relay for over 20 ms.
MAX_RESULT_CHARS = 2_000_000
# An item that the user has named has this many times the odds, and the others of its list so many fewer.
NAMED_ODDS = 2.5
# A rule's own probability weighs as much as a record in which this many hits were expected.
PRIOR_HITS = 3.0
# Patterns that have seen this many calls of a tool know as much about it as a rule does.
PRIOR_CALLS = 15.0
# How often a rule's guess that comes true does so in the very next turn.
FIRST_ITEM_SHARE = 0.75
LATER_ITEM_SHARE = 0.5


class _TextFunctions(Functions):
    """The functions that a rule's JMESPath can use beyond the standard ones."""

    @signature({"types": ["string"]}, {"types": ["string"]})
    def _func_matches(self, text: str, pattern: str) -> list[str]:
        """Each match of a regular expression, or its first group."""
        return find_all(pattern, text, MAX_MATCHES)

    @signature({"types": ["string"]})
    def _func_from_json(self, text: str) -> Any:
        return _parse_json(text)


_OPTIONS = jmespath.Options(custom_functions=_TextFunctions())


def _evaluate(expression: str, variables: dict[str, Any]) -> Any:
    """Evaluate a JMESPath expression over these variables.

    Raises:
        ValueError: the expression does not fit the values.
    """
    return jmespath.search(expression, variables, _OPTIONS)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


@dataclass(slots=True)
class _Series:
    """The calls that one rule takes from one result."""

    rule: HandRule
    source: Call
    """The call that had the result."""
    calls: dict[str, tuple[Call, float]]
    """By key and likeliest first, those that are yet to be made, each with a factor for its odds."""
    made_at: int
    """How many unguessed calls had come by then."""
    expected: dict[str, float] = field(default_factory=dict)
    """By key, the probability that the rule gave to each new call that it has guessed."""
    hits: int = 0
    is_before_prompt: bool = False

    def guessed(self) -> Iterator[tuple[str, Guess]]:
        """Its current guesses, with the rule's own probabilities. As one comes true, the rest move up."""
        source = None if self.is_before_prompt else self.source.tool
        for place, (key, (call, odds)) in enumerate(islice(self.calls.items(), self.rule.limit)):
            probability = _with_odds(self.rule.probability * self.rule.decay**place, odds)
            share = LATER_ITEM_SHARE if place else FIRST_ITEM_SHARE
            yield key, Guess(call, probability, NAME, source=source, next_turn_share=share)

    @property
    def table(self) -> str:
        """The name under which the rule's record is counted."""
        return f"rule {value_digest(self.rule.model_dump_json())}"


def _with_odds(probability: float, factor: float) -> float:
    return factor * probability / (factor * probability + 1 - probability)


class RulePredictor:
    """Makes guesses by the `rules` of the config and the profile, and learns how often each rule is right."""

    name = NAME

    def __init__(
        self,
        server: str,
        rules: Callable[[], Sequence[HandRule]],
        key: Callable[[Call], str],
        patterns: PatternPredictor | None = None,
    ) -> None:
        """`patterns` keeps the rules' records. It must see each event before either predicts."""
        self._server = server
        self._rules = rules
        self._key = key
        self._patterns = patterns
        self._knowledge = patterns.knowledge if patterns else Knowledge()
        self._series: list[_Series] = []
        self._unguessed_calls = 0
        self._recent_calls: deque[str] = deque(maxlen=CALLS_REMEMBERED)
        self._prompt = ""

    def observe(self, context: Context) -> None:
        if isinstance(context, UserPrompt):
            self._prompt = spaced_words(context.text[:MAX_PROMPT_CHARS])
            for series in self._series:
                series.is_before_prompt = True
        elif isinstance(context, CallStarted) and context.call.server == self._server:
            self._drop_outdated(context)
        elif isinstance(context, CallEnded) and context.succeeded and context.result:
            self._apply_all(context.call, context.result)

    def predict(self) -> Sequence[Guess]:
        guesses: dict[str, Guess] = {}
        rivals = self._patterns.predict() if self._patterns and self._series else ()
        by_key = {self._key(guess.call): guess for guess in rivals}
        for series in self._series:
            for key, guess in series.guessed():
                rival = by_key.get(key)
                # A rule is judged by what it adds: not by repeats, nor by what patterns find likelier.
                if key not in self._recent_calls and not (rival and rival.probability >= guess.probability):
                    series.expected[key] = guess.probability
                corrected = self._corrected(guess, series, rival)
                if key not in guesses or corrected.probability > guesses[key].probability:
                    guesses[key] = corrected
        return list(guesses.values())

    def expected(self) -> list[tuple[Call, Call]]:
        """Every call that the rules expect, also past their limits, each after the call that led to it."""
        return [(series.source, call) for series in self._series for call, _ in series.calls.values()]

    def save(self) -> None:
        """Save nothing, as the pattern predictor saves the knowledge that they share."""

    def finish(self) -> None:
        self._close(len(self._series))

    def _corrected(self, guess: Guess, series: _Series, rival: Guess | None) -> Guess:
        """A rule's guess, moved toward the rule's record, and toward the patterns' `rival` guess."""
        if series.rule.probability == 1:
            return guess
        with self._knowledge.lock:
            record = self._knowledge.counted(series.table)
            ratio = (record.get("hits", 0) + PRIOR_HITS) / (record.get("expected", 0) + PRIOR_HITS)
            calls_seen = self._knowledge.counted("calls").get(guess.call.tool, 0)
        probability = _with_odds(guess.probability, ratio) if ratio > 1 else guess.probability * ratio
        if rival is None:
            return replace(guess, probability=probability)
        trust = calls_seen / (calls_seen + PRIOR_CALLS)
        return replace(
            guess,
            probability=probability + trust * (rival.probability - probability),
            next_turn_share=guess.next_turn_share + trust * (rival.next_turn_share - guess.next_turn_share),
        )

    def _close(self, count: int) -> None:
        """Drop the oldest series, and add how their guesses turned out to their rules' records."""
        with self._knowledge.lock:
            for series in self._series[:count]:
                for name, amount in (("hits", series.hits), ("expected", sum(series.expected.values()))):
                    if amount:
                        self._knowledge.count(series.table, name, amount)
        del self._series[:count]

    def _drop_outdated(self, started: CallStarted) -> None:
        """Drop the guess that a real call fulfils, those that are too old, and at a write all."""
        key = self._key(started.call)
        self._recent_calls.append(key)
        having = [series for series in self._series if key in series.calls]
        self._unguessed_calls += not having
        for series in having:
            del series.calls[key]
            if started.is_attached:
                series.expected.pop(key, None)
            series.hits += key in series.expected
        oldest_kept = self._unguessed_calls - MAX_UNGUESSED_CALLS + 1
        self._close(sum(started.writes or series.made_at < oldest_kept for series in self._series))

    def _apply_all(self, call: Call, result: JsonObject) -> None:
        tool = call.tool if call.server == self._server else f"{call.server}/{call.tool}"
        rules = [rule for rule in self._rules() if fnmatchcase(tool, rule.after)]
        if not rules:
            return
        text = result_text(result)[:MAX_RESULT_CHARS]
        data = result["structuredContent"] if "structuredContent" in result else _parse_json(text)
        variables = {"arguments": call.arguments, "result": data, "text": text, "lines": text.splitlines()}
        for rule in rules:
            try:
                if calls := self._calls(rule, variables):
                    self._series.append(_Series(rule, call, calls, self._unguessed_calls))
            except ValueError as error:
                warn_once(f"the rule after {rule.after}", error)
        self._close(max(0, len(self._series) - MAX_SERIES))

    def _calls(self, rule: HandRule, variables: dict[str, Any]) -> dict[str, tuple[Call, float]]:
        """A rule's calls. Items that the user has named go first, and those already called last."""
        items = _evaluate(rule.each, variables) if rule.each else [None]
        if not isinstance(items, list):
            return {}
        named = [item for item in items[:MAX_MATCHES] if self._is_in_prompt(item)]
        others = [item for item in items[:MAX_ITEMS_TRIED] if item not in named]
        calls: dict[str, tuple[Call, float]] = {}
        for item in [*named, *others][:MAX_ITEMS_TRIED]:
            if call := self._call(rule, {**variables, "item": item}):
                odds = NAMED_ODDS if item in named else 1 / NAMED_ODDS
                calls.setdefault(self._key(call), (call, odds if named else 1.0))
        return dict(sorted(calls.items(), key=lambda entry: entry[0] in self._recent_calls))

    def _call(self, rule: HandRule, variables: dict[str, Any]) -> Call | None:
        """A rule's call for one item; None if a value that it needs is null."""
        arguments = dict(rule.arguments)
        for name, expression in rule.take.items():
            value = _evaluate(expression, variables)
            if value is not None:
                arguments[name.removesuffix("?")] = value
            elif not name.endswith("?"):
                return None
        return Call(self._server, rule.call, arguments)

    def _is_in_prompt(self, item: Any) -> bool:
        words = spaced_words(PurePath(item).name) if self._prompt and isinstance(item, str) else ""
        return bool(words.strip()) and words in self._prompt
