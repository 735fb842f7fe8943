"""Judges one partition of the stages' topics, and commits the result in one Kafka transaction."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice, product
from typing import Any

import msgspec
from aiokafka import ConsumerRecord, TopicPartition
from msgspec.structs import replace

from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.host import OUTAGE
from tripcoil.streams.kafka.errors import NewerFormat
from tripcoil.streams.kafka.formats import ProduceBatch, RecordBatch, check_format, set_aside
from tripcoil.streams.kafka.lag import LinkerProgress
from tripcoil.streams.kafka.store import Row, Store
from tripcoil.streams.kafka.topics import CHANGELOGS
from tripcoil.streams.kafka.writer import Producer
from tripcoil.streams.stage import LINKER, SESSIONS, ErasureRecord, Observer, Outbox
from tripcoil.streams.state_cache import StateCache

WOKEN_AT_ONCE = 2000
TRANSACTION_TIMEOUT_MS = 15_000  # readers wait this long for a dead processor's transaction, if it has no successor
log = logging.getLogger(__name__)


class StageTask:
    """One stage's work on one partition. Nothing reaches the store until Kafka has committed it."""

    def __init__(self, store: Store) -> None:
        self.store, self.name = store, store.stage.name
        self.checkpoint = replace(store.checkpoint)
        self.watermark = 0.0  # the time of the last one
        self.out = Outbox()
        self.cache = StateCache(store.stage, lambda key: store.row(key).state)
        self._linkers: dict[str, int] = {}
        self._decode = msgspec.msgpack.Decoder(RecordBatch[tuple[str, store.stage.record_type]]).decode  # type: ignore[name-defined]

    def apply(self, record: ConsumerRecord) -> None:
        if record.offset < self.checkpoint.offset:  # the group's offset may have expired, or have been set back
            return
        self.checkpoint.offset = record.offset + 1
        try:
            check_format(record)
            batch = self._decode(record.value or b"")
        except (ValueError, RecursionError, NewerFormat) as error:
            self.store.rejects.append(set_aside(record, error))
            return
        self._follow_time(batch)
        (began, ended), failure = self.checkpoint.gap, None
        for key, item in batch.items:
            if record.offset < self.store.furthest and record.offset < self.store.row(key).as_of:
                continue
            if batch.linked and getattr(item, "linked", False):
                self._linkers[key] = batch.linked[0]
            if ended:  # a step from before an outage may leave a backlog after it
                self.cache.gap_ended = ended if getattr(item, "received", ended) > began else 0.0
            if type(item) is ErasureRecord:
                failure = self._guarded(self.cache.apply_to_all, self.store.states(), item) or failure
            else:
                failure = self._guarded(self.cache.apply, key, item) or failure
        if failure:
            self.store.rejects.append(set_aside(record, failure))

    def wake(self, now: float, linked_until: Mapping[int, float]) -> None:
        """A session is not silent while its steps may be waiting in the linker partition that it uses."""
        self.cache.gap_ended = self.checkpoint.gap[1]

        def time_of(key: str, linker: int | None) -> float:
            linker = self.store.partition if self.name == LINKER else self._linkers.get(key, linker)
            return now if linker is None else min(now, linked_until.get(linker, 0.0))

        due = ((key, at) for key, due, linker in self.store.due(now) if due <= (at := time_of(key, linker)))
        for key, at in list(islice(due, WOKEN_AT_ONCE)):
            self._guarded(self.cache.wake, key, at)

    def finish(self, batch: ProduceBatch) -> tuple[Outbox, dict[str, Row]]:
        """Adds its output to the batch. Returns that output, and the states that differ from the store's."""
        out, self.out, rows = self.out, Outbox(), {}
        self.cache.finish(out)
        for _, _, step in out.forwards if self.name == LINKER else ():
            step.linked = True
        batch.add(out)
        batch.plain += self.store.rejects
        self.cache.settle()
        for key, state, due in self.cache.changes():
            old = self.store.row(key)
            if (row := Row(old.as_of, due if state else None, self._linkers.get(key, old.linker), state)) != old:
                rows[key] = row
        self._linkers, self.store.rejects = {}, []
        return out, rows

    def _follow_time(self, batch: RecordBatch[Any]) -> None:
        at, clock = min(batch.time, time.time()), self.checkpoint.clock  # or one fast clock would fire every timer
        if clock and at - clock > OUTAGE:
            self.checkpoint.gap = clock, at
        self.checkpoint.clock = max(clock, at)
        if not (batch.items or batch.linked):
            self.watermark = at

    def _guarded(self, call: Any, *arguments: object) -> Exception | None:
        """One item must not take the rest of its batch down with it."""
        try:
            call(*arguments, self.out)
        except sqlite3.Error:  # the disk's fault, not the item's
            raise
        except Exception as error:
            log.exception("the %s stage failed on a record or a timer", self.name)
            return error
        return None


