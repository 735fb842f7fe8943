"""Reads history as other tools save it, and turns it into spans that the dialects know.

`pieces` cuts a file into records. A coding agent's transcript is read by a `TranscriptReader` (`conversation`). The
rows of a tracing backend come in any order, so each becomes a span or part of one, which `span_sorter` puts together.
"""

from collections.abc import Callable, Iterator

from tripcoil.collector.dialects import UNREADABLE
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
    try:
        found = next((spans for read in _BACKENDS if (spans := read(record)) is not None), None)
    except UNREADABLE as error:
        on_error(error)
        found = None
    if found is None and any(record.get(key) == [] for key in _ENVELOPES):
        found = []
    for row in _rows_in(jaeger.with_processes(record)):
        if (spans := backend_spans(row, on_error)) is not None:
            found = found or []
            found += spans
    return found


def _rows_in(record: Record) -> Iterator[Record]:
    for inner in map(record.get, _ENVELOPES):
        yield from (row for row in (inner if type(inner) is list else [inner]) if type(row) is dict)
