"""All that the control role reads. The embedded host writes it; on Kafka each control process builds its own."""

import asyncio
import sqlite3
import time

from tripcoil.collector.otlp.line import give_way
from tripcoil.streams.feed import Feed
from tripcoil.streams.store.archive import PRUNED_AT_ONCE, Archive
from tripcoil.streams.store.browse import Browser
from tripcoil.streams.store.database import checkpoint, file_of
from tripcoil.streams.store.shelf import StoredShelf

PRUNE_SECONDS = 1.0
SPARE_PAGES = 256  # about to be used again
FREED_AT_ONCE = 1024
ROWS_A_CHECKPOINT = 1000  # about four batches of 512 spans


class View:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.feed = Feed()
        self.archive = Archive(database)
        self.browser = Browser(database)
        self.shelf = StoredShelf(database)
        self._checkpointed = 0  # rows changed

    async def prune(self, now: float, keep_history: float) -> None:
        """Goes on for longer while much is left, so that it keeps up with any rate of arrival."""
        self.feed.gate.expire(now)
        deadline = time.monotonic() + PRUNE_SECONDS
        while (self._prune_some(now, keep_history) or self._shrink()) and time.monotonic() < deadline:
            await give_way()
        await self._checkpoint()

    async def _checkpoint(self) -> None:
        """Or a commit would, and every request would wait for the disk with it."""
        changed = self.database.total_changes
        if changed - self._checkpointed >= ROWS_A_CHECKPOINT and (path := file_of(self.database)):
            self._checkpointed = changed
            await asyncio.to_thread(checkpoint, path)

    def _prune_some(self, now: float, keep_history: float) -> bool:
        before = self.database.total_changes
        with self.database:
            self.archive.prune(now - keep_history)
            self.shelf.prune(now)
        return self.database.total_changes - before >= PRUNED_AT_ONCE

    def _shrink(self) -> bool:
        """Gives pages back to the file system. Whether there were any to give."""
        free = self._free_pages()
        if free > SPARE_PAGES:
            self.database.executescript(f"PRAGMA incremental_vacuum({FREED_AT_ONCE})")
        return self._free_pages() < free

    def _free_pages(self) -> int:
        return int(self.database.execute("PRAGMA freelist_count").fetchone()[0])
