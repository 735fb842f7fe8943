"""Every variant at every patience, on every labelled session. After this, choosing among them is arithmetic.

A session is judged again only as far as the keenest variant finds anything in it, which for most is not at all.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from tripcoil.detectors.loops.ladder import HALT
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy import Rules
from tripcoil.streams.replay import Replay
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.progress import Advance
from tripcoil.tuning.search import variants
from tripcoil.tuning.search.examples import Example, judged_steps
from tripcoil.tuning.search.pressure import NEAR, Rerun, Result, rules_under

Mask = NDArray[np.bool_]
SHARED = -1  # in place of a fold, for a variant that was not made from any labels


class Trials:
    """Arrays have a row for each trial and a column for each example."""

    def __init__(self, replay: Replay, examples: Sequence[Example], base: LoopSettings) -> None:
        self._replay, self._examples, self._patiences = replay, examples, variants.patiences_from(base)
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
        ladders = variants.ladders_from(base)
        moves = [base, *(each for ladder in ladders for each in ladder)]
        rules_of = _rules_by_workflow([variants.keenest([*moves, *refits]), *moves, *refits])

        def results(column: int, rerun: Rerun, own: Rules) -> list[Result]:
            rules = iter(rules_of(own))
            first_steps = self._steps_that_matter[column] = rerun.judge(next(rules)).steps_that_matter
            of_base = rerun.judge(next(rules), first_steps)
            found = [of_base]
            for ladder in ladders:
                differs = True  # if the furthest value changes nothing, nor do the nearer ones
                for rung in islice(rules, len(ladder)):
                    found.append(rerun.judge(rung, first_steps) if differs else of_base)
                    differs = found[-1] != of_base
            return found + [rerun.judge(refit, first_steps) for refit in rules]

        self._add([*moves, *refits], [SHARED] * len(moves) + list(range(len(refits))), results, advance)

    def try_combinations(self, by_fold: Sequence[Sequence[LoopSettings]], advance: Advance) -> None:
        tried = [each for its in by_fold for each in its]
        rules_of = _rules_by_workflow(tried)

        def results(column: int, rerun: Rerun, own: Rules) -> list[Result]:
            return [rerun.judge(rules, self._steps_that_matter[column]) for rules in rules_of(own)]

        self._add(tried, [fold for fold, its in enumerate(by_fold) for _ in its], results, advance)

    def _add(
        self,
        tried: Sequence[LoopSettings],
        folds: Sequence[int],
        results: Callable[[int, Rerun, Rules], list[Result]],
        advance: Advance,
    ) -> None:
        replay, patiences, count = self._replay, self._patiences, len(self._examples)
        peak, cut = np.zeros((len(tried), 1, count)), np.zeros((len(tried), len(patiences), count), dtype=np.int32)
        for column, example in enumerate(self._examples):
            steps = judged_steps(replay, example.session)
            rerun = Rerun(steps, example.turn_starts, patiences, replay.encoder)
            for row, result in enumerate(results(column, rerun, replay.book.rules_for(example.workflow))):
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
