"""What tuning came to, with the tables that the terminal, the policy's header and the report all show."""

from dataclasses import dataclass, field

from tripcoil.detectors.policy import Policy
from tripcoil.tuning.budgets import Proposal
from tripcoil.tuning.edits import KeyPath, path_of_budget
from tripcoil.tuning.search.examples import Example
from tripcoil.tuning.search.run import Comparison


@dataclass
class Tuned:
    policy: Policy
    verdict: str
    examples: list[Example]
    comparison: Comparison | None = None  # if there was enough to search on
    budgets: list[Proposal] = field(default_factory=list)
    changes: dict[KeyPath, tuple[float, float]] = field(default_factory=dict)  # of loop settings: old and new
    worth_labelling: list[Example] = field(default_factory=list)

    @property
    def changed(self) -> bool:
        return bool(self.changes or self.budgets)

    @property
    def headline(self) -> str:
        if self.changed:
            return "Proposed budgets, in shadow." if self.budgets else "Tuned the loop settings."
        return "Kept the defaults." if self.policy == Policy() else "Kept the policy as it is."

    @property
    def score_rows(self) -> list[list[str]]:
        """A heading, the settings in force, and the search's choices on runs that they were not chosen on."""
        if self.comparison is None:
            return []
        both, wasteful = (self.comparison.before, self.comparison.after), self.comparison.wasteful
        return [
            ["Healthy runs halted", *(each.false_alarms.with_interval() for each in both)],
            [f"{wasteful.capitalize()} runs halted", *(each.caught.with_interval() for each in both)],
            ["Waste cut: their calls after a halt", *(str(each.cut) for each in both)],
        ]

    @property
    def score_header(self) -> list[str]:
        return ["", "in force", f"{'tuned' if self.changed else 'best other'}, out of sample"]

    @property
    def change_rows(self) -> list[list[str]]:
        moved = [[".".join(path), f"{old:g}", f"{new:g}"] for path, (old, new) in self.changes.items()]
        return moved + [[".".join(path_of_budget(self.policy, each)), "none", each.limits] for each in self.budgets]
