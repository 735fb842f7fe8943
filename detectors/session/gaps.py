"""Spans lost in an outage or a backlog can make a retest look like a repeat, and a finished run look hung."""

from msgspec import structs

from tripcoil.detectors.loops.state import Agent, LoopState
from tripcoil.detectors.session.state import SessionState


def after_gap(session: SessionState, ended: float) -> None:
    """For the server's own downtime. It is safe to call again for the same outage."""
    if session.received < ended and session.gap_ended < ended:
        session.gap_ended = ended
        _forget_evidence(session, ended)


def after_backlog(session: SessionState) -> None:
    """For the first step that is on time, after commands were withheld. The agent never received those."""
    session.withheld = False
    unheard = {each.id for each in session.issued.active if each.shadow}
    for agent in session.loops.agents.values():
        agent.held = [held for held in agent.held if held.id not in unheard]
    _forget_evidence(session, session.received)


def _forget_evidence(session: SessionState, now: float) -> None:
    """The turn goes on with its budgets, unless the next trace is another."""
    halts = {each.id for each in session.issued.enforced(now) if each.action.halts}
    session.loops, session.working = _without_evidence(session.loops, halts), False
    session.ledger.paused = True  # the turn may have ended meanwhile, so that time is not charged
    session.ledger.idle_seconds, session.ledger.idle_calls = 0.0, 0


def _without_evidence(loops: LoopState, halts: set[str]) -> LoopState:
    """A halted agent keeps its evidence, or its next repeat would pass for the progress that lifts the halt."""
    halted = {key for key, agent in loops.agents.items() if any(held.id in halts for held in agent.held)}
    agents = {key: agent if key in halted else _blank(agent) for key, agent in loops.agents.items()}
    if halted:
        return structs.replace(loops, agents=agents, finished=True)
    names = "current", "share", "trace", "latest", "spoke", "called", "skew", "fan_out", "prompts"
    supplied = "given", "offered", "offers_more"  # without them, working through a list looks like guessing
    kept = {name: getattr(loops, name) for name in names + supplied}
    return LoopState(agents, finished=True, **kept)


def _blank(agent: Agent) -> Agent:
    kept = {name: getattr(agent, name) for name in ("latest", "spoke", "held", "brief")}
    return Agent(agent.name, agent.number, agent.depth, **kept)
