"""One partition's states, against a log that is only a list."""

from unittest import mock

import msgspec
import pytest
from aiokafka import ConsumerRecord
from hypothesis import given
from hypothesis import strategies as st

from tests.kafka import workload
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.streams.host import OUTAGE
from tripcoil.streams.kafka import fair_queue
from tripcoil.streams.kafka.faust_worker import Fetched
from tripcoil.streams.kafka.formats import CHECKPOINT_KEY, OutgoingRecord, RecordBatch
from tripcoil.streams.kafka.poll_cycle import PollCycle
from tripcoil.streams.kafka.task import PartitionTask
from tripcoil.streams.stage import LINKER, SESSIONS, Outbox
from tripcoil.streams.stages import SessionStage

NOW = 10_000.0
DELETE, BREAK = 0, -1


class Trail(msgspec.Struct):
    numbers: list[int] = []
    gap_ended: float = 0.0


class Appending:
    """Unlike a real stage, it would show a record that came twice. A state is due at its last number."""

    name, state_type, record_type = SESSIONS, Trail, int

    def apply(self, key, state, record, out):
        if record == BREAK:
            raise ZeroDivisionError
        state = state or Trail()
        state.numbers.append(record)
        return None if record == DELETE else state

    def finish(self, key, state, out):
        pass

    def due(self, state):
        return state.numbers[-1]

    def wake(self, key, state, now, out):
        out.forwards.append(key)

    def after_gap(self, state, ended):
        state.gap_ended = ended


def records(messages, first=0):
    return [
        ConsumerRecord(m.topic, 0, offset, 0, 0, m.key, m.value, None, 0, len(m.value or b""), m.headers)
        for offset, m in enumerate(messages, first)
    ]


def batch(*items, time=1.0, linked=()):
    return OutgoingRecord(SESSIONS, msgspec.msgpack.encode(RecordBatch(time, list(items), list(linked))))


def feed(task, *messages):
    return task.apply(records(messages, task.offset), NOW, Outbox())


def states(task):
    task.snapshot()
    return {key: msgspec.msgpack.decode(state, type=Trail) for key, state in task.stored.items()}


def woken(task, partitions=1):
    out = Outbox()
    if now := task.clock.new_second(partitions):
        task.wake(now, out)
    return out.forwards


def compacted(changelog):
    last = {record.key: record for record in changelog}
    return sorted(last.values(), key=lambda record: record.offset)


@given(
    st.lists(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 5)), max_size=4), min_size=1, max_size=12),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 4), st.booleans()), max_size=8),
)
def test_each_record_is_applied_once_wherever_a_checkpoint_is_cut_short(batches, lives):
    log, changelog = records([batch(*items) for items in batches]), []
    for reads, writes, compacts in [*lives, (len(log), 0, False)]:
        task = PartitionTask(Appending(), 0)
        assert task.restore(compacted(records(changelog)) if compacts else records(changelog)) == []
        task.apply(log[task.offset :][:reads], NOW, Outbox())
        changed, checkpoint = task.snapshot()
        changelog += [*changed, checkpoint][:writes]
    undisturbed = PartitionTask(Appending(), 0)
    undisturbed.apply(log, NOW, Outbox())
    assert states(task) == states(undisturbed)


@given(
    st.lists(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 5)), max_size=6), min_size=1, max_size=12),
    st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9), st.integers(0, 4), st.booleans(), st.booleans())),
)
def test_keys_that_overtake_each_other_keep_their_own_order_and_count_once(batches, lives):
    log, changelog, tasks = records([batch(*items) for items in batches]), [], {}
    with mock.patch.object(fair_queue, "BUSY", 3):
        for reads, steps, writes, compacts, owner in [*lives[:8], (len(log), 999, 0, False, False)]:
            task = tasks.pop(owner, None) or PartitionTask(Appending(), 0)
            unseen = compacted(records(changelog)) if compacts else records(changelog)
            if unseen := [record for record in unseen if record.offset > task.restored_to]:
                assert task.restore(unseen) == []
            task.enqueue(log[task.resume(NOW) :][:reads], NOW)
            task.apply_queued(steps, Outbox())
            changed, checkpoint = task.snapshot()
            changelog += [*changed, checkpoint][:writes]
            if writes > len(changed):  # it lives on, and may get the partition back
                tasks[owner], task.restored_to = task, len(changelog) - 1
    undisturbed = PartitionTask(Appending(), 0)
    undisturbed.apply(log, NOW, Outbox())
    assert states(task) == states(undisturbed)


def test_a_key_whose_steps_wait_in_the_queue_is_not_silent():
    task = PartitionTask(Appending(), 0)
    feed(task, batch(("waiting", 3), ("silent", 3)))
    task.enqueue(records([batch(("waiting", 20)), batch(time=9), batch(time=9, linked=[0])], task.read), NOW)
    assert woken(task) == ["silent"]


