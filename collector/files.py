"""Trace files, folders and standard input, as one stream of batches in order of time."""

import gzip
import heapq
import io
import logging
import sys
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from operator import itemgetter
from pathlib import Path
from typing import Any

from tripcoil.collector.errors import Malformed
from tripcoil.collector.otlp import file_forms
from tripcoil.collector.otlp.from_json import NotOtlp
from tripcoil.collector.records import Batch

log = logging.getLogger(__name__)

OnBytes = Callable[[int], None]

_STDIN = Path("-")
_BUFFER = 1 << 18


def read_batches(paths: Sequence[str | Path], on_bytes: OnBytes | None = None) -> Iterator[Batch]:
    """Each file's batches in the order they were written, with several files merged by time.

    `on_bytes` is told of each further piece read from disk. Raises Malformed, naming the file, the line and the cause.
    """
    sources = [source for path in dict.fromkeys(map(Path, paths)) for source in _sources(path, on_bytes)]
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


def _sources(path: Path, on_bytes: OnBytes | None) -> list[Iterator[tuple[float, Batch | None]]]:
    if path == _STDIN or not path.is_dir():
        return [_timed(path, on_bytes)]
    sources: list[Iterator[tuple[float, Batch | None]]] = []
    for file in _files_in(path):
        try:
            with closing(_batches(file, None)) as batches:
                sources.append(_opened_at(_time_of(next(batches, Batch())), file, on_bytes))
        except NotOtlp as error:
            log.warning("skipped %s", error)
            if on_bytes:
                on_bytes(file.stat().st_size)
    if not sources:
        raise Malformed(f"{path}: there is no OTLP file in this folder")
    return sources


def _opened_at(time: float, file: Path, on_bytes: OnBytes | None) -> Iterator[tuple[float, Batch | None]]:
    """Holds the file's place in the merge, so that thousands of files are not all open at once."""
    yield time, None
    yield from _timed(file, on_bytes)


def _timed(path: Path, on_bytes: OnBytes | None) -> Iterator[tuple[float, Batch | None]]:
    rejected, complaint = 0, ""
    for batch in _batches(path, on_bytes):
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


def _batches(path: Path, on_bytes: OnBytes | None) -> Generator[Batch]:
    name = "standard input" if path == _STDIN else str(path)
    try:
        with nullcontext(sys.stdin.buffer) if path == _STDIN else path.open("rb") as file:
            stream: io.BufferedReader = io.BufferedReader(_Reader(file.read, on_bytes), _BUFFER)
            if stream.peek().startswith(b"\x1f\x8b"):
                stream = io.BufferedReader(_Reader(_gunzip(stream, name), None), _BUFFER)
            yield from file_forms.batches(stream, name)
    except (gzip.BadGzipFile, zlib.error) as error:
        raise Malformed(f"{name}: damaged gzip data: {error}") from None
    except OSError as error:
        raise Malformed(f"{name}: {error.strerror}") from None


def _gunzip(stream: io.BufferedReader, name: str) -> Callable[[int], bytes]:
    archive = gzip.GzipFile(fileobj=stream)

    def read(size: int) -> bytes:
        try:
            return b"" if archive.closed else archive.read1(size)
        except EOFError:
            log.warning("%s: the gzip data is cut off; what came before the cut was read", name)
            archive.close()
            return b""

    return read


class _Reader(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes], on_bytes: OnBytes | None) -> None:
        self._read, self._on_bytes = read, on_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._read(min(len(buffer), _BUFFER))
        buffer[: len(piece)] = piece
        if self._on_bytes:
            self._on_bytes(len(piece))
        return len(piece)
