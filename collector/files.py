"""Files, folders and standard input, in every format, as batches. What cannot be read is named, and passed over."""

import gzip
import io
import json
import logging
import sys
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from tripcoil.collector.dialects import UNREADABLE
from tripcoil.collector.errors import Malformed
from tripcoil.collector.history import TRANSCRIPTS, backend_spans
from tripcoil.collector.history.conversation import TranscriptReader
from tripcoil.collector.history.fields import Record
from tripcoil.collector.history.pieces import OTLP_JSON, Piece, Warn, objects, pieces
from tripcoil.collector.history.session_filter import SessionFilter
from tripcoil.collector.history.span_sorter import SpanSorter
from tripcoil.collector.otlp import from_json, from_protobuf, json_repair
from tripcoil.collector.records import Batch, add_span

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

log = logging.getLogger(__name__)

ReadInto = Callable[[Any], int]

STDIN = Path("-")
_BUFFER = 1 << 18
_SPANS_AT_ONCE = 128
_MAX_PROBLEMS = 10  # named for one file
_MAX_UNKNOWN = 100  # records of no known format, after which a file that has had no other is given up
_SIGNALS = ("resourceSpans", "resourceLogs", "resourceMetrics")
_COMPANIONS = ("*.meta.json", "tool-results/*", "memory/*.md", "sessions-index.json")  # of Claude Code's transcripts
_BROKEN = (Malformed, OSError, zlib.error, zstd.ZstdError)
_COMPRESSIONS: dict[bytes, Callable[[io.BufferedReader], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,  # Codex compresses a rollout after a week
}


class Unsorted(Batch):
    """A backend's spans, or parts of them, for a `SpanSorter`."""


class Transcribed(Batch):
    """A transcript's spans. Those of its sub-agents may be in other files."""


def read_batches(paths: Sequence[str | Path]) -> Iterator[Batch]:
    """One file after another, and then the backends' spans. Raises Malformed if nothing can be read."""
    readers, sorter = [FileReader(file) for file in files_of(paths)], SpanSorter()
    for reader in readers:
        for batch in reader:
            if isinstance(batch, Unsorted):
                sorter.add(batch.spans)
            else:
                yield batch
    yield from sorted_batches(sorter)
    report_problems([each for reader in readers for each in reader.problems], any(each.found for each in readers))


def sorted_batches(sorter: SpanSorter) -> Iterator[Batch]:
    for batch in sorter.batches():
        if batch.rejected:
            log.warning("exported records were left out, because %s", batch.complaint)
        yield Batch(batch.spans)


def report_problems(problems: list[str], found: bool) -> None:
    """If no history was `found`, they are an error."""
    for problem in problems if found else problems[1:]:
        log.warning("%s", problem)
    if problems and not found:
        raise Malformed(problems[0])


def files_of(paths: Sequence[str | Path]) -> list[Path]:
    """Each file once, without a folder's hidden ones and the notes that Claude Code keeps beside a transcript."""
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        if path != STDIN and not path.exists():
            raise Malformed(f"{path}: No such file or directory")
        found = [path]
        if path != STDIN and path.is_dir():
            inside = (each for each in path.rglob("*") if each.is_file() and not any(map(each.match, _COMPANIONS)))
            found = sorted(each for each in inside if not any(p[0] == "." for p in each.relative_to(path).parts))
        files |= {file.resolve(): file for file in found}
    if not files:
        raise Malformed(f"{paths[0]}: there is no file in this folder")
    return list(files.values())


def size_of(file: Path) -> int | None:
    """None for a pipe, which can be read only once, and only by this process."""
    with suppress(OSError):
        if file != STDIN and file.is_file() and file.absolute().parts[1] not in ("dev", "proc"):
            return file.stat().st_size
    return None


def can_be_shared(file: Path) -> bool:
    """Whether it holds OTLP requests, each of which can be read without the others."""
    with suppress(*_BROKEN), _opened(file, lambda size: None, lambda problem: None) as stream:
        return any(map(_is_otlp, filter(None, [next(pieces(stream, lambda problem: None), None)])))
    return False


class FileReader:
    """Reads one file, or every `step`th piece from `start` on. The attributes say how far it has got."""

    def __init__(self, path: Path, start: int = 0, step: int = 1, wanted: SessionFilter | None = None) -> None:
        self.path, self.position, self.bytes_read = path, 0, 0
        self.found = False  # any history
        self.problems: list[str] = []
        self._start, self._step, self._wanted = start, step, wanted
        self._transcript: TranscriptReader | None = None
        self._unknown, self._first_unknown, self._problem_count = 0, "", 0

    def __iter__(self) -> Iterator[Batch]:
        warn = self._warn if self._start == 0 else lambda problem: None  # every share meets the same damage
        try:
            with _opened(self.path, self._count, warn) as stream:
                yield from self._read(stream, warn)
        except (gzip.BadGzipFile, zlib.error, zstd.ZstdError) as error:
            warn(f"damaged compressed data: {error}")
        except _BROKEN as error:
            warn(getattr(error, "strerror", None) or str(error))
        if self._transcript:
            self._transcript.close()
            yield _transcribed(self._transcript)
        elif self._unknown:
            self._warn(self._first_unknown + (f" ({self._unknown:,} such records)" if self.found else ""))
        if (more := self._problem_count - _MAX_PROBLEMS) > 0:
            self.problems.append(f"{self.path}: {more:,} more records could not be read")

    def _read(self, stream: io.BufferedReader, warn: Warn) -> Iterator[Batch]:
        wanted, self.found = self._wanted, not stream.peek()  # an empty file is an empty history
        may_be_transcribed = wanted is None or wanted.is_named_in(bytes(self.path.absolute()) + stream.peek())
        for self.position, piece in enumerate(pieces(stream, warn)):
            if self.position % self._step == self._start:
                yield from self._decoded(piece)
            if self._transcript and not may_be_transcribed:
                return
            if self._unknown > _MAX_UNKNOWN and not self.found:
                return

    def _decoded(self, piece: Piece, is_whole: bool = False) -> Iterator[Batch]:
        try:
            batch = self._batch(piece)
        except (Malformed, msgspec.DecodeError, UnicodeDecodeError) as error:
            yield from self._salvaged(piece, error, is_whole)
        except UNREADABLE as error:
            self._reject(piece.place, error)
        else:
            if batch and batch.rejected:
                self._warn(f"{piece.place}: {batch.rejected:,} record(s) left out; the first because {batch.complaint}")
            if batch and batch.record_count:
                batch.rejected, batch.complaint = 0, ""
                yield batch

    def _salvaged(self, piece: Piece, error: Exception, is_whole: bool) -> Iterator[Batch]:
        """A line may hold broken characters, several records, or the start of one."""
        if is_whole or piece.is_protobuf or not isinstance(piece.content, bytes):
            return self._warn(f"{piece.place}: {error}")
        for each in objects(json_repair.mended(piece.content), int(piece.place.split()[-1]), self._warn):
            yield from self._decoded(each, is_whole=True)

    def _batch(self, piece: Piece) -> Batch | None:
        content = piece.content
        if not isinstance(content, bytes):
            return self._of_record(content, piece.place)
        if not _is_otlp(piece):
            if type(record := _decode(content)) is not dict:
                raise Malformed("this is not a JSON object")
            if record and not record.keys() & _SIGNALS:
                return self._of_record(record, piece.place)
        if self._wanted and not self._wanted.may_be_in(content, piece.is_protobuf):
            batch = None
        elif piece.is_protobuf:
            batch = from_protobuf.any_signal(content)
            batch = self._wanted.narrowed(batch) if self._wanted else batch
        else:
            batch = from_json.any_signal(content, self._wanted.may_be_in if self._wanted else None)
        self.found = True
        return batch

    def _of_record(self, record: Record, place: str) -> Batch | None:
        if self._transcript is None:
            if (spans := backend_spans(record, partial(self._reject, place))) is not None:
                self.found = True
                return Unsorted(spans)
            if (reader := next((each for each in TRANSCRIPTS if each.knows(record)), None)) is None:
                keys = ", ".join(repr(key[:40]) for key in list(record)[:5])
                self._first_unknown = self._first_unknown or f"{place}: no format that tripcoil reads has {keys}"
                self._unknown += 1
                return None
            self._transcript, self.found = reader(self.path), True
        for part in self._transcript.parts(record):
            try:
                self._transcript.add(part)
            except UNREADABLE as error:
                self._reject(place, error)
        return _transcribed(self._transcript) if len(self._transcript.spans) >= _SPANS_AT_ONCE else None

    def _reject(self, place: str, error: Exception) -> None:
        cause = f"it has no field {error}" if isinstance(error, KeyError) else f"a field has a wrong value ({error})"
        self._warn(f"{place}: a record was left out, because {cause[:200]}")

    def _count(self, size: int) -> None:
        self.bytes_read += size

    def _warn(self, problem: str) -> None:
        self._problem_count += 1
        if self._problem_count <= _MAX_PROBLEMS:
            name = "standard input" if self.path == STDIN else self.path
            self.problems.append(f"{name}{', ' if problem.startswith(('line ', 'message ')) else ': '}{problem}")


def _decode(text: bytes) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:
        with suppress(ValueError):  # Python writes NaN for a missing value
            if b"NaN" in text or b"Infinity" in text:
                return msgspec.json.decode(json.dumps(json.loads(text, parse_constant=lambda _: None)))
        raise


def _is_otlp(piece: Piece) -> bool:
    return piece.is_protobuf or (isinstance(piece.content, bytes) and OTLP_JSON.match(piece.content) is not None)


def _transcribed(transcript: TranscriptReader) -> Batch:
    batch = Transcribed()
    for span in transcript.spans:
        add_span(batch, span)
    transcript.spans.clear()
    return batch


@contextmanager
def _opened(path: Path, on_bytes: Callable[[int], None], warn: Warn) -> Iterator[io.BufferedReader]:
    opening: AbstractContextManager[Any] = nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb")
    with opening as file:
        stream: io.BufferedReader = io.BufferedReader(_CountingReader(file.readinto, on_bytes), _BUFFER)
        for signature, decompress in _COMPRESSIONS.items():
            if stream.peek().startswith(signature):
                read_into = _until_cut_off(decompress(stream), warn)
                stream = io.BufferedReader(_CountingReader(read_into, lambda size: None), _BUFFER)
        yield stream


def _until_cut_off(archive: io.BufferedIOBase, warn: Warn) -> ReadInto:
    def read_into(buffer: Any) -> int:
        try:
            return 0 if archive.closed else archive.readinto1(buffer)
        except EOFError:
            warn("the compressed data is cut off; what came before the cut was read")
            archive.close()
            return 0

    return read_into


class _CountingReader(io.RawIOBase):
    def __init__(self, read_into: ReadInto, on_bytes: Callable[[int], None]) -> None:
        self._read_into, self._on_bytes = read_into, on_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._on_bytes(size := self._read_into(buffer))
        return size
