"""One pass over one or two replays of the same history: scorecards, and the runs that a person should see."""

import heapq
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from tripcoil.streams.replay import Replay
from tripcoil.tuning.figures import Rate
from tripcoil.tuning.labels import Labels, Truth
from tripcoil.tuning.runs import Run, run_of, runs_of
from tripcoil.tuning.scorecard import Card, Scorecard

T = TypeVar("T")
FORMAT = 1


class Shortlist(Generic[T]):
    """The few of greatest weight, and how many there were."""

    def __init__(self, room: int) -> None:
        self.count, self._room = 0, room
        self._kept: list[tuple[Any, int, T]] = []

    def add(self, weight: Any, item: T) -> None:
        self.count += 1
        push = heapq.heappush if len(self._kept) < self._room else heapq.heappushpop
        push(self._kept, (weight, -self.count, item))

    @property
    def items(self) -> list[T]:
        return [item for _, _, item in sorted(self._kept, reverse=True)]


class Review:
    """With two replays, the last is of the policy under review and the first of the one that it would replace."""

    def __init__(self, replays: Sequence[Replay], labels: Labels, room: int) -> None:
        self.scorecards = [Scorecard() for _ in replays]
        self.notable: Shortlist[Run] = Shortlist(room)  # those that drew a command
        self.false_alarms: Shortlist[Run] = Shortlist(room)
        self.misses: Shortlist[Run] = Shortlist(room)
        self.changes: Shortlist[tuple[Run, Run]] = Shortlist(room)
        self.changed = Rate()
        for run in runs_of(replays[-1], labels):
            self._add(run)
            if len(replays) > 1 and (summary := replays[0].archive.summary(run.session)):
                self._compare(run_of(replays[0], summary, labels), run)

    def by_workflow(self) -> list[tuple[str, list[Card]]]:
        """Each workflow's card under each policy, the busiest workflow first."""
        reviewed = self.scorecards[-1].workflows
        names = sorted(reviewed, key=lambda name: -reviewed[name].runs)
        return [(name, [each.workflows[name] for each in self.scorecards]) for name in names]

    def as_json(self) -> dict[str, Any]:
        *against, reviewed = (each.as_json() for each in self.scorecards)
        compared = {"against": against[0], "changed": self.changed.hits} if against else {}
        return {"format": FORMAT, **reviewed, **compared}

    def _add(self, run: Run) -> None:
        self.scorecards[-1].add(run)
        halted, truth = run.halt is not None, run.known.truth
        if run.commands:
            self.notable.add((halted, run.halted_in_shadow, run.cut.cost_usd, run.cut.calls), run)
        if halted and truth is Truth.HEALTHY:
            self.false_alarms.add(run.cut.calls, run)
        if not halted and truth is Truth.STUCK:
            self.misses.add(run.spent.calls, run)

    def _compare(self, before: Run, after: Run) -> None:
        self.scorecards[0].add(before)
        changed = (before.halt is None) != (after.halt is None)
        self.changed.count(changed)
        if changed:
            truth = after.known.truth
            for_the_worse = truth is (Truth.HEALTHY if after.halt else Truth.STUCK)
            self.changes.add((for_the_worse, before.cut.calls + after.cut.calls), (before, after))
