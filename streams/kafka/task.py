"""The states of one stage on one partition, and how far into the input and the changelog they reach.

A state may be ahead of the checkpoint, after a crash or because its key overtook a busier one. Each names the offset
that it reflects, and skips the records that it has had.
"""

import logging
import sqlite3
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
from aiokafka import ConsumerRecord

from tripcoil.kafka_connection import MAX_BACKLOG
from tripcoil.streams.kafka.clock import LogClock
from tripcoil.streams.kafka.errors import NewerFormat
from tripcoil.streams.kafka.fair_queue import FairQueue
from tripcoil.streams.kafka.formats import (
    AS_OF_HEADER,
    CHECKPOINT_KEY,
    HEADERS,
    MAX_VALUE,
    Checkpoint,
    OutgoingRecord,
    RecordBatch,
    check_format,
    header,
    place_of,
)
from tripcoil.streams.kafka.overload import BacklogMonitor
from tripcoil.streams.kafka.produce_batch import set_aside, set_aside_value
from tripcoil.streams.kafka.temp_store import States, StoredState
from tripcoil.streams.kafka.topics import changelog_of
from tripcoil.streams.stage import Outbox, Stage
from tripcoil.streams.state_cache import StateCache

WOKEN_AT_ONCE = 2000
log = logging.getLogger(__name__)


