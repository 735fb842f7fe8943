"""Budgets just above what healthy runs used, and the version of a tuned policy."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import structs

from tripcoil.detectors.policy import Policy
from tripcoil.detectors.policy.budget_limits import workflow_limits
from tripcoil.detectors.policy.loop_changes import key_for
from tripcoil.detectors.policy.schema import Budgets, Limit, TimeLimit, Workflow
from tripcoil.detectors.policy.writing import KeyPath
from tripcoil.detectors.rule_names import RuleKind
from tripcoil.streams.replay import Replay
from tripcoil.tuning import Advance
from tripcoil.tuning.figures import Histogram, amount, dollars, duration
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.search.examples import Example

LEAST_RUNS = 30
HEADROOM = 1.25
_ROOM_TO_RECOVER = {"steps": 6, "wall_clock": 15}  # for a timeout or a backoff, which the history may not hold
_PROPOSED = Budgets(steps=Limit(), wall_clock=TimeLimit(), tokens=Limit(), cost_usd=Limit())
_LIMITS = [limit for limit in workflow_limits(_PROPOSED) if limit.hard is None]


class BudgetProposal(NamedTuple):
    workflow: str
    name: str
    per: str
    used: Histogram  # what each run used; for a limit per turn, its largest turn

    @property
    def soft(self) -> float:
        return _rounded_up(self._at(99) * 1.01)  # a Histogram rounds

    @property
    def hard(self) -> float:
        return max(_rounded_up(self._at(100) * HEADROOM), self.soft)

    @property
    def limits(self) -> str:
        return f"soft {self.written(self.soft)}, hard {self.written(self.hard)} per {self.per}"

    def _at(self, percentile: int) -> float:
        return max(self.used.percentile(percentile), _ROOM_TO_RECOVER.get(self.name, 0))

    def written(self, value: float) -> str:
        return {"cost_usd": dollars, "wall_clock": duration}.get(self.name, amount)(value)


def propose_budgets(replay: Replay, examples: Iterable[Example], advance: Advance) -> list[BudgetProposal]:
    """Limits just above what runs with no sign of a loop used, where the policy sets no such limit."""
    spreads: defaultdict[str, list[Histogram]] = defaultdict(lambda: [Histogram() for _ in _LIMITS])
    for example in examples:
        nudge_at = replay.compiled.rules_for(example.workflow).loops.nudge_at
        if example.peak < nudge_at and example.known.truth is not Truth.STUCK:
            most = [0.0] * len(_LIMITS)
            for _, session in replay.retrace(example.session):
                most = [max(used, session.ledger.used(limit)) for used, limit in zip(most, _LIMITS, strict=True)]
            for spread, used in zip(spreads[example.workflow], most, strict=True):
                if used:  # zero means unknown, as for a model with no price
                    spread.add(used)
        advance(1)
    return [
        BudgetProposal(workflow, limit.name, limit.per, spread)
        for workflow, its in spreads.items()
        for limit, spread in zip(_LIMITS, its, strict=True)
        if spread.counts.total() >= LEAST_RUNS and not _limits(replay.compiled.rules_for(workflow).workflow, limit.name)
    ]


def _limits(workflow: Workflow, name: str) -> bool:
    """An agent's own limit shares the rule's name, so it would go into shadow with the proposal."""
    return any(
        getattr(each, name) for each in (workflow.budgets, *(agent.budgets for agent in workflow.agents.values()))
    )


def _rounded_up(value: float) -> float:
    """To two digits, and to a whole number from 1 on."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(math.ceil(value / unit) * unit) if value >= 1 else round(math.ceil(value / unit) * unit, 12)


def with_budget(policy: Policy, proposal: BudgetProposal) -> Policy:
    """The new limit is in shadow."""
    entry = _entry(policy, proposal.workflow)
    limit = (TimeLimit if proposal.name == "wall_clock" else Limit)(soft=proposal.soft, hard=proposal.hard)
    budgets = structs.replace(entry.budgets, **{proposal.name: limit})
    entry = structs.replace(
        entry, budgets=budgets, rules={**entry.rules, RuleKind.BUDGET.rule(proposal.name): "shadow"}
    )
    return _with_entry(policy, proposal.workflow, entry)


def with_next_version(policy: Policy) -> Policy:
    """Commands carry the version, so that people can tell which policy triggered them."""
    stem, _, count = policy.version.partition("-tuned-")
    return structs.replace(policy, version=f"{stem}-tuned-{int(count) + 1 if count.isdecimal() else 1}")


def path_of_budget(policy: Policy, proposal: BudgetProposal) -> KeyPath:
    return "workflows", key_for(proposal.workflow, policy.workflows), "budgets", proposal.name


def _entry(policy: Policy, workflow: str) -> Workflow:
    return policy.workflows.get(key_for(workflow, policy.workflows), Workflow())


def _with_entry(policy: Policy, workflow: str, entry: Workflow) -> Policy:
    return structs.replace(policy, workflows={**policy.workflows, key_for(workflow, policy.workflows): entry})
