"""Bounds the decisions topic. A ruling depends on those before it, so records go only once a snapshot stands for them.

A snapshot is what is in force at an offset. It is appended in parts, and then the topic is cut at that very offset.
"""

import asyncio
import logging
import random
import sqlite3
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, closing
from typing import Any, cast

import msgspec
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import KafkaError, TopicAuthorizationFailedError
from msgspec import Raw, Struct

from tripcoil.detectors.decisions.rows import Row
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.formats import OutgoingRecord, check_format, in_batches, place
from tripcoil.streams.kafka.topic_reader import close, reader
from tripcoil.streams.kafka.topics import DECISIONS, administering
from tripcoil.streams.kafka.writer import Writer
from tripcoil.streams.store.database import StoreError, file_of, get_mark, open_database, set_mark
from tripcoil.streams.view import View

ORIGIN_KEY = b"origin"  # the first record on the topic, whose time names this set of topics
SNAPSHOT_KEY = b"snapshot"
SNAPSHOT_WITHIN = 100_000  # records of a cut: those that came between the taking of a snapshot and its first part
CUT_AFTER = 7 * 86400.0
LOOK_EVERY = 3600.0  # and not at the start, when an upgrade may still be rolling

log = logging.getLogger(__name__)
_encode = msgspec.msgpack.Encoder().encode


class Part(Struct):
    as_of: int  # the offset before which the snapshot reflects every record
    origin: int
    rows: list[tuple[str, Row]] = []  # of the claim store
    audit: list[tuple[str, float, bytes]] = []
    last: bool = False


class Snapshots:
    def __init__(self, connection: KafkaConnection, writer: Writer, view: View) -> None:
        self._connection = connection
        self._writer = writer
        self._view = view
        self._partition = TopicPartition(connection.topic(DECISIONS), 0)

    async def read_origin(self) -> int:
        """0 if somebody else has cut the topic."""
        async with aclosing(self._records()) as records:
            for _ in range(SNAPSHOT_WITHIN):
                if (record := await anext(records, None)) is None:
                    break
                if not record.offset:
                    return int(record.timestamp)
                if part := _part(record):
                    return part.origin
        return 0

    async def restore(self, offset: int) -> None:
        """Brings the view to the offset at which the topic now begins. If it is cut short, it is done again."""
        database, found = self._view.database, False
        async with aclosing(self._records(offset)) as records:
            async for record in records:
                if (part := _part(record)) is None or part.as_of != offset:
                    continue
                with database:
                    if not found:
                        database.execute("DELETE FROM shelf")
                    for key, row in part.rows:
                        self._view.claims[key] = row
                    database.executemany("INSERT OR IGNORE INTO audit VALUES (?, ?, ?)", part.audit)
                    if part.last:
                        set_mark(database, DECISIONS, offset)
                        return
                found = True
        log.warning("the decisions topic has lost its first records, so older writes and approvals are unknown")

    async def keep_cutting(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY * random.uniform(1, 2))  # so that one control process does it, as a rule
            try:
                if await self._age() > CUT_AFTER:
                    await self.cut()
            except TopicAuthorizationFailedError:
                log.warning("this Kafka user may not Delete on %s, so it is kept for ever", self._partition.topic)
            except (KafkaError, OSError, sqlite3.DatabaseError, StoreError) as error:
                log.warning("could not shorten %s, and will try again: %s", self._partition.topic, error)

    async def cut(self) -> None:
        await self._delete_before(0)  # without the permission, snapshots would only pile up
        path = file_of(self._view.database)
        assert path, "a control process keeps its view in a file"
        with closing(open_database(path.parent, read_only=True)) as frozen:
            frozen.execute("BEGIN")  # it sees none of the rulings that are made meanwhile
            as_of = get_mark(frozen, DECISIONS) or 0
            if as_of <= await self._beginning():
                return  # the view is behind another's cut, or half-way through its snapshot
            for part in _parts(frozen, as_of):
                await self._writer.write([OutgoingRecord(DECISIONS, _encode(part), SNAPSHOT_KEY)])
        await self._delete_before(as_of)

    async def _delete_before(self, offset: int) -> None:
        async with administering(self._connection) as admin:
            await admin.delete_records({self._partition: RecordsToDelete(offset)})

    async def _beginning(self) -> int:
        return first.offset if (first := await self._first()) else 0

    async def _age(self) -> float:
        return time.time() - first.timestamp / 1000 if (first := await self._first()) else 0.0

    async def _first(self) -> ConsumerRecord | None:
        async with aclosing(self._records()) as records:
            return await anext(records, None)

    async def _records(self, offset: int | None = None) -> AsyncGenerator[ConsumerRecord]:
        """From the offset or the beginning, up to what is now the end."""
        partition, consumer = self._partition, reader(self._connection)
        try:
            await consumer.start()
            consumer.assign([partition])
            end = (await consumer.end_offsets([partition]))[partition]
            if not end:
                (end,) = await self._writer.write([OutgoingRecord(DECISIONS, b"{}", ORIGIN_KEY)])
                end += 1
            if offset is None:
                offset = (await consumer.beginning_offsets([partition]))[partition]
            consumer.seek(partition, offset)
            while offset < end:
                if (record := await consumer.getone()).offset != offset:
                    raise KafkaError(f"{partition.topic} was cut while it was being read")
                offset += 1
                yield record
        finally:
            await close(consumer)


def _parts(database: sqlite3.Connection, as_of: int) -> Iterator[Part]:
    origin = get_mark(database, "origin") or 0
    rows = database.execute("SELECT key, row FROM shelf ORDER BY rowid")
    for batch in in_batches(_encode((key, Raw(row))) for key, row in rows):
        yield Part(as_of, origin, rows=cast(Any, batch))
    for batch in in_batches(map(_encode, database.execute("SELECT id, at, override FROM audit ORDER BY rowid"))):
        yield Part(as_of, origin, audit=cast(Any, batch))
    yield Part(as_of, origin, last=True)


def _part(record: ConsumerRecord) -> Part | None:
    if record.key != SNAPSHOT_KEY:
        return None
    check_format(record)
    try:
        return msgspec.msgpack.decode(record.value or b"", type=Part)
    except (ValueError, RecursionError) as error:
        log.error("passed over the record at %s: %r", place(record), str(error))
        return None
