"""The host with no broker. The states, commands and history from a batch of steps are one SQLite transaction.

Steps are judged in memory, and a request is answered once all of its own are stored. A large one may take several
transactions; if it fails part-way and is sent again, the steps that were stored are seen as duplicates. Small ones that
arrive together share a transaction (group commit).
"""

import asyncio
import contextlib
import logging
import secrets
import sqlite3
import time
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from tripcoil.collector.admission import Pressure, pressure_of
from tripcoil.collector.errors import Unavailable
from tripcoil.collector.time_slices import Job, KeyedLock, run_in_slices, yield_cpu
from tripcoil.detectors.command import Command
from tripcoil.detectors.decisions import Decision, Erasure, Ruling
from tripcoil.detectors.step import Step
from tripcoil.streams.host import OUTAGE, Load
from tripcoil.streams.pipeline import Pipeline
from tripcoil.streams.stage import EVERY_KEY, Observer, Outbox, Stage
from tripcoil.streams.store.database import get_mark, set_mark
from tripcoil.streams.store.erasure import erase_command_log
from tripcoil.streams.store.history_reader import decode_command
from tripcoil.streams.store.integrity import DamagedRow
from tripcoil.streams.view import View

TICK = 0.25
STEPS_A_PART = 32  # between two of these a request may pause
STEPS_A_WRITE = 32 * STEPS_A_PART
REQUESTS_A_GROUP = 32
QUIET_LOOPS = 3  # iterations of the event loop; requests that are waiting in one queue come two apart
_LOST = "a write to the data folder failed while this request was under way"
log = logging.getLogger(__name__)


class _Group(Outbox):
    """The output of small requests that are judged, and wait to be stored together."""

    def __init__(self) -> None:
        super().__init__()
        self.requests, self.is_stored, self.ended = 0, False, asyncio.Event()


