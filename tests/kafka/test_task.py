"""One partition's states, against a log that is only a list."""

import asyncio
import time
from contextlib import nullcontext, suppress
from unittest import mock

import msgspec
import pytest
from aiokafka import ConsumerRecord
from hypothesis import given
from hypothesis import strategies as st

from tests.kafka import workload
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.host import OUTAGE
from tripcoil.streams.kafka import task as tasks
from tripcoil.streams.kafka.formats import OutgoingRecord, RecordBatch, encode
from tripcoil.streams.kafka.lag import LinkerProgress
from tripcoil.streams.kafka.store import CHECKPOINT_KEY, Checkpoint, Store
from tripcoil.streams.kafka.topics import CHANGELOGS, SET_ASIDE, TOPICS
from tripcoil.streams.stage import SESSIONS, Stage
from tripcoil.streams.stages.sessions import SessionStage

DELETE, BREAK = 0, -1
ONE_EACH = dict.fromkeys(TOPICS, 1)


class Number(msgspec.Struct):
    number: int
    linked: bool = False


class Trail(msgspec.Struct):
    numbers: list[int] = []
    gap_ended: float = 0.0


class Appending(Stage):
    """Unlike a real stage, it would show a record that came twice. A state is due at its last number."""

    name, state_type, record_type = SESSIONS, Trail, Number

    def apply(self, key, state, record, out):
        if record.number == BREAK:
            raise ZeroDivisionError
        state = state or Trail()
        state.numbers.append(record.number)
        return None if record.number == DELETE else state

    def due(self, state):
        return state.numbers[-1]

    def after_gap(self, state, ended):
        state.gap_ended = ended


class Transactions:
    """Stands for a producer. `log` gets only what is committed."""

    def __init__(self, log):
        self.log, self.fails = log, None  # "before" or "after" the commit takes effect

    async def begin_transaction(self):
        self.pending = []

    async def write(self, written):
        self.pending += written
        return {(each.topic, 0): sum(r.topic == each.topic for r in self.log + self.pending) - 1 for each in written}

    async def send_offsets_to_transaction(self, offsets, group):
        pass

    async def commit_transaction(self):
        self.log += self.pending if self.fails != "before" else []
        if self.fails:
            raise ConnectionError


class Partition:
    """A task for one stage, whose store has caught up with the log."""

    def __init__(self, log=None, stage=None, store=None, compacts=False):
        self.log = [] if log is None else log
        self.store = store or Store(stage or Appending(), 0)
        changelog = records(self.on(CHANGELOGS[self.store.stage.name]))
        latest = sorted({record.key: record for record in changelog}.values(), key=lambda record: record.offset)
        self.store.restore(latest if compacts else changelog, len(changelog) - 1)
        with mock.patch.object(tasks, "Producer", return_value=Transactions(self.log)):
            self.task = tasks.Task(KafkaConnection(servers=(), topic_prefix=""), ONE_EACH, [self.store])
        (self.stage,) = self.task.stages.values()

    def on(self, topic):
        return [record for record in self.log if record.topic == topic]

    def feed(self, *messages, first=None):
        for record in records(messages, self.stage.checkpoint.offset if first is None else first):
            self.stage.apply(record)
        return self

    def commit(self):
        """Returns the states. It needs no event loop, since nothing here makes it wait."""
        with mock.patch.object(asyncio, "timeout", lambda _: nullcontext()), suppress(StopIteration):
            self.task.commit().send(None)
        return {
            key: msgspec.msgpack.decode(state, type=self.store.stage.state_type) for key, state in self.store.states()
        }


def records(messages, first=0):
    return [
        ConsumerRecord(m.topic, 0, offset, 0, 0, m.key, m.value, None, 0, len(m.value or b""), m.headers)
        for offset, m in enumerate(messages, first)
    ]


def batch(*items, time=1.0, linked=()):
    items = [(key, Number(item, bool(linked)) if isinstance(item, int) else item) for key, item in items]
    return OutgoingRecord(SESSIONS, encode(RecordBatch(time, items, list(linked))))


BATCHES = st.lists(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 5)), max_size=4), min_size=1, max_size=12)


