"""Puts a backend's spans back in order. An export lists the newest first, and may spread a trace over many pages."""

import pickle
import sqlite3
from collections.abc import Iterator
from contextlib import closing

from msgspec import structs

from tripcoil.collector.records import Batch, Span, add_span

_BATCH_BYTES = 1 << 20  # after this much, a batch ends where no trace is under way
_MAX_BATCH_BYTES = 32 << 20


class SpanSorter:
    """Keeps them in a temporary database, so memory does not grow with the input.

    Two spans with one id are parts of one. A span with no id holds what is known of its whole trace.
    """

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE spans (trace TEXT, id TEXT, at REAL, span BLOB)")

    def add(self, spans: list[Span]) -> None:
        rows = ((each.trace_id, each.span_id, each.end or each.start or None, pickle.dumps(each)) for each in spans)
        self._database.executemany("INSERT INTO spans VALUES (?, ?, ?, ?)", rows)

    def batches(self) -> Iterator[Batch]:
        """In order of time. Traces that overlap share a batch, where their spans can be matched."""
        with closing(self._database) as database:
            database.execute("CREATE INDEX by_trace ON spans (trace, id, at)")
            batch, size, until = Batch(), 0, 0.0
            traces = "SELECT trace, min(at), max(at) FROM spans GROUP BY trace HAVING max(id) != '' ORDER BY 2, 1"
            for trace, first, last in database.execute(traces):
                if size > _BATCH_BYTES and (first or 0) > until:
                    yield batch
                    batch, size = Batch(), 0
                until = max(until, last or 0)
                for span, its_size in self._spans_of(trace):
                    add_span(batch, span)
                    if (size := size + its_size) > _MAX_BATCH_BYTES:
                        yield batch
                        batch, size = Batch(), 0
            if size:
                yield batch
            elif not until and database.execute("SELECT 1 FROM spans").fetchone():
                yield Batch(rejected=1, complaint="there are Langfuse traces with no observations; export those too")

    def _spans_of(self, trace: str) -> Iterator[tuple[Span, int]]:
        run, shared = self._database.execute, None
        for (id,) in run("SELECT id FROM spans WHERE trace = ? GROUP BY id ORDER BY id != '', max(at), id", (trace,)):
            span, size = shared, 0
            for (part,) in run("SELECT span FROM spans WHERE trace = ? AND id = ? ORDER BY at, rowid", (trace, id)):
                span, size = _merged(span, pickle.loads(part)), size + len(part)
            if id and span:
                yield span, size
            else:
                shared = span


def _merged(earlier: Span | None, later: Span) -> Span:
    if earlier is None:
        return later
    span = Span(*(new or old for old, new in zip(structs.astuple(earlier), structs.astuple(later), strict=True)))
    span.attributes, span.resource = {**earlier.attributes, **later.attributes}, {**earlier.resource, **later.resource}
    return span
