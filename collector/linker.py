"""Finds the session of steps that do not name one. It keeps state by link key; see `link_keys`.

No step waits here. Until a session id is known, steps go to a provisional session named after their first trace.
When the id comes, they are sent again under it. Keys that turn out to be one conversation are peers, and send each
other the session that they learn.
"""

import re

from msgspec import Struct, field, structs

from tripcoil.collector.agent_instances import AgentInstance, instance_of
from tripcoil.collector.dialects.base import END, LINK, MODEL, TOOL
from tripcoil.detectors.deduplication import MCP, REBUILT, Deduplicator
from tripcoil.detectors.step import Kind, LinkFlags, Step

MAX_RECENT = 24  # steps that are sent again whole; older ones go as totals
MAX_PEERS = 32
MAX_ALIASES = 64
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class LinkState(Struct, omit_defaults=True):
    session: str = ""
    real: bool = False  # the application named the session, so it is not provisional
    since: float = 0.0  # when the provisional session began; if two meet, the older is kept
    root_agent: str = ""  # the agent that began the current session
    direct_agent: str = ""  # of the latest step in this trace that went straight to its session
    aliases: dict[str, str] = {}  # the session that each id in this trace stands for
    peers: list[str] = []
    instances: list[AgentInstance] = field(default_factory=list, name="lanes")
    recent: list[Step] = []  # of the provisional session
    older: Step | None = None  # the totals of its earlier steps
    seen: Deduplicator = field(default_factory=Deduplicator)


def link(state: LinkState, step: Step) -> list[Step]:
    """Each step returned goes to its session or, if its `link` is set, to that key."""
    key, step = step.link, structs.replace(step, link="")
    if step.link_flags & LinkFlags.NEW_CONVERSATION and step.start > state.since:
        state.session, state.real, state.peers = "", False, []
        state.recent, state.older, state.seen = [], None, Deduplicator()
    _follow_direct_agent(state, step)
    instance = instance_of(state.instances, step) if step.agent else None
    before = state.session
    out = _adopt_session(state, step, instance)
    if step.kind is LINK:
        return out + _notify_peers(state, key, step, changed=state.session != before)
    if state.session != before:
        out += _notify_peers(state, key, step, changed=True)
    step.session = (instance and instance.session) or state.session
    step.agent, step.link_flags = instance.id if instance else "", 0
    step.agent_name = step.agent_name or (instance.name if instance else "")
    if state.real and step.source.startswith(MCP):
        step = _adopted(step, step.session)
    if not state.real:
        _remember(state, step)
    elif state.seen.knows(step):  # it repeats a step that was moved as totals, which the session cannot detect
        return out
    return [*out, step]


def _follow_direct_agent(state: LinkState, step: Step) -> None:
    """Gives a model client's span the agent of the framework's spans around it, which skipped the linker."""
    if step.kind is LINK:
        state.direct_agent = step.agent if step.agent and not step.link_flags else state.direct_agent
    elif state.direct_agent and (step.kind is MODEL or step.source == REBUILT) and not (step.prompt or step.link_flags):
        known = any(instance.span_id == step.agent for instance in state.instances)
        step.agent = step.agent if known else state.direct_agent


def _adopt_session(state: LinkState, step: Step, instance: AgentInstance | None) -> list[Step]:
    """A real session replaces a provisional one, as does an older provisional one. Returns the steps to move."""
    if step.session != step.trace_id and not step.link_flags & LinkFlags.PROVISIONAL:
        session = _session_for(state, step)
        if instance:
            instance.session = session
        if not state.real:
            return _move(state, step, session, real=True)
        if not step.link_flags & LinkFlags.FROM_PEER:
            state.session = session
    elif not state.real and step.session != state.session:
        from_peer = step.link_flags & LinkFlags.FROM_PEER
        if not state.session or (from_peer and (step.start, step.session) < (state.since, state.session)):
            state.since = step.start
            return _move(state, step, step.session, real=False)
    return []


def _session_for(state: LinkState, step: Step) -> str:
    """A UUID that another agent names while the root agent runs is a sub-agent's, and stands for the root's session."""
    if not step.link_flags & LinkFlags.MAYBE_SUB_SESSION:
        return state.aliases.get(step.session, step.session)
    if (session := state.aliases.get(step.session)) is None:
        nested = state.root_agent and step.agent_name != state.root_agent and _UUID.fullmatch(step.session)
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
    return [moved, *(structs.replace(_adopted(step, session), relinked=True) for step in held)]


def _adopted(step: Step, session: str) -> Step:
    """An MCP server works for its caller. Under its own service's name it would be set apart as another workflow."""
    if step.source.startswith(MCP) and step.workflow == step.service:
        return structs.replace(step, session=session, workflow="", service="")
    return structs.replace(step, session=session)


def _notify_peers(state: LinkState, key: str, step: Step, changed: bool) -> list[Step]:
    """Sends this key's session to every peer if it `changed`, and to a new peer that the step names."""
    peer = step.name if step.kind is LINK else ""
    recipients = [each for each in state.peers if each != peer] if changed else []
    if peer:
        if step.session != state.session or not step.link_flags & LinkFlags.FROM_PEER:
            recipients += [peer] if changed or peer not in state.peers else []
        if peer not in state.peers:
            state.peers = [*state.peers[1 - MAX_PEERS :], peer]
    if not recipients:
        return []
    hint = Step(LINK, "", step.span_id, state.since, step.end, step.received, state.session, name=key)
    hint.workflow, hint.tenant = step.workflow, step.tenant
    hint.link_flags = LinkFlags.FROM_PEER if state.real else LinkFlags.FROM_PEER | LinkFlags.PROVISIONAL
    return [structs.replace(hint, link=each) for each in recipients]


def _remember(state: LinkState, step: Step) -> None:
    """Keeps a step of a provisional session, for when the real one is known."""
    if (new := step if step.incomplete and step.source == REBUILT else state.seen.deduplicate(step)) is None:
        return
    state.recent.append(new)
    if len(state.recent) > MAX_RECENT:
        state.older = _totals(state.older, state.recent.pop(0))


def _totals(totals: Step | None, step: Step) -> Step:
    if totals is None:
        totals = Step(MODEL, step.trace_id, step.span_id, step.start, step.end, step.received, usage_only=True)
        totals.workflow, totals.tenant, totals.user, totals.cost_usd = step.workflow, step.tenant, step.user, 0.0
    counts = not (step.usage_only or step.refused or (step.kind is TOOL and not step.name))  # the second half of one
    models, tools = totals.call_counts
    models += step.call_counts[0]
    totals.call_counts = models + (counts and step.kind is MODEL), tools + (counts and step.kind is TOOL)
    totals.input_tokens += step.input_tokens
    totals.cached_tokens += step.cached_tokens
    totals.output_tokens += step.output_tokens
    totals.estimated_calls += step.unpriced_calls
    totals.estimated_tokens += step.estimated_tokens
    totals.cost_usd = (totals.cost_usd or 0.0) + (step.cost_usd or 0.0)
    return totals