@given(BATCHES, st.lists(st.tuples(st.integers(0, 12), st.sampled_from([None, "before", "after"]), st.integers(0, 2))))
def test_each_record_is_applied_once_whoever_takes_over_and_wherever_a_commit_fails(batches, lives):
    inputs, log, stores = [batch(*items) for items in batches], [], {}
    for reads, fails, owner in [*lives[:8], (len(inputs), None, 0)]:
        partition = Partition(log, store=stores.get(owner), compacts=owner == 2).feed(*inputs[:reads], first=0)
        stores[owner], partition.task.producer.fails = partition.store, fails
        with suppress(ConnectionError):
            states = partition.commit()
    assert states == Partition().feed(*inputs).commit()


def test_a_state_of_format_1_that_is_ahead_of_its_checkpoint_skips_what_it_has_had_across_restarts():
    def old(key, value, as_of):
        return OutgoingRecord("sessions-changelog", value and encode(value), key, headers=[("as-of", b"%d" % as_of)])

    inputs = [batch(("a", 1), ("b", 1), ("c", 1)), batch(("a", 2), ("b", 2), ("c", DELETE)), batch(("a", 3))]
    log = [old(CHECKPOINT_KEY, Checkpoint(0), 0), old(b"a", Trail([1, 2]), 2), old(b"c", None, 2)]
    assert Partition(log).feed(inputs[0]).commit() == {"a": Trail([1, 2]), "b": Trail([1])}
    assert Partition(log, compacts=True).feed(*inputs[1:]).commit() == {"a": Trail([1, 2, 3]), "b": Trail([1, 2])}


def test_only_a_break_in_the_log_is_an_outage_and_it_is_remembered():
    steady = batch(("a", 1), time=100), batch(time=100 + OUTAGE), batch(("a", 2), time=100 + 2 * OUTAGE)
    assert Partition().feed(*steady).commit()["a"].gap_ended == 0

    (first := Partition()).feed(batch(("a", 1), time=100), batch(time=500)).commit()
    assert Partition(first.log).feed(batch(("a", 2), time=501)).commit()["a"].gap_ended == 500


@pytest.mark.parametrize(("received", "draws_a_block"), [(101, True), (500, False)])
def test_an_outage_clears_evidence_only_for_steps_that_came_after_it(received, draws_a_block):
    def steps(turn, at):
        return [(step.session, step) for step in workload.steps(workload.request([3], turn), at)]

    log = [batch(*steps(0, 100), *steps(1, 101), time=101), batch(time=500), batch(*steps(2, received), time=500)]
    partition = Partition(stage=SessionStage(CompiledPolicy(), None)).feed(*log)
    assert any(command.action.halts for command in partition.stage.out.commands) == draws_a_block


def left_after_timers(partition, now, linked_until, measured_at=0.0):
    for second in (now - 1, now):
        partition.feed(batch(time=second)).task.run_timers(LinkerProgress(measured_at, linked_until))
    return sorted(partition.commit())


def test_a_stalled_linker_partition_holds_only_the_timers_of_the_sessions_that_use_it():
    (first := Partition()).feed(batch(("direct", 3)), batch(("by 0", 3), linked=[0]), batch(("by 1", 3), linked=[1]))
    first.commit()
    successor = Partition(first.log)
    assert left_after_timers(successor, 9, {0: 9, 1: 2}) == ["by 1"]
    assert left_after_timers(successor, 11, {0: 11, 1: 11}) == []


def test_what_a_linker_has_just_passed_on_is_waited_for_until_the_log_gets_there():
    (partition := Partition()).feed(batch(("a", 3), linked=[1])).commit()
    assert left_after_timers(partition, 9, {1: 12}, measured_at=12) == ["a"]
    assert left_after_timers(partition, 13, {1: 12}, measured_at=12) == []


def test_a_collector_with_a_fast_clock_fires_no_timer():
    (partition := Partition()).feed(batch(("a", int(time.time()) + 3600))).commit()
    assert left_after_timers(partition, time.time() + 7200, {}) == ["a"]


def test_an_item_that_breaks_its_stage_is_set_aside_alone():
    partition = Partition().feed(batch(("a", 1), ("a", BREAK), ("a", 2)))
    assert partition.commit() == {"a": Trail([1, 2])}
    (reject,) = partition.on(SET_ASIDE)
    assert b"ZeroDivisionError" in dict(reject.headers)["reason"]


@given(st.binary(max_size=40) | st.binary(max_size=20).map(b"\x93\x01".__add__))
def test_any_bytes_are_applied_or_set_aside(value):
    partition = Partition([OutgoingRecord("sessions-changelog", value, b"key")])
    assert partition.feed(OutgoingRecord(SESSIONS, value), batch(("kept", 1))).commit()["kept"] == Trail([1])
    assert partition.on(SET_ASIDE)
