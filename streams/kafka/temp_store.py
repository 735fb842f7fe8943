"""A partition's states and timers, on the local disk so that memory does not grow. Kafka has the lasting copy."""

import functools
import logging
import math
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping
from typing import NamedTuple

log = logging.getLogger(__name__)
_SCHEMA = """
CREATE TABLE states (key TEXT PRIMARY KEY, as_of INTEGER, due REAL, state BLOB);
CREATE INDEX states_by_due ON states (due)
"""


def open_temp_store(schema: str) -> sqlite3.Connection:
    """A nameless file that goes with its connection, so nothing is ever committed. About 2 MB of it stay in memory."""
    database = sqlite3.connect("" if _has_disk() else ":memory:", isolation_level=None)
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA secure_delete = OFF; {schema}; BEGIN")
    return database


@functools.cache
def _has_disk() -> bool:
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        log.warning("no temporary folder is writable, so this processor's memory grows with its sessions: set TMPDIR")
        return False
    return True


class StoredState(NamedTuple):
    key: str
    as_of: int  # the input offset before which it reflects every record
    due: float | None  # this and the state are None for a key that was deleted
    state: bytes | None


class States(Mapping[str, bytes]):
    def __init__(self) -> None:
        self._database = open_temp_store(_SCHEMA)
        self._run = self._database.execute

    def __len__(self) -> int:
        return int(self._run("SELECT count(*) FROM states WHERE due IS NOT NULL").fetchone()[0])

    def __iter__(self) -> Iterator[str]:
        return self.due(math.inf)

    def __getitem__(self, key: str) -> bytes:
        if (state := self.row(key).state) is None:
            raise KeyError(key)
        return state

    @property
    def size(self) -> int:
        """In bytes."""
        used = "(page_count - freelist_count) * page_size"
        return int(
            self._run(f"SELECT {used} FROM pragma_page_count, pragma_freelist_count, pragma_page_size").fetchone()[0]
        )

    def row(self, key: str) -> StoredState:
        found = self._run("SELECT * FROM states WHERE key = ?", (key,)).fetchone()
        return StoredState._make(found) if found else StoredState(key, 0, None, None)

    def due(self, now: float) -> Iterator[str]:
        return (key for (key,) in self._run("SELECT key FROM states WHERE due <= ? ORDER BY due", (now,)))

    def put(self, stored: StoredState, offset: int) -> bool:
        """Whether it was news. The same state again is news only if it is ahead of the partition's `offset`."""
        return bool(
            self._run(
                "INSERT INTO states VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET as_of = ?2, due = ?3, state = ?4 "
                "WHERE ?2 > ?5 OR due IS NOT ?3 OR state IS NOT ?4",
                (*stored, offset),
            ).rowcount
        )

    def drop_deleted(self, offset: int) -> None:
        """A deleted key is remembered for as long as its records could be read again."""
        self._run("DELETE FROM states WHERE due IS NULL AND as_of <= ?", (offset,))
