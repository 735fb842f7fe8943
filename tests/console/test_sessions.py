"""What state a session is shown in, and its timeline."""

import time

import pytest

from tests.console.fleet import check, read, repeat, stopped_loop, token_for
from tests.support.servers import OPERATOR_TOKEN, request
from tests.support.traffic import Run, unique
from tripcoil.control.sessions.timeline import Timeline
from tripcoil.control.sessions.triage import SILENCE_ENDS_WORK, Triage
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.streams.store.database import open_database
from tripcoil.streams.view import View


def shown(server, session):
    (row,) = read(server, "sessions", search=session)["sessions"]
    assert row["state"] == read(server, "timeline", session=session)["state"]
    return row


def ack(server, run, command, **more):
    server.as_agent("/v1/acks", {"acks": [{"session": run.session, "command": command["id"], **more}]})


def working(server, workflow="billing", **attributes):
    run = Run(workflow=workflow, **attributes)
    run.tool("search")
    server.export(run.take())
    return run


def later(server, seconds, session):
    view = View(open_database(server.data_dir, read_only=True))
    commands = view.history.commands(session)
    view.command_log.add(enumerate(commands))
    triage = Triage(view, CompiledPolicy(), time.time() + seconds)
    return triage.one(view.history.summary(session), Timeline(dict(enumerate(view.history.steps(session)))))["state"]


def test_a_stop_that_is_obeyed_is_told_from_one_that_is_not(server):
    (obedient, stop), (deaf, _) = stopped_loop(server), stopped_loop(server)
    ack(server, obedient, stop)
    repeat(server, deaf, 4)

    row = shown(server, obedient.session)
    assert (row["state"], row["aftermath"]["obeyed"]) == ("stopped", True)
    row = shown(server, deaf.session)
    assert (row["state"], row["aftermath"]["calls"], row["aftermath"]["obeyed"]) == ("burning", 8, False)
    assert row["aftermath"]["cost_usd"] == pytest.approx(4 * (100 * 0.15 + 10 * 0.6) / 1e6)
    assert later(server, SILENCE_ENDS_WORK + 1, deaf.session) == "ignored"
    assert later(server, 7200, deaf.session) == "idle"


def test_the_call_under_way_is_not_disobedience(server):
    run, _ = stopped_loop(server)
    repeat(server, run, 1)
    assert shown(server, run.session)["state"] == "stopped"


def test_spans_from_before_the_agent_obeyed_may_arrive_after(server):
    run, stop = stopped_loop(server)
    run.clock = time.time() - 1
    for _ in range(5):
        run.tool("fetch_invoice", {"id": "INV-7"}, error="no such invoice")
    ack(server, run, stop)
    server.export(run.take())
    after = shown(server, run.session)["aftermath"]
    assert (after["obeyed"], after["calls"]) == (True, 0)


def test_healthy_siblings_of_a_stopped_agent_are_not_burning(server):
    session = unique()
    stuck, sibling = (Run(session, **{"gen_ai.agent.name": "worker"}) for _ in range(2))
    sibling._trace, sibling._prompt = stuck._trace, None
    while not any(each["action"] == "stop" for each in (server.session(session) or {}).get("commands", [])):
        repeat(server, stuck, 1)
    sibling.clock = max(stuck.clock, time.time())
    for _ in range(4):
        sibling.tool("search")
    server.export(sibling.take())
    assert shown(server, session)["state"] == "partly_stopped"
    stuck.clock = sibling.clock
    repeat(server, stuck, 2)
    assert shown(server, session)["state"] == "burning"


def test_an_agent_that_obeys_an_operator_at_last_is_no_longer_burning(server):
    run, _ = stopped_loop(server)
    repeat(server, run, 4)
    ack(server, run, server.override("kill", session=run.session))
    row = shown(server, run.session)
    assert (row["state"], row["command"]["rule"], row["kill"]["reason"]) == ("stopped", "repeat", "operator: a test")


