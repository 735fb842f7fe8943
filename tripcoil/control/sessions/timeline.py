"""A session's steps as people read them: each with its own cost, and the earlier step that it repeats."""

from collections.abc import Hashable
from functools import cached_property

from msgspec import Struct

from tripcoil.collector.time_slices import yield_cpu
from tripcoil.detectors.bounded import put
from tripcoil.detectors.budgets.ledger import Ledger
from tripcoil.detectors.command import Command
from tripcoil.detectors.content import Bulk, Tone
from tripcoil.detectors.policy import CompiledPolicy
from tripcoil.detectors.step import Kind, Step
from tripcoil.streams.history import Summary
from tripcoil.streams.store.history_reader import HistoryReader

MAX_STEPS = 20_000  # that one request reads back
STEPS_AT_ONCE = 1000  # before other requests get their turn
MAX_TIMELINES = 3  # kept in memory
MAX_REPEATS_LISTED = 5
LEAST_REPEATS = 3


class StepRow(Struct, omit_defaults=True, gc=False):
    number: int  # from 1
    kind: str  # model, tool, user or end
    name: str
    start: float
    seconds: float
    agent: str = ""
    instance: str = ""  # tells agents of one name apart
    trace_id: str = ""
    span_id: str = ""
    call: str = ""  # equal for the same tool and arguments
    arguments: str = ""
    result: str = ""  # or what the model said
    prompt: str | None = None  # a person spoke
    asked: tuple[str, ...] = ()
    error: str = ""
    refused: bool = False
    tokens: int = 0
    cost_usd: float | None = None
    estimated: bool = False
    repeats: int = 0  # the number of the first step that gave this same answer
    same_call: bool = False  # that step was the same call, too


class Repetition(Struct):
    """An answer that came again and again. Its cost includes the model calls that asked for it."""

    first: StepRow
    last: int
    times: int
    cost_usd: float


class AgentTotals(Struct):
    """Of one agent instance."""

    last: Step
    calls: int = 0
    cost_usd: float = 0.0
    unpriced_calls: int = 0
    has_ended: bool = False


async def read_steps(
    history: HistoryReader, policy: CompiledPolicy, session: str, start: int, end: int
) -> dict[int, Step]:
    """Sets each step's cost to what it added to the session: a paid tool's price, and nothing if it was refused."""
    steps: dict[int, Step] = {}
    ledger = Ledger()
    for first in range(start, end, STEPS_AT_ONCE):
        if steps:
            await yield_cpu()
        for number, step in history.steps_between(session, first, min(first + STEPS_AT_ONCE, end)).items():
            if step.refused:
                step.input_tokens, step.output_tokens, step.cost_usd, step.estimated_calls = 0, 0, None, 0
            elif step.kind is Kind.TOOL:
                step.cost_usd = ledger.amounts(step, policy.rules_for(step.workflow).for_call(step)).cost_usd or None
            steps[number] = step
    return steps


async def latest_steps(
    history: HistoryReader, policy: CompiledPolicy, session: str, most: int, since: float
) -> dict[int, Step]:
    end, first = history.step_count(session), history.first_step_since(session, since)
    return {} if first is None else await read_steps(history, policy, session, max(first, end - most), end)


class Timeline:
    """Marks the steps that repeat an earlier one. That is no verdict: a healthy poll repeats too."""

    def __init__(self, steps: dict[int, Step]) -> None:
        self.steps = steps
        self._repeats: dict[int, tuple[int, bool]] = {}  # the original, and whether that was the same call
        first_of: dict[Hashable, int] = {}
        for index, step in steps.items():
            for same_call, key in _fingerprints(step):
                if (original := first_of.setdefault(key, index)) != index:
                    self._repeats.setdefault(index, (original, same_call))

    def rows(self, start: int, end: int) -> list[StepRow]:
        steps = ((index, self.steps.get(index)) for index in range(start, end))
        return [self._row(index) for index, step in steps if step and _is_shown(step)]

    @cached_property
    def agents(self) -> list[AgentTotals]:
        found: dict[str, AgentTotals] = {}
        for step in self.steps.values():
            if step.kind <= Kind.TOOL:
                totals = found.get(step.agent) or found.setdefault(step.agent, AgentTotals(step))
                totals.last = step
                totals.calls += not (step.refused or step.usage_only)
                totals.cost_usd += step.cost_usd or 0.0
                totals.unpriced_calls += 0 if step.refused else step.unpriced_calls
        ended = {step.agent: step.end for step in self.steps.values() if step.kind is Kind.END}
        for agent, totals in found.items():
            totals.has_ended = ended.get(agent, 0.0) >= totals.last.end
        return list(found.values())

    @cached_property
    def repetitions(self) -> list[Repetition]:
        """The most frequent."""
        found: dict[int, list[tuple[int, float]]] = {original: [] for original, _ in self._repeats.values()}
        asking: dict[str, float] = {}  # by agent, what its model calls have cost since its last tool call or answer
        for index, step in self.steps.items():
            asking[step.agent] = asking.get(step.agent, 0.0) + (step.cost_usd or 0.0)
            original, _ = self._repeats.get(index, (index, False))
            if original in found:
                found[original].append((index, asking.pop(step.agent)))
            elif step.kind is not Kind.MODEL or step.asked == ():
                del asking[step.agent]
        frequent = sorted(found.items(), key=lambda each: -len(each[1]))[:MAX_REPEATS_LISTED]
        return [
            Repetition(self._row(first), calls[-1][0] + 1, len(calls), sum(cost for _, cost in calls))
            for first, calls in frequent
            if len(calls) >= LEAST_REPEATS
        ]

    def _row(self, index: int) -> StepRow:
        row = _row(index + 1, self.steps[index])
        if index in self._repeats:
            original, row.same_call = self._repeats[index]
            row.repeats = original + 1
        return row


