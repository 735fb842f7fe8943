"""Takes out each override of Faust in turn, and shows what then goes wrong. With none taken out, nothing does."""

import asyncio
import inspect
import itertools
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import pytest
from faust.types import TP
from mode.threads import ServiceThread

from tests.kafka import workload
from tests.kafka.conftest import until
from tests.support import kafka
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.step import Step
from tripcoil.streams.history import SessionUpdate
from tripcoil.streams.kafka import faust_overrides
from tripcoil.streams.kafka.faust_overrides import App, Consumer, Table
from tripcoil.streams.kafka.host import KafkaHost
from tripcoil.streams.kafka.store import Store
from tripcoil.streams.stages import stages

pytestmark = pytest.mark.slow

STALLS = "no assignment or recovery"
SYMPTOMS = {
    "App.BootStrategy": "it starts a producer of its own",
    "App.FlowControlQueue": "a queue was emptied",
    "App.on_first_start": "it made a folder",
    "Consumer._new_consumer_thread": "it has a thread",
    "Consumer._drain_messages": "has no attribute 'getmany'",
    "Consumer.assignment": STALLS,
    "Consumer.earliest_offsets": "has no attribute 'earliest_offsets'",
    "Consumer.highwaters": "has no attribute 'highwaters'",
    "Consumer.on_partitions_assigned": "rebalance again generation id",
    "Consumer.on_partitions_revoked": "Missing sensor state for rebalance",
    "Consumer.pause_partitions": "a paused partition is still fetched",
    "Consumer.perform_seek": "has no attribute 'seek_to_committed'",
    "Consumer.resume_partitions": STALLS,
    "Consumer.seek_wait": "has no attribute 'seek_wait'",
    "Consumer.subscribe": "has no attribute 'subscribe'",
    "Consumer.verify_all_partitions_active": "has no attribute 'verify_event_path'",
    "Table.on_changelog_event": "a state was lost",
    "Table.persisted_offset": "a rebalance read the states again",
}
turns = itertools.count()


@asynccontextmanager
async def processing(topics):
    """A host, and a function that plays one session's next turn and returns the model calls that it then has."""
    seen = {}

    def observe(out):
        for update in (each for each in out.history if type(each) is SessionUpdate):
            seen.update((step.span_id, update) for step in msgspec.msgpack.decode(update.steps, type=list[Step]))

    async def play():
        out = workload.outbox(workload.request([1], next(turns)))
        await host.publish(out)
        return (await until(lambda: seen.get(out.forwards[0][2].span_id))).summary.counts.model_calls

    host = KafkaHost(topics.connection, stages(CompiledPolicy(), None), observers=[observe])
    await host.start()
    try:
        yield host, play
    finally:
        await host.stop()


@pytest.fixture(scope="module")
def topics():
    """With a state to restore."""

    async def begin():
        async with processing(topics) as (_, play):
            await play()
            await asyncio.to_thread(topics.wait_until_judged)

    topics = kafka.namespace(partitions=1)
    asyncio.run(begin())
    return topics


async def restore_judge_and_rebalance(topics, restored):
    app = App(topics.connection, None)
    assert not app.boot_strategy.kafka_producer(), "it starts a producer of its own"
    assert not isinstance(app.consumer._thread, ServiceThread), "it has a thread"
    (queue := app.FlowControlQueue(16, clear_on_resume=True)).put_nowait("a fetch")
    app.flow_control.resume()
    app.flow_control.clear()
    assert queue.qsize(), "a queue was emptied"

    async with processing(topics) as (host, play):
        await until(host.ready)
        app, sessions = host._processor.app, TP(topics.connection.topic("sessions"), 0)
        assert not any(Path().iterdir()), "it made a folder"  # noqa: ASYNC240
        assert host.load().keys["sessions"], "a state was lost"
        await app.consumer.verify_all_partitions_active()
        app.consumer.pause_partitions([sessions])
        assert sessions in app.kafka.paused(), "a paused partition is still fetched"
        app.consumer.resume_partitions([sessions])

        calls, generation = await play(), app.consumer_generation_id
        restored.clear()
        app.kafka._coordinator.request_rejoin()
        await until(lambda: app.consumer_generation_id > generation + 1 and host.ready())
        assert await play() == calls + 1
        assert b"session-1" not in restored, "a rebalance read the states again"


def test_every_override_is_listed():
    assert SYMPTOMS.keys() == {
        f"{kind.__name__}.{name}"
        for kind in (App, Consumer, Table)
        for name, value in vars(kind).items()
        if hasattr(kind.__base__, name) and name[:2] != "__" and (inspect.isfunction(value) or inspect.isclass(value))
    }


@pytest.mark.parametrize("override", [None, *SYMPTOMS])
async def test_without(override, topics, monkeypatch, caplog, tmp_path):
    restored, restore = [], Store.restore

    def counted(store, records, offset):
        restored.extend(record.key for record in records)
        restore(store, records, offset)

    monkeypatch.setattr(Store, "restore", counted)
    monkeypatch.chdir(tmp_path)
    if override is None:
        await restore_judge_and_rebalance(topics, restored)
        assert "has no attribute" not in caplog.text
        return
    monkeypatch.delattr(f"{faust_overrides.__name__}.{override}")
    if SYMPTOMS[override] == STALLS:
        monkeypatch.setattr(faust_overrides, "STALLED_AFTER", 1)
    running = asyncio.create_task(restore_judge_and_rebalance(topics, restored))
    await until(lambda: running.done() or SYMPTOMS[override] in caplog.text)
    running.cancel()
    (outcome,) = await asyncio.gather(running, return_exceptions=True)
    assert SYMPTOMS[override] in f"{caplog.text} {outcome}"
