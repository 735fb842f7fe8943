"""Fits the weights of the score: a logistic regression in which every weight keeps its sign."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression

from tripcoil.detectors.loops.weights import SIGNS

_MOST_CALLS = {True: 20, False: 60}  # that one stuck or healthy run counts for
_MOST_OF_A_SOURCE = {True: 300, False: 1000}  # calls
_STUCK_SHARE = 0.11  # of the total weight, whatever was labelled. It sets how readily the score rises


class Sample(NamedTuple):
    """Calls of one run that are all stuck, or all healthy."""

    calls: Sequence[Sequence[float]]  # their Features
    stuck: bool
    source: str = ""
    weight: float = 1.0


def fit_weights(samples: Sequence[Sample]) -> dict[str, float]:
    """There must be samples of both kinds."""
    samples = [each for each in samples if each.calls]
    lengths = [len(each.calls) for each in samples]
    calls = np.log1p(np.array([call for each in samples for call in each.calls], dtype=float))
    stuck = np.repeat([each.stuck for each in samples], lengths)
    weights = np.repeat(np.array(_weights_of(samples)) / lengths, lengths)
    weights[stuck] *= _STUCK_SHARE / (1 - _STUCK_SHARE) * weights[~stuck].sum() / weights[stuck].sum()
    signs, kept = np.array([*SIGNS.values()]), list(range(len(SIGNS)))
    fitted = dict.fromkeys(("bias", *SIGNS), 0.0)
    while kept:
        model = LogisticRegression(C=0.3, solver="newton-cholesky").fit(calls[:, kept], stuck, sample_weight=weights)
        if (signed := model.coef_[0] * signs[kept]).min() >= 0:
            fitted |= zip(["bias", *np.array([*SIGNS])[kept]], [*model.intercept_, *model.coef_[0]], strict=True)
            break
        del kept[signed.argmin()]
    return {name: round(float(weight), 2) for name, weight in fitted.items()}


def _weights_of(samples: Sequence[Sample]) -> list[float]:
    """So that no long run, and no large source, decides the fit."""
    weights = [each.weight * min(len(each.calls), _MOST_CALLS[each.stuck]) for each in samples]
    totals = defaultdict[tuple[str, bool], float](float)
    for each, weight in zip(samples, weights, strict=True):
        totals[each.source, each.stuck] += weight
    shares = (min(1.0, _MOST_OF_A_SOURCE[each.stuck] / totals[each.source, each.stuck]) for each in samples)
    return [weight * share for weight, share in zip(weights, shares, strict=True)]
