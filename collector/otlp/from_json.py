"""OTLP/JSON to a Batch."""

import binascii
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.json import Decoder

from tripcoil.collector.errors import Malformed
from tripcoil.collector.otlp.json_repair import count_marks, mended, shallow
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

T = TypeVar("T")
Keep = Callable[[bytes], bool]


class _Message(Struct, rename="camel", gc=False):
    """The fields of OTLP/JSON that we read. Any of them may be absent or null."""


class _Value(_Message):
    string_value: str | None = None
    int_value: int | float | None = None  # JavaScript writes large whole numbers with an exponent
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Pairs | None" = None
    bytes_value: bytes | None = None


class _Array(_Message):
    values: list[_Value] | None = None


class _Pair(_Message):
    key: str = ""
    value: _Value | None = None


class _Pairs(_Message):
    values: list[_Pair] | None = None


class _Status(_Message):
    code: int | str | None = None
    message: str | None = None


class _Event(_Message):
    name: str | None = None
    attributes: list[_Pair] | None = None


class _Span(_Message):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    trace_state: str | None = None
    name: str | None = None
    start_time_unix_nano: float | None = None
    end_time_unix_nano: float | None = None
    attributes: list[_Pair] | None = None
    dropped_attributes_count: int | None = None
    events: list[_Event] | None = None
    status: _Status | None = None


class _Log(_Message):
    time_unix_nano: float | None = None
    observed_time_unix_nano: float | None = None
    event_name: str | None = None
    body: _Value | None = None
    attributes: list[_Pair] | None = None
    trace_id: str | None = None
    span_id: str | None = None


class _Resource(_Message):
    attributes: list[_Pair] | None = None


class _Scope(_Message):
    name: str | None = None


class _ScopeSpans(_Message):
    scope: _Scope | None = None
    spans: list[Raw] | None = None


class _ResourceSpans(_Message):
    resource: _Resource | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _ScopeLogs(_Message):
    scope: _Scope | None = None
    log_records: list[Raw] | None = None


class _ResourceLogs(_Message):
    resource: _Resource | None = None
    scope_logs: list[_ScopeLogs] | None = None


class _Request(_Message):
    """Records are read one by one: a bad one then costs only itself, and their parts stay in the cache."""

    resource_spans: list[_ResourceSpans] | None = None
    resource_logs: list[_ResourceLogs] | None = None
    resource_metrics: list[Raw] | None = None


# Not strict, because 64-bit numbers may be written as strings.
_REQUEST = Decoder(_Request, strict=False)
_KEYS = Decoder(dict[str, Raw])
_SPAN = Decoder(_Span, strict=False)
_LOG = Decoder(_Log, strict=False)

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_STATUS_ERROR = (2, "2", "STATUS_CODE_ERROR")


class NotOtlp(Malformed):
    """Well-formed, but some other kind of data."""


