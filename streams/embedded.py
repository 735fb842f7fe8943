"""The host with no broker. The states, commands and history that some steps give are one SQLite transaction."""

import asyncio
import contextlib
import logging
import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from tripcoil.collector.errors import Unavailable
from tripcoil.collector.otlp.line import give_way
from tripcoil.detectors.decisions import Decision, Ruling
from tripcoil.streams.host import OUTAGE, Load
from tripcoil.streams.pipeline import Pipeline
from tripcoil.streams.stage import Observer, Outbox, Stage
from tripcoil.streams.store.archive import decode_command
from tripcoil.streams.store.database import get_mark, set_mark
from tripcoil.streams.view import View

TICK = 0.25
STEPS_AT_ONCE = 1024
log = logging.getLogger(__name__)


class EmbeddedHost:
    def __init__(self, stages: list[Stage[Any]], view: View, observers: Sequence[Observer] = ()) -> None:
        self.pipeline = Pipeline(stages, view.database)
        self._view = view
        self._database = view.database
        self._observers = observers
        self._alive = 0  # the last second in which a write is known to have worked
        self._writable = True

    async def start(self) -> None:
        with self._transaction():
            identity = get_mark(self._database, "feed") or secrets.randbits(48)
            set_mark(self._database, "feed", identity)
            self._alive = get_mark(self._database, "alive") or int(time.time())
            set_mark(self._database, "alive", self._alive)
            self._note_gap(get_mark(self._database, "gap") or 0)
        self._view.feed.log = f"{identity:x}"
        rows = self._database.execute("SELECT sequence, command FROM feed ORDER BY sequence")
        self._view.feed.add((sequence, decode_command(command)) for sequence, command in rows)
        self._tick()
        self._ticker = asyncio.create_task(self._keep_ticking())

    async def stop(self) -> None:
        self._ticker.cancel()

    async def failure(self) -> None:
        await asyncio.shield(self._ticker)

    def ready(self) -> bool:
        return self._writable

    def load(self) -> Load:
        run = self._database.execute
        keys = dict.fromkeys(self.pipeline.keyed, 0) | dict(run("SELECT stage, count(*) FROM states GROUP BY stage"))
        (size,) = run("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
        return Load(0, self.pipeline.set_aside, keys, size)

    async def publish(self, out: Outbox) -> None:
        later, out.forwards = out.forwards[STEPS_AT_ONCE:], out.forwards[:STEPS_AT_ONCE]
        self._deliver(out)
        for first in range(0, len(later), STEPS_AT_ONCE):
            await give_way()
            part = Outbox()
            part.forwards = later[first : first + STEPS_AT_ONCE]
            self._deliver(part)

    async def decide(self, decision: Decision) -> Ruling:
        with self._transaction():
            return self._view.shelf.decide(decision)

    async def publish_policy(self, encoded: bytes) -> None:
        """Every Guard of this host asks the control API."""

    def _deliver(self, out: Outbox, now: float | None = None) -> bool:
        """With `now`, timers run first. Returns whether more of them may be due."""
        numbered = []
        with self._transaction():
            more = now is not None and self.pipeline.wake(now, out)
            self.pipeline.run(out)
            self.pipeline.store(out)
            for command in out.commands:
                row = (command.expires_at.timestamp(), msgspec.json.encode(command))
                numbered.append(
                    (self._database.execute("INSERT INTO feed VALUES (NULL, ?, ?)", row).lastrowid or 0, command)
                )
        self._view.feed.add(numbered)
        if out.history:
            for observer in self._observers:
                observer(out)
        return more

    async def _keep_ticking(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            with contextlib.suppress(Unavailable):
                while self._tick():  # keys must expire as fast as they can arrive
                    await give_way()

    def _tick(self) -> bool:
        now = time.time()
        if int(now) != self._alive:
            with self._transaction():
                if now - self._alive > OUTAGE:
                    self._note_gap(int(now))
                set_mark(self._database, "alive", int(now))
                # The newest row stays, so that the cursor does not go back after a restart.
                self._database.execute(
                    "DELETE FROM feed WHERE expires < ? AND +sequence < ?", (now - 60, self._view.feed.last)
                )
            self._alive, self._writable = int(now), True
        return self._deliver(Outbox(), now)

    def _note_gap(self, ended: int) -> None:
        set_mark(self._database, "gap", ended)
        for keyed in self.pipeline.keyed.values():
            keyed.gap_ended = ended

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._database:
                yield
        except sqlite3.OperationalError as error:
            self.pipeline.forget()
            if self._writable:
                log.error("cannot write to the data folder: %s", error)
            self._writable = False
            raise Unavailable(f"cannot write to the data folder: {error}") from error
        except Exception:
            self.pipeline.forget()  # or a state that cannot be stored would fail every later request too
            raise
