"""Puts a server together from its roles and its host, and runs it."""

import asyncio
import logging
import os
import sqlite3
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import Literal

from aiohttp import web
from filelock import FileLock, Timeout
from msgspec import Struct

from tripcoil.collector.admission import TenantLimits
from tripcoil.collector.errors import CannotListen, Unauthorized, Unavailable
from tripcoil.collector.otlp.body import Limits
from tripcoil.collector.otlp.connections import serve_app
from tripcoil.collector.otlp.listen import Address, Listening, Tls, listen
from tripcoil.collector.otlp.receiver import Receiver, Translator
from tripcoil.collector.records import Batch
from tripcoil.collector.time_slices import run_in_slices
from tripcoil.collector.traffic_stats import TrafficStats
from tripcoil.control.access import OPERATOR_TOKEN_FILE, TOKENS_FILE, Access, ApiToken, Forbidden, operator_token
from tripcoil.control.app import build_app
from tripcoil.control.console import ConsoleSettings
from tripcoil.control.limiter import LIMITS
from tripcoil.control.service import ControlService
from tripcoil.control.sessions.false_alarms import FalseAlarms
from tripcoil.control.telemetry import Telemetry, TelemetrySettings
from tripcoil.control.telemetry.approvals import keep_announcing
from tripcoil.control.telemetry.gauges import FleetGauges, HealthGauges, TraceGauges
from tripcoil.control.trace_doctor import TraceDoctor
from tripcoil.control.web import NotFound, bearer, is_loopback, reply
from tripcoil.detectors.policy.schema import Mode
from tripcoil.detectors.price_list import listed_rates
from tripcoil.streams.embedded import EmbeddedHost
from tripcoil.streams.encoders import LazyEncoder, load_encoder
from tripcoil.streams.host import Host
from tripcoil.streams.policy_source import LivePolicy
from tripcoil.streams.stage import Observer, Outbox
from tripcoil.streams.stages import stages
from tripcoil.streams.store.database import FILE_NAME, StoreError, files_of, open_database
from tripcoil.streams.view import View

Role = Literal["all", "collector", "processor", "control"]
MAINTENANCE_EVERY = 0.5
CHECK_TRAFFIC_EVERY = 5.0
ANSWERS_EVERY = 3.0
FIRST_SCAN_SECONDS = 1.0
log = logging.getLogger(__name__)


class Settings(Struct, kw_only=True):
    data_dir: Path
    otlp_grpc: Address | None
    otlp_http: Address | None
    control: Address
    policy: Path | None = None
    mode: Mode | None = None
    kafka: str | None = None
    role: Role = "all"
    otlp_topics: list[str] = []
    tokens: Path | None = None
    tls: Tls | None = None
    allowed_hosts: list[str] = []
    trace_url: str | None = None
    telemetry: TelemetrySettings = TelemetrySettings()

    def has(self, role: Role) -> bool:
        return self.role in ("all", role)


