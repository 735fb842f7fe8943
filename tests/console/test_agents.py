"""What each agent of a session did and cost, and how large a loop really is."""

import time
from contextlib import nullcontext, suppress

import pytest

import tripcoil
from tests.console.fleet import agents_of_one_session, check, cli, long_loop, read, repeat
from tests.support.traffic import Run, unique
from tripcoil.streams.store.database import open_database
from tripcoil.streams.view import View

ROUND_USD = (100 * 0.15 + 10 * 0.6) / 1e6


def work(server, run, calls, tokens=(100, 10)):
    for _ in range(calls):
        run.clock = max(run.clock, time.time())
        run.tool("search", tokens=tokens, seconds=0.0001)
        server.export(run.take())


def until_stopped(server, run, **how):
    name = run._shared["gen_ai.agent.name"]
    commands = lambda: (server.session(run.session) or {}).get("commands", [])  # noqa: E731
    while not any((each["action"], each["agent"]) == ("stop", name) for each in commands()):
        repeat(server, run, 1, **how)


def agents(server, run):
    timeline = read(server, "timeline", session=run.session)
    (row,) = read(server, "sessions", search=run.session)["sessions"]
    assert (row["state"], row["aftermath"]) == (timeline["state"], timeline["aftermath"])
    return row, {each["name"]: each["state"] for each in timeline["agents"]}


def test_one_agent_is_stopped_and_another_goes_on_and_then_ignores_a_kill(server):
    stuck, other = agents_of_one_session("stuck", "other")
    until_stopped(server, stuck)
    other.clock = stuck.clock
    work(server, other, 3)
    row, states = agents(server, stuck)
    assert (row["state"], states) == ("partly_stopped", {"stuck": "stopped", "other": "running"})
    assert (row["aftermath"]["other_calls"], row["aftermath"]["other_cost_usd"]) == (6, pytest.approx(3 * ROUND_USD))
    assert "other agents' calls since: 6" in cli(server, "sessions", "--search", stuck.session).stdout

    server.override("kill", session=stuck.session)
    work(server, other, 3)
    row, states = agents(server, stuck)
    assert (row["state"], row["command"]["rule"], row["aftermath"]["calls"]) == ("burning", "override.kill", 6)
    assert states == {"stuck": "stopped", "other": "burning"}
    assert check(server, stuck.session, agent="stuck", obey=True)["action"] == "stop"
    work(server, other, 3)
    assert read(server, "timeline", session=stuck.session)["commands"][0]["obeyed_at"] is None


def test_calls_that_a_guard_sends_together_with_another_agents_stop_count_as_since(server):
    guard, session = tripcoil.Guard(server.control), unique()
    search = guard.tool(lambda page: unique(), name="search")
    broken = guard.tool(lambda: 1 / 0, name="divide")
    with guard.session(session, workflow="billing") as turn:
        with pytest.raises(tripcoil.Stopped), turn.agent("stuck"):
            for _ in range(20):
                with suppress(ZeroDivisionError, tripcoil.Blocked):
                    broken()
        with turn.agent("other"):
            search(1), search(2)
    guard.close()
    (row,) = read(server, "sessions", search=session)["sessions"]
    assert (row["state"], row["aftermath"]["other_calls"]) == ("partly_stopped", 2)


@pytest.mark.parametrize("refused", [True, False])
def test_a_finished_session_under_a_wider_stop_has_one_state_in_the_list_and_on_its_page(server, refused):
    session, user = unique(), unique()
    server.as_agent("/v1/report", {"session": session, "user": user, "tool": "search", "done": True})
    server.override("kill", user=user)
    if refused:
        assert check(server, session, None, user=user, obey=True)["action"] == "stop"
    (row,) = read(server, "sessions", search=session)["sessions"]
    assert row["state"] == read(server, "timeline", session=session)["state"] == "stopped"
    view = View(open_database(server.data_dir, read_only=True))
    assert bool(list(view.history.commanded(session, time.time()))) == refused  # what holds once it is silent


def test_the_stop_that_is_ignored_is_shown_and_not_the_one_that_is_obeyed(server):
    obedient, deaf = agents_of_one_session("obedient", "deaf")
    until_stopped(server, obedient)
    deaf.clock = obedient.clock
    until_stopped(server, deaf, tool="fetch_order", error="no such order")
    repeat(server, deaf, 3, tool="fetch_order", error="no such order")
    row, states = agents(server, deaf)
    assert (row["state"], row["command"]["agent"]) == ("burning", "deaf")
    assert states == {"obedient": "stopped", "deaf": "burning"}


@pytest.mark.parametrize(("count", "state"), [(4, "stopped"), (10, "burning")])
def test_each_agent_may_end_its_call_but_ever_new_agents_are_not_obeying(server, count, state):
    runs = agents_of_one_session(*(f"worker-{number}" for number in range(count)))
    work(server, runs[0], 1)
    server.override("kill", session=runs[0].session)
    for run in runs:
        work(server, run, 1)
    assert agents(server, runs[0])[0]["state"] == state


