"""What a model call cost: by the policy's prices, else by those that genai-prices ships. Nothing is fetched."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from tripcoil.detectors.policy import Policy, best_match

Tiers = tuple[tuple[int, float], ...]  # dollars per million tokens, once the input is longer than so many
Rates = tuple[float, ...]  # for fresh input, cache reads, cache writes and output

_MODELS_CACHED = 1024
_PERIOD = 1800  # seconds; some prices change with the date or the time of day
_LAST_PERIOD = 4_102_444_800 // _PERIOD  # the year 2100, which is also used where no time is given


def price(
    policy: Policy,
    model: str,
    input_tokens: int,
    cached_tokens: int,
    output_tokens: int,
    *,
    cache_written: int = 0,
    provider: str = "",
    at: float | None = None,
) -> float | None:
    """Dollars, or None if the model has no known price. `input_tokens` includes cache reads and writes."""
    cached_tokens = min(cached_tokens, input_tokens)
    if policy.prices and (
        own := best_match(policy.prices, model) or best_match(policy.prices, model.rpartition("/")[2])
    ):
        cached_rate = own.input if own.cached_input is None else own.cached_input
        return (
            (input_tokens - cached_tokens) * own.input + cached_tokens * cached_rate + output_tokens * own.output
        ) / 1e6
    period = _LAST_PERIOD if at is None else min(int(at // _PERIOD), _LAST_PERIOD)
    for past, (fresh, read, written, output) in _rates(model, provider, period):
        if input_tokens > past:
            cache_written = min(cache_written, input_tokens - cached_tokens)
            fresh_tokens = input_tokens - cached_tokens - cache_written
            return (
                fresh_tokens * fresh + cached_tokens * read + cache_written * written + output_tokens * output
            ) / 1e6
    return None


@lru_cache(_MODELS_CACHED)
def _rates(model: str, provider: str, period: int) -> list[tuple[int, Rates]]:
    """By the length of input past which they hold, longest first. The library's own sums are too slow for each call."""
    if (found := _find(model, provider)) is None:
        return []
    prices = found.get_prices(datetime.fromtimestamp(period * _PERIOD, UTC))
    if prices.input_mtok is None and prices.output_mtok is None:
        return []
    fresh = _tiers(prices.input_mtok, ((-1, 0.0),))
    output = _tiers(prices.output_mtok, ((-1, 0.0),))
    kinds = fresh, _tiers(prices.cache_read_mtok, fresh), _tiers(prices.cache_write_mtok, fresh), output
    lengths = sorted({past for tiers in kinds for past, _ in tiers}, reverse=True)
    return [
        (length, tuple(max(tier for tier in tiers if tier[0] <= length)[1] for tiers in kinds)) for length in lengths
    ]


def _tiers(rate: Any, default: Tiers) -> Tiers:
    if rate is None:
        return default
    if hasattr(rate, "tiers"):
        return ((-1, float(rate.base)), *((tier.start, float(tier.price)) for tier in rate.tiers))
    return ((-1, float(rate)),)


@lru_cache(_MODELS_CACHED)
def _find(model: str, provider: str) -> Any:
    if not model:
        return None
    from genai_prices.data import providers  # slow to load, and traffic without tokens never needs it
    from genai_prices.data_snapshot import DataSnapshot

    # Gateways put the provider before the model, and clients report "openai" for any compatible server.
    prefix, *rest = re.split("[/:]", model, maxsplit=1)
    attempts = [(model, provider.partition(".")[0] or None), (model, None)]
    attempts += [(rest[0], prefix), (model.rpartition("/")[2], None)] if rest else []
    for reference, provider_id in attempts:
        try:  # a fresh snapshot, since its own cache has no bound
            return DataSnapshot(providers, from_auto_update=False).find_provider_model(
                reference, None, provider_id, None
            )[1]
        except LookupError:
            continue
    return None
