import json
import logging
from itertools import permutations

import pytest

from tests.bills.test_prices import charged
from tests.dialects.spans import chat, event, sessions, span, steps_of, tool
from tests.support.servers import tripcoil
from tests.support.traffic import Run
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.session import SessionState, judge
from tripcoil.detectors.usage import Usage


def used(model, input=None, output=None, **more):
    tokens = {"input_tokens": input, "output_tokens": output, **more}
    return {"gen_ai.request.model": model} | {f"gen_ai.usage.{key}": value for key, value in tokens.items()}


def judged(*records):
    """One request each."""
    session, policy = SessionState("s", 0), CompiledPolicy(Policy())
    commands = [judge(session, step, policy) for record in records for step in steps_of(record)]
    return session, [command for each in commands if each for command in each.commands]


@pytest.mark.parametrize(
    ("scope", "model", "total"),
    [
        ("opentelemetry.instrumentation.botocore.bedrock-runtime", "global.anthropic.claude-sonnet-4-6", None),
        ("opentelemetry.instrumentation.bedrock", "anthropic.claude-sonnet-4-6", 51_000),
        ("our.own", "claude-sonnet-4-6", 91_000),
    ],
)
def test_input_that_leaves_out_the_cache(scope, model, total):
    usage = used(model, 50_000, 1000, total_tokens=total, **{"cache_read.input_tokens": 40_000})
    (step,) = steps_of(chat(1, usage | {"gen_ai.provider.name": "aws.bedrock"}, scope=scope))
    assert (step.input_tokens, step.cost_usd) == (90_000, pytest.approx(0.177))


def test_thinking_that_is_only_in_the_total():
    (step,) = steps_of(chat(1, used("gemini-2.5-pro", 1000, 200, total_tokens=9200)))
    assert (step.output_tokens, step.cost_usd) == (8200, charged("gemini-2.5-pro", Usage(1000, 8200)).cost_usd)


@pytest.mark.parametrize("key", ["gen_ai.usage.cost", "gen_ai.cost.total_cost", "operation.cost"])
def test_a_stated_cost_comes_before_the_list(key):
    steps = steps_of(chat(1, {key: 0.039}), chat(2, {key: 0.0}))
    assert [step.cost_usd for step in steps] == pytest.approx([0.039, 0.00021])


@pytest.mark.parametrize("order", list(permutations(range(2))))
def test_claude_code_s_own_cost_counts_whether_its_span_or_its_event_comes_first(order):
    scope = "com.anthropic.claude_code"
    call = {"model": "claude-opus-4-5", "output_tokens": 1000, "cache_creation_tokens": 100_000, "request_id": "req_1"}
    call |= {"session.id": "s"}
    records = [
        span("claude_code.llm_request", 1, call, scope=scope),
        event("claude_code.api_request", 1, call | {"cost_usd": 1.025}, scope=scope),
    ]
    counts = judged(*(records[each] for each in order))[0].counts
    assert (counts.model_calls, counts.cost_usd) == (1, pytest.approx(1.025))


def test_a_deployment_is_priced_as_the_model_that_answered():
    (step,) = steps_of(chat(1, {"gen_ai.response.model": "gpt-4o-2024-08-06"}))
    assert step.cost_usd == pytest.approx(0.0035)


def test_ollama_s_port_shows_a_local_model():
    (step,) = steps_of(chat(1, used("mistral-nemo", 9, 9) | {"server.address": "localhost", "server.port": 11434}))
    assert (step.cost_usd, step.estimated_calls) == (0, 0)


EMBEDDINGS = [
    used("text-embedding-3-small", 10**7) | {"gen_ai.operation.name": "embeddings"},
    used("text-embedding-3-small", 10**7) | {"llm.request.type": "embedding"},
    {"openinference.span.kind": "EMBEDDING", "embedding.model_name": "text-embedding-3-small"}
    | {"llm.token_count.prompt": 10**7},
    {"ai.operationId": "ai.embed.doEmbed", "ai.model.id": "text-embedding-3-small", "ai.usage.tokens": 10**7},
]


