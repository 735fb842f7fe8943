"""The names of rules. On the wire a rule is text: `KIND.NAME`, or a loop detector's name with no dot."""

from enum import StrEnum
from functools import lru_cache


class RuleKind(StrEnum):
    LOOP = "loop"
    BUDGET = "budget"  # a limit that the policy sets
    CAP = "cap"  # a backstop, where it sets none
    TENANT = "tenant"  # a daily cap, as is the next
    USER = "user"
    RISK = "risk"
    SERVICE = "service"
    OVERRIDE = "override"

    def rule(self, name: str) -> str:
        return f"{self}.{name}"


class Rule(StrEnum):
    """The fixed names. The others are made from a limit's key, a kind of override or a loop detector's name."""

    ALLOWED_TOOLS = "budget.allowed_tools"
    LATE_STEPS = "budget.late_steps"
    TIMEOUT = "budget.timeout"
    APPROVAL = "risk.approval"
    DUPLICATE = "risk.duplicate"
    R4_LIMIT = "risk.r4_limit"
    UNAPPROVED = "risk.unapproved"
    UNKNOWN_OUTCOME = "risk.unknown_outcome"
    UNREACHABLE = "risk.unreachable"
    BACKOFF = "service.backoff"
    BREAKER = "service.breaker"
    APPROVE = "override.approve"
    LIFT = "override.lift"
    RAISE_BUDGET = "override.raise_budget"
    RESET = "override.reset"


SESSION_LIMITS = (RuleKind.BUDGET, RuleKind.CAP)
TIME_LIMITS = ("wall_clock", "no_progress")  # by their key in the policy


@lru_cache(256)
def split_rule(rule: str) -> tuple[RuleKind, str]:
    """A kind that only a later version knows is read as a backstop, so that progress does not end its commands."""
    prefix, dot, name = rule.partition(".")
    return (next((kind for kind in RuleKind if kind == prefix), RuleKind.CAP), name) if dot else (RuleKind.LOOP, rule)
