"""Makes the claim for a write, and reads its outcome."""

import hashlib
import re

from msgspec import structs

from tripcoil.detectors.budgets.effects import CLAIMED_RISK, TOP_RISK
from tripcoil.detectors.content import ErrorClass, call_signature, tool_content
from tripcoil.detectors.decisions.records import Claim, Outcome
from tripcoil.detectors.gate import Call
from tripcoil.detectors.policy import Rules

RULES = ("risk.duplicate", "risk.unknown_outcome", "risk.r4_limit", "risk.approval")
_NEVER_ARRIVED = re.compile(r"\b503\b|connection ?refused", re.IGNORECASE)


def idempotency_key(session: str, tool: str, arguments: object, target: list[str]) -> str:
    """With a `target`, those arguments alone tell one write from another, so rewording the rest is still a repeat."""
    if target and isinstance(arguments, dict) and all(name in arguments for name in target):
        arguments = {name: arguments[name] for name in target}
    return hashlib.sha256(f"{session}\n{call_signature(tool, arguments)}".encode(errors="replace")).hexdigest()[:32]


def claim_for(call: Call, arguments: object | None, rules: Rules, now: float, nonce: str) -> Claim | None:
    """None for a call that needs no claim."""
    if call.tool is None:
        return None
    tool, risk = rules.tool(call.tool), call.risk or 0
    if risk < CLAIMED_RISK and tool.approval == "none":
        return None
    arguments = {"unknown": nonce} if arguments is None else arguments  # unknown arguments are never equal
    key = idempotency_key(call.session, call.tool, arguments, tool.target)
    content = tool_content(call.tool, arguments, None, None, excerpts=rules.policy.excerpts)
    claim = Claim(
        id=f"{key}.{nonce}",
        at=now,
        key=key,
        session=call.session,
        workflow=call.workflow,
        tenant=call.tenant,
        tool=call.tool,
        call=content.call,
        arguments=content.arguments_excerpt,
        risk=risk,
    )
    return under_policy(claim, rules)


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


def outcome_of(error: str | None, error_class: ErrorClass, risk: int | None) -> Outcome:
    """A failed write may be tried again only if it surely did not happen. The higher the risk, the less is assumed."""
    if error is None:
        return "committed"
    if error_class in (ErrorClass.TIMEOUT, ErrorClass.UNAVAILABLE):
        return "failed" if _NEVER_ARRIVED.search(error[:2000]) else "unknown"
    return "unknown" if error_class is ErrorClass.OTHER and risk == TOP_RISK else "failed"
