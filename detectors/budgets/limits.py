"""Checks a step, or the estimate of one, against the limits of its workflow, agent and tool."""

from typing import Any

from tripcoil.detectors.budgets.ledger import Ledger, Totals
from tripcoil.detectors.command import Action, Scope
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.kinds import TOOL
from tripcoil.detectors.policy.budget_limits import SINCE_PROGRESS, BudgetLimit
from tripcoil.detectors.rule_names import Rule, RuleKind

TURN_TTL = 3600.0
SESSION_TTL = 24 * 3600.0
ROUNDING = 1e-9  # sums of dollars are not exact, and a limit that is just met is not passed
_WORDING = {
    "steps": ("steps", "{:,.6g}"),
    "tool_calls": ("calls", "{:,.0f}"),
    "model_calls": ("model calls", "{:,.0f}"),
    "tokens": ("tokens", "{:,.0f}"),
    "cost_usd": ("spend", "${:,.4f}"),
    "writes": ("writes", "{:,.0f}"),
    "wall_clock": ("time", "{:,.1f} s"),
    "no_progress": ("time without progress", "{:,.1f} s"),
    "queueing": ("time spent queueing", "{:,.1f} s"),
    "depth": ("delegation depth", "{:,.0f}"),
    "fan_out": ("agents", "{:,.0f}"),
}


def check_limits(
    ledger: Ledger, amounts: Totals, limits: list[BudgetLimit], builder: CommandBuilder, ahead: bool = False
) -> None:
    """`amounts` are not yet in the ledger. `ahead` is for a call that has not run, and might fit another time."""
    for limit in limits:
        if (amount := getattr(amounts, limit.measure)) and (total := ledger.used(limit) + amount) > limit.lowest:
            extra = ledger.extra(limit.name, builder.step.received)
            if limit.hard is not None and total > limit.hard + extra + ROUNDING:
                # A model call has no signature, so a limit on one step has nothing narrower than the turn to halt.
                blocks = limit.blocks and (limit.per != "step" or builder.step.kind is TOOL)
                _issue(builder, limit, Action.BLOCK if blocks else Action.STOP, total, limit.hard + extra, ahead)
            elif limit.soft is not None and total > limit.soft + extra + ROUNDING:
                _issue(builder, limit, Action.DEGRADE, total, limit.soft + extra, ahead)


def forbid_tool(builder: CommandBuilder) -> None:
    builder.issue(
        Action.BLOCK,
        Scope.TOOL,
        Rule.ALLOWED_TOOLS,
        ttl=TURN_TTL,
        one_agent=False,
        call=None,
        reason=f"{builder.step.name} is not among this workflow's allowed tools",
        message="That tool is not allowed in this workflow. Go on without it.",
    )


def check_timeout(builder: CommandBuilder, timeout: float) -> None:
    """By now the call has ended, so only a Guard can cut it short."""
    step = builder.step
    if (took := step.end - step.start) > timeout:
        builder.issue(
            Action.NUDGE,
            Scope.TOOL,
            Rule.TIMEOUT,
            ttl=TURN_TTL,
            call=None,
            reason=f"{step.name} took {took:.1f} s, past its timeout of {timeout:g} s",
            message="That call took longer than this tool is allowed. Ask it for less, or go on without it.",
            evidence={"used": took, "limit": timeout},
        )


def check_late_steps(ledger: Ledger, limits: list[BudgetLimit], builder: CommandBuilder) -> None:
    """Late in the step budget, a few calls that bring nothing new end the turn."""
    shaping = builder.rules.workflow.shaping
    if shaping.late_after is None or ledger.idle_calls < shaping.late_patience:
        return
    for limit in limits:
        if limit.name == "steps" and limit.hard is not None:
            used, bound = ledger.used(limit), limit.hard + ledger.extra("steps", builder.step.received)
            if used > bound * shaping.late_after:
                builder.issue(
                    Action.STOP,
                    Scope.TURN,
                    Rule.LATE_STEPS,
                    ttl=TURN_TTL,
                    one_agent=limit.agent is not None,
                    reason=f"{ledger.idle_calls} calls brought nothing new, with {used:g} of {bound:g} steps used",
                    message="The step budget is nearly used and the last calls brought nothing new. Answer now.",
                    evidence={"used": used, "limit": bound, "idle_calls": ledger.idle_calls},
                )


def _issue(
    builder: CommandBuilder, limit: BudgetLimit, action: Action, total: float, bound: float, ahead: bool
) -> None:
    what, number = _WORDING[limit.measure]
    owner = limit.tool or limit.agent
    what = f"{what} of {owner}" if owner else what
    lasting = limit.per == "session" and not ahead
    scope, targets = _scope_of(builder, limit, action, lasting)
    evidence: dict[str, Any] = {"used": total, "limit": bound, "per": limit.per}
    if action is Action.DEGRADE:
        degrade = builder.rules.workflow.degrade
        evidence |= {"model": degrade.model, "drop_tools": degrade.drop_tools}
    advice = {
        Action.DEGRADE: "is running low. Finish with as few further steps as you can.",
        Action.BLOCK: "does not allow that call. Go on without it.",
        Action.STOP: "is used up. Answer with what you have, and say what is left undone.",
    }
    kind = "soft limit" if action is Action.DEGRADE else "backstop" if limit.kind is RuleKind.CAP else "limit"
    period = "without progress" if limit.account == SINCE_PROGRESS else f"per {limit.per}"
    builder.issue(
        action,
        scope,
        limit.rule,
        ttl=SESSION_TTL if lasting else TURN_TTL,
        one_agent=limit.agent is not None or limit.measure == "depth",
        reason=f"{what} {'would reach' if ahead else 'reached'} {number.format(total)}, "
        f"past the {kind} of {number.format(bound)} {period}",
        message=f"The budget for {what} {advice[action]}",
        evidence=evidence,
        **targets,
    )


def _scope_of(
    builder: CommandBuilder, limit: BudgetLimit, action: Action, lasting: bool
) -> tuple[Scope, dict[str, Any]]:
    """A block covers no more than what the limit counts."""
    if action is Action.BLOCK:
        if limit.per == "step":
            return Scope.CALL, {}
        if limit.tool is not None or limit.measure == "writes":
            return Scope.TOOL, {"call": None}
        if limit.measure == "steps":
            return Scope.TOOL, {"tool": None, "call": None}
    return Scope.SESSION if lasting else Scope.TURN, {}
