"""Flattens a policy's limits into one form, with their defaults."""

from collections.abc import Callable
from math import inf

from msgspec import Struct, structs

from tripcoil.detectors.policy.schema import Budgets, Limit, Per, Tool
from tripcoil.detectors.rule_names import TIME_LIMITS, RuleKind

# Where a workflow sets no limit of its own. Dollars count over the turn, and the rest since its last progress.
BACKSTOPS = {"steps": 2000, "model_calls": 4000, "cost_usd": 250, "depth": 10, "fan_out": 500}
SINCE_PROGRESS = "since_progress"  # the name of that account
_PER_SESSION = {"tokens", "cost_usd"}


class BudgetLimit(Struct):
    name: str  # the policy's key, by which an override raises it
    measure: str  # a field of the ledger's Totals
    per: Per
    account: str  # whose totals it reads
    kind: RuleKind
    soft: float | None
    hard: float | None
    blocks: bool  # at the hard limit the call is refused, and the run goes on
    agent: str | None = None
    tool: str | None = None
    lowest: float = inf  # of `soft` and `hard`

    def __post_init__(self) -> None:
        self.lowest = min((bound for bound in (self.soft, self.hard) if bound is not None), default=inf)

    @property
    def rule(self) -> str:
        return self.kind.rule(self.name)

    @property
    def grows_while_idle(self) -> bool:
        return self.measure in TIME_LIMITS and self.per != "step"


def workflow_limits(
    budgets: Budgets, replaces_backstop: Callable[[str], bool] = lambda name: True
) -> list[BudgetLimit]:
    limits = limits_of(budgets, None)
    capped = {limit.name for limit in limits if limit.hard is not None and limit.per != "step"}
    return limits + [
        BudgetLimit(
            name, name, "turn", "turn" if name == "cost_usd" else SINCE_PROGRESS, RuleKind.CAP, None, hard, False
        )
        for name, hard in BACKSTOPS.items()
        if not (name in capped and replaces_backstop(name))
    ]


def tool_limits(name: str, tool: Tool) -> list[BudgetLimit]:
    limits = [("max_calls", "tool_calls", tool.max_calls), ("budget_usd", "cost_usd", tool.budget_usd)]
    return [_flatten(key, measure, limit, tool=name) for key, measure, limit in limits if limit]


def accounts_of(limits: list[BudgetLimit]) -> tuple[str, ...]:
    """The turn's and the session's totals are kept even where no limit reads them."""
    return tuple(dict.fromkeys(["turn", "session", *(limit.account for limit in limits if limit.per != "step")]))


def limits_of(budgets: Budgets, agent: str | None) -> list[BudgetLimit]:
    return [_flatten(name, name, limit, agent=agent) for name, limit in structs.asdict(budgets).items() if limit]


def _flatten(name: str, measure: str, limit: Limit, agent: str | None = None, tool: str | None = None) -> BudgetLimit:
    per = limit.per or ("session" if measure in _PER_SESSION else "turn")
    owner = f"/tool:{tool}" if tool is not None else f"/agent:{agent}" if agent is not None else ""
    blocks = limit.action == "block" if limit.action else tool is not None or measure == "writes"
    return BudgetLimit(name, measure, per, per + owner, RuleKind.BUDGET, limit.soft, limit.hard, blocks, agent, tool)
