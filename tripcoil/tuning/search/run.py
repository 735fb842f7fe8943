"""The search from end to end: whether there is enough data, what it finds, and whether that should replace the base."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from tripcoil.detectors.loops.ladder import HALT
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.policy import Policy
from tripcoil.tuning import Progress
from tripcoil.tuning.cases import check, shipped_cases
from tripcoil.tuning.figures import Rate, percent, plural
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.search import choice
from tripcoil.tuning.search.by_tool import fixes_of, tool_changes
from tripcoil.tuning.search.choice import DEFAULT_CEILING, FOLDS, Chooser, Score
from tripcoil.tuning.search.examples import Example, Variant
from tripcoil.tuning.search.reruns import Reruns
from tripcoil.tuning.search.trials import SHARED, Trials, combinations, refitted

_ALL = FOLDS  # the last training set holds every example, and gives the settings that are written
LEAST_WASTEFUL = 2 * FOLDS  # runs
LEAST_HEALTHY = 2 * FOLDS
_A_LARGE_GAIN = 5  # more runs caught


class Comparison(NamedTuple):
    wasteful: str  # what those runs are called: "stuck", "failed", or both
    before: Score  # of the base
    after: Score  # of the search's choices, out of sample
    tried: list[Score]  # in sample


class SearchResult(NamedTuple):
    variant: Variant  # the base itself, unless a better one was found
    verdict: str
    comparison: Comparison | None = None


def search(
    reruns: Reruns, everything: Sequence[Example], base: LoopSettings, ceiling: float | None, progress: Progress
) -> SearchResult:
    (examples, wasteful), kept = _usable(everything), Variant(base, {})
    groups = choice.groups_of(examples)
    if shortage := _shortage(examples, len(set(groups)), ceiling):
        return SearchResult(kept, f"The data is too thin to tune on: it has {shortage}.")
    training = [*choice.training_sets(examples, groups), np.ones(len(examples), dtype=bool)]
    trials = Trials(reruns, examples, base)
    chooser = Chooser(trials, ceiling, _spares_healthy_cases(base, reruns.encoder))

    fixes, made = fixes_of(reruns, examples, progress), []
    progress("Refitting weights", None)
    for its in (list(compress(examples, among)) for among in training):
        of_tools = tool_changes(fixes.get(each.session, {}) for each in its)
        made.append([*(Variant(base, each) for each in of_tools), Variant(refitted(base, its), {})])
    trials.try_moves(base, made, progress("Trying settings", len(examples)))
    good = (chooser.good_moves(among, fold) for fold, among in enumerate(training))
    combined = [[Variant(each, {}) for each in combinations(base, moves)] for moves in good]
    trials.try_combinations(combined, progress("Combining them", len(examples)))

    held_out, final = chooser.out_of_sample(training[:FOLDS]), chooser.choose(training[_ALL], _ALL)
    before, after = choice.score(trials, trials.base), choice.score(trials, held_out)
    allowed, gains = chooser.allowed(training[_ALL]), choice.surely_cuts_more(trials, held_out, groups)
    if ceiling is None and before.false_alarms.hits <= allowed:
        allowed = max(allowed, _tolerated_false_alarms(before, after))
    adopted, why = _decide(before, after, allowed, gains, found_other=final != trials.base)
    if adopted and wasteful == "stuck" and _misses_most(before, after):
        adopted = False
        why = "Settings that spare the healthy runs miss most stuck ones too. The two look alike: check the labels."
    tried = [choice.score(trials, each) for each, fold in enumerate(trials.fold) if fold in (SHARED, _ALL)]
    return SearchResult(trials.variants[final] if adopted else kept, why, Comparison(wasteful, before, after, tried))


def _usable(examples: Sequence[Example]) -> tuple[list[Example], str]:
    """Most failures are not loops, so they stand in for stuck runs only while those are too few."""
    counts, kinds = Counter(each.known.truth for each in examples), [Truth.STUCK]
    if counts[Truth.STUCK] < LEAST_WASTEFUL:
        kinds.append(Truth.FAILED)
    wasteful = " or ".join(each for each in kinds if counts[each]) or "stuck"
    return [each for each in examples if each.known.truth in (Truth.HEALTHY, *kinds)], wasteful


def _spares_healthy_cases(base: LoopSettings, encoder: Encoder | None) -> Callable[[LoopSettings], bool]:
    """A test that settings halt none of the shipped healthy cases. Users' traces may hold no backoff, poll or batch."""
    cases = [each for each in shipped_cases() if each.expect in ("none", "no_halt")]
    spared = [each for each in cases if not check(each, Policy(loops=base), "", encoder).faults]
    return lambda settings: not any(check(each, Policy(loops=settings), "", encoder).faults for each in spared)


