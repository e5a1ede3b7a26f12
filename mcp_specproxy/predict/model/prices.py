"""What a model's tokens cost: the config's prices, and for the rest those of the genai-prices table."""

from dataclasses import dataclass
from functools import cache

from mcp_specproxy.config.models import SpeculatorSettings

TOKENS_PER_PRICE = 1_000_000
# Anthropic charges this multiple of the input price for input that it writes to its cache.
ANTHROPIC_CACHE_WRITE = 1.25


@dataclass(frozen=True, slots=True)
class Tokens:
    """One request's tokens. Each input token is in just one of the first three counts."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0


@dataclass(frozen=True, slots=True)
class Prices:
    """The price of a million tokens of each kind."""

    input: float = 0.0
    cache_read: float = 0.0
    cache_write: float = 0.0
    output: float = 0.0

    def cost(self, tokens: Tokens) -> float:
        cached = tokens.cache_read * self.cache_read + tokens.cache_write * self.cache_write
        return (tokens.input * self.input + cached + tokens.output * self.output) / TOKENS_PER_PRICE

    def max_cost(self, input_tokens: int, output_tokens: int) -> float:
        """The cost of a request whose input is all of the dearest kind."""
        dearest = max(self.input, self.cache_read, self.cache_write)
        return (input_tokens * dearest + output_tokens * self.output) / TOKENS_PER_PRICE


def prices_of(settings: SpeculatorSettings, base_url: str, *, has_key: bool) -> Prices | None:
    """A model's prices, or None if it has an API key and they are not known. Blocks while the table loads.

    A model without a key is free, unless the config gives it prices.
    """
    listed: Prices | None = Prices()
    if has_key and None in (settings.input_price, settings.output_price):
        listed = _listed_prices(settings.model, base_url, settings.provider, settings.view_size)
    if listed is None:
        return None
    if settings.input_price is not None:
        price = settings.input_price
        surcharge = ANTHROPIC_CACHE_WRITE if settings.provider == "anthropic" else 1
        listed = Prices(price, price, surcharge * price, listed.output)
    return Prices(
        listed.input,
        _given_or(settings.cached_input_price, listed.cache_read),
        _given_or(settings.cache_write_price, listed.cache_write),
        _given_or(settings.output_price, listed.output),
    )


def _given_or(given: float | None, default: float) -> float:
    return default if given is None else given


@cache
def _listed_prices(model: str, base_url: str, provider: str, size: int) -> Prices | None:
    """The table's prices for a request of `size` input tokens, since long ones can cost more for each.

    A URL that the table does not know, such as a company's gateway, is taken to charge as the provider does.
    """
    # This takes half a second.
    from genai_prices import Usage, calc_price

    plain = Usage(input_tokens=size, output_tokens=size)
    try:
        try:
            found = calc_price(plain, model, provider_api_url=base_url)
        except LookupError:
            found = calc_price(plain, model, provider_id=provider)
    except LookupError:
        return None
    read = found.model_price.calc_price(Usage(input_tokens=size, cache_read_tokens=size))
    written = found.model_price.calc_price(Usage(input_tokens=size, cache_write_tokens=size))
    costs = (found.total_price - found.output_price, read["total_price"], written["total_price"])
    return Prices(*(float(cost * TOKENS_PER_PRICE / size) for cost in (*costs, found.output_price)))