class Timelines:
    """The latest long ones, since an open page asks again every few seconds. A stored step never changes."""

    def __init__(self) -> None:
        self._kept: dict[tuple[object, int, int], Timeline] = {}

    async def of(self, history: HistoryReader, policy: CompiledPolicy, summary: Summary, end: int) -> Timeline:
        """Of the steps before `end`, as many as one request reads."""
        start, source = max(end - MAX_STEPS, 0), (summary.session, summary.opened, policy.fleet_rules)
        if timeline := self._kept.get((source, start, end)):
            return timeline
        steps: dict[int, Step] = {}
        if shorter := next((key for key in self._kept if key[0] == source and key[1] <= start < key[2] < end), None):
            steps = {number: step for number, step in self._kept[shorter].steps.items() if number >= start}
        timeline = Timeline(steps | await read_steps(history, policy, summary.session, start + len(steps), end))
        if len(timeline.steps) == end - start > STEPS_AT_ONCE:  # with none missing, which might still come
            put(self._kept, (source, start, end), timeline, MAX_TIMELINES)
        return timeline


def triggering_steps(commands: list[Command], steps: dict[int, Step]) -> dict[str, int]:
    """By command, the step's number from 1. Several steps can come from one span, so more than its id is compared."""
    wanted = {command.span_id for command in commands if command.span_id and not command.releases}
    by_span: dict[str | None, list[tuple[int, Step]]] = {}
    for index, step in steps.items() if wanted else ():
        if step.span_id in wanted and _is_shown(step):
            by_span.setdefault(step.span_id, []).append((index + 1, step))

    def likeness(command: Command, step: Step) -> tuple[bool, bool]:
        return step.call_id == (command.call_id or ""), step.name == command.tool

    return {
        command.id: max(by_span[command.span_id], key=lambda found: likeness(command, found[1]))[0]
        for command in commands
        if command.span_id in by_span and not command.releases
    }


def _is_shown(step: Step) -> bool:
    return step.kind < Kind.END or (step.kind is Kind.END and not step.parent_id)


def _fingerprints(step: Step) -> list[tuple[bool, Hashable]]:
    """What an earlier step must share for this one to repeat it, each with whether that includes the call.

    A step whose content was not recorded repeats nothing.
    """
    tool = step.tool
    if step.refused or step.usage_only:
        return []
    if tool is None:
        return [(False, step.said.gist)] if step.said and step.said.gist and not step.asked else []
    if tool.bulk is Bulk.UNKNOWN:
        return []
    keys: list[tuple[bool, Hashable]] = [(True, (tool.call, tool.outcome))] if tool.call else []
    # Different writes may all be answered "ok", so a tiny successful result does not count as a repeat.
    if tool.bulk >= Bulk.SHORT or tool.tone in (Tone.FAILURE, Tone.EMPTY):
        keys.append((False, (step.name, tool.outcome)))
    return keys


def _row(number: int, step: Step) -> StepRow:
    row = StepRow(
        number,
        step.kind.name.lower(),
        step.name,
        step.start,
        round(step.end - step.start, 3),
        step.agent_name,
        step.agent,
        step.trace_id,
        step.span_id,
        result=step.said.excerpt if step.said else step.outcome,
        prompt=step.prompt.excerpt if step.prompt else None,
        asked=step.asked or (),
        error="other" if step.failed else "",
        refused=step.refused,
        tokens=step.input_tokens + step.output_tokens,
        cost_usd=step.cost_usd,
        estimated=step.estimated_calls > 0,
    )
    if tool := step.tool:
        row.call, row.arguments, row.result = tool.call, tool.arguments_excerpt, tool.result_excerpt
        row.error = tool.error_class or row.error
    return row