def _shortage(examples: Sequence[Example], groups: int, ceiling: float | None) -> str | None:
    """What there is too little of, such as "3 tasks, and needs 5"; None if there is enough."""
    healthy = sum(each.known.truth is Truth.HEALTHY for each in examples)
    if groups < FOLDS <= len(examples):
        return f"{plural(groups, 'task')}, and needs {FOLDS}"
    alarms = Rate(sum(each.known.truth is Truth.HEALTHY and each.peak >= HALT for each in examples), healthy)
    if healthy >= LEAST_HEALTHY and alarms.interval[0] > (ceiling or DEFAULT_CEILING):
        return None  # few runs are enough to show that healthy work is being halted
    # Settings that just spare n healthy runs halt the next with a chance of 1 in n + 1.
    needed = max(math.ceil(1 / (ceiling or DEFAULT_CEILING)) - 1, LEAST_HEALTHY)
    if healthy < needed:
        shown = percent(DEFAULT_CEILING if ceiling is None else ceiling)
        return f"{plural(healthy, 'healthy run')}, and a ceiling of {shown} on false alarms needs {needed:,}"
    if len(examples) - healthy < LEAST_WASTEFUL:
        return f"{plural(len(examples) - healthy, 'stuck or failed run')}, and needs {LEAST_WASTEFUL}"
    return None


def _misses_most(before: Score, after: Score) -> bool:
    """Whether three quarters of the runs that were caught no longer are."""
    caught = after.caught
    return caught.of >= LEAST_WASTEFUL and caught.hits <= before.caught.hits / 4 and before.caught.hits > 0


def _tolerated_false_alarms(before: Score, after: Score) -> int:
    """One more false alarm than the base has, if the gain is large.

    The healthy run closest to a halt is often halted by the settings that were chosen without it. That alone must
    not veto every change.
    """
    is_large = after.caught.hits - before.caught.hits >= _A_LARGE_GAIN
    return min(before.false_alarms.hits + is_large, math.floor(DEFAULT_CEILING * before.false_alarms.of))


def _decide(before: Score, after: Score, allowed: int, gains: bool, found_other: bool) -> tuple[bool, str]:
    """Whether to adopt the settings that were found, and why. `allowed` is a number of false alarms."""
    had, has = before.false_alarms.hits, after.false_alarms.hits
    if had > allowed:
        if found_other and has < had:
            still = ", though still more than the ceiling allows" if has > allowed else ""
            return True, f"Out of sample, the tuned settings halt fewer healthy runs{still}."
        return False, "The settings in force exceed the ceiling on false alarms, but none did better out of sample."
    if not found_other:
        return False, "No other settings cut more waste without putting healthy runs at risk."
    if has < had and after.cut.hits >= (1 - choice.WORTH_THE_RISK) * before.cut.hits:
        return (
            True,
            "Out of sample, the tuned settings halt fewer healthy runs, and lose little or none of the waste cut.",
        )
    if has > allowed:
        return False, "Other settings looked better, but out of sample they halted too many healthy runs."
    if not gains or after.caught.hits < before.caught.hits:
        return False, "Other settings looked better, but out of sample the gain was small or uncertain."
    return True, "Out of sample, the tuned settings cut more waste and stay under the ceiling on false alarms."
