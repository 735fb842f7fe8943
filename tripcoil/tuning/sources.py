"""Where past steps come from: trace files, or the history that a server kept."""

import math
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial

import msgspec

from tripcoil.collector.files import total_bytes
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.prices import Model, charge, has_own_price, price
from tripcoil.detectors.step import Kind, Step
from tripcoil.detectors.usage import Usage
from tripcoil.streams.encoders import load_encoder
from tripcoil.streams.replay import Replay
from tripcoil.streams.store.history_reader import HistoryReader
from tripcoil.tuning import Progress, silently
from tripcoil.tuning.prefetch import prefetch, read_files

WORTH_A_PROCESS = 8 << 20  # bytes; less is read in the time that a process takes to start
_STEPS_AT_ONCE = 512
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Step).decode


@dataclass(frozen=True)
class Window:
    """Which steps are wanted: by time of receipt, and by the start of their session's id."""

    since: float = 0.0
    until: float = math.inf
    session: str = ""

    def includes(self, step: Step) -> bool:
        unlinked = bool(step.link)  # only the linker knows its session
        return self.since <= step.received < self.until and (unlinked or step.session.startswith(self.session))


EVERYTHING = Window()


def replay_under(
    source: "FileSource | HistorySource", policies: Sequence[Policy], progress: Progress = silently
) -> list[Replay]:
    """The source is read once, since it may be a pipe."""
    replays = [
        Replay(CompiledPolicy(each), load_encoder(each.loops, background=False), source.counted) for each in policies
    ]
    for readings in source.read(policies, progress):
        for replay, steps in zip(replays, readings, strict=True):
            replay.add(steps)
    for replay in replays:
        replay.flush()
    return replays


class FileSource:
    counted = False  # its steps have yet to be linked to sessions and de-duplicated

    def __init__(self, paths: Sequence[str], window: Window = EVERYTHING) -> None:
        self._paths, self._window = paths, window
        self.warnings: list[str] = []  # complete once all is read

    def read(self, policies: Sequence[Policy], progress: Progress) -> Iterator[list[list[Step]]]:
        """Each request's steps, as each policy reads them."""
        size = total_bytes(self._paths)  # None for a pipe, which a second process could not open
        advance, readings = progress("Replaying", size), partial(read_files, self._paths, policies)
        for reading in prefetch(readings) if (size or 0) > WORTH_A_PROCESS else readings():
            advance(reading.size)
            self.warnings += reading.warnings
            steps = reading.steps
            yield steps if self._window == EVERYTHING else [[*filter(self._window.includes, each)] for each in steps]


class HistorySource:
    """Its steps hold digests, not spans, so a policy's `attributes` and `excerpts` cannot change them."""

    counted = True

    def __init__(self, history: HistoryReader, window: Window = EVERYTHING) -> None:
        self._history, self._window = history, window
        self._refused = 0
        self.warnings: list[str] = []

    def read(self, policies: Sequence[Policy], progress: Progress) -> Iterator[list[list[Step]]]:
        # History is kept by session, but breakers and daily caps need all sessions' steps in order of time.
        with closing(sqlite3.connect("")) as sorter:
            sorter.execute("CREATE TABLE steps (at REAL, step BLOB)")
            progress("Reading history", None)
            count = sorter.executemany("INSERT INTO steps VALUES (?, ?)", self._rows()).rowcount
            advance, rows = progress("Replaying", count), sorter.execute("SELECT step FROM steps ORDER BY at, rowid")
            while packed := rows.fetchmany(_STEPS_AT_ONCE):
                yield [[_repriced(_decode(step), policy) for (step,) in packed] for policy in policies]
                advance(len(packed))
        if self._refused:
            refused = f"{self._refused:,} recorded call(s) were refused at the time"
            self.warnings.append(f"{refused}; what they would have led to is unknown")

    def _rows(self) -> Iterator[tuple[float, bytes]]:
        window = self._window
        named = self._history.summary(window.session) if window.session else None
        for summary in [named] if named else self._history.summaries():
            if summary.updated >= window.since and summary.session.startswith(window.session):
                latest = 0.0  # collectors' clocks differ, and a session's own order must hold
                for step in filter(window.includes, self._history.steps(summary.session)):
                    latest = max(latest, step.received)
                    self._refused += step.refused
                    yield latest, _encode(step)


def _repriced(step: Step, policy: Policy) -> Step:
    """A call keeps its recorded cost, unless the policy prices its model or it was stored with none."""
    if step.kind is not Kind.MODEL or step.refused:
        return step
    usage = Usage(step.input_tokens, step.output_tokens, step.cached_tokens)
    if step.usage_only and not step.nested:
        # One that replaces a call with no usage must still take off what that was charged.
        if step.name and not step.estimated_tokens and has_own_price(policy, step.name):
            step.cost_usd, step.estimated_calls = price(policy, step.name, usage, step.end), 0
    elif step.cost_usd is None or (usage and has_own_price(policy, step.name)):
        charge(step, policy, Model(step.name), usage)
    return step
