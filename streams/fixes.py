"""The narrowest change to a policy that would have spared a run its loop halts, and what it does to other runs.

It knows nothing of the rules. It judges the run again under each candidate.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec import Struct, structs

from tripcoil.collector.time_slices import Job
from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.loops.settings import Count, LoopSettings
from tripcoil.detectors.loops.watch import Encoder, LoopState, observe
from tripcoil.detectors.policy import CompiledPolicy, Policy
from tripcoil.detectors.policy.loop_changes import WATCHED, Changes, Setting, with_changes
from tripcoil.detectors.policy.schema import NOT_OF_A_TOOL
from tripcoil.detectors.policy.writing import KeyPath, yaml_lines
from tripcoil.detectors.session.judge import can_loop
from tripcoil.detectors.step import Kind, Step
from tripcoil.detectors.units import Duration
from tripcoil.streams.store.history_reader import HistoryReader

MOST_STEPS = 20_000  # of one run: its latest
MOST_RUNS, MOST_STEPS_OF_OTHERS = 500, 200_000  # on which the effect is measured
_MOST_CHANGES = 3  # with more, a broader setting is the simpler change
_STEPS_AT_ONCE = 500
_COUNTS = [each.name for each in structs.fields(LoopSettings) if each.type == Count]
_WAITS = [each.name for each in structs.fields(LoopSettings) if each.type == Duration]
_BY_BREADTH = [[*_COUNTS, *_WAITS], ["patience"], [WATCHED]]
_PATIENCES = (1.1, 1.25, 1.5, 1.75, 2, 2.5, 3, 4, 5, 7, 10, 15, 20)
_HOURS = (0.25, 0.5, 1, 2, 3, 4, 6, 8, 12, 24, 48)
_MOST_TIMES, _GREATEST_COUNT = 20, 1000


class Change(Struct):
    path: KeyPath
    was: float
    now: float

    def __str__(self) -> str:
        return f"{'.'.join(self.path)}: {written(self.now)} (was {written(self.was)})"


def written(value: float) -> str:
    return str(value).lower() if type(value) is bool else f"{value:g}"


class Effect(Struct):
    """On the workflow's other runs. Only a halted one can change, since no setting becomes stricter."""

    halted: int = 0
    spared: dict[str, int] = {}  # by label
    later: int = 0  # are still halted, but later
    calls_later: int = 0  # in all
    complete: bool = True  # or else only the latest halted runs were judged
    summary: str = ""


class Fix(Struct):
    changes: list[Change]
    yaml: str
    caveat: str = ""
    effect: Effect | None = None


class _Halt(NamedTuple):
    at: int
    rule: str
    tool: str | None


class RecordedRun(NamedTuple):
    """With `in_shadow`, halts that were only recorded count too."""

    workflow: str
    steps: Sequence[Step]
    encoder: Encoder | None
    in_shadow: bool = False

    def first_halt(self, policy: Policy) -> Job[_Halt | None]:
        """A refused call is left out: with no halt it would have run, and nobody knows what it would have returned."""
        rules, state = CompiledPolicy(policy).rules_for(self.workflow), LoopState()
        for at, step in enumerate(self.steps):
            if can_loop(step) and not step.refused:
                observe(state, step, builder := CommandBuilder(step, rules, []), self.encoder)
                for command in builder.commands:
                    if command.action.halts and (self.in_shadow or not command.shadow):
                        return _Halt(at, command.rule, step.name if step.kind is Kind.TOOL else None)
                yield
        return None

    def narrowest(self, policy: Policy) -> Job[Changes]:
        """Counts of the halted tools, else their patience, else no detection for them. Empty if nothing helps."""
        for names in _BY_BREADTH:
            if changes := (yield from self._enough_of(names, policy)):
                return (yield from self._least_of(changes, policy))
        return {}

    def _enough_of(self, names: list[str], policy: Policy) -> Job[Changes]:
        """Adds, at its laxest, whichever setting moves the first halt, until there is none."""
        changes: dict[Setting, float] = {}
        halt = yield from self.first_halt(policy)
        while halt and len(changes) < _MOST_CHANGES:
            usable = [name for name in names if (name != WATCHED if halt.tool is None else name not in NOT_OF_A_TOOL)]
            for setting in (Setting(name, self.workflow, halt.tool) for name in usable):
                if setting not in changes and (laxer := _laxer(setting, policy)):
                    tried = changes | {setting: laxer[-1]}
                    if (moved := (yield from self.first_halt(with_changes(policy, tried)))) != halt:
                        changes, halt = tried, moved
                        break
            else:
                break
        return {} if halt else changes

    def _least_of(self, changes: Changes, policy: Policy) -> Job[Changes]:
        """Bisects each setting in turn, and drops those that the others have made needless."""
        for setting in list(changes):
            others = {each: value for each, value in changes.items() if each != setting}
            candidates = [others, *(others | {setting: value} for value in _laxer(setting, policy))]
            low, high = 0, len(candidates) - 1
            while low < high:
                middle = (low + high) // 2
                halt = yield from self.first_halt(with_changes(policy, candidates[middle]))
                low, high = (middle + 1, high) if halt else (low, middle)
            changes = candidates[high]
        return changes


