"""The CPU of each role on Kafka, beside the embedded server and an OpenTelemetry Collector that only forwards."""

import asyncio
import json
import subprocess
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from benchmarks.measure import BATCH, Row, after_warm_up, cpu_seconds, cpu_to_take, cpu_when_idle, metric, over_http
from benchmarks.traffic import as_protobuf
from tests.kafka.cluster import Cluster, export
from tests.support import flood, kafka
from tests.support.parts import ROOT, eventually, free_port, program
from tripcoil.streams.stage import LINKER, SESSIONS

PARTITIONS = 6
LAYOUTS = [(6, 1), (6, 2), (6, 4), (24, 1), (24, 4)]  # partitions and processors
ANY_BACKLOG = {"TRIPCOIL_KAFKA_MAX_BACKLOG": "1000000"}  # a collector is also timed with no processor behind it


def run(setup):
    for traffic in setup.traffics:
        warm_up, batches = after_warm_up(traffic.batches(BATCH))
        warm_up, bodies, spans = [*map(as_protobuf, warm_up)], [*map(as_protobuf, batches)], sum(map(len, batches))
        with setup.server() as server:
            (embedded,) = cpu_of([server], warm_up, bodies)
            judged = metric(server, "tripcoil_steps_total")
        for partitions, processors in setup.size(LAYOUTS, LAYOUTS[:1]):
            with roles(setup, "collector", "control", *["processor"] * processors, partitions=partitions) as cluster:
                collector, control, *judging = cpu_of(cluster.servers, warm_up, bodies, judged)
                idle = idle_share(cluster.servers)
            total, parts = collector + control + sum(judging), [collector, sum(judging), control]
            note = "collector {:.0f}, processors {:.0f}, control {:.0f}; ".format(
                *(1e6 * each / spans for each in parts)
            )
            what = f"{traffic.name}: all roles, with {partitions} partitions and {processors} processor(s)"
            yield Row(
                what, total / spans * 1e6, "µs", f"{note}{total / embedded:.2f}x embedded; idle, {idle:.1%} of a core"
            )
        with roles(setup, "collector") as cluster, forwarding(setup.folder(), cluster.topics) as otelcol:
            (ours,), (theirs,) = (cpu_of([each], warm_up, bodies) for each in (*cluster.servers, otelcol))
            share = cluster.topics.stored("spans") / sum(map(cluster.topics.stored, (LINKER, SESSIONS)))
        note = f"our collector role takes {ours / spans * 1e6:.0f} µs, {ours / theirs:.1f}x that, "
        note += f"and writes 1/{share:.1f} of its bytes"
        yield Row(f"{traffic.name}: the Collector", theirs / spans * 1e6, "µs", note)
    yield from crowded(setup, *setup.size((1000, 100_000), (250, 500)))
    for sessions in setup.size([1000, 50_000], [250]):
        yield failover(setup, sessions)


