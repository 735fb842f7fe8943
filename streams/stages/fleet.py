"""The stage that is keyed by tenant, user or service: shared caps and service breakers."""

from typing import Any

from msgspec import structs

from tripcoil.detectors.decisions import Erasure
from tripcoil.detectors.fleet import routing
from tripcoil.detectors.fleet.daily import DAY, DailySpend, month_of
from tripcoil.detectors.fleet.routing import FleetRecord, FleetState
from tripcoil.detectors.fleet.services import ServiceHealth
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.streams.events import Incident
from tripcoil.streams.history import ServiceStatus
from tripcoil.streams.stage import FLEET, ControlRecord, ErasureRecord, Outbox, Stage, erases_name


class FleetStage(Stage[FleetState]):
    name = FLEET
    state_type: Any = FleetState
    record_type: Any = FleetRecord | ControlRecord | ErasureRecord

    def __init__(self, compiled: CompiledPolicy) -> None:
        self._compiled = compiled

    def apply(
        self, key: str, state: FleetState | None, record: FleetRecord | ControlRecord, out: Outbox
    ) -> FleetState | None:
        if isinstance(record, ControlRecord):
            if state:
                routing.apply_override(state, record.command)
            return state
        was_down = isinstance(state, ServiceHealth) and state.incident is not None
        state, commands = routing.apply(state, record, self._compiled)
        out.issue(commands, record.step)
        for command in commands:
            if command.action.halts and not (command.shadow or was_down):
                cap: Any = "monthly_cap" if command.limit_name.startswith("monthly") else "daily_cap"
                out.events.append(Incident("outage" if command.service else cap, command))
        return state

    def is_erased_by(self, erasure: Erasure, key: str, state: FleetState) -> bool:
        if isinstance(state, ServiceHealth):
            return state.incident is not None  # nothing says whose call its last error was
        kind, _, name = key.partition(":")
        return erases_name(erasure, kind, name)

    def erase(self, erasure: Erasure, key: str, state: FleetState, out: Outbox) -> FleetState | None:
        if not isinstance(state, ServiceHealth):
            return None
        state.pause = state.pause and erasure.redact_command(state.pause)
        state.incident = state.incident and structs.replace(state.incident, last_error="")
        return state

    def finish(self, key: str, state: FleetState | None, out: Outbox) -> None:
        if isinstance(state, ServiceHealth):
            probe_at = state.pause.probe_at if state.pause else None
            name = key.partition(":")[2]
            out.history.append(ServiceStatus(name, state.breaker.phase, probe_at, state.incident, state.received))

    def due(self, state: FleetState) -> float:
        if isinstance(state, DailySpend):
            return max((month_of(state.day).stop + 1) * DAY, state.waived_until)
        return state.received + 7 * DAY

    def settle(self, state: FleetState) -> None:
        if isinstance(state, DailySpend):
            state.sessions.clear()
