"""Picks a trial on some examples, and says how that way of picking fares on the others."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.tuning.figures import Rate
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.search.examples import Example
from tripcoil.tuning.search.trials import SHARED, Mask, Trials, changes

FOLDS = 5
DEFAULT_CEILING = 0.02
_WORTH_A_CHANGE = 0.01  # of the waste cut, for each threshold that moves and once for the weights
WORTH_THE_RISK = 0.05  # of the waste cut; stricter settings always risk a healthy run that was not in the sample
_RESAMPLES = 1000
_LEAST_GROUPS = 2 * FOLDS

Indexes = NDArray[np.intp]


class Score(NamedTuple):
    false_alarms: Rate
    caught: Rate
    cut: Rate  # calls after a halt, of all calls in wasteful runs


def groups_of(examples: Sequence[Example]) -> Indexes:
    """Runs of one task resemble each other. Where the labels name no task, a run's first prompt stands for it."""
    keys = [each.known.group or (f"prompt {each.prompt}" if each.prompt else each.session) for each in examples]
    wasteful = {key for key, each in zip(keys, examples, strict=True) if each.known.truth is not Truth.HEALTHY}
    if len(set(keys)) < _LEAST_GROUPS or 0 < len(wasteful) < FOLDS:  # one prompt starts most runs, so it names no task
        keys = [each.known.group or each.session for each in examples]
    return np.unique(keys, return_inverse=True)[1]


def training_sets(examples: Sequence[Example], groups: Indexes) -> list[Mask]:
    healthy = [each.known.truth is Truth.HEALTHY for each in examples]
    if healthy.count(False) < FOLDS:  # too few to spread over the folds
        healthy = [True] * len(examples)
    splits = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0).split(groups, healthy, groups)
    return [np.isin(np.arange(len(examples)), training) for training, _ in splits]


class Chooser:
    """With no `ceiling`, a trial may halt no more healthy runs than the base does."""

    def __init__(self, trials: Trials, ceiling: float | None, is_safe: Callable[[LoopSettings], bool]) -> None:
        self._trials, self._ceiling, self._is_safe = trials, ceiling, is_safe
        self._safe = {trials.base: True}  # asked only of the best, since each answer plays cases

    def allowed(self, among: Mask) -> int:
        """How many of these healthy runs may be halted."""
        healthy = among & self._trials.healthy
        now = Rate(int(self._trials.halted[self._trials.base, healthy].sum()), int(healthy.sum()))
        if self._ceiling is None and now.interval[0] <= DEFAULT_CEILING:
            return now.hits
        return math.floor((DEFAULT_CEILING if self._ceiling is None else self._ceiling) * now.of + 1e-9)

    def choose(self, among: Mask, fold: int) -> int:
        return next(each for each in self._ranked(among, fold) if self._passes(each))

    def good_moves(self, among: Mask, fold: int) -> list[LoopSettings]:
        """Those that beat the base at its own patience, the best first."""
        trials, ranked = self._trials, self._ranked(among, fold)
        better = [trials.variants[each] for each in ranked[: ranked.index(trials.base)]]
        patience = trials.variants[trials.base].settings.patience
        return [each.settings for each in better if each.settings.patience == patience and not each.of_tools]

    def _ranked(self, among: Mask, fold: int) -> list[int]:
        """The best trial first: by false alarms past the allowance, then by waste cut, then by the least change.

        Where changes to single tools are enough, a trial that loosens a setting for all tools comes after them.
        Trials that another fold made are left out, since they have seen this fold's test set.
        """
        trials, base = self._trials, self._trials.variants[self._trials.base].settings
        # A healthy run that a trial brings near a halt counts against it, since the next like it may be halted.
        at_risk = trials.halted | (trials.near & ~trials.near[trials.base])
        alarms, cut = at_risk[:, among & trials.healthy].sum(axis=1), trials.cut[:, among].sum(axis=1)
        own = [trial for trial, its in enumerate(trials.fold) if its in (SHARED, fold)]
        narrow = [each for each in own if trials.variants[each].of_tools and trials.variants[each].settings == base]
        # False alarms that single tools' settings spare at little cost are not allowed, even under the ceiling.
        cheaply = [alarms[each] for each in narrow if cut[each] >= (1 - WORTH_THE_RISK) * cut[trials.base]]
        excess = np.maximum(alarms - min([self.allowed(among), *cheaply]), 0)
        enough = min((excess[each] for each in narrow), default=math.inf) == 0 < excess[trials.base]

        def rank(trial: int) -> tuple[float, ...]:
            settings, of_tools = trials.variants[trial]
            moved = changes(base, settings)
            moves = len({name.partition(".")[0] for name in moved})
            worth = cut[trial] * (1 - _WORTH_A_CHANGE) ** moves
            distance = sum(abs(new - old) / (abs(old) or 1) for old, new in moved.values())
            loosens_all = any(new > old for name, (old, new) in moved.items() if "." not in name)
            return excess[trial], enough and loosens_all, -worth, moves, len(of_tools), distance

        return sorted(own, key=rank)

    def out_of_sample(self, training: Sequence[Mask]) -> Indexes:
        """For each example, the trial that was chosen without its group."""
        chosen = np.zeros(len(self._trials.healthy), dtype=np.intp)
        for fold, among in enumerate(training):
            chosen[~among] = self.choose(among, fold)
        return chosen

    def _passes(self, trial: int) -> bool:
        if trial not in self._safe:
            self._safe[trial] = self._is_safe(self._trials.variants[trial].settings)
        return self._safe[trial]


def score(trials: Trials, chosen: Indexes | int) -> Score:
    """Of one trial, or of one for each example."""
    columns, healthy = np.arange(len(trials.healthy)), trials.healthy
    halted = trials.halted[chosen, columns]
    return Score(
        Rate(int(halted[healthy].sum()), int(healthy.sum())),
        Rate(int(halted[~healthy].sum()), int((~healthy).sum())),
        Rate(int(trials.cut[chosen, columns].sum()), int(trials.wasteful_calls.sum())),
    )


def surely_cuts_more(trials: Trials, chosen: Indexes, groups: Indexes) -> bool:
    """Whether the gain over the base is worth having, and is a gain in 95% of resamplings of the groups."""
    gains = np.bincount(groups, trials.cut[chosen, np.arange(len(chosen))] - trials.cut[trials.base])
    random = np.random.default_rng(0)
    least = np.quantile([random.choice(gains, len(gains)).sum() for _ in range(_RESAMPLES)], 0.05)
    return bool(least > 0 and gains.sum() >= WORTH_THE_RISK * trials.cut[trials.base].sum())
