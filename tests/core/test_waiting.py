"""Waiting for a person or a service is not looping, and takes no time from the budget."""

from tests.core.bench import Bench, said
from tests.core.test_active_commands import command
from tripcoil.detectors.command_builder import as_datetime, release
from tripcoil.detectors.decisions.claims import idempotency_key
from tripcoil.detectors.session import apply_command, deadline
from tripcoil.detectors.step import Kind

BANK = "services: {bank: {tools: [pay]}}"


def test_a_span_from_before_a_pause_does_not_end_it_and_a_release_does():
    bench = Bench("{budgets: {wall_clock: 12s}}")
    earlier = bench.step(Kind.MODEL, asked=("refund",))
    pause = command("call", action="pause", rule="risk.approval")
    pause.step_time = as_datetime(bench.now + 0.1)
    apply_command(bench.session, pause)
    bench.judge(earlier)
    assert deadline(bench.session, bench.compiled) is None
    assert bench.session.blocked_since
    apply_command(bench.session, release(pause, bench.now + 5, "no", "override.reject"))
    assert bench.session.blocked_since is None


def test_a_refused_estimate_does_not_stop_later_turns():
    bench = Bench("{budgets: {tokens: 24000}}")
    (stop,) = bench.foresee(bench.step(Kind.MODEL, input_tokens=30_000))
    assert not stop.outlasts_turn


def test_asking_again_for_what_a_limit_refused_is_a_loop_also_on_a_services_tool():
    bench = Bench(rest=BANK)
    drawn = [
        each for _ in range(9) for each in bench.model(asked=("pay",)) + bench.tool("pay", {"id": 1}, refused=True)
    ]
    assert "stop turn repeat" in said(drawn)
    assert bench.session.blocked_since is None


def test_an_outage_lifts_the_loop_block_that_it_drew_and_waiting_for_it_is_never_stopped():
    def attempt(**fields):
        return bench.model(asked=("pay",)) + bench.tool("pay", {"id": 1}, **fields)

    bench, held = Bench(rest=BANK), []
    while not held:
        held = [each.id for each in attempt(error="503 Service Unavailable") if each.action.halts]
    drawn = [each for _ in range(20) for each in attempt(refused=True, paused=True)]
    assert {each.action for each in drawn} == {"release"}
    assert held[0] in {each.releases for each in drawn}


def test_writes_too_large_for_a_signature_are_still_told_apart():
    first, again, second = (idempotency_key("s", "load", {"rows": [[n]] * 200_000}, []) for n in (1, 1, 2))
    assert first == again != second