class Server:
    host: Host
    otlp: Listening | None = None
    control: Address
    _control: ControlService | None

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.policy = LivePolicy(settings.policy, settings.mode)
        self.operator_token = (
            operator_token(settings.data_dir) if settings.has("control") else os.environ.get("TRIPCOIL_OPERATOR_TOKEN")
        )
        self.access = Access(
            settings.tokens or settings.data_dir / TOKENS_FILE,
            self.operator_token,
            os.environ.get("TRIPCOIL_AGENT_TOKEN"),
            public=not all(is_loopback(host) for host, _ in _open_to_agents(settings)),
        )
        limits = Limits(large_at_once=4 if settings.kafka else 1)
        self.receiver = Receiver(self._accept, self._authorize, limits) if settings.has("collector") else None
        self.view: View | None = None
        self.telemetry = Telemetry(settings.telemetry, self.policy.compiled)
        self.observers: list[Observer] = [self.telemetry]
        self._translator = Translator()
        self._tenant_limits = TenantLimits()
        self._traffic = TrafficStats()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """On the way out the listeners drain first, so that the host can finish what they accepted."""
        settings = self.settings
        _make_private(settings)
        async with AsyncExitStack() as stack:
            if settings.has("control"):
                self.view = await _open_view(stack, settings)
                self.view.claims.on_erasure = self.telemetry.erase
            await stack.enter_async_context(self.telemetry.sending())
            loops = self.policy.compiled.policy.loops
            encoder = load_encoder(loops, background=True) if settings.has("processor") else None
            self.host = self._make_host(encoder)
            registry, labels = self.telemetry.registry, self.telemetry.labels
            self._trace_doctor = TraceDoctor(self._traffic, self.policy.compiled, self.view)
            if self.view:
                registry.register(FleetGauges(self.view, self.policy.compiled, labels))
            registry.register(TraceGauges(self._trace_doctor, labels))
            registry.register(HealthGauges(settings.role, self.host, self.policy, self.receiver, encoder, labels))
            if self.receiver or self.view:
                listed_rates("gpt-4o", "", "", 0)  # loads the prices, or the first model call would wait for them
            await self.host.start()
            stack.push_async_callback(self.host.stop)
            if self.receiver:
                listeners = listen(self.receiver, http=settings.otlp_http, grpc=settings.otlp_grpc, tls=settings.tls)
                self.otlp = await stack.enter_async_context(listeners)
            await self._listen_for_control(stack, encoder)
            await self._announce_policy()
            self._maintenance = asyncio.create_task(self._maintain())
            stack.callback(self._maintenance.cancel)
            stack.callback(asyncio.create_task(self._warn_of_no_agent()).cancel)
            if self.receiver:
                stack.callback(asyncio.create_task(self._trace_doctor.keep_publishing(self.host)).cancel)
            if self._control:
                stack.callback(asyncio.create_task(self._keep_lifting_answered(self._control)).cancel)
            if self._control and (webhook := self.telemetry.webhook):
                console_url = settings.telemetry.console_url or self.url(self.control)
                self._control.false_alarms.announce = partial(webhook.send_false_alarm, console_url)
                stack.callback(asyncio.create_task(keep_announcing(self._control, webhook, console_url)).cancel)
            yield

    async def failure(self) -> None:
        await asyncio.gather(self.host.failure(), asyncio.shield(self._maintenance))

    def url(self, address: Address) -> str:
        host, port = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address[0], address[0]), address[1]  # one to connect to
        return f"http{'s' if self.settings.tls else ''}://{f'[{host}]' if ':' in host else host}:{port}"

    def _make_host(self, encoder: LazyEncoder | None) -> Host:
        settings = self.settings
        own = stages(self.policy.compiled, encoder) if settings.has("processor") else []
        if settings.kafka is None:
            assert self.view is not None
            return EmbeddedHost(own, self.view, self.observers)
        from tripcoil.kafka_connection import KafkaConnection
        from tripcoil.streams.kafka.host import KafkaHost

        connection = KafkaConnection.from_url(settings.kafka)
        host = KafkaHost(
            connection, stages=own, view=self.view, collects=settings.has("collector"), observers=self.observers
        )
        host.otlp_topics = dict.fromkeys(settings.otlp_topics, self._accept)
        return host

    async def _listen_for_control(self, stack: AsyncExitStack, encoder: LazyEncoder | None) -> None:
        settings = self.settings
        host, port = settings.control
        control = None
        if self.view:
            false_alarms = FalseAlarms(self.view, self.policy.compiled, encoder)
            control = ControlService(self.host, self.view, self.policy, self.access, false_alarms, bool(settings.kafka))
            control.doctor = self._trace_doctor
        self._control = control
        otlp = [each and self.url(each) for each in (self.otlp.http, self.otlp.grpc)] if self.otlp else []
        setup = ConsoleSettings(settings.trace_url, *otlp)
        app = build_app(control, setup, is_loopback(host), frozenset(settings.allowed_hosts))
        app.add_routes([web.get("/healthz", self._healthz), web.get("/readyz", self._readyz)])
        app.add_routes([web.get("/metrics", self.telemetry.metrics), web.get("/v1/doctor", self._doctor)])
        try:
            tls = settings.tls.ssl_context() if settings.tls else None
            self.control = host, await stack.enter_async_context(serve_app(app, host, port, tls, LIMITS.read_seconds))
        except OSError as error:
            raise CannotListen(f"cannot listen for control on {host}:{port}: {error.strerror}") from None

    async def _healthz(self, request: web.Request) -> web.Response:
        return reply({"status": "ok"})

    async def _readyz(self, request: web.Request) -> web.Response:
        return reply({"status": "ready"}) if self.host.ready() else reply({"status": "not ready"}, 503)

    async def _doctor(self, request: web.Request) -> web.Response:
        self.access.check(bearer(request), "viewer")
        if self.receiver is None and self.view is None:
            raise NotFound("this process receives no traces: ask one with the control or the collector role")
        return reply(self._trace_doctor.diagnoses(fresh=True))

    def _authorize(self, token: str | None) -> ApiToken:
        try:
            return self.access.check(token, "agent")
        except Forbidden as error:
            raise Unauthorized(str(error)) from None

    async def _accept(self, batch: Batch, token: ApiToken | None = None) -> None:
        policy, now = self.policy.compiled.policy, time.time()
        steps = await self._translator.translate(batch, policy, now)
        refusal = None
        if token:  # a Collector's topic has none, and is paused instead
            steps, refusal = self._tenant_limits.admit(token.filter_steps(steps, batch), self.host.pressure())
        if steps:
            out = Outbox()
            out.send_steps(steps)
            await self.host.publish(out)
        if refusal:
            raise refusal
        await run_in_slices(self._traffic.adding(batch, policy, now))

    async def _announce_policy(self) -> None:
        if self.view:
            self.view.command_log.notify()
            await self.host.publish_policy(self.policy.encoded)

    async def _warn_of_no_agent(self) -> None:
        """Once, and only if it lasts: an agent's first export may hold nothing but its start-up."""
        before = None
        while not ((warning := self._traffic.warning()) and before):
            before = warning
            await asyncio.sleep(CHECK_TRAFFIC_EVERY)
        log.warning("%s", warning)

    async def _keep_lifting_answered(self, control: ControlService) -> None:
        while True:
            await asyncio.sleep(ANSWERS_EVERY)
            with suppress(Unavailable), control.view.integrity.guarding():
                await control.lift_answered()

    async def _maintain(self) -> None:
        checked = ""  # the digest of the policy against which the active commands were last checked
        while True:
            await asyncio.sleep(MAINTENANCE_EVERY)
            self.access.reload()
            if self.policy.reload():
                await self._announce_policy()
            if not (self._control and self.view):
                continue
            try:
                self.view.integrity.check()
                with self.view.integrity.guarding():
                    await self.view.prune(time.time(), self.policy.compiled.policy.retention)
                    if checked != (digest := self.policy.digest):
                        await self._control.lift_outdated()
                        checked = digest
            except (Unavailable, sqlite3.OperationalError, OSError) as error:
                log.debug("maintenance will be tried again: %s", error)


