"""What `replay`, `explain` and `tune` share: their options, and a replay of the history that those name."""

import math
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from tripcoil.cli.terminal import fail, failing_on, warn
from tripcoil.collector.errors import Malformed
from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.file import PolicyError
from tripcoil.detectors.units import parse_time
from tripcoil.streams.replay import Replay
from tripcoil.streams.store.database import FILE_NAME, StoreError, open_database
from tripcoil.streams.store.history_reader import HistoryReader
from tripcoil.streams.store.integrity import is_damage
from tripcoil.tuning import Advance, Progress, TuningError, silently
from tripcoil.tuning.labels import Labels, RunLabel, read_labels, with_verdicts
from tripcoil.tuning.sources import FileSource, HistorySource, Source, Window, replay_under

TraceFiles = Annotated[
    list[str] | None,
    typer.Argument(help="OTLP files or folders; - is standard input. With none, what the server recorded is read."),
]
Kafka = Annotated[str | None, typer.Option(metavar="HOST:PORT[,...]", help="Read the history topic of this cluster.")]
Since = Annotated[str | None, typer.Option(metavar="WHEN", help="From 2027-01-31, 2027-01-31T09:00 (UTC), or 7d ago.")]
Until = Annotated[str | None, typer.Option(metavar="WHEN", help="Up to, and without, this time.")]
LabelsFile = Annotated[
    Path | None, typer.Option("--labels", metavar="FILE.csv", help="Columns: session, and label or outcome.")
]

_TOPIC_LAG = 3600.0  # a step reaches the history topic after it was received, by more if processors were behind


@contextmanager
def failing_on_bad_input() -> Iterator[None]:
    try:
        with failing_on(PolicyError, Malformed, StoreError, TuningError):
            yield
    except Exception as error:
        if not is_damage(error):
            raise
        fail(f"the data folder's database is damaged ({error}): use a backup of it")


def window_of(since: str | None, until: str | None, session: str = "") -> Window:
    window = Window(_time(since, "--since") if since else 0.0, _time(until, "--until") if until else math.inf, session)
    if window.since >= window.until:
        fail("--since must be before --until")
    return window


def source_of(files: list[str] | None, data_dir: Path, kafka: str | None, window: Window) -> Source:
    if files and kafka:
        fail("give either files or --kafka")
    if files:
        return FileSource(files, window)
    return HistorySource(HistoryReader(_topic(kafka, window) if kafka else _data_folder(data_dir)), window)


def replay_history(policies: list[Policy], source: Source, labels_file: Path | None) -> tuple[list[Replay], Labels]:
    """A replay under each policy, and the labels from the file and from the server's console."""
    labels, verdicts = read_labels(labels_file) if labels_file else {}, {}
    if labels_file and not any(each.label or each.outcome for each in labels.values()):
        warn(f"{labels_file} holds no label or outcome")
    if isinstance(source, HistorySource):
        verdicts = {each.key: RunLabel(each.label or "") for each in source.history.labels()}
    with progress_bar() as progress:
        replays = replay_under(source, policies, progress)
    for warning in source.warnings:
        warn(warning)
    _check_labels(labels, replays[-1])
    return replays, with_verdicts(labels, verdicts)


def _check_labels(labels: Labels, replay: Replay) -> None:
    """A label that matches nothing would silently make every rate wrong."""
    if absent := [session for session in labels if replay.history.summary(session) is None]:
        if len(absent) == len(labels):
            fail(f"no session in the labels file is in this history; its first is {absent[0]!r}")
        warn(f"{len(absent):,} of {len(labels):,} labelled sessions are not here, such as {absent[0]!r}")


def share_of(written: str) -> float:
    """For an option. A bare 1 could mean 1% or everything."""
    with suppress(ValueError):
        share = float(written[:-1]) / 100 if written.endswith("%") else float(written)
        if 0 <= share < 1 or (share == 1 and written.endswith("%")):
            return share
    raise typer.BadParameter("write a share such as 1% or 0.01")


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield silently
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(console=Console(stderr=True), transient=True) as bar:

        def begin(work: str, size: int | None) -> Advance:
            for task in bar.task_ids:
                bar.remove_task(task)
            return partial(bar.advance, bar.add_task(work, total=size))

        yield begin


def _time(written: str, option: str) -> float:
    try:
        return parse_time(written, time.time())
    except ValueError as error:
        raise TuningError(f"{option} {error}") from None


def _data_folder(data_dir: Path) -> sqlite3.Connection:
    for folder in (data_dir, data_dir / "kafka"):
        if (folder / FILE_NAME).is_file():
            return open_database(folder, read_only=True)
    raise TuningError(f"nothing is recorded in {data_dir}: name trace files, the server's --data-dir, or --kafka")


def _topic(address: str, window: Window) -> sqlite3.Connection:
    if not find_spec("aiokafka"):
        fail("--kafka needs the extra `kafka`: install tripcoil[kafka]")
    import asyncio

    from tripcoil.kafka_connection import KafkaConnection, KafkaSettingsError
    from tripcoil.streams.kafka.errors import KafkaSetupError
    from tripcoil.streams.kafka.recorded import read_history

    until = window.until + _TOPIC_LAG if math.isfinite(window.until) else None
    with failing_on(KafkaSettingsError, KafkaSetupError), progress_bar() as progress:
        progress("Reading the history topic", None)
        return asyncio.run(read_history(KafkaConnection.from_url(address), window.since, until))
