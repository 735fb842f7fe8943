"""What a model call is charged. Where its price or its usage is unknown, that is the policy's estimate."""

import re

from msgspec import Struct

from tripcoil.detectors.policy import Policy, best_match
from tripcoil.detectors.policy.schema import Price
from tripcoil.detectors.price_list import FREE, Rates, Tiered, listed_rates
from tripcoil.detectors.step import Step
from tripcoil.detectors.usage import Usage

_CUT_SHORT = re.compile(r"time[-d_ ]*out|deadline|cancel|abort|reset|read_?error|protocol_?error", re.IGNORECASE)
_DECLINED = re.compile(
    r"(^|(code|status|error|exception|http)\W{1,4})(4(?!08|99)\d\d|5(?!04|24)\d\d)\b"
    r"|rate.?limit|throttl|too.?many.?requests|quota|exhausted|overloaded|unavailable|internal.?server"
    r"|bad.?request|invalid.?(request|argument)|validationexception|unprocessable|not.?found|context.?(length|window)"
    r"|authenticat|unauthori|permission|denied|forbidden|credentials|refused|connect(ion)?.?error",
    re.IGNORECASE,
)
_ERROR_READ = 500  # characters


class Model(Struct, gc=False):
    name: str  # the one that served the call, as far as that is known
    provider: str = ""
    server: str = ""  # a URL, or a host and port
    requested: str = ""  # another name for it, such as an Azure deployment's


def was_declined(error: str) -> bool:
    """Whether a failure shows that the provider did no work. Any other may have been billed."""
    error = error[:_ERROR_READ]
    return _DECLINED.search(error) is not None and _CUT_SHORT.search(error) is None


def charge(
    step: Step, policy: Policy, model: Model, usage: Usage, error: str | None = None, cost: float | None = None
) -> bool:
    """Fills in the step's tokens and cost. False if the model has no known price.

    The application's own `cost` comes first, then the policy's price, the cost in the usage, and the listed price.
    """
    step.input_tokens, step.cached_tokens, step.output_tokens = usage.input, usage.cached, usage.output
    step.estimated_calls = step.estimated_tokens = step.stated_calls = 0
    own = _own_rates(policy, model) if policy.prices else []
    if cost is None and not (own and usage):
        cost = usage.cost_usd
    if cost is not None:
        step.cost_usd, step.stated_calls = cost, 1
        return True
    if not usage and error is not None and was_declined(error):
        step.cost_usd = 0.0
        return True
    rates = own or listed_rates(model.name, model.provider, model.server, step.end)
    if not rates and model.requested:
        rates = listed_rates(model.requested, model.provider, model.server, step.end)
    estimates = policy.estimates
    if rates is not FREE and not (rates and usage):
        step.estimated_calls = 1
    if not usage:
        usage = Usage(estimates.input_tokens, estimates.output_tokens)
        step.estimated_tokens = usage.input + usage.output
    step.cost_usd = _dollars(rates or _as_rates(estimates.embedding_price if step.nested else estimates.price), usage)
    return bool(rates)


def price(policy: Policy, model: str, usage: Usage, at: float) -> float | None:
    """Dollars, or None if the model has no known price."""
    rates = _own_rates(policy, Model(model)) or listed_rates(model, "", "", at)
    return _dollars(rates, usage) if rates else None


def has_own_price(policy: Policy, model: str) -> bool:
    return bool(_own_rates(policy, Model(model)))


def _own_rates(policy: Policy, model: Model) -> Tiered:
    for name in (model.name, model.name.rpartition("/")[2], model.requested or model.name):
        if own := best_match(policy.prices, name):
            return _as_rates(own)
    return []


def _as_rates(own: Price) -> Tiered:
    read = own.input if own.cached_input is None else own.cached_input
    write = own.input if own.cache_write is None else own.cache_write
    return [(-1, Rates(own.input, own.output, read, write, write, own.input, own.output, own.output))]


def _dollars(tiered: Tiered, usage: Usage) -> float:
    rates = tiered[0][1] if len(tiered) == 1 else next(rates for past, rates in tiered if usage.input > past)
    fresh = usage.input - usage.cached - usage.cache_written
    total = fresh * rates.input + usage.output * rates.output
    total += usage.cached * rates.cache_read + usage.cache_written * rates.cache_write
    if usage.written_for_an_hour or usage.audio_input or usage.audio_output or usage.image_output:
        total += min(usage.written_for_an_hour, usage.cache_written) * (rates.cache_write_1h - rates.cache_write)
        total += min(usage.audio_input, fresh) * (rates.input_audio - rates.input)
        total += min(usage.audio_output, usage.output) * (rates.output_audio - rates.output)
        total += min(usage.image_output, usage.output) * (rates.output_image - rates.output)
    return max(total, 0.0) / 1e6
