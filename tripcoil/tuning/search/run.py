"""The search from end to end."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.policy import Policy
from tripcoil.streams.replay import Replay
from tripcoil.tuning.cases.check import check
from tripcoil.tuning.cases.schema import shipped_cases
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.progress import Progress
from tripcoil.tuning.search import choice, verdict
from tripcoil.tuning.search.choice import FOLDS, Chooser, Score
from tripcoil.tuning.search.examples import Example
from tripcoil.tuning.search.trials import SHARED, Trials
from tripcoil.tuning.search.variants import combinations, refitted

_ALL = FOLDS  # the last training set holds every example, and gives the settings that are written


class Comparison(NamedTuple):
    wasteful: str  # what those runs are called: "stuck", "failed", or both
    before: Score  # of the base
    after: Score  # of the search's choices, out of sample
    tried: list[Score]  # in sample


class Search(NamedTuple):
    settings: LoopSettings  # the base itself, unless better ones were found
    verdict: str
    comparison: Comparison | None = None


def search(
    replay: Replay, everything: Sequence[Example], base: LoopSettings, ceiling: float | None, progress: Progress
) -> Search:
    examples, wasteful = _usable(everything)
    groups = choice.groups_of(examples)
    if lack := verdict.lack(examples, len(set(groups)), ceiling):
        return Search(base, f"The data is too thin to tune on: it has {lack}.")
    training = [*choice.training_sets(examples, groups), np.ones(len(examples), dtype=bool)]
    trials = Trials(replay, examples, base)
    chooser = Chooser(trials, ceiling, _spares_healthy_cases(base, replay.encoder))

    progress("Refitting weights", None)
    refits = [refitted(base, compress(examples, among)) for among in training]
    trials.try_moves(base, refits, progress("Trying settings", len(examples)))
    combined = [combinations(base, chooser.good_moves(among, fold)) for fold, among in enumerate(training)]
    trials.try_combinations(combined, progress("Combining them", len(examples)))

    held_out, final = chooser.out_of_sample(training[:FOLDS]), chooser.choose(training[_ALL], _ALL)
    before, after = choice.score(trials, trials.base), choice.score(trials, held_out)
    allowed, gains = chooser.allowed(training[_ALL]), choice.surely_cuts_more(trials, held_out, groups)
    if ceiling is None and before.false_alarms.hits <= allowed:
        allowed = max(allowed, verdict.tolerated_false_alarms(before, after))
    adopted, why = verdict.decide(before, after, allowed, gains, found_other=final != trials.base)
    if adopted and wasteful == "stuck" and verdict.goes_blind(before, after):
        adopted = False
        why = "Settings that spare the healthy runs miss most stuck ones too. The two look alike: check the labels."
    tried = [choice.score(trials, each) for each, fold in enumerate(trials.fold) if fold in (SHARED, _ALL)]
    return Search(trials.settings[final] if adopted else base, why, Comparison(wasteful, before, after, tried))


def _usable(examples: Sequence[Example]) -> tuple[list[Example], str]:
    """Most failures are not loops, so they stand in for stuck runs only while those are too few."""
    counts, kinds = Counter(each.known.truth for each in examples), [Truth.STUCK]
    if counts[Truth.STUCK] < verdict.LEAST_WASTEFUL:
        kinds.append(Truth.FAILED)
    wasteful = " or ".join(each for each in kinds if counts[each]) or "stuck"
    return [each for each in examples if each.known.truth in (Truth.HEALTHY, *kinds)], wasteful


def _spares_healthy_cases(base: LoopSettings, encoder: Encoder | None) -> Callable[[LoopSettings], bool]:
    """A month of traces may hold no backoff, poll or batch. The shipped cases do."""
    cases = [each for each in shipped_cases() if each.expect in ("none", "no_halt")]
    spared = [each for each in cases if not check(each, Policy(loops=base), "", encoder).faults]
    return lambda settings: not any(check(each, Policy(loops=settings), "", encoder).faults for each in spared)
