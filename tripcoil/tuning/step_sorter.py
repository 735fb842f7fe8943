"""Puts the steps of all files in order of time, on disk, where each process can read those of its own sessions."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from tripcoil.detectors.step import Step
from tripcoil.streams.replay import Shard

Readings = Sequence[Sequence[Step]]  # the same spans, as each policy reads them
Row = tuple[int, int, int, float, str | None, bytes]

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    PRAGMA synchronous = OFF;
    CREATE TABLE steps (shard INT, source INT, position INT, at REAL, id TEXT, steps BLOB);
"""
_SORT = """
    CREATE TABLE sorted AS SELECT shard, row FROM (
        SELECT shard, rowid AS row, max(at) OVER (PARTITION BY source ORDER BY position) AS at, source, position
        FROM steps WHERE id IS NULL
        UNION ALL SELECT shard, rowid, at, source, min(position) FROM steps WHERE id NOT NULL GROUP BY id
    ) ORDER BY shard, at, source, position, row
"""
_READ = "SELECT steps FROM sorted CROSS JOIN steps ON steps.rowid = row WHERE sorted.shard = ? ORDER BY sorted.rowid"
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[list[Step]]).decode


def rows_of(readings: Readings, shards: int, source: int, position: int, at: float, id: str | None = None) -> list[Row]:
    """A source's rows keep the order of their positions, whatever their times.

    Rows with an `id` go by time alone, and of those with the same id only the one with the lowest position is kept.
    """
    split: dict[int, list[list[Step]]] = {}
    for policy, steps in enumerate(readings):
        for step in steps:
            for shard in range(shards) if step.link else [Shard.number_of(step.session, shards)]:
                if shard not in split:
                    split[shard] = [[] for _ in readings]
                split[shard][policy].append(step)
    return [(shard, source, position, at, id, _encode(its)) for shard, its in split.items()]


class StepSorter:
    def __init__(self, file: Path) -> None:
        self._file = file

    def write(self, rows: Iterable[Row]) -> int:
        """Replaces what it holds. Returns how many rows `read` will give, over all shards."""
        self._file.unlink(missing_ok=True)
        with closing(sqlite3.connect(self._file)) as database, database:
            database.executescript(_SCHEMA)
            database.executemany("INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?)", rows)
            database.execute(_SORT)
            return int(database.execute("SELECT count(*) FROM sorted").fetchone()[0])

    def read(self, shard: Shard) -> Iterator[list[list[Step]]]:
        with closing(sqlite3.connect(self._file)) as database:
            for (packed,) in database.execute(_READ, (shard.number,)):
                yield _decode(packed)
