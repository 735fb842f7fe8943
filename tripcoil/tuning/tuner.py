"""From a replay and its labels to a better policy, or to the reason why there is none."""

import heapq

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy import Policy, Rulebook
from tripcoil.streams.history import Summary
from tripcoil.streams.replay import Replay
from tripcoil.tuning import edits
from tripcoil.tuning.budgets import LEAST_RUNS, propose_budgets
from tripcoil.tuning.errors import TuningError
from tripcoil.tuning.labels import Known, Labels, Truth
from tripcoil.tuning.progress import Progress, silently
from tripcoil.tuning.search.examples import Example, examples_of
from tripcoil.tuning.search.run import Search, search
from tripcoil.tuning.search.variants import changes
from tripcoil.tuning.tuned import Tuned

_TO_LABEL = 10
_TELLS_SOMETHING = 0.5  # of the way to a halt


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
    base = _loops(policy, workflow)
    examples = examples_of(replay, summaries, labels, base, progress("Measuring", len(summaries)))
    if not any(each.known.truth for each in examples):
        tuned = _with_budgets(replay, policy, examples, progress)
    elif base.enabled:
        tuned = _with_search(policy, workflow, examples, search(replay, examples, base, ceiling, progress))
    else:
        raise TuningError("this policy turns loop detection off, so there is nothing to tune")
    if tuned.changes:  # the line has moved, so other runs lie near it
        unlabelled = [each for each in summaries if not labels.get(each.session, Known()).label]
        settings = _loops(tuned.policy, workflow)
        examples = examples_of(replay, unlabelled, labels, settings, progress("Measuring", len(unlabelled)))
    tuned.worth_labelling = _worth_labelling(examples)
    return tuned


def _with_search(policy: Policy, workflow: str | None, examples: list[Example], found: Search) -> Tuned:
    tuned = Tuned(policy, found.verdict, examples, found.comparison)
    if moved := changes(_loops(policy, workflow), found.settings):
        section = edits.path_of_loops(policy, workflow)
        tuned.changes = {(*section, *name.split(".")): values for name, values in moved.items()}
        tuned.policy = edits.with_next_version(edits.with_loops(policy, workflow, found.settings))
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
        policy = edits.with_budget(policy, each)
    verdict = f"{unlabelled}. The budgets lie just above what the runs with no sign of a loop used."
    return Tuned(edits.with_next_version(policy), verdict, examples, budgets=proposals)
