"""Refits the weights of cases.py to labelled runs. The result goes in a policy as `loops.weights`."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tripcoil.detectors.loops.cases import CASES
from tripcoil.detectors.loops.progress import drifted
from tripcoil.detectors.loops.settings import LoopSettings

_MOVES = (-0.3, -0.1, 0.1, 0.3)
_ROUNDS = 6
_MARGIN = 0.3  # of drift; a run that only just passes is not counted as safe
_LEAST, _GREATEST = -0.9, 1.7


class Sample(NamedTuple):
    """One agent's turn. `calls` is made by `calls_of`."""

    calls: Sequence[str]
    halt_within: range | None  # the calls at which a halt is right; None for healthy work
    cost: float = 1.0  # of getting it wrong


def calls_of(notes: Iterable[Mapping[str, Any] | None]) -> list[str]:
    """The case of each tool call, from `Observation.notes`."""
    return ["aside" if each["batched"] else each["case"] for each in notes if each and each.get("case")]


def fit_weights(samples: Sequence[Sample], settings: LoopSettings, caution: float = 3.0) -> dict[str, float]:
    """A coordinate search from the weights in force. Moving a weight by 1 must save `caution` in cost.

    Cases that weigh nothing stay so, since they are excuses by definition.
    """
    start = {case: settings.weights.get(case, weight) for case, (_, weight) in CASES.items()}
    limit = settings.stale_steps * settings.patience
    with_case = defaultdict(list)
    for sample in samples:
        for case in set(sample.calls):
            with_case[case].append(sample)

    weights = dict(start)

    def loss(case: str, weight: float) -> float:
        trial = weights | {case: weight}
        wrong = sum(_wrongness(sample, trial, limit) * sample.cost for sample in with_case[case])
        return wrong + caution * abs(weight - start[case])

    for _ in range(_ROUNDS):
        before = dict(weights)
        for case in filter(start.get, sorted(with_case)):
            trials = [weights[case], *(round(weights[case] + move, 2) for move in _MOVES)]
            weights[case] = min(
                (loss(case, each), each) for each in trials if each == weights[case] or _LEAST <= each <= _GREATEST
            )[1]
        if weights == before:
            break
    return weights


def _wrongness(sample: Sample, weights: Mapping[str, float], limit: float) -> float:
    """From 0 to 1: how surely the drift passes the limit too early, or fails to pass it in time."""
    window = sample.halt_within or range(len(sample.calls), len(sample.calls))
    drift = early = timely = 0.0
    for at, case in enumerate(sample.calls[: window.stop]):
        drift = drifted(drift, weights[case])
        if at < window.start:
            early = max(early, drift)
        else:
            timely = max(timely, drift)
    return 1 - (1 - _passes(early, limit)) * (_passes(timely, limit) if sample.halt_within else 1)


def _passes(drift: float, limit: float) -> float:
    return (1 + math.tanh((drift - limit + _MARGIN / 2) / _MARGIN / 2)) / 2
