"""The fields of OTLP/JSON that we read. Any of them may be absent or null."""

from msgspec import Raw, Struct


class _Message(Struct, rename="camel", gc=False):
    pass


class Value(_Message):
    string_value: str | None = None
    int_value: int | float | None = None  # JavaScript writes large whole numbers with an exponent
    double_value: float | None = None
    bool_value: bool | None = None
    array_value: "Array | None" = None
    kvlist_value: "Pairs | None" = None
    bytes_value: bytes | None = None


class Array(_Message):
    values: list[Value] | None = None


class Pair(_Message):
    key: str = ""
    value: Value | None = None


class Pairs(_Message):
    values: list[Pair] | None = None


class Status(_Message):
    code: int | str | None = None
    message: str | None = None


class Event(_Message):
    name: str | None = None
    attributes: list[Pair] | None = None


class Span(_Message):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    trace_state: str | None = None
    name: str | None = None
    start_time_unix_nano: float | None = None
    end_time_unix_nano: float | None = None
    attributes: list[Pair] | None = None
    dropped_attributes_count: int | None = None
    events: list[Event] | None = None
    status: Status | None = None


class Log(_Message):
    time_unix_nano: float | None = None
    observed_time_unix_nano: float | None = None
    event_name: str | None = None
    body: Value | None = None
    attributes: list[Pair] | None = None
    trace_id: str | None = None
    span_id: str | None = None


class Resource(_Message):
    attributes: list[Pair] | None = None


class Scope(_Message):
    name: str | None = None


class ScopeSpans(_Message):
    scope: Scope | None = None
    spans: list[Raw] | None = None


class ResourceSpans(_Message):
    resource: Resource | None = None
    scope_spans: list[ScopeSpans] | None = None


class ScopeLogs(_Message):
    scope: Scope | None = None
    log_records: list[Raw] | None = None


class ResourceLogs(_Message):
    resource: Resource | None = None
    scope_logs: list[ScopeLogs] | None = None


class Request(_Message):
    """Records are read one by one: a bad one then costs only itself, and their parts stay in the cache."""

    resource_spans: list[ResourceSpans] | None = None
    resource_logs: list[ResourceLogs] | None = None
    resource_metrics: list[Raw] | None = None
