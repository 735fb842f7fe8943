"""Where past steps come from, files or the history that a server kept, and their replay on every core."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from msgspec import structs

from tripcoil.collector import files
from tripcoil.collector.files import FileReader, Transcribed, Unsorted
from tripcoil.collector.history.session_filter import SessionFilter
from tripcoil.collector.history.span_sorter import SpanSorter
from tripcoil.collector.records import Batch, Span
from tripcoil.collector.traffic_stats import TrafficStats
from tripcoil.collector.translate import translate
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.prices import Model, charge, has_own_price, price
from tripcoil.detectors.step import Kind, Step
from tripcoil.detectors.usage import Usage
from tripcoil.streams.encoders import load_encoder
from tripcoil.streams.history import Summary
from tripcoil.streams.replay import WHOLE, Replay, Shard
from tripcoil.streams.store.history_reader import HistoryReader
from tripcoil.tuning import Progress, silently
from tripcoil.tuning.step_sorter import Row, StepSorter, rows_of
from tripcoil.tuning.workers import Workers, cores

T = TypeVar("T")

WORTH_A_PROCESS = 16 << 20  # bytes; less is read in the time that a process takes to start
_BYTES_PER_STEP = 600  # of a file that takes as long to replay as a stored step
_STEPS_AT_ONCE = 512
_ROWS_PER_REPORT = 20
_MAX_PASSES = 4
_SUB_AGENT = 1 << 40  # added to a position, so that a sub-agent's copy of a call gives way to its parent's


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


def sessions_interact(policy: Policy) -> bool:
    """Breakers and daily caps count all sessions together."""
    return bool(policy.services or policy.tenants or policy.users)


def replay_under(source: "Source", policies: Sequence[Policy], progress: Progress = silently) -> list[Replay]:
    """The source is read once, since it may be a pipe."""
    replays = [
        Replay(CompiledPolicy(each), load_encoder(each.loops, background=False), source.counted) for each in policies
    ]
    local = partial(_judge, replays)
    shared = partial(_history_of_shard, policies, [each.encoder is not None for each in replays], source.counted)
    for policy, history in on_every_core(source, policies, progress, shared, local):
        replays[policy].adopt(history)
    for replay in replays if source.shards > 1 else ():
        replay.sort_sessions()
    return replays


Job = Callable[[StepSorter, Shard], Iterator[T | int]]  # a number says how many more rows it has taken


def on_every_core(
    source: "Source", policies: Sequence[Policy], progress: Progress, job: Job[T], alone: Job[T] | None = None
) -> Iterator[T]:
    """Reads the source, and then runs `job` on each shard of its sessions. With only one, `alone` is run."""
    count = min(cores(), 1 + source.size() // WORTH_A_PROCESS)
    source.shards = shards = 1 if any(map(sessions_interact, policies)) else count
    with TemporaryDirectory(prefix="tripcoil-") as folder, Workers(count) as workers:
        sorter = StepSorter(Path(folder, "steps"))
        rows = source.write(sorter, policies, workers, progress)
        advance = progress("Replaying", rows)
        jobs = [partial(job, sorter, Shard(number, shards)) for number in range(shards)]
        for item in workers.run(jobs) if shards > 1 else (alone or job)(sorter, WHOLE):
            if isinstance(item, int):
                advance(item)
            else:
                yield item


def _judge(replays: Sequence[Replay], sorter: StepSorter, shard: Shard) -> Iterator[int]:
    for number, readings in enumerate(sorter.read(shard), 1):
        for replay, steps in zip(replays, readings, strict=True):
            replay.add(steps)
        if number % _ROWS_PER_REPORT == 0:
            yield _ROWS_PER_REPORT
    for replay in replays:
        replay.flush()
    yield 0


def replay_shard(
    policy: Policy, then: Callable[[Replay], Iterator[T]], sorter: StepSorter, shard: Shard
) -> Iterator[T | int]:
    """A job that replays files with no encoder, and sends back only what `then` makes of the outcome."""
    replay = Replay(CompiledPolicy(policy), None, shard=shard)
    yield from _judge([replay], sorter, shard)
    yield from then(replay)


def _history_of_shard(
    policies: Sequence[Policy], encoders: list[bool], counted: bool, sorter: StepSorter, shard: Shard
) -> Iterator[tuple[int, bytes] | int]:
    replays, written = [], [list[bytes]() for _ in policies]
    for policy, has_encoder, its in zip(policies, encoders, written, strict=True):
        encoder = load_encoder(policy.loops, background=False) if has_encoder else None
        replays.append(Replay(CompiledPolicy(policy), encoder, counted, shard))
        replays[-1].on_history = its.append
    for taken in _judge(replays, sorter, shard):
        yield taken
        for number, its in enumerate(written):
            yield from ((number, history) for history in its)
            its.clear()


@dataclass
class _Read:
    """What a job has read since it last reported."""

    size: int = 0  # bytes
    rows: list[Row] = field(default_factory=list)
    unsorted: list[Span] = field(default_factory=list)
    # In a job's last report:
    problems: list[str] = field(default_factory=list)
    found: bool = False  # any history
    no_agent: str | None = None  # the warning, if there were spans and none is an agent's
    has_steps: bool = False


@dataclass(frozen=True)
class _Translator:
    policies: Sequence[Policy]
    window: Window
    shards: int
    wanted: SessionFilter | None

    def read(self, reader: FileReader, source: int, rank: int, shares: int) -> Iterator[_Read]:
        """`rank` decides between two files' copies of one call."""
        last, traffic, reported = _Read(), TrafficStats(), 0
        for batch in reader:
            read, reported = _Read((reader.bytes_read - reported) // shares), reader.bytes_read
            if isinstance(batch, Unsorted):
                read.unsorted = batch.spans
            else:
                read.rows = self.rows(
                    batch, source, rank if isinstance(batch, Transcribed) else reader.position, last, traffic
                )
            yield read
        last.size, last.found = (reader.bytes_read - reported) // shares, reader.found
        last.problems = reader.problems + [f"{reader.path}: {each}" for each in last.problems]
        yield last

    def rows(self, batch: Batch, source: int, position: int, last: _Read, traffic: TrafficStats) -> list[Row]:
        copies = [structs.replace(batch) for _ in self.policies]
        readings = [translate(*each, None) for each in zip(copies, self.policies, strict=True)]
        if copies[0].rejected and not last.problems:
            last.problems.append(f"records were left out; the first because {copies[0].complaint}")
        last.has_steps = last.has_steps or any(step.kind <= Kind.TOOL for step in readings[0])
        if not (last.has_steps or isinstance(batch, Transcribed)):
            traffic.add(batch, self.policies[0], None)
            last.no_agent = traffic.warning()
        if self.wanted and type(batch) is Batch and source >= 0:
            self.wanted.note(batch, readings[0])
        if self.window != EVERYTHING:
            readings = [[*filter(self.window.includes, steps)] for steps in readings]
        if not isinstance(batch, Transcribed):
            return rows_of(readings, self.shards, source, position, _time_of(batch))
        rows = []
        for steps in zip(*readings, strict=False):
            step, its = steps[0], [[each] for each in steps]
            rows += rows_of(its, self.shards, source, position + _SUB_AGENT * bool(step.agent), step.end, step.span_id)
        return rows


def _time_of(batch: Batch) -> float:
    """Spans are sent after the last of them ends. Log records go by their first, so they precede their spans."""
    if batch.spans:
        return max([span.end for span in batch.spans])
    return min((record.time for record in batch.logs), default=0.0)


class FileSource:
    counted = False  # its steps have yet to be linked to sessions and de-duplicated

    def __init__(self, paths: Sequence[str | Path], window: Window = EVERYTHING) -> None:
        self._sizes, self._window = {file: files.size_of(file) for file in files.files_of(paths)}, window
        self._has_pipe = None in self._sizes.values()
        self._last_reports: list[_Read] = []
        self.shards = 1
        self.warnings: list[str] = []  # complete once all is read

    def size(self) -> int:
        """The bytes that other processes can help with."""
        return 0 if self._has_pipe or self._window.session else sum(filter(None, self._sizes.values()))

    def write(self, sorter: StepSorter, policies: Sequence[Policy], workers: Workers, progress: Progress) -> int:
        def read(wanted: SessionFilter | None) -> int:
            return sorter.write(self._rows(_Translator(policies, self._window, self.shards, wanted), workers, progress))

        count = self._read_session(read) or read(None)
        reports = self._last_reports
        files.report_problems(
            sorted(each for its in reports for each in its.problems), any(its.found for its in reports)
        )
        if not any(each.has_steps for each in reports):
            self.warnings += [each.no_agent for each in reports if each.no_agent][:1]
        return count

    def _read_session(self, read: Callable[[SessionFilter], int]) -> int:
        """Reads only what can belong to the window's session. 0 if that did not find all of it."""
        if self._window.session and not self._has_pipe:
            wanted = SessionFilter(self._window.session)
            for _ in range(_MAX_PASSES):
                count = read(wanted)
                if not (wanted.learn() and wanted.is_usable):
                    return count if wanted.is_usable else 0
        return 0

    def _rows(self, translator: _Translator, workers: Workers, progress: Progress) -> Iterator[Row]:
        total, jobs = sum(filter(None, self._sizes.values())), []
        # The largest are begun first. A fork is larger than what it copied from, so it also ranks lower.
        for rank, (source, (file, size)) in enumerate(
            sorted(enumerate(self._sizes.items()), key=lambda each: each[1][1] or 0)
        ):
            is_large = workers.count > 1 and (size or 0) > total / workers.count / 2
            shares = workers.count if is_large and files.can_be_shared(file) else 1
            readers = [FileReader(file, start, shares, translator.wanted) for start in range(shares)]
            jobs += [partial(translator.read, reader, source, rank, shares) for reader in readers]
        advance, spans, last = progress("Reading", None if self._has_pipe else total), SpanSorter(), _Read()
        self._last_reports = [last]
        for read in workers.run(reversed(jobs)):
            advance(read.size)
            spans.add(read.unsorted)
            yield from read.rows
            if read.found or read.problems:
                self._last_reports.append(read)
        traffic = TrafficStats()
        for position, batch in enumerate(files.sorted_batches(spans)):
            yield from translator.rows(batch, -1, position, last, traffic)


class HistorySource:
    """Its steps hold digests, not spans, so a policy's `attributes` and `excerpts` cannot change them."""

    counted = True

    def __init__(self, history: HistoryReader, window: Window = EVERYTHING) -> None:
        self.history, self._window = history, window
        self._refused = 0
        self.shards = 1
        self.warnings: list[str] = []

    def size(self) -> int:
        return _BYTES_PER_STEP * sum(each.counts.model_calls + each.counts.tool_calls for each in self._sessions())

    def write(self, sorter: StepSorter, policies: Sequence[Policy], workers: Workers, progress: Progress) -> int:
        progress("Reading history", None)
        count = sorter.write(self._rows(policies))
        if self._refused:
            refused = f"{self._refused:,} recorded call(s) were refused at the time"
            self.warnings.append(f"{refused}; what they would have led to is unknown")
        return count

    def _sessions(self) -> Iterator[Summary]:
        window = self._window
        named = self.history.summary(window.session) if window.session else None
        for summary in [named] if named else self.history.summaries():
            if summary.updated >= window.since and summary.session.startswith(window.session):
                yield summary

    def _rows(self, policies: Sequence[Policy]) -> Iterator[Row]:
        at_once = 1 if any(map(sessions_interact, policies)) else _STEPS_AT_ONCE
        for source, summary in enumerate(self._sessions()):
            steps, position = filter(self._window.includes, self.history.steps(summary.session)), 0
            while some := list(islice(steps, at_once)):
                self._refused += sum(step.refused for step in some)
                readings = [[_repriced(structs.replace(step), policy) for step in some] for policy in policies]
                yield from rows_of(readings, self.shards, source, position := position + 1, some[0].received)


Source = FileSource | HistorySource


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