def _open_to_agents(settings: Settings) -> list[Address]:
    otlp = [settings.otlp_http, settings.otlp_grpc] if settings.has("collector") else []
    return [address for address in [*otlp, settings.control if settings.has("control") else None] if address]


def _make_private(settings: Settings) -> None:
    """Files that a backup or an older tripcoil left readable. Others' files in the folder are left alone."""
    folder, spool = settings.data_dir, settings.telemetry.spool
    files = [folder / TOKENS_FILE, folder / OPERATOR_TOKEN_FILE, *([spool, *spool.glob("*")] if spool else [])]
    for each in (folder, folder / "kafka"):
        files += [each / "lock", *files_of(each / FILE_NAME)]
    for file in files:
        try:
            if file.exists() and (mode := file.stat().st_mode) & 0o077:
                file.chmod(mode & 0o700)
        except OSError as error:
            log.warning("other users can read %s, and tripcoil cannot change that: %s", file, error.strerror)


async def _open_view(stack: AsyncExitStack, settings: Settings) -> View:
    folder = settings.data_dir / "kafka" if settings.kafka else settings.data_dir
    try:
        for each in (settings.data_dir, folder):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        stack.enter_context(FileLock(folder / "lock", timeout=0, mode=0o600))
    except Timeout:
        raise StoreError(f"another tripcoil is using {folder}; give this one its own --data-dir") from None
    view = View(stack.enter_context(closing(open_database(folder))))
    if settings.kafka:
        view.integrity.recovery = f"Stop tripcoil and delete {folder}: it is rebuilt from Kafka at the next start."
    with suppress(TimeoutError):  # a large file is left to the background
        await asyncio.wait_for(view.integrity.scan(), FIRST_SCAN_SECONDS)
    if settings.kafka and view.integrity.problem:
        raise StoreError(f"cannot use {folder}")
    stack.callback(asyncio.create_task(view.integrity.keep_scanning()).cancel)
    return view
