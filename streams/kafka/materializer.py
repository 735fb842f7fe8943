"""The control role: keeps this process's view in step with the control, decisions and history topics."""

import asyncio
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
from aiokafka import ConsumerRecord

from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions import Decision, Ruling
from tripcoil.kafka_connection import POLICY_KEY, KafkaConnection
from tripcoil.streams.history import Entry
from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.kafka.formats import OutgoingRecord, RecordBatch, check_format, place
from tripcoil.streams.kafka.produce_batch import set_aside
from tripcoil.streams.kafka.snapshots import ORIGIN_KEY, SNAPSHOT_KEY, Snapshots
from tripcoil.streams.kafka.topic_reader import TopicReader
from tripcoil.streams.kafka.topics import CONTROL, DECISIONS, HISTORY
from tripcoil.streams.kafka.writer import Writer
from tripcoil.streams.store.database import file_of, get_mark, set_mark
from tripcoil.streams.store.history_reader import decode_command
from tripcoil.streams.view import View

SWEEP_EVERY = 10.0
KEPT_PAST_EXPIRY = 30.0  # for a Guard whose clock is a little behind

decode_history = msgspec.msgpack.Decoder(RecordBatch[Entry]).decode
_decode_decision: Callable[[bytes], Decision] = msgspec.json.Decoder(Decision).decode


class ViewMaterializer:
    def __init__(self, connection: KafkaConnection, writer: Writer, view: View) -> None:
        self._writer = writer
        self._view = view
        self._asked: dict[bytes, asyncio.Future[Ruling]] = {}
        self._expiries: dict[bytes, float] = {}  # of each key on the control topic
        self.snapshots = Snapshots(connection, writer, view)
        self.readers = {
            CONTROL: TopicReader(connection, CONTROL, 0, self._take_commands),  # the command log is in memory
            DECISIONS: TopicReader(
                connection, DECISIONS, get_mark(view.database, DECISIONS) or 0, self._take_decisions
            ),
            HISTORY: TopicReader(
                connection, HISTORY, get_mark(view.database, HISTORY) or 0, self._take_history, rest=0.03
            ),
        }

    async def identify(self) -> None:
        """Offsets in the view, and agents' cursors, mean nothing on another set of topics."""
        database = self._view.database
        origin, known = await self.snapshots.read_origin(), get_mark(database, "origin")
        if origin and known and origin != known:
            path = file_of(database)
            raise KafkaSetupError(
                f"{path} mirrors other Kafka topics than these: use another --data-dir, or delete it to have it rebuilt"
            )
        with database:
            set_mark(database, "origin", known or origin)
        self._view.command_log.log = f"{known or origin:x}"

    @contextmanager
    def asking(self, decision: Decision) -> Iterator[tuple[OutgoingRecord, asyncio.Future[Ruling]]]:
        """The record to append, and the ruling that it gets when it has been read back."""
        key = secrets.token_hex(8).encode()
        self._asked[key] = asyncio.get_running_loop().create_future()
        try:
            yield OutgoingRecord(DECISIONS, msgspec.json.encode(decision), key), self._asked[key]
        finally:
            del self._asked[key]

    async def keep_sweeping(self) -> None:
        """Deletes expired commands, so that the topic stays about as long as what is in force."""
        while True:
            await asyncio.sleep(SWEEP_EVERY)
            if self.readers[CONTROL].caught_up.is_set():
                before = time.time() - KEPT_PAST_EXPIRY
                expired = [key for key, expires in self._expiries.items() if expires < before]
                await self._writer.write([OutgoingRecord(CONTROL, None, key) for key in expired])

    async def _take_commands(self, records: Sequence[ConsumerRecord]) -> None:
        numbered, rejects = [], []
        for record in records:
            if record.value is None:
                self._expiries.pop(record.key, None)
            elif record.key != POLICY_KEY:
                try:
                    command = _read_command(record)
                    expires = command.expires_at.timestamp()
                    numbered.append((record.offset, command))
                except (ValueError, OverflowError, RecursionError) as error:
                    expires = 0.0
                    rejects.append(set_aside(record, error))
                if record.key:
                    self._expiries[record.key] = expires
        self._view.command_log.add(numbered)
        await self._writer.write(rejects)

    async def _take_decisions(self, records: Sequence[ConsumerRecord]) -> None:
        if records[0].offset > (get_mark(self._view.database, DECISIONS) or 0):
            await self.snapshots.restore(records[0].offset)
        rulings: list[tuple[bytes, Ruling]] = []

        def decide(record: ConsumerRecord) -> None:
            if record.key not in (ORIGIN_KEY, SNAPSHOT_KEY):
                rulings.append((record.key, self._view.claims.decide(_decode_decision(record.value or b""))))

        rejects = self._store(DECISIONS, records, decide)
        for key, ruling in rulings:
            if (asked := self._asked.get(key)) and not asked.done():
                asked.set_result(ruling)
        await self._writer.write(rejects)

    async def _take_history(self, records: Sequence[ConsumerRecord]) -> None:
        def keep(record: ConsumerRecord) -> None:
            self._view.history_writer.add(decode_history(record.value or b"").items)

        await self._writer.write(self._store(HISTORY, records, keep))

    def _store(
        self, topic: str, records: Sequence[ConsumerRecord], apply: Callable[[ConsumerRecord], None]
    ) -> list[OutgoingRecord]:
        """The records and the offset after them are one transaction. Returns what must be set aside."""
        rejects = []
        with self._view.integrity.guarding(), self._view.database:
            for record in records:
                check_format(record)
                try:
                    apply(record)
                except Exception as error:
                    if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):  # not the record's fault
                        raise
                    rejects.append(set_aside(record, error))
            set_mark(self._view.database, topic, records[-1].offset + 1)
        return rejects


def _read_command(record: ConsumerRecord) -> Command:
    check_format(record)
    command = decode_command(record.value)
    if command.v != 1:
        raise ValueError(f"the command at {place(record)} has version {command.v}, and this tripcoil reads 1")
    return command