@pytest.mark.parametrize("attributes", EMBEDDINGS)
def test_embeddings_spend_and_are_no_loop(attributes):
    attributes = {key: value for key, value in attributes.items() if value is not None}
    session, commands = judged(*(span("embed", at, attributes) for at in range(50)))
    assert (session.counts.cost_usd, session.counts.model_calls, commands) == (pytest.approx(10), 0, [])


def test_an_embedding_inside_a_tool_leaves_the_tool_call_alone():
    embedding = {key: value for key, value in EMBEDDINGS[0].items() if value is not None}
    (steps,) = sessions([span("embed", 0.99, embedding, parent="t1", took=0.01), tool(1, id="t1")]).values()
    assert [(step.name, step.usage_only) for step in steps] == [("text-embedding-3-small", True), ("fetch", False)]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_real_usage_replaces_an_estimate_in_any_order(order):
    reports = [used("ours"), used("ours", 1000, 100), used("gpt-4o-mini", 1000, 100)]
    records = [chat(1, reports[n] | {"gen_ai.response.id": "chatcmpl-9xYz12ab"}, scope=f"s{n}") for n in order]
    session, _ = judged(*records)
    counts, totals = session.counts, session.ledger.accounts["session"]
    assert (counts.model_calls, counts.unpriced_calls, counts.input_tokens, totals.tokens) == (1, 0, 1000, 1100)
    assert (counts.cost_usd, totals.cost_usd) == pytest.approx((0.00021, 0.00021))


def test_the_log_names_a_model_with_no_price_once(caplog, monkeypatch):
    monkeypatch.setattr("tripcoil.charges._named", set())  # other tests may have filled it
    with caplog.at_level(logging.WARNING, "tripcoil"):
        steps_of(*(chat(at, used("in-house\n7", 5, 5)) for at in range(3)), chat(4))
    assert [record.getMessage()[:46] for record in caplog.records] == [
        "no price is known for the model 'in-house\\n7',"
    ]


def test_an_estimate_comes_off_the_model_that_it_went_on():
    same = {"gen_ai.response.id": "chatcmpl-9xYz12ab"}
    (steps,) = sessions(chat(1, used("prod") | same, scope="framework"), chat(1, same, scope="client")).values()
    assert [(step.name, step.estimated_calls) for step in steps] == [("prod", 1), ("prod", -1)]


@pytest.mark.parametrize(
    ("operation", "calls", "cost"),
    [("responses", 1, 0.25), ("image_generation", 0, 0.25), ("rerank", 0, 0.25), ("invoke_workflow", 0, 0)],
)
def test_operations_that_the_conventions_do_not_name_spend_too(operation, calls, cost):
    counts = judged(span("call", 1, used("gpt-4o", 100_000, 0) | {"gen_ai.operation.name": operation}))[0].counts
    assert (counts.model_calls, counts.cost_usd) == (calls, pytest.approx(cost))


@pytest.mark.parametrize("parent", ["", "chat"])
@pytest.mark.parametrize("order", [1, -1])
def test_an_embedding_during_a_chat_is_another_call(parent, order):
    embedding = used("text-embedding-3-small", 10**6, 0) | {"gen_ai.operation.name": "embeddings"}
    records = [span("embed", 1, embedding, parent=parent, scope="retriever"), chat(1, id="chat")]
    counts = judged(*records[::order])[0].counts
    assert (counts.model_calls, counts.cost_usd) == (1, pytest.approx(0.02021))


@pytest.mark.slow
def test_replay_shows_a_run_that_only_embeds(tmp_path):
    embedding = used("text-embedding-3-small", 10**7, 0) | {"gen_ai.operation.name": "embeddings"}
    (run := Run())._span("embed", 1, embedding)
    (tmp_path / "spans.json").write_text(json.dumps(run.take()))
    done = tripcoil("replay", tmp_path / "spans.json")
    assert "$0.20" in done.stdout and "none of" not in done.stderr
    assert "has only embeddings" in tripcoil("doctor", tmp_path / "spans.json").stdout
