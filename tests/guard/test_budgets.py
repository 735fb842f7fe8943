"""Caps, degradation and what follows a stop."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

import tripcoil
from tests.guard.support import Tools, ask_model, attempt, refusal
from tripcoil.guard import local_session


def test_threads_cannot_pass_a_cap_together(rehearse):
    guard, _ = rehearse("{tools: {search: {max_calls: 5}}}")
    everyone = threading.Barrier(12, timeout=30)

    @guard.tool
    def search(number):
        everyone.wait()  # so that no call is recorded before all are checked

    def work(number):
        with guard.session("s"):
            if refused := refusal(search, number):
                everyone.wait()
            return refused

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(work, range(12))).count(None) == 5


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    file = tmp_path_factory.mktemp("policy") / "policy.yaml"
    file.write_text("workflows: {'*': {budgets: {cost_usd: {hard: 100, action: block}}}}")
    return tripcoil.Guard(policy=file)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(1, 60), st.booleans()), max_size=20))
def test_a_call_runs_exactly_when_its_estimate_fits(capped, calls):
    with capped.testing(), capped.session("s") as session, ExitStack() as running:
        promised = 0
        for cost, others_finish in calls:
            refused = refusal(running.enter_context, session.model_call("m", cost_usd=cost))
            assert bool(refused) == (promised + cost > 100)
            promised += 0 if refused else cost
            if others_finish:
                running.close()


def test_the_real_cost_replaces_the_estimate_and_a_failure_costs_nothing(rehearse):
    guard, _ = rehearse("{budgets: {tokens: 1000}}")
    with guard.session("s") as session:
        with suppress(ConnectionError), session.model_call("m", input_tokens=900):
            raise ConnectionError
        ask_model(session, tokens=400, input_tokens=900)
        ask_model(session, tokens=400)
        assert refusal(ask_model, session).command.evidence["used"] == 1200


def test_a_sessions_cap_outlasts_turns_and_eviction(rehearse, monkeypatch):
    monkeypatch.setattr(local_session, "MAX_SESSIONS", 3)
    guard, _ = rehearse("{budgets: {tokens: 1000}}")
    for name in ["s", *"abcdefgh"]:
        with guard.session(name) as session:
            ask_model(session, tokens=900)
    assert "s" not in guard._engine.sessions.in_use
    with guard.session("s") as session:
        assert refusal(ask_model, session).command.rule == "budget.tokens"
        guard.override("reset", session="s")
        assert ask_model(session)


def test_a_soft_limit_degrades_and_says_so_once(rehearse):
    guard, _ = rehearse("{budgets: {cost_usd: {soft: 0.3}}, degrade: {model: gpt-4o-mini, drop_tools: ['web_*']}}")
    with guard.session("s") as session:
        calls = [ask_model(session, "gpt-4o", tokens=100_000) for _ in range(4)]
    assert [call.model for call in calls] == ["gpt-4o"] + ["gpt-4o-mini"] * 3
    assert [bool(call.advice) for call in calls] == [False, True, False, False]
    assert [(call.offers("web_search"), call.offers("fetch")) for call in calls[:2]] == [(True, True), (False, True)]


def test_the_wall_clock_runs_from_the_turns_start_and_leaves_out_pauses(rehearse):
    guard, test = rehearse("{budgets: {wall_clock: 12s}, tools: {refund: {approval: required}}}")
    tools = Tools(guard)
    with guard.session("s"):
        test.advance(8)
        tools.fetch(0)
        staged = refusal(tools.refund, "A-1", 5)
        test.advance(600)
        guard.override("approve", approval=staged.approval)
        assert tools.refund("A-1", 5)
        test.advance(5)
        assert refusal(tools.fetch, 1).command.rule == "budget.wall_clock"


def test_a_sub_agents_budget_is_its_own(rehearse):
    guard, _ = rehearse("{agents: {verifier: {budgets: {steps: 1}}}}")
    tools = Tools(guard)
    with guard.session("s") as session:
        with session.agent("verifier"):
            assert [bool(refusal(tools.fetch, number)) for number in range(2)] == [False, True]
        assert tools.fetch(2)


def test_a_tenants_daily_cap_spans_sessions(rehearse):
    guard, _ = rehearse(top="tenants: {'*': {daily_tokens: 150}}")
    outcomes = []
    for name, tenant in [("a", "acme"), ("b", "acme"), ("c", "acme"), ("d", "other")]:
        with guard.session(name, tenant=tenant) as session:
            outcomes.append(bool(refusal(ask_model, session)))
    assert outcomes == [False, False, True, False]


@pytest.mark.parametrize("mode", ["shadow", "soft"])
def test_only_enforce_refuses(rehearse, mode):
    guard, test = rehearse("{budgets: {steps: 1}}", top=f"mode: {mode}")
    tools = Tools(guard)
    with guard.session("s"):
        assert not any(refusal(tools.broken, 7) for _ in range(9))
    assert [command.shadow for command in test.commands if command.rule == "budget.steps"] == [True]


def test_lowering_the_mode_lifts_the_guards_own_commands(rehearse):
    guard, _ = rehearse("{budgets: {steps: 0}}")
    with guard.session("s"):
        assert refusal(Tools(guard).fetch, 1)
        guard._engine.change_policy(structs.replace(guard._engine.compiled.policy, mode="shadow"))
        assert Tools(guard).fetch(1)


def stop_with(rehearse, fallback):
    guard, _ = rehearse(f"{{budgets: {{steps: 1}}, fallback: {fallback}}}")
    tools, models = Tools(guard), []
    with guard.session("s") as session:
        tools.fetch(1), attempt(tools.send_email, "ann")
        for _ in range(2):
            with pytest.raises(tripcoil.Stopped) as stop, session.model_call("large") as call:
                assert call.last_turn
                assert not call.offers("fetch")
                assert "no tools" in call.advice
                models.append(call.model)
                call.record(text="Half of it is done.")
            yield stop.value, models


@pytest.mark.parametrize(
    ("fallback", "model"), [("best_effort", "large"), ("{action: simplify, model: small}", "small")]
)
def test_a_stop_allows_one_last_turn(rehearse, fallback, model):
    (first, _), (second, models) = stop_with(rehearse, fallback)
    assert (first.answer, second.answer, models) == ("Half of it is done.", None, [model])


@pytest.mark.parametrize(("fallback", "retry_after"), [("escalate", None), ("stage", None), ("retry_later", 300)])
def test_other_fallbacks_hand_the_work_over(rehearse, fallback, retry_after):
    (stop, models), _ = stop_with(rehearse, fallback)
    assert (stop.fallback, stop.retry_after, models) == (fallback, retry_after, [])
    assert stop.staged == [("send_email", {"to": "ann"})]


def test_a_kill_allows_no_last_turn(rehearse):
    guard, _ = rehearse()
    with guard.session("s") as session:
        guard.override("kill", session="s")
        assert refusal(ask_model, session).answer is None


def test_a_tools_fallback_serves_nothing_past_its_age(rehearse):
    guard, test = rehearse("{tools: {rates: {fallback: {cached: 60s, result: unknown}}}}")
    tools = Tools(guard)
    with guard.session("s"):
        first = tools.rates("EUR")
        guard.override("disable", tool="rates")
        assert (tools.rates("EUR"), tools.rates("USD")) == (first, "unknown")
        test.advance(61)
        assert tools.rates("EUR") == "unknown"
    assert tools.ran["rates"] == 1
