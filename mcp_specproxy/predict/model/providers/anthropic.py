"""Anthropic's Messages API."""

from typing import Any

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.models import SpeculatorSettings
from mcp_specproxy.predict.model.catalog import fits_limits
from mcp_specproxy.predict.model.negotiation import Feature
from mcp_specproxy.predict.model.prices import Tokens
from mcp_specproxy.predict.model.prompt import Question
from mcp_specproxy.predict.model.providers.interface import (
    Completion,
    marked_turns,
    schema_feature,
    token_count,
    with_calls,
)

BASE_URL = "https://api.anthropic.com/v1"
# Anthropic refuses a schema with more than these, over all its parts.
MAX_OPTIONAL_FIELDS = 24
MAX_UNIONS = 16

_CACHED = {"cache_control": {"type": "ephemeral"}}
# Some models take only the second form. Those that always think can at least be told to think little.
_AGAINST_THINKING = Feature(
    "thinking",
    "thinking|effort",
    [
        {"thinking": {"type": "disabled"}},
        {"thinking": {"type": "between_tools"}},
        {"output_config": {"effort": "low"}},
        {},
    ],
)


class Anthropic:
    """The `Provider` for Messages."""

    path = "/messages"

    def __init__(self, settings: SpeculatorSettings) -> None:
        self._settings = settings
        self.base_url = settings.base_url or BASE_URL
        self.key_variable = "ANTHROPIC_API_KEY" if self.base_url == BASE_URL else None

    def headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}

    def body(self, question: Question, sample: int) -> JsonObject:
        return {
            "model": self._settings.model,
            "max_tokens": self._settings.max_tokens,
            "system": [{"type": "text", "text": question.instructions, **_CACHED}],
            # One mark is enough: the server looks back from it for what earlier requests cached.
            "messages": marked_turns(question, _CACHED, 1),
        }

    def features(self, question: Question, sample: int) -> list[Feature]:
        settings = self._settings
        features = []
        if "thinking" not in settings.extra_body:
            features.append(_AGAINST_THINKING)
        if settings.temperature is not None:
            forms: list[JsonObject] = [{"temperature": settings.temperature}, {}]
            features.append(Feature("temperature", "temperature", forms))
        schema = _without_counts(question.schema)
        # Leaving optional arguments out would forbid calls that use them. The prompt describes them all.
        if settings.constrain and fits_limits(schema, MAX_OPTIONAL_FIELDS, MAX_UNIONS):
            fields = {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
            features.append(schema_feature(fields, r"output_config(?!\.effort)|output.format"))
        return features

    def load_body(self) -> None:
        return None

    def completion(self, reply: Any) -> Completion:
        blocks = reply["content"]
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        calls = [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        return Completion(with_calls(text, calls), reply.get("stop_reason") == "max_tokens")

    def tokens(self, reply: Any) -> Tokens:
        usage = reply["usage"]
        return Tokens(
            token_count(usage["input_tokens"]),
            token_count(usage.get("cache_read_input_tokens") or 0),
            token_count(usage.get("cache_creation_input_tokens") or 0),
            token_count(usage["output_tokens"]),
        )


def _without_counts(schema: JsonObject) -> JsonObject:
    """An answer's schema with no limit on the number of calls, which Anthropic's grammars cannot count."""
    fields = schema["properties"]
    calls = {"type": "array", "items": fields["calls"]["items"]}
    return {**schema, "properties": {**fields, "calls": calls}}
