"""Every variant at every patience, on every labelled session. After this, choosing among them is arithmetic."""

from collections.abc import Sequence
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
from tripcoil.tuning.search.pressure import Course, Trace, with_loops
from tripcoil.tuning.sources import Advance

NEAR = 0.85  # of the way to a halt
Mask = NDArray[np.bool_]


class Trials:
    """Arrays have a row for each trial and a column for each example. `refit_of` is -1 for a trial of thresholds."""

    def __init__(
        self,
        replay: Replay,
        examples: Sequence[Example],
        base: LoopSettings,
        refits: Sequence[LoopSettings],
        advance: Advance,
    ) -> None:
        judge, patiences = _Judge(replay, base, refits), variants.patiences_from(base)
        count = len(judge.variants)
        peak = np.zeros((count, 1, len(examples)))
        cut = np.zeros((count, len(patiences), len(examples)), dtype=np.int32)
        for column, example in enumerate(examples):
            for row, trace in enumerate(judge.traces(example)):
                peak[row, 0, column], cut[row, :, column] = trace.peak, trace.cut
            advance(1)
        limits = np.array(patiences)[:, None]
        self.settings = [structs.replace(each, patience=patience) for each in judge.variants for patience in patiences]
        self.base = patiences.index(base.patience)
        self.refit_of = np.repeat([-1] * (count - len(refits)) + list(range(len(refits))), len(patiences))
        self.halted: Mask = (peak >= limits * HALT).reshape(len(self.settings), -1)
        self.near: Mask = (peak >= limits * NEAR).reshape(len(self.settings), -1)
        self.healthy: Mask = np.array([each.known.truth is Truth.HEALTHY for each in examples])
        self.cut = cut.reshape(len(self.settings), -1) * ~self.healthy  # only waste counts
        self.wasteful_calls = np.array([each.calls for each in examples]) * ~self.healthy


class _Judge:
    """Judges a session again only under variants that could change its verdict, and only as far as they could."""

    def __init__(self, replay: Replay, base: LoopSettings, refits: Sequence[LoopSettings]) -> None:
        self._replay, self._patiences = replay, variants.patiences_from(base)
        self._near = self._patiences[0] * NEAR
        self._keener, self._laxer = variants.ladders_from(base)
        self._refits = refits
        self.variants = [base, *(each for ladder in self._keener + self._laxer for each in ladder), *refits]
        self._keenest = variants.keenest(self.variants)
        self._rules = cache(self._rules_of)

    def traces(self, example: Example) -> list[Trace]:
        steps, encoder = judged_steps(self._replay, example.session), self._replay.encoder
        course = Course(steps, example.turn_starts, self._patiences, self._near)
        *rules, keenest = self._rules(self._replay.book.rules_for(example.workflow))
        needed = course.trace(keenest, encoder).needed
        if not needed:
            return [Trace(0.0, [0] * len(self._patiences), 0)] * len(self.variants)
        base = course.trace(rules[0], encoder, needed)
        traces = [base]
        for ladders, reach in [(self._keener, needed), (self._laxer, needed if base.needed else 0)]:
            for ladder in ladders:
                matters = reach > 0
                for _ in ladder:  # if the furthest value changes nothing, nor do the nearer ones
                    traces.append(course.trace(rules[len(traces)], encoder, reach) if matters else base)
                    matters = traces[-1] != base
        return traces + [course.trace(each, encoder, needed) for each in rules[len(traces) :]]

    def _rules_of(self, own: Rules) -> list[Rules]:
        return [with_loops(own, each) for each in (*self.variants, self._keenest)]
