"""Judges a replay's sessions again, on every core."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, TypeVar

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.step import Step
from tripcoil.streams.encoders import load_encoder
from tripcoil.streams.replay import Replay
from tripcoil.streams.store.database import open_database
from tripcoil.streams.store.history_reader import HistoryReader
from tripcoil.tuning import Advance
from tripcoil.tuning.workers import Workers, cores

WORTH_A_PROCESS = 20_000  # calls
_SESSIONS_A_JOB = 50


class OfASession(Protocol):
    session: str


S = TypeVar("S", bound=OfASession)
T = TypeVar("T")
Work = Callable[[S, list[Step], Encoder | None], T]  # it travels by pickle


class Reruns:
    def __init__(self, replay: Replay, workers: Workers, copy: Path | None) -> None:
        self.policy, self.encoder = replay.compiled.policy, replay.encoder
        self._workers = workers
        embeddings = self.policy.loops.embeddings if replay.encoder else None
        self._open = partial(_opened, copy, embeddings) if copy else lambda: (replay.history, replay.encoder)

    def each(self, work: Work[S, T], items: Sequence[S], advance: Advance) -> list[T]:
        """In the order of the items."""
        starts, done = range(0, len(items), _SESSIONS_A_JOB), {}
        jobs = [partial(_job, self._open, work, start, items[start : start + _SESSIONS_A_JOB]) for start in starts]
        for start, results in self._workers.run(jobs):
            done[start] = results
            advance(len(results))
        return [result for start in starts for result in done[start]]


@contextmanager
def reruns_of(replay: Replay, calls: int) -> Iterator[Reruns]:
    with ExitStack() as stack:
        count, copy = min(cores(), 1 + calls // WORTH_A_PROCESS), None
        if count > 1:
            copy = Path(stack.enter_context(TemporaryDirectory(prefix="tripcoil-")))
            replay.save(copy)
        yield Reruns(replay, stack.enter_context(Workers(count)), copy)


@cache
def _opened(copy: Path, embeddings: str | None) -> tuple[HistoryReader, Encoder | None]:
    encoder = load_encoder(LoopSettings(embeddings=embeddings), background=False)
    return HistoryReader(open_database(copy, read_only=True)), encoder


def _job(
    opened: Callable[[], tuple[HistoryReader, Encoder | None]], work: Work[S, T], start: int, items: Sequence[S]
) -> Iterator[tuple[int, list[T]]]:
    history, encoder = opened()
    steps = ([step for step in history.steps(each.session) if not step.usage_only] for each in items)
    yield start, [work(item, its, encoder) for item, its in zip(items, steps, strict=True)]
