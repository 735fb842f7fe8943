from datetime import UTC, datetime

import genai_prices
import pytest

from tests.dialects.spans import NOW, chat, steps_of
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.schema import Price
from tripcoil.detectors.prices import Model, charge, price
from tripcoil.detectors.step import Kind, Step
from tripcoil.detectors.usage import Usage


def charged(model, usage, provider="", server="", error=None, policy=None):
    step = Step(Kind.MODEL, "", "", NOW, NOW, NOW)
    charge(step, policy or Policy(), Model(model, provider, server), usage, error)
    return step


@pytest.mark.parametrize("model", ["gpt-4o-mini", "claude-sonnet-4-5", "gemini-2.5-pro", "deepseek-chat"])
@pytest.mark.parametrize("tokens", [1000, 300_000])
@pytest.mark.parametrize("at", [NOW, NOW + 12 * 3600])
def test_the_sum_is_the_library_s(model, tokens, at):
    usage = genai_prices.Usage(input_tokens=tokens, cache_read_tokens=300, cache_write_tokens=200, output_tokens=50)
    expected = genai_prices.calc_price(usage, model, genai_request_timestamp=datetime.fromtimestamp(at, UTC))
    assert price(Policy(), model, Usage(tokens, 50, 300, 200), at) == pytest.approx(float(expected.total_price))


@pytest.mark.parametrize(
    ("model", "provider"),
    [("openai/gpt-4o-mini", ""), ("openai:gpt-4o-mini", ""), ("GPT-4o-mini-2024-07-18", "strands-agents")],
)
def test_a_model_is_found_as_frameworks_name_it(model, provider):
    assert charged(model, Usage(10**6), provider).cost_usd == pytest.approx(0.15)


def test_the_policy_overrides_and_adds():
    policy = Policy(prices={"gpt-4o*": Price(1, 2), "ours": Price(1, 2, cached_input=0)})
    assert price(policy, "openai/gpt-4o-mini", Usage(10**6, 10**6, 500_000), NOW) == 3
    assert price(policy, "ours", Usage(10**6, 10**6, 500_000), NOW) == 2.5


def test_an_unknown_model_or_unknown_usage_is_charged_an_estimate():
    unknown_usage = {"gen_ai.usage.input_tokens": None, "gen_ai.usage.output_tokens": None}
    steps = steps_of(chat(1, {"gen_ai.request.model": "ours"}), chat(2, unknown_usage))
    assert [step.cost_usd for step in steps] == pytest.approx([0.0045, 0.0018])
    assert [(step.estimated_calls, step.estimated_tokens) for step in steps] == [(1, 0), (1, 10_500)]
