"""Dialects that report each call as one log record."""

from typing import ClassVar

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from tripcoil.collector.dialects.base import MODEL, USER, Dialect, Keys, SpanCall, Spans
from tripcoil.collector.dialects.messages import Message
from tripcoil.collector.dialects.values import amount, first, first_name, name, text
from tripcoil.collector.records import LogRecord, Span
from tripcoil.detectors.step import Kind

_HIDDEN = ("<REDACTED>", "[REDACTED]")


class EventDialect(Dialect):
    """`kinds` is by event name. A record is read as a span that ended when it was logged."""

    traces_tools = True
    kinds: ClassVar[dict[str, Kind]] = {}
    error: Keys = ("error",)
    prompt: Keys = ("prompt",)

    result_fix = "report results from a hook with POST /v1/report: the events have none"
    delay_fix = "set OTEL_BLRP_SCHEDULE_DELAY=500"

    def event_kind(self, event: str, record: LogRecord) -> Kind | None:
        return self.kinds.get(event)

    def read_event(self, event: str, record: LogRecord) -> SpanCall | None:
        kind = self.event_kind(event, record)
        if kind is None:
            return None
        get = record.attributes.get
        # A record's own span id is that of whatever span was open, so it gets one that a retry would get again.
        identity = text(
            [event, record.time, get("event.sequence"), first(get, self.call_id), first(get, self.arguments)]
        )
        span_id = xxh3_64_hexdigest(identity.encode())
        run = first_name(get, (*self.session, "prompt.id")) or span_id
        trace_id = record.trace_id or xxh3_128_hexdigest(run.encode())
        start = max(record.time - amount(get("duration_ms")) / 1000, 0.0)
        span = Span(trace_id, span_id, "", event, start, record.time, record.attributes, record.resource, record.scope)
        call = self.call(kind, span, Spans())
        call.agent = name(get("agent_id"))
        if get("success") in (False, "false") or (kind is MODEL and first(get, self.error)):
            call.error = ": ".join(text(value) for key in self.error if (value := get(key)))
        if kind is USER and (prompt := text(first(get, self.prompt))) not in _HIDDEN:
            call.output = Message("user", prompt)
        return call
