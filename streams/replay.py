"""Judges past steps as a server would have. No timer fires, and nobody obeys."""

from collections.abc import Iterable, Iterator
from typing import Any

from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.policy import Rulebook
from tripcoil.detectors.seen import Deduplicator
from tripcoil.detectors.session import Session, judge
from tripcoil.detectors.session.judge import Judgement
from tripcoil.detectors.step import Step
from tripcoil.streams.pipeline import Pipeline
from tripcoil.streams.stage import Order, Outbox, Stage
from tripcoil.streams.stages import FleetStage, SessionStage, Tracked, stages
from tripcoil.streams.store.database import open_database
from tripcoil.streams.store.history_reader import HistoryReader

STEPS_PER_WRITE = 5000


class Replay:
    """The outcome is in a temporary database, so memory does not grow with the input.

    `counted` is for steps read back from history, which are already linked and told from their twins.
    """

    def __init__(self, book: Rulebook, encoder: Encoder | None, counted: bool = False) -> None:
        database = open_database(None)
        self.book, self.encoder, self.history = book, encoder, HistoryReader(database)
        self.daily_stops: dict[tuple[Scope, str | None], list[Command]] = {}  # each covers many sessions
        again: list[Stage[Any]] = [_Recounting(book, encoder), FleetStage(book)]
        self._pipeline = Pipeline(again if counted else stages(book, encoder), database)
        self._out, self._unwritten = Outbox(), 0

    def add(self, steps: list[Step]) -> None:
        self._out.send_steps(steps)
        self._pipeline.run(self._out)
        self._unwritten += len(steps)
        if self._unwritten >= STEPS_PER_WRITE:
            self.flush()

    def flush(self) -> None:
        """Brings the history up to date."""
        for command in self._out.commands:
            if command.action is Action.STOP and command.scope in (Scope.TENANT, Scope.USER):
                self.daily_stops.setdefault((command.scope, getattr(command, command.scope)), []).append(command)
        self._pipeline.store(self._out)
        self._out, self._unwritten = Outbox(), 0
        if self._pipeline.set_aside:
            raise RuntimeError(f"{self._pipeline.set_aside} steps could not be judged; this is a fault in tripcoil")

    def retrace(self, session_id: str, explain: bool = False) -> Iterator[tuple[Judgement, Session]]:
        """Goes through one session's archived steps again, for what history does not keep of each."""
        session = None
        for step in self.history.steps(session_id):
            session = session or Session(session_id, step.received, seen=_ALREADY_COUNTED)
            if judgement := judge(session, step, self.book, self.encoder, explain):
                yield judgement, session


def replay(requests: Iterable[list[Step]], book: Rulebook, encoder: Encoder | None) -> HistoryReader:
    replayed = Replay(book, encoder)
    for steps in requests:
        replayed.add(steps)
    replayed.flush()
    return replayed.history


class _AlreadyCounted(Deduplicator):
    """A second look for twins would drop the tokens that only a twin reported."""

    def admit(self, step: Step) -> Step:
        return step


_ALREADY_COUNTED = _AlreadyCounted()


class _Recounting(SessionStage):
    def apply(self, key: str, state: Tracked | None, record: Step | Order, out: Outbox) -> Tracked | None:
        if isinstance(record, Step):
            state = state or Tracked(Session(key, record.received))
            state.session.seen = _ALREADY_COUNTED
        return super().apply(key, state, record, out)
