"""The search from end to end, and its verdict on itself."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from tripcoil.detectors.loops.ladder import HALT
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.policy import Policy
from tripcoil.streams.replay import Replay
from tripcoil.tuning.cases.check import check
from tripcoil.tuning.cases.schema import shipped_cases
from tripcoil.tuning.figures import Rate, percent, plural
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.search import choice
from tripcoil.tuning.search.choice import DEFAULT_CEILING, FOLDS, Chooser, Score
from tripcoil.tuning.search.examples import Example
from tripcoil.tuning.search.trials import SHARED, Trials
from tripcoil.tuning.search.variants import combinations, refitted
from tripcoil.tuning.sources import Progress

LEAST_WASTEFUL = 2 * FOLDS  # runs
LEAST_HEALTHY = 2 * FOLDS
_A_LARGE_GAIN = 5  # more runs caught


@dataclass
class Search:
    settings: LoopSettings  # the base itself, unless better ones were found
    verdict: str
    wasteful: str = ""  # what the runs whose waste is to be cut are called
    before: Score | None = None
    after: Score | None = None  # out of sample
    chosen: Score | None = None  # in sample
    tried: list[Score] = field(default_factory=list)


def search(
    replay: Replay, everything: Sequence[Example], base: LoopSettings, ceiling: float | None, progress: Progress
) -> Search:
    examples, wasteful = _usable(everything)
    groups = choice.groups_of(examples)
    if lack := _lack(examples, len(set(groups)), ceiling):
        return Search(base, f"The data is too thin to tune on: it has {lack}.")
    training = [*choice.training_sets(examples, groups), np.ones(len(examples), dtype=bool)]
    trials = Trials(replay, examples, base)
    chooser = Chooser(trials, ceiling, _spares_healthy_cases(base, replay.encoder))
    progress("Refitting weights", None)
    refits = [refitted(base, compress(examples, among)) for among in training]
    trials.try_moves(base, refits, progress("Trying settings", len(examples)))
    combined = [combinations(base, chooser.good_moves(among, fold)) for fold, among in enumerate(training)]
    trials.try_combinations(combined, progress("Combining them", len(examples)))
    held_out, final = chooser.out_of_sample(training[:FOLDS]), chooser.choose(training[FOLDS], FOLDS)
    before, after = choice.score(trials, trials.base), choice.score(trials, held_out)
    allowed, gains = chooser.allowed(training[FOLDS]), choice.surely_cuts_more(trials, held_out, groups)
    if ceiling is None and before.false_alarms.hits <= allowed:
        allowed = max(allowed, _tolerated(before, after))
    adopted, verdict = _verdict(before, after, allowed, gains, found_other=final != trials.base)
    if adopted and wasteful == "stuck" and _goes_blind(before, after):
        adopted = False
        verdict = "Settings that spare the healthy runs miss most stuck ones too. The two look alike: check the labels."
    final = final if adopted else trials.base
    tried = [choice.score(trials, each) for each, fold in enumerate(trials.fold) if fold in (SHARED, FOLDS)]
    return Search(trials.settings[final], verdict, wasteful, before, after, choice.score(trials, final), tried)


def _usable(examples: Sequence[Example]) -> tuple[list[Example], str]:
    """Most failures are not loops, so they stand in for stuck runs only while those are too few."""
    counts = Counter(each.known.truth for each in examples)
    kinds = {Truth.HEALTHY, Truth.STUCK} | ({Truth.FAILED} if counts[Truth.STUCK] < LEAST_WASTEFUL else set())
    wasteful = " or ".join(each for each in (Truth.STUCK, Truth.FAILED) if each in kinds & counts.keys()) or "stuck"
    return [each for each in examples if each.known.truth in kinds], wasteful


def _lack(examples: Sequence[Example], groups: int, ceiling: float | None) -> str | None:
    """Settings that just spare n healthy runs halt the next with a chance of 1 in n + 1."""
    healthy = sum(each.known.truth is Truth.HEALTHY for each in examples)
    if groups < FOLDS <= len(examples):
        return f"{plural(groups, 'task')}, and needs {FOLDS}"
    alarms = Rate(sum(each.known.truth is Truth.HEALTHY and each.peak >= HALT for each in examples), healthy)
    if healthy >= LEAST_HEALTHY and alarms.interval[0] > (ceiling or DEFAULT_CEILING):
        return None  # few runs are enough to show that healthy work is being halted
    needed = max(math.ceil(1 / (ceiling or DEFAULT_CEILING)) - 1, LEAST_HEALTHY)
    if healthy < needed:
        shown = percent(DEFAULT_CEILING if ceiling is None else ceiling)
        return f"{plural(healthy, 'healthy run')}, and a ceiling of {shown} on false alarms needs {needed:,}"
    if len(examples) - healthy < LEAST_WASTEFUL:
        return f"{plural(len(examples) - healthy, 'stuck or failed run')}, and needs {LEAST_WASTEFUL}"
    return None


def _goes_blind(before: Score, after: Score) -> bool:
    caught = after.caught
    return caught.of >= LEAST_WASTEFUL and caught.hits <= before.caught.hits / 4 and before.caught.hits > 0


def _tolerated(before: Score, after: Score) -> int:
    """Whichever healthy run sets the limit is halted in the fold that lacks it. That must not veto a large gain."""
    is_large = after.caught.hits - before.caught.hits >= _A_LARGE_GAIN
    return min(before.false_alarms.hits + is_large, math.floor(DEFAULT_CEILING * before.false_alarms.of))


def _verdict(before: Score, after: Score, allowed: int, gains: bool, found_other: bool) -> tuple[bool, str]:
    had, has = before.false_alarms.hits, after.false_alarms.hits
    if had > allowed:
        if found_other and has < had:
            still = ", though still more than the ceiling allows" if has > allowed else ""
            return True, f"Out of sample, the tuned settings halt fewer healthy runs{still}."
        return False, "The settings in force pass the ceiling on false alarms, but no others did better out of sample."
    if not found_other:
        return False, "No other settings cut more waste without putting healthy runs at risk."
    if has > allowed:
        return False, "Other settings looked better, but out of sample they halted too many healthy runs."
    if not gains or after.caught.hits < before.caught.hits:
        return False, "Other settings looked better, but out of sample the gain was small or uncertain."
    return True, "Out of sample, the tuned settings cut more waste and stay under the ceiling on false alarms."


def _spares_healthy_cases(base: LoopSettings, encoder: Encoder | None) -> Callable[[LoopSettings], bool]:
    """A month of traces may hold no backoff, poll or batch. The shipped cases do."""
    cases = [each for each in shipped_cases() if each.expect in ("none", "no_halt")]
    spared = [each for each in cases if not check(each, Policy(loops=base), "", encoder).faults]
    return lambda settings: not any(check(each, Policy(loops=settings), "", encoder).faults for each in spared)
