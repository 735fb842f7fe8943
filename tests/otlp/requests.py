"""Export requests, built with the official protobuf classes."""

import base64
import json

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

NOW = 1_800_000_000
TRACE = "0af7651916cd43dd8448eb211c80319c"


def value(plain):
    if isinstance(plain, list):
        return {"array_value": {"values": [value(item) for item in plain]}}
    if isinstance(plain, dict):
        return {"kvlist_value": {"values": pairs(plain)}}
    kinds = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value", bytes: "bytes_value"}
    return {} if plain is None else {kinds[type(plain)]: plain}


def pairs(attributes):
    return [{"key": key, "value": value(plain)} for key, plain in attributes.items()]


def span(number=1, attributes=None, **fields):
    """Span `number` is named after it, and ends that many seconds after NOW."""
    return {
        "trace_id": bytes.fromhex(TRACE),
        "span_id": number.to_bytes(8),
        "name": f"span {number}",
        "start_time_unix_nano": NOW * 10**9,
        "end_time_unix_nano": (NOW + number) * 10**9,
        "attributes": pairs(attributes or {}),
        **fields,
    }


def traces(*spans):
    resource = {"attributes": pairs({"service.name": "billing"})}
    scope = {"scope": {"name": "test"}, "spans": spans}
    return ExportTraceServiceRequest(resource_spans=[{"resource": resource, "scope_spans": [scope]}])


def logs(*records):
    return ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": records}]}])


def metrics():
    metric = {"name": "sixteen.letters.", "sum": {"data_points": [{"as_int": 1, "time_unix_nano": NOW * 10**9}]}}
    return ExportMetricsServiceRequest(resource_metrics=[{"scope_metrics": [{"metrics": [metric]}]}])


def as_protobuf(request):
    return request.SerializeToString()


def as_json(request):
    def hex_ids(fields):
        return {key: base64.b64decode(item).hex() if key.endswith("Id") else item for key, item in fields.items()}

    printed = json_format.MessageToJson(request, use_integers_for_enums=True)
    return json.dumps(json.loads(printed, object_hook=hex_ids), ensure_ascii=False).encode()


ENCODERS = {"protobuf": as_protobuf, "json": as_json}


def of_size(size):
    """A protobuf request of exactly `size` bytes."""
    overhead = len(as_protobuf(traces(span(1, {"pad": "x" * (size - 200)})))) - (size - 200)
    body = as_protobuf(traces(span(1, {"pad": "x" * (size - overhead)})))
    assert len(body) == size
    return body
