"""What tokens cost."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

lazy from genai_prices.data_snapshot import get_snapshot

from evalkit.core.errors import InputError
from evalkit.core.spec import check_number, to_form
from evalkit.gateway.exchange import BATCH, Tariff, Usage


@dataclass(frozen=True)
class Price:
    """What a model's tokens cost, in USD per million.

    Args:
        input: For the prompt's tokens.
        output: For the reply's tokens, with its reasoning.
        cached_input: For prompt tokens read from the provider's cache. The default is `input`.
        cache_write: For prompt tokens written to that cache. The default is `input`.

    Example:
        lab.add_endpoint("gpu", "http://127.0.0.1:8000/v1", price=ek.Price(input=0.20, output=0.80))
    """

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        if self.input is None or self.output is None:
            raise InputError("A price needs both input and output, in USD per million tokens.")
        for name, rate in to_form(self).items():
            check_number(f"The {name} price", rate)

    def cost(self, usage: Usage) -> float:
        """The USD for one reply's tokens."""
        cached = self.input if self.cached_input is None else self.cached_input
        written = self.input if self.cache_write is None else self.cache_write
        fresh = max(0, usage.input - usage.cached - usage.cache_write)
        inputs = fresh * self.input + usage.cached * cached + usage.cache_write * written
        return (inputs + usage.output * self.output) / 1e6

    def worst_case(self, input_tokens: int, output_tokens: int) -> float:
        """The most USD that so many tokens can cost, however they are cached."""
        dearest = max(self.input, self.cached_input or 0, self.cache_write or 0)
        return (input_tokens * dearest + output_tokens * self.output) / 1e6


FREE = Price(0, 0)

Tiers = tuple[tuple[int, Price], ...]
"""Prices, each for the requests with more input tokens than its number, in rising order."""


_TIER_FACTORS = {"fast": 2.0, "priority": 2.0, "ultrafast": 6.0, BATCH: 0.5}  # where no price is listed for them
_REGIONAL = 1.1
_LONG_CACHE = 2.0


@cache
def at_tariff(standard: Price, listed: Price, tariff: Tariff) -> Price:
    """`listed` is the price at the tariff's tier, which is the standard one if the list lacks that tier."""
    price, factor = listed, _REGIONAL if tariff.regional else 1.0
    if price == standard:
        factor *= _TIER_FACTORS.get(tariff.tier or "", 1.0)
    if tariff.long_cache:
        price = replace(price, cache_write=max(price.cache_write or 0, _LONG_CACHE * price.input))
    return Price(**{name: rate * factor for name, rate in to_form(price).items() if rate is not None})


@cache
def listed_price(provider: str, model: str, tier: str | None = None) -> Tiers | None:
    """A provider's price in genai-prices, unless it charges for something other than tokens."""
    try:
        found = get_snapshot().find_provider_model(model, None, provider, None)[1]
    except LookupError:
        return None
    # DeepSeek's price goes by the hour, and a run may last into the dearest.
    hours = [datetime.now(UTC).replace(hour=hour) for hour in range(24)]
    dearest = max(hours, key=lambda hour: _rate_above(found.get_prices(hour).output_mtok, 0) or 0)
    listed = found.get_prices(dearest, {"service_tier": tier, "speed": tier, "processing": tier} if tier else None)
    has_free_output = provider == "typesafe" or "embedding" in model  # and so none is listed
    output = 0 if has_free_output else listed.output_mtok
    if listed.input_mtok is None or output is None or listed.requests_kcount:
        return None
    rates = (listed.input_mtok, output, listed.cache_read_mtok, listed.cache_write_mtok)
    starts = sorted({0, *(tier.start for rate in rates for tier in getattr(rate, "tiers", ()))})
    return tuple((start, Price(*(_rate_above(rate, start) for rate in rates))) for start in starts)


@cache
def listed_window(provider: str, model: str) -> int:
    """A model's context window in tokens, or the provider's largest if the model is not listed with one."""
    listed = get_snapshot().find_provider(None, provider, None)
    found = listed.find_model(model)
    return (found and found.context_window) or max(each.context_window or 0 for each in listed.models)


def _rate_above(rate: Any, tokens: int) -> Any:
    if hasattr(rate, "tiers"):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= tokens)][-1]
    return None if rate is None else float(rate)
