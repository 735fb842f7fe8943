from datetime import UTC, datetime

import genai_prices
import pytest

from tests.dialects.spans import NOW, chat, steps_of
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.schema import Price
from tripcoil.detectors.prices import price


@pytest.mark.parametrize("model", ["gpt-4o-mini", "claude-sonnet-4-5", "gemini-2.5-pro", "deepseek-chat"])
@pytest.mark.parametrize("tokens", [1000, 300_000])
@pytest.mark.parametrize("at", [NOW, NOW + 12 * 3600])
def test_the_sum_is_the_library_s(model, tokens, at):
    usage = genai_prices.Usage(input_tokens=tokens, cache_read_tokens=300, cache_write_tokens=200, output_tokens=50)
    expected = genai_prices.calc_price(usage, model, genai_request_timestamp=datetime.fromtimestamp(at, UTC))
    assert price(Policy(), model, tokens, 300, 50, cache_written=200, at=at) == pytest.approx(
        float(expected.total_price)
    )


@pytest.mark.parametrize(
    ("model", "provider"),
    [("openai/gpt-4o-mini", ""), ("openai:gpt-4o-mini", ""), ("GPT-4o-mini-2024-07-18", "strands-agents")],
)
def test_a_model_is_found_as_frameworks_name_it(model, provider):
    assert price(Policy(), model, 10**6, 0, 0, provider=provider) == pytest.approx(0.15)


def test_the_policy_overrides_and_adds():
    policy = Policy(prices={"gpt-4o*": Price(1, 2), "ours": Price(1, 2, cached_input=0)})
    assert price(policy, "openai/gpt-4o-mini", 10**6, 500_000, 10**6) == 3
    assert price(policy, "ours", 10**6, 500_000, 10**6) == 2.5


def test_an_unknown_model_or_unknown_usage_is_unpriced_and_not_free():
    unknown_usage = {"gen_ai.usage.input_tokens": None, "gen_ai.usage.output_tokens": None}
    steps = steps_of(chat(1, {"gen_ai.request.model": "ours"}), chat(2, unknown_usage))
    assert [step.cost_usd for step in steps] == [None, None]
