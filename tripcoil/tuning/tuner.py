"""From a replay and its labels to a better policy, or to the reason why there is none."""

import glob
import heapq
from dataclasses import dataclass, field

from msgspec import structs

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy import Policy, Rulebook
from tripcoil.detectors.policy.schema import Limit, TimeLimit, Workflow
from tripcoil.streams.history import Summary
from tripcoil.streams.replay import Replay
from tripcoil.tuning.budgets import LEAST_RUNS, Proposal, propose_budgets
from tripcoil.tuning.errors import TuningError
from tripcoil.tuning.labels import Labels, Truth
from tripcoil.tuning.search.examples import Example, examples_of
from tripcoil.tuning.search.run import Search, search
from tripcoil.tuning.search.variants import changes
from tripcoil.tuning.sources import Progress, silently

_TO_LABEL = 10
_TELLS_SOMETHING = 0.5  # of the way to a halt

KeyPath = tuple[str, ...]


@dataclass
class Tuned:
    policy: Policy
    verdict: str
    examples: list[Example]
    search: Search | None = None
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
        found = self.search
        if not (found and found.before and found.after):
            return []
        both = found.before, found.after
        return [
            ["Healthy runs halted", *(each.false_alarms.with_interval() for each in both)],
            [f"{found.wasteful.capitalize()} runs halted", *(each.caught.with_interval() for each in both)],
            ["Waste cut: their calls after a halt", *(str(each.cut) for each in both)],
        ]

    @property
    def score_header(self) -> list[str]:
        return ["", "in force", f"{'tuned' if self.changed else 'best other'}, out of sample"]

    @property
    def change_rows(self) -> list[list[str]]:
        moved = [[".".join(path), f"{old:g}", f"{new:g}"] for path, (old, new) in self.changes.items()]
        return moved + [[".".join(key_of(each, self.policy)), "none", each.limits] for each in self.budgets]


def tune(
    replay: Replay,
    policy: Policy,
    labels: Labels,
    ceiling: float | None = None,
    workflow: str | None = None,
    progress: Progress = silently,
) -> Tuned:
    """`replay` is of `policy` as if it enforced."""
    summaries = _summaries(replay, workflow)
    examples = examples_of(replay, summaries, labels, _loops(policy, workflow), progress("Measuring", len(summaries)))
    if not any(each.known.truth for each in examples):
        tuned = _with_budgets(replay, policy, examples, progress)
    else:
        tuned = _with_search(replay, policy, examples, workflow, ceiling, progress)
    if tuned.search and tuned.changes:  # the line has moved
        unsettled = [
            summary for summary in summaries if summary.session not in labels or not labels[summary.session].label
        ]
        examples = examples_of(replay, unsettled, labels, tuned.search.settings, progress("Measuring", len(unsettled)))
    tuned.worth_labelling = _worth_labelling(examples)
    return tuned


def _with_search(
    replay: Replay,
    policy: Policy,
    examples: list[Example],
    workflow: str | None,
    ceiling: float | None,
    progress: Progress,
) -> Tuned:
    base = _loops(policy, workflow)
    if not base.enabled:
        raise TuningError("this policy turns loop detection off, so there is nothing to tune")
    found = search(replay, examples, base, ceiling, progress)
    tuned = Tuned(policy, found.verdict, examples, found)
    if moved := changes(base, found.settings):
        section = ("loops",) if workflow is None else ("workflows", _key(policy, workflow), "loops")
        tuned.changes = {(*section, *name.split(".")): values for name, values in moved.items()}
        tuned.policy = _renamed(_with_loops(policy, workflow, found.settings))
    return tuned


def _worth_labelling(examples: list[Example]) -> list[Example]:
    """Those nearest to the line between halted and not, where a label moves the line. The longer first."""
    unsettled = (each for each in examples if not each.known.label and each.known.truth is not Truth.HEALTHY)
    telling = (each for each in unsettled if each.peak >= _TELLS_SOMETHING)
    return heapq.nsmallest(_TO_LABEL, telling, key=lambda each: (round(abs(each.peak - 1), 1), -each.calls))


def _loops(policy: Policy, workflow: str | None) -> LoopSettings:
    return policy.loops if workflow is None else Rulebook(policy).rules_for(workflow).loops


def _summaries(replay: Replay, workflow: str | None) -> list[Summary]:
    runs = [each for each in replay.archive.summaries() if each.counts.model_calls or each.counts.tool_calls]
    if not runs:
        raise TuningError("there are no agent runs in this history")
    if workflow is None:
        wanted = [each for each in runs if replay.book.rules_for(each.workflow).workflow.loops is None]
        problem = "every workflow here has its own `loops`, so name one with --workflow"
    else:
        wanted = [each for each in runs if each.workflow == workflow]
        problem = f"no run is of workflow {workflow!r}"
    if not wanted:
        raise TuningError(f"{problem}; there are: {', '.join(sorted({each.workflow for each in runs})[:20])}")
    return wanted


def _with_budgets(replay: Replay, policy: Policy, examples: list[Example], progress: Progress) -> Tuned:
    proposals = propose_budgets(replay, examples, progress("Sizing budgets", len(examples)))
    unlabelled = "No run has a label or an outcome, so the loop settings stay"
    if not proposals:
        verdict = f"{unlabelled}. A budget needs {LEAST_RUNS} untroubled runs of a workflow that has none yet."
        return Tuned(policy, verdict, examples)
    for each in proposals:
        own = _entry(policy, each.workflow)
        limit = (TimeLimit if each.name == "wall_clock" else Limit)(soft=each.soft, hard=each.hard)
        budgets = structs.replace(own.budgets, **{each.name: limit})
        own = structs.replace(own, budgets=budgets, rules={**own.rules, f"budget.{each.name}": "shadow"})
        policy = _with_entry(policy, each.workflow, own)
    verdict = f"{unlabelled}. The budgets lie just above what the runs with no sign of a loop used."
    return Tuned(_renamed(policy), verdict, examples, budgets=proposals)


def key_of(proposal: Proposal, policy: Policy) -> KeyPath:
    return "workflows", _key(policy, proposal.workflow), "budgets", proposal.name


def _key(policy: Policy, workflow: str) -> str:
    """A name from a trace must not act as a glob."""
    return workflow if workflow in policy.workflows else glob.escape(workflow)


def _entry(policy: Policy, workflow: str) -> Workflow:
    """Entries are not merged, so a new one starts as a copy of the glob that covered it."""
    return Rulebook(policy).rules_for(workflow).workflow


def _with_entry(policy: Policy, workflow: str, entry: Workflow) -> Policy:
    return structs.replace(policy, workflows={**policy.workflows, _key(policy, workflow): entry})


def _with_loops(policy: Policy, workflow: str | None, settings: LoopSettings) -> Policy:
    if workflow is None:
        return structs.replace(policy, loops=settings)
    return _with_entry(policy, workflow, structs.replace(_entry(policy, workflow), loops=settings))


def _renamed(policy: Policy) -> Policy:
    """Commands carry the version, so that people can tell which policy drew them."""
    stem, _, count = policy.version.partition("-tuned-")
    return structs.replace(policy, version=f"{stem}-tuned-{int(count) + 1 if count.isdecimal() else 1}")
