"""A copy of one changelog partition: a stage's committed states, on the local disk so that memory does not grow."""

import logging
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from aiokafka import ConsumerRecord
from msgspec import Struct

from tripcoil.streams.kafka.formats import FORMAT_HEADER, OutgoingRecord, check_format, encode, set_aside
from tripcoil.streams.kafka.topics import CHANGELOGS
from tripcoil.streams.stage import Stage

CHECKPOINT_KEY = b"\xffcheckpoint"  # not UTF-8, so that no state has this key
FORMAT = 2  # processors that read only format 1 use no transactions, and must not share a partition with these
_SCHEMA = """
PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF;
CREATE TABLE states (key TEXT PRIMARY KEY, as_of INTEGER, due REAL, linker INTEGER, state BLOB);
CREATE INDEX states_by_due ON states (due);
BEGIN
"""
_SIZES = "page_count", "freelist_count", "page_size"
log = logging.getLogger(__name__)


class Checkpoint(Struct):
    offset: int = 0  # where the input goes on from
    clock: float = 0.0  # the latest time in the input
    gap: tuple[float, float] = (0.0, 0.0)  # when the last outage began and ended


class Row(Struct, array_like=True):
    as_of: int = 0  # in format 1 a state can be ahead of the checkpoint, and has had every record before this offset
    due: float | None = None  # None for a key that was deleted
    linker: int | None = None  # the linker partition that last passed it a step
    state: bytes | None = None


class Store:
    def __init__(self, stage: Stage[Any], partition: int) -> None:
        self.stage, self.partition = stage, partition
        self.checkpoint = Checkpoint()
        self.restored_to = -1  # an offset in the changelog
        self.furthest = 0  # no state is ahead of this offset in the input
        self.rejects: list[OutgoingRecord] = []
        try:
            path: str = tempfile.gettempdir() and ""  # a file with no name, which goes with its connection
        except FileNotFoundError:
            log.warning("no temporary folder is writable, so memory grows with the sessions: set TMPDIR")
            path = ":memory:"
        self._run = sqlite3.connect(path, isolation_level=None).executescript(_SCHEMA).connection.execute

    def row(self, key: str) -> Row:
        return Row(*self._run("SELECT as_of, due, linker, state FROM states WHERE key = ?", (key,)).fetchone() or ())

    def states(self) -> Iterator[tuple[str, bytes]]:
        return self._run("SELECT key, state FROM states WHERE due IS NOT NULL")

    def due(self, now: float) -> Iterator[tuple[str, float, int | None]]:
        return self._run("SELECT key, due, linker FROM states WHERE due <= ? ORDER BY due", (now,))

    def size(self) -> tuple[int, int]:
        """Its keys and its bytes."""
        pages, free, size = (self._run(f"PRAGMA {name}").fetchone()[0] for name in _SIZES)
        return self._run("SELECT count(due) FROM states").fetchone()[0], (pages - free) * size

    def to_records(self, rows: dict[str, Row], checkpoint: Checkpoint, partition: int) -> list[OutgoingRecord]:
        """A state's timer is in a header, so that a standby need not decode it."""
        topic, version = CHANGELOGS[self.stage.name], (FORMAT_HEADER, b"%d" % FORMAT)
        return [
            OutgoingRecord(topic, row.state, key.encode(), partition, [version, ("row", encode(_meta(row)))])
            for key, row in rows.items()
        ] + [OutgoingRecord(topic, encode(checkpoint), CHECKPOINT_KEY, partition, [version])]

    def update(self, rows: dict[str, Row], checkpoint: Checkpoint, restored_to: int) -> None:
        for key, row in rows.items():
            self._run("REPLACE INTO states VALUES (?, ?, ?, ?, ?)", (key, *_meta(row), row.state))
            self.furthest = max(self.furthest, row.as_of)
        self._run("DELETE FROM states WHERE due IS NULL AND as_of <= ?", (checkpoint.offset,))
        self.checkpoint, self.restored_to = checkpoint, restored_to

    def restore(self, records: Iterable[ConsumerRecord], restored_to: int) -> None:
        rows, checkpoint = {}, self.checkpoint
        for record in (each for each in records if each.offset > self.restored_to):
            check_format(record, FORMAT)
            try:
                if record.key == CHECKPOINT_KEY:
                    checkpoint = msgspec.msgpack.decode(record.value or b"", type=Checkpoint)
                else:
                    rows[(record.key or b"").decode()] = self._read(dict(record.headers), record.value)
            except ValueError as error:  # msgspec's errors too
                self.rejects.append(set_aside(record, error))
        self.update(rows, checkpoint, restored_to)

    def _read(self, headers: dict[str, bytes], state: bytes | None) -> Row:
        if "row" in headers:
            return msgspec.structs.replace(msgspec.msgpack.decode(headers["row"] or b"", type=Row), state=state)
        due = self.stage.due(msgspec.msgpack.decode(state, type=self.stage.state_type)) if state else None
        return Row(int((headers.get("as-of") or b"")[:18]), due, None, state)  # format 1


def _meta(row: Row) -> tuple[int, float | None, int | None]:
    return row.as_of, row.due, row.linker
