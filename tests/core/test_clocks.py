"""Wrong clocks and old news. `off` is the error of a step's clock, and `late` is how long the step was held up."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import structs

from tests.core.bench import START, Bench, compile_policy, said
from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.command_builder import as_datetime
from tripcoil.detectors.content import text_content
from tripcoil.detectors.fleet import routing
from tripcoil.detectors.session import after_gap, apply_command, deadline, judge
from tripcoil.detectors.step import Kind

HOUR = 3600.0
ERRORS = [-9 * HOUR, -HOUR, HOUR, 9 * HOUR]
STUCK = {"arguments": {"id": 7}, "error": "no such invoice"}
BANK = "services: {bank: {tools: [pay], failures: 3}}"


def send(bench, step, off=0.0, late=0.0):
    step.start, step.end, step.received = step.start + off, step.end + off, step.received + late
    return bench.judge(step)


def tool(bench, off=0.0, late=0.0, **call):
    asking = bench.step(Kind.MODEL, "m", asked=("read",), input_tokens=10)
    return send(bench, asking, off, late) + send(bench, bench.tool_step(**call), off, late)


def halts(commands):
    return [each for each in commands if each.action.halts and not each.shadow]


@pytest.mark.parametrize("off", ERRORS)
def test_one_wrong_clock_changes_no_verdict_and_no_expiry(off):
    def run(off):
        bench = Bench("{budgets: {wall_clock: 9s}}")
        return [(each.rule, each.action, each.expires_at) for _ in range(6) for each in tool(bench, off, **STUCK)]

    assert run(off) == run(0)
    assert {"repeat", "budget.wall_clock"} <= {rule for rule, *_ in run(0)}


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([0.0, *ERRORS]), min_size=2, max_size=3), st.lists(st.integers(0, 2), max_size=25))
def test_healthy_work_on_several_clocks_passes_no_time_limit(clocks, order):
    bench = Bench("{budgets: {wall_clock: 70s, no_progress: 20s}}")
    if len({off for off in clocks if off < 0}) > 1:  # until the first has kept its lag, two slow clocks are a backlog
        order = [0] * 6 + order
    assert [each for process in order for each in tool(bench, clocks[process % len(clocks)])] == []
    assert bench.session.counts.tool_calls == len(order)


@pytest.mark.parametrize("off", ERRORS)
@pytest.mark.parametrize("wrong_first", [False, True])
def test_a_loop_and_a_time_limit_are_found_on_a_second_clock(off, wrong_first):
    first, second = (off, 0.0) if wrong_first else (0.0, off)
    bench = Bench("{budgets: {wall_clock: 30s}}")
    tool(bench, first)
    found = halts([each for _ in range(20) for each in tool(bench, second, **STUCK)])
    assert {each.rule for each in found} == {"repeat", "budget.wall_clock"}
    assert all(0 < each.step_time.timestamp() - second - START <= 42 for each in found)


@pytest.mark.parametrize("off", ERRORS)
def test_turns_that_alternate_between_two_clocks_each_get_their_own_budget(off):
    bench = Bench("{budgets: {steps: 3}}")
    for turn in range(12):
        assert send(bench, bench.step(Kind.USER, seconds=30), off * (turn % 2)) == []
        assert [each for _ in range(3) for each in tool(bench, off * (turn % 2))] == []


@pytest.mark.parametrize("off", [0.0, *ERRORS])
def test_a_reset_spares_earlier_work_and_judges_later_work(off):
    bench = Bench()
    tool(bench, off)
    earlier = [bench.tool_step(**STUCK) for _ in range(6)]
    at = as_datetime(bench.now + 0.5)
    fields = {"id": "r", "rule": "override.reset", "reason": "", "step_time": at, "expires_at": at}
    apply_command(bench.session, Command(action=Action.RELEASE, scope=Scope.SESSION, **fields))
    bench.now += 1
    assert [each for step in earlier for each in send(bench, step, off, bench.now - step.end)] == []
    assert halts([each for _ in range(4) for each in tool(bench, off, **STUCK)])


def test_old_news_of_a_loop_does_not_halt_a_session_that_has_gone_on_but_is_paid_for():
    bench = Bench("{budgets: {steps: 5, wall_clock: 20s, tokens: 100}}")
    tool(bench)
    held = [bench.tool_step(agent="helper", input_tokens=10, **STUCK) for _ in range(8)]
    bench.user(seconds=600)
    tool(bench)
    assert [each for step in held for each in send(bench, step, late=bench.now - step.end)] == []
    assert said(tool(bench)) == ["stop session budget.tokens"]
    assert bench.session.counts.tool_calls == 11


def stuck_backlog(bench):
    """Ten calls in 20 s, which are heard of ten minutes later."""
    tool(bench)
    held = [bench.step(Kind.MODEL, asked=("read",)) if n % 2 else bench.tool_step(**STUCK) for n in range(20)]
    bench.now += 600
    return [each for step in held for each in send(bench, step, late=bench.now - step.end)]


@pytest.mark.parametrize("budget", ["steps: 11", "steps: 5", "wall_clock: 12s"])
@pytest.mark.parametrize("trace", ["t", "another"])
def test_after_a_backlog_the_turn_keeps_its_budgets_unless_the_trace_is_another(budget, trace):
    bench = Bench(f"{{budgets: {{{budget}}}}}")
    stuck_backlog(bench)
    steps = [structs.replace(bench.tool_step(), trace_id=trace) for _ in range(2)]
    rules = {each.rule for step in steps for each in halts(send(bench, step))}
    assert rules == ({f"budget.{budget.partition(':')[0]}"} if trace == "t" else set())


def test_the_time_that_a_backlog_hides_is_not_charged():
    bench = Bench("{budgets: {wall_clock: 60s, no_progress: 10s}}")
    assert "budget.no_progress" in {each.rule for each in stuck_backlog(bench)}
    assert halts(tool(bench) + tool(bench)) == []


def test_a_backlog_is_only_recorded_and_a_loop_that_goes_on_is_then_halted():
    bench = Bench("{budgets: {no_progress: 12s}}")
    recorded = stuck_backlog(bench)
    assert {"repeat", "budget.no_progress"} <= {each.rule for each in recorded}
    assert all(each.shadow and each.evidence["late_by"] > 590 for each in recorded)
    assert deadline(bench.session, bench.compiled) is None
    assert halts(tool(bench)) == []
    assert {each.rule for _ in range(4) for each in halts(tool(bench, **STUCK))} == {"repeat"}


def test_a_lull_in_an_uploaded_run_stays_a_lull():
    bench = Bench("{budgets: {wall_clock: 1h}}")
    tool(bench, late=9 * HOUR)
    bench.now += 2 * HOUR
    assert said(tool(bench, late=7 * HOUR)) == ["stop turn budget.wall_clock"]


class Fleet:
    def __init__(self):
        self.compiled, self.health, self.now, self.sessions = compile_policy(BANK), None, START, {}

    def call(self, session, off=0.0, error=None):
        bench = self.sessions.setdefault(session, Bench(rest=BANK, session=session))
        bench.now = self.now
        step = bench.tool_step("pay", error=error)
        step.start, step.end, self.now = step.start + off, step.end + off, bench.now
        commands = []
        for _, record in routing.records_for(bench.session, judge(bench.session, step, self.compiled), self.compiled):
            self.health, drawn = routing.apply(self.health, record, self.compiled)
            commands += drawn
        return said(commands)


@pytest.mark.parametrize("off", ERRORS)
def test_a_service_breaker_opens_and_closes_on_calls_from_several_clocks(off):
    fleet = Fleet()
    assert fleet.call("right") + fleet.call("wrong", off) == []
    fleet.now += 100
    calls = [("right", 0.0), ("wrong", off), ("wrong", off)]
    assert [fleet.call(*call, "503 unavailable") for call in calls] == [[], [], ["pause service service.breaker"]]
    assert fleet.call("wrong", off) == []
    fleet.now += 31
    assert fleet.call("right") == ["release service service.breaker"]


def test_old_failures_do_not_open_the_breaker_of_a_service_that_answers():
    fleet = Fleet()
    fleet.call("live")
    assert [each for n in range(9) for each in fleet.call(f"old-{n}", -600, "503 unavailable")] == []


def test_an_outage_clears_evidence_and_stops_the_clock_but_gives_no_new_budget():
    bench = Bench("{budgets: {steps: 3, wall_clock: 20s}}")
    assert halts(tool(bench, **STUCK) + tool(bench, **STUCK)) == []
    bench.now += 60
    after_gap(bench.session, bench.now)
    assert tool(bench, **STUCK) == []
    assert said(tool(bench)) == ["stop turn budget.steps"]


def test_progress_after_an_outage_lifts_a_halt_from_before_it():
    bench = Bench()
    (block,) = halts([each for _ in range(3) for each in tool(bench, **STUCK)])
    bench.now += 15
    after_gap(bench.session, bench.now)
    assert block.id in {each.releases for each in tool(bench)}


@pytest.mark.parametrize("repeats", [3, 8])
def test_the_same_failure_after_an_outage_lifts_no_halt(repeats):
    bench = Bench()
    drawn = {each.id for each in halts([each for _ in range(repeats) for each in tool(bench, **STUCK)])}
    bench.now += 15
    after_gap(bench.session, bench.now)
    assert drawn
    assert not drawn & {each.releases for _ in range(3) for each in tool(bench, **STUCK)}


def test_the_same_message_after_an_outage_lifts_no_stop():
    bench, message = Bench(), text_content("I will now look into the invoices, and report back shortly.")
    assert halts([each for _ in range(8) for each in bench.model(asked=(), said=message)])
    bench.now += 15
    after_gap(bench.session, bench.now)
    assert bench.model(asked=(), said=message) == []


def test_a_halt_that_lapsed_in_an_outage_leaves_no_evidence():
    bench = Bench()
    assert halts([each for _ in range(3) for each in tool(bench, **STUCK)])
    bench.now += HOUR
    after_gap(bench.session, bench.now)
    assert halts(tool(bench, **STUCK) + tool(bench, **STUCK)) == []


def test_a_span_that_stays_open_around_slow_tools_is_not_old_news():
    bench, drawn = Bench("{budgets: {model_calls: 5}}"), []
    tool(bench)
    for extra in range(5):
        asking = bench.step(Kind.MODEL, "m", asked=("read",), trailing_seconds=200.0 + 7 * extra)
        slow = bench.tool_step(seconds=asking.trailing_seconds)
        drawn += send(bench, asking, late=asking.trailing_seconds) + send(bench, slow)
    assert [(each.rule, each.shadow) for each in drawn] == [("budget.model_calls", False)]


def test_one_late_span_neither_lifts_a_stop_nor_refills_the_turn():
    bench = Bench("{budgets: {steps: 3}}")
    assert [said(tool(bench)) for _ in range(4)][-1] == ["stop turn budget.steps"]
    held = bench.tool_step()
    bench.now += 130
    later = send(bench, held, late=130) + tool(bench)
    assert Action.RELEASE not in [each.action for each in later]
    assert said(bench.foresee(bench.tool_step())) == ["stop turn budget.steps"]


@pytest.mark.parametrize("period", [5, 10, 30])
@pytest.mark.parametrize(("off", "late"), [(0, 300), (-HOUR, 0)])
def test_a_loop_behind_a_steady_delay_is_halted_however_it_is_batched(period, off, late):
    bench, drawn = Bench(), []
    tool(bench)
    for _ in range(100):
        for step in (bench.step(Kind.MODEL, "m", asked=("read",)), bench.tool_step(**STUCK)):
            drawn += send(bench, step, off, late + -step.end % period)
    assert halts(drawn)