class EmbeddedHost:
    """A large request yields now and then. Whatever runs meanwhile first stores what that request has judged."""

    def __init__(self, stages: list[Stage[Any]], view: View, observers: Sequence[Observer] = ()) -> None:
        self.pipeline = Pipeline(stages, view.database)
        self._view = view
        self._database = view.database
        self._observers = observers
        self._alive = 0  # the last second in which a write is known to have worked
        self._writable = True
        self._order = KeyedLock()
        self._unstored: Outbox | None = None  # the output so far of a request that has yielded
        self._waiting: dict[Outbox, tuple[int, float]] = {}  # the steps of each request under way, and since when
        self._failures = 0  # failed transactions; each discards all that was not stored

    async def start(self) -> None:
        """With a damaged database it starts all the same, so that it can say so."""
        try:
            self._resume()
            self._tick()
        except Unavailable:
            if not self._view.integrity.problem:
                raise
        self._ticker = asyncio.create_task(self._keep_ticking())

    def _resume(self) -> None:
        with self._transaction():
            identity = get_mark(self._database, "feed") or secrets.randbits(48)
            set_mark(self._database, "feed", identity)
            self._alive = get_mark(self._database, "alive") or int(time.time())
            set_mark(self._database, "alive", self._alive)
            self._note_gap(get_mark(self._database, "gap") or 0)
            self._view.command_log.log = f"{identity:x}"
            for sequence, command in self._database.execute("SELECT sequence, command FROM feed ORDER BY sequence"):
                try:
                    self._view.command_log.add([(sequence, decode_command(command))])
                except (ValueError, TypeError) as error:
                    raise DamagedRow(f"command {sequence} cannot be read: {error}") from None
            for (last,) in self._database.execute("SELECT seq FROM sqlite_sequence WHERE name = 'feed'"):
                self._view.command_log.last = last  # its row may be gone, and the cursor must not go back

    async def stop(self) -> None:
        self._ticker.cancel()

    async def failure(self) -> None:
        await asyncio.shield(self._ticker)

    def ready(self) -> bool:
        return self._writable

    def pressure(self) -> Pressure:
        waiting, now = self._waiting.values(), time.monotonic()
        return pressure_of(sum(steps for steps, _ in waiting), now - min((at for _, at in waiting), default=now))

    def load(self) -> Load:
        run = self._database.execute
        keys = dict.fromkeys(self.pipeline.caches, 0) | dict(run("SELECT stage, count(*) FROM states GROUP BY stage"))
        (size,) = run("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
        return Load(0, self.pipeline.set_aside, keys, size)

    async def publish(self, out: Outbox) -> None:
        self._waiting[out] = len(out.forwards), time.monotonic()
        try:
            is_small = len(out.forwards) <= STEPS_A_PART and not (out.commands or out.history or out.replaced)
            async with self._order.holding(_keys_of(out)):
                if not is_small:
                    return await run_in_slices(self._delivering(out))
                group = self._join_group(out)
            await self._commit(group)
        finally:
            del self._waiting[out]

    async def decide(self, decision: Decision) -> Ruling:
        with self._transaction():
            ruling = self._view.claims.decide(decision)
        self._view.integrity.check()
        return ruling

    async def publish_policy(self, encoded: bytes) -> None:
        """Nothing to do: this host's Guards get the policy from the control API."""

    def _join_group(self, out: Outbox) -> _Group:
        group = self._unstored
        if not (isinstance(group, _Group) and group.requests < REQUESTS_A_GROUP):
            group = _Group()
        group.requests += 1
        group.forwards = out.forwards
        self._judge(group)
        return group

    async def _commit(self, group: _Group) -> None:
        """The first request waits while others keep joining, and then stores the steps of all. No command waits."""
        if group.requests > 1:
            await group.ended.wait()
        else:
            try:
                quiet = 0
                while quiet < QUIET_LOOPS and self._unstored is group and not group.commands:
                    requests = group.requests
                    await asyncio.sleep(0)
                    quiet = quiet + 1 if requests == group.requests else 0
                if self._unstored is group:
                    (self._store if group.requests == 1 else self._store_paused)()
            finally:
                group.ended.set()
        if not group.is_stored:
            raise Unavailable(self._view.integrity.problem or _LOST)

    def _delivering(self, out: Outbox) -> Job[None]:
        records, failures = out.forwards, self._failures
        out.forwards = records[:STEPS_A_PART]
        self._judge(out)
        for done in range(STEPS_A_PART, len(records), STEPS_A_PART):
            if done % STEPS_A_WRITE == 0:
                self._store()
            yield
            if self._failures != failures:
                raise Unavailable(_LOST)
            if out is not self._unstored:
                out = Outbox()
            out.forwards = records[done : done + STEPS_A_PART]
            self._judge(out)
        self._store()
        self._view.integrity.check()

    def _judge(self, out: Outbox) -> None:
        if out is not self._unstored:
            self._store_paused()
        with self._transaction():
            self.pipeline.run(out)
        self._unstored = out

    def _store(self) -> None:
        """Commits what has been judged, and only then tells anyone of it."""
        if (out := self._unstored) is None:
            return
        with self._transaction():
            self.pipeline.store(out)
            for erasure in (each for each in out.history if isinstance(each, Erasure) and each.key == EVERY_KEY):
                erase_command_log(self._database, erasure)
            numbered = [(self._number(command), command) for command in out.commands]
        self._unstored = None
        self._view.command_log.replace(out.replaced)
        self._view.command_log.add(numbered)
        if out.history:
            for observer in self._observers:
                observer(out)
        if isinstance(out, _Group):
            self._view.integrity.check()
            out.is_stored = True

    def _store_paused(self) -> None:
        """An error in another request's work must not fail this one."""
        try:
            self._store()
        except Unavailable:
            raise
        except Exception:
            log.exception("could not store a paused request's steps")

    def _number(self, command: Command) -> int:
        row = command.expires_at.timestamp(), msgspec.json.encode(command)
        return self._database.execute("INSERT INTO feed VALUES (NULL, ?, ?)", row).lastrowid or 0

    async def _keep_ticking(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            with contextlib.suppress(Unavailable):
                while self._tick():  # keys must expire as fast as they can arrive
                    await yield_cpu()

    def _tick(self) -> bool:
        """Whether more timers may be due."""
        now = time.time()
        if int(now) != self._alive:
            with self._transaction():
                if now - self._alive > OUTAGE:
                    self._note_gap(int(now))
                set_mark(self._database, "alive", int(now))
                self._database.execute("DELETE FROM feed WHERE expires < ?", (now - 60,))
            self._alive, self._writable = int(now), True
        self._store_paused()
        with self._transaction():
            more = self.pipeline.wake(now, out := Outbox())
        self._judge(out)
        self._store()
        return more

    def _note_gap(self, ended: int) -> None:
        set_mark(self._database, "gap", ended)
        for cache in self.pipeline.caches.values():
            cache.gap_ended = ended

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        try:
            with self._view.integrity.guarding(), self._database:
                if self._view.integrity.problem:
                    raise Unavailable(self._view.integrity.problem)
                yield
        except Exception as error:
            self.pipeline.forget()  # or a state that cannot be stored would fail every later request too
            self._unstored, self._failures = None, self._failures + 1
            if not isinstance(error, sqlite3.OperationalError):
                raise
            self._view.integrity.check()
            if self._writable:
                log.error("cannot write to the data folder: %s", error)
            self._writable = False
            raise Unavailable(f"cannot write to the data folder: {error}") from error


def _keys_of(out: Outbox) -> set[str]:
    """The keys to lock. A step that is not linked yet shares only a trace or session id with its session's others."""
    steps = [record for _, _, record in out.forwards if type(record) is Step]
    traces = {step.trace_id for step in steps if step.trace_id}
    return traces.union([step.session for step in steps], [key for _, key, _ in out.forwards])
