"""What the server tells the outside world: metrics, a log line per trip, a webhook per incident, decision spans.

Each is fed by the one process that made the decision, so none is repeated however many control processes run.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from tripcoil.control.telemetry.counters import Counters, MetricLabels
from tripcoil.control.telemetry.trip_log import TripLog
from tripcoil.control.telemetry.webhook import Webhook, WebhookSpool, WebhookTarget
from tripcoil.detectors.decisions import Erasure
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.streams.stage import Observer, Outbox

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TelemetrySettings:
    trip_log: bool = False
    webhook: WebhookTarget | None = None
    spool: Path | None = None  # the folder in which incidents wait for the webhook
    console_url: str | None = None  # as people reach it
    decision_spans: str | None = None  # an OTLP/HTTP endpoint


class Telemetry:
    """An observer of the host."""

    def __init__(self, settings: TelemetrySettings, compiled: CompiledPolicy) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._settings = settings
        self.registry = CollectorRegistry()
        self.labels = MetricLabels(lambda workflow: workflow in compiled.policy.workflows)
        self._counters = Counters(self.registry, self.labels)
        self._deliveries = Counter(
            "tripcoil_deliveries_total", "Webhook posts and log lines.", ["to", "result"], registry=self.registry
        )
        self._observers: list[Observer] = [self._counters, self._follow_erasures]
        self._spool = WebhookSpool(settings.spool)
        self.webhook: Webhook | None = None
        ProcessCollector(registry=self.registry)

    def __call__(self, out: Outbox) -> None:
        for observer in self._observers:
            try:
                observer(out)
            except Exception:  # the commands are already delivered, so their request must not fail
                log.exception("could not report a decision")

    def erase(self, *erasures: Erasure) -> None:
        """Drops the unsent posts that name them. An earlier process may have left some, though this has no webhook."""
        if self.webhook:
            self.webhook.erase(list(erasures))
        self._spool.erase(list(erasures))

    def _follow_erasures(self, out: Outbox) -> None:
        if erasures := [entry for entry in out.history if type(entry) is Erasure]:
            self.erase(*erasures)

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        settings = self._settings
        async with AsyncExitStack() as stack:
            if settings.trip_log:
                self._observers.append(trip_log := TripLog(sys.stdout.fileno(), self._deliveries))
                stack.callback(trip_log.close)
            if settings.webhook:
                self.webhook = webhook = Webhook(settings.webhook, settings.console_url, self._spool, self._deliveries)
                self._observers.append(webhook)
                stack.push_async_callback(webhook.close)
            if settings.decision_spans:
                from tripcoil.control.telemetry.spans import DecisionSpans  # the SDK is slow to import

                self._observers.append(spans := DecisionSpans(settings.decision_spans))
                stack.push_async_callback(asyncio.to_thread, spans.close)
            yield

    async def metrics(self, request: web.Request) -> web.Response:
        self._counters.flush()
        # Reading needs the loop's thread, which owns the database. Formatting is the slow part, and does not.
        snapshot = _Snapshot(list(self.registry.collect()))
        body = await asyncio.to_thread(generate_latest, snapshot)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


class _Snapshot(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        return iter(self._metrics)
