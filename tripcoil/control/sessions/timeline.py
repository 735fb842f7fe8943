"""A stretch of a session's steps, each marked with the earlier step that it repeats."""

from collections.abc import Hashable
from typing import Literal

from msgspec import Struct

from tripcoil.detectors.content import Bulk, Tone
from tripcoil.detectors.step import Kind, Step

LOOK_BACK = 200  # steps before the stretch in which a repeat's original may lie


class Moment(Struct, omit_defaults=True, gc=False):
    number: int  # from 1
    kind: Literal["model", "tool", "user", "end"]
    name: str
    start: float
    seconds: float
    agent: str = ""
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
    estimated: bool = False  # the cost is an estimate
    repeats: int = 0  # the number of the first step that gave this same answer
    same_call: bool = False  # that step was the same call, too


def moments(steps: dict[int, Step], start: int) -> list[Moment]:
    """Those from `start` on. A repeat is a fact about fingerprints, not a verdict: a healthy poll repeats too."""
    first_of: dict[Hashable, int] = {}
    shown = []
    for index, step in sorted(steps.items()):
        if step.kind > Kind.END or (step.kind is Kind.END and step.parent_id):
            continue
        moment = _moment(index + 1, step)
        for same_call, key in _fingerprints(step):
            original = first_of.setdefault(key, moment.number)
            if original != moment.number and not moment.repeats:
                moment.repeats, moment.same_call = original, same_call
        if index >= start:
            shown.append(moment)
    return shown


def _fingerprints(step: Step) -> list[tuple[bool, Hashable]]:
    """What an earlier step must share for this one to repeat it, each with whether that includes the call.

    A step whose content was not recorded repeats nothing.
    """
    tool = step.tool
    if step.refused or step.supplement:
        return []
    if tool is None:
        return [(False, step.said.gist)] if step.said and step.said.gist and not step.asked else []
    if tool.bulk is Bulk.UNKNOWN:
        return []
    keys: list[tuple[bool, Hashable]] = [(True, (tool.call, tool.outcome))] if tool.call else []
    # Different writes are all answered "ok", and that repeats nothing.
    if tool.bulk >= Bulk.SHORT or tool.tone in (Tone.FAILURE, Tone.EMPTY):
        keys.append((False, (step.name, tool.fact)))
    return keys


_KINDS: dict[Kind, Literal["model", "tool", "user", "end"]] = {
    Kind.MODEL: "model",
    Kind.TOOL: "tool",
    Kind.USER: "user",
    Kind.END: "end",
}


def _moment(number: int, step: Step) -> Moment:
    moment = Moment(
        number,
        _KINDS[step.kind],
        step.name,
        step.start,
        round(step.end - step.start, 3),
        step.agent_name,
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
        moment.call, moment.arguments, moment.result = tool.call, tool.arguments_excerpt, tool.result_excerpt
        moment.error = tool.error_class or moment.error
    return moment
