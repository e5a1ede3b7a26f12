"""The predictor for hand-written rules: after tool A, call tool B with a value from A's result."""

import json
from collections import deque
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any

import jmespath
from jmespath.functions import Functions, signature

from mcp_specproxy.calls import Call, Guess, JsonObject, result_text
from mcp_specproxy.config.tools import HandRule
from mcp_specproxy.context import CallEnded, CallStarted, Context, UserPrompt
from mcp_specproxy.errors import warn_once
from mcp_specproxy.regexes import find_all

# A rule uses a few items, however long the result is.
MAX_MATCHES = 1000
# A guess is dropped once the client has made this many calls that no rule had guessed.
MAX_UNGUESSED_CALLS = 4
CALLS_REMEMBERED = 64
MAX_ITEMS_TRIED = 100
MAX_PROMPT_CHARS = 20_000
# Parsing more than this would hold up the relay for over 20 ms.
MAX_RESULT_CHARS = 2_000_000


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


class RulePredictor:
    """Makes guesses by the `rules` of the config and the profile."""

    name = "rules"

    def __init__(
        self, server: str, rules: Callable[[], Sequence[HandRule]], key: Callable[[Call], str]
    ) -> None:
        self._server = server
        self._rules = rules
        self._key = key
        self._guesses: dict[str, tuple[int, Guess]] = {}
        """By key: the count of unguessed calls when each guess was made, and the guess."""
        self._unguessed_calls = 0
        self._recent_calls: deque[str] = deque(maxlen=CALLS_REMEMBERED)
        self._prompt = ""

    def observe(self, context: Context) -> None:
        if isinstance(context, UserPrompt):
            self._prompt = context.text[:MAX_PROMPT_CHARS].lower()
        elif isinstance(context, CallStarted) and context.call.server == self._server:
            self._drop_outdated(context)
        elif isinstance(context, CallEnded) and context.succeeded and context.result:
            for rule in self._rules():
                if fnmatchcase(self._tool_name(context.call), rule.after):
                    try:
                        self._apply(rule, context.call, context.result)
                    except ValueError as error:
                        warn_once(f"the rule after {rule.after}", error)

    def predict(self) -> Sequence[Guess]:
        return [guess for _, guess in self._guesses.values()]

    def save(self) -> None:
        """Save nothing, as rules do not learn."""

    def finish(self) -> None:
        self._guesses.clear()

    def _drop_outdated(self, started: CallStarted) -> None:
        """Drop the guess that a real call fulfils, those that are too old, and at a write all."""
        key = self._key(started.call)
        self._recent_calls.append(key)
        if key in self._guesses:
            del self._guesses[key]
        else:
            self._unguessed_calls += 1
        if started.writes:
            self._guesses.clear()
        for other, (made_at, _) in list(self._guesses.items()):
            if self._unguessed_calls - made_at >= MAX_UNGUESSED_CALLS:
                del self._guesses[other]

    def _tool_name(self, call: Call) -> str:
        return call.tool if call.server == self._server else f"{call.server}/{call.tool}"

    def _apply(self, rule: HandRule, call: Call, result: JsonObject) -> None:
        """Add a rule's guesses. Items that the user has named go first, and those already called last."""
        text = result_text(result)[:MAX_RESULT_CHARS]
        data = result["structuredContent"] if "structuredContent" in result else _parse_json(text)
        variables = {"arguments": call.arguments, "result": data, "text": text, "lines": text.splitlines()}
        items = _evaluate(rule.each, variables) if rule.each else [None]
        if not isinstance(items, list):
            return
        calls = {}
        named_first = sorted(items[:MAX_MATCHES], key=lambda item: not self._is_in_prompt(item))
        for item in named_first[:MAX_ITEMS_TRIED]:
            taken = {name: _evaluate(path, {**variables, "item": item}) for name, path in rule.take.items()}
            taken = {
                name.removesuffix("?"): value
                for name, value in taken.items()
                if value is not None or not name.endswith("?")
            }
            if None not in taken.values():
                guessed = Call(self._server, rule.call, rule.arguments | taken)
                calls[self._key(guessed)] = guessed
        for key in sorted(calls, key=lambda key: key in self._recent_calls)[: rule.limit]:
            self._guesses[key] = (
                self._unguessed_calls,
                Guess(calls[key], rule.probability, self.name, is_grounded=True),
            )

    def _is_in_prompt(self, item: Any) -> bool:
        name = PurePath(item).name.lower() if self._prompt and isinstance(item, str) else ""
        return bool(name) and name in self._prompt
