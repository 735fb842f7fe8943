"""Pairs each tool call with the model call that asked for it.

The two may be timed by different hosts, and either may arrive first. So they are paired by call id, or by name and
order, and a wait is measured from one tool call to the next, less the time that the model took in between.
"""

from zlib import crc32

from tripcoil.detectors.content.hints import form_of
from tripcoil.detectors.deduplication import REBUILT
from tripcoil.detectors.kinds import TOOL, WRITES
from tripcoil.detectors.loops.state import MAX_REQUESTS, Agent, LoopState, Request, remember
from tripcoil.detectors.step import Step

EARLIER_TURN = -2  # in place of a request's batch
_LONGEST_DELAY = 30.0  # seconds, after which a tool's span is taken for lost
_ANY_TOOL = 0  # in place of its tool, for model calls that are not known to have asked for one


def number_of(text: str) -> int:
    """A call id or a tool's name, as it is kept. 0 for none."""
    return crc32(text.encode(errors="replace"))


def add_requests(state: LoopState, agent: Agent, step: Step) -> list[str]:
    """Notes a model call. Returns the tools that it asked for, without those whose calls overtook it."""
    batch, requests = _next_batch(agent), agent.requests
    took, idle, shared = step.end - step.start, max(step.start - state.spoke, 0.0), state.spoke > agent.spoke
    if requests and requests[-1].tool == _ANY_TOOL:
        earlier = requests.pop()
        took, idle, shared = took + earlier.took, idle + earlier.idle, shared or earlier.shared
    if not step.asked:
        requests.append(Request(_ANY_TOOL, 0, batch, step.end, took, idle, shared))
    awaited = []
    for at, tool in enumerate(step.asked or ()):
        call_id = step.asked_ids[at] if at < len(step.asked_ids) else 0
        if _has_returned(agent, call_id):
            agent.quickest = min(agent.quickest or took, took)
        else:
            awaited.append(tool)
            writes = call_id != 0 and form_of(tool, ()).intent in WRITES
            requests.append(Request(number_of(tool), call_id, batch, step.end, took, idle, shared, writes))
    del requests[:-MAX_REQUESTS]
    return awaited


def pair_call(state: LoopState, agent: Agent, step: Step) -> Request | None:
    """Notes a tool call: which batch it is of, and how long the agent waited before it. Returns its request."""
    call_id, clock = number_of(step.call_id), step.host * 2 + (step.source == REBUILT)
    request = _take_request(agent, step, call_id) if agent.requests else None
    gap = step.start - agent.called if agent.called else 0.0
    same_clock = clock == agent.clock
    if request and request.tool != _ANY_TOOL:
        agent.batch = request.batch
        agent.quickest = min(agent.quickest or request.took, request.took)
        lead = step.start - request.end
        state.skew = min(lead, state.skew) if state.skew and same_clock else lead
    elif request is None and same_clock and _follows_at_once(agent, step):
        agent.batch = agent.called_in
    else:
        _next_batch(agent)
    if agent.batch == agent.called_in:
        agent.paused = gap if same_clock else 0.0
    elif request is None:  # its model call may be on its way
        agent.paused = gap - agent.quickest
    elif not same_clock:
        agent.paused = request.idle - (agent.called - agent.called_from) if agent.called else 0.0
    elif request.shared:  # it may only have been waiting for other agents
        agent.paused = min(gap - request.took, request.idle + max(step.start - request.end - min(state.skew, 0.0), 0.0))
    else:
        agent.paused = gap - request.took
    if step.end >= agent.called or not same_clock or agent.batch > agent.called_in:
        agent.called_from, agent.called, agent.clock = step.start, step.end, clock
    agent.called_in = agent.batch
    if call_id:
        agent.returned = remember(agent.returned, call_id.to_bytes(4), int(MAX_REQUESTS * state.share) * 4)
    return request


def owner_of(state: LoopState, step: Step) -> str | None:
    """The key of the agent that asked for this tool call, or whose tool call this model call answers."""
    call_id = number_of(step.call_id) if step.kind is TOOL else step.answers
    for key, agent in state.agents.items() if call_id else ():
        asked = any(request.id == call_id for request in agent.requests)
        if step.kind is TOOL:
            if asked:
                return key
        elif (asked or _has_returned(agent, call_id)) and agent.name == step.agent_name and not agent.ended:
            return key
    return None


def lacks_a_result(agent: Agent, step: Step) -> bool:
    """Whether the model had seen a tool's result which is probably still on its way here."""
    return any(each.id and step.end - each.end < _LONGEST_DELAY for each in agent.requests)


def regroup(agent: Agent, step: Step) -> bool:
    """Makes one batch of the agent's latest calls, if this model call asked for them all. Returns whether it did."""
    if not (agent.trail and agent.returned and int.from_bytes(agent.returned[-4:]) in step.asked_ids):
        return False
    first, *rest = agent.trail[-sum(_has_returned(agent, each) for each in step.asked_ids) :]
    apart = [mark for mark in rest if mark.batch != first.batch]
    for mark in apart:
        agent.drift, mark.batch, mark.attempts = 0.0, first.batch, 1
    return bool(apart)


def _has_returned(agent: Agent, call_id: int) -> bool:
    return call_id != 0 and agent.returned.rfind(call_id.to_bytes(4)) >= 0


def _next_batch(agent: Agent) -> int:
    agent.batch = agent.batches = max(agent.batches, agent.batch) + 1
    return agent.batch


def _follows_at_once(agent: Agent, step: Step) -> bool:
    """Whether no model call fits between this tool call and the last. A rebuilt call has no times of its own."""
    return agent.called_from < step.end > step.start and step.start < agent.called + agent.quickest / 2


def _take_request(agent: Agent, step: Step, call_id: int) -> Request | None:
    requests = agent.requests
    for at, request in enumerate(requests):
        if request.id == call_id != 0:
            return requests.pop(at)
    tool = number_of(step.name)
    named = [each for each in requests if each.tool == tool and not (each.id and each.batch == EARLIER_TURN)]
    named = [each for each in named if not each.id] or named or [each for each in requests if each.tool == _ANY_TOOL]
    if not named:
        return None
    # Some requests are never answered, so time picks among them where it can. If it misleads, the wait is still right.
    found = next((each for each in reversed(named) if each.end <= step.start), named[0])
    agent.requests = [
        each for each in requests if each is not found and (each.end >= found.end or (each.id and not found.id))
    ]
    return found
