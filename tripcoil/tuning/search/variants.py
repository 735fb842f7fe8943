"""The settings that are tried. They are few and coarse, since labels are too."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from tripcoil.detectors.loops.cases import CASES
from tripcoil.detectors.loops.fitting import Sample, fit_weights
from tripcoil.detectors.loops.settings import TUNABLE, LoopSettings
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.search.examples import Example

_PATIENCES = (0.7, 0.8, 0.9, 1.0, 1.1, 1.25, 1.5, 1.75, 2.0, 2.5, 3.0)
_THRESHOLDS = {name: bounds for name, bounds in TUNABLE.items() if name != "patience"}
_COSTS = {Truth.HEALTHY: 5.0, Truth.STUCK: 1.0, Truth.FAILED: 0.2}  # of a wrong verdict, when refitting
_MOST_MOVES = 4  # in one combination
_MOST_CALLS_FITTED = 40_000


def patiences_from(base: LoopSettings) -> list[float]:
    least, greatest = TUNABLE["patience"]
    return sorted({base.patience, *(each for each in _PATIENCES if least <= each <= greatest)})


def ladders_from(base: LoopSettings) -> list[list[LoopSettings]]:
    """For each threshold, the keener values and the laxer ones, with the furthest from `base` first."""
    ladders = []
    for name, (least, greatest) in _THRESHOLDS.items():
        now, digits = getattr(base, name), 2 if greatest <= 1 else 0
        lower = {least, round((least + now) / 2, digits)}
        higher = {greatest, round(now + (greatest - now) / 3, digits)}
        ladders.append([structs.replace(base, **{name: each}) for each in sorted(lower) if each < now])
        ladders.append([structs.replace(base, **{name: each}) for each in sorted(higher, reverse=True) if each > now])
    return ladders


def keenest(variants: Sequence[LoopSettings]) -> LoopSettings:
    """Settings that halt whatever any of these would."""
    weights = {case: max(_weight(each, case) for each in variants) for case in CASES}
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
    samples, calls = [], 0
    for example in sorted(examples, key=lambda each: abs(each.peak - 1)):  # those near the line decide the fit
        truth = example.known.truth
        for cases in example.drifts if truth is Truth.HEALTHY else example.drifts[:1]:
            # A label does not say where the loop began, so any halt that still saves something counts.
            window = None if truth is Truth.HEALTHY else range(max(len(cases) * 3 // 4, 1))
            samples.append(Sample(cases, window, _COSTS[truth]))
            calls += len(cases)
        if calls > _MOST_CALLS_FITTED:
            break
    moved = {case: weight for case, weight in fit_weights(samples, base).items() if weight != _weight(base, case)}
    return structs.replace(base, weights=base.weights | moved)


def changes(before: LoopSettings, after: LoopSettings) -> dict[str, tuple[float, float]]:
    values = {name: (getattr(before, name), getattr(after, name)) for name in TUNABLE}
    values |= {f"weights.{case}": (_weight(before, case), _weight(after, case)) for case in after.weights}
    return {name: (old, new) for name, (old, new) in values.items() if old != new}


def _weight(settings: LoopSettings, case: str) -> float:
    return settings.weights.get(case, CASES[case][1])
