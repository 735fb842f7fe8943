import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.core.bench import Bench, said
from tripcoil.detectors.decisions import Override
from tripcoil.detectors.decisions.overrides import commands_for
from tripcoil.detectors.session import SessionState, after_gap, apply_command, deadline, judge, judge_silence
from tripcoil.detectors.step import Kind


def test_a_limit_that_is_just_met_draws_nothing_and_the_next_step_stops_the_turn():
    bench = Bench("{budgets: {steps: 3}, fallback: escalate}")
    assert [bench.tool() for _ in range(3)] == [[], [], []]
    assert bench.model() == []
    assert said(bench.foresee(bench.tool_step())) == ["stop turn budget.steps"]
    (stop,) = bench.tool()
    assert (stop.fallback, stop.evidence["limit"], stop.agent) == ("escalate", 3, None)
    assert bench.tool() == []  # said once
    assert [release.releases for release in bench.user()] == [stop.id]
    assert bench.tool() == []


def test_tokens_degrade_then_stop_and_outlast_the_turn():
    bench = Bench("{budgets: {tokens: {soft: 100, hard: 200}}, degrade: {model: small}}")
    assert bench.model(100) == []
    (degrade,) = bench.model(50)
    assert (degrade.action, degrade.evidence["model"]) == ("degrade", "small")
    assert said(bench.model(60)) == ["stop session budget.tokens"]
    assert bench.user() == []


@pytest.mark.parametrize(
    ("workflow", "calls", "expected"),
    [
        ("{tools: {read: {max_calls: 2}}}", 3, "block tool budget.max_calls"),
        ("{tools: {read: {cost_usd: 0.1, budget_usd: 0.3}}}", 4, "block tool budget.budget_usd"),
        ("{tools: {read: {cost_usd_per_second: 1}}, budgets: {cost_usd: 2.5}}", 3, "stop session budget.cost_usd"),
        ("{tools: {read: {risk: R2}}, budgets: {writes: 1}}", 2, "block tool budget.writes"),
        ("{tools: {read: {risk: R2}}, budgets: {steps: 6}, shaping: {write_weight: 3}}", 3, "stop turn budget.steps"),
        ("{budgets: {steps: {hard: 1, action: block}}}", 2, "block tool budget.steps"),
        ("{budgets: {wall_clock: 2500ms}}", 3, "stop turn budget.wall_clock"),
        ("{budgets: {queueing: 5s}}", 3, "stop turn budget.queueing"),
        ("{agents: {'ver*': {budgets: {steps: 1}}}}", 2, "stop turn budget.steps"),
        ("{allowed_tools: ['crm_*']}", 1, "block tool budget.allowed_tools"),
        ("{tools: {read: {timeout: 500ms}}}", 1, "nudge tool budget.timeout"),
    ],
)
def test_each_limit_fires_on_the_call_that_passes_it(workflow, calls, expected):
    bench = Bench(workflow)
    drawn = [said(bench.tool(queued=2, agent_name="verifier")) for _ in range(calls)]
    assert drawn == [[]] * (calls - 1) + [[expected]]


def test_a_sub_agents_budget_leaves_the_others_alone():
    bench = Bench("{agents: {verifier: {budgets: {steps: 1}}}}")
    assert [bench.tool(agent="a", agent_name=name) for name in ("lead", "lead", "verifier")] == [[], [], []]
    assert bench.tool(agent="a", agent_name="verifier")[0].agent == "verifier"


def test_a_limit_per_step_does_not_add_up():
    bench = Bench("{budgets: {tokens: {hard: 100, per: step, action: block}}}")
    assert [said(bench.model(tokens)) for tokens in (90, 90, 110)] == [[], [], ["stop turn budget.tokens"]]


def test_an_estimate_that_is_too_large_ends_only_its_turn():
    bench = Bench("{budgets: {tokens: 100}}")
    (stop,) = bench.foresee(bench.step(Kind.MODEL, input_tokens=101))
    assert (stop.action, stop.outlasts_turn) == ("stop", False)


def test_late_steps_get_less_patience():
    bench = Bench("{budgets: {steps: 10}, shaping: {late_after: 0.5, late_patience: 2}}")
    assert [bench.tool() for _ in range(4)] == [[]] * 4
    drawn = [said(bench.tool("read", {"a": 1}, "the same answer")) for _ in range(3)]
    assert ["stop turn budget.late_steps" in each for each in drawn] == [False, False, True]


def test_backstops_are_caps_and_not_loops():
    bench = Bench()
    assert bench.model(cost=249.0) == []
    (stop,) = bench.model(cost=2.0)
    assert (stop.rule, stop.is_loop) == ("cap.cost_usd", False)


@pytest.mark.parametrize("mode", ["shadow", "soft"])
def test_a_budget_on_trial_leaves_the_backstop_in_force(mode):
    commands = Bench(f"{{budgets: {{cost_usd: 1}}, rules: {{budget.cost_usd: {mode}}}}}").model(cost=300.0)
    assert [(command.rule, command.shadow) for command in commands] == [
        ("budget.cost_usd", True),
        ("cap.cost_usd", False),
    ]


@pytest.mark.parametrize(
    ("mode", "shadow"), [("shadow", [True, True]), ("soft", [False, True]), ("enforce", [False] * 2)]
)
def test_modes(mode, shadow):
    bench = Bench(f"{{mode: {mode}, budgets: {{tokens: {{soft: 1, hard: 5}}}}}}")
    assert [command.shadow for command in bench.model(3) + bench.model(3)] == shadow


def test_refused_calls_are_not_spend():
    bench = Bench("{tools: {read: {cost_usd: 1}}}")
    bench.tool(refused=True)
    assert (bench.session.counts.tool_calls, bench.session.counts.cost_usd) == (0, 0)