def test_a_kept_shard_takes_what_another_processor_did_meanwhile():
    kept, other = PartitionTask(Appending(), 0), PartitionTask(Appending(), 0)
    feed(kept, batch(("a", 1), ("b", 1)))
    changed, checkpoint = kept.snapshot()
    changelog = [*changed, checkpoint]
    other.restore(records(changelog))
    feed(other, batch(("a", 2), ("b", DELETE)))
    changed, checkpoint = other.snapshot()

    kept.restore(records([*changelog, *changed, checkpoint, *changelog]))  # the old ones land again, late
    feed(kept, batch(("a", 3)))
    assert states(kept) == {"a": Trail([1, 2, 3])}


def test_only_a_break_in_the_log_is_an_outage_and_it_is_remembered():
    task = PartitionTask(Appending(), 0)
    feed(task, batch(("a", 1), time=100), batch(time=100 + OUTAGE), batch(("a", 2), time=100 + 2 * OUTAGE))
    assert states(task)["a"].gap_ended == 0

    task = PartitionTask(Appending(), 0)
    feed(task, batch(("a", 1), time=100), batch(time=500))
    changed, checkpoint = task.snapshot()
    assert checkpoint.key == CHECKPOINT_KEY
    successor = PartitionTask(Appending(), 0)
    successor.restore(records([*changed, checkpoint]))
    feed(successor, batch(("a", 2), time=501))
    assert states(successor)["a"].gap_ended == 500


@pytest.mark.parametrize(("received", "draws_a_block"), [(101, True), (500, False)])
def test_an_outage_clears_evidence_only_for_steps_that_came_after_it(received, draws_a_block):
    def steps(turn, at):
        return [(step.session, step) for step in workload.steps(workload.request([3], turn), at)]

    task, out = PartitionTask(SessionStage(CompiledPolicy(), None), 0), Outbox()
    log = [batch(*steps(0, 100), *steps(1, 101), time=101), batch(time=500), batch(*steps(2, received), time=500)]
    task.apply(records(log), NOW, out)
    assert any(command.action.halts for command in out.commands) == draws_a_block


def test_timers_wait_for_every_linker_partition():
    task = PartitionTask(Appending(), 0)
    feed(task, batch(("soon", 3), ("moved", 3), ("later", 8)), batch(time=9), batch(time=9, linked=[0]))
    assert woken(task, partitions=2) == []
    feed(task, batch(("moved", 7)), batch(time=5, linked=[1]))
    assert woken(task, partitions=2) == ["soon"]
    feed(task, batch(time=9, linked=[1]))
    assert woken(task, partitions=2) == ["moved", "later"]
    assert states(task) == {}


def test_a_linker_that_never_catches_up_still_lets_timers_run_up_to_what_it_has_passed_on():
    (stage := Appending()).name = LINKER
    task, vouched = PartitionTask(stage, 0), []
    task.enqueue(records([batch(("first", 99))]), NOW)
    for second in range(1, 6):
        log = records([batch(time=second), batch((f"trace {second}", 99))], task.read)
        this_round = PollCycle([task], 1)
        with mock.patch.object(PollCycle, "_share", return_value=1):
            this_round.work(task, Fetched(log, log[-1].offset + 1))
        assert task.queue.steps
        vouched += [msgspec.msgpack.decode(watermark.value, type=RecordBatch).time for watermark in this_round.finish()]
    assert vouched == [1, 2, 3, 4]


def test_a_collector_with_a_fast_clock_fires_no_timer():
    task = PartitionTask(Appending(), 0)
    feed(task, batch(("a", int(NOW) + 60)), batch(time=NOW + 7200), batch(time=NOW + 7200, linked=[0]))
    assert woken(task) == []


@pytest.mark.parametrize("queued", [False, True])
def test_an_item_that_breaks_its_stage_is_set_aside_alone(queued):
    task, log = PartitionTask(Appending(), 0), records([batch(("a", 1), ("a", BREAK), ("a", 2))])
    (reject,) = task.enqueue(log, NOW) + task.apply_queued(9, Outbox()) if queued else task.apply(log, NOW, Outbox())
    assert b"ZeroDivisionError" in dict(reject.headers)["reason"]
    assert states(task) == {"a": Trail([1, 2])}


@given(st.binary(max_size=40) | st.binary(max_size=20).map(b"\x93\x01".__add__))
def test_any_bytes_are_applied_or_set_aside(value):
    task = PartitionTask(Appending(), 0)
    feed(task, OutgoingRecord(SESSIONS, value), batch(("kept", 1)))
    assert len(task.restore(records([OutgoingRecord(SESSIONS, value, b"key")]))) == 1
    assert states(task)["kept"] == Trail([1])
