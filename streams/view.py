"""All that the control role reads. The embedded host writes it; on Kafka each control process builds its own."""

import asyncio
import logging
import shutil
import sqlite3
import time

from tripcoil.collector.time_slices import yield_cpu
from tripcoil.detectors.policy.schema import Retention
from tripcoil.streams.command_log import CommandLog
from tripcoil.streams.store.claims import SqliteClaimStore
from tripcoil.streams.store.database import NEEDS_CHECKPOINT, NEEDS_VACUUM, checkpoint, file_of, get_mark, set_mark
from tripcoil.streams.store.history_reader import HistoryReader
from tripcoil.streams.store.history_writer import PRUNED_AT_ONCE, HistoryWriter
from tripcoil.streams.store.integrity import Integrity

PRUNE_SECONDS = 1.0
VACUUM_AGAIN_AFTER = 60.0
SPARE_PAGES = 256  # about to be used again
FREED_AT_ONCE = 1024
ROWS_A_CHECKPOINT = 1000  # about four batches of 512 spans
MOST_OF_THE_DISK = 0.8  # of the room that other files leave
LEAST_SIZE = 10**8  # bytes that stay even on a full disk
BYTES_A_ROW = 50_000  # a generous guess, so that little more is deleted than must be
log = logging.getLogger(__name__)


class View:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.command_log = CommandLog()
        self.active_commands = self.command_log.active_commands
        self.history_writer = HistoryWriter(database)
        self.history = HistoryReader(database)
        self.claims = SqliteClaimStore(database)
        self.integrity = Integrity(database)
        self._path = file_of(database)
        self._warned: set[str] = set()
        self._checkpointed = 0  # rows changed
        self._checkpointing = asyncio.Lock()
        self._vacuum_from = 0.0  # after a failure

    async def prune(self, now: float, retention: Retention) -> None:
        """Goes on for longer while much is left, so that it keeps up with any rate of arrival."""
        self.active_commands.expire(now)
        deadline = time.monotonic() + PRUNE_SECONDS
        while (self._prune_some(now, retention) or self._shrink()) and time.monotonic() < deadline:
            await yield_cpu()
        await self._checkpoint()
        await self.compact()

    async def compact(self) -> bool:
        """After an erasure, writes the file anew and empties its log. Whether no erased text is left in either.

        Even with `secure_delete`, SQLite leaves copies of moved rows in pages that are in use.
        """
        database = self.database
        async with self._checkpointing:
            if get_mark(database, NEEDS_VACUUM):
                if time.time() < self._vacuum_from:
                    return False
                try:
                    database.execute("VACUUM")
                except sqlite3.OperationalError as error:
                    self._vacuum_from = time.time() + VACUUM_AGAIN_AFTER
                    log.error("erased text may remain in %s until it can be written anew: %s", self._path, error)
                    return False
                with database:
                    set_mark(database, NEEDS_VACUUM, 0)
                    set_mark(database, NEEDS_CHECKPOINT, 1)
            if get_mark(database, NEEDS_CHECKPOINT):
                patience = self._pragma("busy_timeout")
                self._pragma("busy_timeout = 0")  # another process may be reading for minutes
                is_busy = self._pragma("wal_checkpoint(TRUNCATE)")
                self._pragma(f"busy_timeout = {patience}")
                if is_busy:
                    return False
                with database:
                    set_mark(database, NEEDS_CHECKPOINT, 0)
        return True

    async def _checkpoint(self) -> None:
        """In another thread. Otherwise a commit would do it, and every request would wait for the disk."""
        changed = self.database.total_changes
        if changed - self._checkpointed >= ROWS_A_CHECKPOINT and self._path:
            self._checkpointed = changed
            async with self._checkpointing:
                await asyncio.to_thread(checkpoint, self._path)

    def _prune_some(self, now: float, retention: Retention) -> bool:
        before = self.database.total_changes
        with self.database:
            self.history_writer.prune(now - retention.history)
            self.claims.prune(now)
            has_more = self.database.total_changes - before >= PRUNED_AT_ONCE
            return has_more or self._make_room(now, retention)

    def _make_room(self, now: float, retention: Retention) -> bool:
        """Whether the database was over its size, and some history could be deleted."""
        used, most = (self._pragma("page_count") - self._free_pages()) * self._pragma("page_size"), retention.max_size
        if self._path and used > LEAST_SIZE:
            most = min(most, MOST_OF_THE_DISK * (used + shutil.disk_usage(self._path).free))
        if used <= most:
            return False
        rows = min(int(used - most) // BYTES_A_ROW + 1, PRUNED_AT_ONCE)
        pruned = self.history_writer.prune_oldest(rows, live_since=now - retention.idle_sessions)
        outcome = "the oldest history goes early" if pruned else "only live sessions, writes and the audit log are left"
        if outcome not in self._warned:
            self._warned.add(outcome)
            log.warning(
                "the database is at its limit of %.0f MB (retention.max_size, or the disk): %s", most / 1e6, outcome
            )
        return pruned

    def _shrink(self) -> bool:
        """Gives pages back to the file system. Whether there were any to give."""
        free = self._free_pages()
        if free > SPARE_PAGES:
            self.database.executescript(f"PRAGMA incremental_vacuum({FREED_AT_ONCE})")
        return self._free_pages() < free

    def _free_pages(self) -> int:
        return self._pragma("freelist_count")

    def _pragma(self, name: str) -> int:
        return int(self.database.execute(f"PRAGMA {name}").fetchone()[0])
