"""What Kafka costs over the embedded host, and how long a failover takes.

Run `python -m benchmarks.kafka_host`. It reads CPU time from /proc, so it needs Linux.
"""

import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.kafka import workload
from tests.kafka.cluster import POLICY, Cluster, export
from tests.support import kafka
from tests.support.parts import eventually
from tests.support.servers import serving

TURNS = 12
FAILOVER_SESSIONS = 50_000
numbers = itertools.count(1)


def healthy(count):
    return [15 * next(numbers) + 1 for _ in range(count)]


def cpu_seconds(server):
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wait_for(control, sessions, turns):
    for session in sessions:
        eventually(lambda: (control.session(workload.name(session)) or {}).get("tool_calls") == turns, 300)  # noqa: B023


def cpu_per_span(server, sessions_per_request, rounds):
    groups = [healthy(sessions_per_request) for _ in range(rounds)]
    bodies = [workload.request(sessions, turn) for sessions in groups for turn in range(TURNS)]
    before = cpu_seconds(server)
    for body in bodies:
        assert export(server, body) == 200
    wait_for(server, groups[-1][-20:], TURNS)
    return (cpu_seconds(server) - before) / (len(bodies) * sessions_per_request * 2)


def span_to_command(server):
    """From sending the third identical failure to an agent's long poll returning."""
    session = 15 * next(numbers) + 3
    export(server, workload.request_of([(session, 0), (session, 1)]))
    wait_for(server, [session], 2)
    cursor, body = server.as_agent("/v1/commands")["cursor"], workload.request([session], 2)
    began = time.perf_counter()
    export(server, body)
    assert server.as_agent(f"/v1/commands?after={cursor}&wait=10")["commands"]
    return time.perf_counter() - began


def compare(folder, host):
    with serving(folder / host, host=host, policy=POLICY) as server:
        delays = statistics.quantiles([span_to_command(server) * 1e3 for _ in range(200)], n=100)
        print(f"{host}: span to command p50 {delays[49]:.1f} ms, p99 {delays[98]:.1f} ms")
        for sessions, rounds in [(1, 100), (16, 30), (256, 6)]:
            cost = cpu_per_span(server, sessions, rounds)
            print(f"{host}: {cost * 1e6:.0f} µs of CPU a span, in requests of {2 * sessions}")


def failover(folder):
    with Cluster(folder, kafka.namespace(partitions=6)) as cluster:
        survivor, victim = cluster.add("all"), cluster.add("processor")
        cluster.wait_until_ready()
        for _ in range(FAILOVER_SESSIONS // 250):
            sessions = healthy(250)
            assert export(survivor, workload.request(sessions, 0)) == 200
        wait_for(survivor, sessions[-40:], 1)
        victim.kill()
        began = time.monotonic()
        export(survivor, workload.request(sessions, 1))
        wait_for(survivor, sessions[-40:], 2)
        print(f"failover with {FAILOVER_SESSIONS:,} live sessions: {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(Path(scratch), "embedded")
        compare(Path(scratch), "kafka")
        failover(Path(scratch))
