"""Bounds the decisions topic. A ruling depends on those before it, so records go only once a snapshot stands for them.

A snapshot is what is in force at an offset. It is appended in parts, and then the topic is cut at that very offset.
"""

import asyncio
import logging
import random
import sqlite3
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, closing, suppress
from typing import Any, cast

import msgspec
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import KafkaError
from msgspec import Raw, Struct

from tripcoil.detectors.decisions.rows import Row
from tripcoil.kafka_connection import KafkaConnection
from tripcoil.streams.kafka.clients import administering, read_to_end
from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.kafka.formats import OutgoingRecord, check_format, encode, in_batches
from tripcoil.streams.kafka.topics import DECISIONS
from tripcoil.streams.kafka.writer import Writer
from tripcoil.streams.store.database import StoreError, file_of, get_mark, open_database, set_mark
from tripcoil.streams.view import View

ORIGIN_KEY = b"origin"  # the first record on the topic, whose time names this set of topics
SNAPSHOT_KEY = b"snapshot"
CUT_AFTER = 7 * 86400.0
LOOK_EVERY = 3600.0  # and not at the start, when an upgrade may still be rolling
log = logging.getLogger(__name__)


class Part(Struct):
    as_of: int  # the offset before which the snapshot reflects every record
    origin: int
    rows: list[tuple[str, Row]] = []  # of the claim store
    audit: list[tuple[str, float, bytes]] = []
    last: bool = False


class Snapshots:
    def __init__(self, connection: KafkaConnection, writer: Writer, view: View) -> None:
        self._connection, self._writer, self._view = connection, writer, view

    async def identify(self) -> None:
        """Offsets in the view, and agents' cursors, mean nothing on another set of topics."""
        database, origin = self._view.database, 0  # it stays 0 if somebody else has cut the topic
        if not await self._first():
            await self._writer.flush(OutgoingRecord(DECISIONS, b"{}", ORIGIN_KEY))
        async with aclosing(self._records()) as records:
            async for record in records:
                if origin := part.origin if (part := _part(record)) else 0 if record.offset else record.timestamp:
                    break
        if origin and (get_mark(database, "origin") or origin) != origin:
            advice = "use another --data-dir, or delete it to have it rebuilt"
            raise KafkaSetupError(f"{file_of(database)} mirrors other Kafka topics than these: {advice}")
        with database:
            set_mark(database, "origin", origin := get_mark(database, "origin") or origin)
        self._view.command_log.log = f"{origin:x}"

    async def restore(self, offset: int) -> None:
        """Brings the view to the offset at which the topic now begins. If it is cut short, it is done again."""
        database, found = self._view.database, False
        async with aclosing(self._records()) as records:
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
        if (first := await self._first()) and first.offset > offset:
            raise KafkaError("the decisions topic was cut while it was being read")
        log.warning("the decisions topic has lost its first records, so older writes and approvals are unknown")

    async def keep_cutting(self) -> None:
        while True:
            await asyncio.sleep(LOOK_EVERY * random.uniform(1, 2))  # so that one control process does it, as a rule
            try:
                if (first := await self._first()) and time.time() - first.timestamp / 1000 > CUT_AFTER:
                    await self.cut()
            except (KafkaError, OSError, sqlite3.DatabaseError, StoreError) as error:
                log.warning("could not shorten the decisions topic, which needs Delete on it: %r", error)

    async def cut(self) -> None:
        await self._delete_before(0)  # without the permission, snapshots would only pile up
        path = file_of(self._view.database)
        assert path, "a control process keeps its view in a file"
        with closing(open_database(path.parent, read_only=True)) as frozen:
            frozen.execute("BEGIN")  # it sees none of the rulings that are made meanwhile
            as_of, first = get_mark(frozen, DECISIONS) or 0, await self._first()
            if not first or as_of <= first.offset:
                return  # the view is behind another's cut, or half-way through its snapshot
            for part in _parts(frozen, as_of):
                await self._writer.flush(OutgoingRecord(DECISIONS, encode(part), SNAPSHOT_KEY))
        await self._delete_before(as_of)

    async def _delete_before(self, offset: int) -> None:
        async with administering(self._connection) as admin:
            await admin.delete_records({TopicPartition(self._connection.topic(DECISIONS), 0): RecordsToDelete(offset)})

    async def _first(self) -> ConsumerRecord | None:
        async with aclosing(self._records()) as records:
            return await anext(records, None)

    def _records(self) -> AsyncGenerator[ConsumerRecord]:
        return read_to_end(self._connection, DECISIONS)


def _parts(database: sqlite3.Connection, as_of: int) -> Iterator[Part]:
    origin = get_mark(database, "origin") or 0
    rows = database.execute("SELECT key, row FROM shelf ORDER BY rowid")
    for batch in in_batches(encode((key, Raw(row))) for key, row in rows):
        yield Part(as_of, origin, rows=cast(Any, batch))
    for batch in in_batches(map(encode, database.execute("SELECT id, at, override FROM audit ORDER BY rowid"))):
        yield Part(as_of, origin, audit=cast(Any, batch))
    yield Part(as_of, origin, last=True)


def _part(record: ConsumerRecord) -> Part | None:
    if record.key == SNAPSHOT_KEY:
        check_format(record)
        with suppress(ValueError, RecursionError):  # somebody else's record
            return msgspec.msgpack.decode(record.value or b"", type=Part)
    return None
