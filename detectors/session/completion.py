"""Completes a tool call whose report lacks its arguments or its result, from a later report of the same call.

Some frameworks export tool spans with no content, and scrubbers replace some. The next model call's messages have that
content, so the span waits for them. OpenLIT has a call's arguments only in one model span and its result only in the
next, so each of those is half of a step.
"""

from math import inf

from msgspec import Struct, structs

from tripcoil.detectors.content import ToolContent
from tripcoil.detectors.deduplication import MCP, REBUILT
from tripcoil.detectors.kinds import END, MODEL, TOOL
from tripcoil.detectors.session.clocks import EXPORT_DELAY
from tripcoil.detectors.step import Step

LONGEST_WAIT = 30.0  # seconds for the next model call to end and be exported
MAX_WAITING = 64  # steps
_CLOCK_SLACK = 0.005  # JavaScript rounds times to milliseconds


class IncompleteCalls(Struct, array_like=True, gc=False):
    waiting: list[Step] = []
    has_messages: bool = False  # the session's model calls come with their messages
    is_stray: bool = False  # the session is only the trace of one MCP request, which nothing ties to its agent

    def take(self, step: Step) -> list[Step]:
        """The steps to count now, in order."""
        if step.kind is MODEL and step.asked and (step.prompt or step.answers):
            self.has_messages = True
        if not (self.waiting or step.incomplete):
            return [step]
        if step.incomplete and step.source.startswith(MCP) and step.session == step.trace_id:
            self.is_stray = self.is_stray or not (step.parent_id or self.has_messages)
            if self.is_stray:
                self.waiting.clear()
                return []
        if step.kind is not TOOL:
            return [*self._remove([each for each in self.waiting if _waits_in_vain(each, step)]), step]
        for completes in (_is_other_half, _is_its_span):
            if other := next((each for each in self.waiting if completes(each, step)), None):
                self.waiting.remove(other)
                step = _joined(other, step)
        if not (step.incomplete and (self.has_messages or _is_half(step) or step.source.startswith(MCP))):
            return [structs.replace(step, incomplete=False)]
        self.waiting.append(step)
        return self._remove(self.waiting[:-MAX_WAITING])

    def due(self) -> float:
        return min(map(_deadline, self.waiting), default=inf)

    def overdue(self, now: float) -> list[Step]:
        return self._remove([each for each in self.waiting if _deadline(each) <= now and not _is_half(each)])

    def _remove(self, steps: list[Step]) -> list[Step]:
        """A half is dropped: the tool may never have run."""
        for step in steps:
            self.waiting.remove(step)
        return [structs.replace(step, incomplete=False) for step in steps if not _is_half(step)]


def _is_half(step: Step) -> bool:
    return step.incomplete and step.source == REBUILT


def _deadline(step: Step) -> float:
    if _is_half(step):
        return inf
    return step.received + (EXPORT_DELAY + 1.0 if step.source.startswith(MCP) else LONGEST_WAIT)


def _waits_in_vain(call: Step, step: Step) -> bool:
    """What a model call's messages show is sent before that call, so nothing more is coming."""
    if _is_half(call):
        return False
    is_its_agent = step.agent == call.agent or call.source.startswith(MCP)
    if step.kind is END:
        return call.trace_id == step.trace_id and (is_its_agent or not step.parent_id)
    return step.kind is MODEL and not step.nested and is_its_agent and step.start + _CLOCK_SLACK >= call.end


def _is_other_half(held: Step, step: Step) -> bool:
    if not (_is_half(held) and step.source == REBUILT and held.call_id == step.call_id):
        return False
    return not step.incomplete or bool(held.name) != bool(step.name)


def _is_its_span(held: Step, step: Step) -> bool:
    """An MCP span only waits, so that a fuller report comes first and it is dropped as a duplicate."""
    if step.source != REBUILT or step.incomplete or held.source.startswith((MCP, REBUILT)):
        return False
    return held.call_id == step.call_id if held.call_id and step.call_id else held.name == step.name


def _joined(held: Step, step: Step) -> Step:
    if not _is_half(held):
        failed = (held.failed or step.failed) and not step.refused
        content = step.tool if step.tool and step.tool.call else held.tool
        return structs.replace(
            held, tool=content, failed=failed, refused=step.refused, paused=step.paused, incomplete=False
        )
    if not step.incomplete:
        return step
    asked, answered = (held, step) if held.name else (step, held)
    assert asked.tool
    assert answered.tool
    fields = zip(*map(structs.astuple, (asked.tool, answered.tool, ToolContent())), strict=True)
    content = ToolContent(*(ours if ours != unknown else theirs for ours, theirs, unknown in fields))
    return structs.replace(answered, name=asked.name, tool=content, incomplete=False)
