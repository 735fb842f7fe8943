"""What a session tells the fleet, and under which key."""

from xxhash import xxh3_64_intdigest

from tripcoil.detectors.command import Command
from tripcoil.detectors.fleet.daily import DAY, DailySpend, DailyUsage, Payer, add_usage, waive
from tripcoil.detectors.fleet.services import ServiceCall, ServiceHealth, add_call, reset
from tripcoil.detectors.kinds import TOOL
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.session import SessionState
from tripcoil.detectors.session.judge import Judgement
from tripcoil.detectors.step import Step

FleetState = DailySpend | ServiceHealth
FleetRecord = DailyUsage | ServiceCall
_PAYERS: tuple[Payer, ...] = ("tenant", "user")


def fleet_key(kind: str, name: str) -> str:
    return f"{kind}:{name}"


def records_for(session: SessionState, judgement: Judgement, compiled: CompiledPolicy) -> list[tuple[str, FleetRecord]]:
    """The records that must be sent for this step at once, since they could trigger a command."""
    step, policy = judgement.step, compiled.policy
    records: list[tuple[str, FleetRecord]] = []
    if step.refused:
        return records
    if policy.services and _ran_just_now(session, step) and (service := compiled.fleet_rules.service_of(step.name)):
        records.append((fleet_key("service", service), ServiceCall(service, session.clocks.by_receipt(step))))
    if step.received >= (session.day + 1) * DAY:
        session.day, session.today, session.reported = int(step.received // DAY), (0.0, 0.0), {}
    if (tokens := step.input_tokens + step.output_tokens + step.estimated_tokens) or judgement.cost_usd:
        session.today = session.today[0] + tokens, session.today[1] + judgement.cost_usd
    return records + unreported_usage(session, step) if policy.tenants or policy.users else records


def unreported_usage(session: SessionState, step: Step) -> list[tuple[str, FleetRecord]]:
    """Usage is reported even while the policy has no caps, so that one added at noon counts the morning."""
    records: list[tuple[str, FleetRecord]] = []
    for payer in _PAYERS:
        previous = session.reported.get(payer, (0.0, 0.0))
        if (name := getattr(session, payer)) and session.today != previous:
            identity = xxh3_64_intdigest(f"{session.id} {session.opened}".encode())
            records.append(
                (fleet_key(payer, name), DailyUsage(payer, identity, session.day, session.today, previous, step))
            )
            session.reported[payer] = session.today
    return records


def retraction(session: SessionState, step: Step) -> list[tuple[str, FleetRecord]]:
    """For a session whose steps have moved to another, which will report them again."""
    session.identify(step)
    unreported = unreported_usage(session, step)  # where this is redone after a crash, the payer may have it already
    session.today = 0.0, 0.0
    return unreported + unreported_usage(session, step)


def apply(state: FleetState | None, record: FleetRecord, compiled: CompiledPolicy) -> tuple[FleetState, list[Command]]:
    if isinstance(record, DailyUsage):
        spend = state if isinstance(state, DailySpend) else DailySpend()
        return spend, add_usage(spend, record, compiled)
    health = state if isinstance(state, ServiceHealth) else ServiceHealth()
    return health, add_call(health, record, compiled)


def apply_override(state: FleetState, override: Command) -> None:
    """An operator reset the service, or waived the payer's daily caps until the override ends."""
    if isinstance(state, DailySpend):
        if not override.releases:
            waive(state, override.expires_at.timestamp())
        elif override.releases in state.issued:  # lifting one stop waives nothing: further spend triggers another
            waive(state, override.step_time.timestamp())
    else:
        reset(state, override.step_time.timestamp())


def _ran_just_now(session: SessionState, step: Step) -> bool:
    return step.kind is TOOL and not (step.relinked or step.usage_only or session.clocks.behind)
