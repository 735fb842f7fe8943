import json

import pytest

from tests.support.cli import cli
from tests.tuning.history import counted

HOSTILE = "\x1b[2J\x1b]0;x\x07[red]\u202e"


def test_json_is_one_line_per_session_and_a_halt_is_no_failure(history):
    history.working("calm")
    history.failing("stuck")
    done = cli("replay", "--json", history.traces())
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.exit_code == 0
    assert [(each["session"], bool(each["commands"])) for each in reports] == [("calm", False), ("stuck", True)]


def test_the_scorecard_counts_what_came_after_a_halt_in_its_own_turn(history):
    history.working("calm", calls=4, workflow="search")
    run = history.failing("stuck", calls=10, workflow="billing")
    run.clock += 30
    run.turn("Try the archive instead.").tool("look")
    card = history.scorecard(history.traces())
    billing = card["workflows"]["billing"]
    assert counted(card["total"], "halted") == (1, 2)
    assert counted(card["workflows"]["search"], "halted") == (0, 1)
    assert billing["rules"] == {"repeat": 1}
    assert billing["after_halts"] == pytest.approx(
        {"steps": 7, "model_calls": 7, "tokens": 770, "cost_usd": 7 * 21e-6, "seconds": 0.14, "duplicates": 0}, rel=1e-3
    )
    assert (billing["recorded"]["steps"]["p99"], billing["with_policy"]["steps"]["p99"]) == (11, 4)


@pytest.mark.parametrize(
    ("limits", "cut"),
    [
        ("budgets: {steps: 2}", 1 + 1),  # each turn is stopped after its third step
        ("budgets: {steps: {hard: 2, per: session}}", 1 + 4),
        ("tools: {look: {max_calls: 2}}", 0),  # a refused call does not end the run
    ],
)
def test_a_halt_cuts_what_its_scope_covers(history, limits, cut):
    run = history.working("long", calls=4)
    run.clock += 30
    run.turn("And the next one.")
    for _ in range(4):
        run.tool("look")
    policy = history.write("policy.yaml", f"workflows:\n  agent: {{{limits}}}")
    total = history.scorecard(history.traces(), "--policy", policy)["total"]
    assert (counted(total, "halted"), total["after_halts"]["steps"]) == ((1, 1), cut)


def test_percentiles_with_the_policy_are_of_what_would_have_run(history):
    run = history.failing("recovers", calls=4, workflow="free")
    for _ in range(20):
        run.tool("look")
    history.working("long", calls=9, workflow="capped")
    policy = history.write("policy.yaml", "workflows: {capped: {budgets: {steps: 6}}}")
    cards = history.scorecard(history.traces(), "--policy", policy)["workflows"]
    assert [cards[name]["with_policy"]["steps"]["p50"] for name in ("free", "capped")] == [23, 6]


def test_a_daily_cap_halts_every_later_session_of_its_tenant(history):
    for name, tenant in [("first", "acme"), ("second", "acme"), ("third", "acme"), ("other", "zed")]:
        history.working(name, calls=3, **{"tenant.id": tenant})
    traces, policy = history.traces(), history.write("policy.yaml", "tenants: {'*': {daily_tokens: 500}}")
    assert counted(history.scorecard(traces, "--policy", policy)["total"], "halted") == (2, 4)
    assert "tenant.daily_tokens" in cli("explain", "third", traces, "--policy", policy).stdout


def test_rates_come_from_labels_and_then_from_outcomes(history):
    history.failing("caught", label="stuck", **{"tripcoil.outcome": "success"})
    history.working("missed", label="stuck")
    history.failing("false-alarm", **{"tripcoil.outcome": "Succeeded"})
    history.working("fine", **{"tripcoil.outcome": "success"})
    history.working("gave-up", **{"tripcoil.outcome": "failed"})
    history.failing("doubtful", label="unclear")
    policy = history.write("policy.yaml", "workflows: {agent: {fallback: escalate}}")
    total = history.scorecard(history.traces(), "--labels", history.labels_file(), "--policy", policy)["total"]
    names = ["false_alarms", "misses", "failures_halted", "bounded_success", "safe_termination", "escalated"]
    assert [counted(total, name) for name in names] == [(1, 2), (1, 2), (0, 1), (1, 4), (1, 3), (3, 6)]


def test_duplicate_effects_are_counted_before_and_after_the_halt(history):
    run = history.run("mailer")
    for _ in range(5):
        run.tool("notify", {"to": "ops"}, result="sent")
    policy = history.write("policy.yaml", "workflows: {agent: {tools: {notify: {risk: R3}}}}")
    total = history.scorecard(history.traces(), "--policy", policy)["total"]
    assert (total["spent"]["duplicates"], total["after_halts"]["duplicates"]) == (4, 3)


@pytest.mark.parametrize(("asked_again", "duplicates"), [(True, 0), (False, 1)])
def test_a_write_that_a_person_asks_for_again_is_no_duplicate(history, asked_again, duplicates):
    run = history.run("door")
    for state in ("locked", "unlocked", "locked"):
        if asked_again:
            run.clock += 30
            run.turn(f"I want the door {state}.")
        run.tool("set_door", {"state": state}, result=state)
    policy = history.write("policy.yaml", "workflows: {agent: {tools: {set_door: {risk: R3}}}}")
    assert history.scorecard(history.traces(), "--policy", policy)["total"]["spent"]["duplicates"] == duplicates


