"""The settings that are tried, and what each does to every labelled session. They are few and coarse, as labels are.

A session is judged again only as far as the strictest variant finds anything in it, which for most is not at all.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import islice

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from tripcoil.detectors.loops.ladder import HALT
from tripcoil.detectors.loops.settings import TUNABLE, LoopSettings
from tripcoil.detectors.loops.weights import WEIGHTS
from tripcoil.detectors.policy import Rules
from tripcoil.streams.replay import Replay
from tripcoil.tuning import Advance
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.refit import Sample, fit_weights
from tripcoil.tuning.search.examples import NEAR, Example, SessionRerun, VariantResult, judged_steps, rules_under

_PATIENCES = (0.7, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0)
_THRESHOLDS = {name: bounds for name, bounds in TUNABLE.items() if name != "patience"}
_MOST_MOVES = 4  # in one combination
_MOST_RUNS_FITTED = 2000
_WORTH_THE_SHIPPED = 100  # runs of each kind, which count for as much as the weights in force
Mask = NDArray[np.bool_]
SHARED = -1  # in place of a fold, for a variant that was not made from any labels


def patiences_from(base: LoopSettings) -> list[float]:
    least, greatest = TUNABLE["patience"]
    return sorted({base.patience, *(each for each in _PATIENCES if least <= each <= greatest)})


def threshold_variants(base: LoopSettings) -> list[list[LoopSettings]]:
    """For each threshold, the stricter values and the laxer ones, with the furthest from `base` first."""
    series = []
    for name, (least, greatest) in _THRESHOLDS.items():
        now, digits = getattr(base, name), 2 if greatest <= 1 else 0
        lower = {least, round((least + now) / 2, digits)}
        higher = {greatest, round(now + (greatest - now) / 3, digits)}
        series.append([structs.replace(base, **{name: each}) for each in sorted(lower) if each < now])
        series.append([structs.replace(base, **{name: each}) for each in sorted(higher, reverse=True) if each > now])
    return series


def strictest(variants: Sequence[LoopSettings]) -> LoopSettings:
    """Settings that halt whatever any of these would."""
    weights = {name: max(_weight(each, name) for each in variants) for name in WEIGHTS}
    thresholds = {name: min(getattr(each, name) for each in variants) for name in _THRESHOLDS}
    return structs.replace(variants[0], weights=weights, **thresholds)


def combinations(base: LoopSettings, moves: Sequence[LoopSettings]) -> list[LoopSettings]:
    """The best two moves together, the best three, and so on. Each setting takes its best value."""
    moved: dict[str, object] = {}
    combined: list[LoopSettings] = []
    for move in moves:
        new = {name: value for name, value in structs.asdict(move).items() if value != getattr(base, name)}
        if new.keys() - moved.keys() - {"patience"} and len(combined) < _MOST_MOVES:
            moved = new | moved
            combined.append(structs.replace(base, **moved))
    return combined[1:]


def refitted(base: LoopSettings, examples: Iterable[Example]) -> LoopSettings:
    """Moves the weights toward those that these examples alone would give, the further the more there are."""
    samples = [
        Sample(each.suspects, each.known.truth is Truth.STUCK, each.workflow)
        for each in examples
        if each.suspects and each.known.truth is not Truth.FAILED  # most failures are not loops
    ][:_MOST_RUNS_FITTED]
    stuck = sum(each.stuck for each in samples)
    if not (scarcer := min(stuck, len(samples) - stuck)):
        return base
    share, fitted = scarcer / (scarcer + _WORTH_THE_SHIPPED), fit_weights(samples)
    weights = {name: round(share * fitted[name] + (1 - share) * _weight(base, name), 2) for name in WEIGHTS}
    return structs.replace(base, weights=weights)


def changes(before: LoopSettings, after: LoopSettings) -> dict[str, tuple[float, float]]:
    values = {name: (getattr(before, name), getattr(after, name)) for name in TUNABLE}
    values |= {f"weights.{name}": (_weight(before, name), _weight(after, name)) for name in after.weights}
    return {name: (old, new) for name, (old, new) in values.items() if old != new}


def _weight(settings: LoopSettings, name: str) -> float:
    return settings.weights.get(name, WEIGHTS[name])


class Trials:
    """Arrays have a row for each trial and a column for each example."""

    def __init__(self, replay: Replay, examples: Sequence[Example], base: LoopSettings) -> None:
        self._replay, self._examples, self._patiences = replay, examples, patiences_from(base)
        self._steps_that_matter = [0] * len(examples)
        self.healthy: Mask = np.array([each.known.truth is Truth.HEALTHY for each in examples])
        self.wasteful_calls = np.array([each.calls for each in examples]) * ~self.healthy
        self.base = self._patiences.index(base.patience)  # its row, since it is the first variant
        self.settings: list[LoopSettings] = []
        self.fold: list[int] = []  # whose training set each was made from
        self.halted: Mask = np.zeros((0, len(examples)), dtype=bool)
        self.near: Mask = self.halted
        self.cut = self.halted.astype(np.int32)  # in wasteful runs only

    def try_moves(self, base: LoopSettings, refits: Sequence[LoopSettings], advance: Advance) -> None:
        """Each threshold moved alone, and each fold's refitted weights. Call this before `try_combinations`."""
        series = threshold_variants(base)
        moves = [base, *(each for values in series for each in values)]
        rules_of = _rules_by_workflow([strictest([*moves, *refits]), *moves, *refits])

        def results(column: int, rerun: SessionRerun, own: Rules) -> list[VariantResult]:
            rules = iter(rules_of(own))
            first_steps = self._steps_that_matter[column] = rerun.judge(next(rules)).steps_that_matter
            of_base = rerun.judge(next(rules), first_steps)
            found = [of_base]
            for values in series:
                differs = True  # if the furthest value changes nothing, nor do the nearer ones
                for variant in islice(rules, len(values)):
                    found.append(rerun.judge(variant, first_steps) if differs else of_base)
                    differs = found[-1] != of_base
            return found + [rerun.judge(refit, first_steps) for refit in rules]

        self._add([*moves, *refits], [SHARED] * len(moves) + list(range(len(refits))), results, advance)

    def try_combinations(self, by_fold: Sequence[Sequence[LoopSettings]], advance: Advance) -> None:
        tried = [each for its in by_fold for each in its]
        rules_of = _rules_by_workflow(tried)

        def results(column: int, rerun: SessionRerun, own: Rules) -> list[VariantResult]:
            return [rerun.judge(rules, self._steps_that_matter[column]) for rules in rules_of(own)]

        self._add(tried, [fold for fold, its in enumerate(by_fold) for _ in its], results, advance)

    def _add(
        self,
        tried: Sequence[LoopSettings],
        folds: Sequence[int],
        results: Callable[[int, SessionRerun, Rules], list[VariantResult]],
        advance: Advance,
    ) -> None:
        replay, patiences, count = self._replay, self._patiences, len(self._examples)
        peak, cut = np.zeros((len(tried), 1, count)), np.zeros((len(tried), len(patiences), count), dtype=np.int32)
        for column, example in enumerate(self._examples):
            steps = judged_steps(replay, example.session)
            rerun = SessionRerun(steps, example.turn_starts, patiences, replay.encoder)
            for row, result in enumerate(results(column, rerun, replay.compiled.rules_for(example.workflow))):
                peak[row, 0, column], cut[row, :, column] = result.peak, result.cut
            advance(1)
        limits = np.array(patiences)[:, None]
        self.settings += [structs.replace(each, patience=patience) for each in tried for patience in patiences]
        self.fold += [fold for fold in folds for _ in patiences]
        self.halted = np.vstack([self.halted, (peak >= limits * HALT).reshape(-1, count)])
        self.near = np.vstack([self.near, (peak >= limits * NEAR).reshape(-1, count)])
        self.cut = np.vstack([self.cut, cut.reshape(-1, count) * ~self.healthy])


def _rules_by_workflow(tried: Sequence[LoopSettings]) -> Callable[[Rules], list[Rules]]:
    return cache(lambda own: [rules_under(own, each) for each in tried])
