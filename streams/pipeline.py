"""Runs all the stages in one thread, with their states in SQLite. The embedded host and replay use it."""

import logging
import sqlite3
from functools import partial
from typing import Any

import msgspec

from tripcoil.streams.stage import ErasureRecord, Outbox, Stage
from tripcoil.streams.state_cache import StateCache
from tripcoil.streams.store.compression import compressed, decompressed
from tripcoil.streams.store.history_writer import HistoryWriter
from tripcoil.streams.store.integrity import DamagedRow, is_damage, is_well_formed

WOKEN_AT_ONCE = 500
_SAVE = (
    "INSERT INTO states VALUES (?1, ?2, ?3, ?4) "
    "ON CONFLICT DO UPDATE SET due = ?3, state = ?4 WHERE due != ?3 OR state != ?4"
)
_DELETE = "DELETE FROM states WHERE stage = ? AND key = ?"
log = logging.getLogger(__name__)


class Pipeline:
    """The caller commits."""

    def __init__(self, stages: list[Stage[Any]], database: sqlite3.Connection) -> None:
        self.caches = {stage.name: StateCache(stage, partial(self._load, stage.name)) for stage in stages}
        self.set_aside = 0
        self._database = database
        self._history = HistoryWriter(database)

    def run(self, out: Outbox) -> None:
        """Applies the outbox's forwarded records. Their commands and history are added to the outbox."""
        # Depth first, so that steps stay in order whether or not they go through the linker.
        pending, out.forwards = out.forwards[::-1], []
        while pending:
            stage, key, record = pending.pop()
            try:
                if type(record) is ErasureRecord:
                    rows = self._database.execute("SELECT key, state FROM states WHERE stage = ?", (stage,))
                    self.caches[stage].apply_to_all(((key, decompressed(state)) for key, state in rows), record, out)
                else:
                    self.caches[stage].apply(key, record, out)
            except Exception as error:  # one record must not take the rest of a request down with it
                if isinstance(error, sqlite3.Error) or is_damage(error):
                    raise
                if isinstance(error, msgspec.ValidationError) and (stored := self._load(stage, key)):
                    if not is_well_formed(stored):
                        raise DamagedRow(f"a state of the {stage} stage cannot be read") from None
                    log.error("the %s state of %r has a wrong field, so it starts afresh: %s", stage, key, error)
                    self._database.execute(_DELETE, (stage, key))
                    pending.append((stage, key, record))
                else:
                    self.set_aside += 1
                    log.exception("set aside a record that the %s stage could not take", stage)
            if out.forwards:
                pending += reversed(out.forwards)
                out.forwards.clear()

    def wake(self, now: float, out: Outbox) -> bool:
        """Whether more may be due."""
        query = "SELECT stage, key FROM states WHERE due <= ? ORDER BY due LIMIT ?"
        due = self._database.execute(query, (now, WOKEN_AT_ONCE)).fetchall()
        for stage, key in due:
            try:
                self.caches[stage].wake(key, now, out)
            except Exception as error:  # it would come first again at every tick, and after every restart
                if isinstance(error, sqlite3.Error) or is_damage(error):
                    raise
                self.set_aside += 1
                log.exception("dropped the %s state of %r, whose timer failed", stage, key)
                self._database.execute(_DELETE, (stage, key))
        return len(due) == WOKEN_AT_ONCE

    def store(self, out: Outbox) -> None:
        """Writes every state that has changed, and the outbox's history."""
        for name, cache in self.caches.items():
            cache.finish(out)
            if out.forwards:  # for a later stage
                self.run(out)
            cache.settle()
            for key, state, due in cache.changes():
                if state is None:
                    self._database.execute(_DELETE, (name, key))
                else:
                    self._database.execute(_SAVE, (name, key, due, compressed(state)))
        self._history.add(out.history)

    def forget(self) -> None:
        for cache in self.caches.values():
            cache.forget()

    def _load(self, stage: str, key: str) -> bytes | None:
        row = self._database.execute("SELECT state FROM states WHERE stage = ? AND key = ?", (stage, key)).fetchone()
        if row and not row[0]:
            raise DamagedRow(f"a state of the {stage} stage is empty")
        return decompressed(row[0]) if row else None
