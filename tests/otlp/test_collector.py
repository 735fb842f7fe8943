"""A real OpenTelemetry Collector, running the configurations that we ship."""

import asyncio
import json
import os
import random
import subprocess
import time
from contextlib import asynccontextmanager

import pytest
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from tests.otlp.requests import as_json, logs, metrics, span, traces
from tests.support import kafka
from tests.support.parts import ROOT, eventually, free_port, program
from tests.support.servers import replay, request, serving
from tripcoil.collector.errors import Overloaded
from tripcoil.collector.files import read_batches

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

SHIPPED = ROOT / "deploy/otel-collector"
SESSIONS, CALLS = 30, 6


@pytest.fixture(scope="module")
def otelcol():
    program("go", "install Go, to build the OpenTelemetry Collector")
    return subprocess.run([SHIPPED / "build"], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


@pytest.fixture
def collector(otelcol, tmp_path):
    """Runs the Collector, and gives a function that exports to it. On leaving, it has sent all that it holds."""

    @asynccontextmanager
    async def run(*configs, **env):
        address, log = f"127.0.0.1:{free_port()}", tmp_path / "collector.log"
        env = {**os.environ, "COLLECTOR_HTTP": address, "COLLECTOR_GRPC": f"127.0.0.1:{free_port()}", **env}
        options = [f"--config={config}" for config in (*configs, "yaml:service::telemetry::metrics::level: none")]
        with log.open("w") as output:
            process = await asyncio.create_subprocess_exec(otelcol, *options, env=env, stderr=output)

        async def export(message, signal="traces"):
            status, answer = await asyncio.to_thread(request, f"http://{address}/v1/{signal}", as_json(message))
            assert status == 200, answer

        try:
            await asyncio.to_thread(eventually, lambda: "is ready" in log.read_text() or process.returncode)
            assert process.returncode is None, log.read_text()
            yield export
        finally:
            if process.returncode is None:
                process.terminate()
            await process.wait()
            print(log.read_text())

    return run


def loops():
    """Agents that each repeat one failing call, in a batch of 3.6 MB: more than fits in one Kafka record."""
    ids, now, spans = random.Random(1), time.time_ns(), []
    for session in range(SESSIONS):
        trace_id = ids.randbytes(16)
        for call in range(CALLS):
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.conversation.id": f"s{session}",
                "gen_ai.tool.name": "fetch_invoice",
                "gen_ai.tool.call.id": f"call_{session}_{call}",
                "gen_ai.tool.call.arguments": json.dumps({"id": f"INV-{session}"}),
                "padding": ids.randbytes(10_000).hex(),
            }
            start = now + (call - CALLS) * 10**8
            fields = {"start_time_unix_nano": start, "end_time_unix_nano": start + 10**7, "trace_id": trace_id}
            spans.append(span(len(spans) + 1, attributes, status={"code": 2, "message": "no such invoice"}, **fields))
    return traces(*spans)


def is_halted(report):
    actions = {command["action"] for command in report["commands"]} if report else set()
    return bool(actions & {"block", "stop"}) and report["tool_calls"] == CALLS


async def assert_all_halted(server):
    for session in range(SESSIONS):
        await asyncio.to_thread(eventually, lambda name=f"s{session}": is_halted(server.session(name)), 60)


async def test_tripcoil_judges_every_span_while_the_backend_keeps_its_sample(collector, receiver, tmp_path):
    backend, token = await receiver(), {"TRIPCOIL_AGENT_TOKEN": "agent-token-for-tests"}
    with serving(tmp_path, env=token) as server:
        endpoints = {"BACKEND_ENDPOINT": backend.url, "TRIPCOIL_ENDPOINT": server.otlp_http}
        async with collector(SHIPPED / "otlp.yaml", **endpoints, **token) as export:
            await export(loops())
            await assert_all_halted(server)
    assert 0 < len(backend.spans) < SESSIONS * CALLS / 2


async def test_tripcoil_judges_every_span_from_the_collectors_topic(collector, receiver, tmp_path):
    backend = await receiver()
    settings = {"BACKEND_ENDPOINT": backend.url, "KAFKA_BROKER": kafka.shared_broker().address}
    admin = AIOKafkaAdminClient(bootstrap_servers=settings["KAFKA_BROKER"])
    await admin.start()
    await admin.create_topics([NewTopic("otlp_spans", num_partitions=3, replication_factor=1)])
    await admin.close()
    with serving(tmp_path, "--otlp-topic", "otlp_spans", host="kafka") as server:
        async with collector(SHIPPED / "kafka.yaml", **settings) as export:
            await export(loops())
            await assert_all_halted(server)
    assert 0 < len(backend.spans) < SESSIONS * CALLS / 2


async def test_a_stalled_tripcoil_does_not_hold_up_the_backend_and_then_gets_all_in_order(collector, receiver):
    backend, ours = await receiver(), await receiver()
    ours.active_commands.clear()
    settings = {"BACKEND_ENDPOINT": backend.url, "TRIPCOIL_ENDPOINT": ours.url, "BACKEND_SAMPLING_PERCENT": "100"}
    async with collector(SHIPPED / "otlp.yaml", **settings) as export:
        for number in range(1, 6):
            await export(traces(span(number)))
            await backend.until(lambda count=number: len(backend.spans) == count)
        await export(logs({"event_name": "tool_result"}), "logs")
        ours.active_commands.set()
    assert [found.name for found in ours.spans] == [f"span {number}" for number in range(1, 6)]
    assert [record.event_name for batch in ours.batches for record in batch.logs] == ["tool_result"]


def with_exporters(exporters):
    """A configuration that sends all three signals straight to these exporters."""
    receivers = {"otlp": {"protocols": {"http": {"endpoint": "${env:COLLECTOR_HTTP}"}}}}
    pipeline = {"receivers": ["otlp"], "exporters": list(exporters)}
    service = {"pipelines": dict.fromkeys(["traces", "logs", "metrics"], pipeline)}
    return "yaml:" + json.dumps({"receivers": receivers, "exporters": exporters, "service": service})


async def test_the_grpc_exporter_with_its_defaults_retries_as_told(collector, receiver):
    ours = await receiver()
    ours.errors = [Overloaded("busy")]
    exporter = {"endpoint": ours.target, "tls": {"insecure": True}, "retry_on_failure": {"initial_interval": "1ms"}}
    async with collector(with_exporters({"otlp_grpc": exporter})) as export:
        await export(loops())
        await export(metrics(), "metrics")
        await ours.until(lambda: len(ours.spans) == SESSIONS * CALLS)
    assert ours.receiver.counts.refusals == {("grpc", "overloaded"): 1}
    assert ours.receiver.counts.requests["grpc", "metrics"] == 1


async def test_replay_reads_what_the_file_exporter_writes(collector, tmp_path):
    files = {form: tmp_path / f"traces.{form}" for form in ("json", "proto")}
    exporters = {f"file/{form}": {"path": str(path), "format": form} for form, path in files.items()}
    async with collector(with_exporters(exporters)) as export:
        await export(metrics(), "metrics")
        await export(logs({"event_name": "tool_result", "time_unix_nano": time.time_ns()}), "logs")
        await export(loops())
    batches = list(read_batches([files["json"]]))
    assert [(len(batch.logs), len(batch.spans)) for batch in batches] == [(1, 0), (0, SESSIONS * CALLS)]
    assert list(read_batches([files["proto"]])) == batches
    reports = replay(files["json"])
    assert [is_halted(report) for report in reports.values()] == [True] * SESSIONS
    assert replay(files["proto"]) == reports
