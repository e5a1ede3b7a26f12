"""What the user can do about a request to a model that failed, for the log and for `specproxy doctor`."""

from mcp_specproxy.config.models import SpeculatorSettings
from mcp_specproxy.predict.model.connection import RequestFailed, TimedOut, Unreachable
from mcp_specproxy.predict.model.negotiation import BAD_REQUEST_STATUSES, is_context_full


def fix_for(failure: RequestFailed, settings: SpeculatorSettings, key_variable: str | None) -> str:
    """The fix that fits a failure's cause."""
    is_ollama = settings.provider == "ollama"
    if isinstance(failure, Unreachable):
        if is_ollama:
            return f"run `ollama serve`, or correct {'base_url' if settings.base_url else 'OLLAMA_HOST'}"
        if settings.base_url:
            return "start the model's server, or correct base_url"
        return "check the network, and HTTPS_PROXY if you need a proxy"
    if isinstance(failure, TimedOut):
        return "use a faster model or a GPU, or raise timeout"
    if is_context_full(failure):
        if is_ollama:
            return "lower view_size, or raise the context with `extra_body: {options: {num_ctx: N}}`"
        return "lower view_size, or give the model's server a larger context"
    return _fix_for_status(failure.status or 0, settings, key_variable)


def _fix_for_status(status: int, settings: SpeculatorSettings, key_variable: str | None) -> str:
    if status in (401, 403):
        if key_variable:
            return f"put a key that may use this model in {key_variable}"
        return "name the variable that holds the server's key in api_key_env"
    if status == 404:
        if settings.provider == "ollama":
            return f"run `ollama pull {settings.model}`"
        if settings.base_url:
            return "correct the model's name, or base_url, which usually ends in /v1"
        return "correct the model's name"
    if status in (402, 429):
        return "wait, or check the account's credit and rate limits"
    if status in BAD_REQUEST_STATUSES:
        return "correct what the server names" + (", perhaps in extra_body" if settings.extra_body else "")
    if status >= 500:
        return "try again later, or read the server's log"
    return f"check that base_url leads straight to a server with the {settings.provider} API"


def fix_for_cut_off(settings: SpeculatorSettings) -> str:
    """The fix for replies that reach `max_tokens` without a call."""
    example = ", such as qwen3:4b-instruct" if settings.provider == "ollama" else ""
    return f"use a model that can answer without thinking{example}, or raise max_tokens"
