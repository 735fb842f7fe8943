"""Jaeger's traces: from its UI's download and its query API, or span by span as it stores them."""

from typing import Any

from tripcoil.collector.dialects.values import dig, first_name, text
from tripcoil.collector.history.fields import Record, hex_id
from tripcoil.collector.records import Event, Span


def with_processes(record: Record) -> Record:
    """A trace lists its processes once, and each span names one."""
    for span in (record.get("spans") or ()) if "processes" in record else ():
        span["process"] = span.get("process") or dig(record, "processes", span.get("processID"))
    return record


def read(record: Record) -> list[Span] | None:
    return [_span(record, record.get("process"))] if "operationName" in record and "spanID" in record else None


def _span(span: Record, process: Record | None) -> Span:
    tags, start = _pairs(span.get("tags")), float(span["startTime"]) / 1e6
    parents = [each["spanID"] for each in span.get("references") or () if each["traceID"] == span["traceID"]]
    logs = [_pairs(each.get("fields")) for each in span.get("logs") or ()]
    return Span(
        hex_id(span["traceID"].zfill(32), 32),
        hex_id(span["spanID"].zfill(16), 16),
        hex_id(text(dig(parents, 0) or span.get("parentSpanID")).zfill(16), 16),
        text(span.get("operationName")),
        start,
        start + float(span.get("duration") or 0) / 1e6,
        tags,
        _pairs(dig(process, "tags")) | {"service.name": dig(process, "serviceName")},
        first_name(tags.get, ("otel.scope.name", "otel.library.name")),
        tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR",
        text(tags.get("otel.status_description")),
        [Event(first_name(fields.get, ("event", "message")), fields) for fields in logs],
    )


def _pairs(tags: Any) -> Record:
    return {tag["key"]: tag.get("value") for tag in tags or ()}
