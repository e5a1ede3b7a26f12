"""What a model API's format must supply, and the parts that the formats share."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Protocol

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.models import SpeculatorSettings
from mcp_specproxy.predict.model.negotiation import Feature
from mcp_specproxy.predict.model.prices import Tokens
from mcp_specproxy.predict.model.prompt import Question

# A server's first sample is its likeliest; the others must differ for agreement to mean anything.
LATER_SAMPLE_TEMPERATURE = 0.8
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


@dataclass(frozen=True, slots=True)
class Completion:
    """What a model wrote, without its thoughts. Native tool calls are in the text, as JSON objects."""

    text: str
    is_cut_off: bool
    """It reached `max_tokens`."""


class Provider(Protocol):
    """The format of one model's requests and replies. It does no I/O.

    `completion` and `tokens` raise one of the `MALFORMED` errors for a reply in another format.
    """

    base_url: str
    key_variable: str | None
    """Where the key is by default. A provider's usual key goes to that provider's own URL alone."""
    path: str

    def headers(self, key: str | None) -> dict[str, str]: ...

    def body(self, question: Question, sample: int) -> JsonObject:
        """The fields that every server of this kind takes."""

    def features(self, question: Question, sample: int) -> Sequence[Feature]:
        """The fields that some refuse."""

    def load_body(self) -> JsonObject | None:
        """A request that only loads the model, for a server that loads models on demand."""

    def completion(self, reply: Any) -> Completion: ...

    def tokens(self, reply: Any) -> Tokens: ...


def bearer(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def plain_messages(question: Question) -> list[JsonObject]:
    """The instructions and turns as strings. Some chat templates refuse two turns of one role in a row."""
    turns = [
        {"role": role, "content": "\n".join(turn.text for turn in run)}
        for role, run in groupby(question.turns, lambda turn: turn.role)
    ]
    return [{"role": "system", "content": question.instructions}, *turns]


def marked_turns(question: Question, mark: JsonObject, count: int) -> list[JsonObject]:
    """The turns as blocks of text, with a cache `mark` on the last `count` that begin the next question."""
    last = len(question.turns) - 1
    messages: list[JsonObject] = []
    for number, turn in enumerate(question.turns):
        if not messages or messages[-1]["role"] != turn.role:
            messages.append({"role": turn.role, "content": []})
        block = {"type": "text", "text": turn.text}
        messages[-1]["content"].append(block | mark if last - count <= number < last else block)
    return messages


def temperature_of(settings: SpeculatorSettings, sample: int) -> float:
    if settings.temperature is not None:
        return settings.temperature
    return LATER_SAMPLE_TEMPERATURE if sample else 0


def schema_feature(fields: JsonObject, mention: str) -> Feature:
    """The answer's schema. A server that refuses the schema of one list of tools may take another's."""
    return Feature(f"schema {fingerprint(fields)}", f"{mention}|schema|grammar", [fields, {}], is_schema=True)


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def with_calls(text: str, calls: Iterable[tuple[Any, Any]]) -> str:
    """A reply's text, followed by its native tool calls in the form that the prompt asks for."""
    written = [json.dumps({"tool": name, "arguments": arguments}) for name, arguments in calls]
    return "\n".join(filter(None, [text, *written]))


def token_count(value: Any) -> int:
    if not isinstance(value, int) or not 0 <= value < 2**32:
        raise ValueError("not a count of tokens")
    return value
