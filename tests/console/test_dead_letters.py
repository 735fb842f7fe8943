"""A dead letter shows what has become of its session's writes, not what was known at the stop."""

import time

from tests.console.fleet import check, cli, read, stopped_loop


def letter(server, session):
    (found,) = (each for each in read(server, "dead-letters")["dead_letters"] if each["command"]["session"] == session)
    return found


def writes(server, session):
    return [(each["tool"], each["state"], "key" in each) for each in letter(server, session)["actions"]]


def test_a_claimed_write_is_shown_once_and_as_its_claim_stands(server):
    charge = {"session": "charged", "workflow": "billing", "tool": "charge_card", "arguments": {"usd": 4}, "risk": "R4"}
    granted = check(server, **charge)
    server.as_agent("/v1/report", charge | {"claim": granted["claim"], "error": "timed out"})
    kill = server.override("kill", session="charged")
    assert writes(server, "charged") == [("charge_card", "unknown", True)]
    assert f"override resolve {granted['idempotency_key']}" in cli(server, "dead-letters").stdout

    server.override("resolve", write=granted["idempotency_key"], outcome="committed")
    assert writes(server, "charged") == [("charge_card", "committed", True)]
    assert letter(server, "charged")["in_force"]
    server.override("lift", command=kill["id"])
    assert not letter(server, "charged")["in_force"]


def test_writes_and_spend_that_are_reported_after_the_stop_are_shown(server):
    run, _ = stopped_loop(server, workflow="shop")
    assert writes(server, run.session) == []
    for recipient in ("ann", "bob"):
        run.tool("send_mail", {"to": recipient}, "sent")
    server.export(run.take())
    assert writes(server, run.session) == [("send_mail", "committed", False)] * 2
    assert round(letter(server, run.session)["counts"]["cost_usd"], 10) == server.session(run.session)["cost_usd"]


def test_a_trace_that_spells_a_claimed_write_otherwise_does_not_double_it(server):
    run, _ = stopped_loop(server, workflow="shop")
    server.override("reset", session=run.session)
    mail = {"session": run.session, "workflow": "shop", "tool": "send_mail", "arguments": {"to": "ann"}}
    check(server, **mail)
    run.clock = time.time()
    run.tool("send_mail", "ann", "sent")
    run.clock += 60
    run.tool("send_mail", {"to": "bob"}, "sent")
    server.export(run.take())
    assert sorted(claimed for _, _, claimed in writes(server, run.session)) == [False, True]
