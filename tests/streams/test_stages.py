"""On Kafka, work that is redone after a crash comes in other batches than it did the first time."""

from tests.core.bench import Bench, compile_policy
from tripcoil.detectors.step import Kind
from tripcoil.streams.stage import Outbox
from tripcoil.streams.stages.fleet import FleetStage
from tripcoil.streams.stages.sessions import SessionStage
from tripcoil.streams.state_cache import StateCache


def test_a_moved_sessions_spend_is_taken_back_however_its_steps_are_batched():
    compiled, bench, out = compile_policy("{}"), Bench(), Outbox()
    spent, moved = bench.step(Kind.MODEL, "m", cost_usd=1.0, tenant="acme"), bench.step(Kind.MOVED, "real")
    for batch in [spent], [spent, moved]:
        sessions = StateCache(SessionStage(compiled, None), {}.get)
        for step in batch:
            sessions.apply(step.session, step, out)
        sessions.finish(out)
    spend = None
    for _, key, usage in out.forwards:
        spend = FleetStage(compiled).apply(key, spend, usage, Outbox())
    assert spend.cost_usd == 0
