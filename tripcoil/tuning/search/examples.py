"""Measures how near each session comes to a loop halt. That is its pressure, and a pressure of 1 halts.

`patience` only divides pressure, so one pass over a session answers for every patience.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import inf
from typing import NamedTuple

from msgspec import Struct, structs

from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.loops.ladder import HALT
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.watch import Encoder, LoopState, Observation, observe
from tripcoil.detectors.policy import CompiledPolicy, Policy, Rules
from tripcoil.detectors.policy.loop_changes import Changes, with_changes
from tripcoil.detectors.policy.merge import keys_set
from tripcoil.detectors.session.judge import can_loop
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Summary
from tripcoil.tuning import Progress
from tripcoil.tuning.labels import Labels, RunLabel, Truth
from tripcoil.tuning.runs import ends_work_of
from tripcoil.tuning.search.reruns import Reruns

NEAR = 0.75  # of the way to a halt, where by default a nudge comes
_OF_A_LOOP, _OF_HEALTHY_WORK = 8, 60  # calls that the weights are refitted on
_SKIPPED = Observation(progress=False)


class Variant(NamedTuple):
    """Loop settings to try, and changes to single tools beside them."""

    settings: LoopSettings
    of_tools: Changes


class VariantResult(Struct, gc=False):
    """What one variant does to one session."""

    peak: float  # its greatest pressure, at a patience of 1
    own_peak: float  # the same, of tools that have a patience of their own
    cut: list[int]  # at each patience: the calls that came after a halt in their turn
    steps_that_matter: int  # up to the last that came near a halt at any patience


def rules_under(policy: Policy, workflow: str, variant: Variant) -> Rules:
    rules = CompiledPolicy(with_changes(policy, variant.of_tools)).rules_for(workflow)
    rules.loops = variant.settings
    return rules


def observations(
    steps: Sequence[Step], rules: Rules, encoder: Encoder | None, explain: bool = False
) -> Iterator[Observation]:
    state = LoopState()
    for step in steps:
        yield observe(state, step, CommandBuilder(step, rules, []), encoder, explain) if can_loop(step) else _SKIPPED


def pressure_of(seen: Observation, rules: Rules) -> float:
    found = (seen.findings or {}).items()
    return max((each.pressure for rule, each in found if rules.mode_of(rule) == "enforce"), default=0.0)


class SessionRerun:
    """One session's steps, ready to be judged under many settings. `patiences` are in rising order."""

    def __init__(
        self, steps: Sequence[Step], turn_starts: Sequence[int], patiences: Sequence[float], encoder: Encoder | None
    ) -> None:
        self._steps, self._turn_starts = steps, turn_starts
        self._patiences, self._encoder = patiences, encoder

    @cached_property
    def _calls_left(self) -> list[int]:
        turns = pairwise([*self._turn_starts, len(self._steps)])
        return [left for start, end in turns for left in _calls_left(self._steps[start:end])]

    def judge(self, rules: Rules, first_steps: int | None = None) -> VariantResult:
        """With `first_steps` it reads only those, and ends early once nothing more can be cut."""
        patiences, result = self._patiences, VariantResult(0.0, 0.0, [0] * len(self._patiences), 0)
        halted = 0  # how many of the patiences have halted this turn
        for at, seen in enumerate(observations(self._steps[:first_steps], rules, self._encoder)):
            if seen.new_turn:
                halted = 0
            if not (seen.findings and (pressure := pressure_of(seen, rules))):
                continue
            if pressure >= patiences[0] * NEAR:
                result.steps_that_matter = at + 1
            if _has_own_patience(self._steps[at], rules):
                result.own_peak, pressure = max(result.own_peak, pressure), inf if pressure >= HALT else 0.0
            else:
                result.peak = max(result.peak, pressure)
            while halted < len(patiences) and pressure >= patiences[halted] * HALT:
                result.cut[halted] += self._calls_left[at]
                halted += 1
            if first_steps and halted == len(patiences) and at >= self._turn_starts[-1]:
                break
        return result


def _has_own_patience(step: Step, rules: Rules) -> bool:
    own = step.kind is Kind.TOOL and rules.tool(step.name).loops
    return isinstance(own, LoopSettings) and "patience" in keys_set(own)


def _calls_left(turn: Sequence[Step]) -> list[int]:
    """For each step, the calls that a halt there would cut."""
    lead = next((step.agent_name for step in turn if step.agent_name), "")
    later: Counter[str] = Counter()
    left = []
    for step in reversed(turn):
        left.append(sum(calls for agent, calls in later.items() if ends_work_of(step.agent_name, agent, lead)))
        later[step.agent_name] += step.kind <= Kind.TOOL and not step.refused
    return left[::-1]


class Example(Struct, gc=False):
    session: str
    workflow: str
    known: RunLabel
    calls: int
    prompt: int = 0  # a fingerprint of its first prompt
    peak: float = 0.0  # how near it came to a loop halt, which is 1
    turn_starts: list[int] = []  # indexes into its steps
    suspects: list[tuple[float, ...]] = []  # the features of the calls that the score decided on


def unmeasured(summary: Summary, labels: Labels) -> Example:
    known = labels.get(summary.session, RunLabel()).with_outcome(summary.outcome)
    return Example(summary.session, summary.workflow, known, summary.counts.model_calls + summary.counts.tool_calls)


def measured(reruns: Reruns, examples: Sequence[Example], policy: Policy, progress: Progress) -> list[Example]:
    found = reruns.each(_Measuring(policy), examples, progress("Measuring", len(examples)))
    return [each for each in found if each.turn_starts]


@dataclass
class _Measuring:
    policy: Policy

    @cached_property
    def _compiled(self) -> CompiledPolicy:
        return CompiledPolicy(self.policy)

    def __call__(self, example: Example, steps: list[Step], encoder: Encoder | None) -> Example:
        rules = self._compiled.rules_for(example.workflow)
        seen = list(observations(steps, rules, encoder, explain=example.known.truth in (Truth.HEALTHY, Truth.STUCK)))
        return structs.replace(
            example,
            prompt=next((step.prompt.gist for step in steps if step.prompt), 0),
            peak=max((pressure_of(each, rules) for each in seen if each.findings), default=0.0),
            turn_starts=[at for at, each in enumerate(seen) if each.new_turn or not at],
            suspects=_suspects(seen, example.known, rules.loops),
        )


def _suspects(seen: list[Observation], known: RunLabel, settings: LoopSettings) -> list[tuple[float, ...]]:
    """A label does not say where a loop began, so a stuck run gives the calls that led to its first or highest peak."""
    calls = [each.notes for each in seen if each.notes and each.notes.get("suspect")]
    if known.truth is Truth.STUCK and calls:
        peak = max(range(len(calls)), key=lambda at: min(calls[at]["drift"], settings.stale_steps))
        calls = [each for each in calls[: peak + _OF_A_LOOP // 2][-_OF_A_LOOP:] if each["drift"]]
    return [tuple(each["features"].values()) for each in calls[:: len(calls) // _OF_HEALTHY_WORK + 1]]