def test_a_session_that_runs_on_under_a_killed_workflow_is_burning(server):
    run = working(server, unique("flow"))
    assert shown(server, run.session)["state"] == "running"
    server.override("kill", workflow=run.workflow)
    assert shown(server, run.session)["state"] == "stopped"
    repeat(server, run, 2)
    assert shown(server, run.session)["state"] == "burning"


def test_other_calls_may_go_on_beside_a_disabled_tool(server):
    run = working(server)
    server.override("disable", tool="fetch_invoice", session=run.session)
    for _ in range(4):
        run.clock = time.time()
        run.tool("search")
        server.export(run.take())
    assert shown(server, run.session)["state"] == "blocked"


@pytest.mark.parametrize(("workflow", "state"), [("billing", "stopped"), ("watched", "shadow")])
def test_a_reset_clears_the_state_and_keeps_the_history(server, workflow, state):
    run, _ = stopped_loop(server, workflow=workflow)
    assert shown(server, run.session)["state"] == state
    server.override("reset", session=run.session)
    row = shown(server, run.session)
    assert (row["state"], row["in_force"], row["command"]["action"]) == ("running", False, "stop")
    assert len(read(server, "sessions", search=run.session, show="tripped")["sessions"]) == 1


def test_a_wait_is_over_once_it_is_answered(server):
    run = working(server, "shop")
    approval = check(server, run.session, "refund", {"order": 1})["command"]["evidence"]["approval"]
    assert shown(server, run.session)["state"] == "waiting"
    server.override("reject", approval=approval)
    assert shown(server, run.session)["state"] == "running"


def test_the_worst_come_first_and_lists_filter_and_page(server):
    mark = unique("mark")
    finished, running, waiting = (working(server, f"shop-{mark}") for _ in range(3))
    finished.model("Done.", tokens=(90_000, 10))
    server.export(finished.take())
    check(server, waiting.session, "refund", {"order": 1})
    stopped, _ = stopped_loop(server, workflow=mark)
    shadow, _ = stopped_loop(server, workflow=f"watched-{mark}")
    burning, _ = stopped_loop(server, workflow=mark)
    repeat(server, burning, 3)

    def ids(**params):
        return [row["session"] for row in read(server, "sessions", search=mark.upper(), **params)["sessions"]]

    order = [run.session for run in (burning, shadow, waiting, stopped, running, finished)]
    assert ids() == order
    assert [each for offset in (0, 2, 4, 6) for each in ids(limit=2, offset=offset)] == order
    assert (ids(show="waiting"), ids(show="idle")) == ([waiting.session], [finished.session])
    assert ids(sort="cost")[0] == finished.session
    assert ids(show="tripped") == [run.session for run in (burning, shadow, stopped, waiting)]
    assert read(server, "sessions", search=mark)["states"] == dict.fromkeys(
        ["burning", "shadow", "waiting", "stopped", "running"], 1
    )
    assert read(server, "sessions", search="%")["sessions"] == []


def test_the_timeline_marks_what_repeats_and_nothing_else(server):
    run = Run()
    run.tool("read", {"path": "a"}, "alpha is the first letter")
    run.tool("read", {"path": "b"}, "beta follows")
    run.tool("read", {"path": "a"}, "alpha is the first letter")
    run.tool("read", {"path": "b"}, "beta was edited meanwhile")
    for name in ("x", "y"):
        run.tool("save", {"path": name}, "ok")
    for query in ("lion", "tiger"):
        run.tool("find", {"query": query}, error="permission denied")
    server.export(run.take())
    tools = [step for step in read(server, "timeline", session=run.session)["steps"] if step["kind"] == "tool"]
    assert {step["number"]: (step["repeats"], "same_call" in step) for step in tools if "repeats" in step} == {
        6: (2, True),
        16: (14, False),
    }


