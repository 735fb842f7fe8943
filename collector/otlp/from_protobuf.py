"""Binary OTLP to a Batch. Attribute values stay in protobuf's memory until someone asks for them."""

from collections.abc import Iterator, Mapping
from typing import Any

from google.protobuf.message import DecodeError

from tripcoil.collector.errors import Malformed
from tripcoil.collector.otlp import slim_schema
from tripcoil.collector.records import (
    MAX_DEPTH,
    MAX_PARTS,
    Attributes,
    Batch,
    Event,
    LogRecord,
    Span,
    add_span,
    check_count,
    check_parts,
    optional_id,
    plausible_time,
)

_STATUS_ERROR = 2


class LazyAttributes(Mapping[str, Any]):
    __slots__ = ("_map",)

    def __init__(self, protobuf_map: Any) -> None:
        self._map = protobuf_map

    def get(self, key: str, default: Any = None) -> Any:
        if key not in self._map:  # indexing a protobuf map inserts the key
            return default
        value = self._map[key]
        text = value.string_value
        return text if text and type(text) is str else _value(value)

    def __getitem__(self, key: str) -> Any:
        if key not in self._map:
            raise KeyError(key)
        return self.get(key)

    def __contains__(self, key: object) -> bool:
        return key in self._map

    def __iter__(self) -> Iterator[str]:
        # A key that is not UTF-8 comes as bytes, and no name could match it.
        return iter([key for key in self._map if type(key) is str])

    def __len__(self) -> int:
        return len(self._map)

    def __repr__(self) -> str:
        return repr(dict(self))


def check_shape(body: bytes, signal: str) -> None:
    """Refuses a request of so many tiny parts that parsing it would exhaust memory."""
    if len(body) > 2 * MAX_PARTS:
        # Each part that the outline merges away loses its header, of two bytes or a few more.
        check_parts((len(body) - _parsed(slim_schema.OUTLINES[signal], body).ByteSize()) // 2)


def traces(body: bytes) -> Batch:
    batch, count = Batch(), 0
    for resource, scope, span in _records(slim_schema.SpanRequest, body):
        status, events = span.status, span.events
        if events:
            check_count(count := count + len(events))
        found = Span(
            span.trace_id.hex(),
            span.span_id.hex(),
            span.parent_id.hex(),
            _text(span.name),
            span.start / 1e9,
            span.end / 1e9,
            LazyAttributes(span.attributes),
            resource,
            scope,
            status.code == _STATUS_ERROR,
            _text(status.message),
            [Event(_text(event.name), LazyAttributes(event.attributes)) for event in events[:]] if events else (),
            span.dropped_attributes,
            _text(span.trace_state),
        )
        add_span(batch, found)
    return batch


def logs(body: bytes) -> Batch:
    batch = Batch()
    for resource, scope, record in _records(slim_schema.LogRequest, body):
        attributes = LazyAttributes(record.attributes)
        found = LogRecord(
            plausible_time(record.time / 1e9, record.observed_time / 1e9),
            _text(record.event_name) or str(attributes.get("event.name") or ""),
            _value(record.body),
            attributes,
            resource,
            scope,
            optional_id(record.trace_id.hex(), 32),
            optional_id(record.span_id.hex(), 16),
        )
        batch.logs.append(found)
    return batch


def any_signal(body: bytes) -> Batch:
    """For files, which do not say what they hold. Metrics give an empty batch."""
    for _, _, record in _records(slim_schema.TimedRequest, body):
        if record.span_start or record.span_end:
            return traces(body)
        if record.log_time or record.log_observed_time:
            return logs(body)
    return Batch()


def _parsed(request_type: Any, body: bytes) -> Any:
    try:
        return request_type.FromString(body)
    except DecodeError:
        raise Malformed("not an OTLP export request in protobuf") from None


def _records(request_type: Any, body: bytes) -> Iterator[tuple[Attributes, str, Any]]:
    count = 0
    for group in _parsed(request_type, body).resources:
        resource = LazyAttributes(group.resource.attributes)
        check_count(count := count + 1)
        for scoped in group.scopes:
            scope = _text(scoped.scope.name)
            check_count(count := count + (len(scoped.records) or 1))
            for record in scoped.records:
                yield resource, scope, record


def _text(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="replace")


def _pairs(pairs: Any, depth: int) -> dict[str, Any]:
    return {_text(pair.key): _value(pair.value, depth) for pair in pairs}


def _value(value: Any, depth: int = 0) -> Any:
    kind = value.WhichOneof("kind")
    if kind == "string_value":
        return _text(value.string_value)
    if kind != "array_value" and kind != "kvlist_value":
        return kind and getattr(value, kind)
    if depth >= MAX_DEPTH:
        return None
    try:
        if kind == "array_value":
            return [_value(item, depth + 1) for item in slim_schema.Array.FromString(value.array_value).values]
        return _pairs(slim_schema.Pairs.FromString(value.kvlist_value).values, depth + 1)
    except DecodeError:
        return None
