"""The claim state machine's rows. No write may be forgotten, so past a limit the oldest go to a temporary file."""

import os
import time
import weakref
from collections import OrderedDict
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from tripcoil.detectors.decisions.rows import Approval, Row

if TYPE_CHECKING:
    import sqlite3

IN_MEMORY = 10_000
LONG_ARGUMENTS = 4096  # an approval with more goes to the file at once
_SPILLED_AT_ONCE = 250


class SpillingClaimStore:
    def __init__(self) -> None:
        self._rows: OrderedDict[str, Row] = OrderedDict()
        self._path: str | None = None
        self._connections: dict[int, sqlite3.Connection] = {}  # by process, since one must not cross a fork

    def get(self, key: str, /) -> Row | None:
        row = self._rows.get(key)
        if row is None and self._path:
            found = self._database().execute("SELECT row FROM claims WHERE key = ?", (key,)).fetchone()
            row = found and msgspec.msgpack.decode(found[0], type=Row)
        return row

    def __setitem__(self, key: str, row: Row, /) -> None:
        self._rows[key] = row
        self._rows.move_to_end(key)
        if isinstance(row, Approval) and len(row.claim.arguments) > LONG_ARGUMENTS:
            self._spill([(key, row)])
        elif len(self._rows) > IN_MEMORY:
            self._spill(list(islice(self._rows.items(), _SPILLED_AT_ONCE)))

    def _spill(self, oldest: list[tuple[str, Row]]) -> None:
        with self._database() as database:
            values = [(key, row.keep_until, msgspec.msgpack.encode(row)) for key, row in oldest]
            database.executemany("REPLACE INTO claims VALUES (?, ?, ?)", values)
            database.execute("DELETE FROM claims WHERE keep_until < ?", (time.time(),))
        for key, _ in oldest:
            del self._rows[key]

    def _database(self) -> "sqlite3.Connection":
        if (database := self._connections.get(os.getpid())) is not None:
            return database
        import sqlite3
        import tempfile

        if self._path is None:
            descriptor, self._path = tempfile.mkstemp(prefix="tripcoil-writes-", suffix=".sqlite")
            os.close(descriptor)
            weakref.finalize(self, _remove, self._path, os.getpid())
        database = self._connections[os.getpid()] = sqlite3.connect(self._path, check_same_thread=False)
        database.executescript(
            "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;"
            "CREATE TABLE IF NOT EXISTS claims (key TEXT PRIMARY KEY, keep_until REAL, row BLOB);"
            "CREATE INDEX IF NOT EXISTS expiry ON claims (keep_until)"
        )
        return database


def _remove(path: str, creator: int) -> None:
    if os.getpid() == creator:
        os.unlink(path)
