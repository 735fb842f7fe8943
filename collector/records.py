"""Spans and log records as the dialects see them, and what makes one usable, whichever encoding it came in."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from tripcoil.collector.errors import TooLarge

# Values are str, bool, int, float, bytes, list or dict. They may be decoded on access, so read only what you need.
# An empty or unreadable value is None. Keys come in no particular order.
Attributes = Mapping[str, Any]
MAX_RECORDS = 1_000_000  # spans, their events and log records, in one request
MAX_PARTS = 4_000_000  # also attributes and list items; an empty part takes two bytes to send and a hundred to hold
MAX_DEPTH = 30  # lists and maps inside one value; what lies deeper reads as None

_LATEST = 7_258_118_400.0  # the year 2200; a negative time that was sent as unsigned lands beyond it
_NO_TRACE = "0" * 32
_NO_SPAN = "0" * 16


class Event(Struct, gc=False):
    name: str
    attributes: Attributes


class Span(Struct, gc=False):
    trace_id: str  # ids are lower-case hex
    span_id: str
    parent_id: str  # empty for a root
    name: str
    start: float  # Unix seconds
    end: float
    attributes: Attributes
    resource: Attributes
    scope: str
    failed: bool = False
    status_message: str = ""
    events: Sequence[Event] = ()
    dropped_attributes: int = 0
    trace_state: str = ""


class LogRecord(Struct, gc=False):
    time: float  # when it happened, else when it was observed
    event_name: str  # the field, else the attribute `event.name`
    body: Any
    attributes: Attributes
    resource: Attributes
    scope: str
    trace_id: str = ""
    span_id: str = ""


class Batch(Struct):
    """One export request."""

    spans: list[Span] = []
    logs: list[LogRecord] = []
    rejected: int = 0  # records that could not be read; those beside them are kept
    complaint: str = ""  # what was wrong with the first of them

    def reject(self, complaint: str) -> None:
        self.rejected += 1
        self.complaint = self.complaint or complaint

    @property
    def record_count(self) -> int:
        return len(self.spans) + len(self.logs)


def check_count(records: int) -> None:
    if records > MAX_RECORDS:
        raise TooLarge(f"one request may hold {MAX_RECORDS:,} records at most; send smaller batches")


def check_parts(parts: int) -> None:
    if parts > MAX_PARTS:
        raise TooLarge(f"one request may hold about {MAX_PARTS:,} values at most; send smaller batches")


def add_span(batch: Batch, span: Span) -> None:
    """Add the span to the batch, or count it as rejected."""
    if len(span.trace_id) != 32 or span.trace_id == _NO_TRACE:
        return batch.reject(f"span {span.name[:80]!r} needs a trace id of 16 bytes, not all zero")
    if len(span.span_id) != 16 or span.span_id == _NO_SPAN:
        return batch.reject(f"span {span.name[:80]!r} needs a span id of 8 bytes, not all zero")
    if not 0 < span.start <= span.end < _LATEST:
        # One plausible time is enough to place a span, which then has no duration.
        span.start = span.end = plausible_time(span.end, span.start)
        if not span.end:
            return batch.reject(f"span {span.name[:80]!r} needs a time between the years 1970 and 2200")
    span.parent_id = optional_id(span.parent_id, 16)
    return batch.spans.append(span)


def plausible_time(time: float, otherwise: float) -> float:
    """The first of two times that could be true, or 0."""
    return time if 0 < time < _LATEST else otherwise if 0 < otherwise < _LATEST else 0.0


def optional_id(digits: str, length: int) -> str:
    return digits if len(digits) == length and digits.strip("0") else ""
