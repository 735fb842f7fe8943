"""Spans and log records as the dialects see them, whichever encoding they came in."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

# Values are str, bool, int, float, bytes, list or dict. They may be decoded on access, so read only what you need.
# An empty or unreadable value is None. Keys come in no particular order.
Attributes = Mapping[str, Any]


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
