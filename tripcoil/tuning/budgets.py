"""With nothing known of how runs went, budgets just above what the untroubled ones used."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tripcoil.detectors.policy.gauges import workflow_gauges
from tripcoil.detectors.policy.schema import Budgets, Limit, TimeLimit, Workflow
from tripcoil.streams.replay import Replay
from tripcoil.tuning.figures import Spread, amount, dollars, duration
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.progress import Advance
from tripcoil.tuning.search.examples import Example

LEAST_RUNS = 30
HEADROOM = 1.25
_ROOM_TO_RECOVER = {"steps": 6, "wall_clock": 15}  # for a timeout or a backoff, which the history may not hold
_PROPOSED = Budgets(steps=Limit(), wall_clock=TimeLimit(), tokens=Limit(), cost_usd=Limit())
_GAUGES = [gauge for gauge in workflow_gauges(_PROPOSED) if gauge.hard is None]


class Proposal(NamedTuple):
    workflow: str
    name: str
    per: str
    used: Spread  # by each run, in its greatest turn if the limit is per turn

    @property
    def soft(self) -> float:
        return _rounded_up(self._at(99) * 1.01)  # a Spread rounds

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


def propose_budgets(replay: Replay, examples: Iterable[Example], advance: Advance) -> list[Proposal]:
    """Only where the policy sets no such limit."""
    spreads: defaultdict[str, list[Spread]] = defaultdict(lambda: [Spread() for _ in _GAUGES])
    for example in examples:
        nudge_at = replay.book.rules_for(example.workflow).loops.nudge_at
        if example.peak < nudge_at and example.known.truth is not Truth.STUCK:
            most = [0.0] * len(_GAUGES)
            for _, session in replay.retrace(example.session):
                most = [max(used, session.ledger.used(gauge)) for used, gauge in zip(most, _GAUGES, strict=True)]
            for spread, used in zip(spreads[example.workflow], most, strict=True):
                if used:  # a run with no tokens or price did not use none
                    spread.add(used)
        advance(1)
    return [
        Proposal(workflow, gauge.name, gauge.per, spread)
        for workflow, its in spreads.items()
        for gauge, spread in zip(_GAUGES, its, strict=True)
        if spread.counts.total() >= LEAST_RUNS and not _limits(replay.book.rules_for(workflow).workflow, gauge.name)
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