def check_shape(body: bytes) -> None:
    # Counting without regard to strings is quick, and can only be too high.
    if len(body) > 2 * MAX_PARTS and sum(map(body.count, b",[{")) > 2 * MAX_PARTS:
        check_parts(count_marks(body) // 2)


def any_signal(body: bytes, keep: Keep | None = None) -> Batch:
    """The spans and log records of one request, or those whose text or resource `keep` takes. Metrics give none."""
    request = _request(body)
    if request.resource_spans is None and request.resource_logs is None and request.resource_metrics is None:
        _require_empty(body)
    batch = Batch()
    spans = [(g.resource, [(s.scope, s.spans) for s in g.scope_spans or ()]) for g in request.resource_spans or ()]
    for resource, scope, span in _records(spans, _SPAN, batch, keep):
        add_span(batch, _span(span, resource, scope))
    logs = [(g.resource, [(s.scope, s.log_records) for s in g.scope_logs or ()]) for g in request.resource_logs or ()]
    for resource, scope, record in _records(logs, _LOG, batch, keep):
        batch.logs.append(_log(record, resource, scope))
    return batch


def _request(body: bytes) -> _Request:
    try:
        return _leniently(_REQUEST, body)
    except msgspec.ValidationError as error:
        raise Malformed(f"not an OTLP export request: {error}") from None
    except msgspec.DecodeError as error:
        raise Malformed(str(error)) from None


def _leniently(decoder: Decoder[T], text: bytes | Raw) -> T:
    """Broken characters and too deep a value cost only themselves."""
    try:
        return decoder.decode(text)
    except _UNREADABLE:
        text = mended(bytes(text))
    try:
        return decoder.decode(text)
    except RecursionError:
        return decoder.decode(shallow(text))


def _require_empty(body: bytes) -> None:
    keys = [key for key in _leniently(_KEYS, body) if key not in _Request.__struct_encode_fields__]
    if keys:
        found = ", ".join(repr(key[:40]) for key in keys[:5])
        raise NotOtlp(f"not an OTLP export request: expected the key 'resourceSpans' or 'resourceLogs', found {found}")


def _records(
    groups: list[Any], decoder: Decoder[T], batch: Batch, keep: Keep | None
) -> Iterator[tuple[Attributes, str, T]]:
    count = 0
    for resource, scopes in groups:
        attributes = _pairs(resource and resource.attributes)
        for scope, records in scopes:
            name = (scope and scope.name) or ""
            check_count(count := count + len(records or ()))
            if keep and not keep(repr(attributes).encode()):
                records = [record for record in records or () if keep(bytes(record))]
            for record in records or ():
                try:
                    yield attributes, name, _leniently(decoder, record)
                except _UNREADABLE as error:
                    batch.reject(f"a record could not be read: {str(error)[:200]}")


def _span(span: _Span, resource: Attributes, scope: str) -> Span:
    status = span.status
    return Span(
        _id(span.trace_id),
        _id(span.span_id),
        _id(span.parent_span_id),
        span.name or "",
        (span.start_time_unix_nano or 0) / 1e9,
        (span.end_time_unix_nano or 0) / 1e9,
        _pairs(span.attributes),
        resource,
        scope,
        status is not None and status.code in _STATUS_ERROR,
        (status.message or "") if status else "",
        [Event(event.name or "", _pairs(event.attributes)) for event in span.events] if span.events else (),
        (span.dropped_attributes_count or 0) & 0xFFFFFFFF,
        span.trace_state or "",
    )


def _log(record: _Log, resource: Attributes, scope: str) -> LogRecord:
    attributes = _pairs(record.attributes)
    return LogRecord(
        plausible_time((record.time_unix_nano or 0) / 1e9, (record.observed_time_unix_nano or 0) / 1e9),
        record.event_name or str(attributes.get("event.name") or ""),
        _value(record.body, 0),
        attributes,
        resource,
        scope,
        optional_id(_id(record.trace_id), 32),
        optional_id(_id(record.span_id), 16),
    )


def _id(text: str | None) -> str:
    """Hex as OTLP requires, or base64 as protobuf's own JSON printers write it: only that ends in padding."""
    if not text:
        return ""
    try:
        if text[-1] == "=":
            return binascii.a2b_base64(text.replace("-", "+").replace("_", "/")).hex()
        return binascii.a2b_hex(text).hex()
    except ValueError:
        return ""


def _pairs(pairs: list[_Pair] | None, depth: int = 0) -> dict[str, Any]:
    if not pairs:
        return {}
    return {pair.key: ((value := pair.value) and value.string_value) or _value(value, depth) for pair in pairs}


def _value(value: _Value | None, depth: int) -> Any:
    if value is None:
        return None
    if value.string_value is not None:
        return value.string_value
    if value.int_value is not None:
        return value.int_value if -(2**63) <= value.int_value < 2**63 else None
    if value.double_value is not None:
        return value.double_value
    if value.bool_value is not None:
        return value.bool_value
    if value.array_value is not None and depth < MAX_DEPTH:
        return [_value(item, depth + 1) for item in value.array_value.values or ()]
    if value.kvlist_value is not None and depth < MAX_DEPTH:
        return _pairs(value.kvlist_value.values, depth + 1)
    return value.bytes_value
