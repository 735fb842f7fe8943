"""Waiting for a person or a service is not looping, and takes no time from the budget."""

import pytest

from tests.core.bench import Bench
from tests.core.test_gate import command
from tripcoil.detectors.content import tool_content
from tripcoil.detectors.decisions.claims import idempotency_key, outcome_of
from tripcoil.detectors.issuer import moment, release
from tripcoil.detectors.session import deadline, obey
from tripcoil.detectors.step import Kind


def test_a_span_from_before_a_pause_does_not_end_it_and_a_release_does():
    bench = Bench("{budgets: {wall_clock: 12s}}")
    earlier = bench.step(Kind.MODEL, asked=("refund",))
    pause = command("call", action="pause", rule="risk.approval")
    pause.step_time = moment(bench.now + 0.1)
    obey(bench.session, pause)
    bench.judge(earlier)
    assert deadline(bench.session, bench.book) is None
    assert bench.session.blocked_since
    obey(bench.session, release(pause, bench.now + 5, "no", "override.reject"))
    assert bench.session.blocked_since is None


@pytest.mark.parametrize(
    ("error", "outcome"),
    [
        ("RemoteDisconnected: Remote end closed connection without response", "unknown"),
        ("BrokenPipeError: [Errno 32] Broken pipe", "unknown"),
        ("JSONDecodeError: Expecting value", "unknown"),
        ("TimeoutError: refund for INV-503 timed out", "unknown"),
        ("502: invalid gateway reply", "unknown"),
        ("503 Service Unavailable", "failed"),
        ("ValueError: amount must be positive", "failed"),
    ],
)
def test_a_write_whose_answer_was_lost_is_not_free_to_run_again(error, outcome):
    assert outcome_of(error, tool_content("pay", {}, None, error).error_class, 3) == outcome


def test_writes_too_large_for_a_signature_are_still_told_apart():
    first, again, second = (idempotency_key("s", "load", {"rows": [[n]] * 200_000}, []) for n in (1, 1, 2))
    assert first == again != second
