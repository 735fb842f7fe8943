"""Claims and approvals, end to end."""

from concurrent.futures import ThreadPoolExecutor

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
