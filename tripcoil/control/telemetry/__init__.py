"""What the server tells the outside world: metrics, a log line per trip, a webhook per incident, decision spans.

Each is fed by the one process that made the decision, so none is repeated however many control processes run.
"""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from tripcoil.control.telemetry.activity import Activity
from tripcoil.control.telemetry.fleet import Fleet
from tripcoil.control.telemetry.labels import MetricLabels
from tripcoil.control.telemetry.settings import SignalSettings
from tripcoil.control.telemetry.trip_log import TripLog
from tripcoil.control.telemetry.unsent import Unsent
from tripcoil.control.telemetry.webhook import Webhook
from tripcoil.detectors.policy import Rulebook
from tripcoil.streams.stage import Observer, Outbox
from tripcoil.streams.view import View

log = logging.getLogger(__name__)


class Signals:
    """An observer of the host."""

    def __init__(self, settings: SignalSettings, book: Rulebook) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._settings, self._book = settings, book
        self._registry = CollectorRegistry()
        self._labels = MetricLabels(lambda workflow: workflow in book.policy.workflows)
        self._activity = Activity(self._registry, self._labels)
        self._deliveries = Counter(
            "tripcoil_deliveries_total", "Webhook posts and log lines.", ["to", "result"], registry=self._registry
        )
        self._observers: list[Observer] = [self._activity]
        ProcessCollector(registry=self._registry)

    def __call__(self, out: Outbox) -> None:
        for observer in self._observers:
            try:
                observer(out)
            except Exception:  # the commands are delivered, and a fault in telling of them must not undo that
                log.exception("could not report a decision")

    @asynccontextmanager
    async def sending(self) -> AsyncIterator[None]:
        settings = self._settings
        async with AsyncExitStack() as stack:
            if settings.trip_log:
                self._observers.append(trip_log := TripLog(sys.stdout.fileno(), self._deliveries))
                stack.callback(trip_log.close)
            if settings.webhook:
                webhook = Webhook(settings.webhook, settings.console_url, Unsent(settings.unsent), self._deliveries)
                self._observers.append(webhook)
                stack.push_async_callback(webhook.close)
            if settings.decision_spans:
                from tripcoil.control.telemetry.spans import DecisionSpans  # the SDK is slow to import

                self._observers.append(spans := DecisionSpans(settings.decision_spans))
                stack.push_async_callback(asyncio.to_thread, spans.close)
            yield

    def watch(self, health: Collector, view: View | None) -> None:
        self._registry.register(health)
        if view:
            self._registry.register(Fleet(view, self._book, self._labels))
        self._registry.register(self._labels)

    async def metrics(self, request: web.Request) -> web.Response:
        self._activity.flush()
        # Reading needs the loop's thread, which owns the database. Formatting is the slow part, and does not.
        snapshot = _Snapshot(list(self._registry.collect()))
        body = await asyncio.to_thread(generate_latest, snapshot)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})


class _Snapshot(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        return iter(self._metrics)
