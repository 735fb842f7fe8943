"""The settings that are tried, and what each does to every labelled session. They are few and coarse, as labels are.

A session is judged again only as far as the strictest variant finds anything in it, which for most is not at all.
"""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any, cast

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from tripcoil.detectors.loops.ladder import HALT
from tripcoil.detectors.loops.settings import TUNABLE, LoopSettings
from tripcoil.detectors.loops.watch import Encoder
from tripcoil.detectors.loops.weights import WEIGHTS
from tripcoil.detectors.policy import Policy, Rules
from tripcoil.detectors.step import Step
from tripcoil.tuning import Advance
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.refit import Sample, fit_weights
from tripcoil.tuning.search.examples import NEAR, Example, SessionRerun, Variant, VariantResult, rules_under
from tripcoil.tuning.search.reruns import Reruns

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

    def __init__(self, reruns: Reruns, examples: Sequence[Example], base: LoopSettings) -> None:
        self._reruns, self._patiences = reruns, patiences_from(base)
        self._runs = [_Run(each.session, each.workflow, each.turn_starts) for each in examples]
        self.healthy: Mask = np.array([each.known.truth is Truth.HEALTHY for each in examples])
        self.wasteful_calls = np.array([each.calls for each in examples]) * ~self.healthy
        self.base = self._patiences.index(base.patience)  # its row, since it is the first variant
        self.variants: list[Variant] = []
        self.fold: list[int] = []  # whose training set each was made from
        self.halted: Mask = np.zeros((0, len(examples)), dtype=bool)
        self.near: Mask = self.halted
        self.cut = self.halted.astype(np.int32)  # in wasteful runs only

    def try_moves(self, base: LoopSettings, by_fold: Sequence[Sequence[Variant]], advance: Advance) -> None:
        """Each threshold moved alone, and what each fold made. Call this before `try_combinations`."""
        series = [[Variant(each, {}) for each in values] for values in threshold_variants(base)]
        moves, made = [Variant(base, {}), *chain(*series)], list(chain(*by_fold))
        bound = Variant(strictest([each.settings for each in (*moves, *made)]), {})
        work = _Moving(self._reruns.policy, self._patiences, [bound, *moves, *made], list(map(len, series)))
        results = self._reruns.each(work, self._runs, advance)
        for run, its in zip(self._runs, results, strict=True):
            run.steps_that_matter = its.pop(0).steps_that_matter
        self._add([*moves, *made], [SHARED] * len(moves) + _folds_of(by_fold), results)

    def try_combinations(self, by_fold: Sequence[Sequence[Variant]], advance: Advance) -> None:
        if tried := list(chain(*by_fold)):
            results = self._reruns.each(_Judging(self._reruns.policy, self._patiences, tried), self._runs, advance)
            self._add(tried, _folds_of(by_fold), results)

    def _add(self, tried: Sequence[Variant], folds: Sequence[int], results: list[list[VariantResult]]) -> None:
        patiences, count = self._patiences, len(self._runs)
        peak, own_peak = np.array([[(each.peak, each.own_peak) for each in its] for its in results]).T
        reached = np.maximum(peak[:, None] / np.array(patiences)[:, None], own_peak[:, None]).reshape(-1, count)
        cut = np.array([[each.cut for each in its] for its in results], dtype=np.int32).reshape(count, -1).T
        self.variants += [_at(patience, each) for each in tried for patience in patiences]
        self.fold += [fold for fold in folds for _ in patiences]
        self.halted = np.vstack([self.halted, reached >= HALT])
        self.near = np.vstack([self.near, reached >= NEAR])
        self.cut = np.vstack([self.cut, cut * ~self.healthy])


def _at(patience: float, variant: Variant) -> Variant:
    return variant._replace(settings=structs.replace(variant.settings, patience=patience))


def _folds_of(by_fold: Sequence[Sequence[Variant]]) -> list[int]:
    return [fold for fold, its in enumerate(by_fold) for _ in its]


class _Run(Struct):
    session: str
    workflow: str
    turn_starts: list[int]
    steps_that_matter: int = 0


@dataclass
class _Judging:
    policy: Policy
    patiences: list[float]
    variants: list[Variant]

    @cached_property
    def _rules(self) -> Callable[[str, int], Rules]:
        return cache(lambda workflow, number: rules_under(self.policy, workflow, _at(1.0, self.variants[number])))

    @cached_property
    def _originals(self) -> list[int]:
        """Folds often make the same variant."""
        return list(map(self.variants.index, self.variants))

    def __call__(self, run: _Run, steps: list[Step], encoder: Encoder | None) -> list[VariantResult]:
        rerun = SessionRerun(steps, run.turn_starts, self.patiences, encoder)
        judge = cache(lambda number: rerun.judge(self._rules(run.workflow, number), run.steps_that_matter))
        return list(map(judge, self._originals)) if run.steps_that_matter else self._nothing()

    def _nothing(self) -> list[VariantResult]:
        return [VariantResult(0.0, 0.0, [0] * len(self.patiences), 0)] * len(self.variants)


@dataclass
class _Moving(_Judging):
    """Its variants are the strictest, the base, each series of one threshold's values, and then any others."""

    series: list[int]  # their lengths

    def __call__(self, run: _Run, steps: list[Step], encoder: Encoder | None) -> list[VariantResult]:
        rerun = SessionRerun(steps, run.turn_starts, self.patiences, encoder)
        rules, watched = self._rules(run.workflow, 0), _Watched(self.variants[0].settings)
        bound = rerun.judge(watched.within(rules))
        if not bound.steps_that_matter:
            return self._nothing()
        judge = cache(lambda number: rerun.judge(self._rules(run.workflow, number), bound.steps_that_matter))
        found, base = [bound, judge(1)], self.variants[1].settings
        for length in self.series:
            # A threshold changes nothing if it is never read, if it is laxer and nothing came near a halt,
            # or if a further value changed nothing.
            ((name, (old, new)),) = changes(base, self.variants[len(found)].settings).items()
            differs = name in watched.read and (new < old or found[1].steps_that_matter > 0)
            for _ in range(length):
                found.append(judge(len(found)) if differs else found[1])
                differs = found[-1] != found[1]
        tools = {(run.workflow, step.name) for step in steps}
        for number in self._originals[len(found) :]:
            settings, of_tools = self.variants[number]
            applies = settings != base or any((each.workflow, each.tool) in tools for each in of_tools)
            found.append(judge(number) if applies else found[1])
        return found


class _Watched:
    """Stands in for loop settings, and notes which of them are read."""

    def __init__(self, settings: LoopSettings, read: set[str] | None = None) -> None:
        self._settings, self.read = settings, set() if read is None else read

    def __getattr__(self, name: str) -> Any:
        self.read.add(name)
        setattr(self, name, value := getattr(self._settings, name))
        return value

    def within(self, rules: Rules) -> Rules:
        watching: Any = copy(rules)
        watching.loops, watching.loops_for = self, cache(lambda tool: _Watched(rules.loops_for(tool), self.read))
        return cast(Rules, watching)
