"""What the quick predictors' guesses leave for a model to do: nothing, a choice, or writing calls itself."""

import re
from collections.abc import Sequence
from typing import Any

from mcp_specproxy.calls import Call, Guess
from mcp_specproxy.predict.model.digest import CUT, MAX_DEPTH, compact, digest
from mcp_specproxy.redaction import Redactor

# Past this, the quick predictors launch nearly nine in ten of the reads that follow.
SURE = 0.5
MAX_CANDIDATES = 8
# A candidate is close if it has this share of the likeliest one's probability.
CLOSE = 0.2
# If the close candidates together have less, the next read is seldom among them.
MIN_TOTAL_PROBABILITY = 0.2
MAX_OPTION_BYTES = 300

_CHOICE = re.compile(r'[^{]*\{\s*"choice"\s*:\s*"?(\d{1,3})\b|\s*(\d{1,3})\.?\s*$')


def is_sure(standing: Sequence[Guess]) -> bool:
    """Whether the quick predictors are so sure that no model need be asked."""
    return any(guess.probability >= SURE for guess in standing)


def options_among(standing: Sequence[Guess], visible: str, redact: Redactor) -> dict[str, Call]:
    """The close candidates by their text for a model, likeliest first; or none, if there is no choice.

    A candidate's arguments may come from anywhere: a result that is not shared, another server, an earlier
    session. So only those names and values are spelled out that `visible`, the rest of the request, has too.
    """
    likeliest = sorted(standing, key=lambda guess: -guess.probability)[:MAX_CANDIDATES]
    options: dict[str, Guess] = {}
    for guess in likeliest:
        if guess.probability >= CLOSE * likeliest[0].probability:
            shown = {"tool": guess.call.tool, "arguments": _masked(guess.call.arguments, visible)}
            options.setdefault(digest(shown, MAX_OPTION_BYTES, redact), guess)
    if len(options) < 2 or sum(guess.probability for guess in options.values()) < MIN_TOTAL_PROBABILITY:
        return {}
    return {text: guess.call for text, guess in options.items()}


def _masked(value: Any, visible: str, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        return CUT
    if isinstance(value, dict):
        return {_masked(name, visible): _masked(item, visible, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_masked(item, visible, depth + 1) for item in value]
    spellings = (value, compact(value)[1:-1]) if isinstance(value, str) else (compact(value),)
    # As whole words, or a short id would be found inside any long one.
    is_visible = any(
        text in visible and re.search(rf"(?:(?<!\w)|(?<=\\n)){re.escape(text)}(?!\w)", visible)
        for text in spellings
    )
    return value if is_visible else CUT


def chosen_in(text: str, options: Sequence[Call]) -> Call | None:
    """The option that a model's answer names by its number, in JSON or bare."""
    found = _CHOICE.match(text.rpartition("</think>")[2])
    number = int(found[1] or found[2]) if found else 0
    return options[number - 1] if 1 <= number <= len(options) else None
