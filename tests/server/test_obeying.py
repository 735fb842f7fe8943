"""With `obey`, the server keeps the books for a client that has no state."""

from tests.server.agent import Agent
from tests.support.parts import eventually
from tests.support.servers import request
from tests.support.traffic import words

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
    eventually(lambda: refused["command"]["id"] in [each["id"] for each in agent.commands()])


def test_a_check_straight_after_a_report_counts_it(server):
    agent = Agent(server, workflow="budgeted")
    for turn in ("Find it.", "Look in the archive instead."):
        server.as_agent("/v1/report", agent.about | {"prompt": turn})
        ran = 0
        while agent.check("fetch", {"id": words(1)}, obey=True)["action"] == "allow":
            server.as_agent("/v1/report", agent.about | {"tool": "fetch", "result": words(8)})
            assert (ran := ran + 1) <= 3
        assert ran == 3


def test_a_report_with_no_claim_settles_its_own_write_and_no_other(server):
    agent, post = Agent(server, "writer"), ("post", {"a": 1})
    agent.check(*post, call_id="first")
    agent.report(*post, call_id="another", error="400 bad request [tripcoil: not committed]")
    assert "under way" in agent.check(*post)["reason"]
    agent.report(*post, call_id="first", error="400 bad request [tripcoil: not committed]")
    assert agent.check(*post)["action"] == "allow"
    agent.report(*post)
    assert "already committed" in agent.check(*post)["reason"]


def test_usage_is_read_in_openais_names_and_never_dropped_in_silence(server):
    agent = Agent(server)
    agent.report(usage={"prompt_tokens": 300, "completion_tokens": 5, "total_tokens": 305})
    assert (server.session(agent.session)["input_tokens"], server.session(agent.session)["output_tokens"]) == (300, 5)
    agent.report(usage={"input_tokens": 0})
    status, answer = request(f"{server.control}/v1/report", agent.about | {"usage": {"tokens_in": 300}})
    assert (status, "input_tokens" in answer["error"]) == (400, True)


def test_a_tool_that_needs_approval_needs_its_arguments(server):
    status, answer = request(f"{server.control}/v1/check", Agent(server, "writer").about | {"tool": "mail"})
    assert (status, "arguments" in answer["error"]) == (400, True)
