"""Measures how near each session comes to a loop halt. That is its pressure, and a pressure of 1 halts.

`patience` only divides pressure, so one pass over a session answers for every patience.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from tripcoil.detectors.command_builder import CommandBuilder
from tripcoil.detectors.loops.ladder import HALT
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.watch import Encoder, LoopState, Observation, observe
from tripcoil.detectors.policy import Rules
from tripcoil.detectors.session.judge import can_loop
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Summary
from tripcoil.streams.replay import Replay
from tripcoil.tuning import Advance
from tripcoil.tuning.labels import Labels, RunLabel, Truth
from tripcoil.tuning.runs import ends_work_of

NEAR = 0.75  # of the way to a halt, where by default a nudge comes
_OF_A_LOOP, _OF_HEALTHY_WORK = 8, 60  # calls that the weights are refitted on
_SKIPPED = Observation(progress=False)


class VariantResult(Struct, gc=False):
    """What one variant does to one session."""

    peak: float  # its greatest pressure, at a patience of 1
    cut: list[int]  # at each patience: the calls that came after a halt in their turn
    steps_that_matter: int  # up to the last that came near a halt at any patience


def rules_under(rules: Rules, settings: LoopSettings) -> Rules:
    """A workflow's rules with these loop settings, at a patience of 1."""
    tried = Rules(rules.policy, *rules.sections)
    tried.loops = structs.replace(settings, patience=1.0)
    return tried


def observations(steps: Sequence[Step], rules: Rules, encoder: Encoder | None) -> Iterator[Observation]:
    state = LoopState()
    for step in steps:
        yield (
            observe(state, step, CommandBuilder(step, rules, []), encoder, explain=True) if can_loop(step) else _SKIPPED
        )


def pressure_of(seen: Observation, rules: Rules) -> float:
    findings = seen.notes and seen.notes.get("findings")
    if not findings:
        return 0.0
    return max((each["pressure"] for rule, each in findings.items() if rules.mode_of(rule) == "enforce"), default=0.0)


class SessionRerun:
    """One session's steps, ready to be judged under many settings. `patiences` are in rising order."""

    def __init__(
        self, steps: Sequence[Step], turn_starts: Sequence[int], patiences: Sequence[float], encoder: Encoder | None
    ) -> None:
        self._steps, self._last_turn = steps, turn_starts[-1]
        self._patiences, self._encoder = patiences, encoder
        turns = zip(turn_starts, [*turn_starts[1:], len(steps)], strict=True)
        self._calls_left = [left for start, end in turns for left in _calls_left(steps[start:end])]

    def judge(self, rules: Rules, first_steps: int | None = None) -> VariantResult:
        """With `first_steps` it reads only those, and ends early once nothing more can be cut."""
        patiences, result = self._patiences, VariantResult(0.0, [0] * len(self._patiences), 0)
        halted = 0  # how many of the patiences have halted this turn
        for at, seen in enumerate(observations(self._steps[:first_steps], rules, self._encoder)):
            if seen.new_turn:
                halted = 0
            if not (pressure := pressure_of(seen, rules)):
                continue
            result.peak = max(result.peak, pressure)
            if pressure >= patiences[0] * NEAR:
                result.steps_that_matter = at + 1
            while halted < len(patiences) and pressure >= patiences[halted] * HALT:
                result.cut[halted] += self._calls_left[at]
                halted += 1
            if first_steps and halted == len(patiences) and at >= self._last_turn:
                break
        return result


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
    prompt: int  # a fingerprint of its first prompt, or 0
    calls: int
    peak: float  # how near it came to a loop halt, which is 1
    turn_starts: list[int]  # indexes into `judged_steps`
    suspects: list[tuple[float, ...]]  # the features of the calls that the score decided on


def judged_steps(replay: Replay, session: str) -> list[Step]:
    return [step for step in replay.history.steps(session) if not step.usage_only]


def examples_of(
    replay: Replay, summaries: Sequence[Summary], labels: Labels, settings: LoopSettings, advance: Advance
) -> list[Example]:
    examples, by_rules = [], {}
    for summary in summaries:
        own = replay.compiled.rules_for(summary.workflow)
        if own not in by_rules:
            by_rules[own] = rules_under(own, settings)
        if steps := judged_steps(replay, summary.session):
            seen = list(observations(steps, by_rules[own], replay.encoder))
            known = labels.get(summary.session, RunLabel()).with_outcome(summary.outcome)
            examples.append(_example(summary, known, steps, seen, own, settings))
        advance(1)
    return examples


def _example(
    summary: Summary, known: RunLabel, steps: list[Step], seen: list[Observation], rules: Rules, settings: LoopSettings
) -> Example:
    turn_starts = [at for at, each in enumerate(seen) if each.new_turn or not at]
    return Example(
        summary.session,
        summary.workflow,
        known,
        next((step.prompt.gist for step in steps if step.prompt), 0),
        summary.counts.model_calls + summary.counts.tool_calls,
        max(pressure_of(each, rules) for each in seen) / settings.patience,
        turn_starts,
        _suspects(seen, known, settings),
    )


def _suspects(seen: list[Observation], known: RunLabel, settings: LoopSettings) -> list[tuple[float, ...]]:
    """A label does not say where a loop began, so a stuck run gives the calls that led to its first or highest peak."""
    calls = [each.notes for each in seen if each.notes and each.notes.get("suspect")]
    if known.truth is Truth.STUCK and calls:
        peak = max(range(len(calls)), key=lambda at: min(calls[at]["drift"], settings.stale_steps))
        calls = [each for each in calls[: peak + _OF_A_LOOP // 2][-_OF_A_LOOP:] if each["drift"]]
    return [tuple(each["features"].values()) for each in calls[:: len(calls) // _OF_HEALTHY_WORK + 1]]
