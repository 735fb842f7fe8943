"""Keeps one id for an agent whose framework puts each round of its loop under a new wrapper span.

A wrapper names its agent only when it ends, after the steps in it. Until then those steps are given to the agent that
most recently finished a round. The wrapper's end confirms or corrects that guess.
"""

from msgspec import Struct

from tripcoil.collector.dialects.base import END, TOOL
from tripcoil.detectors.step import LinkFlags, Step

MAX_INSTANCES = 64
_CLOCK_SLACK = 0.005  # JavaScript rounds start times to milliseconds


class AgentInstance(Struct, array_like=True, gc=False):
    id: str
    name: str = ""
    span_id: str = ""  # the agent's span, once known
    wrapper: str = ""  # the span of its current round
    idle_since: float = 0.0  # when its last round ended; 0 if none has, or if the agent itself has
    session: str = ""


def instance_of(instances: list[AgentInstance], step: Step) -> AgentInstance:
    """The instance of the step's agent, which is added to `instances` if it is new."""
    if step.link_flags & LinkFlags.ENDS_WRAPPER:
        return _end_wrapper(instances, step)
    instance = (
        _by_wrapper(instances, step) if step.link_flags & LinkFlags.IN_WRAPPER else _by_agent_span(instances, step)
    )
    if step.kind is END:
        instance.idle_since = 0.0
    return instance


def _by_wrapper(instances: list[AgentInstance], step: Step) -> AgentInstance:
    for instance in instances:
        if step.agent in (instance.wrapper, instance.span_id):
            return instance
    idle = [
        instance
        for instance in instances
        if not instance.wrapper
        and 0 < instance.idle_since <= step.start + _CLOCK_SLACK
        and step.agent_name in ("", instance.name)
    ]
    if not idle or step.prompt:  # a prompt starts an agent
        return _add(instances, AgentInstance(step.agent, step.agent_name, wrapper=step.agent))
    instance = max(idle, key=lambda instance: instance.idle_since)
    instance.wrapper = step.agent
    return instance


def _by_agent_span(instances: list[AgentInstance], step: Step) -> AgentInstance:
    for instance in instances:
        if instance.span_id == step.agent:
            instance.name = instance.name or step.agent_name
            return instance
    around = (step.agent,) if step.kind is END else (step.agent, step.parent_id, step.span_id)
    unconfirmed = [instance for instance in instances if not instance.span_id]
    found = [instance for instance in unconfirmed if instance.wrapper in around]
    if not found and step.kind is TOOL and step.agent_name:  # a tool beside the wrapper, not under it
        found = [instance for instance in unconfirmed if instance.name == step.agent_name]
    instance = found[0] if found else _add(instances, AgentInstance(step.agent, step.agent_name))
    instance.span_id = step.agent
    return instance


def _end_wrapper(instances: list[AgentInstance], step: Step) -> AgentInstance:
    instance = _by_agent_span(instances, step)
    guess = next((each for each in instances if each.wrapper == step.span_id), instance)
    if guess is not instance:  # the guess was wrong: two siblings were swapped, or one was taken for a new agent
        guess.wrapper = instance.wrapper
    instance.wrapper, instance.idle_since = "", max(instance.idle_since, step.end)
    return instance


def _add(instances: list[AgentInstance], instance: AgentInstance) -> AgentInstance:
    if len(instances) >= MAX_INSTANCES:
        instances.remove(min(instances, key=lambda each: bool(each.idle_since)))
    instances.append(instance)
    return instance