class Task:
    """One partition of all the stages, for as long as one assignment lasts."""

    def __init__(self, connection: KafkaConnection, partitions: Mapping[str, int], stores: Sequence[Store]) -> None:
        self.partition = stores[0].partition
        self.committing = asyncio.Lock()
        self._connection, self._partitions, self._stores = connection, partitions, stores
        # Starting a producer with this id aborts its predecessor's open transaction, and fences it for good.
        identity = connection.group(f"processors-{self.partition}")
        self.producer = Producer(connection, transactional_id=identity, transaction_timeout_ms=TRANSACTION_TIMEOUT_MS)
        self._woken_at = 0
        self._linked = self._linked_next = LinkerProgress(0.0, {})

    @cached_property
    def stages(self) -> dict[str, StageTask]:
        """By input topic. Faust delivers no input until it has restored the stores."""
        return {self._connection.topic(store.stage.name): StageTask(store) for store in self._stores}

    def run_timers(self, linked: LinkerProgress) -> None:
        """On the log's time. What the linkers had done by some moment counts once the log has reached that moment."""
        now = self.stages[self._connection.topic(SESSIONS)].watermark
        if now >= self._linked_next.at:
            self._linked, self._linked_next = self._linked_next, linked
        if int(now) != self._woken_at:
            self._woken_at = int(now)
            for stage in self.stages.values():
                stage.wake(now, self._linked.until)

    async def commit(self, observers: Sequence[Observer] = ()) -> None:
        """All of it takes effect, or none. Kafka refuses it if another processor has taken the partition."""
        # 1. Collect the output: commands, history, and records for the next stage.
        batch, stages = ProduceBatch(self._partitions), self.stages.values()
        results = [(stage, *stage.finish(batch)) for stage in stages]
        records = batch.records(max(stage.checkpoint.clock for stage in stages), linked=[self.partition])
        for observer, out in product(observers, (out for _, out, _ in results if out.history)):
            observer(out)  # now, so that a crash can repeat an alert but cannot lose it

        # 2. Add the states that changed, and how far the input has been read, for the changelogs.
        changed = [(stage, rows) for stage, _, rows in results if rows or stage.checkpoint != stage.store.checkpoint]
        for stage, rows in changed:
            records += stage.store.to_records(rows, stage.checkpoint, self.partition)

        # 3. Write those records and the group's offsets in one transaction.
        offsets = {TopicPartition(name, self.partition): stage.checkpoint.offset for name, stage in self.stages.items()}
        async with self.committing, asyncio.timeout(2 * TRANSACTION_TIMEOUT_MS / 1000):
            await self.producer.begin_transaction()
            written = await self.producer.write(records)
            await self.producer.send_offsets_to_transaction(offsets, self._connection.group("processors"))
            await self.producer.commit_transaction()

        # 4. Only then update the local stores, so that they never hold anything that Kafka does not.
        for stage, rows in changed:
            stage.store.update(rows, replace(stage.checkpoint), written[CHANGELOGS[stage.name], self.partition])
