"""tripcoil serve"""

import asyncio
import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from tripcoil.cli.options import DEFAULT_DATA_DIR, DataDir, PolicyFile, TokensFile, address
from tripcoil.cli.server import Role, Server, Settings
from tripcoil.cli.terminal import fail, failing_on, show_log
from tripcoil.collector.errors import CannotListen
from tripcoil.collector.otlp.listen import Tls
from tripcoil.control.access import OPERATOR_TOKEN_FILE, AccessError
from tripcoil.control.console import ConsoleSettings, console_link
from tripcoil.control.telemetry import TelemetrySettings
from tripcoil.control.telemetry.webhook import http_url, webhook_from
from tripcoil.detectors.policy.file import PolicyError
from tripcoil.detectors.policy.schema import Mode
from tripcoil.kafka_connection import KafkaSettingsError
from tripcoil.streams.kafka.errors import KafkaSetupError
from tripcoil.streams.store.database import StoreError

_LISTENER = "HOST:PORT"


def command(
    policy: PolicyFile = None,
    mode: Annotated[
        Mode | None, typer.Option(help="Replaces the policy's mode, and is a ceiling on its workflows' and rules'.")
    ] = None,
    data_dir: DataDir = DEFAULT_DATA_DIR,
    kafka: Annotated[str | None, typer.Option(metavar="HOST:PORT[,...]", help="Run on Apache Kafka.")] = None,
    role: Annotated[Role, typer.Option(help="With --kafka, the one role that this process has.")] = "all",
    otlp_topic: Annotated[list[str] | None, typer.Option(help="With --kafka, a Collector's topic to read.")] = None,
    otlp_grpc: Annotated[str, typer.Option(metavar=_LISTENER, help="Or `off`.")] = "127.0.0.1:4317",
    otlp_http: Annotated[str, typer.Option(metavar=_LISTENER, help="Or `off`.")] = "127.0.0.1:4318",
    control: Annotated[
        str | None,
        typer.Option(
            metavar=_LISTENER,
            show_default="127.0.0.1:4319; any free port for other roles",
            help="API, console, health and metrics.",
        ),
    ] = None,
    tokens: TokensFile = None,
    tls_cert: Annotated[
        Path | None, typer.Option(help="Serve TLS on every listener, with this PEM certificate.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(help="The certificate's key.")] = None,
    tls_client_ca: Annotated[Path | None, typer.Option(help="Require client certificates signed by this CA.")] = None,
    allow_host: Annotated[list[str] | None, typer.Option(help="A name under which a proxy serves the console.")] = None,
    console_url: Annotated[
        str | None, typer.Option(envvar="TRIPCOIL_CONSOLE_URL", help="The console's address, for links in the webhook.")
    ] = None,
    trace_url: Annotated[
        str | None, typer.Option(envvar="TRIPCOIL_TRACE_URL", help="A link into your trace viewer, with {trace_id}.")
    ] = None,
    decision_spans: Annotated[
        str | None,
        typer.Option(
            envvar="TRIPCOIL_DECISION_SPANS",
            metavar="URL",
            help="Export decisions as spans to this OTLP/HTTP endpoint.",
        ),
    ] = None,
) -> None:
    """Take agents' traces, judge them, and send commands."""
    if not kafka and (role != "all" or otlp_topic):
        fail("--role and --otlp-topic need --kafka")
    if kafka and not find_spec("faust"):
        fail("--kafka needs the extra `kafka`: install tripcoil[kafka]")
    if bool(tls_cert) != bool(tls_key) or (tls_client_ca and not tls_cert):
        fail("TLS needs both --tls-cert and --tls-key")
    with failing_on(ValueError):
        telemetry = TelemetrySettings(
            trip_log=True,
            webhook=webhook_from(os.environ),
            spool=data_dir / "unsent-incidents",
            console_url=console_url and http_url("--console-url", console_url),
            decision_spans=decision_spans and http_url("--decision-spans", decision_spans),
        )
        console = ConsoleSettings(trace_url)
    settings = Settings(
        data_dir=data_dir,
        otlp_grpc=None if otlp_grpc == "off" else address("--otlp-grpc", otlp_grpc),
        otlp_http=None if otlp_http == "off" else address("--otlp-http", otlp_http),
        control=address("--control", control or f"127.0.0.1:{4319 if role in ('all', 'control') else 0}"),
        policy=policy,
        mode=mode,
        kafka=kafka,
        role=role,
        otlp_topics=otlp_topic or [],
        tokens=tokens,
        tls=Tls(tls_cert, tls_key, tls_client_ca) if tls_cert and tls_key else None,
        allowed_hosts=allow_host or [],
        trace_url=console.trace_url,
        telemetry=telemetry,
    )
    show_log("%(asctime)s %(levelname)s %(message)s")
    with failing_on(PolicyError, AccessError, StoreError, CannotListen, KafkaSettingsError, KafkaSetupError, OSError):
        asyncio.run(_serve(Server(settings)))


async def _serve(server: Server) -> None:
    loop, ending = asyncio.get_running_loop(), asyncio.Event()
    async with server.running():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(ending.set))
        print(_banner(server), flush=True)
        waits = [asyncio.create_task(ending.wait()), asyncio.create_task(server.failure())]
        done, pending = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        for task in done:
            task.result()


def _banner(server: Server) -> str:
    settings, policy, otlp = server.settings, server.policy.compiled.policy, server.otlp
    host = f"Kafka at {settings.kafka}, role {settings.role}" if settings.kafka else "embedded"
    token = server.operator_token if sys.stdout.isatty() else None  # never into a container's log
    variable, token_file = "TRIPCOIL_OPERATOR_TOKEN", settings.data_dir / OPERATOR_TOKEN_FILE
    facts = {
        "OTLP/HTTP": otlp and otlp.http and server.url(otlp.http),
        "OTLP/gRPC": otlp and otlp.grpc and server.url(otlp.grpc),
        "Control" if server.view else "Health": server.url(server.control),
        "Console": server.view and console_link(server.url(server.control), token),
        "Data": server.view and settings.data_dir,
        "Operator token": server.view and (variable if os.environ.get(variable) else token_file),
    }
    lines = [f"tripcoil is running: {host}; policy {policy.version}; mode {policy.mode}", ""]
    lines += [f"  {name:16}{value}" for name, value in facts.items() if value]
    if otlp and (address := otlp.http or otlp.grpc):
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.url(address),
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf" if otlp.http else "grpc",
            "OTEL_EXPORTER_OTLP_HEADERS": server.access.agents_need_token
            and '"Authorization=Bearer%20$TRIPCOIL_AGENT_TOKEN"',
            "OTEL_BSP_SCHEDULE_DELAY": "500",
            "TRIPCOIL_URL": server.view and server.url(server.control),
        }
        lines += ["", "Point an agent at it:", ""]
        lines += [f"  export {name}={value}" for name, value in variables.items() if value]
    return "\n".join(lines) + "\n"
