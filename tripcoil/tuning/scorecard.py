"""Sums replayed runs up by workflow, and picks the runs that a person should read."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from msgspec import structs

from tripcoil.streams.replay import Replay
from tripcoil.tuning.figures import Histogram, Rate, amount, dollars, duration, percent
from tripcoil.tuning.labels import Labels, Truth
from tripcoil.tuning.runs import ReplayedRun, RunTotals, run_of, runs_of

MAX_WORKFLOWS = 200
PERCENTILES = (50, 95, 99)
MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "steps": ("steps", amount),
    "tokens": ("tokens", amount),
    "cost_usd": ("spend", dollars),
    "seconds": ("wall clock", duration),
}
_OF_KNOWN_RUNS = {
    "false_alarms": "False alarms: healthy runs halted",
    "misses": "Misses: stuck runs not halted",
    "failures_halted": "Unlabelled failures halted",
    "bounded_success": "Bounded success",
    "safe_termination": "Safe termination",
}
T = TypeVar("T")
FORMAT = 1


class Scorecard:
    def __init__(self) -> None:
        self.rates: defaultdict[str, Rate] = defaultdict(Rate)
        self.rules: Counter[str] = Counter()  # of each run's first halt
        self.spent, self.cut = RunTotals(), RunTotals()
        self.waste_cut = Rate()  # calls after a halt, of all calls in stuck runs
        self.unpriced_calls = 0
        self.recorded = {measure: Histogram() for measure in MEASURES}
        self.with_policy = {measure: Histogram() for measure in MEASURES}

    @property
    def runs(self) -> int:
        return self.rates["halted"].of

    def add(self, run: ReplayedRun) -> None:
        for name, hit in _verdicts(run):
            self.rates[name].count(hit)
        if run.halt:
            self.rules[run.halt.rule] += 1
        if run.known.truth is Truth.STUCK:
            self.waste_cut = Rate(self.waste_cut.hits + run.cut.calls, self.waste_cut.of + run.spent.calls)
        self.spent += run.spent
        self.cut += run.cut
        self.unpriced_calls += run.unpriced_calls
        left = run.spent - run.spared
        for measure in MEASURES:
            self.recorded[measure].add(getattr(run.spent, measure))
            self.with_policy[measure].add(getattr(left, measure))

    def as_json(self) -> dict[str, Any]:
        def percentiles(spreads: dict[str, Histogram]) -> dict[str, Any]:
            return {name: {f"p{p}": spread.percentile(p) for p in PERCENTILES} for name, spread in spreads.items()}

        return {
            "runs": self.runs,
            "rates": {
                name: {"hits": rate.hits, "of": rate.of, "interval": rate.interval}
                for name, rate in self.rates.items()
                if rate.of
            },
            "rules": self.rules,
            "spent": structs.asdict(self.spent),
            "after_halts": structs.asdict(self.cut),
            "waste_cut": {"hits": self.waste_cut.hits, "of": self.waste_cut.of},
            "unpriced_calls": self.unpriced_calls,
            "recorded": percentiles(self.recorded),
            "with_policy": percentiles(self.with_policy),
        }


class Scorecards:
    def __init__(self) -> None:
        self.total = Scorecard()
        self.workflows: defaultdict[str, Scorecard] = defaultdict(Scorecard)

    def add(self, run: ReplayedRun) -> None:
        self.total.add(run)
        has_room = run.workflow in self.workflows or len(self.workflows) < MAX_WORKFLOWS
        self.workflows[run.workflow if has_room else "(other workflows)"].add(run)

    def as_json(self) -> dict[str, Any]:
        workflows = {name: card.as_json() for name, card in self.workflows.items()}
        return {"total": self.total.as_json(), "workflows": workflows}


def verdict_rows(cards: Sequence[Scorecard]) -> Iterator[list[str]]:
    """Table rows: a heading, then a cell for each policy. Empty rows are left out."""
    yield ["Would have halted", *(str(card.rates["halted"]) for card in cards)]
    for rule, _ in sum((card.rules for card in cards), Counter()).most_common():
        yield [f"  by {rule}", *(f"{card.rules[rule]:,}" for card in cards)]
    for name, heading in [
        ("halted_in_shadow", "Halted in shadow only"),
        ("warned", "Nudged or degraded only"),
        ("escalated", "Escalated to a person"),
    ]:
        if any(card.rates[name].hits for card in cards):
            yield [heading, *(str(card.rates[name]) for card in cards)]
    for measure, (name, written) in MEASURES.items():
        if any(getattr(card.cut, measure) for card in cards):
            parts = [(getattr(card.cut, measure), getattr(card.spent, measure)) for card in cards]
            cells = [f"{written(cut)} of {written(spent)} ({percent(cut / (spent or 1))})" for cut, spent in parts]
            yield [f"{name.capitalize()} after a halt", *cells]
    if any(card.spent.duplicates for card in cards):
        yield ["Duplicate effects", *(f"{c.spent.duplicates:,} ran, {c.cut.duplicates:,} after a halt" for c in cards)]
    if cards[0].waste_cut.of:
        yield ["Calls of stuck runs after a halt", *(str(card.waste_cut) for card in cards)]
    for name, heading in _OF_KNOWN_RUNS.items():
        if cards[0].rates[name].of:
            yield [heading, *(card.rates[name].with_interval() for card in cards)]


def percentile_rows(cards: Sequence[Scorecard]) -> Iterator[list[str]]:
    """A heading, the runs as recorded, and the runs under each policy."""
    for measure, (name, written) in MEASURES.items():
        if getattr(cards[0].spent, measure):
            spreads = [cards[0].recorded[measure], *(card.with_policy[measure] for card in cards)]
            yield [name.capitalize(), *(" / ".join(written(s.percentile(p)) for p in PERCENTILES) for s in spreads)]


def _verdicts(run: ReplayedRun) -> Iterator[tuple[str, bool]]:
    halted, truth, outcome = run.halt is not None, run.known.truth, run.known.outcome
    yield "halted", halted
    yield "halted_in_shadow", run.halted_in_shadow
    yield "warned", run.warned and not halted
    yield "escalated", run.escalated
    if truth is Truth.HEALTHY:
        yield "false_alarms", halted
    elif truth is Truth.STUCK:
        yield "misses", not halted
    elif truth is Truth.FAILED:
        yield "failures_halted", halted
    if outcome:
        yield "bounded_success", outcome == "success" and not halted
    if outcome == "failure" or truth is Truth.STUCK:
        yield "safe_termination", run.ended_safely


class TopN(Generic[T]):
    """Keeps the `room` items of greatest weight, and counts them all."""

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
        self.scorecards = [Scorecards() for _ in replays]
        self.notable: TopN[ReplayedRun] = TopN(room)  # those that triggered a command
        self.false_alarms: TopN[ReplayedRun] = TopN(room)
        self.misses: TopN[ReplayedRun] = TopN(room)
        self.changes: TopN[tuple[ReplayedRun, ReplayedRun]] = TopN(room)
        self.changed = Rate()
        for run in runs_of(replays[-1], labels):
            self._add(run)
            if len(replays) > 1 and (summary := replays[0].history.summary(run.session)):
                self._compare(run_of(replays[0], summary, labels), run)

    def by_workflow(self) -> list[tuple[str, list[Scorecard]]]:
        """Each workflow's card under each policy, the busiest workflow first."""
        reviewed = self.scorecards[-1].workflows
        names = sorted(reviewed, key=lambda name: -reviewed[name].runs)
        return [(name, [each.workflows[name] for each in self.scorecards]) for name in names]

    def as_json(self) -> dict[str, Any]:
        *against, reviewed = (each.as_json() for each in self.scorecards)
        compared = {"against": against[0], "changed": self.changed.hits} if against else {}
        return {"format": FORMAT, **reviewed, **compared}

    def _add(self, run: ReplayedRun) -> None:
        self.scorecards[-1].add(run)
        halted, truth = run.halt is not None, run.known.truth
        if run.commands:
            self.notable.add((halted, run.halted_in_shadow, run.cut.cost_usd, run.cut.calls), run)
        if halted and truth is Truth.HEALTHY:
            self.false_alarms.add(run.cut.calls, run)
        if not halted and truth is Truth.STUCK:
            self.misses.add(run.spent.calls, run)

    def _compare(self, before: ReplayedRun, after: ReplayedRun) -> None:
        self.scorecards[0].add(before)
        changed = (before.halt is None) != (after.halt is None)
        self.changed.count(changed)
        if changed:
            truth = after.known.truth
            for_the_worse = truth is (Truth.HEALTHY if after.halt else Truth.STUCK)
            self.changes.add((for_the_worse, before.cut.calls + after.cut.calls), (before, after))