def test_a_time_limit_fires_in_silence_once_exports_have_had_time_to_come():
    bench = Bench("{budgets: {wall_clock: 60s}}")
    bench.model(asked=("read",))
    due = deadline(bench.session, bench.compiled)
    assert due == pytest.approx(bench.now + 59 + 6, abs=0.01)
    assert judge_silence(bench.session, bench.compiled, due - 1) == []
    assert said(judge_silence(bench.session, bench.compiled, due)) == ["stop turn budget.wall_clock"]
    assert deadline(bench.session, bench.compiled) is None


@pytest.mark.parametrize(
    "ending",
    [
        lambda bench: bench.model(asked=()),
        lambda bench: bench.judge(bench.step(Kind.END)),
        lambda bench: after_gap(bench.session, bench.now + 30),
    ],
    ids=["final answer", "root span", "outage"],
)
def test_what_cancels_the_timer(ending):
    bench = Bench("{budgets: {no_progress: 60s}}")
    bench.model(asked=("read",))
    assert deadline(bench.session, bench.compiled)
    ending(bench)
    assert deadline(bench.session, bench.compiled) is None


def test_the_wall_clock_leaves_out_a_wait_for_approval():
    bench = Bench("{budgets: {wall_clock: 10s}, tools: {refund: {approval: required}}}")
    assert bench.tool("refund", refused=True, paused=True) == []
    assert bench.session.blocked_since
    bench.now += 3600
    assert bench.tool() == []
    assert bench.session.blocked_since is None


@pytest.mark.parametrize("fields", [{"kind": "raise_budget", "budgets": {"tokens": 100}}, {"kind": "reset"}])
def test_an_override_lifts_the_stop_and_gives_room(fields):
    bench = Bench("{budgets: {tokens: 100}}")
    (stop,) = bench.model(110)
    override = Override(id="o", at=bench.now, author="ana", reason="why", ttl_seconds=60, session="s", **fields)
    commands = commands_for(override, [stop], bench.compiled)
    assert commands[0].releases == stop.id
    for command in commands:
        apply_command(bench.session, command)
    assert bench.model(80) == []
    assert said(bench.model(30)) == ["stop session budget.tokens"]
    assert bench.session.counts.input_tokens == 220


def test_a_reset_ignores_steps_that_started_before_it():
    bench = Bench()
    bench.tool()
    late = [bench.tool_step("fetch", {"id": 1}, error="boom") for _ in range(6)]
    override = Override(id="o", at=bench.now, author="ana", kind="reset", reason="fixed", ttl_seconds=60, session="s")
    apply_command(bench.session, commands_for(override, [], bench.compiled)[0])
    for step in late:
        step.received = bench.now + 5
        assert bench.judge(step) == []
    assert bench.session.counts.tool_calls == 7


def test_writes_that_ran_against_the_policy_are_reported():
    bench = Bench("{tools: {refund: {risk: R4}, mail: {risk: R3, approval: required}}}", "loops: {enabled: false}")
    assert bench.tool("refund", {"order": 1}) == []
    assert said(bench.tool("refund", {"order": 1})) == ["block call risk.duplicate", "block tool risk.r4_limit"]
    assert said(bench.tool("mail")) == ["block call risk.unapproved"]


def test_a_rate_limit_waits_at_least_retry_after_and_sessions_differ():
    waits = set()
    for name in "abcd":
        bench = Bench(rest="services: {api: {tools: [read]}}", session=name)
        (pause,) = bench.tool(error="429 Too Many Requests. Retry-After: 20")
        waits.add(pause.expires_at.timestamp() - bench.now)
    assert len(waits) == 4
    assert all(20 <= wait <= 25 for wait in waits)


@given(st.floats(0.01, 5), st.lists(st.tuples(st.booleans(), st.floats(0.001, 1), st.booleans()), max_size=40))
def test_projected_spend_never_passes_a_hard_cap(cap, calls):
    bench = Bench(f"{{budgets: {{cost_usd: {cap:.6f}}}, tools: {{read: {{cost_usd: 0.05}}}}}}")
    for is_model, cost, new_turn in calls:
        if new_turn:
            bench.user()
        step = bench.step(Kind.MODEL, "m", cost_usd=cost) if is_model else bench.tool_step()
        fits = bench.session.counts.cost_usd + (cost if is_model else 0.05) <= round(cap, 6) + 1e-9
        assert bool(bench.foresee(step)) != fits
        if fits:
            bench.judge(step)
    assert bench.session.counts.cost_usd <= round(cap, 6) + 1e-9


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 2), st.booleans()), max_size=40), st.randoms())
def test_neither_storing_the_state_nor_sending_a_step_again_changes_the_commands(calls, random):
    bench = Bench("{budgets: {steps: {soft: 10, hard: 30}}}")
    steps = [bench.tool_step(name, {"n": n}, f"answer {n}", "boom" if fails else None) for name, n, fails in calls]
    undisturbed = [command for step in steps for command in bench.judge(step)]
    bench.session, commands = SessionState("s", bench.session.opened), []
    for index, step in enumerate(steps):
        commands += bench.judge(step)
        bench.session = msgspec.msgpack.decode(msgspec.msgpack.encode(bench.session), type=SessionState)
        assert judge(bench.session, random.choice(steps[: index + 1]), bench.compiled) is None
    assert commands == undisturbed


def test_a_tool_that_comes_after_hundreds_of_others_is_held_to_its_limit():
    bench = Bench("{tools: {'*': {max_calls: 2}}}")
    for number in range(300):
        bench.tool(f"tool_{number}", {"id": number})
    triggered = [[each.rule for each in bench.tool("late", {"id": number})] for number in range(3)]
    assert ["budget.max_calls" in rules for rules in triggered] == [False, False, True]
