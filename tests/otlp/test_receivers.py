import asyncio
import gzip
import json
import zlib

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.otlp.requests import ENCODERS, as_json, as_protobuf, logs, metrics, span, traces
from tripcoil.collector.errors import CannotListen, Overloaded, Unavailable
from tripcoil.collector.otlp.listen import listen
from tripcoil.collector.otlp.receiver import Receiver

GOOD = as_protobuf(traces(span(1)))
TYPES = {"protobuf": "application/x-protobuf", "json": "application/json"}
COMPRESSIONS = [
    ("identity", bytes),
    ("gzip", gzip.compress),
    ("GZIP", lambda body: gzip.compress(body[:9]) + gzip.compress(body[9:])),
    ("deflate", zlib.compress),
]


async def refusal(call):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    return caught.value


@pytest.mark.parametrize("encoding", TYPES)
async def test_http_takes_every_compression_chunked_and_answers_in_kind(receiver, encoding):
    async def chunks(body):
        for start in range(0, len(body), 7):
            yield body[start : start + 7]

    server = await receiver()
    for name, compress in COMPRESSIONS:
        body = chunks(compress(ENCODERS[encoding](traces(span(1)))))
        reply = await server.post(body, content_type=TYPES[encoding] + "; charset=utf-8", Content_Encoding=name)
        assert (reply.status, reply.content_type) == (200, TYPES[encoding])
        assert reply.body == (b"{}" if encoding == "json" else b"")
    assert [found.name for found in server.spans] == ["span 1"] * len(COMPRESSIONS)


@pytest.mark.parametrize("compression", grpc.Compression)
async def test_grpc_takes_every_compression(receiver, compression):
    server = await receiver()
    assert await server.call(as_protobuf(traces(span(1, {"text": "a" * 9999}))), compression=compression) == b""
    assert server.spans[0].attributes["text"] == "a" * 9999


async def test_logs_are_taken_while_metrics_and_empty_requests_just_succeed(receiver):
    server = await receiver()
    for signal, request in {"logs": logs({"event_name": "e"}), "metrics": metrics(), "traces": traces()}.items():
        for body in (as_protobuf(request), b""):
            assert (await server.post(body, f"/v1/{signal}")).status == 200
            assert await server.call(body, signal) == b""
    assert [record.event_name for batch in server.batches for record in batch.logs] == ["e", "e"]
    assert len(server.batches) == 2
    assert server.receiver.counts.requests["grpc", "metrics"] == 2


async def test_a_bad_span_makes_a_partial_success(receiver):
    server = await receiver()
    request = traces(span(1), span(2, trace_id=b""))
    over_json = json.loads((await server.post(as_json(request), content_type="application/json")).body)
    assert over_json["partialSuccess"]["rejectedSpans"] == "1"
    for body in ((await server.post(as_protobuf(request))).body, await server.call(as_protobuf(request))):
        partial = ExportTraceServiceResponse.FromString(body).partial_success
        assert (partial.rejected_spans, partial.error_message) == (1, over_json["partialSuccess"]["errorMessage"])
        assert "'span 2' needs a trace id" in partial.error_message
    assert (server.receiver.counts.records["traces"], server.receiver.counts.rejected["traces"]) == (3, 3)


async def test_json_that_is_not_otlp_succeeds_with_a_warning(receiver):
    reply = await (await receiver()).post(b'{"resource_spans": []}', content_type="application/json")
    assert reply.status == 200
    assert "found 'resource_spans'" in json.loads(reply.body)["partialSuccess"]["errorMessage"]


@pytest.mark.parametrize(
    ("body", "options", "status", "cause"),
    [
        (b"\xff\xff", {}, 400, "not an OTLP export request"),
        (b"{]", {"content_type": "application/json"}, 400, "JSON is malformed"),
        (GOOD, {"Content_Encoding": "gzip"}, 400, "not valid gzip"),
        (gzip.compress(GOOD)[:-3], {"Content_Encoding": "gzip"}, 400, "cut off"),
        (GOOD, {"Content_Encoding": "zstd"}, 415, "Content-Encoding must be"),
        (GOOD, {"path": "/"}, 404, "send to /v1/traces"),
        # The types that a page may send without asking first, and a page after DNS rebinding.
        (GOOD, {"content_type": "text/plain"}, 415, "Content-Type must be"),
        (GOOD, {"content_type": "application/x-www-form-urlencoded"}, 415, "Content-Type must be"),
        (GOOD, {"Origin": "http://page.example:4318", "Host": "page.example:4318"}, 403, "web pages"),
    ],
)
async def test_http_refusals_name_the_cause(receiver, body, options, status, cause):
    server = await receiver()
    reply = await server.post(body, **options)
    is_json = reply.content_type == "application/json"
    assert reply.status == status
    assert cause in (json.loads(reply.body)["message"] if is_json else Status.FromString(reply.body).message)
    assert (server.batches, server.receiver.counts.refusals.total()) == ([], 1)
    assert (await server.post(GOOD)).status == 200