def crowded(setup, few, many):
    """Three turns of each session, 256 sessions to a request: in groups of a few, or all before any goes on."""
    groups = [range(first, first + few) for first in range(0, many, few)]
    among_few, _ = processor_cost(setup, [group for group in groups[: len(groups) // 4 + 1] for _ in range(3)])
    among_many, memory = processor_cost(setup, groups * 3)
    yield Row(f"a processor's span, among {few:,} live sessions", among_few, "µs")
    yield Row(f"among {many:,}", among_many, "µs", f"{among_many / among_few:.2f}x; memory {memory / 1e6:.0f} MB")


def processor_cost(setup, groups):
    """Its µs for a span and its memory, when each group of sessions takes a turn."""
    with roles(setup, "collector", "processor") as cluster:
        collector, processor = cluster.servers
        before, spans = cpu_seconds(processor), 2 * sum(map(len, groups))
        with over_http(collector.otlp_http) as send:
            for group in groups:
                for first in range(0, len(group), BATCH // 2):
                    send(flood.request(group[first : first + BATCH // 2]))
                let_finish(processor)
        cpu_when_idle([processor])
        eventually(lambda: metric(processor, "tripcoil_steps_total") == spans)
        return (cpu_seconds(processor) - before) / spans * 1e6, psutil.Process(processor.process.pid).memory_info().rss


def let_finish(server):
    """So that no backlog builds up, and no request is refused."""
    before = 0.0
    while (now := cpu_seconds(server)) > before + 0.001:
        before = now
        time.sleep(0.03)


def idle_share(servers):
    before = cpu_seconds(*servers)
    time.sleep(2)
    return (cpu_seconds(*servers) - before) / 2


def cpu_of(servers, warm_up, bodies, steps=0):
    """The first server takes the requests. They must judge so many `steps`; in a slow run, timers add a few."""
    with over_http(servers[0].otlp_http) as send:
        cpu_to_take(servers[0], send, warm_up)
        before = cpu_when_idle(servers)
        cpu_to_take(servers[0], send, bodies)
    for _ in range(20):  # a processor that waits for the broker looks idle too
        after = cpu_when_idle(servers)
        if not steps or (judged := sum(metric(each, "tripcoil_steps_total") for each in servers)) >= steps:
            return [ended - began for ended, began in zip(after, before, strict=True)]
    raise AssertionError(f"{judged} steps were judged, and {steps} by the embedded server")


@contextmanager
def roles(setup, *names, partitions=PARTITIONS):
    with Cluster(setup.folder(), kafka.namespace(partitions)) as cluster:
        for role in names:
            cluster.add(role, policy=setup.policy(), env=ANY_BACKLOG)
        cluster.wait_until_ready()
        for role, server in zip(names, cluster.servers, strict=True):
            if role == "processor":
                setup.await_model(server)
        yield cluster


@contextmanager
def forwarding(folder, topics):
    """The Collector at its cheapest: it compresses nothing, and only cuts requests down to what Kafka takes."""
    program("go", "install Go, to build the OpenTelemetry Collector")
    otelcol = subprocess.check_output([ROOT / "deploy/otel-collector/build"], text=True).strip()
    address, topic, log = f"127.0.0.1:{free_port()}", topics.connection.topic("spans"), folder / "log"
    asyncio.run(create(topics.address, topic))
    queue = {"batch": {"sizer": "bytes", "min_size": 1, "max_size": 900_000, "flush_timeout": "100ms"}}
    exporter = {"brokers": [topics.address], "traces": {"topic": topic}, "producer": {"required_acks": -1}}
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": address}}}},
        "exporters": {"kafka": exporter | {"sending_queue": queue}},
        "service": {
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["kafka"]}},
            "telemetry": {"metrics": {"level": "none"}},
        },
    }
    with log.open("w") as output:
        process = subprocess.Popen([otelcol, f"--config=yaml:{json.dumps(config)}"], stderr=output)
    try:
        eventually(lambda: "is ready" in log.read_text() or process.poll())
        assert process.poll() is None, log.read_text()
        yield SimpleNamespace(process=process, otlp_http=f"http://{address}")
    finally:
        process.terminate()
        process.wait()


async def create(address, topic):
    admin = AIOKafkaAdminClient(bootstrap_servers=address)
    await admin.start()
    await admin.create_topics([NewTopic(topic, PARTITIONS, 1)])
    await admin.close()


def failover(setup, sessions):
    def judge(some, turns):
        assert export(survivor, flood.request(some)) == 200
        for name in map(flood.name, some[-40:]):
            eventually(lambda name=name: (survivor.session(name) or {}).get("tool_calls") == turns, 300)

    with Cluster(setup.folder(), kafka.namespace(PARTITIONS)) as cluster:
        survivor, victim = cluster.add("all"), cluster.add("processor")
        cluster.wait_until_ready()
        for first in range(250, sessions, 250):
            assert export(survivor, flood.request(range(first, first + 250))) == 200
        judge(range(250), 1)
        victim.kill()
        began = time.monotonic()
        judge(range(250), 2)
        return Row(
            f"from a processor's death to the next verdicts, with {sessions:,} sessions", time.monotonic() - began, "s"
        )
