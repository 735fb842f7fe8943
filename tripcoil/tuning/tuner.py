"""From a replay and its labels to a better policy and its commented YAML, or to the reason why there is none."""

import heapq
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.policy.loop_changes import Setting, with_changes
from tripcoil.detectors.policy.writing import KeyPath, yaml_lines
from tripcoil.streams.fixes import written
from tripcoil.streams.history import Summary
from tripcoil.streams.replay import Replay
from tripcoil.tuning import Progress, TuningError, edits, silently
from tripcoil.tuning.edits import LEAST_RUNS, BudgetProposal, path_of_budget, propose_budgets
from tripcoil.tuning.figures import plural
from tripcoil.tuning.labels import Labels, Truth
from tripcoil.tuning.runs import active_sessions, enforcing
from tripcoil.tuning.search.examples import Example, measured, unmeasured
from tripcoil.tuning.search.reruns import reruns_of
from tripcoil.tuning.search.run import Comparison, SearchResult, search
from tripcoil.tuning.search.trials import changes

_TO_LABEL = 10
_TELLS_SOMETHING = 0.5  # of the way to a halt
_WIDTH = 110
_MEANINGS = {
    "patience": "multiplies every count",
    "same_failures": "identical failures of one call that halt",
    "same_answers": "identical answers to one call that halt",
    "near_duplicates": "wordings of one request that halt",
    "similarity": "how alike two wordings must be",
    "cycle_rounds": "rounds of a cycle that halt",
    "stale_steps": "calls with nothing new that halt",
    "storm_errors": "like failures under changing arguments that halt",
    "idle_messages": "messages with nothing new that halt",
}


@dataclass
class TuningResult:
    policy: Policy
    verdict: str
    examples: list[Example]
    comparison: Comparison | None = None  # if there was enough to search on
    budgets: list[BudgetProposal] = field(default_factory=list)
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
        moved = [[".".join(path), written(old), written(new)] for path, (old, new) in self.changes.items()]
        return moved + [[".".join(path_of_budget(self.policy, each)), "none", each.limits] for each in self.budgets]


def tune(
    replay: Replay,
    policy: Policy,
    labels: Labels,
    ceiling: float | None = None,
    workflow: str | None = None,
    progress: Progress = silently,
) -> TuningResult:
    """`replay` is of `policy` as if it enforced."""
    examples, base = [unmeasured(each, labels) for each in _summaries(replay, workflow)], _loops(policy, workflow)
    with reruns_of(replay, sum(each.calls for each in examples)) as reruns:
        examples = measured(reruns, examples, reruns.policy, progress)
        if not any(each.known.truth for each in examples):
            tuned = _with_budgets(replay, policy, examples, progress)
        elif base.enabled:
            tuned = _with_search(policy, workflow, examples, search(reruns, examples, base, ceiling, progress))
        else:
            raise TuningError("this policy turns loop detection off, so there is nothing to tune")
        if tuned.changes:  # the line has moved, so other runs lie near it
            unsettled = list(filter(_is_unsettled, examples))
            examples = measured(reruns, unsettled, enforcing(tuned.policy, keep_rule_modes=True), progress)
    tuned.worth_labelling = _worth_labelling(examples)
    return tuned


def _with_search(policy: Policy, workflow: str | None, examples: list[Example], found: SearchResult) -> TuningResult:
    tuned, (settings, of_tools) = TuningResult(policy, found.verdict, examples, found.comparison), found.variant
    made = dict(of_tools)
    tuned.changes = {each.path_in(policy): (each.value_in(policy), value) for each, value in of_tools.items()}
    for dotted, values in changes(_loops(policy, workflow), settings).items():
        name, *feature = dotted.split(".")
        made[Setting(name, workflow)] = getattr(settings, name)
        tuned.changes[*Setting(name, workflow).path_in(policy), *feature] = values
    if made:
        tuned.policy = edits.with_next_version(with_changes(policy, made))
    return tuned


def _is_unsettled(example: Example) -> bool:
    return not example.known.label and example.known.truth is not Truth.HEALTHY


def _worth_labelling(examples: list[Example]) -> list[Example]:
    """Those nearest to the line between halted and not, where a label moves the line. The longer first."""
    telling = (each for each in examples if _is_unsettled(each) and each.peak >= _TELLS_SOMETHING)
    return heapq.nsmallest(_TO_LABEL, telling, key=lambda each: (round(abs(each.peak - 1), 1), -each.calls))


def _loops(policy: Policy, workflow: str | None) -> LoopSettings:
    return policy.loops if workflow is None else CompiledPolicy(policy).rules_for(workflow).loops


def _summaries(replay: Replay, workflow: str | None) -> list[Summary]:
    runs = list(active_sessions(replay))
    if not runs:
        raise TuningError("there are no agent runs in this history")
    if workflow is None:
        wanted = [each for each in runs if replay.compiled.rules_for(each.workflow).workflow.loops is None]
        problem = "every workflow here has its own `loops`, so name one with --workflow"
    else:
        wanted = [each for each in runs if each.workflow == workflow]
        problem = f"no run is of workflow {workflow!r}"
    if not wanted:
        raise TuningError(f"{problem}; there are: {', '.join(sorted({each.workflow for each in runs})[:20])}")
    return wanted


def _with_budgets(replay: Replay, policy: Policy, examples: list[Example], progress: Progress) -> TuningResult:
    proposals = propose_budgets(replay, examples, progress("Sizing budgets", len(examples)))
    unlabelled = "No run has a label or an outcome, so the loop settings stay"
    if not proposals:
        verdict = f"{unlabelled}. A budget needs {LEAST_RUNS} untroubled runs of a workflow that has none yet."
        return TuningResult(policy, verdict, examples)
    for each in proposals:
        policy = edits.with_budget(policy, each)
    verdict = f"{unlabelled}. The budgets lie just above what the runs with no sign of a loop used."
    return TuningResult(edits.with_next_version(policy), verdict, examples, budgets=proposals)


def policy_text(tuned: TuningResult) -> str:
    written = f"Written by `tripcoil tune` from {plural(len(tuned.examples), 'run')}."
    header = textwrap.wrap(f"{written} {tuned.headline} {tuned.verdict}", _WIDTH)
    for name, before, after in tuned.score_rows:
        header += ["", f"{name}:", f"  {before} {tuned.score_header[1]}", f"  {after} {tuned.score_header[2]}"]
    lines = [f"# {line}".rstrip() for line in header]
    return "\n".join([*lines, "", *yaml_lines(tuned.policy, dict(_comments(tuned))), ""])


def _comments(tuned: TuningResult) -> Iterator[tuple[KeyPath, str]]:
    for path, (old, _) in tuned.changes.items():
        meaning = "its weight in the score" if path[-2] == "weights" else _MEANINGS.get(path[-1])
        yield path, f"was {written(old)}" + (f"; {meaning}" if meaning else "")
    for each in tuned.budgets:
        path, used = path_of_budget(tuned.policy, each), each.used
        median, high, most = (each.written(used.percentile(p)) for p in (50, 99, 100))
        yield path, f"per {each.per}; in {used.counts.total():,} runs the median was {median}, p99 {high}, most {most}"
        yield (*path[:2], "rules"), "the new budgets only record; delete a line to enforce one"
