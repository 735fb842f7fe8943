"""Metrics that are read at each scrape: the state of the fleet, and the health of this process."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tripcoil.collector.otlp.receiver import Receiver
from tripcoil.control.telemetry.counters import OTHER, MetricLabels
from tripcoil.control.trace_doctor import TraceDoctor
from tripcoil.detectors.active_commands import Call
from tripcoil.detectors.breaker import Phase
from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.rule_names import Rule
from tripcoil.streams.encoders import LazyEncoder
from tripcoil.streams.history import ServiceStatus
from tripcoil.streams.host import Host
from tripcoil.streams.policy_source import LivePolicy
from tripcoil.streams.view import View

ACTIVE_WITHIN = 300.0
_VERSION = version("tripcoil")
Values = float | Mapping[Any, float]  # by a label's value, or a tuple of them


@dataclass(eq=False)
class FleetGauges(Collector):
    """Every control process reports the same, so take the maximum over them."""

    view: View
    compiled: CompiledPolicy
    labels: MetricLabels

    def collect(self) -> Iterator[Metric]:
        now, view, labels = time.time(), self.view, self.labels
        commands = [command for command in view.active_commands.in_force(now) if command.action is not Action.RELEASE]
        services = view.history.services(now)

        in_force = Counter((labels.workflow(each.workflow), labels.rule(each.rule), each.action) for each in commands)
        yield gauge("commands_in_force", "Commands that agents must obey now.", in_force, "workflow", "rule", "action")

        active: Counter[str] = Counter()
        for workflow, count in view.history.active_by_workflow(now - ACTIVE_WITHIN):
            active[labels.workflow(workflow)] += count
        yield gauge("active_sessions", "Sessions with a step in the last 5 minutes.", active, "workflow")

        waiting: Counter[tuple[str, str]] = Counter()
        longest: dict[tuple[str, str], float] = {}
        for workflow, cause, since in self._waiting(commands, services, now).values():
            key = labels.workflow(workflow), cause
            waiting[key] += 1
            longest[key] = max(longest.get(key, 0.0), now - since)
        yield gauge("blocked_sessions", "Sessions that wait for a service or a person.", waiting, "workflow", "cause")
        yield gauge("longest_block_seconds", "How long the first of them has waited.", longest, "workflow", "cause")

        phases = {status.key: status.phase for status in services}
        states = {
            (name, phase): phases.get(name, Phase.CLOSED) is phase
            for name in self.compiled.policy.services
            for phase in Phase
        }
        yield gauge("breaker_state", "1 for the state that a service's breaker is in.", states, "service", "state")

    def _waiting(
        self, commands: list[Command], services: list[ServiceStatus], now: float
    ) -> dict[str, tuple[str, str, float]]:
        """By session: workflow, cause and since when. One that was abandoned counts only while its cause lasts."""
        waiting = {}
        pauses = [command for command in commands if command.action is Action.PAUSE]
        down = {pause.service for pause in pauses if pause.scope is Scope.SERVICE}
        if outages := [status.incident.since for status in services if status.incident and status.key in down]:
            for session, workflow, since in self.view.history.blocked(min(outages)):
                waiting[session] = workflow, "outage", since
        for pause in sorted(pauses, key=lambda pause: pause.step_time, reverse=True):
            if pause.session and pause.scope is not Scope.SERVICE and not self._is_stopped(pause, now):
                cause = "approval" if pause.approval else "rate_limit" if pause.rule == Rule.BACKOFF else "loop"
                waiting[pause.session] = pause.workflow or "", cause, pause.step_time.timestamp()
        return waiting

    def _is_stopped(self, pause: Command, now: float) -> bool:
        """Then nobody is asked to approve its action."""
        call = Call(pause.session or "", pause.workflow or "", pause.tenant or "", pause.user or "")
        return any(
            each.action is Action.STOP and not each.agent for each in self.view.active_commands.covering(call, now)
        )


@dataclass(eq=False)
class HealthGauges(Collector):
    role: str
    host: Host
    policy: LivePolicy
    receiver: Receiver[Any] | None
    encoder: LazyEncoder | None
    labels: MetricLabels

    def collect(self) -> Iterator[Metric]:
        yield gauge("info", "This process.", {(_VERSION, self.role): 1}, "version", "role")
        yield gauge("ready", "1 while /readyz answers 200.", self.host.ready())
        yield from _policy(self.policy)
        capped = {label: values.overflowed for label, values in vars(self.labels).items()}
        yield gauge("label_capped", f"1 once further values of a label are counted as {OTHER}.", capped, "label")
        load = self.host.load()
        yield counter("records_set_aside", "Records that could not be read or judged.", load.set_aside)
        if load.keys:
            yield gauge("backlog_records", "Kafka records that wait for this processor.", load.backlog)
            yield gauge("state_keys", "Traces, sessions, tenants and services held.", load.keys, "stage")
            yield gauge("state_bytes", "A Kafka processor's states, or the embedded host's database.", load.bytes)
        if self.encoder:
            yield gauge("embeddings_ready", "1 while the embedding model is in use.", self.encoder.ready)
        if self.receiver:
            yield from _receiver(self.receiver)


@dataclass(eq=False)
class TraceGauges(Collector):
    doctor: TraceDoctor
    labels: MetricLabels

    def collect(self) -> Iterator[Metric]:
        found = {
            (self.labels.service_name(each.service), finding.code, str(finding.is_blinding).lower()): 1
            for each in self.doctor.diagnoses()
            for finding in each.findings
        }
        meaning = "1 for each finding of `tripcoil doctor`. A blinding one disables a check."
        yield gauge("trace_problems", meaning, found, "service_name", "problem", "blinding")


def _policy(live: LivePolicy) -> Iterator[Metric]:
    policy = live.compiled.policy
    named = {(policy.version, policy.mode, live.digest): 1}
    yield gauge("policy_info", "The policy in force.", named, "version", "mode", "digest")
    yield gauge("policy_file_ok", "0 while the file on disk is refused.", live.problem is None)
    yield counter("policy_reloads", "Changes to the file.", {"ok": 0, "failed": 0, **live.reloads}, "result")


def _receiver(receiver: Receiver[Any]) -> Iterator[Metric]:
    counts, none = receiver.counts, {"traces": 0, "logs": 0}
    yield counter("otlp_requests", "Requests accepted.", counts.requests, "transport", "signal")
    yield counter("otlp_refusals", "Requests refused.", counts.refusals, "transport", "reason")
    yield counter("otlp_records", "Spans and log records received.", {**none, **counts.records}, "signal")
    yield counter("otlp_rejected_records", "Rejected in accepted requests.", {**none, **counts.rejected}, "signal")
    yield counter("otlp_bytes", "Of accepted requests, decompressed.", counts.bytes)
    yield gauge("otlp_requests_in_flight", "Requests being read or handed over.", receiver.in_flight.requests)


def gauge(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"tripcoil_{name}", meaning, labels=labels), values)


def counter(name: str, meaning: str, values: Values, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"tripcoil_{name}_total", meaning, labels=labels), values)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Values) -> Metric:
    for key, value in (values if isinstance(values, Mapping) else {(): values}).items():
        family.add_metric(key if isinstance(key, tuple) else [key], value)
    return family
