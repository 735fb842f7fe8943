import asyncio
import gzip
import io

import grpc
import pytest

from tests.otlp.conftest import METHODS
from tests.otlp.requests import as_protobuf, of_size, span, traces
from tripcoil.collector.otlp import grpc as otlp_grpc

LIMIT = 100_000
GOOD = as_protobuf(traces(span(1)))
HEAD = b"POST /v1/traces HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-protobuf\r\nContent-Length: 90000\r\n\r\n"


async def chunked(body):
    yield body


@pytest.mark.parametrize(("size", "status"), [(LIMIT, 200), (LIMIT + 1, 413)])
async def test_http_size_limit_is_exact(receiver, size, status):
    server, body = await receiver(request_bytes=LIMIT), of_size(size)
    assert (await server.post(body)).status == status
    assert (await server.post(chunked(body))).status == status
    assert (await server.post(gzip.compress(body), Content_Encoding="gzip")).status == status


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
async def test_grpc_size_limit_is_exact(receiver, compression):
    server = await receiver(request_bytes=LIMIT)
    assert await server.call(of_size(LIMIT), compression=compression) == b""
    over = server.call(of_size(LIMIT + 1), compression=compression)
    assert await over.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "grpc-status-details-bin" not in await over.trailing_metadata()
    await server.until(lambda: server.receiver.counts.refusals)
    if compression == grpc.Compression.Gzip:  # our words, so it was we who inflated it, a slice at a time
        assert "also once decompressed" in await over.details()


async def test_a_ten_megabyte_attribute_passes_by_default(receiver):
    server, body = await receiver(), of_size(10 << 20)
    assert ((await server.post(io.BytesIO(body))).status, await server.call(body)) == (200, b"")
    assert all(len(found.attributes["pad"]) > 10_000_000 for found in server.spans)


async def test_a_bomb_is_refused_and_frees_its_memory(receiver):
    server = await receiver()
    twenty_gigabytes = gzip.compress(bytes(10 << 20)) * 2000
    assert (await server.post(io.BytesIO(twenty_gigabytes), Content_Encoding="gzip")).status == 413
    assert (server.receiver.in_flight.bytes, (await server.post(GOOD)).status) == (0, 200)


@pytest.mark.parametrize("limit", [{"requests_in_flight": 2}, {"bytes_in_flight": 2 * len(GOOD)}])
async def test_work_in_flight_is_bounded(receiver, limit):
    server = await receiver(**limit)
    server.active_commands.clear()
    call, post = server.call(GOOD), asyncio.create_task(server.post(GOOD))
    await server.until(lambda: server.receiver.in_flight.bytes == 2 * len(GOOD))
    reply = await server.post(GOOD)
    assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
    assert await server.call(GOOD).code() == grpc.StatusCode.UNAVAILABLE
    server.active_commands.set()
    assert (await call, (await post).status, (await server.post(GOOD)).status) == (b"", 200, 200)
    assert (server.receiver.in_flight.requests, server.receiver.in_flight.bytes) == (0, 0)


async def test_slow_senders_do_not_keep_others_out(receiver):
    server = await receiver(request_bytes=LIMIT, bytes_in_flight=LIMIT)
    connections = [await asyncio.open_connection(*server.at.http) for _ in range(20)]
    for _, writer in connections:
        writer.write(HEAD + b"\n")
    calls = [server.channel.stream_unary(METHODS["traces"])() for _ in range(20)]
    await server.until(lambda: server.receiver.in_flight.requests == 40)
    assert ((await server.post(GOOD)).status, await server.call(GOOD)) == (200, b"")
    for (_, writer), call in zip(connections, calls, strict=True):
        writer.close()
        call.cancel()
    await server.until(lambda: server.receiver.in_flight.requests == 0)
    assert not any(reason == "internal" for _, reason in server.receiver.counts.refusals)


async def test_slow_senders_are_cut_off(receiver):
    server = await receiver(read_seconds=0.3)
    (in_headers, first), (in_body, second) = [await asyncio.open_connection(*server.at.http) for _ in range(2)]
    first.write(HEAD[:30])
    second.write(HEAD + b"\n")
    call = server.channel.stream_unary(METHODS["traces"])()
    assert await in_headers.read() == b""
    assert b" 408 " in await in_body.readline()
    assert await call.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    first.close()
    second.close()


async def test_a_slow_grpc_sender_is_cut_off_only_for_one_that_waits(receiver, monkeypatch):
    monkeypatch.setattr(otlp_grpc, "_MESSAGES_ARRIVING", 1)
    monkeypatch.setattr(otlp_grpc, "_SECONDS_TO_ARRIVE", 0)
    server = await receiver()
    alone = server.channel.stream_unary(METHODS["traces"])()
    await server.until(lambda: server.receiver.in_flight.requests == 1)
    await alone.write(GOOD)
    assert await alone == b""
    in_the_way = server.channel.stream_unary(METHODS["traces"])()
    await server.until(lambda: server.receiver.in_flight.requests == 1)
    assert await server.call(GOOD) == b""
    assert await in_the_way.code() == grpc.StatusCode.UNAVAILABLE
