"""The body of one export request, as a Batch."""

from typing import Literal

from tripcoil.collector.otlp import from_json, from_protobuf
from tripcoil.collector.records import Batch

Signal = Literal["traces", "logs"]
Encoding = Literal["protobuf", "json"]


def decode(body: bytes, signal: Signal, encoding: Encoding) -> Batch:
    """Raises Malformed if the request as a whole cannot be read. A bad record is counted in `rejected`."""
    if encoding == "protobuf":
        from_protobuf.check_shape(body, signal)
        return from_protobuf.traces(body) if signal == "traces" else from_protobuf.logs(body)
    from_json.check_shape(body)
    try:
        return from_json.any_signal(body) if body else Batch()
    except from_json.NotOtlp as error:
        # Unknown fields must be ignored, so this is a success, but one that carries a warning.
        return Batch(complaint=str(error))
