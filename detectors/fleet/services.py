"""One breaker for each declared service, across every session that calls it."""

from msgspec import Struct, field
from xxhash import xxh3_64_intdigest

from tripcoil.detectors.bounded import put
from tripcoil.detectors.breaker import Breaker, BreakerEvent, Phase
from tripcoil.detectors.command import Action, Command, Scope
from tripcoil.detectors.command_builder import CommandBuilder, release
from tripcoil.detectors.content import ErrorClass, quote_result
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.policy.schema import Service
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.session.clocks import LATE
from tripcoil.detectors.step import Step
from tripcoil.detectors.waits import SERVICE_IS_DOWN

MAX_CALLS = 2048
OPEN_WITHOUT_PROBE = 3600.0  # after this the command lapses, and the next call is the probe
SHORTEST_LEASE = 10.0
_SERVICE_ERRORS = {ErrorClass.TIMEOUT, ErrorClass.UNAVAILABLE, ErrorClass.OTHER}


class ServiceCall(Struct, array_like=True, tag="call"):
    service: str
    step: Step
    probe: str | None = None  # the pause under which its caller was granted the probe


class Outage(Struct):
    """One outage, however many probes and sessions it spans."""

    id: str
    since: float
    failures: int
    error_class: str = ""
    last_error: str = ""


class ServiceHealth(Struct, tag="service"):
    breaker: Breaker = field(default_factory=Breaker)
    calls: dict[int, tuple[float, bool]] = {}  # by a hash of its id: when it ended, and whether it failed
    incident: Outage | None = None
    pause: Command | None = None
    received: float = 0.0
    latest: float = 0.0  # the end of the newest call


def add_call(health: ServiceHealth, call: ServiceCall, compiled: CompiledPolicy) -> list[Command]:
    step, breaker, service = call.step, health.breaker, compiled.policy.services.get(call.service)
    identity = xxh3_64_intdigest(f"{step.session} {step.span_id} {step.call_id}".encode())
    if service is None or step.tool is None or not _is_new(health, call, identity, step.tool.error_class):
        return []
    # The caller's own mistakes show that the service is answering.
    failed = step.failed and (step.tool.error_class or ErrorClass.OTHER) in _SERVICE_ERRORS
    _remember(health, step, identity, failed)

    if breaker.phase is Phase.CLOSED:
        too_old = step.end < health.latest - max(service.window, LATE)
        if not failed or too_old or not (failures := _failures_if_down(health, service, step.end)):
            return []
        health.incident = Outage(f"{identity:016x}", step.received, failures - 1)
        breaker.on(BreakerEvent.TRIP, step.end, service.cooldown)
    if health.incident and failed:
        health.incident.failures += 1
        health.incident.error_class = step.tool.error_class
        health.incident.last_error = quote_result(step.tool.result_excerpt)
    if (pause := health.pause) is None:
        return [_pause(health, call, service, compiled)]
    if not call.probe and step.start < breaker.until:
        return []
    breaker.on(BreakerEvent.COOLED, step.start)
    breaker.on(BreakerEvent.FAILURE if failed else BreakerEvent.SUCCESS, step.end, service.cooldown)
    if failed:
        lifted = release(pause, step.received, "the probe failed, and a longer pause follows")
        return [_pause(health, call, service, compiled), lifted]
    health.incident = health.pause = None
    return [release(pause, step.received, f"{call.service} answers again")]


def probe_lease(command: Command, now: float) -> float | None:
    """How long one caller may take to probe; None unless this is a service's pause and it has cooled."""
    if command.probe_at is None or now < command.probe_at:
        return None
    return max(command.cooldown, SHORTEST_LEASE)


def reset(health: ServiceHealth, now: float) -> None:
    health.breaker.on(BreakerEvent.RESET, now)
    health.incident = health.pause = None


def _is_new(health: ServiceHealth, call: ServiceCall, identity: int, error: ErrorClass | None) -> bool:
    if call.probe:
        return health.pause is not None and health.pause.id == call.probe
    return identity not in health.calls and error is not ErrorClass.RATE_LIMIT


def _remember(health: ServiceHealth, step: Step, identity: int, failed: bool) -> None:
    health.received, health.latest = step.received, max(health.latest, min(step.end, step.received))
    put(health.calls, identity, (step.end, failed and step.start >= health.breaker.since), MAX_CALLS)


def _failures_if_down(health: ServiceHealth, service: Service, now: float) -> int:
    since = max(now - service.window, health.breaker.since)
    recent = [failed for end, failed in health.calls.values() if since <= end <= now + service.window]
    failures = sum(recent)
    return failures if failures >= max(service.failures, service.failure_share * len(recent)) else 0


def _pause(health: ServiceHealth, call: ServiceCall, service: Service, compiled: CompiledPolicy) -> Command:
    incident, cooldown = health.incident, health.breaker.until - health.breaker.since
    assert incident is not None
    health.pause = CommandBuilder(call.step, compiled.fleet_rules, []).issue(
        Action.PAUSE,
        Scope.SERVICE,
        Rule.BREAKER,
        ttl=cooldown + OPEN_WITHOUT_PROBE,
        one_agent=False,
        service=call.service,
        reason=f"{call.service} is down: {incident.failures} calls failed ({incident.error_class})",
        message=f"{SERVICE_IS_DOWN} The call was not made; do not retry it now.",
        evidence={
            "incident": incident.id,
            "tools": service.tools,
            "failures": incident.failures,
            "error_class": incident.error_class,
            "last_error": incident.last_error,
            "cooldown": cooldown,
            "probe_at": call.step.received + cooldown,
        },
    )
    return health.pause
