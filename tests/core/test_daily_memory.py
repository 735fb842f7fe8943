import pytest

from tests.core.bench import Bench
from tripcoil.detectors.fleet.daily import DAY, REMEMBERED_FOR, DailySpend, DailyUsage, add_usage
from tripcoil.detectors.step import Kind


@pytest.mark.parametrize(("idle_sessions", "remembered"), [(10, int(REMEMBERED_FOR)), (400, 400)])
def test_a_payer_knows_repeats_until_their_session_expires_and_then_forgets_it(idle_sessions, remembered):
    bench, spend, sent = Bench(rest=f"retention: {{idle_sessions: {idle_sessions}s}}"), DailySpend(), []
    for session in range(2000):  # one a second
        step = bench.step(Kind.MODEL, tenant="t")
        sent.append(DailyUsage("tenant", session, int(step.received // DAY), (10.0, 0.0), (0.0, 0.0), step))
        for usage in (sent[-1], sent[max(session - remembered, 0)]):
            add_usage(spend, usage, bench.compiled)
    assert spend.tokens == 10 * len(sent)
    assert len(spend.sessions) < 4 * remembered
