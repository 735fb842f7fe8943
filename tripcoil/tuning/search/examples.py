"""What tuning needs of each session, from one pass under the settings in force."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from tripcoil.detectors.loops.fitting import calls_of
from tripcoil.detectors.loops.settings import LoopSettings
from tripcoil.detectors.loops.watch import Observation
from tripcoil.detectors.policy import Rules
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Summary
from tripcoil.streams.replay import Replay
from tripcoil.tuning.labels import Known, Labels
from tripcoil.tuning.progress import Advance
from tripcoil.tuning.search.pressure import observations, pressure_of, rules_under

_DRIFTS = 0.3  # of the way to a halt; a turn that stays below this tells nothing about the weights


class Example(Struct, gc=False):
    session: str
    workflow: str
    known: Known
    prompt: int  # a fingerprint of its first prompt, or 0
    calls: int
    peak: float  # how near it came to a loop halt, which is 1
    turn_starts: list[int]  # indexes into `judged_steps`
    drifts: list[list[str]]  # the cases of each agent's turn that drifted, the furthest first


def judged_steps(replay: Replay, session: str) -> list[Step]:
    return [step for step in replay.archive.steps(session) if not step.supplement]


def examples_of(
    replay: Replay, summaries: Sequence[Summary], labels: Labels, settings: LoopSettings, advance: Advance
) -> list[Example]:
    examples, by_rules = [], {}
    for summary in summaries:
        own = replay.book.rules_for(summary.workflow)
        if own not in by_rules:
            by_rules[own] = rules_under(own, settings)
        if steps := judged_steps(replay, summary.session):
            seen = list(observations(steps, by_rules[own], replay.encoder))
            known = labels.get(summary.session, Known()).with_outcome(summary.outcome)
            examples.append(_example(summary, known, steps, seen, own, settings))
        advance(1)
    return examples


def _example(
    summary: Summary, known: Known, steps: list[Step], seen: list[Observation], rules: Rules, settings: LoopSettings
) -> Example:
    turn_starts, notes = [0], defaultdict(list)
    for at, (step, each) in enumerate(zip(steps, seen, strict=True)):
        if each.new_turn and at:
            turn_starts.append(at)
        if step.kind is Kind.TOOL and each.notes and "drift" in each.notes:
            notes[len(turn_starts), step.agent].append(each.notes)
    furthest = sorted(((max(each["drift"] for each in turn), calls_of(turn)) for turn in notes.values()), reverse=True)
    return Example(
        summary.session,
        summary.workflow,
        known,
        next((step.prompt.gist for step in steps if step.prompt), 0),
        summary.counts.model_calls + summary.counts.tool_calls,
        max(pressure_of(each, rules) for each in seen) / settings.patience,
        turn_starts,
        [cases for drift, cases in furthest if drift >= _DRIFTS * settings.stale_steps * settings.patience],
    )
