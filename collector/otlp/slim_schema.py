"""The fields of OTLP that we read, declared so that protobuf does the least work and forgives the most.

The wire format is the official one. What differs from the official classes:

- Attributes are maps, whose entries have the same layout as OTLP's KeyValue, so a lookup runs in C.
- Lists and maps inside a value stay bytes until they are read, so deep nesting spoils one value and not the request.
- The syntax is proto2, in which invalid UTF-8 comes back as bytes and is not an error.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from tripcoil.collector.records import MAX_DEPTH

_Field = descriptor_pb2.FieldDescriptorProto
_ATTRIBUTES = "attributes"


def _envelope(record: str) -> dict[str, dict[str, tuple[int, str]]]:
    return {
        f"{record}Request": {"resources": (1, f"repeated {record}Resource")},
        f"{record}Resource": {"resource": (1, "Resource"), "scopes": (2, f"repeated {record}Scope")},
        f"{record}Scope": {"scope": (1, "Scope"), "records": (2, f"repeated {record}")},
    }


def _outline() -> dict[str, dict[str, tuple[int, str]]]:
    """OTLP with nothing repeated. Protobuf merges repeats of a single field, so this parses in little memory."""
    pair = "OutlinePair0"
    messages = {
        "OutlineSpanRequest": {"resources": (1, "OutlineSpanResource")},
        "OutlineSpanResource": {"resource": (1, "OutlineResource"), "scopes": (2, "OutlineSpanScope")},
        "OutlineSpanScope": {"records": (2, "OutlineSpan")},
        "OutlineSpan": {"attributes": (9, pair), "events": (11, "OutlineEvent")},
        "OutlineEvent": {"attributes": (3, pair)},
        "OutlineLogRequest": {"resources": (1, "OutlineLogResource")},
        "OutlineLogResource": {"resource": (1, "OutlineResource"), "scopes": (2, "OutlineLogScope")},
        "OutlineLogScope": {"records": (2, "OutlineLog")},
        "OutlineLog": {"body": (5, "OutlineValue0"), "attributes": (6, pair)},
        "OutlineResource": {"attributes": (1, pair)},
        f"OutlineValue{MAX_DEPTH}": {},
        f"OutlinePair{MAX_DEPTH}": {},
    }
    for level in range(MAX_DEPTH):  # unrolled, because recursion would trip protobuf's limit on depth
        messages |= {
            f"OutlinePair{level}": {"value": (2, f"OutlineValue{level}")},
            f"OutlineValue{level}": {"array": (5, f"OutlineArray{level}"), "pairs": (6, f"OutlinePairs{level}")},
            f"OutlineArray{level}": {"values": (1, f"OutlineValue{level + 1}")},
            f"OutlinePairs{level}": {"values": (1, f"OutlinePair{level + 1}")},
        }
    return messages


_MESSAGES: dict[str, dict[str, tuple[int, str]]] = {
    "Value": {
        "string_value": (1, "string"),
        "bool_value": (2, "bool"),
        "int_value": (3, "int64"),
        "double_value": (4, "double"),
        "array_value": (5, "bytes"),
        "kvlist_value": (6, "bytes"),
        "bytes_value": (7, "bytes"),
    },
    "Array": {"values": (1, "repeated Value")},
    "Pair": {"key": (1, "string"), "value": (2, "Value")},
    "Pairs": {"values": (1, "repeated Pair")},
    "Resource": {"attributes": (1, _ATTRIBUTES)},
    "Scope": {"name": (1, "string")},
    "Status": {"message": (2, "string"), "code": (3, "int32")},
    "Event": {"name": (2, "string"), "attributes": (3, _ATTRIBUTES)},
    "Span": {
        "trace_id": (1, "bytes"),
        "span_id": (2, "bytes"),
        "trace_state": (3, "string"),
        "parent_id": (4, "bytes"),
        "name": (5, "string"),
        "start": (7, "fixed64"),
        "end": (8, "fixed64"),
        "attributes": (9, _ATTRIBUTES),
        "dropped_attributes": (10, "uint32"),
        "events": (11, "repeated Event"),
        "status": (15, "Status"),
    },
    "Log": {
        "time": (1, "fixed64"),
        "body": (5, "Value"),
        "attributes": (6, _ATTRIBUTES),
        "trace_id": (9, "bytes"),
        "span_id": (10, "bytes"),
        "observed_time": (11, "fixed64"),
        "event_name": (12, "string"),
    },
    # Spans, log records and metrics share one envelope. Only the places of their times tell them apart.
    "Timed": {
        "log_time": (1, "fixed64"),
        "span_start": (7, "fixed64"),
        "span_end": (8, "fixed64"),
        "log_observed_time": (11, "fixed64"),
    },
    **_envelope("Span"),
    **_envelope("Log"),
    **_envelope("Timed"),
    **_outline(),
}


def _add_field(message: descriptor_pb2.DescriptorProto, name: str, number: int, kind: str) -> None:
    if kind == _ATTRIBUTES:
        entry = message.nested_type.add(name="AttributesEntry", options={"map_entry": True})
        _add_field(entry, "key", 1, "string")
        _add_field(entry, "value", 2, "Value")
        kind = f"repeated {message.name}.AttributesEntry"
    repeated, _, kind = kind.rpartition(" ")
    field = message.field.add(name=name, number=number)
    field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".slim.{kind}"
    if message.name == "Value":
        field.oneof_index = 0


def _pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="slim.proto", package="slim", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name, oneof_decl=[{"name": "kind"}] if name == "Value" else [])
        for field, (number, kind) in fields.items():
            _add_field(message, field, number, kind)
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


_POOL = _pool()


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"slim.{name}"))


Array = _message("Array")
Pairs = _message("Pairs")
SpanRequest = _message("SpanRequest")
LogRequest = _message("LogRequest")
OUTLINES = {"traces": _message("OutlineSpanRequest"), "logs": _message("OutlineLogRequest")}
TimedRequest = _message("TimedRequest")
