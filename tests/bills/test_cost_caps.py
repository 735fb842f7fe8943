"""A dollar cap fires through a Guard and through /v1/report, whatever is known of the calls."""

import asyncio
import contextlib
import time

import pytest

import tripcoil
from tests.bills.test_usage import THINKING, WRITING
from tests.server.agent import Agent
from tests.support.servers import serving
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.prices import price
from tripcoil.detectors.usage import Usage

POLICY = "loops: {embeddings: null}\nworkflows: {'*': {budgets: {cost_usd: 1}}, lean: {budgets: {tokens: 50000}}}"


@pytest.fixture
def guard(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    return tripcoil.Guard(policy=tmp_path / "policy.yaml")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("server"), policy=POLICY) as server:
        yield server


def calls_allowed(guard, model, body, workflow="", **estimate):
    with guard.session("s", workflow=workflow) as session:
        for made in range(300):
            try:
                with (
                    contextlib.suppress(asyncio.CancelledError, OSError),
                    session.model_call(model, **estimate) as call,
                ):
                    body(call)
            except tripcoil.Stopped:
                return made
    return None


def raising(error):
    def body(call):
        raise error

    return body


class Declined(OSError):
    status_code = 429


@pytest.mark.parametrize(
    ("model", "body", "estimate", "allowed"),
    [
        ("gpt-4o", raising(asyncio.CancelledError()), {"cost_usd": 0.26}, 3),
        ("gpt-4o", raising(TimeoutError()), {}, 33),
        ("gpt-4o", raising(Declined()), {"cost_usd": 0.26}, None),
        ("gpt-4o", lambda call: None, {}, 33),
        ("gpt-4o", lambda call: call.record(usage={"input_tokens": 0, "output_tokens": 0}), {}, 33),
        ("ours", lambda call: call.record(input_tokens=100_000), {}, 3),
        ("ours", lambda call: None, {"input_tokens": 100_000}, 3),
        ("gpt-4o-mini", lambda call: call.record(input_tokens=100_000, model="gpt-4o-2024-08-06"), {}, 4),
        ("deepseek-r1:8b", lambda call: None, {}, None),
        ("deepseek-r1", lambda call: call.record(input_tokens=100_000), {"provider": "ollama"}, None),
    ],
)
def test_a_guard_s_cap(guard, model, body, estimate, allowed):
    assert calls_allowed(guard, model, body, **estimate) == allowed


def test_a_token_cap_holds_with_no_usage(guard):
    assert calls_allowed(guard, "deepseek-r1:8b", lambda call: None, "lean") == 4


def reported(server, **fields):
    agent = Agent(server)
    agent.report(**fields)
    return server.session(agent.session)


@pytest.mark.parametrize("source", ["anthropic", "bedrock", "openai chat", "openai responses", "gemini"])
def test_a_provider_s_own_usage_is_reported_as_it_is(server, source):
    report = reported(server, usage=(WRITING | THINKING)[source] | {"model": "claude-sonnet-4-6"})
    cost = 100 * 3 + 600 * 0.3 + 300 * (3.75 if source in WRITING else 3) + 50 * 15
    assert (report["cost_usd"], report["estimated"]) == (pytest.approx(cost / 1e6), False)


def test_a_report_has_the_price_of_its_own_hour(server):
    before = time.time()
    report = reported(server, usage={"model": "deepseek-chat", "input_tokens": 10**6})
    prices = [price(Policy(), "deepseek-chat", Usage(10**6), at) for at in (before, time.time())]
    assert report["cost_usd"] in map(pytest.approx, prices)


@pytest.mark.parametrize(
    ("fields", "cost"),
    [
        ({"usage": {"model": "in-house", "input_tokens": 1000}}, 0.003),
        ({"usage": {"model": "gpt-4o"}, "error": "AbortError"}, 0.03),
        ({"usage": {"model": "gpt-4o"}, "error": "429 Too Many Requests"}, 0),
        ({"text": "Let me see."}, 0.0375),
    ],
)
def test_a_report_that_cannot_be_priced_is_estimated(server, fields, cost):
    report = reported(server, **fields)
    assert (report["cost_usd"], report["estimated"]) == (pytest.approx(cost), cost > 0)


def test_a_check_foresees_the_cost_of_an_unknown_model(server):
    assert Agent(server).check(estimate={"model": "in-house", "promptTokenCount": 10**6})["action"] == "stop"


def test_spend_says_which_rows_are_estimates(server):
    reported(server, usage={"model": "unlisted", "input_tokens": 1000})
    reported(server, usage={"model": "gpt-4.1", "input_tokens": 1000})
    rows = {row["name"]: row["estimated"] for row in server.as_operator("/v1/spend?by=model")["spend"]}
    assert (rows["unlisted"], rows["gpt-4.1"]) == (True, False)


def test_one_response_counts_once_however_often_it_is_reported(server):
    agent, usage = Agent(server), {"model": "gpt-4o", "response_id": "chatcmpl-9xYz12ab"}
    agent.report(usage=usage)
    for _ in range(3):
        agent.report("search", usage=usage | {"input_tokens": 100_000})
    report = server.session(agent.session)
    assert (report["model_calls"], report["cost_usd"], report["estimated"]) == (1, pytest.approx(0.25), False)
