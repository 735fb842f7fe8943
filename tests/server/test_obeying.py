"""With `obey`, the server keeps the books for a client that has no state."""

from tests.server.agent import Agent
from tests.support.parts import eventually

CALL = ("fetch", {"id": 7})


def test_insisting_on_a_refused_call_leads_to_a_stop_with_no_further_report(server):
    agent = Agent(server)
    for _ in range(3):
        agent.report(*CALL, error="KeyError: no ledger")
    agent.answered("block", *CALL)
    eventually(lambda: agent.check(*CALL, obey=True)["action"] == "stop")
    report = server.session(agent.session)
    assert report["tool_calls"] == 3
    assert report["refused_calls"] >= 2
    assert server.as_agent("/v1/report", agent.about | {"prompt": "Try again.", "obey": True})["action"] == "allow"


def test_advice_waits_for_a_model_call_and_is_given_once(server):
    agent = Agent(server, workflow="budgeted")
    agent.report(usage={"input_tokens": 900})
    agent.report(usage={"input_tokens": 150})
    agent.answered("degrade")
    assert agent.check(*CALL, obey=True)["action"] == "allow"
    assert agent.check(obey=True)["action"] == "degrade"
    later = eventually(lambda: (answer := agent.check(obey=True))["action"] == "allow" and answer)
    assert later["degrade"] is not None


def test_a_model_call_that_a_budget_refuses_is_shown_to_operators(server):
    agent = Agent(server, workflow="budgeted")
    agent.report(usage={"input_tokens": 10})
    refused = agent.check(estimate={"input_tokens": 5000}, obey=True)
    assert refused["action"] == "stop"
    eventually(lambda: refused["command"] in agent.commands())
