import random
from types import SimpleNamespace

import pytest

from tests.bills.test_prices import charged
from tripcoil.detectors.usage import USAGE_KEYS, Usage, read_usage

# Each is one call: 1,000 tokens in, of which 600 were read from the cache and 300 written, and 50 out.
WRITING = {
    "anthropic": {
        "input_tokens": 100,
        "cache_read_input_tokens": 600,
        "cache_creation_input_tokens": 300,
        "output_tokens": 50,
        "server_tool_use": None,
        "service_tier": "standard",
    },
    "bedrock": {
        "inputTokens": 100,
        "cacheReadInputTokens": 600,
        "cacheWriteInputTokens": 300,
        "outputTokens": 50,
        "totalTokens": 1050,
    },
    "strands with openai": {
        "inputTokens": 1000,
        "cacheReadInputTokens": 600,
        "cacheWriteInputTokens": 300,
        "outputTokens": 50,
        "totalTokens": 1050,
    },
    "litellm": {
        "prompt_tokens": 1000,
        "completion_tokens": 50,
        "prompt_tokens_details": {"cached_tokens": 600},
        "cache_read_input_tokens": 600,
        "cache_creation_input_tokens": 300,
    },
    "langchain": {
        "input_tokens": 1000,
        "output_tokens": 50,
        "total_tokens": 1050,
        "input_token_details": {"cache_read": 600, "cache_creation": 0, "ephemeral_5m_input_tokens": 300},
    },
    "pydantic ai": {"input_tokens": 1000, "cache_read_tokens": 600, "cache_write_tokens": 300, "output_tokens": 50},
}
# The same with no write, and 40 of the 50 spent on thinking.
THINKING = {
    "openai chat": {
        "prompt_tokens": 1000,
        "completion_tokens": 50,
        "total_tokens": 1050,
        "prompt_tokens_details": {"cached_tokens": 600},
        "completion_tokens_details": {"reasoning_tokens": 40},
    },
    "openai responses": {
        "input_tokens": 1000,
        "output_tokens": 50,
        "input_tokens_details": {"cached_tokens": 600},
        "output_tokens_details": {"reasoning_tokens": 40},
    },
    "gemini": {
        "promptTokenCount": 1000,
        "cachedContentTokenCount": 600,
        "candidatesTokenCount": 10,
        "thoughtsTokenCount": 40,
        "totalTokenCount": 1050,
    },
    "google adk with litellm": {
        "prompt_token_count": 1000,
        "cached_content_token_count": 600,
        "candidates_token_count": 50,
        "thoughts_token_count": 40,
        "total_token_count": 1050,
    },
    "xai": {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1050, "cached_tokens": 600},
    "deepseek": {"prompt_tokens": 1000, "completion_tokens": 50, "prompt_cache_hit_tokens": 600},
}


def as_object(value):
    return SimpleNamespace(**{key: as_object(each) for key, each in value.items()}) if type(value) is dict else value


@pytest.mark.parametrize("source", WRITING | THINKING)
def test_every_spelling_is_the_same_call(source):
    given, expected = (WRITING | THINKING)[source], Usage(1000, 50, 600, 300 * (source in WRITING))
    assert read_usage(given) == read_usage(as_object(given)) == expected


@pytest.mark.parametrize(
    "usage",
    [
        {"cache_creation_input_tokens": 100_000, "cache_creation": {"ephemeral_1h_input_tokens": 100_000}},
        {"cacheWriteInputTokens": 100_000, "cacheDetails": [{"ttl": "1h", "inputTokens": 100_000}]},
        {"input_tokens": 100_000, "input_token_details": {"ephemeral_1h_input_tokens": 100_000}},
    ],
)
def test_a_write_for_an_hour_costs_twice_the_input(usage):
    assert charged("claude-opus-4-5", read_usage(usage)).cost_usd == pytest.approx(1.0)


def test_an_image_is_priced_as_one():
    usage = {"candidatesTokenCount": 1290, "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1290}]}
    assert charged("gemini-2.5-flash-image", read_usage(usage)).cost_usd == pytest.approx(0.0387)


def test_a_gateway_s_cost_counts_unless_it_is_zero():
    costs = [charged("gpt-4o", read_usage({"prompt_tokens": 1000, "cost": cost})).cost_usd for cost in (0.5, 0)]
    assert costs == pytest.approx([0.5, 0.0025])


def test_any_usage_has_a_cost_that_a_cap_can_count():
    rng, keys = random.Random(1), [*sorted(USAGE_KEYS), "cache_creation", "prompt_tokens_details", "modality", "ttl"]

    def junk(depth):
        if depth and rng.random() < 0.3:
            return [junk(depth - 1)] if rng.random() < 0.3 else some(depth - 1)
        return rng.choice([0, 7, 5000, -1, 10**400, float("nan"), float("inf"), "12", "many", None, True])

    def some(depth):
        return {key: junk(depth) for key in rng.sample(keys, 8)}

    for _ in range(1000):
        usage = read_usage(some(3))
        assert usage.cached + usage.cache_written <= usage.input
        assert 0 <= charged("claude-sonnet-4-6", usage).cost_usd <= 10_000


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"InputTokenCount": 1000, "OutputTokenCount": 100}, 0.0035),
        ({"prompt_token_count": 1000, "generation_token_count": 100}, 0.0035),
        ({"billed_units": {"input_tokens": 1000, "output_tokens": 100}, "tokens": {"input_tokens": 1200}}, 0.0035),
        ({"prompt_tokens": 10, "cost": {"request_cost": 0.39, "total_cost": 0.4}}, 0.4),
        ({"prompt_tokens": 10, "cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, 1.05),
        ({"prompt_tokens": 1000, "cost": 0.0001, "is_byok": True}, 0.0025),
    ],
)
def test_other_providers_spellings_and_itemised_costs(usage, cost):
    assert charged("gpt-4o", read_usage(usage)).cost_usd == pytest.approx(cost)
