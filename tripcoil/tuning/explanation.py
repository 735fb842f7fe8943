"""One session, step by step: what was new in each step, and each detector's evidence as it built up."""

from itertools import islice
from typing import Any

from msgspec import Struct

from tripcoil.collector.time_slices import finish
from tripcoil.detectors.command import Command
from tripcoil.detectors.session.judge import Judgement
from tripcoil.detectors.step import Kind
from tripcoil.streams.fixes import Fix, find_fix
from tripcoil.streams.history import Summary
from tripcoil.streams.replay import Replay
from tripcoil.streams.store.history_reader import HistoryReader
from tripcoil.tuning import TuningError
from tripcoil.tuning.labels import Labels, RunLabel
from tripcoil.tuning.runs import daily_stops_of, ends_a_loop

_BROUGHT = {
    "learned": "something new",
    "changed": "a new change",
    "new_subject": "another subject",
    "unknown": "no content to judge by",
    "aside": "an aside",
    "recheck": "the same answer, after other work",
    "waited": "the same answer, after a wait",
    "repeated": "the same call and answer",
    "wall": "another call, the same dead end",
    "retold": "another call, nothing new",
    "said": "a new message",
    "idle": "a message with nothing new",
    "refused": "refused, so it never ran",
}


class ExplainedStep(Struct, omit_defaults=True):
    call: int  # model and tool calls so far
    kind: str
    name: str
    agent: str
    span_id: str
    start: float
    seconds: float
    tokens: int
    cost_usd: float
    new_turn: bool
    progress: bool
    failed: bool
    prompt: str = ""
    arguments: str = ""
    result: str = ""  # or what the model said
    brought: str = ""
    score: float = 0  # from 0 to 1, where no justification outranks it
    features: dict[str, float] = {}  # that it was computed from
    findings: dict[str, Any] = {}  # by rule: pressure, where 1 halts; reason; evidence
    commands: list[Command] = []
    fix: Fix | None = None  # at the first loop halt


def find_session(replay: Replay, start_of_id: str) -> Summary:
    if summary := replay.history.summary(start_of_id):
        return summary
    found = list(islice((each for each in replay.history.summaries() if each.session.startswith(start_of_id)), 4))
    if not found:
        raise TuningError(f"there is no session {start_of_id!r} in this history; `tripcoil replay --json` lists them")
    if len(found) > 1:
        raise TuningError(f"several sessions start with {start_of_id!r}: {', '.join(each.session for each in found)}")
    return found[0]


def explain(replay: Replay, summary: Summary, others: HistoryReader | None, labels: Labels) -> list[ExplainedStep]:
    """`others` holds the runs on which the effect of a fix is measured."""
    daily = daily_stops_of(replay, summary)
    of_services = [each for each in replay.history.commands(summary.session) if each.service]
    explained = []
    for at, (judgement, session) in enumerate(replay.retrace(summary.session, explain=True)):
        step, own = judgement.step, judgement.commands
        shared = [each for each in of_services if each.span_id == step.span_id and each not in own]
        commands = own + daily.get(at, []) + (shared if step.kind is Kind.TOOL else [])
        if commands or not (step.usage_only or step.kind is Kind.END):
            explained.append(_explained(judgement, session.counts.model_calls + session.counts.tool_calls, commands))
    if halted := next((step for step in explained if any(map(ends_a_loop, step.commands))), None):
        policy, label_of = replay.compiled.policy, lambda session: labels.get(session, RunLabel()).label
        halted.fix = finish(find_fix(replay.history, summary.session, policy, replay.encoder, others, label_of))
    return explained


def _explained(judgement: Judgement, call: int, commands: list[Command]) -> ExplainedStep:
    step, seen = judgement.step, judgement.observation
    notes = seen.notes or {}
    return ExplainedStep(
        call=call,
        kind=step.kind.name.lower(),
        name=step.name,
        agent=step.agent_name,
        span_id=step.span_id,
        start=step.start,
        seconds=round(step.end - step.start, 3),
        tokens=step.input_tokens + step.output_tokens,
        cost_usd=judgement.cost_usd,
        new_turn=seen.new_turn,
        progress=seen.progress,
        failed=step.failed,
        prompt=step.prompt.excerpt if step.prompt else "",
        arguments=step.tool.arguments_excerpt if step.tool else "",
        result=step.tool.result_excerpt if step.tool else step.said.excerpt if step.said else "",
        brought=_BROUGHT.get(notes.get("why", ""), ""),
        score=notes["score"] if notes.get("suspect") else 0,
        features=notes.get("features", {}),
        findings=notes.get("findings", {}),
        commands=commands,
    )
