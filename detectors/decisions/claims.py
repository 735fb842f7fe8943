"""Makes the claim for a write: its idempotency key, and what an approver is shown."""

import hashlib
import re

from msgspec import json, structs

from tripcoil.detectors.active_commands import Call
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.content import call_signature
from tripcoil.detectors.content.arguments import arguments_excerpt
from tripcoil.detectors.content.masking import mask_secrets
from tripcoil.detectors.content.signature import canonical
from tripcoil.detectors.decisions.records import Claim, Identity
from tripcoil.detectors.policy import Rules
from tripcoil.detectors.repeats import CLAIMED_RISK, TOP_RISK
from tripcoil.detectors.rule_names import Rule

RULES = (Rule.DUPLICATE, Rule.UNKNOWN_OUTCOME, Rule.R4_LIMIT, Rule.APPROVAL)
MAX_SHOWN = 256 << 10  # bytes of arguments that a person can be asked to approve
_HIDDEN = "(the policy's `excerpts: false` hides the arguments)"
_NOT_ASCII = re.compile(r"[^ -~]")


def needs_claim(tool: str, risk: int | None, rules: Rules) -> bool:
    return (risk or 0) >= CLAIMED_RISK or rules.tool(tool).approval != "none"


def claim_for(
    call: Call,
    arguments: object | None,
    rules: Rules,
    now: float,
    nonce: str,
    identity: Identity = "json",
    shown: object = None,
) -> Claim | None:
    """None for a call that needs no claim. `arguments` are JSON, and the session is the id that the application gave.

    `shown` is for an approver, where that is more than the arguments.
    """
    if call.tool is None or not needs_claim(call.tool, call.risk, rules):
        return None
    if not (exact := "" if arguments is None else exact_signature(call.tool, arguments)):
        return claim_for(call, {"unknown": nonce}, rules, now, nonce, "unreadable")  # so it equals no other
    key = idempotency_key(call.session, call.tool, arguments, rules.tool(call.tool).target, exact)
    claim = Claim(
        id=f"{key}.{nonce}",
        at=now,
        key=key,
        session=call.session,
        workflow=call.workflow,
        tenant=call.tenant,
        user=call.user,
        tool=call.tool,
        call=exact,
        identity=identity,
        arguments=arguments_excerpt(call.tool, arguments) if rules.policy.excerpts else "",
        risk=call.risk or 0,
    )
    claim = under_policy(claim, rules)
    if identity != "unreadable" and (claim.approval_ttl is not None or claim.risk == TOP_RISK):
        claim.details = _for_approver(call.tool, shown or arguments) if rules.policy.excerpts else _HIDDEN
    return claim


def place_in_session(claim: Claim, ledger: Ledger, opened: float, last_step: float, rules: Rules) -> None:
    """Says in which turn, and in which session of its id, the claim is made."""
    claim.turn, claim.prompt = ledger.turn, ledger.prompt
    claim.session_began = session_began(opened, last_step, claim.at, rules)


def session_began(opened: float, last_step: float, now: float, rules: Rules) -> float:
    """A time before the present session of an id began, and after any earlier one ended by being idle."""
    idle = rules.policy.retention.idle_sessions
    return (opened if now < last_step + idle else now) - idle


def under_policy(claim: Claim, rules: Rules) -> Claim:
    tool, risk = rules.tool(claim.tool), rules.risk_of(claim.tool, claim.risk) or 0
    return structs.replace(
        claim,
        risk=risk,
        window=tool.duplicate_window if risk >= CLAIMED_RISK else 0.0,
        max_r4_actions=rules.workflow.max_r4_actions,
        approval_ttl=tool.approval_ttl if tool.approval == "required" else None,
        policy=rules.version,
        shadow=tuple(rule for rule in RULES if rules.mode_of(rule) != "enforce"),
    )


def idempotency_key(session: str, tool: str, arguments: object, target: list[str], exact: str = "") -> str:
    """With a `target`, those arguments alone tell one write from another, so rewording the rest is still a repeat.

    `exact` is the `exact_signature` of them all, if the caller has it.
    """
    if target and isinstance(arguments, dict) and all(name in arguments for name in target):
        arguments, exact = {name: arguments[name] for name in target}, ""
    return key_prefix(session) + _half_a_key(f"{session}\n{exact or exact_signature(tool, arguments)}")


def key_prefix(session: str) -> str:
    """Lets a server see that a claim on a key is a claim in this session."""
    return _half_a_key(session)


def key_apart(key: str, name: str) -> str:
    """Another key that is made from this one. It starts with no session's prefix."""
    return hashlib.sha256(f"{key}\n{name}".encode(errors="replace")).hexdigest()[-32:]


def key_of_owner(key: str, tenant: str, user: str) -> str:
    """For a session id that other tenants or users may have too."""
    key = key_apart(key, tenant) if tenant else key
    return key_apart(key, f"user {user}") if user else key


def exact_signature(tool: str, arguments: object) -> str:
    """Arguments too many for a call signature must not all be one write. Empty if they have no JSON."""
    try:
        return call_signature(tool, arguments) or _half_a_key(tool + json.encode(arguments, order="sorted").decode())
    except (TypeError, ValueError, RecursionError, OverflowError):
        return ""


def _for_approver(tool: str, arguments: object) -> str:
    """Every argument in full, with only secrets masked. Empty if that is too long or too deep."""
    try:
        masked = mask_secrets(arguments, tool)
        fields = masked if isinstance(masked, dict) else {"value": masked}
        shown = ", ".join(f"{_as_json(name)[1:-1]}={_as_json(value)}" for name, value in fields.items())
    except RecursionError:
        return ""
    return (shown or "(no arguments)") if len(shown.encode()) <= MAX_SHOWN else ""


def _as_json(value: object) -> str:
    """Invisible characters are spelled out, so that none can hide or reorder what the approver reads."""
    text = canonical("", value)[4:-1].decode() or json.encode(value).decode()
    return _NOT_ASCII.sub(lambda found: found[0] if found[0].isprintable() else ascii(found[0])[1:-1], text)


def _half_a_key(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
