"""OpenAI's Chat Completions API, which llama.cpp, vLLM and most hosted services speak too."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.models import SpeculatorSettings
from mcp_specproxy.predict.model.negotiation import Feature
from mcp_specproxy.predict.model.prices import Tokens
from mcp_specproxy.predict.model.prompt import Question
from mcp_specproxy.predict.model.providers.interface import (
    Completion,
    bearer,
    fingerprint,
    marked_turns,
    plain_messages,
    schema_feature,
    temperature_of,
    token_count,
    with_calls,
)

BASE_URL = "https://api.openai.com/v1"

# Each model takes only some of these, and one that cannot think takes none.
_EFFORTS = ("none", "minimal", "low")
# With one of these in `extra_body`, the user decides how the model thinks.
_THINKING_FIELDS = {"reasoning_effort", "reasoning", "thinking", "enable_thinking"}
_BREAKPOINT = {"prompt_cache_breakpoint": {"mode": "explicit"}}


class OpenAI:
    """The `Provider` for Chat Completions."""

    path = "/chat/completions"

    def __init__(self, settings: SpeculatorSettings) -> None:
        self._settings = settings
        self.base_url = settings.base_url or BASE_URL
        self._is_hosted = self.base_url == BASE_URL
        self.key_variable = "OPENAI_API_KEY" if self._is_hosted else None
        # Gateways and other clouds serve OpenAI's models too.
        self._is_openai_model = self._is_hosted or re.search(r"\bgpt-\d", settings.model) is not None

    def headers(self, key: str | None) -> dict[str, str]:
        return bearer(key)

    def body(self, question: Question, sample: int) -> JsonObject:
        return {"model": self._settings.model, "messages": plain_messages(question)}

    def features(self, question: Question, sample: int) -> list[Feature]:
        settings = self._settings
        # OpenAI's reasoning models refuse the older name. Some other servers silently ignore the newer one.
        names = ["max_completion_tokens"] if self._is_hosted else ["max_tokens", "max_completion_tokens"]
        features = [
            Feature("limit", "max_tokens", [{name: settings.max_tokens} for name in names]),
            Feature("temperature", "temperature", [{"temperature": temperature_of(settings, sample)}, {}]),
            *self._against_thinking(),
        ]
        if settings.constrain:
            # Not `strict`, which forbids optional arguments. Local servers enforce the schema all the same.
            schema = {"name": "next_calls", "schema": question.schema}
            fields = {"response_format": {"type": "json_schema", "json_schema": schema}}
            features.append(schema_feature(fields, "response.?format"))
        if self._is_openai_model:
            features.append(_caching(question))
        return features

    def _against_thinking(self) -> Iterator[Feature]:
        if _THINKING_FIELDS & self._settings.extra_body.keys():
            return
        efforts = [{"reasoning_effort": effort} for effort in _EFFORTS]
        yield Feature("effort", "reasoning.?effort|thinking|think value", [*efforts, {}])
        if not self._is_openai_model:
            # Only recent releases of llama.cpp and vLLM derive this from the effort.
            switch = {"chat_template_kwargs": {"enable_thinking": False}}
            yield Feature("template", "chat.?template|enable_thinking", [switch, {}])

    def load_body(self) -> None:
        return None

    def completion(self, reply: Any) -> Completion:
        choice = reply["choices"][0]
        content = choice["message"].get("content") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        text = with_calls(content, _native_calls(choice["message"]))
        return Completion(text, choice.get("finish_reason") == "length")

    def tokens(self, reply: Any) -> Tokens:
        usage = reply["usage"]
        total = token_count(usage["prompt_tokens"])
        details = usage.get("prompt_tokens_details") or {}
        read = min(total, token_count(details.get("cached_tokens") or 0))
        written = min(total - read, token_count(details.get("cache_write_tokens") or 0))
        return Tokens(total - read - written, read, written, token_count(usage["completion_tokens"]))


def _caching(question: Question) -> Feature:
    """Marks for the prefix. From gpt-5.6 on, an unmarked prompt is cached only up to its last message.

    That message never recurs. Each earlier turn keeps its mark, since the cache is searched only at marks.
    """
    key = {"prompt_cache_key": fingerprint(question.instructions)}
    system = {"role": "system", "content": [{"type": "text", "text": question.instructions, **_BREAKPOINT}]}
    messages = [system, *marked_turns(question, _BREAKPOINT, len(question.turns))]
    marked = {**key, "prompt_cache_options": {"mode": "explicit"}, "messages": messages}
    return Feature("cache", "prompt_cache", [marked, key, {}])


def _native_calls(message: Any) -> Iterator[tuple[Any, Any]]:
    for call in message.get("tool_calls") or ():
        function = call.get("function") or {}
        arguments = function.get("arguments") or {}
        # The last call's arguments may be cut short.
        with suppress(ValueError, KeyError):
            yield function["name"], json.loads(arguments) if isinstance(arguments, str) else arguments