class PartitionTask:
    def __init__(self, stage: Stage[Any], partition: int, max_backlog: int = MAX_BACKLOG) -> None:
        self.stage = stage
        self.partition = partition
        self.read = 0  # the offset of the next input record
        self.end = 0  # of the input, as last heard
        self.checkpointed = 0  # `offset` at the last checkpoint
        self.restored_to = -1  # in the changelog
        self.unsaved = False  # whether anything has happened since the last snapshot
        self.applied: Counter[str] = Counter()  # items by key, since the last snapshot
        self.clock = LogClock()
        self.stored = States()
        self.cache = StateCache(stage, self.stored.get)
        self.queue = FairQueue()
        self.backlog = BacklogMonitor(max_backlog, 0.0, 0)
        self._max_backlog = max_backlog
        self._topic = ""
        self._unwritten: dict[str, StoredState] = {}
        self._reached: dict[str, int] = {}  # by keys that have gone ahead of `offset` since they were last stored
        self._furthest = 0  # no state is ahead of this offset, as long as the input is not read again
        self._read_by: deque[tuple[float, int]] = deque()  # `read` at each time that `offset` has not yet reached
        self._decode_batch = msgspec.msgpack.Decoder(RecordBatch[tuple[str, stage.record_type]]).decode  # type: ignore[name-defined]
        self._decode_items = msgspec.msgpack.Decoder(list[stage.record_type]).decode  # type: ignore[name-defined]
        self._decode_state = msgspec.msgpack.Decoder(stage.state_type).decode

    @property
    def offset(self) -> int:
        """Every record before it has been applied."""
        oldest = self.queue.oldest_offset()
        return self.read if oldest is None else oldest

    @property
    def full(self) -> bool:
        return self.queue.steps > 3 * self._max_backlog

    def resume(self, now: float) -> int:
        """Returns where the input goes on from."""
        self.backlog = BacklogMonitor(self._max_backlog, now, self.queue.steps)
        return self.read

    def apply(self, records: Sequence[ConsumerRecord], now: float, out: Outbox) -> list[OutgoingRecord]:
        """Only while the queue is empty. This and the methods like it return what must be set aside."""
        rejects: list[OutgoingRecord] = []
        for record, batch in self._unpack(records, now, rejects):
            if error := self._apply(batch.items, out):
                rejects.append(set_aside(record, error))
        self.cache.finish(out)
        return rejects

    def enqueue(self, records: Sequence[ConsumerRecord], now: float) -> list[OutgoingRecord]:
        rejects: list[OutgoingRecord] = []
        for record, batch in self._unpack(records, now, rejects):
            self.queue.add(record.offset, batch.items)
            self.backlog.queued(batch.items)
        return rejects

    def apply_queued(self, steps: int, out: Outbox) -> list[OutgoingRecord]:
        rejects = []
        for offset, key, items in self.queue.take(steps):
            self.unsaved, self._reached[key] = True, offset + 1
            if error := self._apply(((key, item) for item in self._decode_items(items)), out):
                rejects.append(set_aside_value(place_of(self._topic, self.partition, offset), items, error))
        self.cache.finish(out)
        self.backlog.judged(self.queue)
        return rejects

    def wake(self, now: float, out: Outbox) -> None:
        """Only once the input has been read to its end. A key whose steps wait in the queue is not silent."""
        self._settle()
        self.cache.gap_ended = self.clock.gap[1]
        for key in list(islice((key for key in self.stored.due(now) if key not in self.queue), WOKEN_AT_ONCE)):
            self.unsaved, self._reached[key] = True, self.read
            try:
                self.cache.wake(key, now, out)
            except sqlite3.Error:
                raise
            except Exception:
                log.exception("a timer of the %s stage failed", self.stage.name)
        self.cache.finish(out)

    def applied_until(self, now: float) -> float | None:
        """The input has been read up to `now`. Gives the time up to which it is applied, if that has moved."""
        self._read_by.append((now, self.read))
        offset, until = self.offset, None
        while self._read_by and self._read_by[0][1] <= offset:
            until, _ = self._read_by.popleft()
        return until

    def snapshot(self) -> tuple[list[OutgoingRecord], OutgoingRecord]:
        """The states that changed, and the checkpoint to write once Kafka has them."""
        self._settle()
        topic, offset, states = changelog_of(self.stage.name), self.offset, []
        for key, as_of, _, state in self._unwritten.values():
            if state and len(state) > MAX_VALUE:
                log.error("the %s state of %r has %d bytes, too many to save", self.stage.name, key, len(state))
                continue
            headers = [*HEADERS, (AS_OF_HEADER, b"%d" % max(offset, as_of))]
            states.append(OutgoingRecord(topic, state, key.encode(), self.partition, headers))
        self._unwritten.clear()
        self.applied.clear()
        self.unsaved = False
        self.stored.drop_deleted(offset)
        checkpoint = msgspec.msgpack.encode(Checkpoint(offset, self.clock.latest, self.clock.gap))
        return states, OutgoingRecord(topic, checkpoint, CHECKPOINT_KEY, self.partition)

    def restore(self, records: Sequence[ConsumerRecord]) -> list[OutgoingRecord]:
        """Takes what is newer than its own, so a task that was kept through a rebalance need not start again."""
        self._settle()
        self.cache.forget()
        if self.queue.steps:  # another processor may have judged some of them
            self._furthest, self.read, self.queue = max(self._furthest, self.read), self.offset, FairQueue()
        rejects = []
        for record in records:
            check_format(record)
            try:
                self._restore(record)
            except ValueError as error:  # msgspec's errors too
                rejects.append(set_aside(record, error))
            self.restored_to = max(self.restored_to, record.offset)
        return rejects

    def _unpack(
        self, records: Sequence[ConsumerRecord], now: float, rejects: list[OutgoingRecord]
    ) -> Iterator[tuple[ConsumerRecord, RecordBatch[tuple[str, Any]]]]:
        """The new records, each with the items that their states have not had."""
        for record in records:
            if record.offset < self.read:
                continue
            self.unsaved, self.read, self._topic = True, record.offset + 1, record.topic
            try:
                check_format(record)
                batch = self._decode_batch(record.value or b"")
            except (ValueError, RecursionError, NewerFormat) as error:
                rejects.append(set_aside(record, error))
                continue
            batch.time = min(batch.time, now)  # or one collector with a fast clock would fire every timer
            self.clock.follow(batch)
            if record.offset < self._furthest:
                batch.items = [(key, item) for key, item in batch.items if record.offset >= self.stored.row(key).as_of]
            yield record, batch

    def _apply(self, items: Iterable[tuple[str, Any]], out: Outbox) -> Exception | None:
        failure = None
        cache, applied, (began, ended) = self.cache, self.applied, self.clock.gap
        for key, item in items:
            applied[key] += 1
            if ended:  # a step from before an outage may leave a backlog after it
                cache.gap_ended = ended if getattr(item, "received", ended) > began else 0.0
            try:
                cache.apply(key, item, out)
            except sqlite3.Error:  # the disk's fault, not the item's
                raise
            except Exception as error:  # one item must not take the rest of its batch down with it
                log.exception("the %s stage could not take a record", self.stage.name)
                failure = error
        return failure

    def _restore(self, record: ConsumerRecord) -> None:
        if record.key == CHECKPOINT_KEY:
            checkpoint = msgspec.msgpack.decode(record.value or b"", type=Checkpoint)
            if checkpoint.offset > self.read:
                self.read = self.checkpointed = checkpoint.offset
                self.clock.latest, self.clock.gap = checkpoint.clock, checkpoint.gap
                self.stored.drop_deleted(self.read)
            return
        key, as_of = (record.key or b"").decode(), int(header(record, AS_OF_HEADER)[:18])
        if as_of > self.read and as_of >= self.stored.row(key).as_of:
            due = None if record.value is None else self.stage.due(self._decode_state(record.value))
            self.stored.put(StoredState(key, as_of, due, record.value), self.read)
            self._furthest = max(self._furthest, as_of)
            self._unwritten.pop(key, None)

    def _settle(self) -> None:
        offset = self.offset
        for key, state, due in self.cache.changes():
            stored = StoredState(key, max(offset, self._reached.get(key, 0)), due if state else None, state)
            if self.stored.put(stored, offset):
                self._unwritten[key] = stored
        self._reached.clear()
