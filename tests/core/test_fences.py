from tests.core.bench import Bench
from tripcoil.detectors.session.fences import set_apart


def test_another_tenant_is_judged_apart_unless_it_is_named_within_the_same_trace():
    bench = Bench()
    bench.model(tenant="acme")
    step = bench.tool_step(tenant="our-org")
    assert set_apart(bench.session, step) is None
    step.trace_id = "another"
    assert set_apart(bench.session, step).session == "s~our-org"
