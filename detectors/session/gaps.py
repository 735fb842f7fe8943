"""Spans lost in an outage or a backlog can make a retest look like a repeat, and a finished run look hung."""

from tripcoil.detectors.loops.state import Agent, LoopState
from tripcoil.detectors.session.state import Session


def after_gap(session: Session, ended: float) -> None:
    """For the server's own downtime. It may be told of one many times."""
    if session.received < ended and session.gap_ended < ended:
        session.gap_ended = ended
        _forget_evidence(session)


def after_backlog(session: Session) -> None:
    """For the first step that is on time, after commands were withheld. The agent never heard those."""
    session.withheld = False
    unheard = {notice.id for notice in session.standing.notices if notice.shadow}
    for agent in session.loops.agents.values():
        agent.held = [held for held in agent.held if held.id not in unheard]
    _forget_evidence(session)


def _forget_evidence(session: Session) -> None:
    """The turn goes on with its budgets, unless the next trace is another. Progress still lifts what is in force."""
    loops, ledger = session.loops, session.ledger
    agents = {
        key: Agent(agent.name, agent.number, agent.depth, latest=agent.latest, held=agent.held)
        for key, agent in loops.agents.items()
    }
    kept = {name: getattr(loops, name) for name in ("current", "share", "trace", "latest", "fan_out", "prompts")}
    session.loops, session.working = LoopState(agents, finished=True, **kept), False
    ledger.paused = True  # the turn may have ended meanwhile, so that time is not charged
    ledger.idle_seconds, ledger.idle_calls = 0.0, 0
