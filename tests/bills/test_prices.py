from datetime import UTC, datetime

import genai_prices
import pytest

from tests.dialects.spans import NOW, chat, steps_of
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.schema import Estimates, Price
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


@pytest.mark.parametrize(
    ("model", "provider", "listed_as", "seller"),
    [
        ("global.anthropic.claude-sonnet-4-6", "strands-agents", "claude-sonnet-4-6", "anthropic"),
        ("us.anthropic.claude-sonnet-4-6", "", "us.anthropic.claude-sonnet-4-6", "aws"),
        ("bedrock/converse/eu.anthropic.claude-sonnet-4-6", "", "us.anthropic.claude-sonnet-4-6", "aws"),
        ("anthropic.claude-3-haiku-20240307-v1:0:200k", "", "claude-3-haiku", "anthropic"),
        ("claude-sonnet-4-5-20250929-v1:0", "aws.bedrock", "claude-sonnet-4-5", "anthropic"),
        ("us.amazon.nova-pro-v1:0", "", "amazon.nova-pro-v1:0", "aws"),
        ("nova-pro-v1:0", "aws.bedrock", "amazon.nova-pro-v1:0", "aws"),
        ("arn:aws:bedrock:us-east-1::foundation-model/amazon.nova-pro-v1:0", "", "amazon.nova-pro-v1:0", "aws"),
        ("us.meta.llama3-3-70b-instruct-v1:0", "", "meta.llama3-3-70b-instruct-v1:0", "aws"),
        ("claude-opus-4-1@20250805", "", "claude-opus-4-1", "anthropic"),
        ("projects/p/locations/us/publishers/google/models/gemini-2.5-pro", "", "gemini-2.5-pro", "google"),
        ("databricks-claude-opus-4-1", "", "claude-opus-4-1", "anthropic"),
        ("azure/gpt-4o", "", "gpt-4o", "openai"),
        ("gpt-35-turbo", "azure.ai.openai", "gpt-3.5-turbo", "openai"),
        ("meta-llama/llama-3.3-70b-instruct:nitro", "", "meta-llama/llama-3.3-70b-instruct", "openrouter"),
        ("text-embedding-3-small", "", "text-embedding-3-small", "openai"),
    ],
)
def test_a_cloud_s_id_has_its_listed_price(model, provider, listed_as, seller):
    when, usage = datetime.fromtimestamp(NOW, UTC), genai_prices.Usage(input_tokens=1000, output_tokens=100)
    listed = genai_prices.calc_price(usage, listed_as, provider_id=seller, genai_request_timestamp=when)
    step = charged(model, Usage(1000, 100), provider)
    assert (step.cost_usd, step.estimated_calls) == (pytest.approx(float(listed.total_price)), 0)


@pytest.mark.parametrize(
    ("model", "provider", "server", "free"),
    [
        ("deepseek-r1:8b", "openai", "", True),
        ("deepseek-r1", "Ollama", "", True),
        ("ollama_chat/qwen3", "", "", True),
        ("mistral", "openai", "gpu-box:11434", True),
        ("qwen/qwen3-8b", "openai", "http://localhost:1234/v1", True),
        ("Qwen3-8B-Q4_K_M.gguf", "", "", True),
        ("deepseek/deepseek-r1:free", "", "", True),
        ("phi3:mini", "openai", "", True),
        ("gpt2", "vllm", "", True),
        ("openrouter/free", "", "", True),
        ("ai/smollm2", "openai", "model-runner.docker.internal", True),
        ("mistral:7b", "", "", True),
        ("omni-moderation-latest", "openai", "api.openai.com", True),
        ("openai/text-moderation-007", "", "", True),
        ("mistral-moderation-latest", "mistral_ai", "", False),
        ("llama3.3:latest", "groq", "", False),
        ("qwen3:32b", "aws.bedrock", "", False),
        ("together_ai/qwen3:32b", "openai", "", False),
        ("groq:llama3.3:latest", "", "", False),
        ("qwen3:32b", "openai", "api.together.xyz", False),
        ("deepseek-chat", "openai", "http://localhost:4000", False),
        ("our-alias", "openai", "127.0.0.1:4000", False),
        ("gpt-4o", "ollama", "localhost:11434", False),
        ("gpt-oss:120b-cloud", "ollama", "localhost:11434", False),
        ("gpt-oss:120b", "ollama", "https://ollama.com", False),
        ("meta.llama3-8b-instruct-v1:0", "", "", False),
    ],
)
@pytest.mark.parametrize("usage", [Usage(1000, 100), Usage()])
def test_only_a_local_or_free_model_costs_nothing(model, provider, server, free, usage):
    step = charged(model, usage, provider, server)
    assert (step.cost_usd == 0) is free
    assert not (free and step.estimated_calls)


@pytest.mark.parametrize(
    ("error", "free"),
    [
        ("RateLimitError: Error code: 429", True),
        ("ThrottlingException", True),
        ("529", True),
        ("APIConnectionError: Connection error.", True),
        ("APITimeoutError: Request timed out.", False),
        ("InternalServerError: 504 Gateway Time-out", False),
        ("CancelledError", False),
        ("APIConnectionError: RemoteProtocolError: peer closed connection", False),
        ("KeyError: 'choices'", False),
        ("", False),
    ],
)
def test_a_failure_is_free_only_if_the_provider_declined(error, free):
    assert charged("gpt-4o", Usage(), error=error).cost_usd == pytest.approx(0 if free else 0.03)


def test_the_policy_sets_the_estimates():
    policy = Policy(estimates=Estimates(Price(10, 100), input_tokens=1000, output_tokens=10))
    assert charged("ours", Usage(), policy=policy).cost_usd == pytest.approx(0.011)
    assert charged("ours", Usage(10**6), policy=policy).cost_usd == pytest.approx(10)