def test_shadow_halts_count_only_with_enforce(history):
    history.failing("stuck")
    arguments = history.traces(), "--policy", history.write("policy.yaml", "mode: shadow")
    total = history.scorecard(*arguments)["total"]
    assert (counted(total, "halted"), counted(total, "halted_in_shadow")) == ((0, 1), (1, 1))
    assert counted(history.scorecard(*arguments, "--enforce")["total"], "halted") == (1, 1)


def test_two_policies_from_one_pipe_list_the_verdicts_that_change(history):
    history.working("short", calls=2)
    history.working("long", calls=6)
    history.failing("stuck")
    policy = history.write("tight.yaml", "workflows: {agent: {budgets: {steps: 4}}}")
    done = cli("replay", "-", "--policy", policy, "--against", "default", input=history.traces().read_bytes())
    changes = done.stdout.partition("Runs whose verdict changes")[2].partition("Workflow")[0]
    assert [name for name in ("short", "long", "stuck") if f"  {name}  " in changes] == ["long"]
    assert f"only under {policy}:  stop budget.steps" in changes


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--max-halted", "50%"], 0, "held: 1 of 2"),
        (["--max-halted", "0.49", "--json"], 1, "failed: 1 of 2"),
        (["--max-false-alarms", "0"], 0, "held: 0 of 1"),
        (["--max-misses", "10%"], 2, "no run is labelled stuck"),
        (["--max-changed", "0", "--against", "default"], 0, "held: 0 of 2"),
        (["--max-changed", "0"], 2, "needs --against"),
        (["--max-halted", "1"], 2, "such as 1%"),
        (["--since", "yesterday"], 2, "an age such as 7d"),
    ],
)
def test_exit_statuses(history, arguments, status, said):
    history.working("calm", label="healthy")
    history.failing("stuck")
    done = cli("replay", history.traces(), "--labels", history.labels_file(), *arguments)
    assert (done.exit_code, said in done.stderr) == (status, True), done.stderr


def test_a_time_range_selects_steps(history):
    for name in ("early", "wanted", "late"):
        history.working(name)
    done = cli("replay", "--json", history.traces(), "--since", "2027-01-15T08:01", "--until", "2027-01-15T09:02+01:00")
    assert [json.loads(line)["session"] for line in done.stdout.splitlines()] == ["wanted"]


def test_labels_that_match_nothing_are_reported(history):
    history.working("known", label="healthy")
    traces = history.traces()
    history.labels.append("1.23E+19,stuck")
    assert "1 of 2 labelled sessions" in cli("replay", traces, "--labels", history.labels_file()).stderr
    del history.labels[0]
    assert cli("replay", traces, "--labels", history.labels_file()).exit_code == 2


def test_traffic_with_no_agent_says_so(history):
    history.working("web")
    traces = history.write("web.jsonl", history.traces().read_text().replace("gen_ai", "http").replace("execute_", ""))
    done = cli("replay", "--json", traces)
    assert (done.exit_code, done.stdout) == (0, "")
    assert "tripcoil doctor" in done.stderr


def test_explain_shows_the_evidence_building_up(history):
    history.failing("ticket-42", calls=4)
    history.working("ticket-51")
    traces = history.traces()
    steps = [json.loads(line) for line in cli("explain", "ticket-4", traces, "--json").stdout.splitlines()]
    calls = [step for step in steps if step["kind"] == "tool"]
    pressures = [step["findings"]["repeat"]["pressure"] for step in calls[1:]]
    assert pressures == sorted(set(pressures))
    assert pressures[0] < 1 <= pressures[1]
    assert [step["progress"] for step in calls] == [True, False, False, False]
    assert calls[2]["commands"][0]["action"] == "block"
    assert "Halted at call 6." in cli("explain", "ticket-42", traces).stdout
    assert "several sessions" in cli("explain", "ticket", traces).stderr
    assert "no session" in cli("explain", "order", traces).stderr


@pytest.mark.parametrize("command", [["replay"], ["explain", "s"]])
def test_text_from_traces_cannot_act_on_a_terminal(history, command):
    run = history.run(f"s{HOSTILE}", workflow=HOSTILE).turn(HOSTILE)
    for _ in range(4):
        run.tool(f"tool{HOSTILE}", {"q": HOSTILE}, error=HOSTILE)
    shown = cli(*command, history.traces(), color=True).stdout
    assert "[red]" in shown
    assert not any(each in shown for each in ("\x1b[2J", "\x1b]", "\x07", "\u202e"))


def test_a_sub_agents_halt_cuts_none_of_its_parents_work(history):
    run = history.run("s", **{"gen_ai.agent.name": "lead"})
    run.tool("look")
    run._shared["gen_ai.agent.name"] = "helper"
    for _ in range(4):
        run.tool("fetch", {"id": 7}, error="boom")
    run._shared["gen_ai.agent.name"] = "lead"
    for _ in range(10):
        run.tool("look")
    assert history.scorecard(history.traces())["total"]["after_halts"]["steps"] == 1
