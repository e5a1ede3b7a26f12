"""Ollama's own chat API. Its Chat Completions route can neither set the context's size nor load a model."""

import math
import os
import re
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from mcp_specproxy.calls import JsonObject
from mcp_specproxy.config.models import SpeculatorSettings
from mcp_specproxy.predict.model.catalog import MAX_CATALOG_BYTES
from mcp_specproxy.predict.model.negotiation import Feature
from mcp_specproxy.predict.model.prices import Tokens
from mcp_specproxy.predict.model.prompt import Question
from mcp_specproxy.predict.model.providers.interface import (
    Completion,
    bearer,
    plain_messages,
    schema_feature,
    temperature_of,
    token_count,
    with_calls,
)

PORT = 11434
# Ollama's own five minutes would unload the model whenever the user stops to read.
KEEP_ALIVE = "30m"
# JSON and ids take more tokens than prose does.
BYTES_PER_TOKEN = 3
CONTEXT_STEP = 4096


class Ollama:
    """The `Provider` for Ollama."""

    path = "/api/chat"

    def __init__(self, settings: SpeculatorSettings) -> None:
        self._settings = settings
        self.base_url = re.sub(r"(?<!/)/(?:v1|api)$", "", settings.base_url or url_from_environment())
        self.key_variable: str | None = None
        # Ollama loads the model again for each new size, so this must not depend on the question.
        tokens = (MAX_CATALOG_BYTES + settings.view_size) / BYTES_PER_TOKEN + settings.max_tokens
        self._context = CONTEXT_STEP * math.ceil(tokens / CONTEXT_STEP)

    def headers(self, key: str | None) -> dict[str, str]:
        return bearer(key)

    def load_body(self) -> JsonObject:
        return {
            "model": self._settings.model,
            "messages": [],
            "stream": False,
            "keep_alive": KEEP_ALIVE,
            "options": {"num_ctx": self._context},
        }

    def body(self, question: Question, sample: int) -> JsonObject:
        body = self.load_body()
        body["messages"] = plain_messages(question)
        # Otherwise a prompt that is too long silently loses its older turns.
        body["truncate"] = False
        body["options"]["num_predict"] = self._settings.max_tokens
        body["options"]["temperature"] = temperature_of(self._settings, sample)
        return body

    def features(self, question: Question, sample: int) -> list[Feature]:
        features = []
        if "think" not in self._settings.extra_body:
            features.append(Feature("thinking", "think", [{"think": False}, {"think": "low"}, {}]))
        if self._settings.constrain:
            features.append(schema_feature({"format": question.schema}, "invalid format"))
        return features

    def completion(self, reply: Any) -> Completion:
        message = reply["message"]
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [(function["name"], function.get("arguments") or {}) for function in functions]
        text = with_calls(str(message.get("content") or ""), calls)
        return Completion(text, reply.get("done_reason") == "length")

    def tokens(self, reply: Any) -> Tokens:
        # A count of zero is left out.
        read = token_count(reply.get("prompt_eval_count", 0))
        return Tokens(input=read, output=token_count(reply["eval_count"]))


def url_from_environment() -> str:
    """The server that `OLLAMA_HOST` names, read as Ollama's own client reads it."""
    text = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'").strip()
    if text == "ollama.com":
        text = "https://ollama.com"
    scheme, _, rest = text.rpartition("://")
    address, slash, path = rest.partition("/")
    host = address
    port = {"http": 80, "https": 443}.get(scheme, PORT)
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([^:\]]*)", address):
        host = with_port[1]
        if re.fullmatch(r"[0-9]{1,5}", with_port[2]) and int(with_port[2]) < 2**16:
            port = int(with_port[2])
    return f"{scheme or 'http'}://{_connectable(host)}:{port}{slash}{path}".rstrip("/")


def _connectable(host: str) -> str:
    """A host as a URL has it. The address on which a server listens to all interfaces becomes loopback."""
    with suppress(ValueError):
        address = ip_address(host.strip("[]"))
        if address.version == 6:
            return "[::1]" if address.is_unspecified else f"[{address}]"
        if address.is_unspecified:
            return "127.0.0.1"
    return host or "127.0.0.1"