def test_steps_and_agents_have_their_own_costs_which_add_up_to_the_sessions(server):
    runs = agents_of_one_session("small", "large", workflow="shop")
    work(server, runs[0], 2, tokens=(1000, 0))
    work(server, runs[1], 2, tokens=(50_000, 0))
    runs[0].tool("geocode", tokens=(1000, 0))
    runs[1].model("Done.", model="house-model-9")
    for run in runs:
        server.export(run.take())
    timeline = read(server, "timeline", session=runs[0].session)
    costs = {each["name"]: each["cost_usd"] for each in timeline["agents"]}
    assert costs["small"] == pytest.approx(0.25 + 3 * 1000 * 0.15e-6)
    total = pytest.approx(timeline["counts"]["cost_usd"])
    assert (sum(costs.values()), sum(step.get("cost_usd", 0) for step in timeline["steps"])) == (total, total)
    assert [step["name"] for step in timeline["steps"] if step.get("estimated")] == ["house-model-9"]
    printed = cli(server, "sessions", runs[0].session).stdout.splitlines()
    assert any("geocode(" in line and "$0.2500" in line for line in printed)
    assert any("house-model-9" in line and "(estimated)" in line for line in printed)


def test_a_model_call_inside_a_sub_agents_block_is_that_agents(server):
    guard = tripcoil.Guard(server.control)
    with guard.session(name := unique(), agent="lead") as session:
        for block, tokens in ((session.agent("verifier"), 1000), (nullcontext(), 2000)):
            with block, session.model_call("gpt-4o-mini") as call:
                call.record(input_tokens=tokens, output_tokens=0, tools=["search"])
    guard.close()
    costs = {each["name"]: each["cost_usd"] for each in read(server, "timeline", session=name)["agents"]}
    assert costs == pytest.approx({"verifier": 0.00015, "lead": 0.0003})


def test_a_long_loop_is_counted_from_its_real_start(server):
    run = long_loop(server, 500)
    timeline = read(server, "timeline", session=run.session)
    assert {step["repeats"] for step in timeline["steps"] if step["kind"] == "tool"} == {12}
    (loop,) = timeline["repetitions"]
    assert (loop["first"]["number"], loop["last"], loop["times"]) == (12, 1010, 500)
    assert loop["cost_usd"] == pytest.approx(500 * ROUND_USD)
    stop = next(each["step"] for each in timeline["commands"] if each["command"]["id"] == timeline["command"]["id"])
    after = agents(server, run)[0]["aftermath"]
    assert (after["calls"], after["more"]) == (1010 - stop, False)
    assert after["cost_usd"] == pytest.approx((1010 - stop) / 2 * ROUND_USD)
    assert "Steps 12 to 1010: the same answer 500 times" in cli(server, "sessions", run.session).stdout


def test_every_command_opens_at_the_step_that_drew_it(server):
    run = Run()
    for number in range(3):  # in one request, which the store keeps in several parts
        for _ in range(150):
            run.tool("search")
        for _ in range(3):
            run.tool("fetch", {"id": f"INV-{number}"}, error=f"no invoice of kind {'abc'[number]}")
    server.export(run.take())
    commands = [each for each in server.session(run.session)["commands"] if each["action"] != "release"]
    assert len(commands) >= 3
    for command in commands:
        timeline = read(server, "timeline", session=run.session, around=command["id"], limit=20)
        assert [step["span_id"] for step in timeline["steps"] if step["number"] == timeline["marked"]] == [
            command["span_id"]
        ]


def test_trips_of_a_rung_leave_out_the_milder(server):
    long_loop(server, 10)
    check(server, unique(), "refund", {"order": 1}, workflow="shop")
    shown = lambda least: {each["command"]["action"] for each in read(server, "trips", least=least)["trips"]}  # noqa: E731
    assert (shown("stop"), shown("pause")) == ({"stop"}, {"stop", "pause"})


@pytest.mark.parametrize(("name", "text"), [("Ünï", "ünï"), ("ПРИВЕТ", "привет"), ("Cafe\u0301", "CAFÉ")])
def test_a_search_ignores_case_in_any_script(server, name, text):
    work(server, run := Run(unique(name)), 1)
    assert run.session in [row["session"] for row in read(server, "sessions", search=text)["sessions"]]


def test_a_verdict_can_be_withdrawn(server):
    work(server, run := Run(), 1)
    for label in ("stuck", None):
        server.as_operator("/v1/labels", {"session": run.session, "label": label})
    assert read(server, "timeline", session=run.session)["verdict"] is None
    assert run.session not in server.as_operator("/v1/labels.csv")
