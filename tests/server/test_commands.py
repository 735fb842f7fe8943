"""Spans in, commands out."""

import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.agent import Agent
from tests.support.parts import eventually
from tests.support.servers import request
from tests.support.traffic import Run, unique


def loop(server, times=3, **names):
    run = Run(**names)
    spans = [run.tool("fetch_invoice", {"id": "INV-7"}, error="KeyError: no ledger") for _ in range(times)]
    server.export(run.take())
    return run, spans


def test_a_waiting_subscriber_gets_the_block_and_a_late_one_finds_it_in_force(server):
    workflow = unique("billing")
    start = server.as_agent(f"/v1/commands?workflow={workflow}")
    assert start["reset"]

    def follow():
        page, found = start, []
        while not any(each["action"] == "block" for each in found):
            page = server.as_agent(f"/v1/commands?workflow={workflow}&after={page['cursor']}&wait=30")
            assert page["commands"] and not page["reset"]
            found += page["commands"]
        return found

    with ThreadPoolExecutor(1) as pool:
        following = pool.submit(follow)
        loop(server, workflow="someone-else")
        run, spans = loop(server, workflow=workflow)
    block = following.result()[-1]
    assert {each["session"] for each in following.result()} == {run.session}
    assert (block["scope"], block["rule"], block["tool"], block["span_id"]) == (
        "call",
        "repeat",
        "fetch_invoice",
        spans[2],
    )
    late = server.as_agent(f"/v1/commands?workflow={workflow}&after=stale-5")
    assert late["reset"]
    assert block in late["commands"]
    agent = Agent(server, session=run.session)
    assert agent.check("fetch_invoice", {"id": "INV-7"})["action"] == "block"
    assert agent.check("fetch_invoice", {"id": "INV-8"})["action"] != "block"


def test_server_sent_events(server):
    workflow, session = unique(), unique()
    asked = urllib.request.Request(
        f"{server.control}/v1/commands?workflow={workflow}", headers={"Accept": "text/event-stream"}
    )
    with urllib.request.urlopen(asked, timeout=30) as stream:
        pages = (json.loads(line[6:]) for line in stream if line.startswith(b"data: "))
        assert next(pages)["reset"]
        server.override("kill", session=session)
        assert any(each["session"] == session for page in pages for each in page["commands"])


def test_an_agent_that_ignores_refusals_is_stopped_and_the_person_can_speak_again(server):
    agent, call = Agent(server), ("fetch", {"id": 7})
    actions = []
    while "stop" not in actions:
        answer = agent.check(*call)
        actions.append(answer["action"])
        refused = answer["action"] in ("block", "stop")
        agent.report(*call, result=answer["message"] if refused else None, error=None if refused else "boom")
        assert len(actions) < 15
    assert "block" in actions
    assert server.session(agent.session)["tool_calls"] <= 4
    agent.report(prompt="The service is back; try once more.", text="Trying.")
    agent.answered("allow", *call)


def test_a_span_sent_twice_or_also_reported_counts_once(server):
    run = Run()
    agent = Agent(server, session=run.session)
    agent.report("read", {"n": 1}, call_id="call-1")
    run.tool("read", {"n": 1}, call_id="call-1")
    spans = run.take()
    server.export(spans)
    server.export(spans)
    run.model("Done.")
    server.export(run.take())
    report = eventually(lambda: (found := server.session(run.session))["model_calls"] >= 2 and found)
    assert (report["model_calls"], report["tool_calls"], report["input_tokens"]) == (2, 1, 200)


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/v1/check", {}, "session"),
        ("/v1/check", b"{nope", "malformed"),
        ("/v1/check", b'{"session": "s", "arguments": ' + b"[" * 100_000, "nested too deeply"),
        ("/v1/report", {"session": "s", "usage": {"input_tokens": -1}}, "input_tokens"),
        ("/v1/report", {"session": "s"}, "needs a tool"),
        ("/v1/commands?wait=nan", None, "wait"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_requests_name_the_cause(server, path, body, cause):
    status, answer = request(server.control + path, body)
    assert status == 400
    assert cause in answer["error"]
