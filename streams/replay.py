"""Judges past steps as a server would have. No timer issues a command, and no agent obeys one."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from math import inf
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import msgspec

from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.deduplication import Deduplicator
from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.session import SessionState, judge
from tripcoil.detectors.session.judge import Judgement
from tripcoil.detectors.step import Step
from tripcoil.streams.history import Entry
from tripcoil.streams.pipeline import Pipeline
from tripcoil.streams.stage import LINKER, ControlRecord, Outbox
from tripcoil.streams.stages.fleet import FleetStage
from tripcoil.streams.stages.linker import LinkerStage, LinkerStageState
from tripcoil.streams.stages.session_state import SessionStageState
from tripcoil.streams.stages.sessions import SessionStage
from tripcoil.streams.store.database import FILE_NAME, open_database
from tripcoil.streams.store.history_reader import HistoryReader
from tripcoil.streams.store.history_writer import HistoryWriter

STEPS_PER_WRITE = 5000
_DECODED_STATES = 256  # between writes; past sessions come one after another, and are not touched again
_THE_END = -1.0  # a time at which no other timer is due
_IN_ORDER_OF_START = """
    UPDATE sessions SET rowid = -number
    FROM (SELECT id AS session, row_number() OVER (ORDER BY opened DESC, id DESC) AS number FROM sessions)
    WHERE id = session
"""


class Shard(NamedTuple):
    """A share of the sessions. Only the linker knows a linked step's session, so every shard links all steps."""

    number: int = 0
    of: int = 1

    @staticmethod
    def number_of(session: str, shards: int) -> int:
        return crc32(session.partition("~")[0].encode()) % shards  # one that is set apart stays with its namesake


WHOLE = Shard()


class Replay:
    """The outcome is in a temporary database, so memory does not grow with the input.

    `counted` is for steps read back from history, which are already linked and de-duplicated.
    """

    def __init__(
        self, compiled: CompiledPolicy, encoder: Encoder | None, counted: bool = False, shard: Shard = WHOLE
    ) -> None:
        self._database = database = open_database(None)
        self.compiled, self.encoder, self.history = compiled, encoder, HistoryReader(database)
        self.daily_stops: dict[tuple[Scope, str | None], list[Command]] = {}  # each covers many sessions
        self.on_history: Callable[[bytes], None] | None = None  # gets what is written, for another replay's `adopt`
        sessions = (_Recounting if counted else _Replaying)(compiled, encoder)
        self._pipeline = Pipeline([_Linking(compiled, shard), sessions, FleetStage(compiled)], database)
        for cache in self._pipeline.caches.values():
            cache.most_decoded = _DECODED_STATES
        self._out, self._unwritten = Outbox(), 0

    def add(self, steps: list[Step]) -> None:
        self._out.send_steps(steps)
        self._pipeline.run(self._out)
        self._unwritten += len(steps)
        if self._unwritten >= STEPS_PER_WRITE:
            self._store()

    def flush(self) -> None:
        """For the end of the input: judges the steps that still wait, and brings the history up to date."""
        self._store()
        more = True
        while more:
            more = self._pipeline.wake(_THE_END, self._out)
            self._store()

    def adopt(self, history: bytes) -> None:
        """Takes in what the replay of a shard wrote."""
        HistoryWriter(self._database).add(msgspec.msgpack.decode(history, type=list[Entry]))

    def save(self, folder: Path) -> None:
        """Copies its history to where other processes can read it."""
        self._database.commit()
        with closing(sqlite3.connect(folder / FILE_NAME)) as copy:
            self._database.backup(copy)

    def sort_sessions(self) -> None:
        """Shards report in no particular order."""
        self._database.execute(_IN_ORDER_OF_START)

    def _store(self) -> None:
        self._pipeline.store(self._out)
        if self.on_history:
            self.on_history(msgspec.msgpack.encode(self._out.history))
        for command in self._out.commands:
            if command.action is Action.STOP and command.scope in (Scope.TENANT, Scope.USER):
                self.daily_stops.setdefault((command.scope, getattr(command, command.scope)), []).append(command)
        self._out, self._unwritten = Outbox(), 0
        if self._pipeline.set_aside:
            raise RuntimeError(f"{self._pipeline.set_aside} steps could not be judged; this is a fault in tripcoil")

    def retrace(self, session_id: str, explain: bool = False) -> Iterator[tuple[Judgement, SessionState]]:
        """Goes through one session's stored steps again, to get the details that history does not keep."""
        session = None
        for step in self.history.steps(session_id):
            session = session or SessionState(session_id, step.received, seen=_ALREADY_COUNTED)
            if judgement := judge(session, step, self.compiled, self.encoder, explain):
                yield judgement, session


def replay(requests: Iterable[list[Step]], compiled: CompiledPolicy, encoder: Encoder | None) -> HistoryReader:
    replayed = Replay(compiled, encoder)
    for steps in requests:
        replayed.add(steps)
    replayed.flush()
    return replayed.history


class _AlreadyCounted(Deduplicator):
    """De-duplicating again would drop the tokens that only the duplicate report had."""

    def deduplicate(self, step: Step) -> Step:
        return step


_ALREADY_COUNTED = _AlreadyCounted()


class _Linking(LinkerStage):
    def __init__(self, compiled: CompiledPolicy, shard: Shard) -> None:
        super().__init__(compiled)
        self._shard = shard

    def apply(self, key: str, state: LinkerStageState | None, record: Step, out: Outbox) -> LinkerStageState:
        state, (own, shards) = super().apply(key, state, record, out), self._shard
        if shards > 1:
            out.forwards = [
                each for each in out.forwards if each[0] == LINKER or Shard.number_of(each[1], shards) == own
            ]
        return state


class _Replaying(SessionStage):
    """A file does not say when a span arrived, so a step waits until its turn comes or the input ends."""

    def due(self, state: SessionStageState) -> float:
        return _THE_END if state.buffer.waiting or state.incomplete.due() < inf else inf

    def wake(self, key: str, state: SessionStageState, now: float, out: Outbox) -> SessionStageState:
        self._release(key, state, out, inf)
        return state


class _Recounting(_Replaying):
    def _holds(self, state: SessionStageState, step: Step) -> bool:
        return False  # history has them as they were judged

    def apply(
        self, key: str, state: SessionStageState | None, record: Step | ControlRecord, out: Outbox
    ) -> SessionStageState | None:
        if isinstance(record, Step):
            state = state or SessionStageState(SessionState(key, record.received))
            state.session.seen = _ALREADY_COUNTED
        return super().apply(key, state, record, out)
