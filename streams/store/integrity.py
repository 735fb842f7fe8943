"""Notices that the database is damaged or gone. From then on the server takes nothing more, until it is restarted."""

import asyncio
import logging
import sqlite3
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import msgspec

from tripcoil.collector.errors import Unavailable
from tripcoil.streams.store.compression import DamagedFrame, decompressed
from tripcoil.streams.store.database import RECOVERY, file_of, files_of

SCAN_EVERY = 2.0  # seconds, at least
REST_PER_SCAN_SECOND = 200  # so a large file is scanned seldom
ROWS_A_READ = 64
_ROW_READERS = ("tripcoil.streams.", "tripcoil.control.sessions.")  # modules that decode rows, and never requests
# By table, the column that is decoded in a scan. SQLite cannot see damage in the last page of a value over about 4 KB,
# so live tables are scanned in full, and history only for such large values.
_LIVE = {"states": "state", "shelf": "row", "feed": "command"}
_PAST = {"steps": "steps", "sessions": "summary", "commands": "command", "dead_letters": "letter", "audit": "override"}
log = logging.getLogger(__name__)


class DamagedRow(Exception):
    pass


class Integrity:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.problem: str | None = None
        self.recovery = RECOVERY
        self._scan_seconds = 0.0
        self._path = file_of(database)
        # Writes to a file that was deleted or replaced still succeed, and are lost.
        self._inodes = (
            {file: file.stat().st_ino for file in files_of(self._path) if file.exists()} if self._path else {}
        )

    def check(self) -> None:
        """Raises Unavailable once the database is damaged or gone."""
        for file, inode in self._inodes.items():
            try:
                found = file.stat()
            except OSError:
                found = None
            if not found or found.st_ino != inode or (file == self._path and not found.st_size):
                self._report(f"{file.name} was deleted or replaced")
        if self.problem:
            raise Unavailable(self.problem)

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Turns the errors that show damage into Unavailable."""
        try:
            yield
        except Exception as error:
            if not is_damage(error):
                raise
            self._report(str(error))
            raise Unavailable(self.problem) from None

    async def scan(self) -> None:
        """Reads every page, in another thread: requests alone may not touch a damaged one for days."""
        if self._path is None:
            return
        with suppress(Unavailable, sqlite3.OperationalError), self.guarding():  # a busy or full disk is no damage
            self.check()
            address = f"{self._path.as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as reader:
                stopping = threading.Event()
                reading = asyncio.create_task(asyncio.to_thread(_first_fault, reader, stopping))
                try:
                    fault, self._scan_seconds = await asyncio.shield(reading)
                finally:
                    while not reading.done():  # the server is stopping
                        stopping.set()
                        reader.interrupt()
                        await asyncio.wait([reading], timeout=0.05)
                    reading.exception()
            if fault:
                self._report(fault)

    async def keep_scanning(self) -> None:
        while not self.problem:
            await self.scan()
            await asyncio.sleep(max(SCAN_EVERY, REST_PER_SCAN_SECOND * self._scan_seconds))

    def _report(self, cause: str) -> None:
        if not self.problem:
            self.problem = f"the server's database is damaged or gone ({cause}); its log says what to do"
            log.error("%s is damaged or gone (%s), so this server is not ready. %s", self._path, cause, self.recovery)


def is_damage(error: Exception) -> bool:
    if isinstance(error, sqlite3.Error):
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
    # A well-formed row with one wrong field may stem from odd input, and must not take the server down.
    is_garbage = isinstance(error, msgspec.DecodeError) and " - at `$" not in str(error)
    if is_garbage or (isinstance(error, TypeError) and "bytes-like" in str(error)):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        return str(frame.f_globals["__name__"]).startswith(_ROW_READERS)
    return isinstance(error, DamagedRow | DamagedFrame)


def is_well_formed(value: object) -> bool:
    """Whether it is valid JSON or MessagePack, compressed or not."""
    if not isinstance(value, bytes):
        return False
    try:
        value = decompressed(value)
        (msgspec.json.decode if value.startswith(b"{") else msgspec.msgpack.decode)(value, type=msgspec.Raw)
    except (msgspec.DecodeError, DamagedFrame, RecursionError):
        return False
    return True


def _first_fault(reader: sqlite3.Connection, stopping: threading.Event) -> tuple[str | None, float]:
    """The first damage found, if any, and the CPU time that the scan took."""
    began = time.thread_time()
    (verdict,) = reader.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        return str(verdict).splitlines()[-1], 0
    for table, column in (_LIVE | _PAST).items():
        wanted = "1" if table in _LIVE else f"length({column}) > 3000"
        # In short reads, since the log cannot be emptied during one.
        query = f"SELECT rowid, {column} FROM {table} WHERE rowid > ? AND rowid <= ? AND {wanted} LIMIT {ROWS_A_READ}"
        after, (last,) = 0, reader.execute(f"SELECT max(rowid) FROM {table}").fetchone()
        while not stopping.is_set() and (rows := reader.execute(query, (after, last)).fetchall()):
            if not all(is_well_formed(value) for _, value in rows):
                return f"a row of the table {table} cannot be read", 0
            after = rows[-1][0]
    return None, time.thread_time() - began