def _laxer(setting: Setting, policy: Policy) -> Sequence[float]:
    """The values worth offering, in rising order."""
    now = setting.value_in(policy)
    if setting.name == WATCHED:
        return [False]
    if setting.name in _COUNTS:
        return range(math.floor(now) + 1, min(math.floor(now * _MOST_TIMES), _GREATEST_COUNT) + 1)
    values = [hours * 3600 for hours in _HOURS] if setting.name in _WAITS else _PATIENCES
    return [each for each in values if each > now]


def find_fix(
    history: HistoryReader,
    session: str,
    policy: Policy,
    encoder: Encoder | None,
    others: HistoryReader | None,
    label_of: Callable[[str], str | None],
) -> Job[Fix | None]:
    """None if no loop rule of this policy halts the run, or no setting spares it. `others` gives the effect."""
    summary = history.summary(session)
    run = RecordedRun(summary.workflow if summary else "", (yield from _steps(history, session)), encoder)
    run = run._replace(in_shadow=not (yield from run.first_halt(policy)))
    if not (changes := (yield from run.narrowest(policy))):
        return None
    listed = [Change(each.path_in(policy), each.value_in(policy), value) for each, value in changes.items()]
    _, *lines = yaml_lines(with_changes(Policy(), changes), {})
    fix = Fix(listed, "\n".join(lines))
    if any(step.refused for step in run.steps):
        fix.caveat = "Its refused calls never ran, so the run may have needed more room than this."
    if others:
        sessions = [each for each in others.halted_sessions(run.workflow, MOST_RUNS + 1) if each != session]
        fix.effect = yield from _effect(run, others, sessions, (policy, with_changes(policy, changes)), label_of)
    return fix


def _steps(history: HistoryReader, session: str) -> Job[list[Step]]:
    steps, end = list[Step](), history.step_count(session)
    for first in range(max(end - MOST_STEPS, 0), end, _STEPS_AT_ONCE):
        steps += history.steps_between(session, first, first + _STEPS_AT_ONCE).values()
        yield
    return steps


def _effect(
    like: RecordedRun,
    history: HistoryReader,
    sessions: list[str],
    policies: tuple[Policy, Policy],
    label_of: Callable[[str], str | None],
) -> Job[Effect]:
    effect, judged = Effect(complete=len(sessions) < MOST_RUNS), 0
    for session in sessions:
        if judged > MOST_STEPS_OF_OTHERS:
            effect.complete = False
            break
        run = like._replace(steps=(yield from _steps(history, session)))
        judged += len(run.steps)
        if before := (yield from run.first_halt(policies[0])):
            effect.halted += 1
            if (after := (yield from run.first_halt(policies[1]))) is None:
                label = label_of(session) or "unlabelled"
                effect.spared[label] = effect.spared.get(label, 0) + 1
            elif after.at > before.at:
                effect.later += 1
                effect.calls_later += sum(map(_is_a_call, run.steps[before.at + 1 : after.at + 1]))
    effect.summary = _described(effect)
    return effect


def _is_a_call(step: Step) -> bool:
    return step.kind <= Kind.TOOL and not (step.usage_only or step.refused)


def _described(effect: Effect) -> str:
    if not effect.halted:
        return "No other recorded run of this workflow is halted, so it changes no other verdict."
    runs = f"{'' if effect.complete else 'latest '}{effect.halted:,} other halted run{'s' * (effect.halted > 1)}"
    kinds = ", ".join(f"{count:,} {label}" for label, count in sorted(effect.spared.items()))
    spared = f"{sum(effect.spared.values()):,} ({kinds})" if kinds else "none"
    later = f"{effect.later:,} later, by {effect.calls_later:,} calls in all" if effect.later else "none later"
    return f"Of this workflow's {runs}, it spares {spared} and halts {later}."
