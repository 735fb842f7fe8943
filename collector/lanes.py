"""Keeps one id for an agent whose every round of work lies under a fresh wrapper span.

A wrapper names its agent only when it ends, after the steps in it. Until then its steps join the agent that most
recently finished a round, which the wrapper's end confirms or corrects.
"""

from msgspec import Struct

from tripcoil.collector import ties
from tripcoil.collector.dialects.base import END, TOOL
from tripcoil.detectors.step import Step

MAX_LANES = 64
_CLOCK_SLACK = 0.005  # JavaScript rounds start times to milliseconds


class Lane(Struct, array_like=True, gc=False):
    id: str
    name: str = ""
    owner: str = ""  # the agent's span, once known
    wrapper: str = ""  # the round that is open
    idle_since: float = 0.0  # when its last round ended; 0 if none has, or if the agent itself has
    session: str = ""


def lane_of(lanes: list[Lane], step: Step) -> Lane:
    """The lane of the step's agent, which is added to `lanes` if it is new."""
    if step.ties & ties.CLOSES:
        return _close(lanes, step)
    lane = _guessed(lanes, step) if step.ties & ties.WRAPPED else _owned(lanes, step)
    if step.kind is END:
        lane.idle_since = 0.0
    return lane


def _guessed(lanes: list[Lane], step: Step) -> Lane:
    for lane in lanes:
        if step.agent in (lane.wrapper, lane.owner):
            return lane
    idle = [
        lane
        for lane in lanes
        if not lane.wrapper and 0 < lane.idle_since <= step.start + _CLOCK_SLACK and step.agent_name in ("", lane.name)
    ]
    if not idle or step.prompt:  # a prompt starts an agent
        return _add(lanes, Lane(step.agent, step.agent_name, wrapper=step.agent))
    lane = max(idle, key=lambda lane: lane.idle_since)
    lane.wrapper = step.agent
    return lane


def _owned(lanes: list[Lane], step: Step) -> Lane:
    for lane in lanes:
        if lane.owner == step.agent:
            lane.name = lane.name or step.agent_name
            return lane
    around = (step.agent,) if step.kind is END else (step.agent, step.parent_id, step.span_id)
    unowned = [lane for lane in lanes if not lane.owner]
    found = [lane for lane in unowned if lane.wrapper in around]
    if not found and step.kind is TOOL and step.agent_name:  # a tool beside the wrapper, not under it
        found = [lane for lane in unowned if lane.name == step.agent_name]
    lane = found[0] if found else _add(lanes, Lane(step.agent, step.agent_name))
    lane.owner = step.agent
    return lane


def _close(lanes: list[Lane], step: Step) -> Lane:
    lane = _owned(lanes, step)
    guess = next((each for each in lanes if each.wrapper == step.span_id), lane)
    if guess is not lane:  # two siblings took each other's lane, or this one a new lane
        guess.wrapper = lane.wrapper
    lane.wrapper, lane.idle_since = "", max(lane.idle_since, step.end)
    return lane


def _add(lanes: list[Lane], lane: Lane) -> Lane:
    if len(lanes) >= MAX_LANES:
        lanes.remove(min(lanes, key=lambda each: bool(each.idle_since)))
    lanes.append(lane)
    return lane
