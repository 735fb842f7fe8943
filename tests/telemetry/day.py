"""A day on which everything happens once: loops, budgets, an outage, writes, outcomes and overrides."""

from types import SimpleNamespace

import tripcoil
from tests.server.agent import Agent
from tests.support.guard_steps import record, upload
from tests.support.parts import eventually
from tests.support.servers import request
from tests.support.traffic import Run

POLICY = """
version: day-1
workflows:
  support: {budgets: {steps: {hard: 3, action: stop}}, fallback: escalate}
  sales:
    tools:
      post: {risk: R3}
      mail: {risk: R3, approval: required}
  research: {mode: shadow, budgets: {steps: {soft: 2}}}
  docs: {budgets: {steps: {soft: 2}}}
services:
  payments: {tools: [charge], failures: 3, cooldown: 10m}
prices:
  priced: {input: 1000, output: 2000}
"""
HOSTILE = "<!channel> & <http://example.com|click> \x1b[2J"


def live(fleet):
    """Returns the runs that tests look for."""
    day = SimpleNamespace(stuck=Run(workflow="billing"), over_budget=Run(workflow="support"))
    _healthy_work(fleet)
    _loop(fleet, day.stuck)
    _loop(fleet, Run(workflow="research"))
    for workflow in ("research", "docs"):
        _pass_soft_limit(fleet, Run(workflow=workflow))
    for _ in range(5):
        day.over_budget.tool("search")
    fleet.collector.export(day.over_budget.take())
    _outage(fleet)
    _writes(fleet)
    _guarded_poll(fleet)
    _operators_and_guards(fleet, day.over_budget.session)
    assert request(f"{fleet.collector.otlp_http}/v1/traces", b"not JSON")[0] == 400
    return day


def _healthy_work(fleet):
    """Four sessions of $0.12 each, of which three succeed. Each is exported twice."""
    for outcome in ["success", "Resolved", "success", "failed"]:
        run = Run(workflow="triage")
        run.model("Done.", model="priced")
        spans = run.take()
        fleet.collector.export(spans)
        fleet.collector.export(spans)
        eventually(lambda run=run: all(control.session(run.session) for control in fleet.controls))
        for control in fleet.controls:
            control.as_agent("/v1/report", {"session": run.session, "outcome": outcome})
    run = Run(workflow="research")
    run.model("Done.", model="home-made")
    fleet.collector.export(run.take())
    Agent(fleet.controls[0], "research").report(usage={"model": "priced", "input_tokens": 900, "cached_tokens": 600})


def _loop(fleet, run):
    """It obeys nothing, so it climbs the whole ladder. Its later calls begin well after the commands."""
    for calls in (3, 6):
        for _ in range(calls):
            run.tool(f"fetch_invoice {HOSTILE}", {"id": "INV-7"}, error="not found")
        fleet.collector.export(run.take())
        run.clock += 60


def _pass_soft_limit(fleet, run):
    """It draws a degrade, which is no incident."""
    for _ in range(3):
        run.tool("read_page")
    fleet.collector.export(run.take())


def _outage(fleet):
    agents = [Agent(fleet.controls[n % len(fleet.controls)], "checkout") for n in range(5)]
    for agent in agents[:3]:
        agent.report("charge", {"card": agent.session}, error="503 Service Unavailable")
    for agent in agents[3:]:
        answer = agent.answered("pause", "charge", {"card": agent.session})
        agent.report("charge", {"card": agent.session}, result=answer["message"])


def _writes(fleet):
    agent = Agent(fleet.controls[-1], "sales")
    agent.report("post", {"text": "hello"}, claim=agent.check("post", {"text": "hello"})["claim"])
    assert agent.check("post", {"text": "hello"})["action"] == "block"
    assert agent.check("mail", {"to": "someone"})["action"] == "pause"


def _guarded_poll(fleet):
    """A real Guard nudges it, which is a trip but no incident."""
    with tripcoil.Guard(fleet.controls[0].control) as guard, guard.session("poller", workflow="guarded"):
        status = guard.tool(lambda: "unchanged", name="read_status")
        for _ in range(5):
            status()
    eventually(lambda: fleet.total("trips_total", workflow="guarded"))


def _operators_and_guards(fleet, over_budget):
    control = fleet.controls[0]
    (stop,) = eventually(
        lambda: [each for each in control.session(over_budget)["commands"] if each["action"] == "stop"]
    )
    # A Guard's copy of the server's stop is no second trip.
    control.as_agent("/v1/steps", upload(record(over_budget, stop)))
    control.as_agent("/v1/acks", {"acks": [{"session": over_budget, "command": stop["id"]}]})
    control.override("reset", session=over_budget)
    fleet.controls[-1].override("disable", tool="delete_everything")
