"""Phoenix's spans: from its REST routes and its UI, and the rows of its data frames. None keeps a span's scope."""

from collections.abc import Iterator
from typing import Any

from tripcoil.collector.dialects.values import dig, first, name, text
from tripcoil.collector.history import tempo
from tripcoil.collector.history.fields import Record, hex_id, mapping, present, seconds, structure
from tripcoil.collector.records import Event, Span

_KIND = "openinference.span.kind"
_LANGCHAIN = ("langgraph_node", "ls_integration", "ls_provider")  # keys of its metadata
# An attribute that ends so is one value, whatever its shape.
_WHOLE = ("value", "metadata", "arguments", "result", "content", "parameters", ".messages", "json_schema")


def read(record: Record) -> list[Span] | None:
    if "start_time_unix_nano" in record and "span_id" in record:
        spans = tempo.read({"batches": [{"scopeSpans": [{"spans": [record]}]}]}) or []
        return [_with_scope(span, dict(span.attributes)) for span in spans]
    has_id = "context.trace_id" in record or mapping(record.get("context")).keys() & {"trace_id", "traceId"}
    return [_span(record)] if has_id or {"span_id", "trace_id", "span_kind"} <= record.keys() else None


def _span(record: Record) -> Span:
    get = (mapping(record.get("context")) | {key.removeprefix("context."): each for key, each in record.items()}).get
    columns = {key.removeprefix("attributes."): each for key, each in record.items() if key.startswith("attributes.")}
    attributes = dict(_flattened(mapping(get("attributes")) | columns, ""))
    if (kind := name(get("span_kind") or get("spanKind")).upper()) not in ("", "UNKNOWN"):
        attributes[_KIND] = kind
    status = mapping(get("status"))
    span = Span(
        hex_id(first(get, ("trace_id", "traceId")), 32),
        hex_id(first(get, ("span_id", "spanId")), 16),
        hex_id(first(get, ("parent_id", "parentId")), 16),
        text(get("name")),
        seconds(first(get, ("start_time", "startTime"))),
        seconds(first(get, ("end_time", "endTime"))),
        {},
        mapping(dig(get("resource"), "attributes")),
        "",
        (first(get, ("status_code", "statusCode")) or status.get("status_code")) == "ERROR",
        text(first(get, ("status_message", "statusMessage")) or status.get("description")),
    )
    events = structure(get("events"))
    for event in events if type(events) is list else ():
        span.events = [*span.events, Event(event["name"], dict(_flattened(mapping(event.get("attributes")), "")))]
    return _with_scope(span, attributes)


def _with_scope(span: Span, attributes: Record) -> Span:
    """Also gathers the metadata, which Phoenix spreads over attributes."""
    spread = {key.removeprefix("metadata."): each for key, each in attributes.items() if key.startswith("metadata.")}
    metadata = mapping(attributes.get("metadata")) | spread
    span.attributes = attributes | present({"metadata": text(metadata or None) or None})
    span.scope = "openinference.instrumentation.langchain" if metadata.keys() & _LANGCHAIN else ""
    return span


def _flattened(nested: Record, prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in present(nested).items():
        inner = None if (prefix + key).endswith(_WHOLE) else structure(value)
        if type(dig(inner, 0)) is dict and type(inner) is list:
            inner = {str(number): each for number, each in enumerate(inner)}
        yield from _flattened(inner, f"{prefix}{key}.") if type(inner) is dict else [(prefix + key, value)]
