"""The state of the whole fleet now. Every control process reports the same, so take the maximum over them."""

import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from tripcoil.control.telemetry.families import gauge
from tripcoil.control.telemetry.labels import MetricLabels
from tripcoil.detectors.breaker import Phase
from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.policy import Rulebook
from tripcoil.streams.history import ServiceStatus
from tripcoil.streams.view import View

ACTIVE_WITHIN = 300.0


class Fleet(Collector):
    def __init__(self, view: View, book: Rulebook, labels: MetricLabels) -> None:
        self._view, self._book, self._labels = view, book, labels

    def collect(self) -> Iterator[Metric]:
        now, view, labels = time.time(), self._view, self._labels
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
        for workflow, cause, since in self._waiting(commands, services).values():
            key = labels.workflow(workflow), cause
            waiting[key] += 1
            longest[key] = max(longest.get(key, 0.0), now - since)
        yield gauge("blocked_sessions", "Sessions that wait for a service or a person.", waiting, "workflow", "cause")
        yield gauge("longest_block_seconds", "How long the first of them has waited.", longest, "workflow", "cause")

        phases = {status.key: status.phase for status in services}
        states = {
            (name, phase): phases.get(name, Phase.CLOSED) is phase
            for name in self._book.policy.services
            for phase in Phase
        }
        yield gauge("breaker_state", "1 for the state that a service's breaker is in.", states, "service", "state")

    def _waiting(self, commands: list[Command], services: list[ServiceStatus]) -> dict[str, tuple[str, str, float]]:
        """By session: workflow, cause and since when. One that was abandoned counts only while its cause lasts."""
        waiting = {}
        pauses = [command for command in commands if command.action is Action.PAUSE]
        down = {pause.service for pause in pauses if pause.scope is Scope.SERVICE}
        if outages := [status.incident.since for status in services if status.incident and status.key in down]:
            for session, workflow, since in self._view.history.blocked(min(outages)):
                waiting[session] = workflow, "outage", since
        for pause in sorted(pauses, key=lambda pause: pause.step_time, reverse=True):
            if pause.session and pause.scope is not Scope.SERVICE:
                cause = {"risk.approval": "approval", "service.backoff": "rate_limit"}.get(pause.rule, "loop")
                waiting[pause.session] = pause.workflow or "", cause, pause.step_time.timestamp()
        return waiting
