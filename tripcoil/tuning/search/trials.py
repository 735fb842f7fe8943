"""Every variant at every patience, on every labelled session. After this, choosing among them is arithmetic.

A session is judged again only as far as the keenest variant finds anything in it, which for most is not at all.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from tripcoil.detectors.loops.ladder import HALT
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.policy import Rules
from tripcoil.streams.replay import Replay
from tripcoil.tuning.labels import Truth
from tripcoil.tuning.search import variants
from tripcoil.tuning.search.examples import Example, judged_steps
from tripcoil.tuning.search.pressure import NEAR, Course, Trace, with_loops
from tripcoil.tuning.sources import Advance

Mask = NDArray[np.bool_]
SHARED = -1  # in place of a fold, for a variant that was not made from any labels


class Trials:
    """Arrays have a row for each trial and a column for each example."""

    def __init__(self, replay: Replay, examples: Sequence[Example], base: LoopSettings) -> None:
        self._replay, self._examples, self._patiences = replay, examples, variants.patiences_from(base)
        self._needed: list[int] = []
        self.healthy: Mask = np.array([each.known.truth is Truth.HEALTHY for each in examples])
        self.wasteful_calls = np.array([each.calls for each in examples]) * ~self.healthy
        self.base = self._patiences.index(base.patience)
        self.settings: list[LoopSettings] = []
        self.fold: list[int] = []  # whose training set each was made from
        self.halted: Mask = np.zeros((0, len(examples)), dtype=bool)
        self.near: Mask = self.halted
        self.cut = self.halted.astype(np.int32)  # in wasteful runs only

    def try_moves(self, base: LoopSettings, refits: Sequence[LoopSettings], advance: Advance) -> None:
        """Each threshold moved alone, and each fold's refitted weights. This comes first."""
        ladders = variants.ladders_from(base)
        tried = [base, *(each for ladder in ladders for each in ladder), *refits]
        rules = _rules_by_workflow([*tried, variants.keenest(tried)])

        def traces(column: int, course: Course, own: Rules) -> list[Trace]:
            *each, keenest = rules(own)
            self._needed.append(needed := course.trace(keenest).needed)
            found = [course.trace(each[0], needed)]
            for ladder in ladders:
                matters = True
                for _ in ladder:  # if the furthest value changes nothing, nor do the nearer ones
                    found.append(course.trace(each[len(found)], needed) if matters else found[0])
                    matters = found[-1] != found[0]
            return found + [course.trace(refit, needed) for refit in each[len(found) :]]

        self._add(tried, [SHARED] * (len(tried) - len(refits)) + list(range(len(refits))), traces, advance)

    def try_combinations(self, by_fold: Sequence[Sequence[LoopSettings]], advance: Advance) -> None:
        tried = [each for its in by_fold for each in its]
        rules = _rules_by_workflow(tried)

        def traces(column: int, course: Course, own: Rules) -> list[Trace]:
            return [course.trace(each, self._needed[column]) for each in rules(own)]

        self._add(tried, [fold for fold, its in enumerate(by_fold) for _ in its], traces, advance)

    def _add(
        self,
        tried: Sequence[LoopSettings],
        folds: Sequence[int],
        traces: Callable[[int, Course, Rules], list[Trace]],
        advance: Advance,
    ) -> None:
        replay, patiences, count = self._replay, self._patiences, len(self._examples)
        peak, cut = np.zeros((len(tried), 1, count)), np.zeros((len(tried), len(patiences), count), dtype=np.int32)
        for column, example in enumerate(self._examples):
            steps = judged_steps(replay, example.session)
            course = Course(steps, example.turn_starts, patiences, replay.encoder)
            for row, trace in enumerate(traces(column, course, replay.book.rules_for(example.workflow))):
                peak[row, 0, column], cut[row, :, column] = trace.peak, trace.cut
            advance(1)
        limits = np.array(patiences)[:, None]
        self.settings += [structs.replace(each, patience=patience) for each in tried for patience in patiences]
        self.fold += [fold for fold in folds for _ in patiences]
        self.halted = np.vstack([self.halted, (peak >= limits * HALT).reshape(-1, count)])
        self.near = np.vstack([self.near, (peak >= limits * NEAR).reshape(-1, count)])
        self.cut = np.vstack([self.cut, cut.reshape(-1, count) * ~self.healthy])


def _rules_by_workflow(tried: Sequence[LoopSettings]) -> Callable[[Rules], list[Rules]]:
    return cache(lambda own: [with_loops(own, each) for each in tried])
