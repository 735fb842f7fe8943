"""Makes the claim for a write, and reads its outcome."""

import hashlib
import re
import reprlib

from msgspec import json, structs

from tripcoil.detectors.budgets.effects import CLAIMED_RISK, TOP_RISK
from tripcoil.detectors.content import ErrorClass, call_signature, excerpt, mask, tool_content
from tripcoil.detectors.decisions.records import Claim, Outcome
from tripcoil.detectors.gate import Call
from tripcoil.detectors.policy import Rules

RULES = ("risk.duplicate", "risk.unknown_outcome", "risk.r4_limit", "risk.approval")
MAX_SHOWN = 6000  # bytes
_STATED = r"(^|status\w*\W+|code\W+|http\S* |(error|exception)\W+)"  # what stands before a status
_NEVER_ARRIVED = re.compile(rf"{_STATED}503\b|503 se|service ?unavailable|connection ?refused", re.IGNORECASE)
# The request may have gone out, and its answer was lost or could not be read.
_ANSWER_LOST = re.compile(
    r"timed ?out|timeout(error|exception)|deadline|disconnect|connection \w* ?(closed|reset|aborted|lost)|broken ?pipe"
    r"|hang up|(read|write|protocol|decode|encoding|eof)error|incomplete ?read|gateway|'nonetype' object"
    r"|waiting for|validation errors? for",
    re.IGNORECASE,
)
_TURNED_DOWN = re.compile(rf"{_STATED}4\d\d\b|\b4\d\d client error|declined|insufficient funds", re.IGNORECASE)
_REFUSALS = (ErrorClass.INVALID, ErrorClass.DENIED, ErrorClass.NOT_FOUND, ErrorClass.RATE_LIMIT)
# A program raises these after its effect as readily as before it, and a number that follows one is no status.
_OWN_FAULT = re.compile(
    r"\b(Value|Type|Key|Index|Lookup|Attribute|Name|Assertion|Syntax|Reference|Range|OS|FileNotFound|Permission)Error\b"
)


def idempotency_key(session: str, tool: str, arguments: object, target: list[str]) -> str:
    """With a `target`, those arguments alone tell one write from another, so rewording the rest is still a repeat."""
    return _key(session, _of_target(tool, arguments, target) or _exact(tool, arguments))


def key_prefix(session: str) -> str:
    """Lets a server see that a claim on a key is a claim in this session."""
    return _half_a_key(session)


def key_apart(key: str, tenant: str) -> str:
    """The key where another tenant may use the session's id. A provider must not take their writes for one."""
    both = f"{key}\n{tenant}".encode(errors="replace")
    return hashlib.sha256(both).hexdigest()[-32:]  # so that it starts with no session's prefix


def claim_for(call: Call, arguments: object | None, rules: Rules, now: float, nonce: str) -> Claim | None:
    """None for a call that needs no claim. Its session is the id that the application gave."""
    if call.tool is None:
        return None
    tool, risk = rules.tool(call.tool), call.risk or 0
    if risk < CLAIMED_RISK and tool.approval == "none":
        return None
    content = tool_content(call.tool, arguments, None, None, excerpts=rules.policy.excerpts)
    exact = "" if arguments is None else content.call or _exact(call.tool, arguments)
    if not exact:
        return claim_for(call, {"unknown": nonce}, rules, now, nonce)  # unknown arguments are never equal
    key = _key(call.session, _of_target(call.tool, arguments, tool.target) or exact)
    shown = content.arguments_excerpt
    if tool.approval == "required" and rules.policy.excerpts:
        shown = _for_approver(arguments, tool.target)
    claim = Claim(
        id=f"{key}.{nonce}",
        at=now,
        key=key,
        session=call.session,
        workflow=call.workflow,
        tenant=call.tenant,
        tool=call.tool,
        call=exact,
        arguments=shown,
        risk=risk,
        holder=call.tenant,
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
    if error_class is ErrorClass.TIMEOUT or _ANSWER_LOST.search(error[:2000]):
        return "unknown"
    if error_class is ErrorClass.UNAVAILABLE:
        return "failed" if _NEVER_ARRIVED.search(error[:2000]) else "unknown"
    rest, is_own = _OWN_FAULT.subn("own", error[:2000])
    worded_as_refusal = error_class in _REFUSALS and not is_own and risk != TOP_RISK
    return "failed" if worded_as_refusal or _TURNED_DOWN.search(rest) else "unknown"


def _key(session: str, exact: str) -> str:
    return key_prefix(session) + _half_a_key(f"{session}\n{exact}")


def _of_target(tool: str, arguments: object, target: list[str]) -> str:
    """Empty unless the call has every argument of the target."""
    if target and isinstance(arguments, dict) and all(name in arguments for name in target):
        return _exact(tool, {name: arguments[name] for name in target})
    return ""


def _exact(tool: str, arguments: object) -> str:
    """Arguments too many for a signature must not all be one write. Empty if they have no JSON."""
    try:
        return call_signature(tool, arguments) or _half_a_key(tool + json.encode(arguments).decode())
    except (TypeError, ValueError, RecursionError, OverflowError):
        return ""


def _for_approver(arguments: object, target: list[str]) -> str:
    """Every argument is shown, so that an amount cannot hide behind a long text. Only long values are cut.

    The `target` is what is being approved, such as an e-mail address, so it is not masked.
    """
    fields = arguments if isinstance(arguments, dict) else {"value": arguments}
    named = [f"{name}={_as_json(fields[name])}"[: MAX_SHOWN // 4] for name in target if name in fields]
    written = [f"{name}={_as_json(value)}" for name, value in fields.items() if name not in target]
    if sum(len(each.encode(errors="replace")) for each in named + written) <= MAX_SHOWN:
        shown = ", ".join([*named, *map(mask, written)])
    else:
        shown = ", ".join([*named, *map(excerpt, sorted(written, key=len)[:200])])
    whole = shown.encode(errors="replace")
    return whole[:MAX_SHOWN].decode(errors="ignore") + ("…" if len(whole) > MAX_SHOWN else "")


def _as_json(value: object) -> str:
    try:
        return json.encode(value, enc_hook=str).decode()
    except (TypeError, ValueError, RecursionError):
        return reprlib.repr(value)


def _half_a_key(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
