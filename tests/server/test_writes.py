"""Claims and approvals, end to end."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.agent import Agent


def test_of_many_at_once_one_may_write(server):
    agent = Agent(server, "writer")
    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda _: agent.check("post", {"text": "hello"}), range(12)))
    (granted,) = [answer for answer in answers if answer["action"] == "allow"]
    assert granted["idempotency_key"]
    agent.report("post", {"text": "hello"}, claim=granted["claim"])
    again = agent.check("post", {"text": "hello"})
    assert (again["action"], again["claim"]) == ("block", None)
    assert "already committed" in again["message"]
    assert [write["state"] for write in server.as_operator(f"/v1/writes?session={agent.session}")["writes"]] == [
        "committed"
    ]


def test_an_unknown_outcome_is_not_retried_until_a_person_resolves_it(server):
    agent = Agent(server, "writer")
    first = agent.check("refund", {"order": 1})
    agent.report("refund", {"order": 1}, claim=first["claim"], error="TimeoutError: read timed out")
    assert agent.check("refund", {"order": 1})["command"]["rule"] == "risk.unknown_outcome"
    assert agent.check("refund", {"order": 2})["command"]["rule"] == "risk.r4_limit"
    server.override("resolve", write=first["idempotency_key"], outcome="failed")
    assert agent.check("refund", {"order": 1})["idempotency_key"] == first["idempotency_key"]


def test_stage_approve_commit(server):
    agent, mail = Agent(server, "writer"), {"to": "team", "body": "The report is ready."}
    assert [agent.check("mail", mail)["action"] for _ in range(2)] == ["pause", "pause"]
    (staged,) = [
        each for each in server.as_operator("/v1/approvals")["approvals"] if each["claim"]["session"] == agent.session
    ]
    server.override("approve", approval=staged["id"])
    assert agent.check("mail", {**mail, "to": "everyone"})["action"] == "pause"
    agent.report("mail", mail, claim=agent.answered("allow", "mail", mail)["claim"])
    assert agent.check("mail", mail)["action"] == "block"
    assert "risk.unapproved" not in [each["rule"] for each in agent.commands()]


def test_a_risk_class_may_come_with_the_request(server):
    agent = Agent(server)
    assert [agent.check("notify", {}, risk="R3")["action"] for _ in range(2)] == ["allow", "block"]
    assert [agent.check("undeclared", {})["action"] for _ in range(2)] == ["allow", "allow"]


def test_the_approver_sees_ids_amounts_and_recipients_in_full_and_no_secret(server):
    agent, long = Agent(server, "writer"), "clause " * 1100
    shown = {"order": str(uuid.uuid4()), "ean": "4006381333931", "charge": "pi_3MtwBwLkdIwHu7ix28a3tqPa"}
    shown |= {"amount": 49.9 * 1.19, "to": "ann@example.org", "body": long}
    agent.check("mail", {**shown, "password": "open sesame", "name": "a\u202eb"})
    (staged,) = staged_in(server, agent)
    assert all(f"{name}={json.dumps(value)}" in staged["claim"]["arguments"] for name, value in shown.items())
    assert ("sesame" in json.dumps(staged), "a\\u202eb" in staged["claim"]["arguments"]) == (False, True)


def test_a_second_resolve_is_refused(server):
    agent = Agent(server, "writer")
    first = agent.check("refund", {"order": 1})
    agent.report("refund", {"order": 1}, claim=first["claim"], error="400: a field is required")
    server.override("resolve", write=first["idempotency_key"], outcome="committed")
    with pytest.raises(AssertionError, match="already committed"):
        server.override("resolve", write=first["idempotency_key"], outcome="failed")
    assert agent.check("refund", {"order": 1})["command"]["rule"] == "risk.duplicate"


def test_a_further_r4_action_is_shown_to_a_person_and_then_runs(server):
    agent = Agent(server, "writer")
    agent.report("refund", {"order": 1}, claim=agent.check("refund", {"order": 1})["claim"])
    assert agent.check("refund", {"order": 2})["action"] == "pause"
    (staged,) = staged_in(server, agent)
    assert staged["claim"]["arguments"] == "order=2"
    server.override("approve", approval=staged["id"])
    agent.report("refund", {"order": 2}, claim=agent.check("refund", {"order": 2})["claim"])
    assert agent.check("refund", {"order": 3})["action"] == "pause"


def test_each_user_of_a_session_id_has_their_own_writes(server):
    agent = Agent(server, "writer")
    keys = [agent.check("refund", {}, user=user)["idempotency_key"] for user in ("ann", "bob", "ann")]
    assert None not in keys[:2] and keys[0] != keys[1] and keys[2] is None


def test_a_caller_that_sends_the_key_may_retry_with_it(server):
    agent = Agent(server, "writer")
    first = agent.check("post", {}, sends_key=True)
    agent.report("post", {}, claim=first["claim"], error="timed out")
    assert agent.check("post", {})["command"]["rule"] == "risk.unknown_outcome"
    assert agent.check("post", {}, sends_key=True)["idempotency_key"] == first["idempotency_key"]


def staged_in(server, agent):
    return [
        each for each in server.as_operator("/v1/approvals")["approvals"] if each["claim"]["session"] == agent.session
    ]


@pytest.mark.parametrize(
    ("report", "state"),
    [
        ({"result": {"isError": True, "content": [{"type": "text", "text": "no such table"}]}}, "unknown"),
        ({"result": {"isError": True, "content": [{"text": "Frozen. [tripcoil: not committed]"}]}}, "failed"),
        ({"result": {"isError": True, "content": 7}}, "unknown"),
        ({"result": "[tripcoil] is what the post said"}, "committed"),
        ({"error": "[tripcoil] A call inside this one was refused."}, "unknown"),
    ],
)
def test_a_report_settles_its_claim_as_a_guard_would(server, report, state):
    agent = Agent(server, "writer")
    call = {"session": agent.session, "tool": "post", "arguments": {}}
    server.as_agent("/v1/report", call | report | {"claim": agent.check("post", {})["claim"]})
    assert [write["state"] for write in server.as_operator(f"/v1/writes?session={agent.session}")["writes"]] == [state]