async def test_only_post_is_allowed_and_no_preflight_passes(receiver):
    server = await receiver()
    async with server.session.get(server.url + "/v1/traces") as reply:
        assert (reply.status, reply.headers["Allow"]) == (405, "POST")
    async with server.session.options(server.url + "/v1/traces", headers={"Origin": "null"}) as reply:
        assert reply.status == 403
        assert "Access-Control-Allow-Origin" not in reply.headers


async def test_broken_http_is_counted_and_its_headers_stay_out_of_the_log(receiver, caplog):
    server = await receiver()
    reader, writer = await asyncio.open_connection(*server.at.http)
    writer.write(b"POST /v1/traces HTTP/1.1\r\nAuthorization: Bearer hunter2\x00\r\n\r\n")
    assert b" 400 " in await reader.readline()
    writer.close()
    assert server.receiver.counts.refusals == {("http", "malformed"): 1}
    assert "hunter2" not in caplog.text


async def test_grpc_refuses_what_it_cannot_decode(receiver):
    error = await refusal((await receiver()).call(b"\xff\xff"))
    assert error.code() == grpc.StatusCode.INVALID_ARGUMENT


async def test_the_token_decides_the_grant(receiver):
    server = await receiver(token="s3cret")
    for header in ("", "Bearer other", "Basic s3cret"):
        reply = await server.post(GOOD, Authorization=header)
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
        error = await refusal(server.call(GOOD, metadata=[("authorization", header)]))
        assert error.code() == grpc.StatusCode.UNAUTHENTICATED
    assert (await server.post(b"", "/v1/metrics")).status == 401
    await server.post(GOOD, Authorization="bearer s3cret")
    await server.call(GOOD, metadata=[("authorization", "Bearer s3cret")])
    assert server.grants == ["grant for s3cret"] * 2


@pytest.mark.parametrize(("error", "status"), [(Overloaded("busy"), 503), (Unavailable("no broker"), 503)])
async def test_a_passing_failure_says_when_to_retry(receiver, error, status):
    server = await receiver()
    server.errors = [error, error]
    reply = await server.post(GOOD)
    assert (reply.status, reply.headers["Retry-After"]) == (status, "1")
    refused = await refusal(server.call(GOOD))
    assert (refused.code(), refused.details()) == (grpc.StatusCode.UNAVAILABLE, str(error))
    retry = RetryInfo()
    Status.FromString(refused.trailing_metadata()["grpc-status-details-bin"]).details[0].Unpack(retry)
    assert retry.retry_delay.seconds == 1


async def test_a_fault_of_ours_is_logged_and_not_shown_to_the_sender(receiver, caplog):
    server = await receiver()
    server.errors = [KeyError("private")]
    reply = await server.post(GOOD)
    assert reply.status == 500
    assert b"private" not in reply.body
    assert "private" in caplog.text


async def test_work_goes_on_when_the_sender_leaves(receiver):
    server = await receiver()
    server.active_commands.clear()
    call, post = server.call(GOOD), asyncio.create_task(server.post(GOOD))
    await server.until(lambda: server.receiver.in_flight.bytes == 2 * len(GOOD))
    call.cancel()
    post.cancel()
    await server.call(b"")
    server.active_commands.set()
    await server.until(lambda: len(server.spans) == 2)


async def test_shutdown_answers_what_is_under_way_and_turns_away_the_rest(receiver):
    server = await receiver()
    server.active_commands.clear()
    call, post = server.call(GOOD), asyncio.create_task(server.post(GOOD))
    await server.until(lambda: server.receiver.in_flight.bytes == 2 * len(GOOD))
    closing = asyncio.create_task(server.servers.aclose())
    assert (await server.post(GOOD)).status == 503
    server.active_commands.set()
    assert (await call, (await post).status, len(server.spans)) == (b"", 200, 2)
    await closing


@pytest.mark.parametrize("transport", ["http", "grpc"])
async def test_a_port_in_use_is_an_error(receiver, transport):
    server = await receiver()
    for host, port in (server.at.http, server.at.grpc):
        with pytest.raises(CannotListen, match=f"{host}:{port}: Address already in use"):
            async with listen(Receiver(server.accept, server.authorize), **{transport: (host, port)}):
                pass
