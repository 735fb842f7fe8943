"""How the book says no, and the command that tells an agent why."""

from tripcoil.detectors.command import MARKER, Action, Command, Scope
from tripcoil.detectors.content import excerpt
from tripcoil.detectors.decisions.records import Claim, Ruling
from tripcoil.detectors.issuer import command_id, moment


def denied(reason: str) -> Ruling:
    return Ruling(action=Action.BLOCK, reason=reason)


def refused(claim: Claim, rule: str, what: str, advice: str, **evidence: str) -> Ruling:
    # The next attempt is ruled on afresh, so this command is a record and expires at once.
    return ruled_by(command_on(claim, Action.BLOCK, rule, what, advice, 0.0, **evidence))


def ruled_by(command: Command) -> Ruling:
    return Ruling(
        action=command.action, rule=command.rule, reason=command.reason, message=command.message, commands=[command]
    )


def command_on(claim: Claim, action: Action, rule: str, what: str, advice: str, ttl: float, **evidence: str) -> Command:
    return Command(
        id=command_id(claim.id, rule),
        action=action,
        scope=Scope.CALL,
        rule=rule,
        shadow=rule in claim.shadow,
        policy=claim.policy,
        session=claim.session,
        workflow=claim.workflow or None,
        tenant=claim.tenant or None,
        tool=claim.tool,
        call=claim.call,
        step_time=moment(claim.at),
        expires_at=moment(claim.at + ttl),
        reason=f"{claim.tool}({excerpt(claim.arguments)}) {what}",
        message=f"{MARKER} {advice}",
        evidence={"idempotency_key": claim.key, "risk": claim.risk, **evidence},
    )
