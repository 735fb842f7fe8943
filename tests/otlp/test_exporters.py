"""The OpenTelemetry SDK's own exporters, in a process set up by environment variables alone."""

import asyncio
import os
import subprocess
import sys

import aiohttp
import pytest

from tests.support.parts import program
from tripcoil.collector.errors import CannotListen, Overloaded
from tripcoil.collector.otlp.listen import Tls

AGENT = """
from opentelemetry.exporter.otlp.proto.{0}._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.{0}.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.{0}.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

traces, logs = TracerProvider(), LoggerProvider()
traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
metrics = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())])
with traces.get_tracer("agent").start_as_current_span("chat", attributes=dict(reasons=["stop"], tokens=7)):
    logs.get_logger("agent").emit(event_name="choice", body=dict(content="hi"))
    metrics.get_meter("agent").create_counter("calls").add(1)
for provider in (traces, logs, metrics):
    provider.force_flush()
    provider.shutdown()
"""
transports = pytest.mark.parametrize("transport", ["http", "grpc"])


async def run_agent(server, transport, scheme="http", **settings):
    """What the agent logged."""
    settings["ENDPOINT"] = f"{scheme}://127.0.0.1:{getattr(server.at, transport)[1]}"
    # A CA bundle named in the environment would outrank the certificate that a test gives.
    environment = {key: text for key, text in os.environ.items() if not key.startswith(("OTEL_", "REQUESTS_", "CURL_"))}
    environment |= {f"OTEL_EXPORTER_OTLP_{key}": str(text) for key, text in settings.items()}
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", AGENT.format(transport)]
    done = await asyncio.to_thread(subprocess.run, command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """One self-signed certificate, for the server and its clients."""
    certificate, key = (tmp_path_factory.mktemp("tls") / name for name in ("certificate.pem", "key.pem"))
    request = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1".split()  # noqa: SIM905
    openssl = program("openssl", "install it with your package manager")
    subprocess.run([openssl, *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    return Tls(certificate, key, client_ca=certificate)


@transports
async def test_all_three_signals_with_gzip_a_token_and_mutual_tls(receiver, tls, transport):
    server = await receiver(token="s3cret", tls=tls)
    files = {"CERTIFICATE": tls.certificate, "CLIENT_CERTIFICATE": tls.certificate, "CLIENT_KEY": tls.key}
    options = {"COMPRESSION": "gzip", "HEADERS": "Authorization=Bearer%20s3cret", **files}
    assert await run_agent(server, transport, "https", **options) == ""
    [span], [record] = server.spans, [record for batch in server.batches for record in batch.logs]
    assert (span.name, dict(span.attributes)) == ("chat", {"reasons": ["stop"], "tokens": 7})
    assert (record.event_name, record.body, record.span_id) == ("choice", {"content": "hi"}, span.span_id)
    assert server.receiver.counts.requests[transport, "metrics"]


@pytest.mark.slow
@transports
async def test_an_exporter_retries_after_overload(receiver, transport):
    server = await receiver()
    server.errors = [Overloaded("busy")]
    await run_agent(server, transport)
    assert server.receiver.counts.refusals == {(transport, "overloaded"): 1}
    assert [span.name for span in server.spans] == ["chat"]


@pytest.mark.slow
@transports
async def test_mutual_tls_keeps_out_a_sender_with_no_certificate(receiver, tls, transport):
    server = await receiver(tls=tls)
    assert "export" in await run_agent(server, transport, "https", CERTIFICATE=tls.certificate, TIMEOUT=1)
    with pytest.raises(aiohttp.ClientError):
        await server.post(b"")
    assert not server.receiver.counts.requests


async def test_unusable_tls_files_are_named(receiver, tls, tmp_path):
    for key in (tmp_path / "absent.pem", tls.certificate):
        with pytest.raises(CannotListen, match=key.name):
            await receiver(tls=Tls(tls.certificate, key))
