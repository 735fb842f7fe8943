"""Reads history as other tools save it, and turns it into spans that the dialects know.

`pieces` cuts a file into records. A coding agent's transcript is read by a `TranscriptReader` (`conversation`). The
rows of a tracing backend come in any order, so each becomes a span or part of one, which `span_sorter` puts together.
"""

from collections.abc import Callable, Iterator

from tripcoil.collector.dialects import UNREADABLE
from tripcoil.collector.dialects.values import first
from tripcoil.collector.history import jaeger, langfuse, langsmith, phoenix, tempo
from tripcoil.collector.history.atif import Atif
from tripcoil.collector.history.claude_code import ClaudeCode
from tripcoil.collector.history.codex import Codex
from tripcoil.collector.history.conversation import TranscriptReader
from tripcoil.collector.history.fields import Record
from tripcoil.collector.history.gemini_cli import GeminiCLI
from tripcoil.collector.records import Span

TRANSCRIPTS: tuple[type[TranscriptReader], ...] = (Atif, Codex, GeminiCLI, ClaudeCode)
# Each gives None for a record of another format.
_BACKENDS: tuple[Callable[[Record], list[Span] | None], ...] = (
    jaeger.read,
    tempo.read,
    langsmith.read,
    phoenix.read,
    langfuse.read,
)
_STARTS = ("start_time", "startTime")
# The keys under which an API's reply, or an export, lists its rows.
_ENVELOPES = (
    "data",
    "result",
    "trace",
    "traces",
    "observations",
    "spans",
    "runs",
    "child_runs",
    "items",
    "post",
    "patch",
)


def backend_spans(record: Record, on_error: Callable[[Exception], None]) -> list[Span] | None:
    """The spans of a row, and of the rows in it. None if it is no backend's. A bad row costs only itself."""
    frame = _frame_rows(record)
    try:
        found = None if frame else next((spans for read in _BACKENDS if (spans := read(record)) is not None), None)
    except UNREADABLE as error:
        on_error(error)
        found = None
    if found is None and any(record.get(key) == [] for key in _ENVELOPES):
        found = []
    for row in frame or _rows_in(jaeger.with_processes(record)):
        if (spans := backend_spans(row, on_error)) is not None:
            found = found or []
            found += spans
    return found


def _frame_rows(record: Record) -> list[Record]:
    """The rows of a data frame that pandas saved as JSON: split, by column or by index."""
    if type(columns := record.get("columns")) is list and type(rows := record.get("data")) is list:
        return [dict(zip(map(str, columns), row, strict=False)) for row in rows if type(row) is list]
    if not all(type(each) is dict for each in record.values()):
        return []
    if starts := first(record.get, _STARTS):
        return [{column: cells.get(row) for column, cells in record.items()} for row in starts]
    return list(record.values()) if all(first(each.get, _STARTS) for each in record.values()) else []


def _rows_in(record: Record) -> Iterator[Record]:
    for inner in map(record.get, _ENVELOPES):
        yield from (row for row in (inner if type(inner) is list else [inner]) if type(row) is dict)
