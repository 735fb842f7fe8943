"""The writes that a session's steps show. Claims prevent a forbidden write; this reports one that ran regardless."""

from msgspec import Struct

from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.budgets.limits import SESSION_TTL
from tripcoil.detectors.command import Action, Scope
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.policy import CallRules
from tripcoil.detectors.repeats import CLAIMED_RISK, TOP_RISK, repeat_of
from tripcoil.detectors.rule_names import Rule

MAX_EFFECTS = 32


class ObservedWrite(Struct, gc=False):
    tool: str
    call: str
    arguments: str  # an excerpt
    risk: int
    at: float
    state: str  # committed, refused, or after an error unknown; format 1 calls that failed
    turn: float = 0.0
    prompt: int = 0
    call_id: str = ""


class Effects(Struct, gc=False):
    recent: list[ObservedWrite] = []
    r4_actions: int = 0
    approved: int = 0  # approvals that no step has used yet


def note_effect(effects: Effects, ledger: Ledger, call: CallRules, builder: CommandBuilder) -> None:
    step, risk = builder.step, call.risk
    if step.tool is None or (risk < CLAIMED_RISK and call.tool.approval == "none"):
        return
    state = "refused" if step.refused else "unknown" if step.failed else "committed"
    effect = ObservedWrite(step.name, step.tool.call, step.tool.arguments_excerpt, risk, step.end, state)
    effect.turn, effect.prompt = ledger.turn, ledger.prompt
    if state == "committed":
        effects.r4_actions += risk == TOP_RISK
        allowed = builder.rules.workflow.max_r4_actions + ledger.extra("r4_actions", step.received)
        is_over_limit, needs_approval = risk == TOP_RISK and effects.r4_actions > allowed, call.tool.approval != "none"
        is_approved = bool(effects.approved) and (needs_approval or is_over_limit)
        effects.approved -= is_approved
        if not step.claimed:
            if _is_duplicate(effect, effects.recent, window := call.tool.duplicate_window):
                _block(builder, Scope.CALL, Rule.DUPLICATE, "ran twice with the same arguments", window)
            if is_over_limit and not is_approved:
                _block(builder, Scope.TOOL, Rule.R4_LIMIT, f"was R4 action {effects.r4_actions} of {allowed:g}")
            if needs_approval and not is_approved:
                _block(builder, Scope.CALL, Rule.UNAPPROVED, "ran without the approval that it needs")
    effects.recent.append(effect)
    if len(effects.recent) > MAX_EFFECTS:
        # What may have happened matters more to whoever cleans up than what was only attempted.
        effects.recent.remove(next((each for each in effects.recent if each.state == "refused"), effects.recent[0]))


def _is_duplicate(effect: ObservedWrite, recent: list[ObservedWrite], window: float) -> bool:
    by_tool = [each for each in recent if each.tool == effect.tool and each.state == "committed"]
    earlier = next((each for each in reversed(by_tool) if each.call == effect.call != ""), None)
    if earlier is None or effect.risk < CLAIMED_RISK:
        return False
    return not repeat_of(earlier, None if by_tool[-1] is earlier else by_tool[-1], effect, window).may_run


def _block(builder: CommandBuilder, scope: Scope, rule: str, what: str, ttl: float = SESSION_TTL) -> None:
    builder.issue(
        Action.BLOCK,
        scope,
        rule,
        ttl=ttl,
        one_agent=False,
        reason=f"{builder.step.name} {what}",
        message="That action has already been carried out, and may not be taken again. Report what was done.",
        evidence={"per": "session"},
    )