def test_a_long_timeline_is_read_in_stretches_and_opens_at_a_command(server):
    run, stop = stopped_loop(server)
    for _ in range(3):
        for _ in range(50):
            run.tool("search")
        server.export(run.take())
    last = read(server, "timeline", session=run.session, limit=40)
    assert [step["number"] for step in last["steps"]] == list(range(last["total_steps"] - 39, last["total_steps"] + 1))
    earlier = read(server, "timeline", session=run.session, limit=40, until=last["from"] - 1)
    assert earlier["steps"][-1]["number"] == last["from"] - 1
    around = read(server, "timeline", session=run.session, limit=8, around=stop["id"])
    assert stop["span_id"] in [step["span_id"] for step in around["steps"]]


def test_the_latest_verdict_is_exported_as_a_label(server):
    run, formula = working(server), working(server, session=unique("=1+1"))
    for session, label in [(run.session, "stuck"), (run.session, "healthy"), (formula.session, "stuck")]:
        server.as_operator("/v1/labels", {"session": session, "label": label})
    lines = server.as_operator("/v1/labels.csv").splitlines()
    assert (lines[0], lines[-2:]) == ("session,label", [f"{run.session},healthy", f"'{formula.session},stuck"])


def test_spend_adds_up(server):
    tenant = unique("tenant")
    for _ in range(2):
        working(server, **{"tenant.id": tenant})
    (row,) = (row for row in read(server, "spend", by="tenant")["spend"] if row["name"] == tenant)
    assert (row["calls"], row["input_tokens"], row["cost_usd"]) == (2, 200, pytest.approx(42e-6))
    by_day = read(server, "spend", by="day")
    assert sum(day["cost_usd"] for day in by_day["spend"]) == pytest.approx(by_day["cost_usd"])
    assert read(server, "spend", to="2001-01-01").items() >= {"spend": [], "cost_usd": 0}.items()


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("sessions?show=angry", 400, "`show` must be one of"),
        ("sessions?limit=-1", 400, "`limit`"),
        ("timeline?session=nobody", 404, "no such session"),
        ("trips?offset=nan", 400, "`offset`"),
        ("spend?by=1;DROP", 400, "`by` must be one of"),
        ("spend.csv?from=yesterday", 400, "`from` must be a date"),
    ],
)
def test_a_bad_question_is_told_why(server, path, status, cause):
    answer = request(f"{server.control}/v1/{path}", token=OPERATOR_TOKEN)
    assert answer[0] == status and cause in answer[1]["error"]


def test_rights(server):
    session = working(server).session
    approver = token_for(server, unique("approver"), "approver")
    viewer = token_for(server, unique("viewer"), "viewer")
    reads = "status sessions trips overrides audit approvals writes dead-letters services spend spend.csv labels.csv"
    for path in [*reads.split(), f"timeline?session={session}", f"sessions/{session}"]:
        assert [request(f"{server.control}/v1/{path}", token=token)[0] for token in (None, viewer)] == [401, 200], path

    def statuses(path, body):
        return [request(f"{server.control}/v1/{path}", body, token)[0] for token in (None, viewer, approver)]

    assert statuses("labels", {"session": session, "label": "stuck"}) == [401, 403, 200]
    assert statuses("overrides", {"kind": "kill", "session": session, "reason": "why not"}) == [401, 403, 403]
    assert server.override("kill", session=session, author="somebody else")["author"] == "operator"


@pytest.mark.parametrize(
    "headers", [{"Host": "rebound.example"}, {"Origin": "http://other.example"}, {"Sec-Fetch-Site": "cross-site"}]
)
def test_other_sites_are_refused_even_with_a_token(server, headers):
    body = {"kind": "kill", "session": unique(), "reason": "forged"}
    assert request(f"{server.control}/v1/overrides", body, OPERATOR_TOKEN, headers)[0] == 403
    assert request(f"{server.control}/v1/commands", headers=headers)[0] == 403


def test_only_the_consoles_own_files_are_served(server):
    assert request(f"{server.control}/", headers={"Sec-Fetch-Site": "cross-site"})[0] == 200  # a link in an alert
    assert request(f"{server.control}/console/main.js")[0] == 200
    assert request(f"{server.control}/console/..%2f__init__.py")[0] == 404
