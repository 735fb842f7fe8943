import contextlib
import json

import pytest
from google.protobuf import json_format
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.otlp.requests import ENCODERS, NOW, TRACE, as_json, logs, pairs, span, traces, value
from tripcoil.collector.errors import Malformed, TooLarge
from tripcoil.collector.otlp.decode import decode
from tripcoil.collector.records import Event, LogRecord, Span

encodings = pytest.mark.parametrize("encoding", ENCODERS)
scalars = st.none() | st.booleans() | st.text() | st.binary() | st.integers(-(2**63), 2**63 - 1)
values = st.recursive(
    scalars | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=6,
)
RICH = traces(span(1, {"a": [1, {"b": 0.5}], "c": "d"}, events=[{"name": "e"}], status={"code": 2}), span(2))
ENCODED = {encoding: encode(RICH) for encoding, encode in ENCODERS.items()}


def through(encoding, request, signal="traces"):
    return decode(ENCODERS[encoding](request), signal, encoding)


def names(batch):
    return [found.name for found in batch.spans]


@encodings
def test_every_field_of_a_span(encoding):
    sent = span(
        2,
        {"n": 0},
        parent_span_id=b"\xab" * 8,
        status={"code": 2, "message": "boom"},
        events=[{"name": "exception", "attributes": pairs({"k": "v"})}],
        dropped_attributes_count=3,
        trace_state="ot=th:8",
        links=[{"trace_id": b"x" * 16}],
    )
    ids, resource, events = (
        (TRACE, f"{2:016x}", "ab" * 8),
        {"service.name": "billing"},
        [Event("exception", {"k": "v"})],
    )
    expected = Span(*ids, "span 2", NOW, NOW + 2, {"n": 0}, resource, "test", True, "boom", events, 3, "ot=th:8")
    assert through(encoding, traces(sent)).spans == [expected]


@encodings
def test_a_log_record_falls_back_on_observed_time_and_the_name_attribute(encoding):
    sent = {
        "observed_time_unix_nano": NOW * 10**9,
        "attributes": pairs({"event.name": "tool_result"}),
        "body": value({"content": "hi"}),
        "trace_id": bytes.fromhex(TRACE),
        "span_id": bytes(8),
    }
    expected = LogRecord(NOW, "tool_result", {"content": "hi"}, {"event.name": "tool_result"}, {}, "", TRACE, "")
    assert through(encoding, logs(sent), "logs").logs == [expected]


@encodings
@settings(max_examples=40)
@given(attributes=st.dictionaries(st.text(), values, max_size=4))
def test_attributes_come_back_as_sent(encoding, attributes):
    found = through(encoding, traces(span(1, attributes))).spans[0].attributes
    assert (found.get("never sent", 7), "never sent" in found) == (7, False)
    assert dict(found) == attributes
    assert all(type(found[key]) is type(sent) for key, sent in attributes.items())


@encodings
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"trace_id": b""}, "trace id"),
        ({"trace_id": bytes(16)}, "trace id"),
        ({"span_id": b"short"}, "span id"),
        ({"start_time_unix_nano": 0, "end_time_unix_nano": 2**64 - 5}, "time"),
    ],
)
def test_good_spans_beside_a_bad_one_are_kept(encoding, fault, cause):
    batch = through(encoding, traces(span(1), span(2, **fault), span(3)))
    assert (names(batch), batch.rejected) == (["span 1", "span 3"], 1)
    assert cause in batch.complaint


@encodings
@pytest.mark.parametrize(
    ("start", "end", "time"), [(0, NOW, NOW), (NOW, 0, NOW), (NOW + 9, NOW, NOW), (NOW, 2**34, NOW)]
)
def test_one_believable_time_is_enough(encoding, start, end, time):
    [found] = through(encoding, traces(span(start_time_unix_nano=start * 10**9, end_time_unix_nano=end * 10**9))).spans
    assert found.start == found.end == time


