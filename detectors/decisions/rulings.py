"""How a claim is refused: the command, with its reason for people and its message for the model."""

from tripcoil.detectors.command import MARKER, Action, Command, Scope
from tripcoil.detectors.command_builder import as_datetime, command_id
from tripcoil.detectors.content import quote_call
from tripcoil.detectors.decisions.claims import MAX_SHOWN
from tripcoil.detectors.decisions.records import Claim, Ruling
from tripcoil.detectors.decisions.rows import Approval
from tripcoil.detectors.repeats import RepeatKind
from tripcoil.detectors.rule_names import Rule
from tripcoil.detectors.waits import AWAITS_APPROVAL

STAGED_FOR = 3600.0  # where the tool has no `approval_ttl` in force
_TOO_LONG = f"are over {MAX_SHOWN >> 10} KiB, are nested too deeply, or were not sent"
_LIFTS_R4_LIMIT = "a person's approval lifts that, as does raising r4_actions or the policy's max_r4_actions"


def denied(reason: str) -> Ruling:
    return Ruling(action=Action.BLOCK, reason=reason)


def ruled_by(command: Command) -> Ruling:
    return Ruling(
        action=command.action, rule=command.rule, reason=command.reason, message=command.message, commands=[command]
    )


def repeated(claim: Claim, state: str, at: float, repeat: RepeatKind | None) -> Command:
    when = f"{as_datetime(at):%Y-%m-%d %H:%M:%S} UTC"
    if state == "committed":
        rule, what = Rule.DUPLICATE, f"is already committed, since {when}"
        advice = f"This action was not carried out now. It is already committed: it was done at {when}. Say so."
    elif state == "claimed":
        rule, what = Rule.DUPLICATE, f"is already under way, since {when}"
        advice = f"This action was not started now. It is already under way, since {when}."
    else:
        rule, what = Rule.UNKNOWN_OUTCOME, f"may have taken effect at {when}; a person must resolve that attempt"
        advice = f"An attempt at this action at {when} may have taken effect. Do not retry; a person must check."
    return _command(
        claim, Action.BLOCK, rule, what, advice, state=state, earlier_at=at, retry=repeat is RepeatKind.RETRY
    )


def staged(claim: Claim, rule: str, approval_id: str) -> Command:
    """The pause until a person answers, or a block if there is nothing exact to show them."""
    limit = f"would pass the session's limit of {claim.max_r4_actions} R4 actions" if rule == Rule.R4_LIMIT else ""
    if not claim.details and claim.identity != "text":
        why = "cannot be read exactly" if claim.identity == "unreadable" else _TOO_LONG
        what = f"{limit and limit + ', and '}cannot be approved, since its arguments {why}"
        what += "; raising r4_actions lifts the limit" if limit else ""
        advice = f"This action was not carried out. It needs a person's approval, but its arguments {why}."
        return _command(claim, Action.BLOCK, rule, what, advice)
    advice = f"{AWAITS_APPROVAL}'s approval. It has not been carried out."
    if limit:
        advice += f" It {limit}; {_LIFTS_R4_LIMIT}."
    what = f"{limit}; {_LIFTS_R4_LIMIT}" if limit else "waits for approval"
    return _command(claim, Action.PAUSE, rule, what, advice, claim.approval_ttl or STAGED_FOR, approval=approval_id)


def rejected(claim: Claim, approval: Approval) -> Command:
    advice = f"A person rejected this action. Do not retry it.{approval.reason and ' Their reason: '}{approval.reason}"
    return _command(claim, Action.BLOCK, Rule.APPROVAL, "was rejected", advice)


def _command(
    claim: Claim, action: Action, rule: str, what: str, advice: str, ttl: float = 0.0, **evidence: object
) -> Command:
    """The next attempt is ruled on afresh, so a block is only a record and expires at once."""
    return Command(
        id=command_id(claim.id, rule),
        action=action,
        scope=Scope.CALL,
        rule=str(rule),
        shadow=rule in claim.shadow,
        policy=claim.policy,
        session=claim.session,
        workflow=claim.workflow or None,
        tenant=claim.tenant or None,
        user=claim.user or None,
        tool=claim.tool,
        call=claim.call,
        step_time=as_datetime(claim.at),
        expires_at=as_datetime(claim.at + ttl),
        reason=f"{quote_call(claim.tool, claim.arguments)} {what}",
        message=f"{MARKER} {advice}",
        evidence={"idempotency_key": claim.key, "risk": claim.risk, **evidence},
    )
