"""The control role: keeps this process's view in step with the control, decisions and history topics."""

import asyncio
import secrets
import sqlite3
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import msgspec
from aiokafka import ConsumerRecord

from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions import Claim, Decision, Ruling, Settle
from tripcoil.kafka_connection import POLICY_KEY, KafkaConnection
from tripcoil.streams.history import Issued
from tripcoil.streams.kafka.formats import OutgoingRecord, check_format, decode_history, place, set_aside
from tripcoil.streams.kafka.snapshots import ORIGIN_KEY, SNAPSHOT_KEY, Snapshots
from tripcoil.streams.kafka.topic_reader import TopicReader
from tripcoil.streams.kafka.topics import CONTROL, DECISIONS, HISTORY
from tripcoil.streams.kafka.writer import Writer
from tripcoil.streams.store.database import get_mark, set_mark
from tripcoil.streams.store.history_reader import decode_command
from tripcoil.streams.view import View

SWEEP_EVERY = 10.0
KEPT_PAST_EXPIRY = 30.0  # for a Guard whose clock is a little behind
_decode_decision: Callable[[bytes], Decision] = msgspec.json.Decoder(Decision).decode


class ViewMaterializer:
    def __init__(self, connection: KafkaConnection, partitions: Mapping[str, int], writer: Writer, view: View) -> None:
        self._writer, self._view = writer, view
        self._asked: dict[bytes, asyncio.Future[Ruling]] = {}
        self._expiries: dict[bytes, float] = {}  # of each key on the control topic
        self.snapshots = Snapshots(connection, writer, view)
        self.readers = {CONTROL: TopicReader(connection, CONTROL, [0], self._take_commands)}  # they are kept in memory
        for topic, take in [(DECISIONS, self._take_decisions), (HISTORY, self._take_history)]:
            offsets = [get_mark(view.database, _mark(topic, n)) or 0 for n in range(partitions[topic])]
            self.readers[topic] = TopicReader(connection, topic, offsets, take)

    async def decide(self, decision: Decision) -> Ruling:
        """Appends it to the log, and returns the ruling that it gets when it has been read back."""
        key = secrets.token_hex(8).encode()
        self._asked[key] = asyncio.Future()
        try:
            await self._writer.flush(OutgoingRecord(DECISIONS, msgspec.json.encode(decision), key))
            return await self._asked[key]
        except asyncio.CancelledError:
            if isinstance(decision, Claim):  # it may yet reach the log, be granted to nobody, and block its own retry
                failed = Settle(id=f"{decision.id}.withdrawn", at=decision.at, claim=decision.id, outcome="failed")
                self._writer.flush(OutgoingRecord(DECISIONS, msgspec.json.encode(failed), failed.id.encode()))
            raise
        finally:
            del self._asked[key]

    async def keep_sweeping(self) -> None:
        """Deletes expired commands, so that the topic stays about as long as what is in force."""
        while True:
            await asyncio.sleep(SWEEP_EVERY)
            expired = [key for key, expires in self._expiries.items() if expires < time.time() - KEPT_PAST_EXPIRY]
            if self.readers[CONTROL].caught_up.is_set():
                await self._writer.flush(*(OutgoingRecord(CONTROL, None, key) for key in expired))

    async def _take_commands(self, records: Sequence[ConsumerRecord]) -> None:
        """A tombstone, or a second record with the same key, is how an erasure reaches a command."""
        numbered, replaced = [], dict[str, Command | None]()
        for record in records:
            if record.value is None:
                if self._expiries.pop(record.key, None):
                    replaced[record.key.decode(errors="replace")] = None
            elif record.key and record.key != POLICY_KEY:
                check_format(record)
                try:
                    if (command := decode_command(record.value)).v != 1:
                        raise ValueError(f"the command at {place(record)} has version {command.v}, and this reads 1")
                    if record.key in self._expiries or command.id in replaced:
                        replaced[command.id] = command
                    self._expiries[record.key] = command.expires_at.timestamp()
                    numbered.append((record.offset, command))
                except (ValueError, OverflowError, RecursionError) as error:
                    self._expiries[record.key] = 0.0
                    self._writer.flush(set_aside(record, error))
        self._view.command_log.add(numbered)
        self._view.command_log.replace(replaced)

    async def _take_decisions(self, records: Sequence[ConsumerRecord]) -> None:
        if records[0].offset > (get_mark(self._view.database, DECISIONS) or 0):
            await self.snapshots.restore(records[0].offset)
        rulings: dict[bytes, Ruling] = {}

        def decide(record: ConsumerRecord) -> None:
            if record.key not in (ORIGIN_KEY, SNAPSHOT_KEY):
                rulings[record.key] = self._view.claims.decide(_decode_decision(record.value or b""))

        self._store(DECISIONS, records, decide)
        for key in rulings.keys() & self._asked.keys():
            if not self._asked[key].done():
                self._asked[key].set_result(rulings[key])

    async def _take_history(self, records: Sequence[ConsumerRecord]) -> None:
        """A transaction's topics show it one by one, and a check must not see a step before the halt that it drew."""
        with suppress(TimeoutError, ValueError):
            recent = (each for each in records if each.timestamp / 1000 > time.time() - 5 and each.value)
            batches = (decode_history(each.value) for each in recent if b"issued" in each.value)
            entries = (item for batch in batches if batch.linked for item in batch.items)  # only a processor's
            issued = {entry.command.id.encode() for entry in entries if isinstance(entry, Issued)}
            await asyncio.wait_for(self.readers[CONTROL].until(lambda: issued <= self._expiries.keys()), 0.5)
        self._store(
            HISTORY, records, lambda each: self._view.history_writer.add(decode_history(each.value or b"").items)
        )

    def _store(self, topic: str, records: Sequence[ConsumerRecord], apply: Callable[[ConsumerRecord], None]) -> None:
        """The records and the offset after them are one transaction."""
        with self._view.integrity.guarding(), self._view.database:
            for record in records:
                check_format(record)
                try:
                    apply(record)
                except Exception as error:
                    if type(error) in (sqlite3.OperationalError, sqlite3.DatabaseError):  # not the record's fault
                        raise
                    self._writer.flush(set_aside(record, error))
            set_mark(self._view.database, _mark(topic, records[-1].partition), records[-1].offset + 1)


def _mark(topic: str, partition: int) -> str:
    return f"{topic} {partition}" if partition else topic
