"""Follows agent instances. A parent's span ends last, so who started whom is inferred from who asked for an agent."""

import re
from functools import lru_cache

from tripcoil.detectors.content import hands_off
from tripcoil.detectors.kinds import HANDOFF, TOOL
from tripcoil.detectors.loops.requests import add_requests, number_of, owner_of
from tripcoil.detectors.loops.sketches import members, overlap
from tripcoil.detectors.loops.state import (
    BRIEF_SKETCH,
    LONGEST_NAME,
    MAX_AGENTS,
    MEMORY,
    Agent,
    LoopState,
    Request,
    remember,
)
from tripcoil.detectors.step import Step

_FULL_MEMORIES = 2  # agents; with more, the quiet ones remember less
_MAX_AWAITED = 32
_MAX_DELEGATING = 8
_ROUNDING = 0.001  # seconds
_REWORDED_FROM = 3  # new words; fewer name a narrower subject
_SAME_BRIEF = 0.5
_SAME_IN_A_CHAIN = 0.35  # less, since healthy chains are short and healthy trees are wide
_STARTS_AGENTS = re.compile(r"agent|delegat|spawn|dispatch|subtask|^task$", re.IGNORECASE)


def agent_of(state: LoopState, step: Step) -> Agent:
    key = step.agent if step.trace_id else key_of(state, step)
    agent = state.agents.get(key)
    if agent is None:
        # A span around one round of a loop looks like a new agent, unless it is exported with its children.
        owner = owner_of(state, step)
        if owner is None:
            agent = state.agents[key] = _newcomer(state, step)
        elif step.kind is TOOL:
            key, agent = owner, state.agents[owner]
        else:
            agent = state.agents[key] = state.agents.pop(owner)
    state.unanswered = False
    if step.depth > agent.depth:
        agent.depth = step.depth
    if step.trace_id:
        agent.traced = True
    if key != state.current:
        state.current = key
        _make_room(state)
    return agent


def key_of(state: LoopState, step: Step) -> str:
    """A step that was reported, with no span, knows at most its agent's name."""
    if step.trace_id or step.agent in state.agents or step.agent not in ("", step.agent_name):
        return step.agent
    named = [key for key, each in state.agents.items() if each.traced and step.agent_name in ("", each.name)]
    return max(named, key=lambda key: state.agents[key].latest, default=step.agent)


def follow_request(state: LoopState, agent: Agent, step: Step) -> str | None:
    """Notes what a model call asked for. Returns the first of those tools that starts a sub-agent."""
    agent.answered, agent.awaiting, delegation = step.asked == (), [], None
    if not state.spoke:  # what tool calls alone suggested was a guess
        state.delegating = []
    for tool in add_requests(state, agent, step)[:_MAX_AWAITED]:
        agent.awaiting.append(name := tool[:LONGEST_NAME])
        if name in state.delegating or _named_for_agents(name):
            agent.delegated += 1
            delegation = delegation or name
    if agent.awaiting and hands_off(agent.awaiting[-1]):  # the next agent's steps may overtake the call
        agent.ended = True
    return delegation


def follow_call(state: LoopState, agent: Agent, step: Step, request: Request | None) -> str | None:
    """Notes that a tool returned. Returns its name, if it is one that starts a sub-agent."""
    name, content = step.name[:LONGEST_NAME], step.tool
    # A generic tool, such as `dispatch`, names in its arguments the tool that does the work.
    generic = content is not None and state.fan_out == 1 and content.tool != number_of(step.name)
    delegates = name in state.delegating or (_named_for_agents(name) and not generic)
    foretold = bool(request and request.tool)
    if request is None or request.end >= agent.spoke:  # else a later model call overtook it
        agent.answered, agent.ended = False, content is not None and content.intent is HANDOFF
        if name in agent.awaiting:
            agent.awaiting.remove(name)
    agent.last_brief_tool = ""
    if content is not None and content.wordy and not step.failed:
        agent.last_brief_tool = name
        if delegates or not state.delegating:
            agent.handed = content.terms
    if not delegates:
        return None
    agent.delegated += not foretold
    state.passed_on += agent.depth > 0 and bool(agent.last_brief_tool) and same_brief(agent.handed, agent.brief)
    return name


def same_brief(one: bytes, other: bytes) -> bool:
    """Whether `one` says nothing that `other` did not, or says it in other words. A narrower brief does neither."""
    added = len(members(one) - members(other))
    return not 0 < added < _REWORDED_FROM and overlap(one, other) >= _SAME_BRIEF


@lru_cache(1024)
def _named_for_agents(tool: str) -> bool:
    return bool(_STARTS_AGENTS.search(tool)) and not hands_off(tool)


def _newcomer(state: LoopState, step: Step) -> Agent:
    last = state.agents[state.current]
    reported = step.trace_id and not last.traced and state.current in ("", step.agent_name)
    if state.unanswered or reported:  # neither a user step nor a report knows the instance
        last.name = step.agent_name
        return state.agents.pop(state.current)
    parent = _parent(state, step, last)
    if parent is None and step.agent_name != last.name:
        for key, earlier in state.agents.items():
            if earlier.ended and earlier.name == step.agent_name:  # the work has come back to it
                earlier.ended = False
                return state.agents.pop(key)
    agent = Agent(step.agent_name, state.fan_out)
    state.fan_out += 1
    if step.prompt is not None:
        agent.brief = step.prompt.words[:BRIEF_SKETCH]
        state.offered = remember(state.offered, step.prompt.words, MEMORY)
    if parent is None:
        agent.depth = last.depth
        return agent
    parent.delegated -= 1
    agent.depth = parent.depth + 1
    if step.prompt is None:
        agent.brief = parent.handed
        state.offered = remember(state.offered, agent.brief, MEMORY)
    narrower = members(parent.brief) < members(agent.brief) and not same_brief(agent.brief, parent.brief)
    if overlap(agent.brief, parent.brief) >= _SAME_IN_A_CHAIN:
        agent.chain = parent.chain + (not narrower)
    # A call that has returned was counted then.
    state.passed_on += parent.depth > 0 and bool(parent.awaiting) and same_brief(agent.brief, parent.brief)
    return agent


def _parent(state: LoopState, step: Step, last: Agent) -> Agent | None:
    """The first to have asked for an agent. If only one was at work, its call is learned to be such a request."""
    at_work = [each for each in state.agents.values() if not each.ended]
    for each in at_work:
        if each.delegated > 0:
            return each
    tools = last.awaiting or [last.last_brief_tool]
    began_earlier = step.start + _ROUNDING < (last.called if step.kind is TOOL else last.spoke)
    if last.ended or len(at_work) > last.depth + 1 or began_earlier or not tools[0]:
        return None
    tool = step.agent_name if step.agent_name in tools else tools[-1]
    if hands_off(tool):
        return None
    state.delegating = [*state.delegating[1 - _MAX_DELEGATING :], tool]
    last.delegated = max(tools.count(tool), sum(each.batch == last.batch for each in last.trail))
    return last


def _make_room(state: LoopState) -> None:
    """Shares a fixed amount of memory among the agents."""
    agents = state.agents
    if len(agents) > MAX_AGENTS:
        quiet = (key for key in agents if key != state.current)
        del agents[min(quiet, key=lambda key: (not agents[key].ended, agents[key].latest))]
    share = min(1.0, _FULL_MEMORIES / len(agents))
    if share < state.share:
        for each in agents.values():
            each.forget(share)
    state.share = share
