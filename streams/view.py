"""All that the control role reads. The embedded host writes it; on Kafka each control process builds its own."""

import sqlite3

from tripcoil.streams.feed import Feed
from tripcoil.streams.store.archive import Archive
from tripcoil.streams.store.browse import Browser
from tripcoil.streams.store.shelf import StoredShelf


class View:
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.feed = Feed()
        self.archive = Archive(database)
        self.browser = Browser(database)
        self.shelf = StoredShelf(database)

    def prune(self, now: float, keep_history: float) -> None:
        self.feed.gate.expire(now)
        with self.database:
            self.archive.prune(now - keep_history)
            self.shelf.prune(now)
