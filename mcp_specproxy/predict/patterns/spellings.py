"""Learning from calls that have several spellings.

The models compare values as text. So before they learn from a real call, it is put in a spelling that they
could have guessed, and that the policy would have answered it with: "NYC" becomes the "New York City" of
a result. Guesses that are spellings of one call become one guess.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.predict.patterns.calibration import CalibratedGuess
from mcp_specproxy.predict.patterns.evidence import Evidence
from mcp_specproxy.predict.patterns.key_rules import KeyRules
from mcp_specproxy.predict.patterns.knowledge import Knowledge
from mcp_specproxy.predict.patterns.parameters import GuessableTool, Parameter
from mcp_specproxy.predict.patterns.text import name_words, text_of

# For one argument, this many of the session's values are tried by key, which takes microseconds each.
MAX_VALUES_TRIED = 400
# A comparison by `fuzzy` may run a model, so only the values with the most words in common get one.
MAX_TEXTS_COMPARED = 6


def one_for_each_call(guesses: Iterable[CalibratedGuess]) -> list[CalibratedGuess]:
    """Join guesses that have one key: in the likelier spelling, with the chance that either is right."""
    by_key: dict[str, CalibratedGuess] = {}
    for guess in guesses:
        rival = by_key.setdefault(guess.key, guess)
        if rival is not guess:
            by_key[guess.key] = replace(
                guess if guess.probability > rival.probability else rival,
                probability=1 - (1 - guess.probability) * (1 - rival.probability),
                source=guess.source or rival.source,
            )
    return list(by_key.values())


class Respelling:
    """Finds the spelling in which one real call is learned."""

    def __init__(
        self,
        tool: GuessableTool,
        rules: KeyRules,
        arguments: JsonObject,
        evidence: Evidence,
        knowledge: Knowledge,
    ) -> None:
        """`evidence` is of the moment at which the client chose the call."""
        self._tool = tool
        self._rules = rules
        self._arguments = arguments
        self._evidence = evidence
        self._knowledge = knowledge
        self._decision = rules.decide(arguments)
        self._has_same_key = rules.compared_with(arguments)

    def answering(self, guesses: Sequence[CalibratedGuess]) -> CalibratedGuess | None:
        """The likeliest of the guesses that would have answered the call, launched or not.

        If the client varies its page size, it is the longest page, as that answers its other sizes too.
        """
        ranked = [guess for guess in guesses if guess.tool == self._tool.name]
        ranked.sort(key=lambda guess: -guess.probability)
        if self._varies_page_size():
            ranked.sort(key=lambda guess: -(self._page_size(guess) or 0))
        return next((guess for guess in ranked if self._is_answered_by(guess.arguments)), None)

    def arguments(self, answering: CalibratedGuess | None) -> JsonObject:
        """The arguments to learn: those of the guess that answers the call, or else the session's values.

        A page size that the client keeps to is learned as it is, as a longer page cannot be joined.
        """
        if answering and (self._page_size(answering) == self._decision.page_size or self._varies_page_size()):
            return answering.arguments
        arguments = self._arguments
        for parameter in self._tool.parameters:
            if parameter.name in arguments and parameter.name in self._rules.parameters:
                arguments = self._respelt(arguments, parameter)
        return arguments

    def _is_answered_by(self, arguments: JsonObject) -> bool:
        return self._decision.may_be_answered_by(self._rules.decide(arguments))

    def _page_size(self, guess: CalibratedGuess) -> int | None:
        return self._rules.decide(guess.arguments).page_size

    def _varies_page_size(self) -> bool:
        """Whether the call is for a first page, and the tool's recent calls have asked for another size."""
        history = self._evidence.history
        sizes = {
            text
            for name in self._rules.size_parameters
            for column in history.columns.get(f"argument {name}", ())
            if column.origin == self._tool.name
            for text in column.values
        }
        size = self._decision.page_size
        return size is not None and bool(sizes - {str(size)})

    def _respelt(self, arguments: JsonObject, parameter: Parameter) -> JsonObject:
        """The arguments with this one left out if it means nothing, or else spelt as the session saw it."""
        name = parameter.name
        without = {other: value for other, value in arguments.items() if other != name}
        if not self._has_same_key(without):
            texts = self._other_spellings(parameter, text_of(arguments[name]))
        elif parameter.required:
            # Any value will do, so the one to learn is the one that is always at hand.
            texts = iter(filter(None, [self._evidence.history.last_given(name)]))
        else:
            return without
        for text in texts:
            respelt = self._with(arguments, parameter, text)
            if self._is_answered_by(respelt):
                return respelt
        return arguments

    def _other_spellings(self, parameter: Parameter, text: str) -> Iterator[str]:
        """The session's values that may stand for an argument. None if the session has seen it as it is."""
        columns = chain.from_iterable(self._evidence.history.columns.values())
        if not self._decision.eligible or any(c.kind != "argument" and text in c.values for c in columns):
            return
        values = dict.fromkeys(islice(self._values_seen(parameter), MAX_VALUES_TRIED))
        for value in values:
            if self._has_same_key(self._with(self._arguments, parameter, value)):
                yield value
        if self._decision.is_lossy:
            words = set(name_words(text))
            yield from heapq.nlargest(MAX_TEXTS_COMPARED, values, key=lambda value: _overlap(words, value))

    def _values_seen(self, parameter: Parameter) -> Iterator[str]:
        """Values in results and prompts, taken in turn from likely sources and from the tops of columns."""
        by_path = self._evidence.history.columns
        sources = {*self._evidence.matching_paths(parameter)}
        sources.update(self._knowledge.counted(f"sources {parameter.full_name}"))
        columns = [column for same in by_path.values() for column in same if column.kind != "argument"]
        columns.sort(key=lambda column: -column.clock)
        likely = (text for column in columns if column.path in sources for text in column.values)
        newest = [column.values for column in columns if column is by_path[column.path][0]]
        tops = filter(None, chain.from_iterable(zip_longest(*newest)))
        return filter(None, chain.from_iterable(zip_longest(likely, tops)))

    def _with(self, arguments: JsonObject, parameter: Parameter, text: str) -> JsonObject:
        parsed = parameter.parse(text, prefer_json=not isinstance(arguments[parameter.name], str))
        return arguments | {parameter.name: parsed[0] if parsed else text}


def _overlap(words: set[str], text: str) -> float:
    """The share of all their words that two texts have in common."""
    others = set(name_words(text))
    return len(words & others) / (len(words | others) or 1)