@encodings
def test_invalid_utf8_costs_only_the_character(encoding):
    body = ENCODERS[encoding](traces(span(1, {"text": "a@b", "key@": 1}, name="n@"), span(2)))
    for marked in (b"a@", b"y@", b"n@"):
        body = body.replace(marked, marked[:1] + b"\xff")
    broken, _ = decode(body, "traces", encoding).spans
    assert (broken.name, dict(broken.attributes)["text"]) == ("n\ufffd", "a\ufffdb")


def test_half_a_surrogate_pair_costs_only_the_character():
    body = as_json(traces(span(1, {"text": "@"}))).replace(b"@", rb"\ud83d\ude00 \\ud83d \ud83d \ude00")
    assert decode(body, "traces", "json").spans[0].attributes["text"] == "😀 \\ud83d \ufffd \ufffd"


def field(number, payload):
    size, length = len(payload), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + payload


def with_span_bytes(extra):
    """A protobuf request whose second span has these bytes added."""
    first, second = (found.SerializeToString() for found in RICH.resource_spans[0].scope_spans[0].spans)
    return field(1, field(2, field(2, first) + field(2, second + extra)))


@pytest.mark.parametrize("depth", [33, 5000])
def test_deep_nesting_costs_only_the_deep_part(depth):
    nested = b""
    for _ in range(depth):
        nested = field(5, field(1, nested))
    binary = with_span_bytes(field(9, field(1, b"deep") + field(2, nested)))
    text = b'{"arrayValue": {"values": [' * depth + b"]}}" * depth
    text = as_json(traces(span(1), span(2, {"deep": "@"}))).replace(b'{"stringValue": "@"}', text)
    expected = None
    for _ in range(30):
        expected = [expected]
    for batch in (decode(binary, "traces", "protobuf"), decode(text, "traces", "json")):
        assert names(batch) == ["span 1", "span 2"]
        assert batch.spans[1].attributes["deep"] == expected


def test_json_as_other_writers_spell_it():
    expected = through("protobuf", RICH)
    assert decode(json_format.MessageToJson(RICH).encode(), "traces", "json") == expected  # base64 ids, enum names
    request = json.loads(as_json(RICH))
    second = request["resourceSpans"][0]["scopeSpans"][0]["spans"][1]
    second.update(traceId=TRACE.upper(), parentSpanId=None, status={}, attributes=None, future={"x": [1]})
    second["endTimeUnixNano"] = int(second["endTimeUnixNano"])
    assert decode(json.dumps(request).encode(), "traces", "json") == expected


def test_a_json_span_of_the_wrong_shape_costs_only_itself():
    batch = decode(as_json(RICH).replace(b'"span 1"', b"[]"), "traces", "json")
    assert (names(batch), batch.rejected) == (["span 2"], 1)
    assert "$.name" in batch.complaint


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        ("protobuf", lambda count: field(1, field(2, field(2, b"") * count))),
        ("protobuf", lambda count: with_span_bytes(field(11, b"") * count)),
        ("json", lambda count: b'{"resourceMetrics":[' + b"0," * count + b"0]}"),
        ("json", lambda count: b'{"resourceSpans":[{"scopeSpans":[{"spans":[' + b"{}," * count + b"{}]}]}]}"),
    ],
)
def test_millions_of_empty_parts_are_refused_before_they_take_memory(encoding, body):
    with pytest.raises(TooLarge):
        decode(body(10_000_000), "traces", encoding)


def test_text_that_looks_like_many_parts_is_just_text():
    for encoding in ENCODERS:
        text = "{},\x12\x00"[: 3 if encoding == "json" else 5] * 3_000_000
        assert through(encoding, traces(span(1, {"text": text}))).spans[0].attributes["text"] == text


@encodings
@settings(max_examples=300)
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), st.binary(max_size=3)), min_size=1, max_size=3))
def test_damaged_requests_are_read_or_refused(encoding, edits):
    body = ENCODED[encoding]
    for place, removed, added in edits:
        at = int(place * len(body))
        body = body[:at] + added + body[at + removed :]
    for signal in ("traces", "logs"):
        with contextlib.suppress(Malformed):
            batch = decode(body, signal, encoding)
            assert all(len(found.trace_id) == 32 and 0 < found.start <= found.end for found in batch.spans)
            assert all(isinstance(key, str) for record in batch.spans + batch.logs for key in dict(record.attributes))
