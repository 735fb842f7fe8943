"""Trace files, folders and standard input, as one stream of batches in order of time."""

import gzip
import heapq
import io
import itertools
import logging
import sys
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from operator import itemgetter
from pathlib import Path
from typing import Any, cast

from tripcoil.collector.errors import Malformed
from tripcoil.collector.otlp.decode import Warn, decode_file
from tripcoil.collector.otlp.from_json import NotOtlp
from tripcoil.collector.records import Batch

log = logging.getLogger(__name__)

OnBytes = Callable[[int], None]
ReadInto = Callable[[Any], int]
Source = Iterator[tuple[float, Batch | None]]

_STDIN = Path("-")
_BUFFER = 1 << 18
_SMALL_FILE = 1 << 20  # read at once, since the system limits how many files may be open


def read_batches(paths: Sequence[str | Path], on_bytes: OnBytes | None = None) -> Iterator[Batch]:
    """Each file's batches in the order they were written, with several files merged by time.

    `on_bytes` is told of each further piece read from disk. Raises Malformed, naming the file, the line and the cause.
    """
    named = list(dict.fromkeys(map(Path, paths)))
    sources = [source for path in named for source in _sources(path, on_bytes, alone=len(named) == 1)]
    for _, batch in heapq.merge(*sources, key=itemgetter(0)):
        if batch is not None:
            yield batch


def total_bytes(paths: Sequence[str | Path]) -> int | None:
    """What `on_bytes` will add up to, or None if a pipe makes that unknown."""
    files = [
        file for path in dict.fromkeys(map(Path, paths)) for file in (_files_in(path) if path.is_dir() else [path])
    ]
    return sum(file.stat().st_size for file in files) if all(map(_can_reopen, files)) else None


def _files_in(folder: Path) -> list[Path]:
    visible = (file for file in folder.rglob("*") if not any(p.startswith(".") for p in file.relative_to(folder).parts))
    return sorted(file for file in visible if file.is_file())


def _can_reopen(path: Path) -> bool:
    return path != _STDIN and path.is_file()


def _sources(path: Path, on_bytes: OnBytes | None, alone: bool) -> list[Source]:
    if path == _STDIN or not path.is_dir():
        return [_timed(path, on_bytes) if alone or not _can_reopen(path) else _opened_late(path, on_bytes)]
    sources = []
    for file in _files_in(path):
        try:
            sources.append(_opened_late(file, on_bytes))
        except NotOtlp as error:
            log.warning("skipped %s", error)
            if on_bytes:
                on_bytes(file.stat().st_size)
    if not sources:
        raise Malformed(f"{path}: there is no OTLP file in this folder")
    return sources


def _opened_late(file: Path, on_bytes: OnBytes | None) -> Source:
    """Yields only the file's first time until the merge reaches it, so thousands of files are not open at once."""
    with closing(_batches(file, None, warn=lambda _: None)) as batches:
        time = next(filter(None, map(_time_of, batches)), 0.0)
    return itertools.chain([(time, None)], _timed(file, on_bytes))


def _timed(path: Path, on_bytes: OnBytes | None) -> Source:
    rejected, complaint = 0, ""
    for batch in _batches(path, on_bytes, log.warning):
        rejected, complaint = rejected + batch.rejected, complaint or batch.complaint
        if batch.spans or batch.logs or batch.rejected:
            yield _time_of(batch), batch
    if rejected:
        log.warning("%d unreadable record(s) left out; the first is at %s", rejected, complaint)


def _time_of(batch: Batch) -> float:
    """Spans are sent after the last of them ends. Log records go by their first, so they precede their spans."""
    if batch.spans:
        return max([span.end for span in batch.spans])
    return min((record.time for record in batch.logs), default=0.0)


def _batches(path: Path, on_bytes: OnBytes | None, warn: Warn) -> Generator[Batch]:
    name = "standard input" if path == _STDIN else str(path)
    try:
        with _open(path) as file:
            stream: io.BufferedReader = io.BufferedReader(_CountingReader(file.readinto, on_bytes), _BUFFER)
            if stream.peek().startswith(b"\x1f\x8b"):
                stream = io.BufferedReader(_CountingReader(_gunzip(stream, name, warn), None), _BUFFER)
            yield from decode_file(stream, name, warn)
    except (gzip.BadGzipFile, zlib.error) as error:
        raise Malformed(f"{name}: damaged gzip data: {error}") from None
    except OSError as error:
        raise Malformed(f"{name}: {error.strerror}") from None


def _open(path: Path) -> AbstractContextManager[io.BufferedIOBase]:
    if path == _STDIN:
        return nullcontext(cast(io.BufferedIOBase, sys.stdin.buffer))
    if path.is_file() and path.stat().st_size <= _SMALL_FILE:
        return io.BytesIO(path.read_bytes())
    return path.open("rb")


def _gunzip(stream: io.BufferedReader, name: str, warn: Warn) -> ReadInto:
    archive = gzip.GzipFile(fileobj=stream)

    def read_into(buffer: Any) -> int:
        try:
            return 0 if archive.closed else archive.readinto1(buffer)
        except EOFError:
            warn(f"{name}: the gzip data is cut off; what came before the cut was read")
            archive.close()
            return 0

    return read_into


class _CountingReader(io.RawIOBase):
    def __init__(self, read_into: ReadInto, on_bytes: OnBytes | None) -> None:
        self._read_into, self._on_bytes = read_into, on_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._read_into(buffer)
        if self._on_bytes:
            self._on_bytes(size)
        return size
