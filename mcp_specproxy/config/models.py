"""The `speculator` and `hints` sections, which both name a model server."""

import re
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, ConfigDict, Field, JsonValue, model_validator

from mcp_specproxy.config.tools import Regex
from mcp_specproxy.config.values import AnyCase, Bytes, OneOrMany, Seconds, Section, setting_name

ProviderName = Literal["openai", "anthropic", "ollama"]


def _base_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.username is not None or parts.query or parts.fragment:
        raise ValueError("a base URL takes no credentials, query or fragment; name a key with api_key_env")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError(f"{text!r} is not a URL such as http://127.0.0.1:8080/v1")
    return text.rstrip("/")


def _variable_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError("give the name of an environment variable, not the key itself")
    return text


def _extra_body(body: dict[str, JsonValue]) -> dict[str, JsonValue]:
    # Overriding these would break the bound on a request's price, or the reading of its reply.
    own = {"messages", "system", "tools", "stream", "n", "max_tokens", "max_completion_tokens"}
    taken = sorted(own & body.keys())
    options = body.get("options", {})
    if not isinstance(options, dict):
        raise ValueError("`options` must be a mapping, such as {num_ctx: 8192}")
    if "num_predict" in options:
        taken.append("num_predict")
    if taken:
        raise ValueError(f"specproxy sets {taken[0]!r} itself; see the settings samples and max_tokens")
    return body


def _split_model(text: str) -> tuple[str, str]:
    """The provider and the name in `PROVIDER/NAME`. The name may hold further slashes."""
    prefix, slash, name = text.strip().partition("/")
    provider = setting_name(prefix)
    if not slash or not name or "://" in text:
        raise ValueError(
            "name the model as PROVIDER/NAME, such as anthropic/claude-haiku-5-5 or ollama/qwen3:4b-instruct"
        )
    if provider not in get_args(ProviderName):
        raise ValueError(
            f"{prefix!r} is not a provider; the valid ones are {', '.join(get_args(ProviderName))}. "
            f"For another server with OpenAI's API, write {{model: openai/{text}, base_url: URL}}"
        )
    return provider, name


def _allow_one_line(schema: dict[str, Any]) -> None:
    """Widen the JSON Schema of a speculator's settings to `PROVIDER/NAME`."""
    mapping = {**schema, "required": ["model"]}
    schema.clear()
    schema["anyOf"] = [mapping, {"type": "string", "pattern": r"./.|\$\{"}]


# What paid models may cost in a day, where no budget says.
DEFAULT_MONEY_PER_DAY = 1.0

BaseUrl = Annotated[str, AfterValidator(_base_url)]
VariableName = Annotated[str, AfterValidator(_variable_name)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Shared = Annotated[Literal["prompts", "results", "other_servers", "client_actions"], AnyCase]


class SpeculatorSettings(Section):
    """A language model that guesses the next calls."""

    model_config = ConfigDict(json_schema_extra=_allow_one_line)

    provider: Annotated[ProviderName, AnyCase] = Field(description="The API. `model` may name it instead.")
    model: str = Field(min_length=1, description="PROVIDER/NAME, or only the name if `provider` is set.")
    base_url: BaseUrl | None = Field(
        default=None, description="Ends in `/v1`, except for Ollama. Default: the provider's."
    )
    api_key_env: VariableName | None = Field(
        default=None, description="The variable with the key. Default: the provider's, at its own URL only."
    )
    samples: int = Field(default=1, ge=1, le=16, description="Requests for each question; fewer under load.")
    calls: int = Field(default=3, ge=1, le=8, description="The most calls in an answer.")
    temperature: float | None = Field(
        default=None, ge=0, le=2, description="Default: Anthropic's own; else 0, and 0.8 for more samples."
    )
    max_tokens: int = Field(default=400, ge=1, description="The longest answer.")
    timeout: Annotated[Seconds, Field(gt=0)] = Field(default=10, description="For one request.")
    constrain: bool = Field(default=True, description="Send a JSON schema that admits only eligible tools.")
    look_ahead: bool = Field(
        default=True, description="Also ask while a slow call runs, and `while_typing` while the user types."
    )
    view_size: Annotated[Bytes, Field(ge=1000, le=200_000)] = Field(
        default=12_000, description="How much of the session a request holds."
    )
    share: Annotated[tuple[Shared, ...], OneOrMany] = Field(
        default=("prompts", "results"), description="What the model is shown besides this server's calls."
    )
    redact: Annotated[tuple[Regex, ...], OneOrMany] = Field(
        default=(), description="Regular expressions for more text to blank out, for every model."
    )
    input_price: Price | None = Field(
        default=None, description="For a million tokens. Default: from a table."
    )
    cached_input_price: Price | None = Field(default=None, description="The same, read from a prompt cache.")
    cache_write_price: Price | None = Field(default=None, description="The same, written to that cache.")
    output_price: Price | None = Field(default=None, description="The same, for output.")
    extra_body: Annotated[dict[str, JsonValue], AfterValidator(_extra_body)] = Field(
        default_factory=dict, description="Merged into each request at every depth. `null` removes a field."
    )

    @model_validator(mode="before")
    @classmethod
    def _take_provider_from_model(cls, data: Any) -> Any:
        if data is not None and not isinstance(data, dict | cls):
            data = {"model": str(data)}
        if not isinstance(data, dict):
            return data
        keys = {setting_name(key): key for key in data}
        provider_key = keys.get("provider", "provider")
        model_key = keys.get("model", "model")
        if data.get(provider_key) is not None or data.get(model_key) is None:
            return data
        provider, name = _split_model(str(data[model_key]))
        return {**data, provider_key: provider, model_key: name}


class PushSettings(Section):
    """The inference engine to which finished speculations are pushed."""

    base_url: BaseUrl = Field(description="Results go to `/cache-tool-output/ID` below it.")
    api_key_env: VariableName | None = Field(None, description="The variable with a bearer token.")
    tool_name: str = Field(
        "{tool}", pattern=r"\{tool\}", description="A tool's name, as the engine knows it."
    )


class HintSettings(Section):
    """The hints that the proxy gives to inference engines."""

    forecast: bool = Field(default=False, description="Answer the method `specproxy/forecast`.")
    push: PushSettings | None = Field(default=None, description="Where finished speculations are sent.")
