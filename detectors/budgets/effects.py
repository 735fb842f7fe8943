"""The writes that a session's steps show. Claims prevent a forbidden write; this reports one that ran regardless."""

from msgspec import Struct

from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.budgets.limits import SESSION_TTL
from tripcoil.detectors.command import Action, Scope
from tripcoil.detectors.issuer import Issuer
from tripcoil.detectors.policy import CallRules

CLAIMED_RISK = 3
TOP_RISK = 4
MAX_EFFECTS = 32


class Effect(Struct, gc=False):
    tool: str
    call: str
    arguments: str  # an excerpt
    risk: int
    at: float
    state: str  # committed, failed or refused


class Effects(Struct, gc=False):
    recent: list[Effect] = []
    r4_actions: int = 0
    approved: int = 0  # approvals that no step has used yet


def note_effect(effects: Effects, ledger: Ledger, call: CallRules, issuer: Issuer) -> None:
    step, rules, tool, risk = issuer.step, issuer.rules, call.tool, call.risk
    if step.tool is None or (risk < CLAIMED_RISK and tool.approval == "none"):
        return
    state = "refused" if step.refused else "failed" if step.failed else "committed"
    effect = Effect(step.name, step.tool.call, step.tool.arguments_excerpt, risk, step.end, state)
    if state == "committed":
        if effect.call and any(_repeats(effect, earlier, tool.duplicate_window) for earlier in effects.recent):
            _block(issuer, Scope.CALL, "risk.duplicate", "ran twice with the same arguments", tool.duplicate_window)
        effects.r4_actions += risk == TOP_RISK
        allowed = rules.workflow.max_r4_actions + ledger.extra("r4_actions", step.received)
        if risk == TOP_RISK and effects.r4_actions > allowed:
            _block(issuer, Scope.TOOL, "risk.r4_limit", f"was R4 action {effects.r4_actions} of {allowed:g} allowed")
        if tool.approval == "required":
            if effects.approved:
                effects.approved -= 1
            else:
                _block(issuer, Scope.CALL, "risk.unapproved", "ran without the approval that it needs")
    effects.recent.append(effect)
    if len(effects.recent) > MAX_EFFECTS:
        # What was committed matters more to whoever cleans up than what was only attempted.
        effects.recent.remove(next((each for each in effects.recent if each.state != "committed"), effects.recent[0]))


def _repeats(effect: Effect, earlier: Effect, window: float) -> bool:
    return earlier.call == effect.call and earlier.state == "committed" and effect.at - earlier.at < window


def _block(issuer: Issuer, scope: Scope, rule: str, what: str, ttl: float = SESSION_TTL) -> None:
    issuer.issue(
        Action.BLOCK,
        scope,
        rule,
        ttl=ttl,
        one_agent=False,
        reason=f"{issuer.step.name} {what}",
        message="That action has already been carried out, and may not be taken again. Report what was done.",
        evidence={"per": "session"},
    )
