"""The embedded server's CPU for a span, from socket to stored verdict, beside a plain decode of the same requests."""

import sqlite3
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import chain, islice, zip_longest

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.measure import BATCH, Row, after_warm_up, cpu_to_take, metric, over_grpc, over_http
from benchmarks.traffic import as_json, as_protobuf
from tripcoil.streams.store.database import FILE_NAME

MOST_REQUESTS = 5000
CONNECTIONS = 16
ROUNDS = MOST_REQUESTS // CONNECTIONS
WAYS = {
    "protobuf, HTTP": (as_protobuf, lambda server: over_http(server.otlp_http)),
    "protobuf, gRPC": (as_protobuf, lambda server: over_grpc(server.otlp_grpc)),
    "JSON, HTTP": (as_json, lambda server: over_http(server.otlp_http, "application/json")),
}
CASES = [(way, BATCH) for way in WAYS] + [("protobuf, HTTP", 1), ("protobuf, gRPC", 1)]


def run(setup):
    for traffic in setup.traffics:
        for way, size in setup.size(CASES, CASES[1:3]):
            encode, connect = WAYS[way]
            warm_up, batches = after_warm_up(traffic.batches(size)[:MOST_REQUESTS])
            bodies, spans, ours, plain = [*map(encode, batches)], sum(map(len, batches)), 0.0, 0.0
            with setup.server() as server, connect(server) as send:
                cpu_to_take(server, send, map(encode, warm_up))
                for body in bodies:  # in turn, so that both meet the same state of the machine
                    ours += cpu_to_take(server, send, [body])
                    plain += plain_decode(body) if encode is as_protobuf and size > 1 else 0.0
                assert metric(server, "tripcoil_steps_total") and not metric(
                    server, "tripcoil_otlp_rejected_records_total"
                )
                disk = history_size(server) / metric(server, "tripcoil_steps_total")
            note = f"{sum(map(len, bodies)) / spans / 1000:.1f} KB a span, {spans / ours:,.0f} spans/s a core"
            note += f", {ours / plain:.1f}x a plain decode of {plain / spans * 1e6:.1f} µs" if plain else ""
            note += f", {disk:.0f} bytes of history a step"
            yield Row(f"{traffic.name}: {way}, batches of {size}", ours / spans * 1e6, "µs", note)
        yield from_many_connections(setup, traffic)


def from_many_connections(setup, traffic):
    """Each connection is an agent with its own runs, and sends one span in each request."""
    agents = [chain.from_iterable(traffic.runs[first::CONNECTIONS]) for first in range(CONNECTIONS)]
    rounds = [[as_protobuf([span]) for span in spans if span] for spans in islice(zip_longest(*agents), ROUNDS)]
    (warm_up, rounds), headers = after_warm_up(rounds), {"Content-Type": "application/x-protobuf"}

    def send(bodies):
        for connection, body in zip(connections, bodies, strict=False):
            connection.request("POST", "/v1/traces", body, headers)
        for connection in connections[: len(bodies)]:
            with connection.getresponse() as response:
                assert response.status == 200, response.read()

    with setup.server() as server, ExitStack() as stack:
        address = server.otlp_http.removeprefix("http://")
        connections = [stack.enter_context(closing(HTTPConnection(address, timeout=60))) for _ in agents]
        cpu_to_take(server, send, warm_up)
        cpu = cpu_to_take(server, send, rounds) / sum(map(len, rounds))
    return Row(f"{traffic.name}: protobuf, HTTP, batches of 1 from {CONNECTIONS} connections", cpu * 1e6, "µs")


def history_size(server):
    """The pages that hold steps and their indexes."""
    with closing(sqlite3.connect(server.data_dir / FILE_NAME)) as database:
        return database.execute("SELECT sum(pgsize) FROM dbstat WHERE name GLOB '*steps*'").fetchone()[0]


def plain_decode(body):
    """The CPU to parse with the official classes and put each span's attributes in a dict, and nothing else."""
    began = time.thread_time()
    for group in ExportTraceServiceRequest.FromString(body).resource_spans:
        for scope in group.scope_spans:
            for span in scope.spans:
                _ = {
                    pair.key: getattr(value := pair.value, value.WhichOneof("value") or "string_value")
                    for pair in span.attributes
                }
    return time.thread_time() - began
