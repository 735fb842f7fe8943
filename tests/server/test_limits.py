"""Budgets, caps, breakers and modes, end to end."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.agent import Agent
from tests.server.conftest import POLICY
from tests.support.parts import eventually
from tests.support.traffic import Run, unique, words


def test_the_call_past_a_budget_is_refused_before_it_runs_until_the_person_speaks(server):
    agent = Agent(server, "budgeted")
    for n in range(3):
        assert agent.check("read", {"n": n})["action"] == "allow"
        agent.report("read", {"n": n})
    answer = agent.check("read", {"n": 3})
    assert (answer["action"], answer["command"]["fallback"], answer["command"]["policy"]) == (
        "stop",
        "escalate",
        "test-1",
    )
    assert agent.check()["action"] == "allow"  # the model may still answer
    agent.report(prompt="Go on, please.", usage={"input_tokens": 1})
    assert agent.check("read", {"n": 3})["action"] == "allow"


@pytest.mark.parametrize(
    ("workflow", "reports", "action", "rule"),
    [
        ("shaped", [{"tool": "read", "queued_seconds": 6}] * 2, "stop", "budget.queueing"),
        ("shaped", [{"tool": "update"}] * 3, "stop", "budget.steps"),
        ("shaped", [{"tool": "read", "arguments": {"a": 1}, "result": "the same"}] * 3, "stop", "budget.late_steps"),
        ("shaped", [{"tool": "read", "agent": "verifier"}] * 2, "stop", "budget.steps"),
        ("shaped", [{"tool": "slow", "seconds": 2}], "nudge", "budget.timeout"),
        ("impatient", [{"usage": {"input_tokens": 1}, "seconds": 21}], "stop", "budget.no_progress"),
    ],
    ids=["queueing", "write weight", "late steps", "sub-agent", "timeout", "no progress"],
)
def test_each_kind_of_limit_draws_its_command_at_the_last_of_these(server, workflow, reports, action, rule):
    agent = Agent(server, workflow)
    for report in reports:
        assert rule not in [each["rule"] for each in agent.commands()]
        agent.report(**{"arguments": {"subject": words(2)}, **report})
    eventually(lambda: (action, rule) in [(each["action"], each["rule"]) for each in agent.commands()])


def test_estimates_and_paid_tools(server):
    agent = Agent(server, "budgeted")
    assert [agent.check(estimate={"input_tokens": n})["action"] for n in (900, 1500, 2001)] == [
        "allow",
        "degrade",
        "stop",
    ]
    agent.report("enrich", {"n": 1})
    agent.report("enrich", {"n": 2})
    assert [agent.check(tool, {})["action"] for tool in ("enrich", "read")] == ["block", "allow"]
    assert server.session(agent.session)["cost_usd"] == pytest.approx(0.8)


def test_a_stopped_session_is_a_dead_letter_and_a_raised_budget_lets_it_go_on(server):
    run = Run(workflow="budgeted")
    run.tool("read", tokens=(1200, 0))
    run.tool("read", tokens=(1200, 0))
    server.export(run.take())
    agent = Agent(server, session=run.session)
    agent.answered("stop", "read", {})
    letters = eventually(
        lambda: [
            each
            for each in server.as_operator("/v1/dead-letters")["dead_letters"]
            if each["command"]["session"] == run.session
        ]
    )
    assert [(each["command"]["rule"], each["command"]["evidence"]["used"]) for each in letters] == [
        ("budget.tokens", 2400)
    ]
    server.override("raise_budget", session=run.session, budgets={"tokens": 10_000})
    agent.answered("allow")


def test_a_time_limit_fires_with_no_further_span_unless_the_run_has_answered(server):
    hung, done = Run(workflow="timed"), Run(workflow="timed")
    done.model("Here you are.")
    hung.model(asks="read")
    server.export(done.take())
    server.export(hung.take())
    assert Agent(server, session=hung.session).answered("stop")["command"]["rule"] == "budget.wall_clock"
    assert server.session(done.session)["commands"] == []


@pytest.mark.parametrize(("payer", "usage"), [("tenant", {"cost_usd": 0.3}), ("user", {"input_tokens": 300})])
def test_a_daily_cap_covers_every_session_of_its_payer(server, payer, usage):
    name = unique("capped")
    for _ in range(4):
        agent = Agent(server, **{payer: name})
        assert agent.check()["action"] == "allow"
        agent.report(usage=usage)
    assert Agent(server, "another", **{payer: name}).answered("stop")["command"]["scope"] == payer
    assert Agent(server, **{payer: unique("capped")}).check()["action"] == "allow"
    server.override("reset", **{payer: name})
    Agent(server, **{payer: name}).answered("allow")


def test_spend_is_exported_by_day_and_names_stay_text(server):
    tenant = unique("=cmd")
    for model in ("gpt-4o-mini", "gpt-4o-mini", "home-made"):
        Agent(server, tenant=tenant, user="u1").report(usage={"model": model, "input_tokens": 1_000_000})
    rows = [row for row in csv.DictReader(io.StringIO(server.as_operator("/v1/spend.csv"))) if tenant in row["tenant"]]
    assert [(row["tenant"][0], row["model"], row["unpriced_calls"], float(row["cost_usd"])) for row in rows] == [
        ("'", "gpt-4o-mini", "0", pytest.approx(0.3)),
        ("'", "home-made", "1", pytest.approx(3)),
    ]


def test_an_outage_pauses_the_fleet_and_one_probe_resumes_it(server):
    agents = [Agent(server, f"workflow-{n}") for n in range(6)]
    for agent in agents[:3]:
        agent.report("charge", {"id": 1}, error="400 Bad Request: invalid id")
    assert agents[5].check("charge", {})["action"] == "allow"
    for agent in agents[:3]:
        agent.report("charge", {"id": 2}, error="503 Service Unavailable")
    evidence = agents[5].answered("pause", "charge", {})["command"]["evidence"]
    assert (evidence["failures"], evidence["error_class"]) == (3, "unavailable")
    assert agents[5].check("read", {})["action"] == "allow"

    def probes():
        with ThreadPoolExecutor(6) as pool:
            answers = pool.map(lambda agent: (agent, agent.check("charge", {})), agents)
        return [(agent, answer["probe"]) for agent, answer in answers if answer["action"] == "allow"]

    ((prober, probe),) = eventually(probes)
    for _ in range(8):  # waiting is no loop
        agents[4].report("charge", {}, result="[tripcoil] A service that this tool needs is down.")
    prober.report("charge", {"id": 3}, probe=probe)
    for agent in agents:
        agent.answered("allow", "charge", {"id": 4})
    eventually(lambda: server.as_operator("/v1/services")["services"][0]["phase"] == "closed")


def test_a_rate_limit_backs_one_session_off_and_opens_nothing(server):
    agents = [Agent(server) for _ in range(6)]
    for agent in agents:
        agent.report("search", {"q": "a"}, error="429 Too Many Requests; Retry-After: 40")
    assert 40 <= agents[0].answered("pause", "search", {})["command"]["evidence"]["wait"] <= 50
    assert Agent(server).check("search", {})["action"] == "allow"


@pytest.mark.parametrize(("workflow", "obeyed"), [("shadowed", set()), ("softened", {"nudge", "degrade"})])
def test_modes_record_what_they_do_not_enforce(server, workflow, obeyed):
    agent = Agent(server, workflow)
    for _ in range(6):
        agent.report("fetch", {"id": 7}, result=None, error="boom")
    assert any(each["action"] == "block" and each["shadow"] for each in agent.commands())
    assert {each["action"] for each in agent.commands() if not each["shadow"]} <= obeyed
    assert agent.check("fetch", {"id": 7})["action"] in (obeyed or {"allow"})


def test_the_policy_reloads_and_a_bad_file_keeps_the_old_one(server):
    agent = Agent(server, "reloaded")
    stricter = POLICY.replace("test-1", "test-2").replace("workflows:", "workflows:\n  reloaded: {allowed_tools: []}")
    try:
        server.policy_file.write_text(stricter)
        assert agent.answered("block", "read", {})["command"]["policy"] == "test-2"
        server.policy_file.write_text(stricter + "moed: soft\n")
        eventually(lambda: "keeping policy test-2" in server.log and "did you mean `mode`" in server.log)
        assert server.as_agent("/v1/policy")["version"] == "test-2"
    finally:
        server.policy_file.write_text(POLICY)
        agent.answered("allow", "read", {})
