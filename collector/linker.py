"""Finds the session of steps that do not name one. Its state is by link key: a trace, or a transcript's first call.

Nothing waits here. Until a real id is known, steps go on under the id of their first trace; when it comes, they are
sent again to their session. Keys that turn out to be one conversation are peers, and tell each other what they learn.
"""

import re

from msgspec import Struct, field, structs

from tripcoil.collector import ties
from tripcoil.collector.dialects.base import END, LINK, MODEL, TOOL
from tripcoil.collector.lanes import Lane, lane_of
from tripcoil.detectors.seen import REBUILT, Deduplicator
from tripcoil.detectors.step import Kind, Step

MAX_RECENT = 24  # steps that are sent again whole; older ones go as totals
MAX_PEERS = 32
MAX_ALIASES = 64
_MADE_UP = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class LinkState(Struct, omit_defaults=True):
    session: str = ""
    real: bool = False  # the application named it
    since: float = 0.0  # of two provisional sessions, the older holds
    root_agent: str = ""  # the agent with which the running session began
    direct_agent: str = ""  # of the latest step in this trace that did not come this way
    aliases: dict[str, str] = {}  # the session that each id in this trace stands for
    peers: list[str] = []
    lanes: list[Lane] = []
    recent: list[Step] = []
    older: Step | None = None
    seen: Deduplicator = field(default_factory=Deduplicator)


def link(state: LinkState, step: Step) -> list[Step]:
    """Takes a step sent to this state's key. Those returned go to their session, or to another key if they name one."""
    key, step = step.link, structs.replace(step, link="")
    if step.ties & ties.OPENS and step.start > state.since:
        state.session, state.real, state.peers = "", False, []
        state.recent, state.older, state.seen = [], None, Deduplicator()
    _follow_direct_agent(state, step)
    lane = lane_of(state.lanes, step) if step.agent else None
    before = state.session
    out = _learn(state, step, lane)
    if step.kind is LINK:
        return out + _tell_peers(state, key, step, changed=state.session != before)
    if state.session != before:
        out += _tell_peers(state, key, step, changed=True)
    step.session = (lane and lane.session) or state.session
    step.agent, step.ties = lane.id if lane else "", 0
    if not state.real:
        _remember(state, step)
    elif state.seen.knows(step):  # it went as a total, so its session would take it for new
        return out
    return [*out, step]


def _follow_direct_agent(state: LinkState, step: Step) -> None:
    """A framework's steps name their session and pass the linker by. A client's report under one of them does not."""
    if step.kind is LINK:
        state.direct_agent = step.agent if step.agent and not step.ties else state.direct_agent
    elif state.direct_agent and (step.kind is MODEL or step.source == REBUILT) and not (step.prompt or step.ties):
        known = any(lane.owner == step.agent for lane in state.lanes)
        step.agent = step.agent if known else state.direct_agent


def _learn(state: LinkState, step: Step, lane: Lane | None) -> list[Step]:
    """Takes up the step's session if it is better than the key's. Returns the steps that must then move."""
    if step.session != step.trace_id and not step.ties & ties.PROVISIONAL:
        session = _resolve(state, step)
        if lane:
            lane.session = session
        if not state.real:
            return _move(state, step, session, real=True)
        if not step.ties & ties.TOLD:
            state.session = session
    elif not state.real and step.session != state.session:
        told = step.ties & ties.TOLD
        if not state.session or (told and (step.start, step.session) < (state.since, state.session)):
            state.since = step.start
            return _move(state, step, step.session, real=False)
    return []


def _resolve(state: LinkState, step: Step) -> str:
    """Distinct ids stay distinct, unless one was made up for another agent while the session's own was running."""
    if not step.ties & ties.NESTABLE:
        return state.aliases.get(step.session, step.session)
    if (session := state.aliases.get(step.session)) is None:
        nested = state.root_agent and step.agent_name != state.root_agent and _MADE_UP.fullmatch(step.session)
        session = state.session if nested else step.session
        if not (nested or step.agent_name):
            return session
        if not nested:
            state.root_agent = step.agent_name
        if len(state.aliases) >= MAX_ALIASES:
            del state.aliases[next(alias for alias in state.aliases if alias != state.session)]
        state.aliases[step.session] = session
    if step.kind is END and step.session == session and step.agent_name == state.root_agent:
        state.root_agent = ""
    return session


def _move(state: LinkState, cause: Step, session: str, real: bool) -> list[Step]:
    """Ends the provisional session, and sends its steps again under the new one."""
    old, state.session, state.real = state.session, session, real
    held = [state.older, *state.recent] if state.older else state.recent
    if real:
        state.recent, state.older, state.seen = [], None, Deduplicator(state.seen.spans if state.older else bytearray())
    if not held:
        return []
    moved = Step(Kind.MOVED, cause.trace_id, cause.span_id, cause.start, cause.end, cause.received, old, name=session)
    return [moved, *(structs.replace(step, session=session, relinked=True) for step in held)]


def _tell_peers(state: LinkState, key: str, step: Step, changed: bool) -> list[Step]:
    """Hints of this key's session: for every peer if it `changed`, and for a new peer that the step names."""
    peer = step.name if step.kind is LINK else ""
    untold = [each for each in state.peers if each != peer] if changed else []
    if peer:
        if step.session != state.session or not step.ties & ties.TOLD:
            untold += [peer] if changed or peer not in state.peers else []
        if peer not in state.peers:
            state.peers = [*state.peers[1 - MAX_PEERS :], peer]
    if not untold:
        return []
    hint = Step(LINK, "", step.span_id, state.since, step.end, step.received, state.session, name=key)
    hint.workflow, hint.tenant = step.workflow, step.tenant
    hint.ties = ties.TOLD if state.real else ties.TOLD | ties.PROVISIONAL
    return [structs.replace(hint, link=each) for each in untold]


def _remember(state: LinkState, step: Step) -> None:
    """Keeps a step of a provisional session, for when the real one is known."""
    if (admitted := state.seen.admit(step)) is None:
        return
    state.recent.append(admitted)
    if len(state.recent) > MAX_RECENT:
        state.older = _totals(state.older, state.recent.pop(0))


def _totals(totals: Step | None, step: Step) -> Step:
    if totals is None:
        totals = Step(MODEL, step.trace_id, step.span_id, step.start, step.end, step.received, supplement=True)
        totals.workflow, totals.tenant, totals.user, totals.cost_usd = step.workflow, step.tenant, step.user, 0.0
    counts = not (step.supplement or step.refused)
    models, tools = totals.carried
    totals.carried = models + (counts and step.kind is MODEL), tools + (counts and step.kind is TOOL)
    totals.input_tokens += step.input_tokens
    totals.cached_tokens += step.cached_tokens
    totals.output_tokens += step.output_tokens
    totals.estimated_calls += step.unpriced_calls
    totals.estimated_tokens += step.estimated_tokens
    totals.cost_usd = (totals.cost_usd or 0.0) + (step.cost_usd or 0.0)
    return totals
